"""Plans ``cooperative.cl``."""

from dataclasses import replace
from typing import NamedTuple

from poolkit.core.integers import ceil_div, floor_power_of_two
from poolkit.core.selection import Schedule, Terms
from poolkit.core.sizes import least, most, where
from poolkit.gpu.common.planning import WAVE, even_share, packet_lanes
from poolkit.gpu.pooling.shared.task import Task
from poolkit.gpu.pooling.shared.walk import Walk
from poolkit.gpu.reducers.choose import SHORT_PLACES
from poolkit.gpu.runtime.step import Step

#: The wide loads that a member keeps in flight. It keeps twice as many narrow ones.
_BATCH = 4
#: Fewer loads than this do not repay a member.
_LOADS_EACH = 8
#: The bytes that neighbouring work-items should read together.
_SEGMENT = 64
#: So many work-items, with so many bytes in flight, keep a compute unit busy.
_BUSY_ITEMS = 4096
_BUSY_BYTES = 32 << 10
#: With fewer loads for each member, a second launch costs more than it saves.
_LOADS_TO_SHARE = 64
_MOST_PARTS = 1024
#: A line of so many packets repays taking its ends apart.
_LONG_LINE = 8


class _Team(NamedTuple):
    """It follows from the whole problem, so that every region adds its floats in the same order."""

    lanes: int
    packet_cells: int
    in_packets: bool
    loads: int
    """In a line."""
    lines: int
    columns: int
    line_parts: int
    column_parts: int
    across: int
    """The teams that should lie side by side, for the sake of their channels."""
    largest_group: int


def _team(walk: Walk) -> _Team:
    setting = walk.task.setting
    traits = setting.traits
    itemsize = walk.task.layer.src.dtype.itemsize
    lanes = walk.channel_lanes(in_region=False)
    packet_cells = packet_lanes(setting, itemsize) if walk.has_dense_lines else 1
    in_packets = (walk.kernel >= _LONG_LINE * packet_cells) | (walk.aligned_cells() >= packet_cells)
    load_cells = where(in_packets, packet_cells, 1)
    load_bytes = lanes * load_cells * itemsize
    loads = walk.kernel // load_cells
    channels = walk.courses[-1].size // lanes if walk.channels_last else 1
    items = walk.task.layer.dst.size // lanes

    # Some members are needed to read whole sectors of a line, and more to fill the device.
    long_line = where(channels == 1, loads // _LOADS_EACH, 0)
    neighbours = least(most(_SEGMENT // (load_bytes * channels), long_line), loads, WAVE)
    lacking = _BUSY_ITEMS * traits.compute_units // items
    wanted = most(least(lacking, walk.lines * loads // _LOADS_EACH), neighbours, 1)

    # A group's totals go through local memory.
    fitting = traits.local_bytes // 2 // walk.task.reducer.total_bytes(lanes)
    largest = floor_power_of_two(min(traits.max_work_group, fitting, 512))
    across = least(even_share(channels, 2 * _SEGMENT // load_bytes), largest)
    size = floor_power_of_two(setting.knob("team", least(wanted, setting.family.team), largest // across))
    columns = least(size, floor_power_of_two(most(neighbours, loads // _BATCH, size // walk.lines)))

    is_idle = items * size * most(_BATCH * load_bytes, 32) < _BUSY_BYTES * traits.compute_units
    is_long = walk.lines * loads >= _LOADS_TO_SHARE * size
    parts = setting.knob("parts", where(is_idle & is_long, wanted // size, 1), _MOST_PARTS)
    line_parts = least(parts, ceil_div(walk.lines, size // columns))
    column_parts = parts // line_parts
    return _Team(
        lanes,
        packet_cells,
        in_packets,
        loads,
        size // columns,
        columns,
        line_parts,
        column_parts,
        across,
        largest,
    )


def _terms(task: Task) -> Terms:
    walk = Walk.of(task, long_rows=True)
    team = _team(walk)
    layer = task.layer
    windows = layer.dst.size // team.lanes
    members = team.lines * team.columns * team.line_parts * team.column_parts
    lines = ceil_div(walk.lines, team.lines * team.line_parts)
    batches = lines * ceil_div(team.loads, _BATCH * team.columns * team.column_parts)
    cells = layer.dst.size * layer.taps
    return {
        "bytes": task.nbytes,
        "bytes_read": cells * layer.src.dtype.itemsize,
        "words": cells * task.reducer.words(team.lanes) / team.lanes,
        "members": windows * members,
        "lines": windows * members * lines,
        "batches": windows * members * batches,
        "scattered_loads": windows * walk.lines * team.loads / (team.columns * team.across),
        "batches_in_turn": batches,
        "more_launches": members > team.lines * team.columns,
    }


def steps(task: Task) -> list[Step]:
    setting = task.setting
    walk = Walk.of(task, long_rows=True)
    team = _team(walk)
    lanes = walk.channel_lanes()
    size = team.lines * team.columns
    parts = team.line_parts * team.column_parts
    if setting.any_size:
        work_group = min(team.largest_group, 512 if walk.channels_last else 256)
    else:
        rounds = most(least(setting.work_group(), team.largest_group) // (size * team.across), 1)
        work_group = int(rounds * size * team.across)

    short_places = not (setting.any_size and task.follows_size) and task.layer.taps < SHORT_PLACES
    defines = walk.defines(lanes, fixed_window=False, short_places=bool(short_places))
    has_teams = setting.family.team > 1 if setting.any_size else size > 1
    with defines.compiled_in(not has_teams):
        defines.sized(TEAM=size, TEAM_LINES=team.lines, TEAM_COLUMNS=team.columns)
    defines.sized(LINE_PARTS=team.line_parts, COLUMN_PARTS=team.column_parts, JOINS=0)
    defines.sized(IN_PACKETS=team.in_packets)
    defines.fixed(HAS_TEAMS=has_teams, INTERLEAVED=walk.channels_last, PACKET_CELLS=team.packet_cells)
    defines.fixed(ALIGNED=not setting.any_size and 1 < team.packet_cells <= walk.aligned_cells())
    itemsize = task.layer.src.dtype.itemsize
    defines.fixed(SINGLES_BATCH=_BATCH if team.lanes * itemsize >= 8 else 2 * _BATCH)
    if walk.has_dense_lines:
        defines.fixed(**{f"AXIS{walk.across}_SRC": itemsize})

    groups = ceil_div(walk.items(lanes), work_group // size)
    workspace = walk.items(lanes) * parts * task.reducer.total_bytes(lanes)
    defines.reaches(workspace * (parts > 1))
    name = f"{task.name}_cooperative"
    files = ("pooling/windows/cooperative.cl",)
    first = defines.step(name, files, groups * parts, work_group)
    if parts == 1:
        return [first]
    defines.sized(JOINS=1)
    return [replace(first, workspace=workspace), defines.step(name, files, groups, work_group)]


SCHEDULE = Schedule("cooperative", lambda task: True, _terms, steps)
