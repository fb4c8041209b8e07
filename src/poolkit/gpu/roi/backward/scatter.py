"""Plans ``scatter.cl``."""

from poolkit.core.integers import ceil_div, floor_power_of_two
from poolkit.core.sizes import clamp, isqrt, least, most
from poolkit.gpu.common.planning import WAVE, even_share
from poolkit.gpu.roi.backward.tiles import Task, Tiling
from poolkit.gpu.roi.boxes import box_bytes, sampling_ratio, takes_maximum
from poolkit.gpu.runtime.step import Step
from poolkit.ops.roi.problem import RoiAlign

#: The cells of a canvas, for each work-item, and the bytes of one.
_CELLS_EACH = 16
_CELL_BYTES = 12
#: Those of an ``Entry``, apart from its box.
_ENTRY_BYTES = 20
#: A stroke has at most so many rows of bins, which it adds in plain float32.
_STROKE_ROWS = 32


def _group_and_capacity(task: Task) -> tuple[int, int]:
    """The work-items, and the cells of their canvas."""
    setting, forward = task.setting, task.problem.forward
    room = setting.traits.local_bytes + setting.traits.spare_local_bytes - 64
    largest = min(setting.traits.local_bytes // 128 + setting.traits.spare_local_bytes // 512, 512)
    work_group = floor_power_of_two(clamp(setting.work_group(2 * setting.family.work_group), 8, largest))
    room -= work_group * (_ENTRY_BYTES + isinstance(forward, RoiAlign) * box_bytes(forward))
    return work_group, min(_CELLS_EACH * work_group, room // (4 * _CELL_BYTES) * 4)


def _tiling(task: Task) -> Tiling:
    """A tile has few channels and many cells, so that few boxes lie across its edges."""
    size, bins = task.size, task.bins
    work_group, capacity = _group_and_capacity(task)
    # Channels share the listing of the boxes, and any sectors of memory, where that leaves enough groups.
    spare = size.n * size.c // (4 * task.setting.traits.compute_units)
    if task.problem.channels_last:
        widest = clamp(spare * ceil_div(size.h * size.w, capacity), 4, 16)
    else:
        widest = clamp(least(capacity // (size.h * size.w), spare), 1, 4)
    block = even_share(size.c, task.setting.knob("block", widest, work_group))
    area = capacity // block - 1
    width = even_share(size.w, least(most(isqrt(2 * area), area // size.h), area))
    tiling = Tiling(even_share(size.h, area // width), width, block, ceil_div(size.c, block), 1)
    turns = task.pile * ceil_div(bins.h, 8) * bins.w * block // work_group
    return task.shared(tiling, 4 * turns)


def _precision(task: Task) -> int:
    """The bits that the carries of a cell's terms leave. Adaptive samples are over half a cell apart."""
    forward, bins = task.problem.forward, task.bins
    ratio = sampling_ratio(forward)
    terms_each = 1 if takes_maximum(forward) else 4 * (ratio if ratio > 0 else 8) ** 2
    return most(63 - (bins.n * bins.h * bins.w * terms_each).bit_length(), 24)


def steps(task: Task) -> list[Step]:
    tiling = _tiling(task)
    work_group, capacity = _group_and_capacity(task)
    # A stroke of a rotated box has at least one line of samples.
    ratio, rows = sampling_ratio(task.problem.forward), task.bins.h
    lines = min(rows * ratio, 16) if ratio > 0 else 16
    parts = ceil_div(rows, _STROKE_ROWS) if takes_maximum(task.problem.forward) else lines
    phases = most(work_group // (tiling.block * tiling.width), ceil_div(WAVE, tiling.width))

    defines = task.defines(tiling)
    defines.files.append("roi/backward/canvas.cl")
    defines.fixed(CAPACITY=capacity, PARTS=parts)
    defines.divisor(WIDTH=task.size.w, PHASES=least(phases, tiling.height))
    # An odd pitch puts the same cell of different planes in different banks.
    defines.passed(PLANE_PITCH=tiling.height * tiling.width | 1)
    defines.passed(TEAMS=work_group // tiling.block, PRECISION=_precision(task))
    return task.steps("scatter", defines, tiling, work_group, capacity * _CELL_BYTES)
