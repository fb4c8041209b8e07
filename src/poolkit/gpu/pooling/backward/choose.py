"""The gradient of pooling on a GPU: the schedules, and the choice between them.

They add floats in different orders, so the choice is made for a typical size and holds for all.
"""

from dataclasses import replace

from poolkit.core.dtypes import short_name
from poolkit.core.quantization import Rescale
from poolkit.core.selection import Selector
from poolkit.core.window import Window, whole
from poolkit.gpu.common.planning import Planner, Setting
from poolkit.gpu.pooling.backward import gather, mean, scatter
from poolkit.gpu.pooling.choose import Schedules
from poolkit.gpu.pooling.shared.axes import for_any_size, with_global_windows
from poolkit.gpu.pooling.shared.task import COSTS, Task
from poolkit.gpu.pooling.windows import running
from poolkit.gpu.reducers.choose import Arithmetic, FloatSum
from poolkit.gpu.runtime.step import Step
from poolkit.ops.pooling.problem import PoolingBackward
from poolkit.ops.pooling.reduction import Epilogue, Reduction

MAX: Schedules = Selector("max_backward", "poolkit.gpu.pooling", (scatter.SCHEDULE, gather.SCHEDULE))
MEAN: Schedules = Selector(
    "mean_backward", "poolkit.gpu.pooling", (mean.SCHEDULE, gather.SCHEDULE, running.SPREADING)
)


def task_of(problem: PoolingBackward, setting: Setting) -> Task:
    dtype = problem.src.dtype
    layer = replace(with_global_windows(problem.forward), inputs=problem.outputs, outputs=problem.inputs)
    operands: tuple[str, ...]
    if layer.has_indices:
        operands = "SRC", "IDX", "DST"
    else:
        # Even and uneven windows share out a gradient with different roundings.
        operands = "SRC", "DST"
        layer = for_any_size(layer)
    epilogue = Epilogue(Rescale.between(None, None), "even", "plane")
    reducer = FloatSum(Arithmetic(Reduction("sum"), epilogue, dtype, dtype, layer.taps))
    name = f"{layer.reduction.op}_pool_{short_name(dtype)}_backward"
    return Task(problem, operands, name, layer, whole(layer.dst), setting, reducer)


def _steps(problem: PoolingBackward, region: Window, setting: Setting) -> list[Step]:
    task = task_of(problem, setting)
    selector = MAX if task.layer.has_indices else MEAN
    return selector.plan(task, COSTS, selector.choose(task.typical(), COSTS))


PLANNER = Planner(_steps)
