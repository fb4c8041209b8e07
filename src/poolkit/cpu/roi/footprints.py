"""Which cells the bins of a box read, and with what weights. This module has bins of whole cells.

A footprint works out a table for each axis once for a box. A bin's taps are then the product of its entries
in those tables.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from poolkit.core.integers import ceil_div
from poolkit.core.sizes import least
from poolkit.cpu.codegen.builder import KernelBuilder, Pointer
from poolkit.cpu.codegen.values import F32, F64, I32, I64, Type, Value
from poolkit.cpu.roi.boxes import Box, Parameters, Point, Ranges, scaled

#: The bins whose entries are found together.
BIN_LANES = 8
#: The label of an empty bin. It stays negative when that of a column is added to it.
NO_LABEL = -1 << 25
#: In the units of a plan's cost: a tap of eight channels, a sample in a table, and reading a box.
_TAP_COST = 48
_SAMPLE_COST = 64
_BOX_COST = 1024
#: A job's cost counts on this part of the worst, so that a job of the worst boxes is still cut into slices.
_USUAL_PART = 32
#: How far, in cells, rounding and interpolation can take a bin past the exact part of its box.
_SLACK = 4


class Tap(NamedTuple):
    cell: Point
    weight: Value | None
    label: Value
    """What an index says of it. Labels rise in row-major order."""

    def by(self, inner: "Tap") -> "Tap":
        """The tap along both one's axes."""
        weight = inner.weight if self.weight is None or inner.weight is None else self.weight * inner.weight
        return Tap(self.cell | inner.cell, weight, self.label + inner.label)


@dataclass(frozen=True)
class Footprint(ABC):
    axes: str
    real: Type
    """Of coordinates and weights."""

    entry_bytes: ClassVar[int] = 0
    taps_in_entry: ClassVar[int] = 1
    is_upright: ClassVar[bool] = True
    """Whether the taps that `along` gives are cells along that axis of the map."""

    @abstractmethod
    def capacity(self, parameters: Parameters, axis: str) -> int:
        """The most entries that the bins of any box have along an axis."""

    @abstractmethod
    def write_table(self, b: KernelBuilder, box: Box, axis: str, first: Value, last: Value) -> None:
        """Set the `entries` of a range of bins."""

    @abstractmethod
    def along(self, b: KernelBuilder, box: Box, axis: str, index: Value) -> Iterator[list[Tap]]:
        """The taps of each of a bin's entries."""

    @abstractmethod
    def count(self, b: KernelBuilder, box: Box, at: Point) -> Value:
        """The cells or samples in a bin."""

    def reserve(self, parameters: Parameters) -> None:
        for axis in self.axes:
            parameters[f"capacity_{axis}"] = capacity = self.capacity(parameters, axis)
            for name in ("starts", "stops"):
                parameters.reserve(f"{name}_{axis}", (parameters.bins(axis) + BIN_LANES) * I32.size)
            parameters.reserve(f"table_{axis}", (capacity + 4) * self.entry_bytes)

    def has_short_bins(self, b: KernelBuilder, box: Box, taps: int) -> Value | bool:
        """Whether a bin is sure to have no more lines than that, and no more taps in a line."""
        return False

    def most_samples(self, parameters: Parameters) -> int:
        """How many are looked at, at worst, to write the tables of one box."""
        return 0

    def worst_cost(self, parameters: Parameters, channels: int) -> int:
        """Of any one box."""
        taps = math.prod(self.capacity(parameters, axis) * self.taps_in_entry for axis in self.axes)
        return taps * ceil_div(channels, 8) * _TAP_COST + self.most_samples(parameters) * _SAMPLE_COST

    def cost(self, parameters: Parameters, boxes: int, channels: int, results: int) -> int:
        """Of a whole job."""
        return boxes * (_BOX_COST + self.worst_cost(parameters, channels) // _USUAL_PART) + results * 24

    def usual_taps(self, parameters: Parameters) -> tuple[int, int]:
        """A plan sees no box, so it counts on one that spans a third of the map.

        These are the rows of taps in such a box, and the taps in each row.
        """
        *down, across = (
            self.taps_in_entry
            * least(self.capacity(parameters, axis), 2 * parameters.bins(axis) + parameters.size(axis) // 3)
            for axis in self.axes
        )
        return math.prod(down), across

    def write_tables(self, b: KernelBuilder, box: Box, bins: Ranges) -> None:
        for axis, (first, last) in bins.items():
            self.write_table(b, box, axis, b.word(first), b.word(last))

    def _ends(self, b: KernelBuilder, axis: str, index: Value) -> list[Pointer]:
        return [b.scratch + b[f"{name}_{axis}"] + index * I32.size for name in ("starts", "stops")]

    def entries(self, b: KernelBuilder, axis: str, index: Value) -> tuple[Value, Value]:
        start, stop = (end.load(I32).to(I64) for end in self._ends(b, axis, index))
        return start, stop

    def outer(self, at: Point) -> Point:
        """A bin without its place along the width."""
        return {axis: at[axis] for axis in self.axes[:-1]}

    def groups(self, b: KernelBuilder, box: Box, at: Point) -> Iterator[list[Tap]]:
        """A bin's taps along the axes that ``at`` has, an entry of each at a time."""
        *outer, (axis, index) = at.items()
        for group in self.groups(b, box, dict(outer)) if outer else [[Tap({}, None, b.word(0))]]:
            for inner in self.along(b, box, axis, index):
                yield [tap.by(other) for tap in group for other in inner]

    def lines(self, b: KernelBuilder, box: Box, at: Point) -> Iterator[Iterator[Tap]]:
        """All the taps of a bin, a line along its width at a time."""
        for group in self.groups(b, box, self.outer(at)):
            yield self._line(b, box, group, at["w"])

    def _line(self, b: KernelBuilder, box: Box, group: list[Tap], index: Value) -> Iterator[Tap]:
        for inner in self.along(b, box, "w", index):
            yield from (tap.by(other) for tap in group for other in inner)

    def columns(
        self, b: KernelBuilder, box: Box, first: Value, last: Value, gap: Value
    ) -> Iterator[tuple[Value, Value]]:
        """Ranges of columns that hold the taps of a range of bins. One may span gaps of up to ``gap``."""
        for index in b.range(first, last):
            for group in self.along(b, box, "w", index):
                yield group[0].cell["w"], group[-1].cell["w"] + 1

    def _outer_ends(self, b: KernelBuilder, box: Box) -> tuple[Value, Value, Value]:
        """A box's two ends along the outermost axis, and how far past them it may read."""
        near, far = (scaled(b, end) for end in box.ends(self.axes[0]))
        return near, far, (abs(near) + abs(far)) * 2.0**-20 + _SLACK

    def reach(self, b: KernelBuilder, box: Box) -> tuple[Value, Value]:
        """Bounds on the cells that a box reads along the outermost axis."""
        near, far, slack = self._outer_ends(b, box)
        return near.min(far) - slack, near.max(far) + slack

    def bins_near(self, b: KernelBuilder, box: Box, first: Value, last: Value) -> tuple[Value, Value]:
        """Along the outermost axis, a range of bins that holds all those which read a range of cells."""
        low, high = self.reach(b, box)
        first, last = first.to(low.type), last.to(low.type)
        start, stop = b.variable(0), b.variable(0)
        with b.when((low < last) & (high >= first)):
            stop.set(b[f"bins_{self.axes[0]}"])
            if self.is_upright:
                near, far, slack = self._outer_ends(b, box)
                count = stop.to(near.type)
                # The bins of a box that is inverted, or under a cell long, may lie anywhere within its reach.
                with b.when(far - near >= 1):
                    per_cell = count / (far - near)
                    start.set(((first - slack - near) * per_cell).clamp(0, count).to(I64))
                    stop.set(((last + slack - near) * per_cell + 1).clamp(0, count).to(I64))
        return start.get(), stop.get()

    def blank(self, b: KernelBuilder, box: Box, at: Point) -> tuple[Value, Value]:
        """Whether a maximum over a bin has a term of real zero besides its taps, and that term's label."""
        return self.count(b, box, at).eq(0), b.word(NO_LABEL)


def _whole(value: Value) -> Value:
    """Round float32 of 0 or more down. SSE2 has no instruction for it."""
    return (value < 2**23).select(value.to(I32).to(F32), value)


@dataclass(frozen=True)
class Cells(Footprint):
    """Bins of whole cells. An entry is a cell, so the table is only the bins' ends."""

    rule: str
    inclusive: bool
    """Whether the box has the cell at its far corner."""
    margin: int
    """The last rows and columns of the map, which no bin has."""

    def capacity(self, parameters: Parameters, axis: str) -> int:
        return parameters.size(axis) + 2 * parameters.bins(axis)

    def write_table(self, b: KernelBuilder, box: Box, axis: str, first: Value, last: Value) -> None:
        def rounded(coordinate: Value) -> Value:
            exact = scaled(b, coordinate).to(F64)
            return (exact < 0).select(exact - 0.5, exact + 0.5).to(I64).to(F32)

        near, far = box.ends(axis)
        bins = b[f"bins_{axis}"].to(F32)
        anchor = rounded(near)
        limit = (b[f"size_{axis}"] - self.margin).to(F32)
        extent = rounded(far - near) if self.rule == "disjoint" else rounded(far) - anchor + self.inclusive
        for index in b.range(first, last, BIN_LANES):
            steps = [(b.iota(BIN_LANES) + index.to(I32) + end).to(F32) for end in (0, 1)]
            if self.rule == "disjoint":
                edges = [_whole(step / bins * extent.max(1)) for step in steps]
            else:
                start, stop = (step * (extent.max(1) / bins) for step in steps)
                edges = [_whole(start), (_whole(stop) < stop).select(_whole(stop) + 1, stop)]
            for end, edge in zip(self._ends(b, axis, index), edges, strict=True):
                end.store((edge + anchor).clamp(0, limit).to(I32))

    def along(self, b: KernelBuilder, box: Box, axis: str, index: Value) -> Iterator[list[Tap]]:
        """They come last to first, which makes the first maximum cheaper to find."""
        start, stop = self.entries(b, axis, index)
        cell = b.variable(stop)
        with b.when(start < stop), b.loop() as end:
            cell.set(cell - 1)
            yield [Tap({axis: cell.get()}, None, cell * b["size_w"] if axis == "h" else cell.get())]
            b.leave(end, cell.eq(start))

    def count(self, b: KernelBuilder, box: Box, at: Point) -> Value:
        total = b.word(1)
        for axis, index in at.items():
            start, stop = self.entries(b, axis, index)
            total *= stop - start
        return total

    def columns(
        self, b: KernelBuilder, box: Box, first: Value, last: Value, gap: Value
    ) -> Iterator[tuple[Value, Value]]:
        yield self.entries(b, "w", first)[0], self.entries(b, "w", last - 1)[1]
