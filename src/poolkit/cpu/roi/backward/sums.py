"""How the gradient of a box's results goes to the cells under it, apart from where those are summed."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from poolkit.cpu.codegen.builder import KernelBuilder, Pointer
from poolkit.cpu.codegen.elements import Element
from poolkit.cpu.codegen.values import I64, Type, Value
from poolkit.cpu.roi.backward import spills
from poolkit.cpu.roi.boxes import Box, Point
from poolkit.cpu.roi.footprints import Footprint, Tap

#: For each axis, the first of some bins and the one past their last.
BinRanges: TypeAlias = dict[str, tuple[Value, Value]]
#: From a channel to a vector of terms, for it and those after it.
Terms: TypeAlias = Callable[[Value], Value]


class Storage(NamedTuple):
    """How a canvas holds its sums."""

    total: Type
    can_spill: bool
    is_planar: bool


class Sums(NamedTuple):
    """The part of an image's gradient that an item owns.

    Its strides are the parameters ``sum_*``. Planes in the gradient itself lie ``gap_*`` further apart.
    """

    storage: Storage
    canvas: Pointer
    origin: Value
    """The offset in the canvas at which channel 0 of cell 0 would be."""
    channels: tuple[Value, Value]
    rows: tuple[Value, Value]
    """The band: a range of cells along the outermost axis."""

    def of_channel(self, b: KernelBuilder, **channel: Value) -> "Sums":
        """Those from channel ``c`` on. If position-sensitive, its ``bin`` is also needed."""
        gaps = (index * b[f"gap_{name}"] for name, index in channel.items() if self.storage.is_planar)
        return self._replace(canvas=self.canvas.plus(*gaps), origin=self._offset(b, channel))

    def _offset(self, b: KernelBuilder, coordinates: Point) -> Value:
        """The coordinate ``along`` counts the sums from the start of a row."""
        offset = self.origin
        for axis, index in coordinates.items():
            is_adjacent = axis == "along" or (axis == "w" and self.storage.is_planar)
            offset += index * (self.storage.total.size if is_adjacent else b[f"sum_{axis}"])
        return offset

    def add(
        self, b: KernelBuilder, cell: Point, terms: Value, weight: Value | None = None, grain: int = 1
    ) -> None:
        """Add to sums that lie side by side. `spills.reserve` explains the grain."""
        offset = self._offset(b, cell)
        add_to(self.canvas + offset, terms.to(self.storage.total), weight)
        if self.storage.can_spill:
            spills.count(b, self.canvas + offset, offset, terms.lanes, terms.lanes, grain)

    def add_pixel(
        self, b: KernelBuilder, cell: Point, terms: Terms, last: Value, weight: Value | None = None
    ) -> None:
        """Add to all the channels of a cell.

        The ``last`` vector of terms may overlap its neighbour, so its sums are read first and written last.
        """
        total = self.storage.total
        offset = self._offset(b, cell)
        pixel = self.canvas + offset
        rest = b["channels"] - last.lanes
        end = pixel + rest * total.size
        last_sums = _added(end, last.to(total), weight)
        for c in b.range(0, rest, last.lanes):
            add_to(pixel + c * total.size, terms(c).to(total), weight)
        end.store(last_sums)
        if self.storage.can_spill:
            spills.count(b, pixel, offset, b["channels"], last.lanes, last.lanes)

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
        hits = b.variable(b["bands"].eq(1).to(I64))
        with b.when(hits.eq(0)):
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


def _added(place: Pointer, terms: Value, weight: Value | None) -> Value:
    total = place.load(terms.type, terms.lanes)
    return total + terms if weight is None else terms.mul_add(weight.to(terms.type), total)


def add_to(place: Pointer, terms: Value, weight: Value | None) -> None:
    place.store(_added(place, terms, weight))


def result_number(b: KernelBuilder, box: Box, c: Value, number: Value) -> Value:
    """The number of an element in the dense results."""
    return box.number * b["result_n"] + c * b["result_c"] + number * b["result_bin"]


@dataclass(frozen=True)
class Gradient(ABC):
    element: Element
    footprint: Footprint

    @property
    def grains(self) -> tuple[int, ...]:
        """Those with which it adds to the sums."""
        return (1,)

    def load(self, b: KernelBuilder, result: Value, lanes: int) -> Value:
        """The gradient of some results."""
        place = b.operand("grad") + result * self.element.size
        return self.element.widen(b, place.load(self.element.stored, lanes))

    def prepare(self, b: KernelBuilder) -> None:  # noqa: B027
        """The first thing that a kernel does."""

    @abstractmethod
    def add(self, b: KernelBuilder, box: Box, bins: BinRanges, sums: Sums) -> None:
        """Add the gradient of some rows of a box's bins."""
