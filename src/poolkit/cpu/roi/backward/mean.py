"""The gradient of a mean goes to all the taps of its bin."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from poolkit.cpu.codegen.builder import KernelBuilder, Pointer
from poolkit.cpu.codegen.values import I32, I64, Value
from poolkit.cpu.roi.backward.sums import BinRanges, Gradient, Sums, Terms, add_to, result_number
from poolkit.cpu.roi.boxes import Box, Point, flatten, nest
from poolkit.cpu.roi.bundles import VECTORS_AT_ONCE, Bundles
from poolkit.cpu.roi.samples import Merged
from poolkit.cpu.roi.transposes import Matrix, copy_transposed, load_transposed, store_all, transposed

#: The most bins of a line that add to one column in float32.
_PILE = 16


@dataclass(frozen=True)
class Spread(Gradient):
    """One bin at a time, in vectors along the channels of its result, which lie side by side."""

    lanes: int

    @property
    def grains(self) -> tuple[int, ...]:
        return (self.lanes,)

    def add(self, b: KernelBuilder, box: Box, bins: BinRanges, sums: Sums) -> None:
        self.footprint.write_tables(b, box, bins)
        for outer in nest(b, {axis: bins[axis] for axis in self.footprint.axes[:-1]}):
            with sums.if_near(b, self.footprint, box, outer):
                self._start_line(b, box, sums, outer)
                for index in b.range(*bins["w"]):
                    self._add_bin(b, box, sums, outer | {"w": index})

    def _start_line(self, b: KernelBuilder, box: Box, sums: Sums, outer: Point) -> None:
        """Comes before each row of bins."""

    def _load_bin(self, b: KernelBuilder, box: Box, at: Point, c: Value) -> Value:
        return self.load(b, result_number(b, box, c, flatten(b, at, "bins")), self.lanes)

    def _terms(self, b: KernelBuilder, box: Box, at: Point) -> Terms:
        """What each cell or sample of a bin takes."""
        real = self.element.real
        share = b.constant(real, 1) / self.footprint.count(b, box, at).max(1).to(real)
        return lambda c: self._load_bin(b, box, at, c) * share

    def _add_bin(self, b: KernelBuilder, box: Box, sums: Sums, at: Point) -> None:
        of_channels = self._terms(b, box, at)
        for c in b.range(*sums.channels, self.lanes):
            terms = of_channels(c)
            own = sums.of_channel(b, c=c, bin=flatten(b, at, "bins"))
            for tap in sums.taps(b, self.footprint, box, at):
                own.add(b, tap.cell, terms, tap.weight, self.lanes)


@dataclass(frozen=True)
class SpreadPlanes(Spread):
    """For one vector of channels whose results are planes. Each row of bins is transposed into ``line``."""

    square: int
    """The side of the transposes. A box has at least so many bins, so a shorter row can borrow some."""

    def _first_in_line(self, b: KernelBuilder, at: Point) -> Value:
        return flatten(b, at | {"w": b.word(0)}, "bins").min(b["bins"] - self.square)

    def _start_line(self, b: KernelBuilder, box: Box, sums: Sums, outer: Point) -> None:
        element = self.element
        first = result_number(b, box, sums.channels[0], self._first_in_line(b, outer))
        planes = Matrix(b.operand("grad") + first * element.size, b["result_c"] * element.size)
        line = Matrix(b.scratch + b["line"], self.lanes * element.real.size)
        shape = self.lanes, b["bins_w"].max(self.square)
        copy_transposed(b, planes, line, shape, self.square, element.stored, partial(element.widen, b))

    def _load_bin(self, b: KernelBuilder, box: Box, at: Point, c: Value) -> Value:
        real = self.element.real
        place = flatten(b, at, "bins") - self._first_in_line(b, at)
        return (b.scratch + b["line"] + place * (self.lanes * real.size)).load(real, self.lanes)


class SpreadPixels(Spread):
    """For channels that lie side by side. Each tap takes them all."""

    def _add_bin(self, b: KernelBuilder, box: Box, sums: Sums, at: Point) -> None:
        terms = self._terms(b, box, at)
        last = terms(b["channels"] - self.lanes)
        for tap in sums.taps(b, self.footprint, box, at):
            sums.add_pixel(b, tap.cell, terms, last, tap.weight)


@dataclass(frozen=True)
class SpreadRuns(Spread):
    """For bins of whole cells on a plane, in vectors along its rows."""

    run: int
    """Their lanes."""

    def _add_bin(self, b: KernelBuilder, box: Box, sums: Sums, at: Point) -> None:
        of_channel = self._terms(b, box, at)
        first, last = self.footprint.entries(b, "w", at["w"])
        for whole in b.range(first & -self.run, last, self.run):
            start = whole.min(b["size_w"] - self.run)
            begin = first.max(whole)
            is_inside = (b.iota(self.run) + (start - begin).to(I32)).within((last - begin).to(I32))
            for c in b.range(*sums.channels):
                terms = is_inside.select(of_channel(c), 0)
                own = sums.of_channel(b, c=c, bin=flatten(b, at, "bins"))
                for (row,) in self.footprint.groups(b, box, self.footprint.outer(at)):
                    with sums.if_in_band(b, row.cell):
                        own.add(b, row.cell | {"w": start}, terms)


@dataclass(frozen=True)
class SpreadLines(Gradient):
    """For a separable footprint, in bundles of lines. Sums and results must have one memory order."""

    footprint: Merged
    bundles: Bundles

    def prepare(self, b: KernelBuilder) -> None:
        self.bundles.clear(b, "columns0", "results0")

    def add(self, b: KernelBuilder, box: Box, bins: BinRanges, sums: Sums) -> None:
        walk = self.bundles
        self.footprint.write_tables(b, box, bins)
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
                last = (first + together).min(b["bins_w"])
                self._spread_columns(b, box, first, last)
                for vectors in self._groups(b, walk.list_vectors(b, box, first, last, aligned=True)):
                    self._transpose_columns(b, vectors)
                    self._spread_rows(b, box, sums, vectors, lines)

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

    def _groups(self, b: KernelBuilder, listed: Value) -> Iterator[tuple[Value, Value]]:
        """Ranges of the listed vectors. One that steps back goes alone, lest it wait for its neighbour."""
        start = b.variable(0)
        with b.when(listed > 0), b.loop() as end:
            stop = (start + VECTORS_AT_ONCE).min(listed)
            steps_back = (self.bundles.vector(b, stop - 1) % self.bundles.down).ne(0)
            stop = (stop - steps_back.to(I64)).max(start + 1)
            yield start.get(), stop
            start.set(stop)
            b.leave(end, stop >= listed)

    def _rows(self, b: KernelBuilder, vector: Value) -> Pointer:
        """Where all the lines have one of the vectors that go at once."""
        return self.bundles.strips(b, "rows", [self.element.real], vector * self.bundles.down)[0]

    def _transpose_columns(self, b: KernelBuilder, vectors: tuple[Value, Value]) -> None:
        """They are left at zero, for the next bundle and for a vector that overlaps another."""
        walk = self.bundles
        real = self.element.real
        for vector in b.range(*vectors):
            (columns,) = walk.strips(b, "columns", [real], walk.vector(b, vector))
            rows = load_transposed(columns, real, walk.down, walk.size)
            store_all(self._rows(b, vector - vectors[0]), rows)
            store_all(columns, [b.constant(real, 0, row.lanes) for row in rows])

    def _spread_rows(
        self, b: KernelBuilder, box: Box, sums: Sums, vectors: tuple[Value, Value], lines: Value
    ) -> None:
        walk = self.bundles
        real = self.element.real
        for line in b.range(0, lines):
            c, at = walk.line(b, line)
            own = sums.of_channel(b, c=c)
            for (tap,) in self.footprint.groups(b, box, at):
                with sums.if_in_band(b, tap.cell):
                    for vector in b.range(*vectors):
                        place = self._rows(b, vector - vectors[0]) + line * (walk.down * real.size)
                        cell = tap.cell | {"along": walk.vector(b, vector)}
                        own.add(b, cell, place.load(real, walk.down), tap.weight)
