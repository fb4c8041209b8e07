"""Plans every ROI backward pass. Each kind of box has one schedule."""

from poolkit.core.window import Window
from poolkit.gpu.common.planning import Planner, Setting
from poolkit.gpu.roi.backward import gather, scatter
from poolkit.gpu.roi.backward.tiles import Task
from poolkit.gpu.roi.boxes import takes_maximum
from poolkit.gpu.runtime.step import Step
from poolkit.ops.roi.problem import ROTATED, RoiBackward


def steps(problem: RoiBackward, region: Window, setting: Setting) -> list[Step]:
    task = Task(problem, setting)
    scatters = takes_maximum(problem.forward) or problem.forward.columns == ROTATED
    return scatter.steps(task) if scatters else gather.steps(task)


PLANNER = Planner(steps)
