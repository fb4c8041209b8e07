"""Plans ``running.cl``, for pooling and for the gradient of a mean."""

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from poolkit.core.integers import ceil_div, floor_power_of_two, round_up
from poolkit.core.selection import Schedule, Terms
from poolkit.core.sizes import clamp, least
from poolkit.core.tensor import dense_strides
from poolkit.gpu.common.planning import PACKET, WAVE
from poolkit.gpu.pooling.shared import axes
from poolkit.gpu.pooling.shared.task import Task
from poolkit.gpu.pooling.shared.walk import Walk
from poolkit.gpu.runtime.step import Step
from poolkit.ops.pooling.canonical import is_still
from poolkit.ops.pooling.problem import MAX_INDEXED_CELLS

_LONGEST_RUN = 8
#: From so many steps on, extremes get runs twice as long, so that a whole wave of lines fits in a group.
_LONG_WINDOW = 256
_LARGEST_GROUP = 256
#: Where neighbouring lines are interleaved, a group takes at least so many.
_LINES_TOGETHER = 8


class _Launch(NamedTuple):
    walk: Walk
    lanes: int
    run: int
    team: int
    work_group: int
    step: int
    """The taps from one window to the next."""
    kept_bytes: int
    """Of the totals that it leaves for the next launch."""

    @property
    def interleaved(self) -> bool:
        return self.walk.across < len(self.walk.courses) - 1


def _supports(task: Task) -> bool:
    layer = task.layer
    if layer.placement.adaptive or layer.dilated or not any(map(axes.overlaps, layer.axes)):
        return False
    inner_taps = layer.taps // least(*(axis.kernel for axis in layer.axes))
    return not layer.has_indices or bool(
        sum(axis.size for axis in layer.axes) * inner_taps < MAX_INDEXED_CELLS
    )


def _lanes(walk: Walk, in_region: bool) -> int:
    lanes = walk.channel_lanes(in_region)
    while lanes > 1 and walk.task.reducer.total_bytes(lanes) > PACKET:
        lanes //= 2
    return lanes


def _launches(task: Task, spreads: bool) -> list[_Launch]:
    """The outer axes have the best accesses to memory, so their launches meet the most cells."""
    walk = Walk.of(task)
    lanes = _lanes(walk, in_region=True)
    order = [a for a in sorted(walk.reduced, reverse=spreads) if not is_still(walk.courses[a].axis)]
    done = walk.courses
    if spreads:
        done = [course._replace(steps=course.steps[::-1], length=course.size) for course in done]
    extents = [course.out if spreads else course.size for course in done]
    courses = [c._replace(first=0, length=extents[a]) if a in order else c for a, c in enumerate(done)]
    result = len(task.layer.inputs)

    # The teams decide the order of a float sum, so they must not depend on the region.
    traits = task.setting.traits
    fitting = traits.local_bytes // (
        (_LONGEST_RUN + 2) * task.reducer.total_bytes(_lanes(walk, in_region=False))
    )
    work_group = floor_power_of_two(min(_LARGEST_GROUP, fitting, traits.max_work_group))

    is_light = not task.reducer.rounds and task.reducer.total_bytes(lanes) <= 4
    may_double = is_light and not task.setting.any_size and fitting >= 2 * work_group

    launches = []
    for a in order:
        axis = done[a].axis
        courses[a] = courses[a]._replace(first=done[a].first, length=done[a].length)
        extents[a] = axis.size if spreads else axis.out
        lane_bytes = task.reducer.kept_bytes(lanes) // lanes
        kept = dense_strides(extents, lane_bytes, range(len(extents)))
        written = [course.steps[result] for course in done] if a == order[-1] else kept
        courses = [c._replace(steps=_with(c.steps, result, n)) for c, n in zip(courses, written, strict=True)]

        step = 1 if spreads else axis.stride
        run = int(floor_power_of_two(least(axis.kernel // step, _LONGEST_RUN)))
        together = _LINES_TOGETHER
        if may_double and axis.kernel // step >= _LONG_WINDOW:
            run, together = 2 * run, WAVE
        largest = work_group if a == len(courses) - 1 else max(work_group // together, 1)
        team = floor_power_of_two(clamp(axis.kernel // (step * run), 1, largest))
        own = replace(walk, courses=courses, tapped=[a], across=a, stretch=run * team)
        kept_bytes = 0 if a == order[-1] else round_up(math.prod(extents) * lane_bytes, PACKET)
        launches.append(_Launch(own, lanes, run, team, work_group, step, kept_bytes))
        courses = [c._replace(steps=_with(c.steps, 0, n)) for c, n in zip(courses, kept, strict=True)]
    return launches


def _with(steps: tuple[int, ...], tensor: int, step: int) -> tuple[int, ...]:
    return (*steps[:tensor], step, *steps[tensor + 1 :])


def _terms(spreads: bool, task: Task) -> Terms:
    terms = dict.fromkeys(("kept_bytes", "loads", "strided_loads", "words", "traded_words", "members"), 0.0)
    launches = _launches(task, spreads)
    for launch in launches:
        members = launch.walk.items(launch.lanes) * launch.team
        loads = members * (launch.walk.kernel / launch.team + (launch.run > 1) * launch.run * launch.step)
        words = task.reducer.words(launch.lanes)
        terms["kept_bytes"] += launch.kept_bytes
        terms["loads"] += loads
        terms["strided_loads"] += 0 if launch.interleaved else loads * least(launch.step, 8)
        terms["words"] += (loads + 3 * members * launch.run) * words
        terms["traded_words"] += (
            0 if launch.interleaved else members * launch.run * words / task.reducer.effort
        )
        terms["members"] += members * launch.team.bit_length()
    return terms | {"bytes": task.nbytes, "more_launches": len(launches) - 1}


def _steps(spreads: bool, task: Task) -> list[Step]:
    launches = _launches(task, spreads)
    workspace = sum(launch.kept_bytes for launch in launches)
    steps = []
    read_at = write_at = 0
    cells_in_tap = 1
    for launch in launches:
        walk = launch.walk
        course = walk.courses[walk.across]
        defines = walk.defines(launch.lanes, fixed_window=not task.follows_size)
        defines.reaches(workspace)
        defines.fixed(**{f"AXIS{walk.across}_STRIDE": course.axis.stride})
        defines.fixed(SPREADS=spreads, RUN=launch.run, INTERLEAVED=launch.interleaved, CLIPS=True)
        defines.fixed(READS_TOTALS=launch is not launches[0], WRITES_TOTALS=launch is not launches[-1])
        defines.fixed(TRADES=not launch.interleaved and task.setting.family.tile_kib > 0)
        with defines.compiled_in(not task.follows_size):
            defines.fixed(HAS_TEAMS=defines.any_size or launch.team > 1)
            defines.sized(TEAM=launch.team, CELLS_IN_TAP=cells_in_tap)
        defines.offsets(READ_AT=read_at, WRITE_AT=write_at)
        defines.offsets(WANTED_FROM=course.first, WANTED_TO=course.first + course.length)
        groups = ceil_div(walk.items(launch.lanes), launch.work_group // launch.team)
        step = defines.step(
            f"{task.name}_running", ("pooling/windows/running.cl",), groups, launch.work_group
        )
        steps.append(replace(step, workspace=workspace))
        read_at, write_at = write_at, write_at + launch.kept_bytes
        cells_in_tap *= course.kernel
    return steps


SCHEDULE = Schedule("running", _supports, partial(_terms, False), partial(_steps, False))
SPREADING = Schedule("running", _supports, partial(_terms, True), partial(_steps, True))
