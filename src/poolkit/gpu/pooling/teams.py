"""Plans ``pooling/teams.cl``."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from poolkit.core.integers import ceil_div, floor_power_of_two
from poolkit.core.tensor import ORIGIN, Dims, is_channels_last, sizes_of, strides_of
from poolkit.gpu.common.planning import WAVE, Defines, Setting, packet_lanes
from poolkit.gpu.common.tiles import even_share
from poolkit.gpu.pooling import layer
from poolkit.gpu.runtime.step import Step
from poolkit.ops.pooling.geometry import UNIT, Axis
from poolkit.ops.pooling.problem import Pooling

_BATCH = 4  # The wide loads that a member keeps in flight. It keeps twice as many narrow ones.
_LOADS_EACH = 8  # Fewer do not repay a member.
_SEGMENT = 64  # The bytes that neighbouring work-items should read together.
_BUSY_ITEMS = 4096  # The work-items that keep a compute unit busy.
_BUSY_BYTES = 32 << 10  # The loads in flight that do.
_LOADS_TO_SHARE = 64  # With fewer for each member, a second launch costs more than it saves.
_MOST_PARTS = 1024
_LONG_ROW_PACKETS = 8
_LONGEST_RUN = 1 << 16  # Longer planes are still summed row by row, for accuracy.


def _in_long_rows(problem: Pooling) -> Pooling:
    """Windows that take all of a dense plane, or volume, are the same with that as a single row."""
    *outer, row = problem.axes
    stride, merged = strides_of(problem.src), 0
    for axis, step in zip(reversed(outer), (stride.h, stride.d), strict=False):
        cells = axis.size * row.size
        if (
            not (layer.takes_all(axis) and layer.takes_all(row))
            or step != row.size * stride.w
            or cells > _LONGEST_RUN
        ):
            break
        row, merged = Axis(cells, 1, cells, cells), merged + 1
    return replace(problem, axes=(*outer[: len(outer) - merged], *(UNIT,) * merged, row))


def _aligned_lanes(problem: Pooling, setting: Setting) -> int:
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
    return min(_aligned_lanes(problem, setting), widest)


class Reducer(NamedTuple):
    """Arithmetic in place of a layer's own."""

    kernel_name: str
    lane_bytes: int
    """Of its ``Total``."""
    adapt: Callable[[Defines], None]


class _Team(NamedTuple):
    lines: int
    columns: int
    line_parts: int
    column_parts: int
    together: int
    """The teams in a group."""


def _team(problem: Pooling, lanes: int, row_lanes: int, total_bytes: int, setting: Setting) -> _Team:
    """It follows from the whole problem, so that every region adds its floats in the same order."""
    traits, cell_bytes = setting.traits, lanes * row_lanes * problem.src.dtype.itemsize
    lines, loads = problem.taps // problem.columns.kernel, problem.columns.kernel // row_lanes
    channels = sizes_of(problem.src).c // lanes if is_channels_last(problem.src) else 1
    items = problem.dst.size // lanes
    # Some members are needed to read whole sectors of a row, and more to fill the device.
    long_row = loads // _LOADS_EACH if channels == 1 else 0
    neighbours = min(max(_SEGMENT // (cell_bytes * channels), long_row), loads, WAVE)
    lacking = _BUSY_ITEMS * traits.compute_units // items
    wanted = max(min(lacking, lines * loads // _LOADS_EACH), neighbours, 1)

    # A group's totals go through local memory.
    largest = min(traits.max_work_group, traits.local_bytes // 2 // total_bytes, 512)
    across = min(even_share(channels, 2 * _SEGMENT // cell_bytes), largest)
    size = floor_power_of_two(setting.knob("team", min(wanted, setting.family.team), largest // across))
    together = max(min(setting.work_group(), largest) // (size * across), 1) * across
    columns = min(size, floor_power_of_two(max(neighbours, loads // _BATCH, size // lines)))

    is_idle = items * size * max(_BATCH * cell_bytes, 32) < _BUSY_BYTES * traits.compute_units
    is_long = lines * loads >= _LOADS_TO_SHARE * size
    parts = setting.knob("parts", wanted // size if is_idle and is_long else 1, _MOST_PARTS)
    line_parts = min(parts, ceil_div(lines, size // columns))
    return _Team(size // columns, columns, line_parts, parts // line_parts, together)


def steps(
    problem: Pooling, corner: Dims, box: Dims, setting: Setting, reducer: Reducer | None = None
) -> list[Step]:
    name, problem = (
        reducer.kernel_name if reducer else layer.kernel_name(problem, "teams"),
        _in_long_rows(problem),
    )

    def total_bytes(lanes: int) -> int:
        return lanes * reducer.lane_bytes if reducer else layer.total_bytes(problem, lanes)

    itemsize, row_lanes = problem.src.dtype.itemsize, _row_lanes(problem, setting)
    lanes, usual_lanes = (
        min(layer.channel_lanes(problem, setting, *region), packet_lanes(setting, itemsize))
        for region in ((corner, box), (ORIGIN, sizes_of(problem.dst)))
    )
    team = _team(problem, usual_lanes, row_lanes, total_bytes(usual_lanes), setting)
    parts, items = team.line_parts * team.column_parts, math.prod(box) // lanes

    defines = layer.layer_defines(problem, corner, box, lanes, lanes, teams=True)
    defines.fixed(TEAM_LINES=team.lines, TEAM_COLUMNS=team.columns, SHARED_OUT=parts > 1, JOINS=0)
    define_parts = defines.passed if parts > 1 else defines.fixed
    define_parts(LINE_PARTS=team.line_parts, COLUMN_PARTS=team.column_parts)
    row_bytes = row_lanes * lanes * itemsize
    defines.fixed(ROW_BYTES=row_bytes, BATCH=_BATCH if row_bytes >= 8 else 2 * _BATCH)
    defines.fixed(ALIGNED=row_lanes <= _aligned_lanes(problem, setting))
    defines.fixed(SHORT_PLACES=math.prod(axis.extent for axis in problem.axes) < layer.SHORT_PLACES)
    defines.fixed(OUTPUT="ARRAY(1)", WORKSPACE=f"ARRAY({1 + len(problem.outputs)})")
    defines.passed(ITEMS=items)
    if reducer:
        reducer.adapt(defines)
    groups, work_group = ceil_div(items, team.together), team.lines * team.columns * team.together
    first = defines.step(name, ("pooling/teams.cl",), groups * parts, work_group)
    if parts == 1:
        return [first]
    joins = replace(first, name=f"{name}_join", constants={**first.constants, "JOINS": 1}, groups=groups)
    return [replace(first, workspace=items * parts * total_bytes(lanes)), joins]
