"""Plans ``pooling/separable.cl``."""

from poolkit.core.integers import ceil_div
from poolkit.core.tensor import Dims, is_channels_last
from poolkit.gpu.common.planning import Setting, packet_lanes
from poolkit.gpu.pooling import layer
from poolkit.gpu.runtime.step import Step
from poolkit.ops.pooling.geometry import Axis
from poolkit.ops.pooling.problem import Pooling

_SECTOR = 32


def _run(axis: Axis, wanted: int) -> int:
    """As many neighbouring windows as have a tap in common."""
    return min(wanted, ceil_div(axis.kernel, axis.stride), axis.out)


def _cells(problem: Pooling, corner: Dims, box: Dims, setting: Setting) -> tuple[int, int]:
    """The channels in a cell, and the cells that a group would like to take."""
    if not is_channels_last(problem.src):
        return 1, 1
    lanes = packet_lanes(setting, problem.src.dtype.itemsize, 8)
    lanes = min(lanes, layer.channel_lanes(problem, setting, corner, box))
    while lanes > 1 and layer.total_bytes(problem, lanes) > 16:
        lanes //= 2
    return lanes, setting.knob("cells_together", 8, min(box.c // lanes, 16, setting.traits.max_work_group))


def step(problem: Pooling, corner: Dims, box: Dims, setting: Setting) -> Step | None:
    """None if the lines of even one run of windows would not fit in local memory."""
    rows, columns, channels_last = problem.rows, problem.columns, is_channels_last(problem.src)
    lanes, together = _cells(problem, corner, box, setting)
    # The runs decide the order of a float sum, so they must not depend on the window of outputs.
    run, is_light = min(8, setting.family.registers // 4), not (channels_last or problem.has_indices)
    tall = _run(rows, setting.knob("rows", run << (is_light and rows.kernel > 6 * run), 32))
    wide = _run(columns, setting.knob("columns", run << is_light, 32))
    room = min(
        setting.knob("tile_kib", 3 * setting.family.tile_kib, 48) << 10, setting.traits.local_bytes - 1024
    )

    # Fewer channels at a time leave room for a tile that is at least as wide as its halo.
    while True:
        is_narrow = together * lanes * problem.src.dtype.itemsize < _SECTOR
        places = room // (tall * together * layer.total_bytes(problem, lanes))
        fitting = (places - 2 - columns.kernel + columns.stride) // (wide * (columns.stride + is_narrow))
        if together * lanes == 1 or fitting * wide * columns.stride >= columns.kernel:
            break
        lanes, together = (lanes, together // 2) if together > 1 else (lanes // 2, 1)
    if fitting < 1 or rows.span(tall) * columns.kernel >= 2**30:
        return None

    # Work-items go down the columns in whole rounds, of which the halo should be under a third.
    usual = setting.family.work_group // 2 * (4 if together > 1 or columns.kernel > 64 else 1)
    members = max(setting.work_group(usual) // together, 1)
    span = ceil_div(max(3 * (columns.kernel - columns.stride), columns.span(3 * wide)), members) * members
    most = min(fitting, ((span - columns.kernel) // columns.stride + 1) // wide)
    runs = ceil_div(corner.w % wide + box.w, wide)
    across = ceil_div(runs, most)
    down, groups = ceil_div(corner.h % tall + box.h, tall), ceil_div(box.c // lanes, together)

    defines = layer.layer_defines(problem, corner, box, lanes, lanes, teams=False)
    defines.fixed(ANY_ORDER=1, ROWS=tall, COLUMNS=wide, CELLS_TOGETHER=together)
    defines.fixed(LINE_PITCH=columns.span(most * wide) | 1, RESULT_PITCH=is_narrow * (most * wide | 1))
    defines.passed(
        TILE_W=ceil_div(runs, across) * wide, TILES_ACROSS=across, TILES_DOWN=down, CELL_GROUPS=groups
    )
    name, files = layer.kernel_name(problem, "separable"), ("pooling/separable.cl",)
    return defines.step(name, files, box.n * groups * down * across, members * together)
