"""Plans ``pooling/blocks.cl``: how a work-item reads its cells, and how large its block is."""

import math
from dataclasses import dataclass

from poolkit.core import dtypes
from poolkit.core.integers import ceil_div
from poolkit.core.tensor import Dims, is_channels_last, sizes_of, strides_of
from poolkit.gpu.common.planning import PACKET, Defines, Setting, packet_lanes
from poolkit.gpu.pooling import layer, staging
from poolkit.gpu.runtime.step import Step
from poolkit.ops.pooling.geometry import Axis
from poolkit.ops.pooling.problem import Pooling

_FILES = ("pooling/staging.cl", "pooling/blocks.cl")
_UNROLLED_EXTENT = 15
_UNROLLED_CELLS = 800
_BYTES_EACH = 32  # With this much input for each work-item, more of them beat larger blocks.
_BUSY_ITEMS = 512  # For each compute unit. With fewer work-items than this, smaller blocks are better.


@dataclass(frozen=True)
class Block:
    rows: int
    columns: int
    lanes: int = 1
    row_lanes: int = 1
    """With one lane: the elements of a row that are loaded at once."""
    out_lanes: int = 1


def _overlaps(axis: Axis) -> bool:
    return axis.extent > axis.stride


def _is_unrolled(problem: Pooling) -> bool:
    return all(max(a.extent, a.stride) <= _UNROLLED_EXTENT + 1 for a in (problem.rows, problem.columns))


def _total_words(problem: Pooling, lanes: int) -> int:
    """The registers in the running total of one cell."""
    if problem.has_indices:
        return 3 * lanes
    sums_floats = dtypes.is_float(problem.src.dtype) and problem.reduction.op in ("avg", "lp")
    return lanes if sums_floats or problem.src.dtype.itemsize == 4 else ceil_div(lanes, 2)


def _even_share(total: int, most: int) -> int:
    """The size of the fewest equal blocks, of at most ``most``, that cover ``total``."""
    return ceil_div(total, ceil_div(total, max(most, 1)))


def _block(
    problem: Pooling,
    box: Dims,
    setting: Setting,
    columns: int,
    lanes: int = 1,
    multiple: int = 1,
    staged: bool = False,
) -> Block:
    """The tallest worthwhile block of about this width. Its width is a multiple of ``multiple``."""
    rows, across = problem.rows, problem.columns
    columns = max(setting.knob("columns", columns, min(box.w, 32)) // multiple, 1) * multiple
    itemsize = problem.src.dtype.itemsize
    if not _overlaps(rows):
        tall = ceil_div(_BYTES_EACH, rows.kernel * across.kernel * columns * lanes * itemsize)
    elif rows.stride > 1:
        tall = 4 if staged else 2
    elif rows.extent < 7:
        # The narrower a staged element, the more its arithmetic weighs, and with it the rows loaded twice.
        tall = {1: 20, 2: 18 if columns == 1 else 12}.get(itemsize, 8) if staged else 8
    else:
        tall = 2 * rows.extent
    if not _is_unrolled(problem):
        tall = min(tall, setting.family.registers // (2 * columns * _total_words(problem, lanes)))
    spare = box.n * (box.c // lanes) * box.h * box.w // (columns * _BUSY_ITEMS * setting.traits.compute_units)
    tall = _even_share(box.h, min(tall, spare, setting.family.registers // 4))
    tall = setting.knob("rows", tall, min(box.h, 40))
    while _is_unrolled(problem) and tall > 1 and rows.span(tall) * across.span(columns) > _UNROLLED_CELLS:
        tall -= 1
    return Block(tall, columns, lanes)


def _along_channels(problem: Pooling, corner: Dims, box: Dims, setting: Setting) -> Block:
    itemsize, columns = problem.src.dtype.itemsize, problem.columns
    wide = 1 if not _overlaps(columns) or columns.stride > 1 else 2 if columns.extent < 7 else 4
    lanes = PACKET // itemsize
    live_rows = min(problem.rows.extent, _UNROLLED_EXTENT) + 1
    if _overlaps(problem.rows) and itemsize == 1:
        lanes //= 2
    while lanes * itemsize > 4 and _total_words(problem, lanes) * wide * live_rows > setting.family.registers:
        lanes //= 2
    lanes = min(
        packet_lanes(setting, itemsize, lanes * itemsize), layer.channel_lanes(problem, setting, corner, box)
    )
    return _block(problem, box, setting, wide, lanes)


def _in_packets(problem: Pooling, corner: Dims, box: Dims, setting: Setting, staged: bool) -> Block | None:
    """For channels-first rows that are aligned, and whose windows' own cells all lie in the input."""
    columns, itemsize = problem.columns, problem.src.dtype.itemsize
    if not _is_unrolled(problem) or (corner.w + box.w) * columns.stride > columns.size:
        return None
    ends = (corner.w * columns.stride, box.w * columns.stride)
    row_lanes = min(setting.alignment(0, problem.src, "w", *ends), packet_lanes(setting, itemsize))
    if row_lanes == 1:
        return None
    width = row_lanes // math.gcd(row_lanes, columns.stride)
    block = _block(problem, box, setting, width, multiple=width, staged=staged)
    if box.w % block.columns:
        block = Block(block.rows, width)
    out_lanes = layer.output_alignment(problem, setting, "w", corner.w, block.columns)
    return Block(block.rows, block.columns, 1, row_lanes, out_lanes)


def _rgb_packets(problem: Pooling, corner: Dims, box: Dims, setting: Setting) -> Block | None:
    """For narrow pixels of three channels, in aligned rows, under windows that lie side by side."""
    itemsize, columns, width = problem.src.dtype.itemsize, problem.columns, 8 // problem.src.dtype.itemsize
    for array, tensor in enumerate((problem.src, problem.dst)):
        stride = strides_of(tensor)
        if (stride.c, stride.w) != (itemsize, 3 * itemsize) or math.gcd(
            setting.alignments[array], stride.n, stride.h
        ) < 8:
            return None
    tiles = columns.kernel == columns.stride <= 4 and not any(problem.border) and problem.rows.extent <= 4
    if not tiles or problem.has_indices or box.c != 3 or itemsize > 2 or math.gcd(corner.w, box.w) % width:
        return None
    return Block(1, width, 3) if not problem.dilated and _is_unrolled(problem) else None


def _staged_width(problem: Pooling, box: Dims) -> int:
    columns = problem.columns
    if problem.has_indices or is_channels_last(problem.src):
        return 1 if problem.has_indices else min(4, box.w)
    if columns.stride > 1 or not _overlaps(columns):
        return _even_share(box.w, 3 if _overlaps(columns) else 1)
    # Neighbouring work-items on neighbouring cells never clash in a bank; only wide windows repay more.
    return _even_share(
        box.w, 1 if columns.extent <= 3 else 3 if problem.src.dtype.itemsize < 4 or columns.extent < 7 else 7
    )


def step(problem: Pooling, corner: Dims, box: Dims, setting: Setting) -> Step:
    itemsize, channels_last = problem.src.dtype.itemsize, is_channels_last(problem.src)
    if rgb := _rgb_packets(problem, corner, box, setting):
        defines = _defines(problem, corner, box, rgb, box.h, box.w, staged=False)
        defines.fixed(ROW_BYTES=8, OUT_BYTES=8)
        items = box.n * box.h * box.w // rgb.columns
        return defines.step_over(layer.kernel_name(problem, "rgb"), _FILES, items, setting.work_group())
    if channels_last:
        block = _along_channels(problem, corner, box, setting)
        narrow = block.lanes * itemsize < 4 and sizes_of(problem.src).c <= 32
    else:
        block = _in_packets(problem, corner, box, setting, False) or _block(problem, box, setting, 1)
        narrow = block.row_lanes * itemsize < 8 or (
            problem.columns.stride == 1 and _overlaps(problem.columns) and box.w * itemsize < 128
        )
    if setting.knob("staged", narrow and setting.family.tile_kib > 0, 1, 0):
        packed = None if channels_last else _in_packets(problem, corner, box, setting, True)
        inner = packed or _block(problem, box, setting, _staged_width(problem, box), staged=True)
        tile = staging.choose_tile(problem, corner, box, setting, inner.rows, inner.columns)
        if tile:
            defines = _defines(problem, corner, box, inner, tile.height, tile.width, staged=True)
            tile.add_to(defines)
            return defines.step(layer.kernel_name(problem, "staged"), _FILES, tile.groups, tile.work_group)
    defines = _defines(problem, corner, box, block, box.h, box.w, staged=False)
    items = box.n * (box.c // block.lanes) * ceil_div(box.h, block.rows) * ceil_div(box.w, block.columns)
    return defines.step_over(layer.kernel_name(problem, "blocks"), _FILES, items, setting.work_group())


def _defines(
    problem: Pooling, corner: Dims, box: Dims, block: Block, height: int, width: int, staged: bool
) -> Defines:
    cell_bytes = block.lanes * problem.src.dtype.itemsize
    defines = layer.layer_defines(
        problem, corner, box, block.lanes, block.lanes * block.out_lanes, teams=False
    )
    defines.sized(BLOCK_ROWS=ceil_div(height, block.rows), BLOCK_COLUMNS=ceil_div(width, block.columns))
    defines.fixed(
        STAGED=staged,
        UNROLLED=_is_unrolled(problem),
        ROWS=block.rows,
        COLUMNS=block.columns,
        ROW_BYTES=block.row_lanes * cell_bytes,
        OUT_BYTES=block.out_lanes * cell_bytes,
        ROW_OVERHANG=problem.rows.overhang,
        COLUMN_OVERHANG=problem.columns.overhang,
    )
    return defines
