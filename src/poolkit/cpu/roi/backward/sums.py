"""How the gradient of a box's results goes to the cells under it, apart from where those are summed."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from poolkit.cpu.codegen.builder import KernelBuilder, Pointer
from poolkit.cpu.codegen.elements import Element
from poolkit.cpu.codegen.values import F32, F64, I64, U8, Type, Value
from poolkit.cpu.roi.boxes import Box, Point
from poolkit.cpu.roi.footprints import Footprint, Tap

#: For each axis, the first of some bins and the one past their last.
BinRanges: TypeAlias = dict[str, tuple[Value, Value]]


def total_type(element: Element) -> Type:
    """Thousands of terms can pile up on one cell, so they are summed in a type wider than their own."""
    return F32 if element.size == 2 else F64


class Sums(NamedTuple):
    """The part of an image's gradient that an item owns. Its strides are the parameters ``sum_*``."""

    canvas: Pointer
    origin: Value
    """The offset in the canvas at which channel 0 of cell 0 would be."""
    patch: int
    """If not 0, the canvas is cleared lazily, in patches of so many bytes. No vector is wider than one."""
    channels: tuple[Value, Value]
    rows: tuple[Value, Value]
    """The band: a range of cells along the outermost axis."""

    def offset(self, b: KernelBuilder, **coordinates: Value) -> Value:
        return sum((index * b[f"sum_{axis}"] for axis, index in coordinates.items()), self.origin)

    def add(self, b: KernelBuilder, offset: Value, grad: Value, weight: Value | None = None) -> None:
        if self.patch:
            self._clear_once(b, offset)
        if self.patch and grad.lanes > 1:
            self._clear_once(b, offset + (grad.lanes - 1) * grad.type.size)
        add_to(self.canvas + offset, grad, weight)

    def _clear_once(self, b: KernelBuilder, offset: Value) -> None:
        """Each patch has a mark in scratch, which says that it is in use."""
        mark = b.scratch + b["marks"] + offset // self.patch
        with b.when(mark.load(U8).eq(0), rare=True):
            mark.store(b.constant(U8, 1))
            (self.canvas + (offset & -self.patch)).store(b.constant(I64, 0, self.patch // I64.size))

    def has_row(self, row: Value) -> Value:
        return (row - self.rows[0]).within(self.rows[1] - self.rows[0])

    def if_in_band(self, b: KernelBuilder, cell: Point) -> AbstractContextManager[None]:
        return b.when(self.has_row(next(iter(cell.values()))))

    def if_near(
        self, b: KernelBuilder, footprint: Footprint, box: Box, at: Point
    ) -> AbstractContextManager[None]:
        """Skip bins that are known to have no tap in the band."""
        if not footprint.is_upright:
            return nullcontext()
        axis = footprint.axes[0]
        hits = b.variable(0)
        for group in footprint.along(b, box, axis, at[axis]):
            for tap in group:
                hits.set(hits + self.has_row(tap.cell[axis]).to(I64))
        return b.when(hits > 0)

    def taps(self, b: KernelBuilder, footprint: Footprint, box: Box, at: Point) -> Iterator[Tap]:
        """Those of a bin's taps that lie in the band. If an entry is one cell, one test serves a row."""
        if footprint.taps_in_entry == 1:
            for (row,) in footprint.groups(b, box, footprint.outer(at)):
                with self.if_in_band(b, row.cell):
                    yield from (row.by(column) for (column,) in footprint.along(b, box, "w", at["w"]))
            return
        for line in footprint.lines(b, box, at):
            for tap in line:
                with self.if_in_band(b, tap.cell):
                    yield tap


def add_to(place: Pointer, grad: Value, weight: Value | None) -> None:
    total = place.load(grad.type, grad.lanes)
    place.store(total + grad if weight is None else grad.mul_add(weight.to(grad.type), total))


def result_number(b: KernelBuilder, box: Box, c: Value, number: Value) -> Value:
    """The number of an element in the dense results."""
    return box.number * b["result_n"] + c * b["result_c"] + number * b["result_bin"]


@dataclass(frozen=True)
class Gradient(ABC):
    element: Element
    footprint: Footprint

    @property
    def total(self) -> Type:
        return total_type(self.element)

    @property
    def widest(self) -> int:
        """The most lanes that it adds at once."""
        return 1

    def prepare(self, b: KernelBuilder) -> None:  # noqa: B027
        """The first thing that a kernel does."""

    @abstractmethod
    def add(self, b: KernelBuilder, box: Box, bins: BinRanges, sums: Sums) -> None:
        """Add the gradient of some rows of a box's bins."""
