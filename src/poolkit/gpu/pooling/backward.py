"""Plans ``backward.cl``."""

import math

from poolkit.core.dtypes import short_name
from poolkit.core.integers import ceil_div
from poolkit.core.window import Window
from poolkit.gpu.common.planning import Defines, Planner, Setting, is_small, named_axes, packet_lanes
from poolkit.gpu.runtime.step import Step
from poolkit.ops.backward import Backward
from poolkit.ops.pooling.geometry import Windowed
from poolkit.ops.pooling.problem import PoolingBackward


def dense_lanes(problem: Backward, setting: Setting, elements: int) -> int:
    """The widest packet that divides so many elements. It takes every array to be aligned for any packet."""
    aligned = min(setting.alignments) == 16
    return math.gcd(packet_lanes(setting, problem.src.dtype.itemsize), elements) if aligned else 1


def covering_defines(problem: Backward, layer: Windowed, adaptive: bool = False) -> Defines:
    defines = Defines(problem, is_small(*(axis.size for axis in layer.axes)))
    defines.fixed(PIXEL=problem.pixel, INDICES=0)
    defines.axes(layer, follow_size=adaptive)
    for name, axis in named_axes(layer):
        # The most windows that cover one cell.
        reach = ceil_div(axis.out, axis.size) + 1 if axis.uneven else ceil_div(axis.extent, axis.stride)
        defines.fixed(**{f"{name}_REACH": reach})
    return defines


def steps(problem: PoolingBackward, region: Window, setting: Setting) -> list[Step]:
    forward, op = problem.forward, problem.forward.reduction.op
    defines = covering_defines(problem, forward, not forward.has_fixed_window)
    defines.divisors(forward)
    lanes = dense_lanes(problem, setting, problem.pixel if problem.pixel > 1 else problem.dst.size)
    defines.fixed(LANES=lanes, MAXIMUM=op == "max")
    name = f"{op}_pool_{short_name(problem.src.dtype)}_backward"
    return [
        defines.step_over(
            name,
            ("pooling/windows.cl", "pooling/backward.cl"),
            problem.dst.size // lanes,
            setting.work_group(),
        )
    ]


PLANNER = Planner(steps)
