"""The schedule of sums, means, maxima and minima.

Floats add in one order on every path: the rows of each column of a block in turn, and then those columns.
So the bytes of a result do not depend on how the array was cut into chunks, boxes or vectors.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce

from poolkit.core.integers import ceil_div
from poolkit.cpu.codegen.builder import KernelBuilder, Pointer
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.codegen.values import Value
from poolkit.cpu.pooling.blocks import tallies
from poolkit.cpu.pooling.blocks.boxes import (
    CHANNEL,
    COLUMN,
    Box,
    Division,
    Row,
    Shape,
    Stream,
    View,
    apart,
    boxes,
    problem_grid,
)
from poolkit.cpu.pooling.blocks.tallies import Fields, Tally
from poolkit.cpu.runtime.job import Plan
from poolkit.ops.pooling.grid import Grid
from poolkit.ops.pooling.problem import Pooling

MOST_UNROLLED_TAPS = 32
#: With more rows to a block, the processor cannot follow them all at once, and they go through a line.
_MOST_ROWS = 16
_LINE_BYTES = 8 << 10
_GATHERED_LANES = 8


@dataclass(frozen=True)
class Fold:
    """The reduction of one box."""

    tally: Tally
    lanes: int
    lined: bool
    """Whether the rows of a block are first combined in a line of scratch."""

    @classmethod
    def of(cls, tally: Tally, grid: Grid, shape: Shape, target: Target) -> "Fold":
        rows = math.prod(course.kernel for course in grid.outer)
        if shape.channels and (shape.width is None or rows > _MOST_ROWS):
            return cls(tally, target.vector_bytes // max(t.size for t in tally.types) * 2, True)
        columns = (shape.width or 1) * shape.channels if shape.channels else 1
        held = target.registers // 4 * target.vector_bytes // (columns * sum(t.size for t in tally.types))
        return cls(
            tally, shape.lanes(grid, min(held, target.vector_bytes // tally.cells.element.size)), False
        )

    @property
    def most_row(self) -> int:
        """The cells of a row that a box should not exceed."""
        return _LINE_BYTES // sum(t.size for t in self.tally.types) if self.lined else 1 << 30

    @property
    def least_blocks(self) -> int:
        """Those that a box needs along its vectors."""
        return _GATHERED_LANES if self.lined else self.lanes

    def line_cells(self, division: Division) -> int:
        column, channel = division.grid.column, division.grid.channel
        cells = min(division.largest[COLUMN] * column.kernel, column.size) * channel.size
        return ceil_div(cells, 64) * 64 * self.lined

    def run(self, box: Box, scratch: Pointer) -> None:
        if self.lined:
            return self._through_line(box, scratch)
        for row, columns in box.vectors(self.lanes):
            if columns and box.shape.channels:
                self._shuffled(box, row)
            else:
                self._looped(box.b, row, self.lanes if columns else 1)
        return None

    def _folded(self, b: KernelBuilder, lanes: int, terms: Iterator[Fields]) -> Fields:
        running = [b.variable(field.splat(lanes)) for field in self.tally.identity(b)]
        for term in terms:
            for variable, value in zip(
                running, self.tally.combine(b, [v.get() for v in running], term), strict=True
            ):
                variable.set(value)
        return [variable.get() for variable in running]

    def _looped(self, b: KernelBuilder, row: Row, lanes: int) -> None:
        """Lanes along the channels, or a single block."""

        def column(top: View) -> Iterator[Fields]:
            for cell in top.cells(row.taps[:-1]):
                if lanes > 1:
                    cell.prefetch(lanes)
                yield self.tally.lift(b, cell.load(lanes))

        tops = (row.source.moved(COLUMN, at) for at in b.repeat(row.taps[-1]))
        total = self._folded(b, lanes, (self._folded(b, lanes, column(top)) for top in tops))
        row.target.store(self.tally.finish(b, total, row.cells))

    def _shuffled(self, box: Box, row: Row) -> None:
        """Lanes along the row. Rows are combined first, and then shuffles bring columns together."""
        b, tally, lanes, width, channels = box.b, self.tally, self.lanes, box.shape.width, box.shape.channels
        assert width and channels
        along = COLUMN if channels == 1 else CHANNEL
        unit = 2 if tally.lifts_pairs and channels == 1 and width % 2 == 0 else 1
        width //= unit
        count, fields = width * channels, len(tally.types)
        running = [[b.variable(field.splat(lanes)) for field in tally.identity(b)] for _ in range(count)]
        for line in row.source.cells(row.taps[:-1]):
            line.prefetch(count * lanes * unit)
            for number, part in enumerate(running):
                term = tally.lift(
                    b, line.moved(along, number * lanes * unit).load(lanes * unit, along), unit == 2
                )
                for variable, value in zip(
                    part, tally.combine(b, [v.get() for v in part], term), strict=True
                ):
                    variable.set(value)
        by_field = [[part[field].get() for part in running] for field in range(fields)]
        for number, total in enumerate(self._across(b, by_field, width, channels)):
            row.target.moved(along, number * lanes).store(tally.finish(b, total, row.cells), along)

    def _across(
        self, b: KernelBuilder, by_field: Sequence[Sequence[Value]], width: int, channels: int
    ) -> list[Fields]:
        """Combine each ``width`` columns. Halving takes the fewest shuffles, but changes the order."""
        while width > 1:
            ways = width if self.tally.order_matters or width % 2 else 2
            dealt = [apart(parts, ways, channels) for parts in by_field]
            columns = [zip(*(field[way] for field in dealt), strict=True) for way in range(ways)]
            totals = [reduce(partial(self.tally.combine, b), terms) for terms in zip(*columns, strict=True)]
            by_field, width = list(zip(*totals, strict=True)), width // ways
        return list(zip(*by_field, strict=True))

    def _through_line(self, box: Box, scratch: Pointer) -> None:
        b, tally, column, channels = box.b, self.tally, box.column, box.shape.channels
        assert channels
        streams = []
        for type_ in tally.types:
            streams.append(Stream(scratch, type_, (channels * type_.size, type_.size)))
            scratch += b["line_cells"] * type_.size
        line, length = View(b, streams), (column.out * column.kernel).min(column.entries) * channels
        covered = (column.whole >= _GATHERED_LANES).select(column.whole, 0)
        for row in box.rows():
            self._fill(box, row, line, length)
            lined = row._replace(source=line)
            with b.when(covered > 0):
                for block in b.sweep(covered, _GATHERED_LANES):
                    for channel in b.repeat(channels, unroll=1):
                        at = lined.entered(COLUMN, column, block, True).along_channels(channel)
                        self._drain(box, at, _GATHERED_LANES)
            for single in box.singles(lined, covered):
                self._drain(box, single, 1)

    def _fill(self, box: Box, row: Row, line: View, length: Value) -> None:
        b, tally, along = box.b, self.tally, COLUMN if box.shape.channels == 1 else CHANNEL
        for at, lanes in b.cover(length, self.lanes):
            line.moved(CHANNEL, at).store([field.splat(lanes) for field in tally.identity(b)])
        for source in row.source.cells(row.taps):
            for at, lanes in b.cover(length, self.lanes):
                held, cells = line.moved(CHANNEL, at), source.moved(along, at)
                if lanes > 1:
                    cells.prefetch(lanes)
                held.store(tally.combine(b, held.load(lanes), tally.lift(b, cells.load(lanes, along))))

    def _drain(self, box: Box, row: Row, lanes: int) -> None:
        b, kernel = box.b, box.column.kernel
        terms = (row.source.moved(COLUMN, at).load(lanes, COLUMN, kernel) for at in b.range(0, row.taps[-1]))
        row.target.store(self.tally.finish(b, self._folded(b, lanes, terms), row.cells), COLUMN)


@dataclass(frozen=True)
class Folding:
    shape: Shape
    fold: Fold

    @property
    def name(self) -> str:
        return f"{self.fold.tally.name}_{self.shape}"

    def build(self, b: KernelBuilder) -> None:
        tally = self.fold.tally
        for box in boxes(b, self.shape, tally.cells.types, tally.results.output.stored):
            self.fold.run(box, b.scratch)


def cost_of(problem: Pooling) -> int:
    return sum(tensor.nbytes for tensor in problem.inputs + problem.outputs)


def plan(problem: Pooling, target: Target) -> Plan:
    grid = problem_grid(problem)
    shape = Shape.of(grid, problem.inputs + problem.outputs, MOST_UNROLLED_TAPS)
    fold = Fold.of(tallies.make_tally(problem), grid, shape, target)
    division = Division.of(grid, shape, fold.least_blocks, problem.src.dtype.itemsize, fold.most_row)
    line_cells = fold.line_cells(division)
    parameters = division.parameters(shape) | tallies.parameters(problem) | {"line_cells": line_cells}
    scratch = line_cells * sum(type_.size for type_ in fold.tally.types)
    return Plan(Folding(shape, fold), parameters, math.prod(division.parts), cost_of(problem), scratch)
