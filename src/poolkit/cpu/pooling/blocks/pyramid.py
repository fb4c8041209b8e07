"""The levels of a sum or mean from one read: a box hands its totals from level to level in scratch."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from poolkit.core.arrays import HOST, NUMPY, Kind, Place
from poolkit.core.dtypes import DType
from poolkit.core.errors import BadValueError, OutOfMemoryError
from poolkit.core.executable import Check, Executable, Launch
from poolkit.core.integers import ceil_div
from poolkit.core.sizes import most
from poolkit.core.tensor import dense_strides
from poolkit.core.tracing.replay import deferred, replayed
from poolkit.core.window import Window, whole
from poolkit.cpu.codegen.builder import Index, KernelBuilder, Pointer, product
from poolkit.cpu.codegen.target import host_target
from poolkit.cpu.codegen.values import I64, Type, Value
from poolkit.cpu.pooling.blocks.division import Division, corners, cost_of, first_cells, inputs, problem_grid
from poolkit.cpu.pooling.blocks.fold import InLines, InRegisters, Level, fold_for
from poolkit.cpu.pooling.blocks.walk import Box, Extent, Shape, Stream, View
from poolkit.cpu.reducers.choose import reducer_for, widened
from poolkit.cpu.reducers.results import result_parameters
from poolkit.cpu.runtime.entry import NO_MEMORY
from poolkit.cpu.runtime.job import Job, Plan, compiled_for, job_for
from poolkit.cpu.runtime.status import INVALID, IRREGULAR
from poolkit.ops.pooling.canonical import Grid, is_still
from poolkit.ops.pooling.problem import Pooling
from poolkit.ops.pooling.pyramid import Pyramid

#: A box holds a whole block of the last level, so this bounds the scratch.
_MOST_CELLS = 1 << 12
#: Vectors fit the rows of this level. Later ones have too few cells to matter.
_LAST_WIDE_LEVEL = 4


def most_levels(block_cells: int) -> int:
    return max(int(math.log2(_MOST_CELLS) / math.log2(max(block_cells, 2))), 1)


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


class PyramidExecutable(Executable):
    """For NumPy arrays, and at most `most_levels`."""

    def __init__(self, problem: Pyramid) -> None:
        first, levels = problem.first, problem.levels
        grid = problem_grid(first, problem.outputs[:levels])
        variant = _variant(first, grid, levels)
        carried = variant.later.level.types
        shrinks = _shrinks(grid, levels) if variant.shape.channels else 1
        blocks = max(variant.first.least_blocks, variant.later.least_blocks * shrinks)
        itemsize = first.src.dtype.itemsize
        division = Division.of(grid, variant.shape, blocks, itemsize, variant.first.most_row, levels)
        line_cells = most(*(fold.line_cells(division) for fold in (variant.first, variant.later)))
        carries = len(problem.outputs) > levels
        self._rows, scratch = _table(first, division, carried, line_cells, carries)
        parameters = division.parameters() | result_parameters(first)
        parameters |= {"levels": levels, "line_cells": line_cells}
        self._plan = Plan(variant, parameters, division.boxes, 2 * cost_of(first), scratch)
        self._fields = [np.dtype(f"{type_.kind}{type_.size}") for type_ in carried] * carries
        self._problem = problem
        self.name = compiled_for(self._plan).name

    def source(self) -> str:
        return compiled_for(self._plan).ir

    def bind(self, kind: Kind, place: Place, region: Window, check: Check) -> Launch:
        inputs = len(self._problem.inputs)
        return _launcher(job_for(self._plan), self._rows, inputs, self._fields, deferred(self._problem))


@replayed
def _launcher(
    job: Job, rows: list[list[int]], inputs: int, field_types: list[DType], planned: Callable[[], Pyramid]
) -> Launch:
    blank = np.array(rows, np.int64)

    def launch(arrays: tuple[Any, ...], stream: Any = None, workspace: Any = None) -> None:
        levels, totals = arrays[inputs : inputs + len(rows)], arrays[inputs + len(rows) :]
        fields = [np.empty_like(levels[-1], dtype) for dtype in field_types]
        table = blank.copy()
        table[:, 1] = [*map(NUMPY.address, levels)]
        table[-1, 2 : 2 + len(fields)] = [*map(NUMPY.address, fields)]
        status = job((arrays[0], arrays[inputs - 1], table))
        if status == NO_MEMORY:
            raise OutOfMemoryError("no host memory for the scratch of a pyramid")
        if status & IRREGULAR:
            wide = replace(planned(), first=widened(planned().first))
            return PyramidExecutable(wide).bind(NUMPY, HOST, whole(wide.dst), False)(arrays)
        if status & INVALID:
            raise BadValueError(planned().failure)
        for total, field in zip(totals, fields, strict=True):
            total[...] = field
        return None

    return launch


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
    coarse = grid._replace(column=narrow)
    # A short line is little work, so it does without a kernel of its own.
    finest = coarse if all(is_still(course.axis) for course in grid.outer) else grid
    return Levels(shape, fold_for(first, finest, shape, target), fold_for(later, coarse, shape, target))


def _table(
    problem: Pooling, division: Division, carried: Sequence[Type], line_cells: int, carries: bool
) -> tuple[list[list[int]], int]:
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
    return rows, scratch
