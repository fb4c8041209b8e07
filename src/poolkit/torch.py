"""PyTorch's and torchvision's pooling, unpooling and ROI operators, with deterministic gradients."""

from typing import Any

from poolkit.integrations.torch import levels, released  # noqa: F401  # Importing registers operators.
from poolkit.integrations.torch.acceleration.marks import revive as _revive  # noqa: F401
from poolkit.integrations.torch.acceleration.report import report
from poolkit.integrations.torch.acceleration.swap import accelerate, restore
from poolkit.integrations.torch.functions import (
    adaptive_avg_pool1d,
    adaptive_avg_pool2d,
    adaptive_avg_pool3d,
    adaptive_max_pool1d,
    adaptive_max_pool2d,
    adaptive_max_pool3d,
    avg_pool1d,
    avg_pool2d,
    avg_pool3d,
    gem,
    lp_pool1d,
    lp_pool2d,
    lp_pool3d,
    max_pool1d,
    max_pool2d,
    max_pool3d,
    max_unpool1d,
    max_unpool2d,
    max_unpool3d,
)
from poolkit.integrations.torch.fusion.module import FusedPool
from poolkit.integrations.torch.fusion.planning import fuse
from poolkit.integrations.torch.modules import (
    AdaptiveAvgPool1d,
    AdaptiveAvgPool2d,
    AdaptiveAvgPool3d,
    AdaptiveMaxPool1d,
    AdaptiveMaxPool2d,
    AdaptiveMaxPool3d,
    AvgPool1d,
    AvgPool2d,
    AvgPool3d,
    GeM,
    LPPool1d,
    LPPool2d,
    LPPool3d,
    MaxPool1d,
    MaxPool2d,
    MaxPool3d,
    MaxUnpool1d,
    MaxUnpool2d,
    MaxUnpool3d,
)
from poolkit.integrations.torch.roi import (
    PSRoIAlign,
    PSRoIPool,
    RoIAlign,
    RoIPool,
    ps_roi_align,
    ps_roi_pool,
    roi_align,
    roi_align3d,
    roi_align_rotated,
    roi_pool,
)

__all__ = [
    "AdaptiveAvgPool1d",
    "AdaptiveAvgPool2d",
    "AdaptiveAvgPool3d",
    "AdaptiveMaxPool1d",
    "AdaptiveMaxPool2d",
    "AdaptiveMaxPool3d",
    "AvgPool1d",
    "AvgPool2d",
    "AvgPool3d",
    "FusedPool",
    "GeM",
    "LPPool1d",
    "LPPool2d",
    "LPPool3d",
    "MaxPool1d",
    "MaxPool2d",
    "MaxPool3d",
    "MaxUnpool1d",
    "MaxUnpool2d",
    "MaxUnpool3d",
    "PSRoIAlign",
    "PSRoIPool",
    "RoIAlign",
    "RoIPool",
    "accelerate",
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "adaptive_max_pool3d",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "fuse",
    "gem",
    "lp_pool1d",
    "lp_pool2d",
    "lp_pool3d",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "max_unpool1d",
    "max_unpool2d",
    "max_unpool3d",
    "ps_roi_align",
    "ps_roi_pool",
    "report",
    "restore",
    "roi_align",
    "roi_align3d",
    "roi_align_rotated",
    "roi_pool",
]

# Pickles name a class or function by its module, and only this one is public.
for _name in __all__:
    globals()[_name].__module__ = __name__
released.register()


def __getattr__(name: str) -> Any:
    if name != "MultiScaleRoIAlign":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from poolkit.integrations.torch.pyramid import MultiScaleRoIAlign

    released.unswap_when_loaded(MultiScaleRoIAlign, "torchvision.ops")
    return MultiScaleRoIAlign
