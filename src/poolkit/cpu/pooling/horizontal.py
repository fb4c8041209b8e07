"""The horizontal pass of the separable schedule: the band to the output."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

from poolkit.core.integers import ceil_div
from poolkit.cpu.codegen.builder import Index, Pointer
from poolkit.cpu.codegen.runs import ceil_power_of_two
from poolkit.cpu.codegen.shuffles import folded
from poolkit.cpu.codegen.values import I32, I64, Type, Value
from poolkit.cpu.pooling.band import Horizontal, Tile
from poolkit.cpu.pooling.history import slide
from poolkit.cpu.pooling.layer import Lanes, every, product
from poolkit.cpu.pooling.registers import Row

#: From a first cell and a number of cells to a vector of them.
Stream: TypeAlias = Callable[[int, int], Value]
#: Where each level starts, and its type.
Levels: TypeAlias = list[tuple[Pointer, Type]]


def write_tables(tile: Tile) -> None:
    """For each output of the strip, its window's factor of the divisor and, if uneven, its first cell."""
    b, columns, channels = tile.b, tile.frame.columns, tile.channels if tile.form.flat else 1
    first, last, counts = tile.first_column, tile.last_column, b.scratch + b["counts"]
    low = high = last
    if not columns.uneven:
        # Wide images change strip with every tile, so their whole windows are written in vectors.
        low = columns["interior_start"].clamp(first, last)
        high = columns["interior_stop"].clamp(low, last)
        for at in b.range(0, (last - first) * channels, 16):
            (counts + at * 4).store(b.word(columns.kernel).to(I32).splat(16))
    for column in b.range_around(first, last, low, high):
        if columns.uneven:
            (b.scratch + b["starts"] + (column - first) * 8).store(columns.start(column) - tile.origin)
        for c in b.range(0, channels):
            (counts + ((column - first) * channels + c) * 4).store(b.word(columns.counted(column)).to(I32))


def reduce_columns(tile: Tile, spec: Horizontal, band: Type) -> None:
    b, layer = tile.b, tile.layer
    if spec.in_registers or not spec.pieces.levels:
        _Pass(tile, spec, [(b.scratch + b["band"], band)]).run()
        return
    types = [band, *spec.pieces.levels]
    # Narrow rows go several at a time, or a load would wait on the store just before it.
    for first in b.range(tile.first_row, tile.last_row, b["batch"]):
        last = (first + b["batch"]).min(tile.last_row)
        buffers = [tile.band(first, b.word(0), 0, band)]
        for level in range(len(spec.pieces.levels)):
            buffers.append(b.scratch + b["levels"] + b["level_bytes"] * level)
            narrow, wide = types[level : level + 2]
            spacing = tile.channels * (spec.pieces.radix**level * layer.columns.dilation * narrow.size)
            lanes = max(2 * b.target.vector_bytes // wide.size, 1)
            for at in b.range(0, (last - first) * b["row_pitch"], lanes):
                sources = [
                    buffers[level].plus(spacing * i, at * narrow.size) for i in range(spec.pieces.radix)
                ]
                taps = [source.load(narrow, lanes).to(wide) for source in sources]
                (buffers[level + 1] + at * wide.size).store(layer.reducer.fold(b, taps))
        _Pass(replace(tile, first_row=first, last_row=last), spec, [*zip(buffers, types, strict=True)]).run()


@dataclass(frozen=True)
class _Vector:
    """One vector of a line's outputs."""

    column: Value
    c: Index
    """Its first lane's place in the tile."""
    lanes: Lanes
    entry: Value
    entries: int
    """Its lanes' place in the table of counts."""
    total: Callable[[Levels], Value]
    """Writes the code for its totals, given the line's start in each level."""


@dataclass(frozen=True)
class _Pass:
    tile: Tile
    spec: Horizontal
    levels: Levels

    def run(self) -> None:
        tile, b = self.tile, self.tile.b
        vectors = {"flat": self._flat, "across": self._across}.get(self.spec.way, self._pixels)
        rows = partial(b.range, tile.first_row, tile.last_row)
        if self.spec.way == "sliding":
            places = (
                (vector, row, plane)
                for plane in tile.planes()
                for row in rows()
                for vector in self._sliding(row, plane)
            )
        elif tile.form.narrow:
            places = (
                (vector, row, plane) for vector in vectors() for row in rows() for plane in tile.planes()
            )
        else:
            places = (
                (vector, row, plane) for plane in tile.planes() for row in rows() for vector in vectors()
            )
        for place in places:
            self._write(*place)

    @property
    def _outputs(self) -> Value:
        return self.tile.last_column - self.tile.first_column

    def _start(self, column: Value) -> Value:
        """The first element of an output's window, in a line."""
        tile, b, columns = self.tile, self.tile.b, self.tile.frame.columns
        if columns.uneven:
            return (b.scratch + b["starts"] + column * 8).load(I64) * tile.channels
        return (column * columns.stride + (columns.start(tile.first_column) - tile.origin)) * tile.channels

    def _length(self, column: Value) -> Index:
        """The cells in an output's window."""
        tile, b, columns = self.tile, self.tile.b, self.tile.frame.columns
        entry = column * tile.channels if tile.form.flat else column
        return (b.scratch + b["counts"] + entry * 4).load(I32).to(I64) if columns.uneven else columns.kernel

    def _flat(self) -> Iterator[_Vector]:
        """At stride 1 a row of outputs is one flat run, whatever the number of channels."""
        tile, b, run = self.tile, self.tile.b, self.spec.run
        for at, mask in run.sweep(b, self._outputs * tile.channels):
            elements = b.iota(run.lanes) + at.to(I32)
            cells, start = tile.cells_of(elements), self._start(b.word(0)) + at
            channels = b.iota(run.lanes) - cells * b.word(tile.channels).to(I32)
            lanes = Lanes("c", lambda: channels, lambda: cells, mask)  # noqa: B023
            total = partial(self._tapped, at=start, windows=1, width=run.lanes)
            yield _Vector(b.word(0), at, lanes, at, run.lanes, total)

    def _pixels(self) -> Iterator[_Vector]:
        tile, run, width = self.tile, self.spec.run, self.tile.form.channels
        assert width
        for column, mask in run.sweep(tile.b, self._outputs, width):

            def total(lines: Levels, column: Value = column) -> Value:
                if self.spec.way == "folded":
                    return self._folded(lines[0], column, width)
                return self._tapped(lines, self._start(column), run.lanes, width)

            lanes = tile.frame.row_lanes(run.lanes, width, mask)
            entries = (column * width, run.lanes * width) if tile.form.flat else (column, 1)
            yield _Vector(column, 0, lanes, *entries, total)

    def _across(self) -> Iterator[_Vector]:
        tile, b, run = self.tile, self.tile.b, self.spec.run
        for column in b.range(0, self._outputs):
            start, length = self._start(column), self._length(column)
            for c, mask in run.sweep(b, tile.channels):

                def total(lines: Levels, at: Value = start + c, length: Index = length) -> Value:
                    return (
                        self._tapped(lines, at, 1, run.lanes)
                        if self.spec.pieces.groups
                        else self._looped(lines[0], at, length)
                    )

                lanes = tile.frame.plane_lanes(run.lanes, "w" if tile.form.channels == 1 else "c", mask)
                yield _Vector(
                    column, c, lanes, column * tile.channels if tile.form.flat else column, 1, total
                )

    def _sliding(self, row: Value, plane: Value) -> Iterator[_Vector]:
        tile, run, (_, type_), total = self.tile, self.spec.run, self.levels[0], self.tile.layer.total
        outputs = tile.first_column, tile.last_column
        for c, mask in run.sweep(tile.b, tile.channels):

            def take(cell: Value, c: Value = c) -> list[Value]:
                element = (cell - tile.origin).max(0) * tile.channels
                return [
                    (tile.band(row, plane, c, type_) + element * type_.size).load(type_, run.lanes).to(total)
                ]

            for out, totals in slide(
                tile.frame.columns, tile.frame.reducer, outputs, total, [run.lanes], take
            ):
                column, lanes = out - tile.first_column, tile.frame.plane_lanes(run.lanes, "c", mask)
                entry = column * tile.channels if tile.form.flat else column
                yield _Vector(column, c, lanes, entry, 1, lambda _: totals[0])  # noqa: B023

    def _write(self, vector: _Vector, row: Value, plane: Value) -> None:
        tile, b, frame = self.tile, self.tile.b, self.tile.frame
        offsets = (row - tile.first_row) * b["row_pitch"], plane * b["pitch"]
        lines = [(start.plus(*(at * type_.size for at in offsets)), type_) for start, type_ in self.levels]
        at = {"n": tile.n, "c": tile.c + vector.c, "d": tile.first_slice + plane, "h": row}
        at["w"], taps = tile.first_column + vector.column, frame.taps
        if not tile.layer.divisor_varies:
            frame.write(vector.total(lines), taps, taps, at, vector.lanes, tile.top)
            return
        counts = b.scratch + b["counts"] + vector.entry * 4
        height = b.word(product(frame.rows.counted(row), frame.slices.counted(at["d"]))).to(I32)
        branch: AbstractContextManager[None] = nullcontext()
        if isinstance(taps, int) and not (tile.form.narrow or self.spec.run.masked):
            # Between two whole windows all are whole, and a constant divides several times as fast.
            whole = (counts.load(I32).min((counts + (vector.entries - 1) * 4).load(I32)) * height).eq(taps)
            with b.when(whole):
                frame.write(vector.total(lines), taps, taps, at, vector.lanes, tile.top)
            branch = b.when(~whole, rare=True)
        with branch:
            divisor = counts.load(I32, vector.entries) * height
            cells = taps if tile.layer.padded else divisor
            frame.write(vector.total(lines), cells, divisor, at, vector.lanes, tile.top)

    def _looped(self, line: tuple[Pointer, Type], at: Value, length: Index) -> Value:
        tile, (start, type_), lanes = self.tile, line, self.spec.run.lanes
        b, reducer = tile.b, tile.frame.reducer
        total = b.variable(reducer.identity(b, tile.layer.total).splat(lanes))
        for tap in b.range(0, length):
            cell = (
                start + at * type_.size + tap * (tile.channels * (tile.frame.columns.dilation * type_.size))
            )
            total.set(reducer.combine(b, total.get(), cell.load(type_, lanes).to(total.type)))
        return total.get()

    def _folded(self, line: tuple[Pointer, Type], first: Value, channels: int) -> Value:
        """Each window is read in vectors, the last of which is cut short, and then their lanes are folded."""
        tile, (start, type_), cells = self.tile, line, self.spec.cells
        b, reducer, width = tile.b, tile.frame.reducer, ceil_power_of_two(channels)
        columns = [(first + i).min(self._outputs - 1) for i in range(self.spec.run.lanes)]
        windows = [start + self._start(column) * type_.size for column in columns]

        def load(window: Pointer, cell: Value) -> Value:
            return (window + cell * (channels * type_.size)).load(type_, cells * width).to(tile.layer.total)

        numbers = b.vector(I32, [lane // channels for lane in range(cells * width)])
        empty, body = reducer.identity(b, tile.layer.total), b["folded_cells"]
        totals = [
            b.variable(
                (numbers < (b.word(self._length(column)) - body).to(I32)).select(load(window, body), empty)
            )
            for column, window in zip(columns, windows, strict=True)
        ]
        for cell in b.range(0, body, cells):
            for total, window in zip(totals, windows, strict=True):
                total.set(reducer.combine(b, total.get(), load(window, cell)))
        # Cells of three channels get a fourth lane, so that they halve evenly.
        spread = [lane // width * channels + min(lane % width, channels - 1) for lane in range(cells * width)]
        result = folded([total.get().pick(spread) for total in totals], partial(reducer.combine, b), width)
        return result.pick([lane for lane in range(result.lanes) if lane % width < channels])

    def _in_registers(self, line: tuple[Pointer, Type], at: Value, outputs: int) -> Value:
        tile = self.tile
        start, type_ = line
        steps = self.tile.layer.columns
        channels = self.tile.form.channels
        assert channels and steps.kernel and steps.stride
        size, first = tile.b.target.vector_bytes // type_.size, start + at * type_.size
        span = (outputs - channels) * steps.stride + ((steps.kernel - 1) * steps.dilation + 1) * channels

        def load(number: int) -> Value:
            return (first + number * size * type_.size).load(type_, size)

        row = Row(tile.frame, self.spec.pieces, channels, size, load, ceil_div(span, size))
        return row.windows(range(outputs))

    def _tapped(self, lines: Levels, at: Value, windows: int, width: int) -> Value:
        """So many neighbouring windows, ``width`` lanes of each, the first from element ``at``."""
        tile, spec = self.tile, self.spec
        b, reducer, steps = tile.b, tile.frame.reducer, tile.layer.columns
        assert steps.kernel and steps.stride
        if spec.in_registers:
            return self._in_registers(lines[0], at, windows * width)

        def stream(level: int, wanted: Type) -> Stream:
            line, type_ = lines[level]
            origin, cell_bytes = line + at * type_.size, tile.channels * type_.size
            return lambda first, count: (origin + cell_bytes * first).load(type_, count * width).to(wanted)

        def pairs(inner: Stream) -> Stream:
            def read(first: int, count: int) -> Value:
                if count == 1 and windows == 1:
                    return reducer.combine(b, inner(2 * first, 1), inner(2 * first + 1, 1))
                cells = inner(2 * first, 2 * count)
                return reducer.combine(b, every(cells, 2, 0, width), every(cells, 2, 1, width))

            return read

        if spec.pieces.in_pairs:
            halved = stream(0, tile.layer.total)
            for _ in range(steps.stride.bit_length() - 1):
                halved = pairs(halved)
            return reducer.fold(b, [halved(tap, windows) for tap in range(steps.kernel // steps.stride)])
        # Reducing at every cell and then picking takes one shuffle, not one for each tap.
        count = 1 if windows == 1 else windows * steps.stride
        parts = [
            reducer.fold(b, [stream(level, type_)(tap * steps.dilation, count) for level, tap in taps])
            for type_, taps in spec.pieces.groups
        ]
        total = reducer.fold(b, [part.to(tile.layer.total) for part in parts])
        return total if count == windows else every(total, steps.stride, 0, width)
