"""The horizontal pass of the separable schedule: the band to the output."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import TypeAlias

from poolkit.cpu.codegen.builder import Index, Pointer
from poolkit.cpu.codegen.values import I32, I64, Type, Value
from poolkit.cpu.pooling.band import Horizontal, Tile
from poolkit.cpu.pooling.layer import Lanes, every
from poolkit.cpu.pooling.reducers import Reducer

#: From a first cell and a number of cells to a vector of them.
Stream: TypeAlias = Callable[[int, int], Value]
#: Writes the code for a vector of windows' totals, in the branch that needs them.
Total: TypeAlias = Callable[[], Value]
Taps: TypeAlias = tuple[tuple[int, int], ...]
Levels: TypeAlias = list[tuple[Pointer, Type]]


def level_types(tile_rows: int, spec: Horizontal, accumulator: Callable[[int], Type]) -> list[Type]:
    return [accumulator(tile_rows * spec.radix**level) for level in range(1, spec.levels + 1)]


def grouped(taps: Taps, radix: int, height: int, reducer: Reducer) -> list[tuple[Type, Taps]]:
    """Widening costs more than adding, so pieces are first added in the band's type while they fit."""
    narrow, groups = reducer.accumulator(height), list[tuple[Type, Taps]]()
    for piece in taps:
        joined = (*groups[-1][1], piece) if groups else ()
        if joined and reducer.accumulator(height * sum(radix**level for level, _ in joined)) == narrow:
            groups[-1] = narrow, joined
        else:
            groups.append((reducer.accumulator(height * radix ** piece[0]), (piece,)))
    return groups


def write_tables(tile: Tile) -> None:
    """For each output of the strip, its window's factor of the divisor and, if uneven, its first cell."""
    b, columns, channels = tile.b, tile.frame.columns, tile.form.channels if tile.form.flat else 1
    first, last, counts = tile.first_column, tile.last_column, b.scratch + b["counts"]
    low = high = last
    if not columns.uneven:
        # Wide images change strip with every tile, so their whole windows are written in vectors.
        low = columns.interior("start").clamp(first, last)
        high = columns.interior("stop").clamp(low, last)
        for at in b.range(0, (last - first) * channels, 16):
            (counts + at * 4).store(b.word(columns.kernel).to(I32).splat(16))
    for column in b.range_around(first, last, low, high):
        if columns.uneven:
            (b.scratch + b["starts"] + (column - first) * 8).store(columns.start(column) - tile.left)
        for c in b.range(0, channels):
            (counts + ((column - first) * channels + c) * 4).store(columns.counted(column).to(I32))


def reduce_columns(tile: Tile, spec: Horizontal, band: Type) -> None:
    b, layer = tile.b, tile.layer
    if not spec.levels:
        _reduce_rows(tile, spec, tile.first_row, tile.last_row, [(b.scratch, band)])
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
        _reduce_rows(tile, spec, first, last, list(zip(buffers, types, strict=True)))


def _reduce_rows(tile: Tile, spec: Horizontal, first: Value, last: Value, buffers: Levels) -> None:
    b, frame, channels = tile.b, tile.frame, tile.form.channels
    outputs, stride = tile.last_column - tile.first_column, frame.columns.stride

    def visit(count: Value, lanes: int) -> Iterator[tuple[Value, Value, Levels]]:
        """Each row's vectors, with the row's start in each level."""
        if tile.form.narrow:
            places = ((row, at) for at in b.sweep(count, lanes) for row in b.range(first, last))
        else:
            places = ((row, at) for row in b.range(first, last) for at in b.sweep(count, lanes))
        for row, at in places:
            yield (
                row,
                at,
                [(start + (row - first) * b["pitch"] * type_.size, type_) for start, type_ in buffers],
            )

    def write(
        total: Total, row: Value, column: Value, c: Index, lanes: Lanes, entry: Value, entries: int
    ) -> None:
        at, taps = {"n": tile.n, "c": tile.c + c, "h": row, "w": tile.first_column + column}, frame.taps
        if not tile.layer.divisor_varies:
            frame.write(total(), taps, taps, at, lanes, tile.top)
            return
        counts, height = b.scratch + b["counts"] + entry * 4, frame.rows.counted(row).to(I32)
        branch: AbstractContextManager[None] = nullcontext()
        if isinstance(taps, int) and not tile.form.narrow:
            # Between two whole windows all are whole, and a constant divides several times as fast.
            whole = (counts.load(I32).min((counts + (entries - 1) * 4).load(I32)) * height).eq(taps)
            with b.when(whole):
                frame.write(total(), taps, taps, at, lanes, tile.top)
            branch = b.when(~whole, rare=True)
        with branch:
            divisor = counts.load(I32, entries) * height
            frame.write(total(), taps if tile.layer.padded else divisor, divisor, at, lanes, tile.top)

    if not spec.along_row:
        lanes = frame.channel_lanes(spec.lanes)._replace(axis="w" if channels == 1 else "c")
        for row, column, levels in visit(outputs, 1):
            start = column * stride
            if frame.columns.uneven:
                start = (b.scratch + b["starts"] + column * 8).load(I64)
            entry = column * channels if tile.form.flat else column
            for c in b.sweep(channels, spec.lanes):
                at = start * channels + c
                total = (
                    partial(_window, tile, spec, levels, at, 1, spec.lanes)
                    if spec.taps
                    else partial(_loop, tile, spec, levels[0], at, entry)
                )
                write(total, row, column, c, lanes, entry, 1)
    elif stride == 1 and channels > 1:
        # At stride 1 a row of outputs is one flat run, whatever the number of channels.
        for row, at, levels in visit(outputs * channels, spec.lanes):
            lane = b.iota(spec.lanes) + at.to(I32)
            lanes = Lanes("c", lambda: lane % channels - at.to(I32), lambda: lane // channels)  # noqa: B023
            total = partial(_window, tile, spec, levels, at, 1, spec.lanes)
            write(total, row, b.word(0), at, lanes, at, spec.lanes)
    else:
        for row, column, levels in visit(outputs, spec.lanes):
            total = partial(_window, tile, spec, levels, column * stride * channels, spec.lanes, channels)
            lanes = frame.row_lanes(spec.lanes, channels)
            write(total, row, column, 0, lanes, column * channels, spec.lanes * channels)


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


def _window(tile: Tile, spec: Horizontal, levels: Levels, at: Value, windows: int, width: int) -> Value:
    """So many neighbouring windows, ``width`` lanes of each, the first from element ``at``."""
    b, reducer, steps = tile.b, tile.frame.reducer, tile.layer.columns
    assert steps.kernel and steps.stride

    def stream(level: int, wanted: Type) -> Stream:
        row, type_ = levels[level]
        origin, cell_bytes = row + at * type_.size, tile.form.channels * type_.size
        return lambda first, count: (origin + first * cell_bytes).load(type_, count * width).to(wanted)

    def pairs(inner: Stream) -> Stream:
        def read(first: int, count: int) -> Value:
            if count == 1 and windows == 1:
                return reducer.combine(b, inner(2 * first, 1), inner(2 * first + 1, 1))
            cells = inner(2 * first, 2 * count)
            return reducer.combine(b, every(cells, 2, 0, width), every(cells, 2, 1, width))

        return read

    if folds_in_pairs(steps.kernel, steps.stride, steps.dilation):
        halved = stream(0, tile.layer.total)
        for _ in range(steps.stride.bit_length() - 1):
            halved = pairs(halved)
        return reducer.fold(b, [halved(tap, windows) for tap in range(steps.kernel // steps.stride)])
    # Reducing at every cell and then picking takes one shuffle, not one for each tap.
    count = 1 if windows == 1 else windows * steps.stride
    assert tile.layer.rows.kernel
    parts = [
        reducer.fold(b, [stream(level, type_)(tap * steps.dilation, count) for level, tap in taps])
        for type_, taps in grouped(spec.taps, spec.radix, tile.layer.rows.kernel, reducer)
    ]
    total = reducer.fold(b, [part.to(tile.layer.total) for part in parts])
    return total if count == windows else every(total, steps.stride, 0, width)
