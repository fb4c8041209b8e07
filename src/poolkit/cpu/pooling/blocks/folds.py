"""The schedules of sums, means, maxima and minima.

Floats add the rows of each column of a block in turn, and then those columns, in an order that the block
alone decides. So the bytes of a result do not depend on how an array is cut into chunks, boxes or vectors.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce

from poolkit.core.integers import floor_power_of_two
from poolkit.cpu.codegen.builder import KernelBuilder
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.pooling.blocks import lines, tallies
from poolkit.cpu.pooling.blocks.boxes import COLUMN, Box, Row, Shape, apart
from poolkit.cpu.pooling.blocks.division import Division, boxes, cost_of, problem_grid
from poolkit.cpu.pooling.blocks.lines import Lines
from poolkit.cpu.pooling.blocks.results import Fields, mark_parameters
from poolkit.cpu.pooling.blocks.tallies import Running, Tally
from poolkit.cpu.runtime.job import Plan
from poolkit.ops.pooling.canonical import Grid
from poolkit.ops.pooling.problem import Pooling

#: With more rows to a block, the processor cannot follow them all at once, and they go through a line.
_MOST_ROWS = 16
_AHEAD_BYTES = 1024


@dataclass(frozen=True)
class Direct:
    """Blocks go straight from the input to registers."""

    tally: Tally
    lanes: int

    most_row = 1 << 30

    @property
    def least_blocks(self) -> int:
        return self.lanes

    def line_cells(self, division: Division) -> int:
        return 0

    def run(self, box: Box) -> None:
        for row, is_vector in box.vectors(self.lanes):
            if is_vector and box.shape.channels:
                self._shuffled(box, row)
            else:
                self._looped(box.b, row, self.lanes if is_vector else 1)

    def _looped(self, b: KernelBuilder, row: Row, lanes: int) -> None:
        """Lanes along the channels, or a single block."""
        total = Running.empty(b, self.tally, lanes)
        for at in b.repeat(row.taps[-1]):
            column = Running.empty(b, self.tally, lanes)
            for cell in row.source.moved(COLUMN, at).cells(row.taps[:-1]):
                cell.prefetch(_AHEAD_BYTES, lanes * (lanes > 1))
                column.add(self.tally.lift(b, cell.load(lanes)))
            total.add(column.get())
        row.target.store(self.tally.finish(b, total.get(), row.cells))

    def _shuffled(self, box: Box, row: Row) -> None:
        """Lanes along the row. Rows are combined first, and then shuffles bring columns together."""
        b = box.b
        tally = self.tally
        lanes = self.lanes
        width, channels = box.shape.row
        along = box.shape.along
        unit = 2 if tally.lifts_pairs and channels == 1 and width % 2 == 0 else 1
        parts = [Running.empty(b, tally, lanes) for _ in range(width * channels // unit)]
        for line in row.source.cells(row.taps[:-1]):
            for number, part in enumerate(parts):
                loaded = line.moved(along, number * lanes * unit).load(lanes * unit, along)
                part.add(tally.lift(b, loaded, pairs=unit == 2))
        for number, total in enumerate(self._across(b, [part.get() for part in parts], channels)):
            row.target.moved(along, number * lanes).store(tally.finish(b, total, row.cells), along)

    def _across(self, b: KernelBuilder, parts: Sequence[Fields], channels: int) -> Sequence[Fields]:
        """Combine the columns of each block. Halving takes the fewest shuffles, but changes the order."""
        while (width := len(parts) // channels) > 1:
            ways = width if self.tally.order_matters or width % 2 else 2
            columns = zip(*apart(parts, ways, channels), strict=True)
            parts = [reduce(partial(self.tally.combine, b), terms) for terms in columns]
        return parts


def schedule(tally: Tally, grid: Grid, shape: Shape, target: Target) -> Direct | Lines:
    if shape.channels and (shape.width is None or math.prod(c.kernel for c in grid.outer) > _MOST_ROWS):
        # Two registers of totals, and at least one of cells.
        lanes = 2 * target.vector_bytes // min(max(t.size for t in tally.types), 2 * tally.cells.element.size)
        lanes = floor_power_of_two(min(lanes, grid.column.size * shape.channels))
        return Lines(tally, lanes, shape.channels == 1 and grid.column.kernel >= lines.WIDE)
    columns = math.prod(shape.row) if shape.channels else 1
    held = target.registers // 4 * target.vector_bytes // (columns * tally.size)
    return Direct(tally, shape.lanes(grid, min(held, target.vector_bytes // tally.cells.element.size)))


@dataclass(frozen=True)
class Folding:
    shape: Shape
    fold: Direct | Lines

    @property
    def name(self) -> str:
        return f"{self.fold.tally.name}_{self.shape}"

    def build(self, b: KernelBuilder) -> None:
        tally = self.fold.tally
        for box in boxes(b, self.shape, tally.cells.types, tally.results.output.stored):
            self.fold.run(box)


def plan(problem: Pooling, target: Target) -> Plan:
    grid = problem_grid(problem)
    shape = Shape.of(grid, problem.inputs + problem.outputs)
    fold = schedule(tallies.make_tally(problem, target), grid, shape, target)
    division = Division.of(grid, shape, fold.least_blocks, problem.src.dtype.itemsize, fold.most_row)
    line_cells = fold.line_cells(division)
    parameters = division.parameters() | mark_parameters(problem) | {"line_cells": line_cells}
    return Plan(
        Folding(shape, fold), parameters, division.boxes, cost_of(problem), line_cells * fold.tally.size
    )
