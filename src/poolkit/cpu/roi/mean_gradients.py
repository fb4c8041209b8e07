"""The gradient of a mean goes to all the taps of its bin."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from poolkit.cpu.codegen.builder import KernelBuilder
from poolkit.cpu.codegen.values import Value
from poolkit.cpu.roi.boxes import Box, Point, flatten, nest
from poolkit.cpu.roi.bundles import Bundles
from poolkit.cpu.roi.gradients import Gradient, Sums, add_tap, all_bins, result_number
from poolkit.cpu.roi.transposes import load_transposed, store_all, transposed


@dataclass(frozen=True)
class Spread(Gradient):
    """In vectors along the channels."""

    widths: tuple[int, ...]
    """Of the vectors. Each takes as many as it can of the channels that wider ones leave."""
    packed: bool
    """Whether the channels of a result lie side by side."""

    def add(self, b: KernelBuilder, box: Box, sums: Sums) -> None:
        outermost, *inner = bins = all_bins(b, self.footprint)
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
        element, number = self.element, flatten(b, at, "bins")
        step = None if self.packed else b["result_c"] * element.size
        stored = (b.arrays[0] + result_number(b, box, c, number) * element.size).load(
            element.stored, lanes, step
        )
        share = b.constant(element.real, 1) / self.footprint.count(b, box, at).max(1).to(element.real)
        grad = element.widen(b, stored) * share
        for taps in self.footprint.lines(b, box, at):
            for tap in taps:
                with sums.if_in_band(b, tap.cell):
                    add_tap(sums.address(b, c=c, bin=number, **tap.cell), grad, tap)


@dataclass(frozen=True)
class SpreadLines(Gradient):
    """For a separable footprint, in bundles of lines. Sums and results must have one memory order."""

    bundles: Bundles

    def prepare(self, b: KernelBuilder) -> None:
        self.bundles.clear(b, "columns0", "results0")

    def add(self, b: KernelBuilder, box: Box, sums: Sums) -> None:
        walk, bins = self.bundles, all_bins(b, self.footprint)
        self.footprint.write_tables(b, box, bins)
        vectors = walk.list_vectors(b, box, b.word(0), b["bins_w"])
        ranges = {"c": (0, 1) if walk.interleaved else sums.channels} | bins
        del ranges["w"]

        def offset(at: Point) -> Value:
            row = flatten(b, {axis: at[axis] for axis in self.footprint.axes[:-1]}, "bins")
            return result_number(b, box, at["c"], row * b["bins_w"]) * self.element.size

        for lines in walk.each(b, ranges, offset, partial(sums.if_near, b, self.footprint, box)):
            self._load(b, lines)
            self._spread_columns(b, box)
            for vector in b.range(0, vectors):
                self._spread_rows(b, box, sums, walk.vector(b, vector), lines)

    def _load(self, b: KernelBuilder, lines: Value) -> None:
        """A lane without a line has the last one again."""
        walk, real = self.bundles, self.element.real
        for start in b.sweep(b["bins_w"] * walk.pixel(b), walk.out):
            offsets = (walk.offset(b, (lines - 1).min(line)) for line in range(walk.size))
            rows = [(b.arrays[0] + start * real.size + offset).load(real, walk.out) for offset in offsets]
            store_all(walk.strips(b, "results", [real], start)[0], transposed(rows))

    def _spread_columns(self, b: KernelBuilder, box: Box) -> None:
        walk, real, pixel = self.bundles, self.element.real, self.bundles.pixel(b)
        share = b.constant(real, 1) / self.footprint.count(b, box, {}).max(1).to(real)
        for index in b.range(0, b["bins_w"]):
            for lane in b.range(0, pixel * walk.size, walk.across):
                (results,) = walk.strips(b, "results", [real], index * pixel)
                grad = (results + lane * real.size).load(real, walk.across) * share
                for (tap,) in self.footprint.along(b, box, "w", index):
                    (column,) = walk.strips(b, "columns", [real], tap.cell["w"] * pixel)
                    add_tap(column + lane * real.size, grad, tap)

    def _spread_rows(self, b: KernelBuilder, box: Box, sums: Sums, start: Value, lines: Value) -> None:
        """The columns are left at zero, for the next bundle and for a vector that overlaps this one."""
        walk, real = self.bundles, self.element.real
        (rows,), (columns,) = walk.strips(b, "rows", [real], 0), walk.strips(b, "columns", [real], start)
        vectors = load_transposed(columns, real, walk.down, walk.size)
        store_all(rows, vectors)
        store_all(columns, [b.constant(real, 0, vector.lanes) for vector in vectors])
        for line in b.range(0, lines):
            (c, at), grad = walk.line(b, line), (rows + line * (walk.down * real.size)).load(real, walk.down)
            for (tap,) in self.footprint.groups(b, box, at):
                with sums.if_in_band(b, tap.cell):
                    add_tap(sums.address(b, c=c, **tap.cell) + start * real.size, grad, tap)
