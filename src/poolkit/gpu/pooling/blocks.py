"""Plans ``pooling/blocks.cl``: how a work-item reads its cells, and how large its block is."""

import math
from dataclasses import dataclass

from poolkit.core import dtypes
from poolkit.core.integers import ceil_div
from poolkit.core.tensor import ORIGIN, Dims, is_channels_last, sizes_of, strides_of
from poolkit.gpu.common import tiles
from poolkit.gpu.common.planning import PACKET, WAVE, Defines, Setting, is_small, packet_lanes
from poolkit.gpu.common.tiles import even_share
from poolkit.gpu.pooling import layer
from poolkit.gpu.runtime.step import Step
from poolkit.ops.pooling.geometry import Axis
from poolkit.ops.pooling.problem import Pooling

_FILES = ("pooling/lines.cl", "pooling/blocks.cl")
_UNROLLED_EXTENT = 15
_UNROLLED_CELLS = 800
_MANY_CHANNELS = 64  # A tile with more has too few pixels for its halo.
_LARGE_BLOCK = 32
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
        return 2 * lanes
    sums_floats = dtypes.is_float(problem.src.dtype) and problem.reduction.op in ("avg", "lp")
    return lanes if sums_floats or problem.src.dtype.itemsize == 4 else ceil_div(lanes, 2)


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
    tall = even_share(box.h, min(tall, spare, setting.family.registers // 4))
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


def _direct(problem: Pooling, corner: Dims, box: Dims, setting: Setting) -> Block:
    if is_channels_last(problem.src):
        return _along_channels(problem, corner, box, setting)
    return _in_packets(problem, corner, box, setting, False) or _block(problem, box, setting, 1)


def _repays_staging(problem: Pooling) -> bool:
    """Narrow elements under windows at stride 1 are bound by arithmetic, of which blocks have the least."""
    itemsize, axes = problem.src.dtype.itemsize, (problem.rows, problem.columns)
    most = {1: _UNROLLED_EXTENT, 2: 5}.get(itemsize, 0)
    is_dense = all(axis.stride == 1 < axis.extent <= most for axis in axes)
    return is_dense and problem.columns.out * itemsize < 128 and _may_stage(problem)


def _may_stage(problem: Pooling) -> bool:
    is_planar = all(strides_of(tensor).w == tensor.dtype.itemsize for tensor in (problem.src, problem.dst))
    is_planar = is_planar and not is_channels_last(problem.src)
    return is_planar and not problem.has_indices and is_small(problem.rows.size, problem.columns.size)


def are_quickest(problem: Pooling, setting: Setting) -> bool:
    """Whether blocks beat passes: if they load whole packets, or seldom load a cell twice."""
    if not _is_unrolled(problem):
        return False
    size, itemsize, axes = sizes_of(problem.dst), problem.src.dtype.itemsize, (problem.rows, problem.columns)
    if _rgb_packets(problem, ORIGIN, size, setting) or _repays_staging(problem):
        return True
    extent = max(a.extent for a in axes)
    is_line = problem.rows.extent == 1
    overlap = any(map(_overlaps, axes))
    has_many = is_channels_last(problem.src) and size.c > _MANY_CHANNELS and not is_line
    # Blocks store wide indices piecemeal, and rank a narrow cell again in each block that holds it.
    is_awkward = problem.outputs[-1].dtype.itemsize > 2 or (itemsize < 4 and extent > 3)
    if problem.has_indices and problem.columns.stride == 1 and is_awkward and not has_many:
        return False
    # The places of a 32-bit argmax double what passes keep in local memory.
    overlaps_little = all(2 * a.extent <= 3 * a.stride for a in axes)
    keeps_much = problem.has_indices and itemsize == 4 and extent <= 5 and overlaps_little and not is_line
    if is_channels_last(problem.src):
        # Strided blocks are short, so under large windows they share few cells, and many meet the padding.
        if extent > 5 and any(a.stride > 1 and (a.before or a.extent > 3 * a.stride) for a in axes):
            return False
        cell_bytes = layer.channel_lanes(problem, setting, ORIGIN, size) * itemsize
        is_short = extent <= 5 or is_small(*(axis.size for axis in axes))
        if cell_bytes >= 8 and is_short and size.c * itemsize >= 32:
            return True
        if has_many and (extent <= 4 or cell_bytes > 1):
            return True
    elif _direct(problem, ORIGIN, size, setting).row_lanes * itemsize >= 8 and size.w * itemsize >= 32:
        # Passes take bytes one at a time.
        return extent <= (8 if not overlap else 5 if itemsize == 1 else 3) or keeps_much
    return keeps_much or (extent <= 5 and not overlap and not is_line)


def step(problem: Pooling, corner: Dims, box: Dims, setting: Setting) -> Step:
    if rgb := _rgb_packets(problem, corner, box, setting):
        defines = _defines(problem, corner, box, rgb, staged=False)
        defines.fixed(ROW_BYTES=8, OUT_BYTES=8)
        items = box.n * box.h * box.w // rgb.columns
        return defines.step_over(layer.kernel_name(problem, "rgb"), _FILES, items, setting.work_group())
    wanted = setting.knob("staged", _repays_staging(problem) and setting.family.tile_kib > 0, 1, 0)
    if wanted and _may_stage(problem) and (staged := _staged_step(problem, corner, box, setting)):
        return staged
    block = _direct(problem, corner, box, setting)
    defines = _defines(problem, corner, box, block, staged=False)
    items = box.n * (box.c // block.lanes) * ceil_div(box.h, block.rows) * ceil_div(box.w, block.columns)
    return defines.step_over(layer.kernel_name(problem, "blocks"), _FILES, items, setting.work_group())


def _staged_step(problem: Pooling, corner: Dims, box: Dims, setting: Setting) -> Step | None:
    """A tile is some whole planes. None if not even one fits."""
    # Neighbouring work-items on neighbouring cells never clash in a bank; only wide windows repay more.
    width = even_share(box.w, 1 if problem.columns.extent <= 3 else 3)
    block = _in_packets(problem, corner, box, setting, True) or _block(
        problem, box, setting, width, staged=True
    )
    region = tiles.Region((problem.src, problem.dst), corner, box, setting.alignments)
    source, target = region.operands

    def staged(planes: int) -> tuple[tiles.Staged, tiles.Staged]:
        whole = (planes, *sizes_of(problem.src).spatial, 1)
        return source.staged(whole, True), target.staged((planes, *box.spatial, 1), False)

    each, work_group = ceil_div(box.h, block.rows) * ceil_div(box.w, block.columns), setting.work_group()
    budget = min(
        tiles.local_budget(setting, max(setting.family.tile_kib, 8)), setting.traits.local_bytes - 1024
    )
    fitting = region.fitting_planes(lambda planes: sum(box.nbytes for box in staged(planes)), budget)
    if not fitting or any(box.piece_bytes < PACKET for box in staged(1)):
        return None
    if block.rows * block.columns >= _LARGE_BLOCK:  # An idle work-item would hold many registers.
        work_group = setting.work_group(min(work_group, max(fitting * each // WAVE, 1) * WAVE))
    # Whole rounds of the group's work-items, so that few of them idle.
    planes = max(range(ceil_div(fitting, 2), fitting + 1), key=lambda n: n / ceil_div(n * each, work_group))

    defines = _defines(problem, corner, box, block, staged=True)
    groups, (read, written) = region.define(defines, (planes, *box.spatial, 1)), staged(planes)
    source.define(defines, "SRC", read)
    target.define(defines, "DST", written)
    defines.fixed(SOURCE_CAPACITY=tiles.capacity(read.nbytes), TARGET_CAPACITY=tiles.capacity(written.nbytes))
    return defines.step(layer.kernel_name(problem, "staged"), _FILES, groups, work_group)


def _defines(problem: Pooling, corner: Dims, box: Dims, block: Block, staged: bool) -> Defines:
    cell_bytes = block.lanes * problem.src.dtype.itemsize
    defines = layer.layer_defines(
        problem, corner, box, block.lanes, block.lanes * block.out_lanes, teams=False
    )
    defines.sized(BLOCK_ROWS=ceil_div(box.h, block.rows), BLOCK_COLUMNS=ceil_div(box.w, block.columns))
    defines.fixed(
        STAGED=staged,
        SHORT_PLACES=problem.rows.span(block.rows) * problem.columns.span(block.columns) < layer.SHORT_PLACES,
        UNROLLED=_is_unrolled(problem),
        ROWS=block.rows,
        COLUMNS=block.columns,
        ROW_BYTES=block.row_lanes * cell_bytes,
        OUT_BYTES=block.out_lanes * cell_bytes,
        ROW_OVERHANG=problem.rows.overhang,
        COLUMN_OVERHANG=problem.columns.overhang,
    )
    return defines
