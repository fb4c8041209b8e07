"""Max unpooling and its gradient on the CPU: the choice of schedule.

The quick schedules count on indices that point into their own windows, as those of a pooling layer do. If
any points elsewhere, a second kernel redoes the work.
"""

from dataclasses import replace

from poolkit.core.selection import Selector
from poolkit.core.window import Window, whole
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.costs import table_for
from poolkit.cpu.runtime.job import Plan
from poolkit.cpu.unpooling import bands_plan, ordered, side_by_side
from poolkit.cpu.unpooling.task import Task
from poolkit.ops.unpooling.problem import Unpooling, UnpoolingBackward

_SCHEDULES = side_by_side.SCHEDULE, bands_plan.BANDS, bands_plan.STACKED
FORWARD = Selector("unpooling", "poolkit.cpu.unpooling", _SCHEDULES)
BACKWARD = Selector("unpooling_backward", "poolkit.cpu.unpooling", _SCHEDULES)


def plans(problem: Unpooling, region: Window, target: Target) -> list[Plan]:
    task = Task(problem, target, backward=False)
    general = ordered.plan(task, region)
    if target.general or region != whole(problem.dst) or not task.has_dense_planes:
        return [general]
    return [FORWARD.plan(task, table_for(target)), general]


def backward_plans(problem: UnpoolingBackward, region: Window, target: Target) -> list[Plan]:
    layer = replace(problem.forward, inputs=(problem.dst, problem.inputs[1]), outputs=(problem.src,))
    task = Task(layer, target, backward=True)
    return [BACKWARD.plan(task, table_for(target)), bands_plan.plan(task, whole_planes=True)]
