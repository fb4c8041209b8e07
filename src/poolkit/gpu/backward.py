"""Plans the backward passes: ``pool_backward.cl``, ``unpool_backward.cl`` and ``roi_backward.cl``."""

import math

from poolkit.core.dtypes import short_name
from poolkit.core.integers import ceil_div, floor_power_of_two
from poolkit.core.tensor import sizes_of
from poolkit.core.window import Window
from poolkit.gpu import boxes
from poolkit.gpu.planning import Defines, Setting, is_small, packet_lanes
from poolkit.gpu.runtime.step import Step
from poolkit.ops.backward import Backward, Pool2dBackward, RoiBackward, Unpool2dBackward
from poolkit.ops.geometry import Axis
from poolkit.ops.roi import RoiAlign

SEARCH = {
    "packet_bytes": (4, 8, 16),
    "cells_together": (1, 4, 8, 16, 32),
    "cells_each": (2, 4, 8, 16, 32),
    "work_group": (64, 128, 256, 512),
}

_SLICE = 32768


def steps(problem: Backward, window: Window, setting: Setting) -> list[Step]:
    if isinstance(problem, Pool2dBackward):
        return [_pool(problem, setting)]
    if isinstance(problem, Unpool2dBackward):
        return _unpool(problem, setting)
    assert isinstance(problem, RoiBackward)
    return [_roi(problem, setting)]


def _lanes(problem: Backward, setting: Setting, elements: int) -> int:
    """The widest packet that divides so many elements. It takes every array to be aligned for any packet."""
    aligned = min(setting.alignments) == 16
    return math.gcd(packet_lanes(setting, problem.src.dtype.itemsize), elements) if aligned else 1


def _windows(problem: Backward, rows: Axis, columns: Axis, adaptive: bool = False) -> Defines:
    defines = Defines(problem, is_small(rows.size, columns.size))
    defines.fixed(PIXEL=problem.pixel, INDICES=0)
    for name, axis in (("ROW", rows), ("COLUMN", columns)):
        defines.axis(name, axis, follows_size=adaptive)
        # The most windows that cover one cell.
        reach = ceil_div(axis.out, axis.size) + 1 if axis.uneven else ceil_div(axis.extent, axis.stride)
        defines.fixed(**{f"{name}_REACH": reach})
    return defines


def _pool(problem: Pool2dBackward, setting: Setting) -> Step:
    forward, op = problem.forward, problem.forward.info.op
    defines = _windows(problem, forward.rows, forward.columns, not forward.has_fixed_window)
    defines.divisors(forward)
    lanes = _lanes(problem, setting, problem.pixel if problem.pixel > 1 else problem.dst.size)
    defines.fixed(LANES=lanes, MAXIMUM=op == "max", SQUARES=op == "l2")
    name = f"{op}_pool_{short_name(problem.src.dtype)}_backward"
    return defines.step_over(
        name, ("windows.cl", "pool_backward.cl"), problem.dst.size // lanes, setting.work_group()
    )


def _unpool(problem: Unpool2dBackward, setting: Setting) -> list[Step]:
    rows, columns, size = problem.forward.rows, problem.forward.columns, sizes_of(problem.dst)
    name, files = (
        f"max_unpool_b{8 * problem.src.dtype.itemsize}_backward",
        ("windows.cl", "unpool_backward.cl"),
    )
    gather, ordered = _windows(problem, rows, columns), _windows(problem, rows, columns)
    gather.fixed(GATHER=1)
    slices = ceil_div(rows.size * columns.size, _SLICE)
    groups = min(size.n * size.c * slices, 4 * setting.traits.compute_units)
    ordered.fixed(GATHER=0, SLICE=_SLICE)
    ordered.passed(SLICES=slices, GROUPS=groups, ITEMS=size.n * size.c * slices)
    return [
        gather.step_over(name, files, problem.dst.size, setting.work_group(256)),
        ordered.step(f"{name}_ordered", files, groups, min(128, setting.traits.max_work_group)),
    ]


def _roi(problem: RoiBackward, setting: Setting) -> Step:
    defines, size = Defines(problem), sizes_of(problem.dst)
    boxes.geometry_defines(defines, problem.forward)
    defines.tensor("SRC", problem.src)
    defines.tensor("DST", problem.dst)
    defines.passed(BOXES=problem.src.shape[0])
    groups, work_group = _in_planes(defines, problem, setting) or _in_tiles(defines, problem, setting)
    name = f"{problem.forward.operator}_{short_name(problem.src.dtype)}_backward"
    return defines.step(name, ("boxes.cl", "roi_backward.cl"), size.n * groups, work_group)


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
    lanes = min(_lanes(problem, setting, problem.pixel), 8 if isinstance(problem.forward, RoiAlign) else 4)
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
