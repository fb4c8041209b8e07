"""The shape of the separable schedule's tiles, and the way that each of its passes takes."""

from poolkit.core.integers import ceil_div, floor_power_of_two
from poolkit.core.tensor import sizes_of, strides_of
from poolkit.cpu.codegen import tiles
from poolkit.cpu.codegen.runs import Run, ceil_power_of_two, has_masks
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.codegen.values import Type
from poolkit.cpu.pooling.band import MAX_FLAT_LINE, Depth, Form, Horizontal, Vertical
from poolkit.cpu.pooling.layer import FEW_CHANNELS, Layer, layer_parameters
from poolkit.cpu.pooling.pieces import UNROLLED_TAPS, Pieces
from poolkit.cpu.pooling.reducers import IntegerMean
from poolkit.cpu.pooling.separable import Separable
from poolkit.cpu.runtime.job import Plan
from poolkit.ops.pooling.canonical import Stacks
from poolkit.ops.pooling.geometry import Axis

_BAND_BYTES = 6 << 10  # With the rows being read and written, this stays in the first-level cache.
_SLAB_BYTES = 16 << 10
_ROW_BYTES = 4 << 10
_BLOCK_BYTES = 256
_NARROW_BYTES = 192
_NARROW_VECTORS = 3
_LEAST_STACK = 8
_FOLDED_WINDOWS = 8
_PREFETCH_BYTES = 2048
_INDEXED_BAND_ROWS = 16
_SLIDES = 2  # A sliding tile is at least this many windows tall.
_SLACK = 2 << 10  # The horizontal pass reads whole vectors past the last cell it needs.


def applies(problem: Stacks) -> bool:
    """The band holds padding, so a window that is mostly padding is better clipped by another schedule."""
    return all(axis.extent <= 2 * axis.size + 256 for axis in (problem.rows, problem.columns)) and not (
        problem.has_indices and problem.positions(_rows_spanned(problem.rows)) >= 2**31 - 1
    )


def _group(rows: Axis) -> int:
    """How many neighbouring windows have a row in common."""
    return 1 if rows.dilation > 1 or rows.uneven else (rows.kernel - 1) // rows.stride + 1


def _rows_spanned(rows: Axis) -> int:
    return rows.span(max(_INDEXED_BAND_ROWS, _group(rows))) + 1


def _aligned(size: int) -> int:
    return ceil_div(size, 64) * 64


def _real_cells(columns: Axis, first: int, outputs: int) -> int:
    """At least so many input columns lie under a strip of outputs."""
    if columns.uneven:
        return max(outputs * columns.size // columns.out, 1)
    left = first * columns.stride - columns.before
    return min(left + columns.span(outputs), columns.size) - max(left, 0)


def _form(problem: Stacks, size: int, target: Target) -> tuple[int, Form]:
    """The channels of a cell, each of ``size`` bytes in the band, and the form."""
    tensors, channels = problem.inputs + problem.outputs, problem.box.c
    packed = [strides_of(t).c == t.dtype.itemsize for t in tensors]
    if channels == 1 or not packed[0]:
        channels, flat = 1, True
        packed = [strides_of(t).w == t.dtype.itemsize or sizes_of(t).w == 1 for t in tensors]
    else:
        dense = all(strides_of(t).w == channels * t.dtype.itemsize or sizes_of(t).w == 1 for t in tensors)
        numbered = not problem.has_indices or 16 * problem.columns.extent * channels < MAX_FLAT_LINE
        flat = dense and numbered and all(packed) and channels * size <= _BLOCK_BYTES
        channels = min(ceil_div(channels, ceil_div(channels * size, _BLOCK_BYTES) * 16) * 16, channels)
    # A scan goes down a column in registers, which suits somewhat wider lines too.
    widest = (
        _NARROW_BYTES if problem.rows.kernel > UNROLLED_TAPS + 1 else _NARROW_VECTORS * target.vector_bytes
    )
    narrow = flat and problem.columns.size * channels * size <= widest and problem.box.d > 1
    known = channels if channels <= FEW_CHANNELS else None
    return channels, Form(known, flat, packed[0], all(packed[1:]), narrow)


class _Planner:
    """The order of a float sum follows from the window and the channels, never from the sizes."""

    def __init__(self, problem: Stacks, target: Target) -> None:
        self.problem, self.target, columns, width = problem, target, problem.columns, problem.box.w
        self.layer = Layer.of(problem, problem.has_fixed_window, _rows_spanned(problem.rows))
        self.height = problem.slices.kernel * problem.rows.kernel  # The input cells in a cell of the band.
        self.band_type = self.layer.reducer.accumulator(self.height)
        self.channels, self.form = _form(problem, self.band_type.size, target)
        row = _ROW_BYTES // (self.channels * self.band_type.size)
        self.strips = max(width // max(max(row, 4 * columns.extent) // columns.stride, 1), 1)
        self.widest = width // self.strips + width % self.strips
        # A mirror shows cells that no window of the strip may hold.
        mirrored = columns.before + columns.overhang if self.layer.columns.border == "reflect" else 0
        self.depth, self.joins_rows = self._depth(), self._joins_rows()
        self.vertical = self._vertical()
        # The vertical pass's stores are aligned, in the lines of the first strip at least.
        aligned = min(self.vertical.run.lanes, max(target.vector_bytes // self.band_type.size, 1))
        line = (columns.span(self.widest) + columns.uneven + mirrored) * self.channels
        self.pitch, self.lead = ceil_div(line, aligned) * aligned, -columns.before * self.channels % aligned

    def _masks(self, packed: bool) -> bool:
        return packed and has_masks(self.target) and self.layer.total.bits <= 64

    def _lanes(self, type_: Type) -> int:
        """One register of the input, or at most two of the type."""
        width = self.target.vector_bytes
        return max(min(width // self.layer.element.size, 2 * width // type_.size), 1)

    def _source_run(self, most: int) -> Run:
        """Over the elements that lie side by side in a row of a tile's input."""
        columns, corner, width = self.problem.columns, self.problem.corner, self.problem.box.w
        strips = (corner.w, width // self.strips), (corner.w + width - self.widest, self.widest)
        cells = min(_real_cells(columns, *strip) for strip in strips) if self.form.flat else 1
        packed = self.form.src_packed
        return Run.of(cells * self.channels, most if packed else min(most, 8), self._masks(packed))

    def _depth(self) -> Depth | None:
        if self.layer.slices.still:
            return None
        type_ = self.layer.reducer.accumulator(self.problem.slices.kernel)
        lanes = self._lanes(type_) * (1 if self.layer.slices.kernel in range(1, 6) else 2)
        return Depth(
            type_, Run(lanes, True) if self._masks(self.form.src_packed) else self._source_run(lanes)
        )

    def _vertical(self) -> Vertical:
        rows, type_, group = self.problem.rows, self.band_type, _group(self.problem.rows)
        if self.layer.rows.kernel and rows.kernel <= UNROLLED_TAPS + 1:
            step = 1 if group == 1 else 2 if rows.stride > 1 else 4
            return Vertical(type_, self._source_run(self._lanes(type_)), step, False)
        slides = group > 3 and type(self.layer.reducer) is IntegerMean and not self.depth
        run = self._source_run(max(4 * self.target.vector_bytes // type_.size, 1))
        return Vertical(type_, run, 0, group > 1, slides)

    def _horizontal(self) -> Horizontal:
        columns, layer, form = self.problem.columns, self.layer, self.form
        outputs, masks = self.problem.box.w // self.strips, self._masks(form.dst_packed)
        lanes = self._lanes(layer.total)
        pieces = Pieces.of(columns, layer.reducer, self.height) if layer.columns.kernel else Pieces()
        if pieces.shuffles and form.flat and columns.stride == 1 and form.channels != 1:
            run = Run.of(outputs * self.channels, lanes, masks)
            return Horizontal("flat", run, pieces, in_registers=self._fits_registers())
        if pieces.shuffles and form.flat and form.channels:
            # Shuffles across more registers than this are slow to compile, and no quicker to run.
            load_bytes = (16 if columns.stride < 4 else 5) * self.target.vector_bytes
            most = floor_power_of_two(load_bytes // (columns.stride * self.channels * layer.total.size))
            run = Run.of(outputs, min(lanes, most), masks)
            return Horizontal("shuffled", run, pieces, in_registers=self._fits_registers())
        if not pieces.shuffles and (cells := self._folded_cells()):
            return Horizontal(
                "folded", Run.of(outputs, _FOLDED_WINDOWS if form.flat else 1, masks), Pieces(), cells
            )
        if sliding := self._sliding_lanes(pieces):
            return Horizontal("sliding", Run.of(self.channels, sliding, masks), Pieces())
        return Horizontal("across", Run.of(self.channels, lanes, masks), pieces)

    def _sliding_lanes(self, pieces: Pieces) -> int:
        """The channels whose windows can slide along a row in registers, or 0."""
        columns, reducer = self.problem.columns, self.layer.reducer
        kept = columns.kernel - columns.stride
        if self.form.channels or self.form.narrow or kept < 1 or columns.dilation > 1 or not pieces.groups:
            return 0
        # Sliding takes the taps one by one, unless it doubles. Pieces take fewer steps, in another order.
        if (pieces.levels or pieces.in_pairs) and not (reducer.idempotent and columns.stride == 1):
            return 0
        registers = min((self.target.registers - 4) // kept, 4)
        return registers and floor_power_of_two(registers * self.target.vector_bytes // self.layer.total.size)

    def _fits_registers(self) -> bool:
        columns, total = self.problem.columns, self.layer.total
        overlap = (columns.extent - columns.stride) * self.channels * total.size
        return (
            self.target.vector_bytes == 64
            and total == self.band_type
            and total.size in (4, 8)
            and self.form.channels is not None
            and overlap <= 2 * self.target.vector_bytes
        )

    def _folded_cells(self) -> int:
        """The cells in a vector of a window, or 0 if windows are better not loaded so."""
        src, columns = self.problem.src, self.problem.columns
        channels = sizes_of(src).c if strides_of(src).c == src.dtype.itemsize else 1  # Not the region's.
        if channels > FEW_CHANNELS or columns.dilation > 1 or columns.kernel > 32 * columns.stride:
            return 0
        room = self.target.vector_bytes // (self.layer.total.size * ceil_power_of_two(channels))
        return min(room, ceil_power_of_two(columns.kernel)) if room > 1 else 0

    def _slab_bytes(self, band_rows: int) -> int:
        """For one plane."""
        rows, columns = self.problem.rows, self.problem.columns
        mirrored = rows.before + rows.overhang if self.layer.rows.border == "reflect" else 0
        line = columns.size * self.channels if self.joins_rows else self.pitch
        return (
            min(rows.span(band_rows) + rows.uneven + mirrored, rows.size) * line * self.depth.type.size
            if self.depth
            else 0
        )

    def _joins_rows(self) -> bool:
        """Whether the depth pass can take a tile's rows as one run."""
        problem, columns = self.problem, self.problem.columns
        line = columns.size * self.channels
        numbered = not problem.has_indices or (
            problem.ranks[1] == columns.size * problem.ranks[2]
            and not self.layer.rows.still
            and _rows_spanned(problem.rows) * line < MAX_FLAT_LINE
        )
        dense = self.form.src_packed and strides_of(problem.src).h == line * self.layer.element.size
        return self.form.flat and dense and numbered and self.widest == columns.out

    def _band(self) -> tuple[int, int]:
        """The rows and the planes of a band."""
        problem, rows, down = self.problem, self.problem.rows, self.vertical
        step = down.rows or (2 if down.slides else _group(rows))
        lines = (1 + self.form.narrow) * _BAND_BYTES // (self.pitch * self.band_type.size)
        count = lines // min(_LEAST_STACK, problem.box.d) if self.form.narrow else lines
        if self.depth:  # Rows that two bands share go through the depth pass twice.
            count = max(count, 4 * (_group(rows) - 1))
        count = min(count, rows.out + step - 1, _INDEXED_BAND_ROWS if problem.has_indices else count)
        count = max(count // step, 1) * step
        stack = min(lines // count, _SLAB_BYTES // self._slab_bytes(count) if self.depth else lines)
        stacks = ceil_div(problem.box.d, max(stack, _LEAST_STACK if self.form.narrow else 1))
        return count, ceil_div(problem.box.d, stacks)

    def _ahead(self, band_rows: int, stack: int) -> int:
        """The bytes from a cell to the one to prefetch."""
        rows, stride = self.problem.rows, strides_of(self.problem.src)
        if self.depth:
            return stack * self.problem.slices.stride * stride.d
        if band_rows >= rows.out:
            return stack * stride.d
        step = band_rows if self.form.narrow else self.vertical.rows or 1
        steps = (
            1
            if self.form.narrow
            else ceil_div(_PREFETCH_BYTES, self.pitch * self.layer.element.size * step * rows.stride)
        )
        return steps * step * rows.stride * stride.h

    def plan(self, cost: int) -> Plan:
        problem, layer, down, across = self.problem, self.layer, self.vertical, self._horizontal()
        rows, corner, box, group = problem.rows, problem.corner, problem.box, _group(problem.rows)
        band_rows, stack = self._band()
        tile_rows = ceil_div(rows.out, max(rows.out // (_SLIDES * group), 1)) if down.slides else band_rows
        first_band, row_pitch = corner.h // tile_rows, stack * self.pitch
        bands = ceil_div(corner.h + box.h, tile_rows) - first_band
        blocks, stacks = ceil_div(box.c, self.channels), ceil_div(box.d, stack)

        batch = max(min(_ROW_BYTES // (row_pitch * down.type.size), band_rows), 1)
        level_bytes = _aligned((batch * row_pitch + self.pitch) * layer.total.size + _SLACK)
        levels = _aligned(((band_rows + 3 * down.scans) * row_pitch + self.pitch) * down.type.size + _SLACK)
        counts = levels + len(across.pieces.levels) * level_bytes * (not across.in_registers)
        starts = counts + _aligned(self.widest * self.channels * 4 + _SLACK)
        slab = starts + _aligned(self.widest * 8)
        parameters = {
            **layer_parameters(problem),
            **tiles.share_parameters("strip", corner.w, box.w, self.strips),
            "first_slice": corner.d,
            "last_slice": corner.d + box.d,
            "stack": stack,
            "stacks": stacks,
            "first_row": corner.h,
            "last_row": corner.h + box.h,
            "first_band": first_band,
            "bands": bands,
            "band_rows": band_rows,
            "tile_rows": tile_rows,
            "group": group,
            "batch": batch,
            "channels": box.c,
            "cell": self.channels,
            "blocks": blocks,
            "pitch": self.pitch,
            "row_pitch": row_pitch,
            "joins_rows": self.joins_rows,
            "levels": levels,
            "level_bytes": level_bytes,
            "counts": counts,
            "starts": starts,
            "slab": slab,
            "band": self.lead * down.type.size,
            "ahead": self._ahead(band_rows, stack),
            "folded_cells": across.cells and (problem.columns.kernel - 1) // across.cells * across.cells,
        }
        border = (
            Run.of(self.channels, self._lanes(down.type), self._masks(True)) if layer.columns.border else None
        )
        variant = Separable(layer, self.form, self.depth, down, across, border)
        items = box.n * blocks * stacks * bands * self.strips
        return Plan(variant, parameters, items, cost, slab + stack * self._slab_bytes(band_rows))


def plan(problem: Stacks, target: Target, cost: int) -> Plan:
    return _Planner(problem, target).plan(cost)
