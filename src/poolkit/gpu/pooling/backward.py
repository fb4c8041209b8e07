"""The gradient of pooling on a GPU: the choice of schedule, and the plan of ``backward.cl``."""

import math

from poolkit.core.dtypes import short_name
from poolkit.core.integers import ceil_div
from poolkit.core.tensor import ORIGIN, sizes_of
from poolkit.core.window import Window
from poolkit.gpu.common.planning import PACKET, Defines, Planner, Setting, named_axes
from poolkit.gpu.pooling import layer, passes
from poolkit.gpu.pooling.scatter import Action, Scatter
from poolkit.gpu.runtime.step import Step
from poolkit.ops.pooling.problem import PoolingBackward

#: Windows on a cell: for any stride, and for stride 1, where a scatter has the most windows to visit.
_MOST_GATHERED, _MOST_GATHERED_DENSE = 4, 9


def steps(problem: PoolingBackward, region: Window, setting: Setting) -> list[Step]:
    forward = problem.forward
    name = f"{forward.reduction.op}_pool_{short_name(problem.src.dtype)}_backward"
    if forward.reduction.is_extreme and not _gathers_max(problem, setting):
        scatter = Scatter(problem, forward, Action.SUM, ORIGIN, sizes_of(problem.dst), setting)
        return [scatter.step(f"{name}_scatter")]
    in_passes = not forward.reduction.is_extreme and setting.knob("passes", setting.family.tile_kib > 0, 1, 0)
    found = passes.spreading_steps(problem, f"{name}_passes", setting) if in_passes else []
    return found or [_gather(problem, f"{name}_gather", setting)]


def _gathers_max(problem: PoolingBackward, setting: Setting) -> bool:
    """Wide pixels leave a tile few cells for its halo, while their channels share the search for windows."""
    forward, itemsize = problem.forward, problem.src.dtype.itemsize
    windows = math.prod(layer.covering(axis, 1) for axis in forward.axes)
    has_taps = forward.epilogue.indices == "window" and problem.inputs[1].dtype.itemsize <= itemsize
    most = _MOST_GATHERED_DENSE if all(axis.stride == 1 for axis in forward.axes) else _MOST_GATHERED
    if not has_taps or forward.dilated or windows > most:
        return False
    is_wide = setting.dense_lanes(itemsize, problem.pixel) >= 4 and problem.pixel * itemsize >= 32
    is_short_line = len(forward.axes) == 1 and windows <= 2 and problem.pixel > 1
    return bool(setting.knob("gathers", is_wide or is_short_line, 1, 0))


def _gather(problem: PoolingBackward, name: str, setting: Setting) -> Step:
    forward, lanes = problem.forward, setting.dense_lanes(problem.src.dtype.itemsize, PACKET)
    defines = Defines(problem)
    defines.axes(forward, follow_size=not forward.has_fixed_window)
    defines.divisors(forward)
    defines.fixed(INDICES=0, PIXEL=problem.pixel, LANES=lanes, SHARING=math.gcd(lanes, problem.pixel))
    defines.passed(ELEMENTS=problem.dst.size)
    for label, axis in named_axes(forward):
        defines.fixed(**{f"{label}_ALL": layer.takes_all(axis), f"{label}_EACH": layer.is_unit(axis)})
    if forward.has_indices:
        defines.numbering(forward.numbering, forward.epilogue.indices, problem.inputs[1])
        defines.fixed(**{f"{label}_REACH": layer.covering(axis, 1) for label, axis in named_axes(forward)})
    files = ("pooling/windows.cl", "pooling/backward.cl")
    return defines.step_over(name, files, ceil_div(problem.dst.size, lanes), setting.work_group())


PLANNER = Planner(steps)
