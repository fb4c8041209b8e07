"""How the gradient of a box's results goes to the cells under it, apart from where those are summed."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import NamedTuple

from poolkit.cpu.codegen.builder import KernelBuilder, Pointer
from poolkit.cpu.codegen.elements import Element
from poolkit.cpu.codegen.values import I32, I64, Value
from poolkit.cpu.roi.boxes import Box, Point, flatten, nest
from poolkit.cpu.roi.footprints import Footprint
from poolkit.cpu.roi.samples import Samples

#: The parts of a plane of results that are taken in turn.
STREAMS = 4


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


def _result(b: KernelBuilder, box: Box, c: Value, number: Value) -> Value:
    """The number of an element in the dense results."""
    return box.number * b["result_n"] + c * b["result_c"] + number * b["result_bin"]


@dataclass(frozen=True)
class Spread:
    """Of a mean, to all its taps, in vectors along the channels."""

    element: Element
    footprint: Footprint
    widths: tuple[int, ...]
    """Of the vectors. Each takes as many as it can of the channels that wider ones leave."""
    packed: bool
    """Whether the channels of a result lie side by side."""

    def add(self, b: KernelBuilder, box: Box, sums: Sums) -> None:
        outermost, *inner = bins = {axis: (0, b[f"bins_{axis}"]) for axis in self.footprint.axes}
        self.footprint.write_tables(b, box, bins)
        for index in b.range(*bins[outermost]):
            with self._if_near_band(b, box, sums, index):
                for at in nest(b, {axis: bins[axis] for axis in inner}):
                    for c, lanes in self._vectors(b, *sums.channels):
                        self._add_bin(b, box, sums, {outermost: index} | at, c, lanes)

    def _if_near_band(
        self, b: KernelBuilder, box: Box, sums: Sums, index: Value
    ) -> AbstractContextManager[None]:
        if not (sums.banded and self.footprint.is_upright):
            return nullcontext()
        axis, hits = self.footprint.axes[0], b.variable(0)
        for group in self.footprint.along(b, box, axis, index):
            for tap in group:
                hits.set(hits + sums.has_row(tap.cell[axis]).to(I64))
        return b.when(hits > 0)

    def _vectors(self, b: KernelBuilder, first: Value, last: Value) -> Iterator[tuple[Value, int]]:
        for lanes in self.widths:
            stop = first + (last - first & -lanes)
            yield from ((c, lanes) for c in b.range(first, stop, lanes))
            first = stop

    def _add_bin(self, b: KernelBuilder, box: Box, sums: Sums, at: Point, c: Value, lanes: int) -> None:
        element, number = self.element, flatten(b, at, "bins")
        step = None if self.packed else b["result_c"] * element.size
        stored = (b.arrays[0] + _result(b, box, c, number) * element.size).load(element.stored, lanes, step)
        share = b.constant(element.real, 1) / self.footprint.count(b, box, at).max(1).to(element.real)
        grad = element.widen(b, stored) * share
        for taps in self.footprint.lines(b, box, at):
            for tap in taps:
                with sums.if_in_band(b, tap.cell):
                    place = sums.address(b, c=c, bin=number, **tap.cell)
                    total = place.load(element.real, lanes)
                    place.store(total + grad if tap.weight is None else grad.mul_add(tap.weight, total))


@dataclass(frozen=True)
class Chosen:
    """Of a maximum, to the one tap that its index names."""

    element: Element
    footprint: Footprint
    by_pixels: bool
    """Whether to take all the channels of a bin before the next bin."""

    def add(self, b: KernelBuilder, box: Box, sums: Sums) -> None:
        element = self.element
        for c, number in self._results(b, box, sums):
            result = _result(b, box, c, number)
            label = (b.arrays[2] + result * I32.size).load(I32).to(I64)
            grad = element.widen(b, (b.arrays[0] + result * element.size).load(element.stored))
            if isinstance(self.footprint, Samples):
                at = {"h": number // b["bins_w"], "w": number % b["bins_w"]}
                for tap in self.footprint.labelled(b, box, at, label):
                    assert tap.weight is not None
                    with sums.if_in_band(b, tap.cell):
                        sums.address(b, c=c, **tap.cell).accumulate(grad * tap.weight)
            else:
                first, last = (row * b["size_w"] for row in sums.rows)
                with b.when((label - first).within(last - first)):
                    sums.address(b, c=c, w=label).accumulate(grad)

    def _results(self, b: KernelBuilder, box: Box, sums: Sums) -> Iterator[tuple[Value, Value]]:
        """The channel and bin of each. Neighbours often name one cell, and would wait for each other."""
        if self.by_pixels:
            yield from ((c, number) for number in b.range(0, b["bins"]) for c in b.range(*sums.channels))
            return
        length = b["bins"] // STREAMS
        for c in b.range(*sums.channels):
            for number in b.range(0, length):
                # The streams are too short for the processor to foresee.
                turn = box.number * b["result_n"] + c * b["bins"] + number * STREAMS + b["ahead"]
                (b.arrays[0] + turn * self.element.size).prefetch()
                (b.arrays[2] + turn * I32.size).prefetch()
                yield from ((c, number + length * stream) for stream in range(STREAMS))
            yield from ((c, number) for number in b.range(length * STREAMS, b["bins"]))
