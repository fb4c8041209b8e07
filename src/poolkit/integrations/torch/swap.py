"""Swapping the modules of a model."""

import re
from typing import NamedTuple, TypeVar

from torch import nn

from poolkit.core import checks
from poolkit.integrations.torch import modules, roi

Model = TypeVar("Model", bound=nn.Module)

_ORIGINALS = {
    "torch.nn.modules.pooling": (
        "MaxPool2d",
        "AvgPool2d",
        "LPPool2d",
        "AdaptiveAvgPool2d",
        "AdaptiveMaxPool2d",
        "MaxUnpool2d",
    ),
    "torchvision.ops.roi_pool": ("RoIPool",),
    "torchvision.ops.roi_align": ("RoIAlign",),
    "torchvision.ops.poolers": ("MultiScaleRoIAlign",),
}


class Entry(NamedTuple):
    """One pooling or ROI module of a model."""

    name: str
    kind: str
    swapped: bool
    reason: str
    """Why it is left as it is."""


def _is_original(cls: type) -> bool:
    return cls.__name__ in _ORIGINALS.get(cls.__module__, ())


def _obstacle(module: nn.Module) -> str:
    if not _is_original(type(module)):
        inherits = any(map(_is_original, type(module).__mro__))
        return "it is a subclass, which may do more" if inherits else "poolkit has no module of this kind"
    if "forward" in vars(module):
        return "its forward was replaced"
    if isinstance(module, nn.LPPool2d) and module.norm_type != 2:
        return f"norm_type={module.norm_type}, and poolkit has only 2"
    return ""


def _replacement(name: str) -> type[nn.Module]:
    if name == "MultiScaleRoIAlign":
        from poolkit.integrations.torch.pyramid import MultiScaleRoIAlign

        return MultiScaleRoIAlign
    return getattr(roi if name.startswith("RoI") else modules, name)  # type: ignore[no-any-return]


def report(model: nn.Module) -> list[Entry]:
    """Each module that pools: whether it is poolkit's, and if not, why."""
    entries = []
    for name, module in checks.instance("model", model, nn.Module).named_modules():
        kind, ours = type(module).__name__, type(module).__module__ == "poolkit.torch"
        if not any(module.children()) and any(
            re.search("[Pp]ool|RoIAlign", c.__name__) for c in type(module).__mro__
        ):
            entries.append(
                Entry(name, kind, ours, "" if ours else _obstacle(module) or "accelerate has not been called")
            )
    return entries


def accelerate(model: Model, *, verbose: bool = False) -> Model:
    """Turn each supported module into poolkit's, in place. Hooks, attributes and state stay as they are.

    ``verbose`` prints the `report`.
    """
    for module in checks.instance("model", model, nn.Module).modules():
        if not _obstacle(module):
            module.__class__ = _replacement(type(module).__name__)
    for entry in report(model) if verbose else ():
        outcome = "swapped" if entry.swapped else f"left; {entry.reason}"
        print(f"{entry.name or 'model'} ({entry.kind}): {outcome}")
    return model
