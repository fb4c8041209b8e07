"""Pooling on the CPU: the list of schedules."""

from poolkit.core.selection import Selector
from poolkit.core.window import Window, whole
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.costs import table_for
from poolkit.cpu.pooling.blocks import choose as blocks
from poolkit.cpu.pooling.shared import retrying
from poolkit.cpu.pooling.shared.axes import for_any_size
from poolkit.cpu.pooling.shared.layer import Task
from poolkit.cpu.pooling.windows import (
    channels_last_plan,
    side_by_side,
    sliding_lines,
    small_avx512_plan,
    whole_plane,
)
from poolkit.cpu.pooling.windows.separable import plan as separable
from poolkit.cpu.reducers.choose import reducer_for
from poolkit.cpu.runtime.job import Plan
from poolkit.ops.pooling.canonical import as_stacks
from poolkit.ops.pooling.problem import Pooling

WINDOWS = Selector(
    "windows",
    "poolkit.cpu.pooling",
    (
        whole_plane.SCHEDULE,
        side_by_side.SCHEDULE,
        sliding_lines.SCHEDULE,
        small_avx512_plan.SCHEDULE,
        channels_last_plan.SCHEDULE,
        separable.SCHEDULE,
    ),
)


def plans(problem: Pooling, region: Window, target: Target) -> list[Plan]:
    if problem.placement.blocks:
        return blocks.plans(problem, target)
    task = _task(problem, region, target)
    if target.general:
        return [channels_last_plan.plan(task)]
    plan = WINDOWS.plan(task, table_for(target, by_maker=True), _preferred(task))
    # A quick reducer finds its doubts as it combines cells.
    return [plan] if task.problem.taps == 1 else retrying.plans(plan, target)


def _task(problem: Pooling, region: Window, target: Target) -> Task:
    problem = for_any_size(problem, always=target.general)
    return Task(as_stacks(problem, region, in_place=target.general), target)


def _preferred(task: Task) -> str | None:
    """Schedules add floats in different orders, so a tile of a sum takes that of the whole problem."""
    problem, target = task
    if problem.part_of and reducer_for(problem, target).order_matters:
        entire = _task(problem.part_of, whole(problem.part_of.dst), target)
        return _preferred(entire) or WINDOWS.choose(entire, table_for(target, by_maker=True))
    return "channels_last" if channels_last_plan.is_preferred(task) else None
