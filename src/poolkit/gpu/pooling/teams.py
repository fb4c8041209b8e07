"""Plans ``pooling/teams.cl``."""

import math
from dataclasses import replace

from poolkit.core.integers import ceil_div, floor_power_of_two
from poolkit.core.tensor import Dims, is_channels_last, sizes_of, strides_of
from poolkit.gpu.common.planning import Defines, Setting, packet_lanes
from poolkit.gpu.pooling import layer
from poolkit.gpu.runtime.step import Step
from poolkit.ops.pooling.geometry import Axis
from poolkit.ops.pooling.problem import Pooling

_LOADS_EACH = 4
_ROW_BYTES_EACH = 32
_LONGEST_RUN = 1 << 16  # Longer planes are still summed row by row, for accuracy.


def as_one_row(problem: Pooling) -> Pooling:
    """Global pooling of dense planes is the same with each plane as a single row."""
    stride, cells = strides_of(problem.src), problem.taps
    if not problem.is_global or stride.h != problem.columns.size * stride.w or cells > _LONGEST_RUN:
        return problem
    return replace(problem, axes=(Axis(cells, 1, cells, cells),))


def row_lanes(problem: Pooling, setting: Setting) -> int:
    """The elements in the widest packet that every row of every window can be read in."""
    columns, stride, size = problem.columns, strides_of(problem.src), sizes_of(problem.src)
    itemsize = problem.src.dtype.itemsize
    if stride.w != itemsize or columns.uneven or columns.dilation > 1:
        return 1
    outer = [
        s
        for s, n in zip((stride.n, stride.c, stride.h), (size.n, size.c, problem.rows.size), strict=True)
        if n > 1
    ]
    cells = (columns.kernel, columns.stride, columns.before, columns.size)
    return math.gcd(setting.alignments[0], *outer, *(n * itemsize for n in cells)) // itemsize


def _block_files(defines: Defines, problem: Pooling) -> tuple[str, ...]:
    defines.fixed(
        SUMS=problem.reduction.op == "sum",
        SKIPS=problem.reduction.nodata is not None,
        SKIPS_NAN=problem.reduction.skips_nan,
    )
    defines.passed(
        NODATA=problem.reduction.nodata_bits(problem.src.dtype),
        EMPTY=problem.reduction.nodata_bits(problem.dst.dtype),
    )
    return "common/rounding.cl", "pooling/block_reducer.cl", "pooling/windows.cl"


def step(problem: Pooling, corner: Dims, box: Dims, setting: Setting) -> Step:
    name, problem = layer.kernel_name(problem, "teams"), as_one_row(problem)
    itemsize, channels_last = problem.src.dtype.itemsize, is_channels_last(problem.src)
    lanes = min(layer.channel_lanes(problem, setting, corner, box), packet_lanes(setting, itemsize))
    lanes = lanes if problem.reduction.is_plain else 1
    each = 1 if channels_last else min(row_lanes(problem, setting), packet_lanes(setting, itemsize))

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
    items = box.n * (box.c // lanes) * box.h * box.w
    defines.fixed(
        TEAM_ROWS=team // team_columns, TEAM_COLUMNS=team_columns, ROW_BYTES=each * lanes * itemsize
    )
    defines.passed(ITEMS=items)
    defines.fixed(OUT_SIZE=problem.dst.dtype.itemsize, CLIPS=problem.may_leave_input)
    files = _block_files(defines, problem) if not problem.reduction.is_plain else layer.FILES
    return defines.step(name, (*files, "pooling/teams.cl"), ceil_div(items, work_group // team), work_group)
