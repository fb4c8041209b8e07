"""Plans ``backward.cl``."""

import math

from poolkit.core.integers import ceil_div
from poolkit.core.tensor import sizes_of
from poolkit.core.window import Window
from poolkit.gpu.common.planning import Planner, Setting
from poolkit.gpu.pooling.backward import covering_defines
from poolkit.gpu.runtime.step import Step
from poolkit.ops.unpooling.problem import UnpoolingBackward

_SLICE = 32768


def steps(problem: UnpoolingBackward, region: Window, setting: Setting) -> list[Step]:
    layer, size = problem.forward, sizes_of(problem.dst)
    name, files = (
        f"max_unpool_b{8 * problem.src.dtype.itemsize}_backward",
        ("pooling/windows.cl", "unpooling/backward.cl"),
    )
    gather, ordered = covering_defines(problem, layer), covering_defines(problem, layer)
    gather.fixed(GATHER=1)
    slices = ceil_div(math.prod(axis.size for axis in layer.axes), _SLICE)
    groups = min(size.n * size.c * slices, 4 * setting.traits.compute_units)
    ordered.fixed(GATHER=0, SHARE=_SLICE)
    ordered.passed(SLICES=slices, GROUPS=groups, ITEMS=size.n * size.c * slices)
    return [
        gather.step_over(name, files, problem.dst.size, setting.work_group(256)),
        ordered.step(f"{name}_ordered", files, groups, min(128, setting.traits.max_work_group)),
    ]


PLANNER = Planner(steps)
