"""Where pooling windows lie along one axis."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from poolkit.core import checks
from poolkit.core.errors import BadValueError

Padding: TypeAlias = tuple[int, int, int, int] | str


def as_padding(value: Any) -> Padding:
    """(top, bottom, left, right), ``"same"`` or ``"same_lower"``."""
    if isinstance(value, str):
        mode = checks.choice("padding", value, ("valid", "same", "same_lower"))
        return (0, 0, 0, 0) if mode == "valid" else mode
    items = checks.sequence(value)
    if items is None or len(items) in (1, 2):
        rows, columns = checks.pair("padding", value, 0)
        return rows, rows, columns, columns
    if len(items) != 4:
        raise BadValueError(
            f"padding={value!r} must be an integer, (height, width) or (top, bottom, left, right)"
        )
    top, bottom, left, right = (checks.integer(f"padding[{i}]", item, 0) for i, item in enumerate(items))
    return top, bottom, left, right


def axis_padding(padding: Padding, axis: int, size: int, extent: int, stride: int) -> tuple[int, int]:
    """The cells before and after axis 0 (rows) or 1 (columns) of length ``size``."""
    if not isinstance(padding, str):
        return padding[2 * axis], padding[2 * axis + 1]
    total = max((-(-size // stride) - 1) * stride + extent - size, 0)
    before = total // 2 if padding == "same" else total - total // 2
    return before, total - before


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
        if self.uneven:
            return 0
        return max((self.out - 1) * self.stride - self.before + self.extent - self.size, 0)

    @property
    def interior(self) -> range:
        """The regular windows that lie wholly in the input."""
        return range(
            -(-self.before // self.stride), (self.size + self.before - self.extent) // self.stride + 1
        )

    def __str__(self) -> str:
        return f"k{self.kernel}s{self.stride}d{self.dilation}p{self.before}o{self.out}"

    def span(self, outputs: int) -> int:
        """The cells, padding included, that so many neighbouring windows cover."""
        return (outputs - 1) * self.stride + self.extent

    def has_empty_window(self) -> bool:
        if self.before >= self.extent or (self.out - 1) * self.stride - self.before >= self.size:
            return True
        if self.dilation <= self.size:
            return False
        starts = np.arange(-self.before, 0, self.stride)[: self.out]
        return bool(np.any(starts % self.dilation >= self.size))


def sliding_axis(
    size: int, kernel: int, stride: int, dilation: int, pads: tuple[int, int], ceil_mode: bool
) -> Axis:
    """Regular windows. ``out`` is under 1 if none fits."""
    room = size + sum(pads) - ((kernel - 1) * dilation + 1)
    out = (room + (stride - 1 if ceil_mode else 0)) // stride + 1
    if ceil_mode and (out - 1) * stride - pads[0] >= size:
        out -= 1
    return Axis(size, out, kernel, stride, dilation, *pads)


def adaptive_axis(size: int, out: int) -> Axis:
    """PyTorch's adaptive windows, which are regular when ``out`` divides ``size``."""
    step = -(-size // out)
    if size % out == 0:
        return Axis(size, out, step, step)
    return Axis(size, out, min(step + 1, size), step, uneven=True)
