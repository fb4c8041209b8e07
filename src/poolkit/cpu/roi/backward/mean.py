"""The gradient of a mean goes to all the taps of its bin."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

from poolkit.cpu.codegen.builder import KernelBuilder
from poolkit.cpu.codegen.values import Value
from poolkit.cpu.roi.backward.sums import BinRanges, Gradient, Sums, add_to, result_number
from poolkit.cpu.roi.boxes import Box, Point, flatten, nest
from poolkit.cpu.roi.bundles import Bundles
from poolkit.cpu.roi.samples import Merged
from poolkit.cpu.roi.transposes import load_transposed, store_all, transposed

#: The most bins of a line that add to one column in float32.
_PILE = 32
_RUN = 4

#: From a cell's coordinates to its place in the sums.
Offset: TypeAlias = Callable[..., Value]


@dataclass(frozen=True)
class Spread(Gradient):
    """In vectors along the channels."""

    widths: tuple[int, ...]
    """Of the vectors. Each takes as many as it can of the channels that wider ones leave."""
    packed: bool
    """Whether the channels of a result lie side by side."""

    @property
    def widest(self) -> int:
        return self.widths[0]

    def add(self, b: KernelBuilder, box: Box, bins: BinRanges, sums: Sums) -> None:
        outermost, *inner = bins
        self.footprint.write_tables(b, box, bins)
        for index in b.range(*bins[outermost]):
            with sums.if_near(b, self.footprint, box, {outermost: index}):
                for at in nest(b, {axis: bins[axis] for axis in inner}):
                    for c, lanes in self._vectors(b, *sums.channels):
                        self._add_bin(b, box, sums, {outermost: index} | at, c, lanes)

    def _vectors(self, b: KernelBuilder, first: Value, last: Value) -> Iterator[tuple[Value, int]]:
        for lanes in self.widths:
            stop = first + (last - first & -lanes)
            yield from ((c, lanes) for c in b.range(first, stop, lanes))
            first = stop

    def _add_bin(self, b: KernelBuilder, box: Box, sums: Sums, at: Point, c: Value, lanes: int) -> None:
        element = self.element
        number = flatten(b, at, "bins")
        step = None if self.packed else b["result_c"] * element.size
        place = b.operand("grad") + result_number(b, box, c, number) * element.size
        stored = place.load(element.stored, lanes, step)
        share = b.constant(element.real, 1) / self.footprint.count(b, box, at).max(1).to(element.real)
        grad = (element.widen(b, stored) * share).to(self.total)
        self._add_taps(b, box, sums, at, partial(sums.offset, b, c=c, bin=number), grad)

    def _add_taps(
        self, b: KernelBuilder, box: Box, sums: Sums, at: Point, offset: Offset, grad: Value
    ) -> None:
        for tap in sums.taps(b, self.footprint, box, at):
            sums.add(b, offset(**tap.cell), grad, tap.weight)


class SpreadRuns(Spread):
    """For bins of whole cells on a plane. The cells of a row take one term, in vectors."""

    @property
    def widest(self) -> int:
        return _RUN

    def _add_taps(
        self, b: KernelBuilder, box: Box, sums: Sums, at: Point, offset: Offset, grad: Value
    ) -> None:
        first, last = self.footprint.entries(b, "w", at["w"])
        for (row,) in self.footprint.groups(b, box, self.footprint.outer(at)):
            with sums.if_in_band(b, row.cell):
                for cell, lanes in b.cover(last - first, _RUN):
                    sums.add(b, offset(**row.cell, w=first + cell), grad.splat(lanes))


@dataclass(frozen=True)
class SpreadLines(Gradient):
    """For a separable footprint, in bundles of lines. Sums and results must have one memory order."""

    footprint: Merged
    bundles: Bundles

    @property
    def widest(self) -> int:
        return self.bundles.down

    def prepare(self, b: KernelBuilder) -> None:
        self.bundles.clear(b, "columns0", "results0")

    def add(self, b: KernelBuilder, box: Box, bins: BinRanges, sums: Sums) -> None:
        walk = self.bundles
        self.footprint.write_tables(b, box, bins)
        vectors = walk.list_vectors(b, box, *bins["w"])
        ranges = {"c": (0, 1) if walk.interleaved else sums.channels}
        ranges |= {axis: bins[axis] for axis in self.footprint.axes[:-1]}
        # A column takes terms from the bins within three cells. Of a tiny box, few bins go at a time.
        is_tiny = abs(self.footprint.grid(b, box, "w").step) * _PILE < 3
        together = is_tiny.select(_PILE, b["bins_w"])

        def offset(at: Point) -> Value:
            row = flatten(b, self.footprint.outer(at), "bins")
            return result_number(b, box, at["c"], row * b["bins_w"]) * self.element.size

        for lines in walk.each(b, ranges, offset, partial(sums.if_near, b, self.footprint, box)):
            self._load(b, lines)
            for first in b.range(0, b["bins_w"], together):
                self._spread_columns(b, box, first, (first + together).min(b["bins_w"]))
                for vector in b.range(0, vectors):
                    self._spread_rows(b, box, sums, walk.vector(b, vector), lines)

    def _load(self, b: KernelBuilder, lines: Value) -> None:
        """A lane without a line has the last one again."""
        walk = self.bundles
        element = self.element
        for start in b.sweep(b["bins_w"] * walk.pixel(b), walk.out):
            offsets = (walk.offset(b, (lines - 1).min(line)) for line in range(walk.size))
            places = (b.operand("grad") + start * element.size + offset for offset in offsets)
            rows = [element.widen(b, place.load(element.stored, walk.out)) for place in places]
            store_all(walk.strips(b, "results", [element.real], start)[0], transposed(rows))

    def _spread_columns(self, b: KernelBuilder, box: Box, first: Value, last: Value) -> None:
        walk = self.bundles
        real = self.element.real
        pixel = walk.pixel(b)
        share = b.constant(real, 1) / self.footprint.count(b, box, {}).max(1).to(real)
        for index in b.range(first, last):
            for lane in b.range(0, pixel * walk.size, walk.across):
                (results,) = walk.strips(b, "results", [real], index * pixel)
                grad = (results + lane * real.size).load(real, walk.across) * share
                for (tap,) in self.footprint.along(b, box, "w", index):
                    (column,) = walk.strips(b, "columns", [real], tap.cell["w"] * pixel)
                    add_to(column + lane * real.size, grad, tap.weight)

    def _spread_rows(self, b: KernelBuilder, box: Box, sums: Sums, start: Value, lines: Value) -> None:
        """The columns are left at zero, for the next bundle and for a vector that overlaps this one."""
        walk = self.bundles
        real = self.element.real
        (rows,) = walk.strips(b, "rows", [real], 0)
        (columns,) = walk.strips(b, "columns", [real], start)
        vectors = load_transposed(columns, real, walk.down, walk.size)
        store_all(rows, vectors)
        store_all(columns, [b.constant(real, 0, vector.lanes) for vector in vectors])
        for line in b.range(0, lines):
            c, at = walk.line(b, line)
            grad = (rows + line * (walk.down * real.size)).load(real, walk.down).to(self.total)
            for (tap,) in self.footprint.groups(b, box, at):
                with sums.if_in_band(b, tap.cell):
                    sums.add(b, sums.offset(b, c=c, **tap.cell) + start * self.total.size, grad, tap.weight)
