"""Sliding statistics on the CPU: the list of schedules."""

from poolkit.core.selection import Schedule, Selector
from poolkit.core.window import Window
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.costs import table_for
from poolkit.cpu.pooling.filters import histograms, ranking, running_plan
from poolkit.cpu.pooling.filters.tiles import Task
from poolkit.cpu.runtime.job import Plan
from poolkit.ops.pooling.canonical import as_grid
from poolkit.ops.pooling.problem import Pooling

#: Each is quicker than the later ones wherever it applies, so none has any terms.
FILTERS = Selector[Task, Plan](
    "filters",
    "poolkit.cpu.pooling",
    (
        Schedule("running", running_plan.supports, lambda _: {}, running_plan.plan),
        Schedule("histograms", histograms.supports, lambda _: {}, histograms.plan),
        Schedule("ranking", lambda task: task.problem.reduction.is_rank, lambda _: {}, ranking.plan),
    ),
)


def plans(problem: Pooling, region: Window, target: Target) -> list[Plan]:
    task = Task(problem, target, as_grid(problem.axes, problem.inputs + problem.outputs).courses)
    return [FILTERS.plan(task, table_for(target, by_maker=True))]
