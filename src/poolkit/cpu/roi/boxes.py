"""What all ROI kernels share: how they read a box, and the parameters that describe a layer."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias, cast

from poolkit.core.integers import ceil_div, round_up
from poolkit.core.sizes import most, where
from poolkit.core.tensor import sizes_of
from poolkit.cpu.codegen.builder import Index, KernelBuilder, Pointer
from poolkit.cpu.codegen.elements import Element
from poolkit.cpu.codegen.values import F32, F64, I64, U8, Type, Value
from poolkit.cpu.runtime.status import INVALID
from poolkit.ops.roi.angles import MAX_ANGLE
from poolkit.ops.roi.problem import FARTHEST, ROTATED, RoiProblem, sample_limits

#: A cell, a bin or a stride: a number for some of the axes ``d``, ``h`` and ``w``.
Point: TypeAlias = dict[str, Value]
Ranges: TypeAlias = Mapping[str, tuple[Index, Index]]

_COORDINATES = {"d": "z", "h": "y", "w": "x"}
#: An item lists the boxes of several images at once, so that no more than so many groups read each box.
_IMAGE_GROUPS = 32


class Box(NamedTuple):
    number: Value
    image: Value
    columns: dict[str, Value]
    """The numbers of its row, by name."""

    def ends(self, axis: str) -> tuple[Value, Value]:
        return self.columns[f"{_COORDINATES[axis]}1"], self.columns[f"{_COORDINATES[axis]}2"]


@dataclass(frozen=True)
class Reader:
    """Reads the kernel's operand ``rois``."""

    element: Element
    columns: tuple[str, ...]
    real: Type

    def read(self, b: KernelBuilder, number: Value) -> Box:
        """An invalid box sets the status, and lies far off image 0."""
        element = self.element
        row = b.operand("rois") + number * b["rois_row"]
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
        owner = b.variable(image)
        columns = dict(zip(self.columns[1:], map(b.variable, rest), strict=True))
        # With a branch, the work on a box need not wait for its checks.
        with b.when(~valid, rare=True):
            b.result.set(b.result | INVALID)
            owner.set(0)
            for name, column in columns.items():
                column.set(0 if name == "radians" else -largest)
        return Box(number, owner.get(), {name: column.get() for name, column in columns.items()})

    def by_image(
        self, b: KernelBuilder, group: Value, first: Value, last: Value
    ) -> Iterator[tuple[Value, Iterator[Box]]]:
        """Each image of a group from `Parameters.group_images`, with its boxes among a range, in order.

        One pass links the boxes of each image into a list. An invalid box joins the list of some image.
        """
        start = group * b["group_images"]
        count = (b["listed_images"] - start).min(b["group_images"])
        heads = b.scratch + b["heads"]
        links = b.scratch + b["links"] + first * -I64.size
        heads.fill(b.constant(U8, -1), count * I64.size)
        for turn in b.range(first, last):
            number = first + last - 1 - turn
            batch = self.element.widen(
                b, (b.operand("rois") + number * b["rois_row"]).load(self.element.stored)
            )
            place = batch.clamp(0, (b["listed_images"] - 1).to(batch.type)).to(I64) - start
            with b.when(place.within(count)):
                head = heads + place * I64.size
                (links + number * I64.size).store(head.load(I64))
                head.store(number)
        for place in b.range(0, count):
            yield start + place, self._linked(b, heads + place * I64.size, links)

    def _linked(self, b: KernelBuilder, head: Pointer, links: Pointer) -> Iterator[Box]:
        number = b.variable(head.load(I64))
        with b.when(number >= 0), b.loop() as end:
            yield self.read(b, number.get())
            number.set((links + number * I64.size).load(I64))
            b.leave(end, number < 0)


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


class Parameters(dict[str, Any]):
    """A plan's run-time parameters, and the scratch to which some of them point."""

    def __init__(self, problem: RoiProblem) -> None:
        size = sizes_of(problem.src)
        self.scratch_bytes = 0
        self["rois_row"], self["rois_column"] = problem.rois.strides
        self.update(images=size.n, scale=problem.info.spatial_scale, planes_each=problem.planes_each)
        axes = "dhw"[-len(problem.info.output_size) :]
        for axis, bins, limit in zip(axes, problem.info.output_size, sample_limits(problem), strict=True):
            self[f"size_{axis}"], self[f"bins_{axis}"] = getattr(size, axis), bins
            self[f"sample_limit_{axis}"] = limit

    def size(self, axis: str) -> int:
        """The map's cells along an axis."""
        return cast(int, self[f"size_{axis}"])

    def bins(self, axis: str) -> int:
        return cast(int, self[f"bins_{axis}"])

    def reserve(self, name: str, size: int) -> None:
        self[name] = self.scratch_bytes
        self.scratch_bytes += round_up(size, 64)

    def group_images(self, boxes: int, by_image: bool = True) -> int:
        """Prepare `Reader.by_image` for ranges of so many boxes, and return the number of groups.

        Without ``by_image``, all the boxes are listed under image 0.
        """
        images = most(where(by_image, self["images"], 1), 1)
        each = ceil_div(images, _IMAGE_GROUPS)
        self.update(listed_images=images, group_images=each)
        self.reserve("heads", each * I64.size)
        self.reserve("links", boxes * I64.size)
        return ceil_div(images, each)
