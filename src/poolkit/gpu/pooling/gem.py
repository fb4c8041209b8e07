"""Generalised means: a global mean with another reducer, whose power is an array."""

from dataclasses import replace

from poolkit.core.dtypes import short_name
from poolkit.core.window import Window, whole
from poolkit.gpu.common.planning import Planner, Setting
from poolkit.gpu.pooling.shared.task import Task
from poolkit.gpu.pooling.windows import cooperative
from poolkit.gpu.reducers.choose import GeneralisedMean
from poolkit.gpu.runtime.step import Step
from poolkit.ops.pooling.gem import Gem
from poolkit.ops.pooling.info import PoolingInfo
from poolkit.ops.pooling.problem import resolve


def _steps(problem: Gem, region: Window, setting: Setting) -> list[Step]:
    layer = resolve(problem.src, problem.dst, PoolingInfo("avg"))
    mean = Task.of(layer, whole(layer.dst), replace(setting, alignments=setting.alignments[::2]))
    has_notes = len(problem.outputs) > 1
    task = replace(
        mean,
        problem=problem,
        operands=("SRC", "POWER", "DST", "NOTES")[: 3 + has_notes],
        name=f"gem_{short_name(problem.src.dtype)}",
        reducer=GeneralisedMean(mean.reducer.arithmetic, problem.floor, has_notes, problem.slopes),
    )
    return cooperative.steps(task)


PLANNER = Planner(_steps)
