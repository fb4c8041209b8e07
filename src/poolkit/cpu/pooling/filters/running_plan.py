"""The sides, tiles and scratch of running totals."""

import math
from dataclasses import replace

from poolkit.core.integers import round_up
from poolkit.core.sizes import clamp, most, where
from poolkit.cpu.codegen.views import ChannelView
from poolkit.cpu.pooling.filters.running import RunningTotals
from poolkit.cpu.pooling.filters.tiles import Task, course_parameters
from poolkit.cpu.reducers.choose import reducer_for
from poolkit.cpu.runtime.job import Plan
from poolkit.ops.pooling.canonical import Course, is_still

#: Up to so many interleaved channels are compiled in. More fill vectors by themselves, and so are the row.
_FEW_CHANNELS = 8
#: Van Herk's method wins past this side of an outer axis, and from so many steps along a row; from half
#: as many if the states are large, since the registers must hold them.
_SHORT_SIDE = 7
_SHORT_STEPS = 6
#: A larger median takes too long to compile.
_MOST_SORTED = 49
#: The bytes of states that a tile keeps: those of the first cache, if its rows then have so many vectors.
_FIRST_CACHE = 32 << 10
_SECOND_CACHE = 512 << 10
_LONG_ROW = 32
_LONGEST_ROW = 16 << 10


def supports(task: Task) -> bool:
    """A median's state is all its cells in order, and its window is compiled in."""
    problem = task.problem
    if problem.reduction.op != "median":
        return not problem.reduction.is_rank
    return not any(task.is_cut(task.courses[place]) for place in task.slid) and problem.taps <= _MOST_SORTED


def _short_side(task: Task, course: Course, longest: int) -> int | None:
    if is_still(course.axis) or task.problem.reduction.is_rank:
        return int(course.kernel)
    return None if task.is_cut(course) or course.kernel > longest else int(course.kernel)


def _in_whole_steps(column: Course, step: int) -> Course:
    """A window that reaches past the start of its axis can take in more missing cells."""
    kernel = most(round_up(column.kernel, step), 2 * step)
    before = column.axis.before + kernel - column.kernel
    return column._replace(axis=replace(column.axis, kernel=kernel, before=before))


def plan(task: Task) -> Plan:
    problem = task.problem
    courses = [*task.courses]
    tiled = task.slid
    if courses[-1].size > _FEW_CHANNELS or not tiled:
        tiled.append(len(courses) - 1)
        courses.append(Course.unit(len(courses[0].steps)))
    channel = courses.pop()
    channels = int(channel.size)
    *outer, column = (courses[place] for place in tiled)

    reducer = reducer_for(problem, task.target)
    is_sorted = problem.reduction.is_rank
    # A sorted state grows by itself. Any other must first have room for the cells along its axis.
    kernels = [courses[place].kernel for place in tiled]
    types = tuple(reducer.types(math.prod(kernels[level + is_sorted :])) for level in range(len(tiled)))
    # Two registers of plain, wide sums share the work of the loop.
    is_doubled = types[-1].widest >= 4 and types[-1].size <= 16 and not (reducer.idempotent or is_sorted)
    lanes = max((task.target.vector_bytes << is_doubled) // types[-1].widest, 2)
    step = lanes // math.gcd(lanes, channels)

    longest = (_SHORT_STEPS if types[-1].size <= 16 else _SHORT_STEPS // 2) * step - 1
    sides = *(_short_side(task, course, _SHORT_SIDE) for course in outer), _short_side(task, column, longest)
    rest = 0
    if not sides[-1] and task.is_cut(column):
        column = courses[tiled[-1]] = _in_whole_steps(column, step)
    elif not sides[-1]:
        rest = int(column.kernel % step)

    # The slices of a volume keep whole planes of a tile, so those planes take a larger share of halo.
    wanted = [most(2 * c.kernel, 32) if level else most(16 * c.kernel, 128) for level, c in enumerate(outer)]
    column_bytes = kernels[0] * types[0].size * math.prod(wanted[1:]) * channels if outer else 1
    narrowest = most((8 if outer else 32) * column.kernel, 8 * lanes)
    cached = where(_FIRST_CACHE // column_bytes * channels >= _LONG_ROW * lanes, _FIRST_CACHE, _SECOND_CACHE)
    wanted.append(clamp(cached // column_bytes, narrowest, _LONGEST_ROW // channels))
    tiling = task._replace(courses=courses).tiling(dict(zip(tiled, wanted, strict=True)))

    row = tiling.spans[-1] * channels + 2 * lanes
    sizes = {f"copy{number}": row * tensor.dtype.itemsize for number, tensor in enumerate(problem.inputs)}
    sizes["spare"] = row * problem.dst.dtype.itemsize
    sizes[f"totals{len(outer)}"] = column.kernel * channels * types[-1].size
    for level in range(len(outer)):
        width = math.prod(tiling.sides[level + 1 : -1]) * (tiling.sides[-1] * channels + lanes)
        sizes[f"totals{level}"] = (kernels[level] + 1) * width * types[level].size
    parameters, scratch = tiling.with_scratch(**sizes)
    view = ChannelView.of(channels, channel.steps[0], column.steps[0], problem.src.dtype.itemsize)
    variant = RunningTotals(tiling.layout, reducer, lanes, channels, sides, types, step, rest, view)
    cost = tiling.tiles * math.prod(tiling.spans) * channels * types[0].size * 4
    return Plan(variant, parameters | course_parameters("channel", channel), tiling.tiles, cost, scratch)
