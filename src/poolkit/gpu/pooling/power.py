"""Plans Lp pooling's reducer, ``power_reducer.cl``, and its backward pass, ``power_backward.cl``."""

import numpy as np

from poolkit.core.dtypes import short_name
from poolkit.core.window import Window
from poolkit.gpu.common.planning import Defines, Planner, Setting
from poolkit.gpu.runtime.step import Step
from poolkit.ops.pooling.problem import Pooling, PowerBackward
from poolkit.ops.pooling.reduction import Power


def _power_defines(defines: Defines, power: Power) -> None:
    defines.fixed(POWER=min(power.value, 2.0**60), WHOLE=power.whole, ODD=power.is_odd)


def reducer_files(defines: Defines, problem: Pooling) -> tuple[str, ...]:
    """What stands in for ``reducer.cl``, once this has made its defines."""
    power = problem.reduction.power
    assert power
    _power_defines(defines, power)
    fits = (
        0 < power.whole <= 5
        if problem.src.dtype == np.float16
        else power.whole == 1 and not problem.reduction.divides
    )
    defines.fixed(
        LARGEST=power.is_infinite,
        UNSCALED=power.is_infinite or fits,
        REFUSES_NEGATIVES=power.refuses_negatives,
    )
    return "pooling/powers.cl", "pooling/power_reducer.cl"


def _backward_steps(problem: PowerBackward, region: Window, setting: Setting) -> list[Step]:
    layer, defines, size = problem.forward, Defines(problem), problem.dst.size
    _power_defines(defines, problem.power)
    defines.axes(layer)
    lanes = setting.dense_lanes(problem.src.dtype.itemsize, problem.pixel if problem.pixel > 1 else size)
    defines.fixed(LANES=lanes, PIXEL=problem.pixel)
    name = f"lp_pool_{short_name(problem.src.dtype)}_backward"
    files = ("pooling/powers.cl", "pooling/power_backward.cl")
    return [defines.step_over(name, files, size // lanes, setting.work_group())]


BACKWARD_PLANNER = Planner(_backward_steps)
