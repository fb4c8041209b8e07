"""The horizontal pass of the separable schedule: the band to the output."""

from collections.abc import Callable
from typing import TypeAlias

from poolkit.cpu.pooling.band import Horizontal, Tile
from poolkit.cpu.pooling.layer import Lanes
from poolkit.cpu.runtime.builder import Index, Pointer
from poolkit.cpu.runtime.values import I32, I64, Type, Value

#: From a first cell and a number of cells to a vector of them.
Stream: TypeAlias = Callable[[int, int], Value]


def level_types(tile_rows: int, spec: Horizontal, accumulator: Callable[[int], Type]) -> list[Type]:
    return [accumulator(tile_rows * spec.radix**level) for level in range(1, spec.levels + 1)]


def write_tables(tile: Tile) -> None:
    """For each output of the strip, its window's factor of the divisor and, if uneven, its first cell."""
    b, columns, channels = tile.b, tile.frame.columns, tile.form.channels if tile.form.flat else 1
    for index in b.range(0, tile.last_column - tile.first_column):
        column = tile.first_column + index
        if columns.uneven:
            (b.scratch + b["starts"] + index * 8).store(columns.start(column) - tile.left)
        for c in b.range(0, channels):
            (b.scratch + b["counts"] + (index * channels + c) * 4).store(columns.counted(column).to(I32))


def reduce_columns(tile: Tile, spec: Horizontal, band: Type) -> None:
    b, layer = tile.b, tile.layer
    if not spec.levels:
        for row in b.range(tile.first_row, tile.last_row):
            _reduce_row(tile, spec, row, [(tile.band_row(row, band), band)])
        return
    assert layer.rows.kernel
    types = [band, *level_types(layer.rows.kernel, spec, layer.reducer.accumulator)]
    # Narrow rows go several at a time, or a load would wait on the store just before it.
    for first in b.range(tile.first_row, tile.last_row, b["batch"]):
        last = (first + b["batch"]).min(tile.last_row)
        buffers = [tile.band_row(first, band)]
        for level in range(spec.levels):
            buffers.append(b.scratch + b["levels"] + b["level_bytes"] * level)
            spacing = spec.radix**level * layer.columns.dilation * tile.form.channels
            narrow, wide = types[level : level + 2]
            lanes = max(2 * b.target.vector_bytes // wide.size, 1)
            for at in b.range(0, (last - first) * b["pitch"], lanes):
                source = buffers[level] + at * narrow.size
                taps = [
                    (source + i * spacing * narrow.size).load(narrow, lanes).to(wide)
                    for i in range(spec.radix)
                ]
                (buffers[level + 1] + at * wide.size).store(layer.reducer.fold(b, taps))
        for row in b.range(first, last):
            offset = (row - first) * b["pitch"]
            _reduce_row(
                tile, spec, row, [(p + offset * t.size, t) for p, t in zip(buffers, types, strict=True)]
            )


def _reduce_row(tile: Tile, spec: Horizontal, row: Value, levels: list[tuple[Pointer, Type]]) -> None:
    b, frame, channels = tile.b, tile.frame, tile.form.channels
    outputs, stride = tile.last_column - tile.first_column, frame.columns.stride
    inner = "w" if channels == 1 else "c"

    def write(total: Value, column: Value, c: Index, lanes: Lanes, entry: Value, entries: int) -> None:
        divisor = cells = frame.taps
        if tile.layer.divisor_varies:
            counts = (b.scratch + b["counts"] + entry * 4).load(I32, entries)
            divisor = counts * frame.rows.counted(row).to(I32)
            cells = cells if tile.layer.padded else divisor
        at = {"n": tile.n, "c": tile.c + c, "h": row, "w": tile.first_column + column}
        frame.write(total, cells, divisor, at, lanes, tile.top)

    if not spec.along_row:
        for column in b.range(0, outputs):
            start = column * stride
            if frame.columns.uneven:
                start = (b.scratch + b["starts"] + column * 8).load(I64)
            entry = column * channels if tile.form.flat else column
            for c in b.sweep(channels, spec.lanes):
                at = start * channels + c
                total = (
                    _window(tile, spec, levels, at, 1, spec.lanes)
                    if spec.taps
                    else _loop(tile, spec, levels[0], at, entry)
                )
                write(total, column, c, frame.channel_lanes(spec.lanes)._replace(axis=inner), entry, 1)
    elif stride == 1 and channels > 1:
        # At stride 1 a row of outputs is one flat run, whatever the number of channels.
        for at in b.sweep(outputs * channels, spec.lanes):
            lane = b.iota(spec.lanes) + at.to(I32)
            lanes = Lanes("c", lambda: lane % channels - at.to(I32), lambda: lane // channels)  # noqa: B023
            write(_window(tile, spec, levels, at, 1, spec.lanes), b.word(0), at, lanes, at, spec.lanes)
    else:
        every = range(spec.lanes * channels)
        lanes = Lanes(
            inner,
            lambda: b.vector(I32, [i % channels for i in every]),
            lambda: b.vector(I32, [i // channels for i in every]),
        )
        for column in b.sweep(outputs, spec.lanes):
            total = _window(tile, spec, levels, column * stride * channels, spec.lanes, channels)
            write(total, column, 0, lanes, column * channels, len(every))


def _loop(tile: Tile, spec: Horizontal, band: tuple[Pointer, Type], at: Value, entry: Value) -> Value:
    b, columns, reducer, (row, type_) = tile.b, tile.frame.columns, tile.frame.reducer, band
    taps = (b.scratch + b["counts"] + entry * 4).load(I32).to(I64) if columns.uneven else columns.kernel
    total = b.variable(reducer.identity(b, tile.layer.total).splat(spec.lanes))
    for tap in b.range(0, taps):
        cell = row + (at + tap * (columns.dilation * tile.form.channels)) * type_.size
        total.set(reducer.combine(b, total.get(), cell.load(type_, spec.lanes).to(total.type)))
    return total.get()


def folds_in_pairs(kernel: int, stride: int, dilation: int) -> bool:
    """Whether windows are better reduced as a tree, each step of which halves the row."""
    return stride in (4, 8, 16) and kernel in (stride, 2 * stride) and dilation == 1


def _window(
    tile: Tile, spec: Horizontal, levels: list[tuple[Pointer, Type]], at: Value, windows: int, width: int
) -> Value:
    """So many neighbouring windows, ``width`` lanes of each, the first from element ``at``."""
    b, reducer, steps = tile.b, tile.frame.reducer, tile.layer.columns
    assert steps.kernel and steps.stride

    def stream(level: int) -> Stream:
        row, type_ = levels[level]
        origin, cell_bytes = row + at * type_.size, tile.form.channels * type_.size
        return lambda first, count: (
            (origin + first * cell_bytes).load(type_, count * width).to(tile.layer.total)
        )

    def every(cells: Value, step: int, first: int = 0) -> Value:
        return cells.pick([i for i in range(cells.lanes) if i // width % step == first])

    def pairs(inner: Stream) -> Stream:
        def read(first: int, count: int) -> Value:
            if count == 1 and windows == 1:
                return reducer.combine(b, inner(2 * first, 1), inner(2 * first + 1, 1))
            cells = inner(2 * first, 2 * count)
            return reducer.combine(b, every(cells, 2), every(cells, 2, 1))

        return read

    if folds_in_pairs(steps.kernel, steps.stride, steps.dilation):
        halved = stream(0)
        for _ in range(steps.stride.bit_length() - 1):
            halved = pairs(halved)
        return reducer.fold(b, [halved(tap, windows) for tap in range(steps.kernel // steps.stride)])
    # Reducing at every cell and then picking takes one shuffle, not one for each tap.
    count = 1 if windows == 1 else windows * steps.stride
    total = reducer.fold(b, [stream(level)(tap * steps.dilation, count) for level, tap in spec.taps])
    return total if count == windows else every(total, steps.stride)
