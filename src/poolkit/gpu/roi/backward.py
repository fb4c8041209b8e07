"""Plans every ROI backward pass: ``gather.cl`` or ``scatter.cl``, over the tiles of ``tiles.cl``."""

import math
from dataclasses import replace
from itertools import product

from poolkit.core.dtypes import short_name
from poolkit.core.integers import ceil_div, floor_power_of_two
from poolkit.core.tensor import sizes_of
from poolkit.core.window import Window
from poolkit.gpu.common.planning import PACKET, Defines, Planner, Setting
from poolkit.gpu.roi.boxes import box_bytes, box_defines, choose_lanes, map_defines, takes_maximum
from poolkit.gpu.roi.tiles import Costs, Tiling, cheapest
from poolkit.gpu.runtime.step import Step
from poolkit.ops.roi.problem import ROTATED, RoiAlign, RoiBackward

_GATHER = Costs(group=0.39, listed_box=0.0053, work_item=0.003, overheads=(19, 94), box_side=4.5, latency=1.4)
_SCATTER = Costs(group=0.81, listed_box=0.0003, work_item=0.0038, overheads=(0, 23), box_side=30, latency=6.3)
_STRIP = 8
#: The strips down and the columns across a tile of ``gather.cl``.
_SHAPES = (1, 4), (1, 8), (1, 16), (1, 32), (2, 16), (2, 32), (2, 64), (4, 32), (4, 64)
#: Those for a map that is no wider. Without them its tiles would be many, and each reads all the boxes.
_TALL_SHAPES = (4, 8), (16, 8), (8, 16)
_CANVAS_CELLS = 2048
#: The local memory for the weights of ``gather.cl``, for each work-item.
_WEIGHT_BYTES = 128
#: A smaller gradient does not repay a launch of ``clear.cl``.
_CLEARED_ELEMENTS = 1 << 21


def steps(problem: RoiBackward, region: Window, setting: Setting) -> list[Step]:
    defines, forward, size = Defines(problem), problem.forward, sizes_of(problem.dst)
    box_defines(defines, forward)
    defines.tensor("SRC", problem.src)
    defines.constants["SRC_H"] = defines.parameters.pop("SRC_H")
    map_defines(defines, "DST", problem.dst, forward.planes_each)
    scatters = takes_maximum(forward) or forward.columns == ROTATED
    work_group = setting.work_group((2 if scatters else 1) * setting.family.work_group)
    work_group = floor_power_of_two(max(min(work_group, 256, setting.traits.local_bytes // 128), _STRIP))
    tiling = (_scatter if scatters else _gather)(defines, problem, setting, work_group)

    output, has_shares = len(problem.inputs), tiling.shares > 1
    defines.fixed(BLOCK=tiling.block, BLOCKS=tiling.blocks, PLANES_EACH=forward.planes_each)
    defines.fixed(CHANNELS_LAST=problem.channels_last, HAS_SHARES=has_shares)
    # Most of a gradient is zeros, which tiles write slowly if each has every so many channels of a pixel.
    is_piecemeal = problem.channels_last and forward.planes_each > 1 and problem.dst.size >= _CLEARED_ELEMENTS
    clears = not (scatters or has_shares) and setting.knob("clears", is_piecemeal, 1, 0)
    defines.fixed(TOTALS=f"ARRAY({output + has_shares})", CLEARED=clears)
    defines.passed(TILES_DOWN=ceil_div(size.h, tiling.height), TILES_ACROSS=ceil_div(size.w, tiling.width))
    defines.passed(SHARES=tiling.shares, ELEMENTS=problem.dst.size)
    name = f"{forward.operator}_{short_name(problem.src.dtype)}_backward"
    schedule = "scatter" if scatters else "gather"
    files = "roi/tiles.cl", f"roi/{schedule}.cl"
    step = defines.step(f"{name}_{schedule}", files, tiling.groups(problem), work_group)
    if not has_shares:
        return [_clear(problem, f"{name}_clear", setting), step] if clears else [step]
    adding = Defines(problem)
    adding.fixed(OUTPUT=f"ARRAY({output})", COPIES=f"ARRAY({output + 1})")
    adding.passed(SHARES=tiling.shares)
    last = adding.step_over(f"{name}_shares", ("roi/shares.cl",), problem.dst.size, setting.work_group())
    return [replace(step, workspace=4 * tiling.shares * problem.dst.size), last]


def _clear(problem: RoiBackward, name: str, setting: Setting) -> Step:
    defines, lanes = Defines(problem), setting.dense_lanes(problem.src.dtype.itemsize, PACKET)
    defines.fixed(OUTPUT=f"ARRAY({len(problem.inputs)})", LANES=lanes)
    defines.passed(ELEMENTS=problem.dst.size)
    work_group = setting.work_group(4 * setting.family.work_group)
    return defines.step_over(name, ("roi/clear.cl",), ceil_div(problem.dst.size, lanes), work_group)


def _gather(defines: Defines, problem: RoiBackward, setting: Setting, work_group: int) -> Tiling:
    size, out, by_position = sizes_of(problem.dst), sizes_of(problem.src), problem.forward.planes_each > 1
    itemsize, most = problem.src.dtype.itemsize, 4 if setting.family.registers >= 48 else 2
    packet = setting.dense_lanes(itemsize, out.c) if problem.channels_last and not by_position else 1
    lanes = choose_lanes(out.c, most, packet, itemsize, problem.channels_last)
    lanes.define(defines, packet, packet)

    # The narrowest tiles write the planes of a large map in pieces that are too short.
    narrowest = 4 if problem.channels_last or problem.dst.size < 1 << 22 else 8
    shapes, tilings = [*_SHAPES, *(shape for shape in _TALL_SHAPES if shape[1] >= size.w)], []
    for (strips, width), block in product(shapes, (1, 2, 4, 8, 16, 32)):
        teams, blocks = work_group // (strips * width * block), ceil_div(lanes.cells, block)
        is_used = block < 2 * lanes.cells and width < 2 * max(size.w, 8) and _STRIP * (strips // 2) < size.h
        # Channels share the weights, so a tile grows large only once it has them all.
        if teams and is_used and width >= narrowest and (blocks == 1 or (strips == 1 and width <= 16)):
            tilings.append(Tiling(_STRIP * strips, width, block, blocks, teams))
    rows, columns = (1, 1) if by_position else (min(out.h, 4), min(out.w, 8))
    units = (1, 1) if by_position else (out.d * ceil_div(out.h, rows), ceil_div(out.w, columns))
    tiling = cheapest(problem, setting, tilings, work_group, units, _GATHER)

    unit_bytes = 4 * (rows * (tiling.height + 1) + columns * tiling.width) + 24
    room = min(_beside_list(problem, setting, work_group, True), _WEIGHT_BYTES * work_group)
    defines.fixed(TILE_H=tiling.height, TILE_W=tiling.width, TEAMS=tiling.teams)
    defines.fixed(UNIT_ROWS=rows, UNIT_COLUMNS=columns, PARTS=1, KEEPS_BOXES=1)
    defines.fixed(BATCH=floor_power_of_two(min(room // unit_bytes, max(32, 2 * tiling.teams))))
    return tiling


def _scatter(defines: Defines, problem: RoiBackward, setting: Setting, work_group: int) -> Tiling:
    forward, size, out = problem.forward, sizes_of(problem.dst), sizes_of(problem.src)
    rows, parts, terms = _evenly(out.h, 8), 1, out.n * out.h * out.w
    if isinstance(forward, RoiAlign) and forward.info.rotated:
        # Adaptive samples are over half a cell apart, so at most 64 of a bin's touch one cell.
        ratio = forward.info.sampling_ratio
        rows, parts = 1, 8 if ratio < 0 else min(ratio, 8)
        terms *= 4 * (64 if ratio < 0 else ratio**2)
    keeps_boxes = isinstance(forward, RoiAlign)
    capacity = min(_CANVAS_CELLS, _beside_list(problem, setting, work_group, keeps_boxes) // 12)

    def tiling_of(channels: int, cells: int) -> Tiling:
        block = _evenly(size.c, min(channels, work_group))
        area = max(cells // block, 1)
        width = _evenly(size.w, min(max(math.isqrt(2 * area), area // size.h), area))
        height = _evenly(size.h, area // width)
        return Tiling(height, width, block, ceil_div(size.c, block), work_group // block)

    blocks = (32, 16, 8, 4) if problem.channels_last else (8, 4, 2, 1)
    tilings = [tiling_of(channels, capacity // cut) for cut in (1, 4, 16) for channels in blocks]
    tiling = cheapest(problem, setting, tilings, work_group, (ceil_div(out.h, rows) * parts, out.w), _SCATTER)
    defines.passed(TILE_H=tiling.height, TILE_W=tiling.width)
    defines.fixed(UNIT_ROWS=rows, UNIT_COLUMNS=1, PARTS=parts, KEEPS_BOXES=keeps_boxes)
    # The room for carries grows by whole bytes, so that few numbers of boxes need a kernel of their own.
    carry_bits = 8 * max(ceil_div(terms.bit_length(), 8), 3)
    defines.fixed(CHANNELS=size.c, CAPACITY=capacity, PRECISION=max(63 - carry_bits, 24))
    return tiling


def _beside_list(problem: RoiBackward, setting: Setting, work_group: int, keeps_boxes: bool) -> int:
    """The local memory that a ``List`` leaves."""
    spans = 8 * len(problem.forward.info.output_size)
    return (
        setting.traits.local_bytes - (spans + keeps_boxes * box_bytes(problem.forward) + 5) * work_group - 64
    )


def _evenly(size: int, most: int) -> int:
    """The length of the fewest equal pieces of at most ``most``."""
    return ceil_div(size, ceil_div(size, most))


PLANNER = Planner(steps)
