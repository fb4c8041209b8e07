"""The choice of schedule."""

from poolkit.cpu.codegen.target import Target
from poolkit.cpu.pooling.blocks import folds, selection
from poolkit.cpu.runtime.job import Plan
from poolkit.ops.pooling.problem import Pooling


def plans(problem: Pooling, target: Target) -> list[Plan]:
    return [(selection if problem.reduction.op in ("mode", "median") else folds).plan(problem, target)]
