"""The windows along one axis, in generated code."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from poolkit.core.integers import ceil_div
from poolkit.cpu.codegen.borders import REPEATING, shown_cell
from poolkit.cpu.codegen.builder import Index, KernelBuilder
from poolkit.cpu.codegen.values import Value
from poolkit.ops.pooling.canonical import is_still
from poolkit.ops.pooling.geometry import Axis
from poolkit.ops.pooling.problem import Pooling

AXES = ("slices", "rows", "columns")


@dataclass(frozen=True)
class Steps:
    """The compiled-in part of an `Axis`. A kernel and stride of None are read at run time."""

    kernel: int | None = 1
    stride: int | None = 1
    dilation: int = 1
    uneven: bool = False
    padded: bool = False
    """Whether a window may leave the input."""
    border: str | None = None

    @classmethod
    def of(cls, problem: Pooling, axis: Axis, fixed: bool) -> "Steps":
        if is_still(axis):
            return cls()
        kernel, stride = (int(axis.kernel), int(axis.stride)) if fixed else (None, None)
        padded = problem.may_leave_input
        return cls(kernel, stride, axis.dilation, bool(axis.uneven), padded, problem.placement.border)

    @property
    def still(self) -> bool:
        return self == Steps()


def for_any_size(problem: Pooling, always: bool = False) -> Pooling:
    """Adaptive windows count as uneven even where the size divides, so that all sizes share a kernel.

    A layer that keeps each axis or takes it whole stays as it is, unless ``always``.
    """
    is_plain = True
    for axis in problem.axes:
        is_plain &= (axis.out == 1) | (axis.out == axis.size)
    if not problem.placement.adaptive or (not always and is_plain):
        return problem
    return replace(problem, axes=tuple(replace(axis, uneven=True) for axis in problem.axes))


def axis_parameters(problem: Pooling, axes: Sequence[Axis]) -> dict[str, float]:
    """For the `Along` of the innermost axes."""
    parameters: dict[str, float] = {}
    for name, axis in zip(AXES[-len(axes) :], axes, strict=True):
        low, high = problem.counted(axis)
        values = {**vars(axis), "counted_low": low, "counted_high": high}
        parameters |= {f"{name}_{key}": value for key, value in values.items()}
    return parameters


class Along:
    def __init__(self, b: KernelBuilder, name: str, steps: Steps) -> None:
        self.b = b
        self.name = name
        self.still = steps.still
        self.uneven = steps.uneven
        self.padded = steps.padded
        self.border = steps.border
        self.kernel: Index = steps.kernel or self["kernel"]
        self.stride: Index = steps.stride or self["stride"]
        self.dilation = steps.dilation
        self.size = self["size"]

    def __getitem__(self, name: str) -> Value:
        """One of `axis_parameters`."""
        return self.b[f"{self.name}_{name}"]

    @property
    def extent(self) -> Index:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def interior(self) -> tuple[Value, Value]:
        """The half-open range of regular windows that lie wholly in the input."""
        first = (self["before"] + self.stride - 1) // self.stride
        return first, (self.size + self["before"] + self.stride - self.extent).max(0) // self.stride

    def start(self, out: Value) -> Value:
        if self.uneven:
            return out * self.size // self["out"]
        start = out * self.stride
        return start - self["before"] if self.padded else start

    def stop(self, out: Value) -> Value:
        if self.uneven:
            return ((out + 1) * self.size - 1) // self["out"] + 1
        return self.start(out) + self.extent

    def taps(self, out: Value) -> Index:
        """The cells of a window, in the input or not."""
        return self.stop(out) - self.start(out) if self.uneven else self.kernel

    def _within(self, out: Value, low: Index, high: Value) -> tuple[Value, Index]:
        start = self.start(out)
        if not self.padded:
            return start, self.taps(out)
        skipped = ((self.b.word(low) - start).max(0) + (self.dilation - 1)) // self.dilation
        reached = ((high - start + (self.dilation - 1)) // self.dilation).min(self.kernel)
        return start + skipped * self.dilation, reached - skipped

    @property
    def held(self) -> tuple[Index, Value]:
        """The half-open range of cells that have a value: the input's, and those of its border."""
        return (self["counted_low"], self["counted_high"]) if self.border else (0, self.size)

    def holds(self, cell: Value) -> Value:
        low, high = self.held
        return (cell - low).within(high - low)

    def cells(self, out: Value) -> tuple[Value, Index]:
        """The first cell of a window that has a value, and how many of them have."""
        return self._within(out, *self.held)

    def counted(self, out: Value) -> Index:
        """This axis's factor of a window's divisor."""
        return self._within(out, self["counted_low"], self["counted_high"])[1]

    def mirrored(self, cell: Value) -> Value:
        """The cell of the input that a repeating border shows; under any other, the cell itself."""
        return shown_cell(self.b, self.border, cell, self.size) if self.border in REPEATING else cell

    def source(self, cell: Value) -> Value:
        """The cell of the input to load for any cell."""
        return self.mirrored(cell).clamp(0, self.size - 1)

    def reach(self, first: Value, last: Value) -> tuple[Value, Value]:
        """The half-open range of the input that a half-open range of windows reads."""
        low, high = self.start(first), self.stop(last - 1)
        if self.border == "wrap":
            return self.b.word(0), self.size
        if self.border in REPEATING:
            low, high = low.min(self.size * 2 - 1 - high), high.max(1 - low)
        return (low.max(0), high.min(self.size)) if self.padded else (low, high)


def most_covering(axis: Axis) -> int:
    """The most windows that cover one cell."""
    return ceil_div(axis.out, axis.size) + 1 if axis.uneven else ceil_div(axis.extent, axis.stride)


def covering_parameters(name: str, axis: Axis) -> dict[str, float]:
    """For `covering`. Both ends of its range are ``(cell * scale + offset) // period``."""
    if axis.uneven:
        values = {"scale": axis.out, "period": axis.size, "low": 0, "high": axis.out + axis.size - 1}
    else:
        high = axis.before + axis.stride
        values = {"scale": 1, "period": axis.stride, "low": high - axis.extent, "high": high}
    values["out"] = axis.out
    return {f"{name}_{key}": value for key, value in values.items()}


def covering(b: KernelBuilder, name: str, cell: Value) -> tuple[Value, Value]:
    """The half-open range of windows whose extent holds an input cell. It may end before it starts."""
    scaled = cell * b[f"{name}_scale"]
    first = (scaled + b[f"{name}_low"]).max(0) // b[f"{name}_period"]
    last = (scaled + b[f"{name}_high"]) // b[f"{name}_period"]
    return first, last.min(b[f"{name}_out"])
