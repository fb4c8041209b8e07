"""Pooling on a GPU: the choice of schedule."""

from poolkit.core.tensor import is_channels_last
from poolkit.core.window import Window, image_box, whole
from poolkit.gpu.common.planning import Planner, Setting, is_small
from poolkit.gpu.pooling import blocks, separable, teams, tiled
from poolkit.gpu.runtime.step import Step
from poolkit.ops.pooling.geometry import UNIT
from poolkit.ops.pooling.problem import Pooling

_SEARCH = {
    "staged": (0, 1),
    "separable": (0, 1),
    "cells_together": (1, 2, 4, 8),
    "packet_bytes": (4, 8, 16),
    "columns": (1, 2, 3, 4, 5, 7, 8),
    "rows": (1, 2, 4, 7, 10, 14, 20),
    "team": (1, 2, 4, 16, 64, 256),
    "tile_kib": (8, 16, 24, 40),
    "work_group": (32, 64, 128, 256, 512),
}

_STAGED_PLANE_BYTES = 512


def steps(problem: Pooling, region: Window, setting: Setting) -> list[Step]:
    if problem.placement.blocks:
        image = tiled.as_image(problem)
        return steps(image, whole(image.dst), setting) if image else [tiled.step(problem, setting)]
    arguments = (problem, *image_box(region, problem.dst), setting)
    if problem.slices != UNIT or problem.placement.border:
        return [teams.step(*arguments)]
    if _is_separable(problem, setting) and (step := separable.step(*arguments)):
        return [step]
    return [(teams if _needs_teams(problem, setting) else blocks).step(*arguments)]


def _is_separable(problem: Pooling, setting: Setting) -> bool:
    axes = (problem.rows, problem.columns)
    if problem.uneven or problem.is_global or any(a.dilation > 1 for a in axes):
        return False
    # Up to these sides, blocks that keep their windows in registers are quicker.
    if is_small(*(axis.size for axis in axes)):
        most = 16
    elif problem.reduction.is_extreme:
        most = 11
    else:
        most = 6 if problem.src.dtype == "float32" else 9
    repays = any(a.kernel > most and a.kernel >= 3 * a.stride and a.out >= 3 for a in axes)
    return bool(setting.knob("separable", repays and setting.family.tile_kib > 0, 1, 0))


def _needs_teams(problem: Pooling, setting: Setting) -> bool:
    """Blocks pay off where windows are small or share their cells."""
    axes = (problem.rows, problem.columns)
    if problem.uneven or any(max(axis.extent, axis.stride) > 256 for axis in axes):
        return True
    if problem.is_global:
        in_packets = (
            teams.aligned_lanes(teams.in_long_rows(problem), setting) * problem.src.dtype.itemsize >= 8
        )
        return (
            is_channels_last(problem.src)
            or in_packets
            or problem.taps * problem.src.dtype.itemsize > _STAGED_PLANE_BYTES
        )
    return problem.taps > 64 and all(axis.extent <= axis.stride for axis in axes)


PLANNER = Planner(steps, _SEARCH)
