"""The backward pass of pooling: the choice of schedule."""

from poolkit.core.window import Window
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.pooling import routing, spreading_plan
from poolkit.cpu.runtime.job import Plan
from poolkit.ops.pooling.problem import PoolingBackward


def plans(problem: PoolingBackward, region: Window, target: Target) -> list[Plan]:
    schedule = routing if problem.forward.reduction.is_extreme else spreading_plan
    return [schedule.plan(problem, target)]
