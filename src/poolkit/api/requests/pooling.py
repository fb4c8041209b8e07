"""The requests of pooling."""

from dataclasses import replace
from typing import Any, NamedTuple

from poolkit.api.prepare import Given
from poolkit.api.ranks import Ranked, layout_of
from poolkit.core.errors import BadTypeError
from poolkit.core.tensor import spatial_rank
from poolkit.ops.backward import Backward
from poolkit.ops.pooling import gem
from poolkit.ops.pooling.info import PoolingInfo
from poolkit.ops.pooling.problem import (
    Pooling,
    PoolingBackward,
    PowerBackward,
    resolve,
    with_divisor,
    with_narrow_indices,
)
from poolkit.ops.pooling.reduction import Power

_SAVED = {"max": ("indices",), "avg": ()}


class Sliding(NamedTuple):
    op: str
    kernel_size: Any
    stride: Any = None
    padding: Any = 0
    dilation: Any = 1
    ceil_mode: Any = False
    count_include_pad: Any = None
    return_indices: Any = False
    layout: Any = None
    quant: Any = None
    out_quant: Any = None
    convention: Any = "torch"
    clamp: Any = None
    border: Any = None
    norm_type: Any = None
    signed: bool = False
    """Whether Lp pooling keeps the signs of cells, as PyTorch does."""
    narrow_indices: bool = False
    """For a GPU's own backward pass: indices that count within the window, in as few bytes as will do."""
    divisor: Any = None
    """PyTorch's ``divisor_override``."""

    @property
    def names(self) -> tuple[str, ...]:
        return ("x",)

    @property
    def backward(self) -> tuple[type[Backward], tuple[str, ...]]:
        return (PoolingBackward, _SAVED[self.op]) if self.op in _SAVED else (PowerBackward, ("y", "x"))

    def resolve(self, given: Given) -> Pooling:
        if self.kernel_size is None:
            raise BadTypeError(
                "kernel_size=None must be an integer or a tuple; the adaptive functions pool globally"
            )
        return _resolve(given, **self._asdict())


class Adaptive(NamedTuple):
    op: str
    output_size: Any
    return_indices: Any = False
    layout: Any = None
    quant: Any = None
    out_quant: Any = None
    convention: Any = "torch"
    clamp: Any = None

    @property
    def names(self) -> tuple[str, ...]:
        return ("x",)

    @property
    def backward(self) -> tuple[type[PoolingBackward], tuple[str, ...]]:
        return PoolingBackward, _SAVED[self.op]

    def resolve(self, given: Given) -> Pooling:
        if self.output_size is None:
            raise BadTypeError("output_size=None must be an integer or a tuple of them")
        return _resolve(given, **self._asdict())


class Gem(NamedTuple):
    """Of a tensor with a batch and channels."""

    eps: Any
    trains: bool = False
    learns: bool = True
    """Whether training needs the gradient of the power too."""

    @property
    def names(self) -> tuple[str, ...]:
        return "x", "p"

    @property
    def backward(self) -> tuple[type[gem.GemBackward], tuple[str, ...]]:
        return gem.GemBackward, ("indices", "x")

    def resolve(self, given: Given) -> gem.Gem:
        layout = layout_of(given, Ranked(min(max(len(given.inputs[0].shape) - 2, 1), 3)))
        outputs = [given.output(0, layout), given.output(1)]
        power = given.input(1) if given.inputs[1:] else None  # A backward pass finds it in the notes.
        return gem.resolve(given.input(0, layout), power, outputs, self.eps, self.trains, self.learns)


def _resolve(
    given: Given,
    layout: Any,
    quant: Any,
    signed: bool = False,
    narrow_indices: bool = False,
    divisor: Any = None,
    **options: Any,
) -> Pooling:
    layout = layout_of(given, layout, options["convention"])
    info = PoolingInfo(**options, rank=spatial_rank(layout))
    indices = given.output(1, layout) if info.return_indices else None
    problem = resolve(given.input(0, layout, quant), given.output(0, layout), info, indices)
    if signed and (power := problem.reduction.power):
        return replace(problem, reduction=replace(problem.reduction, power=Power(power.value, signed)))
    if divisor is not None:
        return with_divisor(problem, divisor)
    return with_narrow_indices(problem) if narrow_indices else problem
