"""PyTorch's and torchvision's pooling, unpooling and ROI operators, with deterministic gradients."""

from typing import Any

from poolkit.integrations.torch.functions import (
    adaptive_avg_pool2d,
    adaptive_max_pool2d,
    avg_pool2d,
    lp_pool2d,
    max_pool2d,
    max_unpool2d,
    roi_align,
    roi_pool,
)
from poolkit.integrations.torch.modules import (
    AdaptiveAvgPool2d,
    AdaptiveMaxPool2d,
    AvgPool2d,
    LPPool2d,
    MaxPool2d,
    MaxUnpool2d,
    RoIAlign,
    RoIPool,
)
from poolkit.integrations.torch.swap import accelerate, report

__all__ = [
    "AdaptiveAvgPool2d",
    "AdaptiveMaxPool2d",
    "AvgPool2d",
    "LPPool2d",
    "MaxPool2d",
    "MaxUnpool2d",
    "RoIAlign",
    "RoIPool",
    "accelerate",
    "adaptive_avg_pool2d",
    "adaptive_max_pool2d",
    "avg_pool2d",
    "lp_pool2d",
    "max_pool2d",
    "max_unpool2d",
    "report",
    "roi_align",
    "roi_pool",
]

# Pickles name a class by its module, and only this one is public.
for _name in filter(lambda name: name[0].isupper(), __all__):
    globals()[_name].__module__ = __name__


def __getattr__(name: str) -> Any:
    if name != "MultiScaleRoIAlign":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from poolkit.integrations.torch.pyramid import MultiScaleRoIAlign

    return MultiScaleRoIAlign
