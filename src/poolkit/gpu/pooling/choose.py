"""Pooling, blocks and sliding statistics on a GPU: the schedules, and the choice between them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TypeAlias

from poolkit.core.selection import Selector
from poolkit.core.window import Window
from poolkit.gpu.common.planning import Planner, Setting
from poolkit.gpu.pooling.blocks import rank
from poolkit.gpu.pooling.shared.task import COSTS, Task
from poolkit.gpu.pooling.windows import cooperative, histogram, in_registers, running
from poolkit.gpu.pooling.windows.tile_passes import pool
from poolkit.gpu.runtime.step import Step
from poolkit.ops.pooling.problem import Pooling

Schedules: TypeAlias = Selector[Task, list[Step]]

#: Tuning files name these by their places, so a new one goes last.
WINDOWS: Schedules = Selector(
    "windows",
    "poolkit.gpu.pooling",
    (in_registers.SCHEDULE, pool.SCHEDULE, cooperative.SCHEDULE, running.SCHEDULE),
)
#: The first is far quicker wherever it applies, so these have no costs.
RANKS: Schedules = Selector("ranks", "poolkit.gpu.pooling", (rank.SCHEDULE, histogram.SCHEDULE))

_SEARCH = {
    "schedule": tuple(range(len(WINDOWS.schedules))),
    "packet_bytes": (4, 8, 16),
    "columns": (1, 2, 3, 4, 5, 7, 8),
    "rows": (1, 2, 4, 7, 10, 14, 20),
    "team": (1, 2, 4, 16, 64, 256),
    "tile_kib": (8, 16, 24, 32, 48, 72, 110),
    "work_group": (32, 64, 128, 256, 512),
}
#: The knobs with which the tuning files of version 0.1 name a schedule. The first that matches counts.
_FORMER_KNOBS = {
    ("separable", 1): "running",
    ("passes", 1): "tile_passes",
    ("staged", 1): "tile_passes",
    ("passes", 0): "in_registers",
}
#: These can add floats in the same order.
_ALIKE = ("in_registers", "tile_passes")


def plan(task: Task) -> list[Step]:
    if task.layer.reduction.is_rank:
        return RANKS.plan(task, COSTS, "rank")
    return WINDOWS.plan(task, COSTS, _tuned(task.setting.knobs) or _settled(task))


def _tuned(knobs: Mapping[str, int]) -> str | None:
    names = dict(enumerate(schedule.name for schedule in WINDOWS.schedules))
    former = (name for (knob, value), name in _FORMER_KNOBS.items() if knobs.get(knob) == value)
    return names.get(knobs.get("schedule", -1)) or next(former, None)


def _settled(task: Task) -> str | None:
    """The schedule, unless it is free to follow the size.

    One kernel serves all sizes of a layer, so it is chosen for a typical size, unless the windows follow the
    size. A kernel that is fitted to its size must add floats in the same order, to give the same bits.
    """
    if not (task.setting.any_size or task.reducer.rounds):
        return None
    if task.follows_size and task.layer.placement.blocks and running.SCHEDULE.supports(task):
        return "running"  # Only tiny arrays would gain from another, and they would pay for its kernels.
    usual = WINDOWS.choose(
        task.typical() if task.image and not task.follows_size else task.at_any_size(), COSTS
    )
    if task.setting.any_size or usual not in _ALIKE or not in_registers.adds_as_tile_passes(task):
        return usual
    alike = tuple(schedule for schedule in WINDOWS.schedules if schedule.name in _ALIKE)
    return replace(WINDOWS, schedules=alike).choose(task, COSTS)


def _steps(problem: Pooling, region: Window, setting: Setting) -> list[Step]:
    return plan(Task.of(problem, region, setting))


PLANNER = Planner(_steps, _SEARCH)
