"""The levels of a sum or mean from one read: a box hands its totals from level to level in scratch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from poolkit.core import dtypes
from poolkit.core.arrays import HOST, NUMPY
from poolkit.core.dtypes import NDArray
from poolkit.core.errors import BadValueError, OutOfMemoryError
from poolkit.core.integers import ceil_div
from poolkit.core.tensor import dense_strides
from poolkit.cpu.codegen.builder import Index, KernelBuilder, Pointer, product
from poolkit.cpu.codegen.target import host_target
from poolkit.cpu.codegen.values import I64, Type, Value
from poolkit.cpu.pooling.blocks.division import Division, corners, cost_of, first_cells, inputs, problem_grid
from poolkit.cpu.pooling.blocks.fold import InLines, InRegisters, Level, fold_for
from poolkit.cpu.pooling.blocks.walk import Box, Extent, Shape, Stream, View
from poolkit.cpu.reducers.choose import reducer_for, widened
from poolkit.cpu.reducers.results import result_parameters
from poolkit.cpu.runtime.entry import NO_MEMORY
from poolkit.cpu.runtime.job import Plan, job_for
from poolkit.cpu.runtime.status import INVALID, IRREGULAR
from poolkit.ops.pooling import blocks
from poolkit.ops.pooling.canonical import Grid
from poolkit.ops.pooling.problem import Pooling
from poolkit.ops.pooling.totals import Totals

#: A box holds a whole block of the last level, so this bounds the scratch.
_MOST_CELLS = 1 << 12
#: Vectors fit the rows of this level. Later ones have too few cells to matter.
_LAST_WIDE_LEVEL = 4


def most_levels(problem: Pooling) -> int:
    return max(int(math.log2(_MOST_CELLS) / math.log2(max(problem.taps, 2))), 1)


class _Entry:
    """A level's row of the table.

    It says whether the totals lie in scratch. Then come the address of the values, the address or offset of
    each field of the totals, and the steps of both, in elements.
    """

    def __init__(self, b: KernelBuilder, shape: Shape, level: Level, number: Index) -> None:
        assert level.carried
        self._b = b
        self._shape = shape
        self._output = level.reducer.results.output.stored
        self._carried = level.carried
        self._rank = len(shape.sides)
        self._words = b.arrays[2] + product(number, 8 * (2 + len(level.carried) + 2 * self._rank))

    def _word(self, number: int) -> Value:
        return (self._words + 8 * number).load(I64)

    def _stream(self, pointer: Pointer, type_: Type, first_step: int, corner: Sequence[Value]) -> Stream:
        steps = [self._word(first_step + axis) * type_.size for axis in range(self._rank)]
        for step, block in zip(steps, corner, strict=True):
            pointer += step * block
        return Stream.of(pointer, type_, steps, self._shape, True)

    def streams(self, corner: Sequence[Value]) -> list[Stream]:
        b = self._b
        in_scratch = self._word(0).ne(0)
        steps = 2 + len(self._carried)
        streams = [self._stream(b.pointer(self._word(1)), self._output, steps, corner)]
        origin = [in_scratch.select(0, block) for block in corner]
        for field, type_ in enumerate(self._carried):
            address = in_scratch.select(b.arguments[1], 0) + self._word(2 + field)
            streams.append(self._stream(b.pointer(address), type_, steps + self._rank, origin))
        return streams


@dataclass(frozen=True)
class Levels:
    shape: Shape
    first: InRegisters | InLines
    later: InRegisters | InLines

    @property
    def name(self) -> str:
        return f"{self.first.level.reducer.name}_{self.shape}_pyramid"

    def build(self, b: KernelBuilder) -> None:
        shape = self.shape
        reducer = self.first.level.reducer
        entry = partial(_Entry, b, shape, self.first.level)
        for corner, extents in corners(b, shape):
            source = inputs(b, shape, reducer.results, first_cells(corner, extents))
            target = View(b, entry(0).streams(corner))
            self.first.run(Box(b, shape, extents, source, target))
            state = [
                [b.variable(v) for v in (block, e.out, e.span)]
                for block, e in zip(corner, extents, strict=True)
            ]
            for level in b.range(1, b["levels"]):
                source = View(b, entry(level - 1).streams(corner)[1:])
                coarser = []
                for (block, out, span), extent in zip(state, extents, strict=True):
                    entries, kernel = out.get(), extent.kernel
                    block.set(block // kernel)
                    out.set((entries + kernel - 1) // kernel)
                    span.set(span * kernel)
                    coarser.append(
                        Extent(
                            out.get(), kernel, entries, span.get() if extent.is_reduced else 1, extent.cells
                        )
                    )
                target = View(b, entry(level).streams([block.get() for block, _, _ in state]))
                self.later.run(Box(b, shape, coarser, source, target, is_cached=True))
        reducer.conclude(b)


class Pyramid:
    """A call from NumPy arrays to levels, and if it ``carries`` to the last level's sums and counts."""

    def __init__(self, problem: Pooling, levels: int, carries: bool) -> None:
        self._problem, self._spans = problem, [axis.kernel**levels for axis in problem.axes]
        shapes = [[ceil_div(a.size, a.kernel**level) for a in problem.axes] for level in range(1, levels + 1)]
        outputs = [blocks.reduced(problem.src, shape, problem.dst.dtype) for shape in shapes]
        grid = problem_grid(problem, outputs)
        variant = _variant(problem, grid, levels)
        carried = variant.later.level.types
        self._levels = levels
        self._carries = carries
        kept = [
            blocks.reduced(problem.src, shapes[-1], np.dtype(f"{t.kind}{t.size}")) for t in carried
        ] * carries
        self._allocators = [NUMPY.allocator(tensor, HOST) for tensor in outputs + kept]

        shrinks = _shrinks(grid, levels) if variant.shape.channels else 1
        least = max(variant.first.least_blocks, variant.later.least_blocks * shrinks)
        division = Division.of(
            grid, variant.shape, least, problem.src.dtype.itemsize, variant.first.most_row, levels
        )
        line_cells = max(fold.line_cells(division) for fold in (variant.first, variant.later))
        self._table, scratch = _table(problem, division, carried, line_cells, carries)
        parameters = division.parameters() | result_parameters(problem)
        parameters |= {"levels": levels, "line_cells": line_cells}
        self._run = job_for(Plan(variant, parameters, division.boxes, 2 * cost_of(problem), scratch)).runner()

    def __call__(self, x: NDArray, mask: NDArray | None = None) -> tuple[list[NDArray], Totals | None]:
        results, table = [allocate(x) for allocate in self._allocators], self._table.copy()
        levels, fields = results[: self._levels], results[self._levels :]
        table[:, 1] = [*map(NUMPY.address, levels)]
        if fields:
            table[-1, 2 : 2 + len(fields)] = [*map(NUMPY.address, fields)]
        status = self._run(x, 0 if mask is None else mask, table)
        if status == NO_MEMORY:
            raise OutOfMemoryError("no host memory for the scratch of a pyramid")
        if status & IRREGULAR:
            return Pyramid(widened(self._problem), self._levels, self._carries)(x, mask)
        if status & INVALID:
            raise BadValueError(self._problem.failure)
        return levels, self._totals(fields) if fields else None

    def _totals(self, fields: list[NDArray]) -> Totals:
        problem, sums = self._problem, fields[0]
        if problem.src.dtype.itemsize == 8 and not dtypes.is_float(problem.src.dtype):
            low = (sums - (fields[1] << 32)).astype(np.uint64)
            sums = (fields[1].astype(object) << 32) + low.astype(object)
        sides = [
            np.minimum(a.size - np.arange(0, a.size, span), span)
            for a, span in zip(problem.axes, self._spans, strict=True)
        ]
        counts = fields[-1] if blocks.skips(problem) else math.prod(np.ix_(*sides))
        return Totals(sums, np.asarray(counts, np.int64))


def _shrinks(grid: Grid, levels: int) -> int:
    """How many times shorter than the first level's are the shortest rows that vectors must fit."""
    return int(grid.column.kernel ** (min(levels, _LAST_WIDE_LEVEL) - 1))


def _variant(problem: Pooling, grid: Grid, levels: int) -> Levels:
    target = host_target()
    shape = Shape.of(problem_grid(problem), problem.inputs + problem.outputs, ragged=True)
    reducer = reducer_for(problem, target)
    carried = reducer.types(problem.taps**levels)
    first = Level(reducer, reducer.types(problem.taps), carried)
    # Later sums of integers are too large for a float32.
    exact = reducer if reducer.element.is_float else reducer_for(widened(problem), target)
    later = Level(exact, carried, carried, continues=True)
    narrow = grid.column._replace(
        axis=replace(grid.column.axis, size=grid.column.size // _shrinks(grid, levels))
    )
    return Levels(
        shape,
        fold_for(first, grid, shape, target),
        fold_for(later, grid._replace(column=narrow), shape, target),
    )


def _table(
    problem: Pooling, division: Division, carried: Sequence[Type], line_cells: int, carries: bool
) -> tuple[NDArray, int]:
    """The rows of `_Entry`, but for the addresses of arrays, and the bytes of scratch."""
    courses, rows, size = division.grid.courses, [], division.largest
    scratch = line_cells * sum(type_.size for type_ in carried)
    for steps in list(zip(*(course.steps for course in courses), strict=True))[len(problem.inputs) :]:
        offsets = []
        for type_ in carried:
            offsets.append(scratch)
            scratch += ceil_div(math.prod(size) * type_.size, 64) * 64
        own = [step // problem.dst.dtype.itemsize for step in steps]
        rows.append([1, 0, *offsets, *own, *dense_strides(size, 1, range(len(size)))])
        size = [ceil_div(out, course.kernel) for out, course in zip(size, courses, strict=True)]
    if carries:
        rows[-1][0], rows[-1][-len(own) :] = 0, own
    return np.array(rows, np.int64), scratch
