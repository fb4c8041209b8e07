"""Where pooling windows lie along one axis."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from poolkit.core import checks
from poolkit.core.errors import BadValueError
from poolkit.core.sizes import least, most, where
from poolkit.core.tensor import side_names

Padding: TypeAlias = tuple[int, ...] | str

#: What the cells outside an array can hold, and NumPy's name for each.
BORDERS = {
    "reflect": "reflect",
    "symmetric": "symmetric",
    "replicate": "edge",
    "wrap": "wrap",
    "constant": "constant",
}


def as_border(value: Any) -> str | None:
    return None if value is None else checks.choice("border", value, BORDERS)


def as_padding(value: Any, rank: int = 2) -> Padding:
    """The cells before and after each axis in turn, ``"same"`` or ``"same_lower"``."""
    if isinstance(value, str):
        mode = checks.choice("padding", value, ("valid", "same", "same_lower"))
        return (0, 0) * rank if mode == "valid" else mode
    items = checks.sequence(value)
    if items is None or len(items) in (1, rank):
        return tuple(pad for pad in checks.per_axis("padding", value, 0, rank) for _ in range(2))
    if len(items) != 2 * rank:
        ends = ("front, back", "top, bottom", "left, right")[-rank:]
        raise BadValueError(
            f"padding={value!r} must be an integer, ({', '.join(side_names(rank))}) or ({', '.join(ends)})"
        )
    return tuple(checks.integer(f"padding[{i}]", item, 0) for i, item in enumerate(items))


def axis_padding(padding: Padding, axis: int, size: int, extent: int, stride: int) -> tuple[int, int]:
    """The cells before and after a spatial axis of length ``size``."""
    if not isinstance(padding, str):
        return padding[2 * axis], padding[2 * axis + 1]
    total = most((-(-size // stride) - 1) * stride + extent - size, 0)
    before = total // 2 if padding == "same" else total - total // 2
    return before, total - before


class Interior(NamedTuple):
    """A range of windows. A `range` would pin traced sizes."""

    start: int
    stop: int


@dataclass(frozen=True)
class Axis:
    """Window ``o`` takes ``kernel`` cells, ``dilation`` apart, from ``o * stride - before``.

    If ``uneven``, it takes cells ``floor(o * size / out)`` up to ``ceil((o + 1) * size / out)`` instead,
    and ``kernel`` and ``stride`` are upper bounds.
    """

    size: int
    out: int
    kernel: int
    stride: int
    dilation: int = 1
    before: int = 0
    after: int = 0
    uneven: bool = False

    @property
    def extent(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def overhang(self) -> int:
        """How far the last window reaches past the input."""
        return most(self.stop(self.out - 1) - self.size, 0)

    @property
    def interior(self) -> Interior:
        """The regular windows that lie wholly in the input."""
        return Interior(
            -(-self.before // self.stride), (self.size + self.before - self.extent) // self.stride + 1
        )

    def __str__(self) -> str:
        return f"k{self.kernel}s{self.stride}d{self.dilation}p{self.before}o{self.out}"

    def span(self, outputs: int) -> int:
        """The cells, padding included, that so many neighbouring windows cover."""
        return (outputs - 1) * self.stride + self.extent

    def start(self, window: int) -> int:
        """A window's first cell, which may lie in the padding."""
        return window * self.size // self.out if self.uneven else window * self.stride - self.before

    def stop(self, window: int) -> int:
        return -(-(window + 1) * self.size // self.out) if self.uneven else self.start(window) + self.extent

    def has_empty_window(self) -> bool:
        if self.before >= self.extent or self.start(self.out - 1) >= self.size:
            return True
        if self.dilation <= self.size:
            return False
        starts = np.arange(-self.before, 0, self.stride)[: self.out]
        return bool(np.any(starts % self.dilation >= self.size))


#: What stands for a spatial axis that a tensor lacks.
UNIT = Axis(1, 1, 1, 1)


class Windowed:
    """A problem with windows along each spatial axis, outermost first."""

    axes: tuple[Axis, ...]

    @property
    def slices(self) -> Axis:
        return (UNIT, UNIT, *self.axes)[-3]

    @property
    def rows(self) -> Axis:
        return (UNIT, *self.axes)[-2]

    @property
    def columns(self) -> Axis:
        return self.axes[-1]

    @property
    def taps(self) -> int:
        return math.prod(axis.kernel for axis in self.axes)

    @property
    def geometry(self) -> str:
        return "_".join(map(str, self.axes))


def sliding_axis(
    size: int, kernel: int, stride: int, dilation: int, pads: tuple[int, int], ceil_mode: bool
) -> Axis:
    """Regular windows. ``out`` is under 1 if none fits."""
    room = size + sum(pads) - ((kernel - 1) * dilation + 1)
    out = (room + (stride - 1 if ceil_mode else 0)) // stride + 1
    if ceil_mode:
        out -= where((out - 1) * stride - pads[0] >= size, 1, 0)
    return Axis(size, out, kernel, stride, dilation, *pads)


def adaptive_axis(size: int, out: int) -> Axis:
    """PyTorch's adaptive windows, which are regular when ``out`` divides ``size``."""
    step = -(-size // out)
    uneven = size % out != 0
    return Axis(size, out, least(step + uneven, size), step, uneven=uneven)
