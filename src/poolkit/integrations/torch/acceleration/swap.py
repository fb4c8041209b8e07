"""Accelerating a model, and undoing it."""

from typing import TypeVar

from torch import nn

from poolkit.core import checks
from poolkit.integrations.torch.acceleration import marks
from poolkit.integrations.torch.acceleration.report import report

Model = TypeVar("Model", bound=nn.Module)


def accelerate(model: Model, *, verbose: bool = False) -> Model:
    """Send a model's pooling, unpooling and ROI calls to poolkit, in place. All else stays as it is.

    A call that poolkit cannot run, or would run more slowly, is still PyTorch's. ``verbose`` prints the
    `report`.
    """
    for module in checks.instance("model", model, nn.Module).modules():
        marks.mark(module)
    for entry in report(model) if verbose else ():
        print(entry)
    return model


def restore(model: Model) -> Model:
    """Undo `accelerate`, in place."""
    for module in checks.instance("model", model, nn.Module).modules():
        marks.unmark(module)
    return model
