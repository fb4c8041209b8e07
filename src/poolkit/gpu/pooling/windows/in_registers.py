"""Plans ``in_registers.cl``: how a work-item reads its cells, and how large its block of windows is."""

import math
from dataclasses import dataclass

from poolkit.core.integers import ceil_div
from poolkit.core.selection import Schedule, Terms
from poolkit.core.tensor import Dims, strides_of
from poolkit.gpu.common.planning import PACKET, Defines, even_share, packet_lanes
from poolkit.gpu.pooling.shared.axes import overlaps
from poolkit.gpu.pooling.shared.task import Image, Task
from poolkit.gpu.runtime.step import Step

_FILES = ("pooling/shared/lines.cl", "pooling/windows/in_registers.cl")
_LONGEST_SIDE = 16
#: The words of totals that a block's unrolled code may load.
_UNROLLED_WORDS = 1600
#: With this much input for each work-item, more of them beat larger blocks.
_BYTES_EACH = 32
#: With fewer work-items than this for each compute unit, smaller blocks are better.
_BUSY_ITEMS = 512
#: The side that a kernel for any size reckons with.
_LONG_SIDE = 1 << 12


@dataclass(frozen=True)
class Block:
    rows: int
    columns: int
    lanes: int = 1
    loaded: int = 1
    stored: int = 1
    """The elements that are loaded and stored at once."""


def supports(task: Task) -> bool:
    if not task.image or (task.follows_size and task.setting.any_size):
        return False
    layer = task.image.layer
    if len(layer.axes) > 2 or layer.uneven or layer.placement.border == "constant":
        return False
    is_short = all(max(axis.extent, axis.stride) <= _LONGEST_SIDE for axis in layer.axes)
    return is_short and task.reducer.total_bytes(1) <= PACKET


def adds_as_tile_passes(task: Task) -> bool:
    """Whether tile passes go along the rows first, as this schedule does, and so give the same bits.

    They do so unless a long stride would then make their loads clash in the banks of local memory.
    """
    if not task.image or not task.reducer.rounds or task.follows_size or not supports(task):
        return False
    layer = task.image.layer
    return task.image.channels_last or len(layer.axes) == 1 or layer.columns.stride <= 5


class _Blocks:
    """The blocks that suit a task."""

    def __init__(self, task: Task) -> None:
        assert task.image
        self._task = task
        self._image: Image = task.image
        self._layer = task.image.layer
        self._setting = task.setting
        self._itemsize = self._layer.src.dtype.itemsize

    def _words(self, lanes: int) -> int:
        """The registers in the running total of one cell."""
        return ceil_div(self._task.reducer.total_bytes(lanes), 4)

    def _tallest(self, columns: int, lanes: int = 1, multiple: int = 1) -> Block:
        """The tallest worthwhile block of about this width. Its width is a multiple of ``multiple``."""
        setting = self._setting
        rows, across = self._layer.rows, self._layer.columns
        box = self._image.box
        if setting.any_size:
            box = Dims(_LONG_SIDE, _LONG_SIDE, 1, _LONG_SIDE if len(self._layer.axes) > 1 else 1, _LONG_SIDE)
        columns = max(setting.knob("columns", columns, min(box.w, 32)) // multiple, 1) * multiple
        if not overlaps(rows):
            tall = ceil_div(_BYTES_EACH, rows.kernel * across.kernel * columns * lanes * self._itemsize)
        elif rows.stride > 1:
            tall = 2
        elif rows.extent < 7:
            tall = 8
        else:
            tall = 2 * rows.extent
        spare = math.prod(box) // (lanes * columns * _BUSY_ITEMS * setting.traits.compute_units)
        tall = even_share(box.h, min(tall, spare, setting.family.registers // 4))
        tall = setting.knob("rows", tall, min(box.h, 40))
        while tall > 1 and rows.span(tall) * across.span(columns) * max(self._words(1), 2) > _UNROLLED_WORDS:
            tall -= 1
        return Block(tall, columns, lanes, lanes, lanes)

    def _storable(self, along: str, *elements: int) -> int:
        """The most adjacent outputs that can be stored at once. Their indices may take several packets."""
        lanes = self._setting.alignment(1, self._layer.dst, along, *elements)
        if self._layer.has_indices:
            indices = self._layer.outputs[1]
            aligned = self._setting.alignment(2, indices, along, *elements)
            lanes = min(lanes, 4 if aligned * indices.dtype.itemsize == PACKET else aligned)
        return lanes

    def _along_channels(self) -> Block:
        rows, columns = self._layer.rows, self._layer.columns
        channels = self._image.corner.c, self._image.box.c
        wide = 1 if not overlaps(columns) or columns.stride > 1 else 2 if columns.extent < 7 else 4
        lanes = PACKET // self._itemsize
        if overlaps(rows) and self._itemsize == 1:
            lanes //= 2
        live = wide * (rows.extent + 1)
        while (
            lanes > 1
            and lanes * self._itemsize > 4
            and self._words(lanes) * live > self._setting.family.registers
        ):
            lanes //= 2
        lanes = min(
            packet_lanes(self._setting, self._itemsize, lanes * self._itemsize),
            self._setting.alignment(0, self._layer.src, "c", *channels),
            self._storable("c", *channels),
        )
        return self._tallest(wide, lanes)

    def _in_packets(self) -> Block | None:
        """For channels-first rows that are aligned, and whose windows' own cells all lie in the input."""
        columns = self._layer.columns
        first, length = self._image.corner.w, self._image.box.w
        if self._setting.any_size or (first + length) * columns.stride > columns.size:
            return None
        aligned = self._setting.alignment(
            0, self._layer.src, "w", first * columns.stride, length * columns.stride
        )
        loaded = min(aligned, packet_lanes(self._setting, self._itemsize))
        if loaded == 1:
            return None
        width = loaded // math.gcd(loaded, columns.stride)
        block = self._tallest(width, multiple=width)
        width = width if length % block.columns else block.columns
        return Block(block.rows, width, 1, loaded, self._storable("w", first, width))

    def _rgb_packets(self) -> Block | None:
        """For narrow pixels of three channels, in aligned rows, under windows that lie side by side."""
        layer, box = self._layer, self._image.box
        size = self._itemsize
        if self._setting.any_size or layer.has_indices or layer.dilated or box.c != 3 or size > 2:
            return None
        for alignment, tensor in zip(self._setting.alignments, (layer.src, layer.dst), strict=True):
            stride = strides_of(tensor)
            is_dense = (tensor.dtype.itemsize, stride.c, stride.w) == (size, size, 3 * size)
            if not is_dense or math.gcd(alignment, stride.n, stride.h) < 8:
                return None
        width = 8 // size
        are_apart = layer.columns.kernel == layer.columns.stride <= 4 and layer.rows.extent <= 4
        if not are_apart or any(layer.border) or math.gcd(self._image.corner.w, box.w) % width:
            return None
        return Block(1, width, 3, width, width)

    def best(self) -> Block:
        if self._image.channels_last:
            return self._rgb_packets() or self._along_channels()
        return self._in_packets() or self._tallest(1)

    def count(self, block: Block) -> int:
        box = self._image.box
        return box.n * (box.c // block.lanes) * ceil_div(box.h, block.rows) * ceil_div(box.w, block.columns)

    def terms(self, block: Block) -> dict[str, float]:
        rows, columns = self._layer.rows, self._layer.columns
        items = self.count(block)
        in_rows, in_columns = rows.span(block.rows), columns.span(block.columns)
        own = block.columns * columns.stride
        loads = (
            in_columns if block.loaded == block.lanes else own * block.lanes / block.loaded + in_columns - own
        )
        loads = items * in_rows * max(loads, 1)
        # Unless floats are added, overlapping windows share most of their work.
        down, along = (
            a.kernel if self._task.reducer.rounds else min(a.kernel, a.stride + 2) for a in (rows, columns)
        )
        merges = items * block.columns * (in_rows * along + block.rows * down)
        combined = merges * self._task.reducer.words(block.lanes)
        stores = self._layer.dst.size / block.stored
        pixel_bytes = self._itemsize * (self._image.box.c if self._image.channels_last else 1)
        apart = min(own * pixel_bytes, 128) * block.lanes * self._itemsize / pixel_bytes
        return {
            "bytes": self._task.nbytes,
            "items": items,
            "loads": loads,
            "spread_loads": loads * apart,
            "bytes_read": items * in_rows * in_columns * block.lanes * self._itemsize,
            "words": combined,
            "ranked_words": combined * self._layer.has_indices,
            "crowded_words": combined * rows.extent * block.columns * self._words(block.lanes),
            "padded_loads": loads * bool(self._layer.may_leave_input),
            "stores": stores,
            "index_bytes": self._layer.has_indices * self._layer.outputs[-1].nbytes * block.columns,
        }

    def defines(self, block: Block) -> Defines:
        layer, corner, box, channels_last = self._image
        defines = self._task.image_defines(block.lanes, short_places=True, any_order=False)
        defines.box(corner, box)
        for name, tensor in zip(("SRC", "DST", "IDX"), layer.inputs + layer.outputs, strict=False):
            defines.tensor(name, tensor, channels_last)
        defines.divisor(BLOCK_ROWS=ceil_div(box.h, block.rows), BLOCK_COLUMNS=ceil_div(box.w, block.columns))
        defines.divisor(CELLS_ACROSS=box.c // block.lanes)
        defines.fixed(CHANNELS_LAST=channels_last, ROWS=block.rows, COLUMNS=block.columns)
        defines.fixed(LOADED=block.loaded, STORED=block.stored)
        return defines


def _terms(task: Task) -> Terms:
    blocks = _Blocks(task)
    return blocks.terms(blocks.best())


def _steps(task: Task) -> list[Step]:
    blocks = _Blocks(task)
    block = blocks.best()
    defines = blocks.defines(block)
    return [
        defines.step_over(f"{task.name}_in_registers", _FILES, blocks.count(block), task.setting.work_group())
    ]


SCHEDULE = Schedule("in_registers", supports, _terms, _steps)
