"""Plans ``backward.cl``."""

import math

from poolkit.core.dtypes import short_name
from poolkit.core.integers import ceil_div, floor_power_of_two
from poolkit.core.tensor import sizes_of
from poolkit.core.window import Window
from poolkit.gpu.common.planning import Defines, Planner, Setting
from poolkit.gpu.pooling.backward import dense_lanes
from poolkit.gpu.roi.forward import geometry_defines
from poolkit.gpu.runtime.step import Step
from poolkit.ops.roi.problem import RoiAlign, RoiBackward


def steps(problem: RoiBackward, region: Window, setting: Setting) -> list[Step]:
    defines, size = Defines(problem), sizes_of(problem.dst)
    geometry_defines(defines, problem.forward)
    defines.tensor("SRC", problem.src)
    defines.tensor("DST", problem.dst)
    defines.passed(BOXES=problem.src.shape[0])
    groups, work_group = _in_planes(defines, problem, setting) or _in_tiles(defines, problem, setting)
    name = f"{problem.forward.operator}_{short_name(problem.src.dtype)}_backward"
    return [defines.step(name, ("roi/boxes.cl", "roi/backward.cl"), size.n * groups, work_group)]


def _in_planes(defines: Defines, problem: RoiBackward, setting: Setting) -> tuple[int, int] | None:
    """The groups for one image and their size, if a group can hold a plane and a box's bins."""
    size, bins, traits = sizes_of(problem.dst), math.prod(problem.src.shape[2:]), setting.traits
    capacity, most = (
        ceil_div(size.h * size.w, 512) * 512,
        min(max(setting.work_group(), bins), traits.max_work_group, 256),
    )
    planes = min(most // bins, (traits.local_bytes - 32 * most) // (4 * capacity), size.c)
    if (
        planes < 1
        or problem.channels_last
        or isinstance(problem.forward, RoiAlign)
        or not setting.family.tile_kib
    ):
        return None
    defines.fixed(
        PLANES=planes, PLANE_CAPACITY=capacity, CELLS_ACROSS=size.c, CELL_GROUPS=ceil_div(size.c, planes)
    )
    return ceil_div(size.c, planes), planes * bins


def _in_tiles(defines: Defines, problem: RoiBackward, setting: Setting) -> tuple[int, int]:
    size = sizes_of(problem.dst)
    lanes = min(
        dense_lanes(problem, setting, problem.pixel), 8 if isinstance(problem.forward, RoiAlign) else 4
    )
    cells, work_group = (
        size.c // lanes,
        floor_power_of_two(min(setting.work_group(), setting.traits.local_bytes // 32)),
    )
    together = floor_power_of_two(
        setting.knob("cells_together", 8 if problem.channels_last else 1, min(cells, work_group))
    )
    each = setting.knob(
        "cells_each", max(setting.family.registers // 3 // lanes, 1), min(ceil_div(cells, together), 32)
    )
    width = floor_power_of_two(math.isqrt(2 * work_group // together))
    height, cell_groups = work_group // together // width, ceil_div(cells, together * each)
    down, across = ceil_div(size.h, height), ceil_div(size.w, width)
    defines.fixed(
        LANES=lanes, CELLS_TOGETHER=together, CELLS_EACH=each, CELLS_ACROSS=cells, CELL_GROUPS=cell_groups
    )
    defines.fixed(PLANES=0, TILE_H=height, TILE_W=width)
    defines.passed(TILES_DOWN=down, TILES_ACROSS=across)
    return down * across * cell_groups, work_group


PLANNER = Planner(steps)
