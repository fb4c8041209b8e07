"""Blocks: which of their kernels serves a problem."""

import math
from dataclasses import replace

from poolkit.core.sizes import least
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.pooling.blocks import fold
from poolkit.cpu.pooling.blocks.division import Division, cost_of, problem_grid
from poolkit.cpu.pooling.blocks.rank import RankInRegisters, RankInScratch, RankKernel
from poolkit.cpu.pooling.blocks.rank_large import RankOneByOne
from poolkit.cpu.pooling.blocks.walk import Shape
from poolkit.cpu.reducers.choose import hands_over, reducer_for, widened
from poolkit.cpu.reducers.rank import Rank
from poolkit.cpu.reducers.results import result_parameters
from poolkit.cpu.runtime.job import Plan
from poolkit.ops.pooling.canonical import Course, Grid
from poolkit.ops.pooling.problem import MAX_TAPS, Pooling

_MOST_SIDE_IN_REGISTERS = 5
#: Each channel of a row takes a network of its own, which is slow to compile.
_MOST_CHANNELS = 4
#: A byte must count the cells of a block that has a lane to itself.
_MOST_IN_A_LANE = 255


def plans(problem: Pooling, target: Target) -> list[Plan]:
    grid = _grid_in_place(problem) if target.general else problem_grid(problem)
    if problem.reduction.op in ("mode", "median"):
        return [_ranked(problem, grid, target)]
    first = _folded(problem, grid, target)
    return [first, _folded(widened(problem), grid, target)] if hands_over(problem) else [first]


def _grid_in_place(problem: Pooling) -> Grid:
    """With the axes in the tensors' own order, which looks at no size or stride."""
    tensors = problem.inputs + problem.outputs
    steps = zip(*(tensor.strides for tensor in tensors), strict=True)
    *outer, column = (Course(axis, step, 0, axis.out) for axis, step in zip(problem.axes, steps, strict=True))
    unit = Course.unit(len(tensors))
    return Grid((unit, *outer), column, unit)


def _folded(problem: Pooling, grid: Grid, target: Target) -> Plan:
    reducer = reducer_for(problem, target)
    if target.general:
        kernel = fold.InRegisters(fold.Level(reducer, reducer.types(MAX_TAPS)), lanes=1)
        return fold.plan(problem, grid, Shape.at_run_time(grid), kernel)
    shape = fold.shape_for(grid, problem.inputs + problem.outputs)
    level = fold.Level(reducer, reducer.types(problem.taps))
    return fold.plan(problem, grid, shape, fold.fold_for(level, grid, shape, target))


def _ranked(problem: Pooling, grid: Grid, target: Target) -> Plan:
    taps = math.prod(least(course.kernel, course.size) for course in grid.courses)
    variant = _rank_kernel(problem, grid, taps, target)
    is_quick = isinstance(variant, RankInRegisters)
    division = Division.of(grid, variant.shape, variant.lanes if is_quick else 1, problem.src.dtype.itemsize)
    parameters = division.parameters() | result_parameters(problem) | variant.parameters(taps)
    cost = cost_of(problem) * (2 if is_quick else 16)
    return Plan(variant, parameters, division.boxes, cost, variant.scratch_bytes(taps))


def _rank_kernel(problem: Pooling, grid: Grid, taps: int, target: Target) -> RankKernel:
    rank = Rank.of(problem)
    lanes = max(target.vector_bytes // problem.src.dtype.itemsize, 2)
    order = grid.row_major if rank.op == "mode" and not target.general else tuple(range(len(grid.outer) + 1))
    loose = Shape.at_run_time(grid)
    if target.general:
        return RankOneByOne(loose, rank, lanes, order)
    shape = Shape.of(grid, problem.inputs + problem.outputs, _MOST_SIDE_IN_REGISTERS, _MOST_CHANNELS)
    if shape.is_unrolled:
        return RankInRegisters(shape, rank, shape.lanes(grid, lanes), order)
    if taps <= _MOST_IN_A_LANE:
        return RankInScratch(loose, rank, lanes, order)
    if shape.channels == 1 and not rank.holes and [*order] == sorted(order):  # Whole rows can be copied.
        return RankOneByOne(replace(loose, channels=1, packed=shape.packed), rank, lanes, order)
    return RankOneByOne(loose, rank, lanes, order)
