"""Plans ``gem.cl``."""

from poolkit.core.dtypes import short_name
from poolkit.core.integers import ceil_div, floor_power_of_two
from poolkit.core.window import Window
from poolkit.gpu.common.planning import Defines, Planner, Setting
from poolkit.gpu.runtime.step import Step
from poolkit.ops.pooling.gem import Gem, GemBackward
from poolkit.ops.problem import Problem

_FILES = ("pooling/powers.cl", "pooling/gem.cl")
_LOADS_EACH = 6
_LONGEST_SUM = 512  # Of one work-item, for accuracy.
_SUMS_BYTES = 12


def _defines(problem: Problem, layer: Gem, lanes: int) -> Defines:
    defines = Defines(problem)
    defines.fixed(LANES=lanes, PIXEL=layer.pixel)
    defines.passed(CELLS=layer.cells, FLOOR=layer.floor)
    return defines


def _steps(problem: Gem, region: Window, setting: Setting) -> list[Step]:
    last, traits = problem.pixel > 1, setting.traits
    lanes = setting.dense_lanes(problem.src.dtype.itemsize, problem.pixel if last else problem.cells)
    planes = lanes if last else 1
    items, loads = problem.dst.size // planes, problem.cells * planes // lanes
    work_group = floor_power_of_two(
        min(setting.work_group(256), traits.local_bytes // 2 // (_SUMS_BYTES * planes))
    )
    # Channels-last reads are contiguous across teams, which are then only as large as the device needs.
    wanted = min(loads // _LOADS_EACH, traits.compute_units * 2048 // items if last else loads)
    team = floor_power_of_two(min(max(min(wanted, setting.family.team), loads // _LONGEST_SUM), work_group))
    defines = _defines(problem, problem, lanes)
    defines.fixed(TEAM=team, TRAINS=len(problem.outputs) > 1)
    defines.passed(ITEMS=items)
    name = f"gem_{short_name(problem.src.dtype)}_teams"
    return [defines.step(name, _FILES, ceil_div(items, work_group // team), work_group)]


def _backward_steps(problem: GemBackward, region: Window, setting: Setting) -> list[Step]:
    layer, size = problem.forward, problem.dst.size
    lanes = setting.dense_lanes(problem.src.dtype.itemsize, layer.pixel if layer.pixel > 1 else size)
    lanes = lanes if layer.pixel > 1 else min(lanes, floor_power_of_two(layer.cells))
    name = f"gem_{short_name(problem.src.dtype)}_backward"
    return [_defines(problem, layer, lanes).step_over(name, _FILES, size // lanes, setting.work_group())]


PLANNER, BACKWARD_PLANNER = Planner(_steps), Planner(_backward_steps)
