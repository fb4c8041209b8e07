"""Plans ``pooling/teams.cl``."""

import math
from dataclasses import replace

from poolkit.core.integers import ceil_div, floor_power_of_two
from poolkit.core.tensor import Dims, is_channels_last, sizes_of, strides_of
from poolkit.gpu.common.planning import Setting, packet_lanes
from poolkit.gpu.pooling import layer
from poolkit.gpu.runtime.step import Step
from poolkit.ops.pooling.geometry import UNIT, Axis
from poolkit.ops.pooling.problem import Pooling

_LOADS_EACH = 4
_ROW_BYTES_EACH = 32
_LONG_ROW_PACKETS = 8
_LONGEST_RUN = 1 << 16  # Longer planes are still summed row by row, for accuracy.


def in_long_rows(problem: Pooling) -> Pooling:
    """Windows that take all of a dense plane, or volume, are the same with that as a single row."""
    *outer, row = problem.axes
    stride, merged = strides_of(problem.src), 0
    for axis, step in zip(reversed(outer), (stride.h, stride.d), strict=False):
        cells = axis.size * row.size
        if not (_is_whole(axis) and _is_whole(row)) or step != row.size * stride.w or cells > _LONGEST_RUN:
            break
        row, merged = Axis(cells, 1, cells, cells), merged + 1
    return replace(problem, axes=(*outer[: len(outer) - merged], *(UNIT,) * merged, row))


def _is_whole(axis: Axis) -> bool:
    return (axis.out, axis.kernel, axis.dilation, axis.before) == (1, axis.size, 1, 0)


def aligned_lanes(problem: Pooling, setting: Setting) -> int:
    """The elements in the widest packet that every row of every window starts and ends on."""
    columns, stride, itemsize = problem.columns, strides_of(problem.src), problem.src.dtype.itemsize
    if not _has_dense_rows(problem) or columns.uneven:
        return 1
    sizes = (*sizes_of(problem.src)[:2], problem.slices.size, problem.rows.size)
    outer = [step for step, size in zip(stride, sizes, strict=False) if size > 1]
    cells = (columns.kernel, columns.stride, columns.before, columns.size)
    return math.gcd(setting.alignments[0], *outer, *(n * itemsize for n in cells)) // itemsize


def _has_dense_rows(problem: Pooling) -> bool:
    is_dense = strides_of(problem.src).w == problem.src.dtype.itemsize and problem.columns.dilation == 1
    return is_dense and not is_channels_last(problem.src) and not problem.placement.border


def _row_lanes(problem: Pooling, setting: Setting) -> int:
    """The elements of a row that are loaded at once. A long row repays taking its ends apart."""
    widest = packet_lanes(setting, problem.src.dtype.itemsize)
    if _has_dense_rows(problem) and problem.columns.kernel >= _LONG_ROW_PACKETS * widest:
        return widest
    return min(aligned_lanes(problem, setting), widest)


def step(problem: Pooling, corner: Dims, box: Dims, setting: Setting) -> Step:
    name, problem = layer.kernel_name(problem, "teams"), in_long_rows(problem)
    itemsize, channels_last = problem.src.dtype.itemsize, is_channels_last(problem.src)
    lanes = min(layer.channel_lanes(problem, setting, corner, box), packet_lanes(setting, itemsize))
    each = _row_lanes(problem, setting)

    # A team's size follows from the whole problem, so every window adds its floats in the same order.
    loads, outputs = problem.taps // each, problem.dst.nbytes // 16 if channels_last else problem.dst.size
    wanted = loads // (_LOADS_EACH if channels_last else 3 * _LOADS_EACH)
    lacking = setting.traits.compute_units * 1024 // max(outputs, 1)
    if channels_last:
        wanted = min(wanted, lacking)
    elif not problem.is_global:
        # Neighbouring windows are neighbours in memory, so only long rows need many readers.
        wanted = min(wanted, max(2 * lacking, problem.columns.kernel * itemsize // _ROW_BYTES_EACH))
    largest = floor_power_of_two(min(setting.traits.max_work_group, 256))
    team = floor_power_of_two(setting.knob("team", min(wanted, setting.family.team), largest))
    # A group's totals go through local memory: up to 12 bytes a lane.
    room = floor_power_of_two(setting.traits.local_bytes // 2 // (12 * 4 if problem.has_indices else 8 * 16))
    team = min(team, room)
    work_group = setting.work_group(largest if channels_last and team > 1 else None)
    work_group = max(min(work_group, room) // team, 1) * team if team > 1 else work_group
    team_columns = min(team, floor_power_of_two(problem.columns.kernel // each))

    defines = layer.layer_defines(problem, corner, box, lanes, lanes, teams=True)
    items = box.n * (box.c // lanes) * math.prod(box.spatial)
    defines.fixed(
        TEAM_LINES=team // team_columns, TEAM_COLUMNS=team_columns, ROW_BYTES=each * lanes * itemsize
    )
    defines.passed(ITEMS=items)
    defines.fixed(ALIGNED=each <= aligned_lanes(problem, setting))
    return defines.step(name, ("pooling/teams.cl",), ceil_div(items, work_group // team), work_group)
