"""Pooling on a GPU: the choice of schedule.

Schedules add floats in different orders, so the choice follows from the whole problem, never from a region.
"""

from dataclasses import replace

from poolkit.core.tensor import Dims, TensorInfo, sizes_of, strides_of
from poolkit.core.window import Window, image_box, whole
from poolkit.gpu.common.planning import Planner, Setting
from poolkit.gpu.pooling import blocks, layer, passes, separable, teams, tiled
from poolkit.gpu.pooling.stages import is_unrolled
from poolkit.gpu.runtime.step import Step
from poolkit.ops.pooling.geometry import UNIT
from poolkit.ops.pooling.problem import Pooling

_SEARCH = {
    "passes": (0, 1),
    "split": (0, 1, 2),
    "staged": (0, 1),
    "separable": (0, 1),
    "cells_together": (1, 2, 4, 8),
    "packet_bytes": (4, 8, 16),
    "columns": (1, 2, 3, 4, 5, 7, 8),
    "rows": (1, 2, 4, 7, 10, 14, 20),
    "team": (1, 2, 4, 16, 64, 256),
    "tile_kib": (8, 16, 24, 32, 48, 72, 110),
    "work_group": (32, 64, 128, 256, 512),
}

_MOST_BLOCK_TAPS = 64  # Larger windows that lie side by side go to teams.
_LONGEST_BLOCK_SIDE = 256
_TEAM_BYTES = 384  # A team reads a window of so many, in whole rows, faster than a tile does.


def steps(problem: Pooling, region: Window, setting: Setting) -> list[Step]:
    if problem.placement.blocks:
        image = tiled.as_image(problem)
        return steps(image, whole(image.dst), setting) if image else [tiled.step(problem, setting)]
    problem, corner, box = _in_memory_order(problem, *image_box(region, problem.dst))
    is_direct = _may_use_blocks(problem) and blocks.are_quickest(problem, setting)
    prefers_tiles = setting.family.tile_kib > 0 and not is_direct

    separates = _may_separate(problem) and setting.knob(
        "separable", prefers_tiles and _is_huge(problem), 1, 0
    )
    if separates and (step := separable.step(problem, corner, box, setting)):
        return [step]
    if setting.knob("passes", prefers_tiles, 1, 0) and (found := _in_passes(problem, corner, box, setting)):
        return found
    if _may_use_blocks(problem) and (_overlaps(problem) or problem.taps <= _MOST_BLOCK_TAPS):
        return [blocks.step(problem, corner, box, setting)]
    return teams.steps(problem, corner, box, setting)


def _in_passes(problem: Pooling, corner: Dims, box: Dims, setting: Setting) -> list[Step]:
    plan, window_bytes = passes.pooling(problem, setting), problem.taps * problem.src.dtype.itemsize
    suits_teams = layer.takes_all(problem.columns) and window_bytes >= _TEAM_BYTES
    is_quick = plan.fits and setting.knob(
        "passes", _overlaps(problem) or (not suits_teams and plan.has_busy_lanes), 1, 0
    )
    return plan.steps(corner, box, layer.kernel_name(problem, "passes")) if is_quick else []


def _in_memory_order(problem: Pooling, corner: Dims, box: Dims) -> tuple[Pooling, Dims, Dims]:
    """The same work with its axes in the input's order in memory, unless indices count along them."""
    size, stride, first = sizes_of(problem.src), strides_of(problem.src), len(box) - len(problem.axes)

    def outermost_first(axes: range) -> list[int]:
        long = iter(sorted((axis for axis in axes if size[axis] > 1), key=lambda axis: -abs(stride[axis])))
        return [next(long) if size[axis] > 1 else axis for axis in axes]

    order = [*outermost_first(range(2)), *range(2, first), *outermost_first(range(first, len(box)))]
    if problem.has_indices or order == sorted(order):
        return problem, corner, box

    def moved(values: Dims) -> Dims:
        return Dims._make(values[axis] for axis in order)

    src, dst = (
        TensorInfo(moved(sizes_of(tensor)), tensor.dtype, "NCDHW", tensor.quant, moved(strides_of(tensor)))
        for tensor in (problem.src, problem.dst)
    )
    axes = tuple(problem.axes[axis - first] for axis in order[first:])
    return replace(problem, inputs=(src,), outputs=(dst,), axes=axes), moved(corner), moved(box)


def _is_flat(problem: Pooling) -> bool:
    """Whether it has even windows on single slices, and reads no padding."""
    return problem.slices == UNIT and not problem.placement.border and not problem.uneven


def _overlaps(problem: Pooling) -> bool:
    return any(axis.extent > axis.stride and axis.out > 1 and not axis.uneven for axis in problem.axes)


def _may_use_blocks(problem: Pooling) -> bool:
    is_short = all(max(axis.extent, axis.stride) <= _LONGEST_BLOCK_SIDE for axis in problem.axes)
    return _is_flat(problem) and is_short and problem.has_fixed_window and not problem.is_global


def _may_separate(problem: Pooling) -> bool:
    return _is_flat(problem) and not problem.is_global and not problem.dilated


def _is_huge(problem: Pooling) -> bool:
    """Whether windows overlap much, and are too long for passes to share their cells."""
    return any(not is_unrolled(a) and a.kernel >= 3 * a.stride and a.out >= 3 for a in problem.axes)


PLANNER = Planner(steps, _SEARCH)
