"""Pooling on the CPU: the list of schedules."""

from poolkit.core.selection import Selector
from poolkit.core.window import Window
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.pooling.blocks import choose as blocks
from poolkit.cpu.pooling.shared import retrying
from poolkit.cpu.pooling.shared.axes import for_any_size
from poolkit.cpu.pooling.shared.costs import PACKAGE, table_for
from poolkit.cpu.pooling.shared.layer import Task
from poolkit.cpu.pooling.windows import (
    channels_last_plan,
    side_by_side,
    sliding_lines,
    small_avx512_plan,
    whole_plane,
)
from poolkit.cpu.pooling.windows.separable import plan as separable
from poolkit.cpu.runtime.job import Plan
from poolkit.ops.pooling.canonical import as_stacks
from poolkit.ops.pooling.problem import Pooling

WINDOWS = Selector(
    "windows",
    PACKAGE,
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
    problem = for_any_size(problem, always=target.general)
    task = Task(as_stacks(problem, region, in_place=target.general), target)
    if target.general:
        return [channels_last_plan.plan(task)]
    preferred = "channels_last" if channels_last_plan.is_preferred(task) else None
    plan = WINDOWS.plan(task, table_for(target), preferred)
    # A quick reducer finds its doubts as it combines cells.
    return [plan] if problem.taps == 1 else retrying.plans(plan, target)
