"""Pooling in two passes through a small band of scratch rows; see `poolkit.cpu.pooling.band`."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from poolkit.core.integers import ceil_div, floor_power_of_two
from poolkit.core.tensor import Dims, sizes_of, strides_of
from poolkit.cpu.codegen import tiles
from poolkit.cpu.codegen.builder import KernelBuilder
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.codegen.values import Value
from poolkit.cpu.pooling import horizontal, vertical
from poolkit.cpu.pooling.band import Form, Horizontal, Tile, Vertical
from poolkit.cpu.pooling.layer import Frame, Layer, layer_parameters
from poolkit.cpu.pooling.reducers import IntegerMean, QuickMaximum, Reducer
from poolkit.cpu.runtime.job import Plan
from poolkit.ops.pooling.geometry import Axis
from poolkit.ops.pooling.problem import Pooling

_BAND_BYTES = 6 << 10  # With the rows being read and written, this stays in the first-level cache.
_ROW_BYTES = 4 << 10
_BLOCK_BYTES = 256
_NARROW_BYTES = 192
_PREFETCH_BYTES = 2048
_UNROLLED_TAPS = 7
_INDEXED_BAND_ROWS = 16
_SLIDES = 2  # A sliding tile is at least this many windows tall.
_SLACK = 16 << 10  # The horizontal pass reads whole vectors past the last cell it needs.


@dataclass(frozen=True)
class Separable:
    layer: Layer
    form: Form
    vertical: Vertical
    horizontal: Horizontal

    @property
    def name(self) -> str:
        return self.layer.name("rows" if self.form.flat else "blocks")

    @property
    def combines_only_cells(self) -> bool:
        """Levels are made of whole vectors, and so also combine whatever lies past the last row."""
        return not self.horizontal.levels and not self.layer.columns.uneven

    def build(self, b: KernelBuilder) -> None:
        frame, prepared = Frame(b, self.layer, self.form.dst_packed), b.variable(-1)
        for n, band, block, strip in self._tiles(b):
            first_column, last_column = tiles.share(b, "strip", strip)
            anchor = (b["first_band"] + band) * b["tile_rows"]
            first_row = anchor.max(b["first_row"])
            tile = Tile(
                frame,
                self.form,
                n,
                (block * self.form.channels).min(b["channels"] - self.form.channels),
                first_row,
                (anchor + b["tile_rows"]).min(b["last_row"]),
                first_column,
                last_column,
                frame.columns.start(first_column),
                frame.rows.start(first_row).max(0),
            )
            with b.when(prepared.ne(strip)):
                prepared.set(strip)
                self._prepare_strip(tile)
            for filled in self._bands(tile):
                horizontal.reduce_columns(filled, self.horizontal, self.vertical.type)
        frame.reducer.conclude(b)

    def _bands(self, tile: Tile) -> Iterator[Tile]:
        """The vertical pass. Sliding totals are dear to start, so their tile is many bands tall."""
        if not self.vertical.slides:
            vertical.reduce_rows(tile, self.vertical)
            yield tile
            return
        for first in tile.b.range(tile.first_row, tile.last_row, tile.b["band_rows"]):
            band = replace(tile, first_row=first, last_row=(first + tile.b["band_rows"]).min(tile.last_row))
            vertical.slide_rows(band, self.vertical, first.eq(tile.first_row))
            yield band

    def _tiles(self, b: KernelBuilder) -> Iterator[tuple[Value, Value, Value, Value]]:
        """Tiles go in the order of the input's memory."""
        if self.form.channels > 1:
            for n, band, strip, block in b.items(b["bands"], b["strip_parts"], b["blocks"]):
                yield n, band, block, strip
        else:
            for n, block, band, strip in b.items(b["blocks"], b["bands"], b["strip_parts"]):
                yield n, band, block, strip

    def _prepare_strip(self, tile: Tile) -> None:
        """Write the band's padding and the tables, which hold until the strip changes."""
        b, columns, type_, channels = tile.b, tile.frame.columns, self.vertical.type, self.form.channels
        if self.layer.divisor_varies or self.layer.columns.uneven:
            horizontal.write_tables(tile)
        if not self.layer.padded and not isinstance(self.layer.reducer, QuickMaximum):
            return
        lanes = max(b.target.vector_bytes // type_.size, 1)
        padding = self.layer.reducer.padding(b, type_, tile.frame.rows.kernel).splat(lanes)
        # Stores may run on into cells that the vertical pass fills, or into the next row's padding.
        for row in b.range(0, b["band_rows"]):
            start = b.scratch + row * b["pitch"] * type_.size
            for at in b.range(0, -tile.left * channels, lanes):
                (start + at * type_.size).store(padding)
            filled = columns.stop(tile.last_column - 1).min(columns.size) - tile.left
            for at in b.range(filled * channels, b["pitch"], lanes):
                (start + at * type_.size).store(padding)


def applies(problem: Pooling) -> bool:
    """The band holds padding, so a window that is mostly padding is better clipped by another schedule."""
    return all(axis.extent <= 2 * axis.size + 256 for axis in (problem.rows, problem.columns)) and not (
        problem.has_indices and _rows_spanned(problem.rows) * problem.columns.size >= 2**31 - 1
    )


def _group(rows: Axis) -> int:
    """How many neighbouring windows have a row in common."""
    return 1 if rows.dilation > 1 or rows.uneven else (rows.kernel - 1) // rows.stride + 1


def _rows_spanned(rows: Axis) -> int:
    return rows.span(max(_INDEXED_BAND_ROWS, _group(rows))) + 1


def _form(problem: Pooling, box: Dims, cell_bytes: int) -> Form:
    tensors = problem.inputs + problem.outputs
    channels_packed = [strides_of(t).c == t.dtype.itemsize for t in tensors]
    if box.c == 1 or not channels_packed[0]:
        packed = [strides_of(t).w == t.dtype.itemsize or sizes_of(t).w == 1 for t in tensors]
        return Form(1, True, packed[0], all(packed[1:]), problem.columns.size * cell_bytes <= _NARROW_BYTES)
    dense = all(strides_of(t).w == box.c * t.dtype.itemsize or sizes_of(t).w == 1 for t in tensors)
    if dense and all(channels_packed) and box.c * cell_bytes <= _BLOCK_BYTES:
        return Form(box.c, True, True, True, False)
    blocks = ceil_div(box.c * cell_bytes, _BLOCK_BYTES)
    return Form(min(ceil_div(box.c, blocks * 16) * 16, box.c), False, True, all(channels_packed[1:]), False)


def _pieces(columns: Axis, reducer: Reducer, height: int) -> tuple[int, int, tuple[tuple[int, int], ...]]:
    """The radix, levels and taps of a `Horizontal`. Levels make the cost logarithmic in the width."""
    kernel = columns.kernel
    if kernel <= _UNROLLED_TAPS or kernel < 3 * columns.stride:
        unrolled = kernel <= 16 or horizontal.folds_in_pairs(kernel, columns.stride, columns.dilation)
        return 1, 0, tuple((0, tap) for tap in range(kernel)) if unrolled else ()

    def taps(radix: int, levels: int) -> tuple[tuple[int, int], ...]:
        top = radix**levels
        if reducer.idempotent:
            return tuple((levels, min(tap, kernel - top)) for tap in range(0, kernel, top))
        pieces, done = [], 0
        for level in range(levels, -1, -1):
            while done + radix**level <= kernel:
                pieces.append((level, done))
                done += radix**level
        return tuple(pieces)

    def work(option: tuple[int, int]) -> int:
        """The bytes loaded and stored for each cell. Low levels of a sum may fit a narrower type."""
        sizes = [reducer.accumulator(height * option[0] ** level).size for level in range(1, option[1] + 1)]
        return sum(sizes) * (option[0] + 2) + len(taps(*option)) * reducer.accumulator(height * kernel).size

    options = [(r, n) for r in range(2, 8) for n in range(1, 13) if r**n <= kernel <= 8 * r**n]
    radix, levels = min(options, key=work)
    return radix, levels, taps(radix, levels)


def plan(problem: Pooling, corner: Dims, box: Dims, target: Target, cost: int) -> Plan:
    rows, columns = problem.rows, problem.columns
    fixed = problem.has_fixed_window
    layer = Layer.of(problem, fixed, _rows_spanned(rows))
    band_type = layer.reducer.accumulator(rows.kernel)
    form = _form(problem, box, band_type.size)
    cell_bytes = form.channels * band_type.size

    strip = max(_ROW_BYTES // (cell_bytes * columns.stride), 4 * columns.extent // columns.stride, 1)
    strips = max(box.w // strip, 1)
    narrowest, widest = box.w // strips, box.w // strips + box.w % strips
    real_cells = min(
        _real_cells(columns, corner.w, narrowest), _real_cells(columns, corner.w + box.w - widest, widest)
    )

    def register(type_size: int) -> int:
        return max(min(target.vector_bytes // layer.element.size, 2 * target.vector_bytes // type_size), 1)

    radix, levels, taps = _pieces(columns, layer.reducer, rows.kernel) if fixed else (1, 0, ())
    shuffles = horizontal.folds_in_pairs(columns.kernel, columns.stride, columns.dilation) or (
        columns.stride <= 4 and columns.stride * len(taps) <= 32
    )
    along_row = form.flat and bool(taps) and (columns.stride == 1 or (form.channels <= 4 and shuffles))
    # One power of two, the room, sets both passes' lanes: image sizes then need few kernels.
    room = floor_power_of_two(min(narrowest, real_cells // floor_power_of_two(columns.stride)))
    if not along_row:
        h_lanes, v_room = min(register(layer.total.size), floor_power_of_two(form.channels)), real_cells
    elif columns.stride == 1:
        h_lanes, v_room = min(register(layer.total.size), floor_power_of_two(room * form.channels)), room
    else:
        # Shuffles across more registers than this are slow to compile, and no quicker to run.
        load_bytes = (16 if columns.stride < 4 else 4) * target.vector_bytes
        widest_load = load_bytes // (columns.stride * form.channels * layer.total.size)
        h_lanes = min(register(layer.total.size), room, floor_power_of_two(widest_load))
        v_room = min(room * floor_power_of_two(columns.stride), real_cells)
    v_room = floor_power_of_two(floor_power_of_two(v_room) * form.channels if form.flat else form.channels)

    group = _group(rows)
    if fixed and rows.kernel <= _UNROLLED_TAPS + 1:
        step = 1 if group == 1 else 2 if rows.stride > 1 else 4
        down = Vertical(band_type, min(register(band_type.size), v_room), step, False)
    else:
        slides = group > 3 and type(layer.reducer) is IntegerMean
        step = 2 if slides else group
        lanes = min(max(4 * target.vector_bytes // band_type.size, 1), v_room)
        down = Vertical(band_type, lanes if form.src_packed else min(lanes, 8), 0, group > 1, slides)

    # Strided vectors take in a few cells past the last window.
    pitch = (columns.span(widest) + columns.uneven + along_row * (columns.stride - 1)) * form.channels
    band_rows = min((1 + form.narrow) * _BAND_BYTES // (pitch * band_type.size), rows.out + step - 1)
    if problem.has_indices:
        band_rows = min(band_rows, _INDEXED_BAND_ROWS)
    band_rows = max(band_rows // step, 1) * step
    tile_rows = ceil_div(rows.out, max(rows.out // (_SLIDES * group), 1)) if down.slides else band_rows
    first_band = corner.h // tile_rows
    bands = ceil_div(corner.h + box.h, tile_rows) - first_band
    blocks = ceil_div(box.c, form.channels)

    batch = max(min(_ROW_BYTES // (pitch * band_type.size), band_rows), 1)
    level_bytes = _aligned((batch + 1) * pitch * layer.total.size + _SLACK)
    counts = _aligned((band_rows + 3 + bool(down.rows) * step) * pitch * band_type.size + _SLACK)
    starts = counts + _aligned(widest * form.channels * 4)
    first_level = starts + _aligned(widest * 8)
    rows_ahead = (
        min(band_rows * rows.stride, rows.size)
        if form.narrow
        else ceil_div(_PREFETCH_BYTES, pitch * layer.element.size * step * rows.stride) * step * rows.stride
    )
    parameters = {
        **layer_parameters(problem, corner),
        **tiles.share_parameters("strip", corner.w, box.w, strips),
        "first_row": corner.h,
        "last_row": corner.h + box.h,
        "first_band": first_band,
        "bands": bands,
        "band_rows": band_rows,
        "tile_rows": tile_rows,
        "group": group,
        "channels": box.c,
        "blocks": blocks,
        "pitch": pitch,
        "batch": batch,
        "ahead": rows_ahead * strides_of(problem.src).h,
        "counts": counts,
        "starts": starts,
        "levels": first_level,
        "level_bytes": level_bytes,
    }
    variant = Separable(layer, form, down, Horizontal(h_lanes, along_row, radix, levels, taps))
    return Plan(
        variant, parameters, box.n * bands * blocks * strips, cost, first_level + levels * level_bytes
    )


def _real_cells(columns: Axis, first: int, outputs: int) -> int:
    """At least so many input columns lie under a strip of outputs."""
    if columns.uneven:
        return max(outputs * columns.size // columns.out, 1)
    left = first * columns.stride - columns.before
    return min(left + columns.span(outputs), columns.size) - max(left, 0)


def _aligned(size: int) -> int:
    return ceil_div(size, 64) * 64
