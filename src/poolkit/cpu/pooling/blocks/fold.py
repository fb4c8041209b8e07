"""Blocks under any reducer: straight into registers, or by way of a line of scratch.

Floats add the rows of each column of a block in turn, and then those columns, in an order that the block
alone decides. So the bytes of a result do not depend on how an array is cut into chunks, boxes or vectors.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from poolkit.core.integers import ceil_div, floor_power_of_two
from poolkit.core.sizes import least
from poolkit.core.tensor import TensorInfo
from poolkit.cpu.codegen.builder import Index, KernelBuilder
from poolkit.cpu.codegen.runs import widest_within
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.codegen.values import I32, Value
from poolkit.cpu.codegen.views import ChannelView
from poolkit.cpu.pooling.blocks.division import Division, boxes, cost_of
from poolkit.cpu.pooling.blocks.walk import CHANNEL, COLUMN, Box, Row, Shape, Stream, View, apart, cells_of
from poolkit.cpu.reducers.base import Reducer
from poolkit.cpu.reducers.results import result_parameters
from poolkit.cpu.reducers.state import Running, State, Types
from poolkit.cpu.runtime.job import Plan
from poolkit.ops.pooling.canonical import Grid
from poolkit.ops.pooling.problem import Pooling

#: With more rows to a block, the processor cannot follow them all at once, and they go through a line.
_MOST_ROWS = 16
#: From this width, vectors run along the columns of a block. Under it, each lane takes a block of its own.
_WIDE = 24
_AHEAD_BYTES = 1024
_BLOCKS_TOGETHER = 8
_ROWS_TOGETHER = 8
_LINE_BYTES = 64 << 10
_MOST_LANES = 64


@dataclass(frozen=True)
class Level:
    """What a fold does at its two ends. Only the levels of a pyramid carry or continue."""

    reducer: Reducer
    types: Types
    carried: Types | None = None
    """The types in which it stores its totals too."""
    continues: bool = False
    """Whether its cells are the totals of the level before."""

    def lift(self, b: KernelBuilder, loaded: Sequence[Value], pairs: bool = False) -> State:
        if self.continues:
            return State(loaded)
        lift = self.reducer.lift_pairs if pairs else self.reducer.lift
        return lift(b, cells_of(self.reducer.element, loaded), self.types)

    def empty(self, b: KernelBuilder, lanes: int) -> Running:
        return Running(b, self.reducer.empty(b, self.types, lanes))

    def finish(self, b: KernelBuilder, total: State, cells: Index) -> list[Value]:
        """A vector for each output array."""
        result = self.reducer.results.bounded(b, self.reducer.finish(b, total, cells, cells)[0])
        return [result, *total.to(self.carried)] if self.carried else [result]


@dataclass(frozen=True)
class InRegisters:
    level: Level
    lanes: int
    fills_vectors: bool = False
    """Whether every block is whole and every row is a vector long, so that no block is done alone."""

    most_row = 1 << 30

    @classmethod
    def of(cls, level: Level, grid: Grid, shape: Shape, target: Target) -> "InRegisters":
        columns = math.prod(shape.row) if shape.channels else 1
        held = target.registers // 4 * target.vector_bytes // (columns * level.types.size)
        return cls(level, shape.lanes(grid, min(held, target.vector_bytes // level.reducer.element.size)))

    @property
    def least_blocks(self) -> int:
        return self.lanes

    def line_cells(self, division: Division) -> int:
        return 0

    def run(self, box: Box) -> None:
        for row, is_vector in box.vectors(self.lanes, self.fills_vectors):
            if is_vector and box.shape.channels:
                self._shuffled(box, row)
            else:
                self._looped(box.b, row, self.lanes if is_vector else 1)

    def _looped(self, b: KernelBuilder, row: Row, lanes: int) -> None:
        """Lanes along the channels, or a single block."""
        level = self.level
        total = level.empty(b, lanes)
        for at in b.repeat(row.taps[-1]):
            column = level.empty(b, lanes)
            for cell in row.source.moved(COLUMN, at).cells(row.taps[:-1]):
                cell.prefetch(_AHEAD_BYTES, lanes * (lanes > 1))
                level.reducer.add(b, column, level.lift(b, cell.load(lanes)))
            level.reducer.add(b, total, column.get())
        row.target.store(level.finish(b, total.get(), row.cells))

    def _shuffled(self, box: Box, row: Row) -> None:
        """Lanes along the row. Rows are combined first, and then shuffles bring columns together."""
        b = box.b
        level = self.level
        width, channels = box.shape.row
        along = box.shape.along
        pairs = level.reducer.lifts_pairs and not level.continues and channels == 1 and width % 2 == 0
        span = self.lanes * (1 + pairs)

        def read(line: View) -> list[State]:
            starts = range(0, width * channels * self.lanes, span)
            if view := box.shape.view:
                pointer, type_, _ = line.streams[0]
                return [
                    level.lift(b, [pointer.load(type_, span, view.offsets(at, span))], pairs) for at in starts
                ]
            return [level.lift(b, line.moved(along, at).load(span, along), pairs) for at in starts]

        if all(isinstance(taps, int) for taps in row.taps):
            lines = [read(line) for line in row.source.cells(row.taps[:-1])]
            parts = [level.reducer.fold(b, cells) for cells in zip(*lines, strict=True)]
        else:
            totals = [level.empty(b, self.lanes) for _ in range(width * channels * self.lanes // span)]
            for line in row.source.cells(row.taps[:-1]):
                for total, term in zip(totals, read(line), strict=True):
                    level.reducer.add(b, total, term)
            parts = [total.get() for total in totals]
        # Halving takes the fewest shuffles, but a block that is done alone adds in another order.
        halves = self.fills_vectors or not level.reducer.order_matters
        while (left := len(parts) // channels) > 1:
            columns = apart(parts, 2 if halves and left % 2 == 0 else left, channels)
            parts = [level.reducer.fold(b, terms) for terms in zip(*columns, strict=True)]
        for number, part in enumerate(parts):
            row.target.moved(along, number * self.lanes).store(level.finish(b, part, row.cells), along)


@dataclass(frozen=True)
class InLines:
    """For blocks of any size. Their rows are combined in a line of scratch, and then its columns.

    Each pass reads one of two lines and writes the other, so that its last vector can step back.
    """

    level: Level
    lanes: int
    wide: bool

    @property
    def least_blocks(self) -> int:
        return 1 if self.wide else _BLOCKS_TOGETHER

    @property
    def most_row(self) -> int:
        return _LINE_BYTES // self.level.types.size

    def line_cells(self, division: Division) -> int:
        """With room for a vector to be read past the end."""
        column = division.grid.column
        cells = least(division.largest[COLUMN] * column.kernel, column.size) * division.grid.channel.size
        return 2 * (ceil_div(cells, _MOST_LANES) + 1) * _MOST_LANES

    def run(self, box: Box) -> None:
        b = box.b
        column = box.column
        covered = (column.whole >= _BLOCKS_TOGETHER).select(column.whole, 0)
        for row in box.rows():
            lined = row._replace(source=self._filled(box, row))
            if self.wide:
                for block in box.singles(lined, b.word(0)):
                    with b.when(b.word(block.taps[-1]) >= _WIDE):
                        self._along(b, block)
                    with b.when(b.word(block.taps[-1]) < _WIDE):  # As it would add in a chunk of its own.
                        self._gathered(box, block, 1)
                continue
            with b.when(covered > 0):
                for first in b.sweep(covered, _BLOCKS_TOGETHER):
                    for channel in b.repeat(box.channels, unroll=1):
                        blocks = lined.entered(COLUMN, column, first, whole=True).along_channels(channel)
                        self._gathered(box, blocks, _BLOCKS_TOGETHER)
            for block in box.singles(lined, covered):
                self._gathered(box, block, 1)

    def _line(self, box: Box, which: Value) -> View:
        b = box.b
        streams = []
        field = b.scratch
        for type_ in self.level.types:
            line = field + which * (b["line_cells"] >> 1) * type_.size
            streams.append(Stream(line, type_, ((box.shape.channels or 1) * type_.size, type_.size)))
            field += b["line_cells"] * type_.size
        return View(b, streams)

    def _filled(self, box: Box, row: Row) -> View:
        b = box.b
        level = self.level
        along = box.shape.along
        inner = len(row.taps) - 1
        length = (box.column.out * box.column.kernel).min(box.column.entries) * box.channels
        passes = b.variable(0)
        for plane in row.source.cells(row.taps[:inner]):
            for first in b.range(0, row.taps[inner], _ROWS_TOGETHER):
                last = (first + _ROWS_TOGETHER).min(row.taps[inner])
                before = self._line(box, passes & 1)
                after = self._line(box, ~passes & 1)
                has_totals = passes.ne(0)
                for lanes, applies in ((self.lanes, length >= self.lanes), (1, length < self.lanes)):
                    with b.when(applies):
                        for at in b.sweep(length, lanes):
                            held = State(before.moved(CHANNEL, at).load(lanes))
                            total = Running(b, held.where(has_totals, level.reducer.identity(b, level.types)))
                            for number in b.range(first, last):
                                loaded = plane.moved(inner, number).moved(along, at).load(lanes, along)
                                level.reducer.add(b, total, level.lift(b, loaded))
                            after.moved(CHANNEL, at).store(total.get())
                passes.set(passes + 1)
        return self._line(box, passes & 1)

    def _gathered(self, box: Box, blocks: Row, lanes: int) -> None:
        b = box.b
        total = self.level.empty(b, lanes)
        for at in b.range(0, blocks.taps[-1]):
            column = blocks.source.moved(COLUMN, at).load(lanes, COLUMN, box.column.kernel)
            self.level.reducer.add(b, total, State(column))
        blocks.target.store(self.level.finish(b, total.get(), blocks.cells), COLUMN)

    def _along(self, b: KernelBuilder, block: Row) -> None:
        level = self.level
        reducer = level.reducer
        width = b.word(block.taps[-1])
        lanes = max(b.target.vector_bytes // level.types.widest, 1)
        total = level.empty(b, lanes)
        for at in b.range(0, width, lanes):
            inside = b.iota(lanes) < (width - at).min(lanes).to(I32)
            columns = State(block.source.moved(COLUMN, at).load(lanes))
            reducer.add(b, total, columns.where(inside, reducer.identity(b, level.types)))
        block.target.store(level.finish(b, reducer.fold_lanes(b, total.get()), block.cells))


def shape_for(grid: Grid, tensors: Sequence[TensorInfo], ragged: bool | None = None) -> Shape:
    """Only `InRegisters` takes a view, and only without a mask."""
    channel = grid.channel
    view = ChannelView.of(channel.size, channel.steps[0], grid.column.steps[0], tensors[0].dtype.itemsize)
    shape = Shape.of(grid, tensors, ragged=ragged, view=view if len(tensors) == 2 else None)
    return shape if not shape.view or _fits_registers(grid, shape) else Shape.of(grid, tensors, ragged=ragged)


def _fits_registers(grid: Grid, shape: Shape) -> bool:
    return not shape.channels or bool(shape.width and math.prod(c.kernel for c in grid.outer) <= _MOST_ROWS)


def fold_for(level: Level, grid: Grid, shape: Shape, target: Target) -> InRegisters | InLines:
    if _fits_registers(grid, shape):
        return InRegisters.of(level, grid, shape, target)
    # A vector is two registers of totals, or at least one of cells.
    lane_bytes = min(level.types.widest, 2 * level.reducer.element.size)
    most = floor_power_of_two(2 * target.vector_bytes // lane_bytes)
    lanes = widest_within(grid.column.size * grid.channel.size, most, min(most, 4))
    return InLines(level, lanes, bool(shape.channels == 1 and grid.column.kernel >= _WIDE))


@dataclass(frozen=True)
class Folding:
    shape: Shape
    fold: InRegisters | InLines

    @property
    def reducer(self) -> Reducer:
        return self.fold.level.reducer

    def using(self, reducer: Reducer) -> "Folding":
        return replace(self, fold=replace(self.fold, level=replace(self.fold.level, reducer=reducer)))

    @property
    def name(self) -> str:
        return f"{self.reducer.name}_{self.shape}_fold"

    def build(self, b: KernelBuilder) -> None:
        for box in boxes(b, self.shape, self.reducer.results):
            self.fold.run(box)
        self.reducer.conclude(b)


def plan(problem: Pooling, grid: Grid, shape: Shape, fold: InRegisters | InLines) -> Plan:
    division = Division.of(grid, shape, fold.least_blocks, problem.src.dtype.itemsize, fold.most_row)
    line_cells = fold.line_cells(division)
    parameters = division.parameters() | result_parameters(problem) | {"line_cells": line_cells}
    scratch_bytes = line_cells * fold.level.types.size
    return Plan(Folding(shape, fold), parameters, division.boxes, cost_of(problem), scratch_bytes)
