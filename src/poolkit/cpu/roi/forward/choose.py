"""The schedules of the ROI operators' forward pass."""

from dataclasses import replace

from poolkit.core.selection import Selector
from poolkit.core.window import Window
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.costs import table_for
from poolkit.cpu.roi.forward import channels, lines
from poolkit.cpu.roi.forward.bins import bins_of
from poolkit.cpu.roi.forward.work import Work
from poolkit.cpu.runtime.job import Plan
from poolkit.ops.roi.problem import RoiProblem

SELECTOR = Selector("boxes", "poolkit.cpu.roi", (*channels.SCHEDULES, lines.SCHEDULE))


def plans(problem: RoiProblem, region: Window, target: Target) -> list[Plan]:
    works = [Work(problem, region, bins, target) for bins in bins_of(problem, target)]
    first, *others = (
        channels.plan_general(work) if target.general else SELECTOR.plan(work, table_for(target))
        for work in works
    )
    return [first, *(replace(plan, lasts=True) for plan in others)]
