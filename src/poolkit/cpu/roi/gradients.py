"""How the gradient of a box's results goes to the cells under it, apart from where those are summed."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import NamedTuple

from poolkit.cpu.codegen.builder import Index, KernelBuilder, Pointer
from poolkit.cpu.codegen.elements import Element
from poolkit.cpu.codegen.values import I64, Value
from poolkit.cpu.roi.boxes import Box, Point
from poolkit.cpu.roi.footprints import Footprint, Tap


class Sums(NamedTuple):
    """The part of an image's gradient that an item owns. Its strides are the parameters ``sum_*``."""

    origin: Pointer
    """Where channel 0 of cell 0 would be."""
    channels: tuple[Value, Value]
    rows: tuple[Value, Value]
    """Along the outermost axis."""
    banded: bool
    """Whether there are other rows."""

    def address(self, b: KernelBuilder, **coordinates: Value) -> Pointer:
        place = self.origin
        for axis, index in coordinates.items():
            place += index * b[f"sum_{axis}"]
        return place

    def has_row(self, row: Value) -> Value:
        return (row - self.rows[0]).within(self.rows[1] - self.rows[0])

    def if_in_band(self, b: KernelBuilder, cell: Point) -> AbstractContextManager[None]:
        return b.when(self.has_row(next(iter(cell.values())))) if self.banded else nullcontext()

    def if_near(
        self, b: KernelBuilder, footprint: Footprint, box: Box, at: Point
    ) -> AbstractContextManager[None]:
        """Skip bins that are known to have no tap in the band."""
        if not (self.banded and footprint.is_upright):
            return nullcontext()
        axis, hits = footprint.axes[0], b.variable(0)
        for group in footprint.along(b, box, axis, at[axis]):
            for tap in group:
                hits.set(hits + self.has_row(tap.cell[axis]).to(I64))
        return b.when(hits > 0)


def add_tap(place: Pointer, grad: Value, tap: Tap) -> None:
    total = place.load(grad.type, grad.lanes)
    place.store(total + grad if tap.weight is None else grad.mul_add(tap.weight, total))


def all_bins(b: KernelBuilder, footprint: Footprint) -> dict[str, tuple[Index, Index]]:
    return {axis: (0, b[f"bins_{axis}"]) for axis in footprint.axes}


def result_number(b: KernelBuilder, box: Box, c: Value, number: Value) -> Value:
    """The number of an element in the dense results."""
    return box.number * b["result_n"] + c * b["result_c"] + number * b["result_bin"]


@dataclass(frozen=True)
class Gradient(ABC):
    element: Element
    footprint: Footprint

    def prepare(self, b: KernelBuilder) -> None:  # noqa: B027
        """The first thing that a kernel does."""

    @abstractmethod
    def add(self, b: KernelBuilder, box: Box, sums: Sums) -> None: ...
