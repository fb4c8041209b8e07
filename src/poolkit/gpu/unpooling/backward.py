"""Plans unpooling's gradient: ``pooling/backward/scatter.cl``, and ``backward.cl`` for irregular indices."""

import math

from poolkit.core.integers import ceil_div
from poolkit.core.sizes import least
from poolkit.core.tensor import ORIGIN, sizes_of
from poolkit.core.window import Window
from poolkit.gpu.common.planning import Defines, Planner, Setting
from poolkit.gpu.pooling.backward.scatter import Action, Scatter, sees_every_index
from poolkit.gpu.runtime.step import Step
from poolkit.gpu.unpooling.forward import ORDERED_GROUP
from poolkit.ops.unpooling.problem import UnpoolingBackward

_SHARE = 32768


def steps(problem: UnpoolingBackward, region: Window, setting: Setting) -> list[Step]:
    name = f"max_unpool_b{8 * problem.src.dtype.itemsize}_backward"
    ordered = _ordered(problem, f"{name}_ordered", setting)
    if not sees_every_index(problem.forward):
        return [ordered]
    fetch = Scatter(problem, problem.forward, Action.FETCH, ORIGIN, sizes_of(problem.src), setting)
    return [fetch.step(f"{name}_scatter"), ordered]


def _ordered(problem: UnpoolingBackward, name: str, setting: Setting) -> Step:
    size, defines = sizes_of(problem.src), Defines(problem, operands=("GRAD", "IDX", "DST"))
    shares = ceil_div(math.prod(size.spatial), _SHARE)
    groups = least(size.n * size.c * shares, 4 * setting.traits.compute_units)
    defines.fixed(SHARE=_SHARE)
    defines.offsets(INPUTS=math.prod(sizes_of(problem.dst).spatial), OUTPUTS=math.prod(size.spatial))
    defines.passed(ALONE=not sees_every_index(problem.forward), PIXEL=problem.pixel)
    defines.passed(SHARES=shares, GROUPS=groups, ITEMS=size.n * size.c * shares)
    work_group = min(ORDERED_GROUP, setting.traits.max_work_group)
    return defines.step(name, ("unpooling/backward.cl",), groups, work_group)


PLANNER = Planner(steps)
