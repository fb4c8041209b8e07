"""Sliding statistics on the CPU: the list of schedules."""

from poolkit.core.window import Window
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.pooling.filters import ranking, running
from poolkit.cpu.pooling.filters.tiles import Task
from poolkit.cpu.runtime.job import Plan
from poolkit.ops.pooling.canonical import as_grid
from poolkit.ops.pooling.problem import Pooling


def plans(problem: Pooling, region: Window, target: Target) -> list[Plan]:
    task = Task(problem, target, as_grid(problem.axes, problem.inputs + problem.outputs).courses)
    if running.supports(task):
        return [running.plan(task)]
    return [ranking.histograms_plan(task) if ranking.has_histograms(task) else ranking.ranking_plan(task)]
