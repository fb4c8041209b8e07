"""Plans the forward pass of every ROI operator, on one of three schedules."""

import math
from typing import NamedTuple

from poolkit.core.dtypes import is_float, short_name
from poolkit.core.integers import ceil_div, floor_power_of_two
from poolkit.core.tensor import Dims, is_channels_last, sizes_of
from poolkit.core.window import Window, image_box
from poolkit.gpu.common.planning import PACKET, Defines, Planner, Setting, packet_lanes
from poolkit.gpu.reducers.choose import Arithmetic, choose_reducer, define_results
from poolkit.gpu.roi import levels
from poolkit.gpu.roi.boxes import Lanes, box_bytes, box_defines, choose_lanes, map_defines, takes_maximum
from poolkit.gpu.runtime.step import Step
from poolkit.ops.pooling.reduction import Epilogue, Reduction
from poolkit.ops.roi.problem import MAX_SAMPLES, UPRIGHT, RoiAlign, RoiProblem

_DIRECT, _STAGED, _PATCHES = range(3)
_SEARCH = {
    "staged": (_DIRECT, _STAGED, _PATCHES),
    "packet_bytes": (4, 8, 16),
    "cells_together": (4, 8, 16, 32),
    "cells_each": (1, 2, 4, 8, 16, 32),
    "chunk": (4, 16, 64, 256, 1024),
    "tile_kib": (16, 24, 32, 44),
    "work_group": (32, 64, 128, 256, 512),
}
#: At least the size of any ``Total``.
_TOTAL_BYTES = 128
#: Boxes may touch too little of a larger plane to repay its copy.
_STAGED_CELLS = 6144
#: The work-items of ``staged.cl`` that keep a compute unit busy.
_BUSY_ITEMS = 1024


class _Launch(NamedTuple):
    schedule: str
    groups: int
    work_group: int
    local_bytes: int = 0


def steps(problem: RoiProblem, region: Window, setting: Setting) -> list[Step]:
    """The schedule and the teams decide the order of a float sum, so neither may follow from the region."""
    (corner, box), defines = image_box(region, problem.dst), _defines(problem)
    defines.box(corner, box)
    # The bins' sizes belong to the layer, not to the image.
    for name in ("BOX_D", "BOX_H", "BOX_W", "DST_H"):
        if name in defines.parameters:
            defines.constants[name] = defines.parameters.pop(name)

    schedule = _schedule(problem, setting)
    lanes = _lanes(defines, problem, setting, schedule, corner.c, box.c)
    launch = (_direct, _staged, _patches)[schedule](defines, problem, box, lanes, setting)
    name = f"{problem.operator}_{short_name(problem.src.dtype)}_{launch.schedule}"
    files = *_reducer(defines, problem, lanes.width, setting), "roi/bins.cl", f"roi/{launch.schedule}.cl"
    return [defines.step(name, files, launch.groups, launch.work_group, launch.local_bytes)]


def _reducer(defines: Defines, problem: RoiProblem, lanes: int, setting: Setting) -> tuple[str, ...]:
    size, dtype = sizes_of(problem.src), problem.src.dtype
    reduction = Reduction("max" if takes_maximum(problem) else "avg")
    epilogue = Epilogue(problem.rescale, problem.info.convention.ties, "plane")
    arithmetic = Arithmetic(reduction, epilogue, dtype, dtype, max(size.h * size.w, 1 << 15))
    if not isinstance(problem, RoiAlign) and not problem.has_indices:
        choose_reducer(arithmetic, setting.traits).define(defines, lanes)
        return ()
    define_results(defines, arithmetic)
    return ("roi/best.cl",) if takes_maximum(problem) else ()


def _defines(problem: RoiProblem) -> Defines:
    defines = Defines(problem)
    defines.fixed(INDICES=problem.has_indices)
    defines.fixed(ROIS=f"ARRAY({len(problem.inputs) - 1})", OUTPUT=f"ARRAY({len(problem.inputs)})")
    box_defines(defines, problem)
    map_defines(defines, "SRC", problem.src, problem.planes_each)
    defines.tensor("DST", problem.dst)
    levels.define(defines, problem)
    return defines


def _lanes(
    defines: Defines, problem: RoiProblem, setting: Setting, schedule: int, first: int, channels: int
) -> Lanes:
    most, inputs = _most_lanes(problem, setting), problem.inputs
    src_packet = min(setting.alignment(i, src, "c", first, channels) for i, src in enumerate(inputs[:-1]))
    dst_packet = setting.alignment(len(inputs), problem.dst, "c", first, channels)
    if problem.info.position_sensitive:
        src_packet = 1
    if problem.has_indices and setting.alignments[len(inputs) + 1] < PACKET:
        dst_packet = 1
    if schedule == _DIRECT:
        packet, itemsize = min(src_packet, dst_packet), problem.src.dtype.itemsize
        lanes = choose_lanes(channels, most, packet, itemsize, is_channels_last(problem.src))
    else:
        most = min(most, _planes_that_fit(problem, setting) if schedule == _STAGED else 4)
        lanes = Lanes(channels, floor_power_of_two(min(most, channels)))
    lanes.define(defines, src_packet, dst_packet)
    return lanes


def _most_lanes(problem: RoiProblem, setting: Setting) -> int:
    return min(packet_lanes(setting, problem.src.dtype.itemsize), 8 if problem.has_indices else 16)


def _largest_bin(problem: RoiProblem) -> int:
    """The cells or samples in a bin of a box as large as the map."""
    sides = zip(sizes_of(problem.src).spatial, sizes_of(problem.dst).spatial, strict=True)
    counts = [ceil_div(size, bins) for size, bins in sides][-len(problem.info.output_size) :]
    if not isinstance(problem, RoiAlign):
        return math.prod(counts)
    ratio = problem.info.sampling_ratio
    return math.prod(ratio if ratio > 0 else min(count, MAX_SAMPLES) for count in counts)


def _staged_group(setting: Setting) -> int:
    return setting.work_group((4 if setting.traits.spare_local_bytes else 2) * setting.family.work_group)


def _planes_that_fit(problem: RoiProblem, setting: Setting) -> int:
    size = sizes_of(problem.src)
    return _room(problem, setting) // (size.h * size.w * problem.src.dtype.itemsize)


def _room(problem: RoiProblem, setting: Setting) -> int:
    most = setting.traits.local_bytes + setting.traits.spare_local_bytes
    return (most - (box_bytes(problem) + 4) * _staged_group(setting) - 512) // 16 * 16


def _most_shares(problem: RoiProblem) -> int:
    """Few planes would leave the device idle. Groups then share the boxes, while each repays its copy."""
    return max(2 * problem.dst.size // problem.src.size, 1)


def _schedule(problem: RoiProblem, setting: Setting) -> int:
    """Local memory repays a channels-first map whose cells are read often, if that leaves enough groups."""
    size, out, units = sizes_of(problem.src), sizes_of(problem.dst), setting.traits.compute_units
    is_flat = len(problem.info.output_size) == 2 and not problem.info.position_sensitive
    planes = _planes_that_fit(problem, setting) if is_flat and len(problem.inputs) == 2 else 0
    is_plain = is_flat and isinstance(problem, RoiAlign) and problem.columns == UPRIGHT
    can = {_DIRECT: True, _STAGED: planes > 0, _PATCHES: is_plain and not takes_maximum(problem)}
    best, bins, largest = _DIRECT, out.h * out.w, _largest_bin(problem)
    if setting.family.tile_kib and not is_channels_last(problem.src) and out.n * size.c >= 100 * units:
        is_reread = problem.dst.size * math.sqrt(largest) >= problem.src.size
        has_items = out.n * bins >= 64 * size.n and bins <= 1024
        has_groups = size.c >= 8 and size.n * size.c * _most_shares(problem) >= 2 * units
        is_small = size.h * size.w <= _STAGED_CELLS and planes * problem.src.dtype.itemsize >= 8
        if is_small and is_reread and has_items and has_groups:
            best = _STAGED
        elif can[_PATCHES] and size.c >= 16 and largest <= 16 and 16 <= bins <= 256:
            best = _PATCHES
    chosen = setting.knob("staged", best, _PATCHES, _DIRECT)
    return chosen if can[chosen] else best


def _direct(defines: Defines, problem: RoiProblem, box: Dims, lanes: Lanes, setting: Setting) -> _Launch:
    out, largest, samples = sizes_of(problem.dst), _largest_bin(problem), isinstance(problem, RoiAlign)
    cells = ceil_div(out.c, _most_lanes(problem, setting))
    by_lines, box_items = not is_channels_last(problem.src) or cells == 1, cells * math.prod(out.spatial)
    unit_items = max(box_items * out.n // setting.traits.compute_units, 1)  # For each compute unit.
    terms_each = 4 if samples else 8
    is_ordered = samples and not takes_maximum(problem) and not is_float(problem.src.dtype)
    team = 1 if is_ordered or largest <= 2 * terms_each else min(largest // 2, setting.family.team)

    # A group is no larger than a box's items can use, with teams that fill the device.
    useful = 2 * box_items * min(team, max(2048 // unit_items, 8))
    usual = setting.family.work_group * (2 if unit_items < 8 else 1)
    work_group = setting.work_group(max(min(useful - 1, usual), 32))
    work_group = floor_power_of_two(min(work_group, setting.traits.local_bytes // _TOTAL_BYTES))
    team = floor_power_of_two(min(team, work_group if by_lines else work_group // min(cells, 8)))
    # Chunks are short enough to fill the device and to cut up the largest box, until groups cost too much.
    longest = floor_power_of_two(min(max(unit_items // 16, work_group), 8 * work_group))
    chunk = min(unit_items // 16, max(work_group * 256 // largest, unit_items // 128), longest)
    chunk = floor_power_of_two(setting.knob("chunk", chunk, 1 << 16, work_group // team))

    most = 1 if by_lines else setting.knob("cells_together", 32 if lanes.interleaved else 16, 256)
    together = ceil_div(lanes.cells, ceil_div(lanes.cells, most))
    items = ceil_div(lanes.cells, together) * together * math.prod(box.spatial)
    defines.fixed(HAS_TEAMS=team > 1, BY_LINES=by_lines, TOGETHER=together, TERMS_EACH=terms_each)
    defines.passed(TEAM=team, ITEMS=items, BOX_ITEMS=min(box_items, work_group))
    defines.passed(LEAST_CHUNK=chunk, MOST_CHUNK=max(chunk, longest))
    return _Launch("direct", box.n * ceil_div(items, chunk), work_group)


def _staged(defines: Defines, problem: RoiProblem, box: Dims, lanes: Lanes, setting: Setting) -> _Launch:
    size = sizes_of(problem.src)
    needed = size.h * size.w * lanes.width * problem.src.dtype.itemsize
    capacity = min(ceil_div(needed, 4096) * 4096, _room(problem, setting))
    lacking = _BUSY_ITEMS * setting.traits.compute_units // (_staged_group(setting) * size.n * lanes.cells)
    shares = max(min(lacking, _most_shares(problem), box.n), 1)
    defines.passed(SHARES=shares)
    return _Launch("staged", size.n * lanes.cells * shares, _staged_group(setting), capacity)


def _patches(defines: Defines, problem: RoiProblem, box: Dims, lanes: Lanes, setting: Setting) -> _Launch:
    each = setting.knob("cells_each", 8, lanes.cells)
    kib = setting.knob("tile_kib", setting.family.tile_kib, 44)
    defines.fixed(MAP_CAPACITY=min(kib << 10, setting.traits.local_bytes - 1024), CELLS_EACH=each)
    return _Launch("patches", box.n * ceil_div(lanes.cells, each), setting.work_group())


PLANNER = Planner(steps, _SEARCH)
