"""What all ROI kernels share: how they read a box, and the parameters that describe a layer."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from poolkit.core.integers import ceil_div
from poolkit.core.tensor import sizes_of
from poolkit.cpu.codegen.builder import Index, KernelBuilder
from poolkit.cpu.codegen.elements import Element
from poolkit.cpu.codegen.values import F32, F64, I64, Type, Value
from poolkit.cpu.runtime.status import INVALID
from poolkit.ops.roi.angles import MAX_ANGLE
from poolkit.ops.roi.problem import FARTHEST, ROTATED, RoiProblem

#: A cell, a bin or a stride: a number for some of the axes ``d``, ``h`` and ``w``.
Point: TypeAlias = dict[str, Value]
Ranges: TypeAlias = Mapping[str, tuple[Index, Index]]

_COORDINATES = {"d": "z", "h": "y", "w": "x"}


class Box(NamedTuple):
    number: Value
    image: Value
    columns: dict[str, Value]
    """The numbers of its row, by name."""

    def ends(self, axis: str) -> tuple[Value, Value]:
        return self.columns[f"{_COORDINATES[axis]}1"], self.columns[f"{_COORDINATES[axis]}2"]


@dataclass(frozen=True)
class Reader:
    """The boxes are the kernel's second array."""

    element: Element
    columns: tuple[str, ...]
    real: Type

    def read(self, b: KernelBuilder, number: Value) -> Box:
        """An invalid box sets the status, and lies far off image 0."""
        element, row = self.element, b.arrays[1] + number * b["rois_row"]
        stored = [(row + b["rois_column"] * i).load(element.stored) for i in range(len(self.columns))]
        exact = F64 if self.real == F64 else element.real
        batch, *rest = (element.widen(b, n).to(exact) if element.is_float else n.to(exact) for n in stored)
        image = batch.clamp(0, (b["images"] - 1).to(exact)).to(I64)
        valid = image.to(exact).eq(batch) if element.is_float else stored[0].to(I64).within(b["images"])
        for value in rest:
            valid &= (value - value).eq(0)
        if self.columns == ROTATED:
            valid &= abs(rest[-1]) <= MAX_ANGLE
        largest = 3.4028234663852886e38 if self.real == F32 else 1e300
        if exact == F64:
            rest = [value.to(self.real).clamp(-largest, largest) for value in rest]
        owner, columns = b.variable(image), dict(zip(self.columns[1:], map(b.variable, rest), strict=True))
        # With a branch, the work on a box need not wait for its checks.
        with b.when(~valid, rare=True):
            b.result.set(b.result | INVALID)
            owner.set(0)
            for name, column in columns.items():
                column.set(0 if name == "radians" else -largest)
        return Box(number, owner.get(), {name: column.get() for name, column in columns.items()})

    def each(self, b: KernelBuilder, first: Index, last: Index, image: Value) -> Iterator[Box]:
        """The boxes of a range that are on an image, or all of them if that is negative."""
        for number in b.range(first, last):
            # Invalid boxes count as image 0. For other images, one number rules most boxes out.
            batch = self.element.widen(b, (b.arrays[1] + number * b["rois_row"]).load(self.element.stored))
            with b.when((image <= 0) | batch.eq(image.to(batch.type))):
                box = self.read(b, number)
                with b.when((image < 0) | box.image.eq(image)):
                    yield box


def scaled(b: KernelBuilder, coordinate: Value) -> Value:
    return (coordinate * b.float32("scale").to(coordinate.type)).clamp(-FARTHEST, FARTHEST)


def nest(b: KernelBuilder, ranges: Ranges) -> Iterator[Point]:
    """The points of a grid, in row-major order."""
    if not ranges:
        yield {}
        return
    *outer, (axis, ends) = ranges.items()
    for at in nest(b, dict(outer)):
        for index in b.range(*ends):
            yield at | {axis: index}


def flatten(b: KernelBuilder, at: Point, extent: str) -> Value:
    """A point's row-major number on the grid whose parameters start with ``extent``."""
    (_, number), *inner = at.items()
    for axis, index in inner:
        number = number * b[f"{extent}_{axis}"] + index
    return number


class Parameters(dict[str, float]):
    """A plan's run-time parameters, and the scratch to which some of them point."""

    def __init__(self, problem: RoiProblem) -> None:
        size, self.scratch_bytes = sizes_of(problem.src), 0
        self["rois_row"], self["rois_column"] = problem.rois.strides
        self.update(images=size.n, scale=problem.info.spatial_scale, planes_each=problem.planes_each)
        for axis, bins in zip("whd", reversed(problem.info.output_size), strict=False):
            self[f"size_{axis}"], self[f"bins_{axis}"] = getattr(size, axis), bins

    def reserve(self, name: str, size: int) -> None:
        self[name] = self.scratch_bytes
        self.scratch_bytes += ceil_div(size, 64) * 64
