"""The choice of schedule."""

import math
from dataclasses import replace

from poolkit.cpu.codegen.target import Target
from poolkit.cpu.pooling.blocks import folds
from poolkit.cpu.pooling.blocks.boxes import Shape
from poolkit.cpu.pooling.blocks.choices import Choice
from poolkit.cpu.pooling.blocks.division import Division, cost_of, problem_grid
from poolkit.cpu.pooling.blocks.results import mark_parameters
from poolkit.cpu.pooling.blocks.searching import Searching
from poolkit.cpu.pooling.blocks.selection import Selection
from poolkit.cpu.pooling.blocks.sorting import Registers, Sorting
from poolkit.cpu.runtime.job import Plan
from poolkit.ops.pooling.canonical import Grid
from poolkit.ops.pooling.problem import Pooling

_MOST_SIDE_IN_REGISTERS = 5
#: Each channel of a row takes a sorting network of its own, which is slow to compile.
_MOST_CHANNELS = 4
#: A byte must count the cells of a block that is sorted.
_MOST_SORTED = 255


def plans(problem: Pooling, target: Target) -> list[Plan]:
    if problem.reduction.op not in ("mode", "median"):
        return [folds.plan(problem, target)]
    grid = problem_grid(problem)
    taps = math.prod(min(course.kernel, course.size) for course in grid.courses)
    variant = _selection(problem, grid, taps, target)
    is_quick = isinstance(variant, Registers)
    division = Division.of(grid, variant.shape, variant.lanes if is_quick else 1, problem.src.dtype.itemsize)
    parameters = division.parameters() | mark_parameters(problem) | variant.parameters(taps)
    cost = cost_of(problem) * (2 if is_quick else 16)
    return [Plan(variant, parameters, division.boxes, cost, variant.scratch_bytes(taps))]


def _selection(problem: Pooling, grid: Grid, taps: int, target: Target) -> Selection:
    shape = Shape.of(grid, problem.inputs + problem.outputs, _MOST_SIDE_IN_REGISTERS, _MOST_CHANNELS)
    choice, lanes = Choice.of(problem), target.vector_bytes // problem.src.dtype.itemsize
    if shape.is_unrolled:
        return Registers(shape, choice, shape.lanes(grid, lanes))
    if taps <= _MOST_SORTED:
        return Sorting(shape.at_run_time(), choice, lanes)
    if shape.channels == 1 and not choice.cells.skips:  # Whole rows can be copied.
        return Searching(replace(shape.at_run_time(), channels=1, packed=shape.packed), choice, lanes)
    return Searching(shape.at_run_time(), choice, lanes)
