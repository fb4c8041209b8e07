"""The horizontal pass of the separable schedule: the band to the output."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

from poolkit.core.integers import ceil_div
from poolkit.cpu.codegen.builder import Index, product
from poolkit.cpu.codegen.runs import Run, ceil_power_of_two, fitting
from poolkit.cpu.codegen.values import I32, I64, Value
from poolkit.cpu.pooling.shared.frame import Lanes
from poolkit.cpu.pooling.shared.registers import Row
from poolkit.cpu.pooling.shared.sliding import slide
from poolkit.cpu.pooling.windows.separable.band import Horizontal, Tile
from poolkit.cpu.reducers.state import Buffer, State, Types

#: From a first cell and a number of cells to a vector of them.
Stream: TypeAlias = Callable[[int, int], State]
#: Where each level starts.
Levels: TypeAlias = list[Buffer]


def write_tables(tile: Tile) -> None:
    """For each output of the strip, its window's factor of the divisor and, if uneven, its first cell."""
    b = tile.b
    columns = tile.frame.columns
    channels = tile.channels if tile.form.flat else 1
    first = tile.first_column
    last = tile.last_column
    counts = b.scratch + b["counts"]
    low = high = last
    if not columns.uneven:
        # Wide images change strip with every tile, so their whole windows are written in vectors.
        low = columns.interior[0].clamp(first, last)
        high = columns.interior[1].clamp(low, last)
        for at in b.range(0, (last - first) * channels, 16):
            (counts + at * 4).store(b.word(columns.kernel).to(I32).splat(16))
    for column in b.range_around(first, last, low, high):
        if columns.uneven:
            (b.scratch + b["starts"] + (column - first) * 8).store(columns.start(column) - tile.origin)
        for c in b.range(0, channels):
            (counts + ((column - first) * channels + c) * 4).store(b.word(columns.counted(column)).to(I32))


def reduce_columns(tile: Tile, spec: Horizontal, band: Types) -> None:
    b = tile.b
    pieces = spec.pieces
    if spec.in_registers or not pieces.levels:
        _pass(tile, spec, [tile.frame.buffer(0, band).plus(b["lead"])])
        return
    # Narrow rows go several at a time, or a load would wait on the store just before it.
    for first in b.range(tile.first_row, tile.last_row, b["batch"]):
        last = (first + b["batch"]).min(tile.last_row)
        levels = [tile.band(first, b.word(0), 0, band)]
        for level, types in enumerate(pieces.levels):
            levels.append(tile.frame.buffer(b["levels"] + b["level_bytes"] * level, types))
            spacing = tile.channels * (pieces.radix**level * tile.layer.columns.dilation)
            lanes = max(2 * b.target.vector_bytes // types.widest, 1)
            for at in b.range(0, (last - first) * b["row_pitch"], lanes):
                taps = [levels[level].plus(spacing * i, at).load(lanes) for i in range(pieces.radix)]
                levels[-1].plus(at).store(tile.frame.reducer.fold(b, [tap.to(types) for tap in taps]))
        _pass(replace(tile, first_row=first, last_row=last), spec, levels)


def _pass(tile: Tile, spec: Horizontal, levels: Levels) -> None:
    outputs = tile.last_column - tile.first_column
    for run in fitting(tile.b, spec.runs, outputs * tile.channels if spec.way == "flat" else outputs):
        _Pass(tile, spec, run, levels).write()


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
    total: Callable[[Levels], State]
    """Writes the code for its totals, given the line's start in each level."""


@dataclass(frozen=True)
class _Pass:
    tile: Tile
    spec: Horizontal
    run: Run
    levels: Levels

    def write(self) -> None:
        tile = self.tile
        b = tile.b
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
        tile = self.tile
        b = tile.b
        columns = tile.frame.columns
        if columns.uneven:
            return (b.scratch + b["starts"] + column * 8).load(I64) * tile.channels
        return (column * columns.stride + (columns.start(tile.first_column) - tile.origin)) * tile.channels

    def _length(self, column: Value) -> Index:
        """The cells in an output's window."""
        tile = self.tile
        b = tile.b
        columns = tile.frame.columns
        entry = column * tile.channels if tile.form.flat else column
        return (b.scratch + b["counts"] + entry * 4).load(I32).to(I64) if columns.uneven else columns.kernel

    def _flat(self) -> Iterator[_Vector]:
        """At stride 1 a row of outputs is one flat run, whatever the number of channels."""
        tile = self.tile
        b = tile.b
        run = self.run
        for at, mask in run.sweep(b, self._outputs * tile.channels):
            elements = b.iota(run.lanes) + at.to(I32)
            cells = tile.cells_of(elements)
            start = self._start(b.word(0)) + at
            channels = b.iota(run.lanes) - cells * b.word(tile.channels).to(I32)
            lanes = Lanes("c", lambda: channels, lambda: cells, mask)  # noqa: B023
            total = partial(self._tapped, at=start, windows=1, width=run.lanes)
            yield _Vector(b.word(0), at, lanes, at, run.lanes, total)

    def _pixels(self) -> Iterator[_Vector]:
        tile = self.tile
        run = self.run
        width = tile.form.channels
        assert width
        for column, mask in run.sweep(tile.b, self._outputs, width):
            if self.spec.way == "folded":
                total = self._folded(column, width)
            else:
                total = partial(self._tapped, at=self._start(column), windows=run.lanes, width=width)
            lanes = tile.frame.row_lanes(run.lanes, width, mask)
            entries = (column * width, run.lanes * width) if tile.form.flat else (column, 1)
            yield _Vector(column, 0, lanes, *entries, total)

    def _across(self) -> Iterator[_Vector]:
        tile = self.tile
        b = tile.b
        run = self.run
        for column in b.range(0, self._outputs):
            start = self._start(column)
            length = self._length(column)
            for c, mask in run.sweep(b, tile.channels):

                def total(lines: Levels, at: Value = start + c, length: Index = length) -> State:
                    if self.spec.pieces.groups:
                        return self._tapped(lines, at, 1, run.lanes)
                    return self._looped(lines[0].plus(at), length)

                lanes = tile.frame.plane_lanes(run.lanes, "w" if tile.form.channels == 1 else "c", mask)
                yield _Vector(
                    column, c, lanes, column * tile.channels if tile.form.flat else column, 1, total
                )

    def _sliding(self, row: Value, plane: Value) -> Iterator[_Vector]:
        tile = self.tile
        frame = tile.frame
        run = self.run
        total = tile.layer.total
        outputs = tile.first_column, tile.last_column
        for c, mask in run.sweep(tile.b, tile.channels):
            line = tile.band(row, plane, c, self.levels[0].types)

            def take(cell: Value, line: Buffer = line) -> list[State]:
                return [line.plus((cell - tile.origin).max(0) * tile.channels).load(run.lanes).to(total)]

            for out, totals in slide(frame.columns, frame.reducer, outputs, total, [run.lanes], take):
                column = out - tile.first_column
                entry = column * tile.channels if tile.form.flat else column
                lanes = frame.plane_lanes(run.lanes, "c", mask)
                yield _Vector(column, c, lanes, entry, 1, lambda _: totals[0])  # noqa: B023

    def _write(self, vector: _Vector, row: Value, plane: Value) -> None:
        tile = self.tile
        b = tile.b
        frame = tile.frame
        taps = frame.taps
        offsets = (row - tile.first_row) * b["row_pitch"], plane * b["pitch"]
        lines = [level.plus(*offsets) for level in self.levels]
        at = {"n": tile.n, "c": tile.c + vector.c, "d": tile.first_slice + plane, "h": row}
        at["w"] = tile.first_column + vector.column
        if tile.layer.divisor != "counted":
            frame.write(vector.total(lines), taps, frame.divisor, at, vector.lanes, tile.top)
            return
        counts = b.scratch + b["counts"] + vector.entry * 4
        height = b.word(product(frame.rows.counted(row), frame.slices.counted(at["d"]))).to(I32)
        branch: AbstractContextManager[None] = nullcontext()
        if isinstance(taps, int) and not (tile.form.narrow or self.run.masked):
            # Between two whole windows all are whole, and a constant divides several times as fast.
            whole = (counts.load(I32).min((counts + (vector.entries - 1) * 4).load(I32)) * height).eq(taps)
            with b.when(whole):
                frame.write(vector.total(lines), taps, taps, at, vector.lanes, tile.top)
            branch = b.when(~whole, rare=True)
        with branch:
            divisor = counts.load(I32, vector.entries) * height
            cells = taps if tile.layer.padded else divisor
            frame.write(vector.total(lines), cells, divisor, at, vector.lanes, tile.top)

    def _looped(self, window: Buffer, length: Index) -> State:
        frame = self.tile.frame
        lanes = self.run.lanes
        spacing = self.tile.channels * frame.columns.dilation

        def term(tap: Value) -> State:
            return window.plus(tap * spacing).load(lanes).to(frame.layer.total)

        return frame.reducer.loop(
            frame.b, frame.reducer.empty(frame.b, frame.layer.total, lanes), length, term
        )

    def _folded(self, first: Value, channels: int) -> Callable[[Levels], State]:
        """Each window is read in vectors, the last of which is cut short, and then their lanes are folded.

        What is the same for all lines is worked out here, which for narrow ones is outside their loop.
        """
        frame = self.tile.frame
        b = frame.b
        reducer = frame.reducer
        cells = self.spec.cells
        width = ceil_power_of_two(channels)
        lanes = cells * width
        columns = [(first + i).min(self._outputs - 1) for i in range(self.run.lanes)]
        starts = [*map(self._start, columns)]
        vectors = 0 if self.spec.is_one_vector else (frame.columns.kernel - 1) // cells
        numbers = b.vector(I32, [lane // channels for lane in range(lanes)])
        masks = [numbers < (b.word(self._length(column)) - vectors * cells).to(I32) for column in columns]
        # Cells of three channels get a fourth lane, so that they halve evenly.
        spread = [lane // width * channels + min(lane % width, channels - 1) for lane in range(lanes)]

        def read(line: Buffer, vector: Index) -> list[State]:
            windows = (line.plus(start, vector * (cells * channels)) for start in starts)
            return [window.load(lanes).to(frame.layer.total) for window in windows]

        def total(lines: Levels) -> State:
            empty = reducer.identity(b, frame.layer.total)
            last = [
                state.where(mask, empty) for state, mask in zip(read(lines[0], vectors), masks, strict=True)
            ]
            totals = reducer.loop(b, State.joined(last), vectors, lambda at: State.joined(read(lines[0], at)))
            totals = totals.pick([start + lane for start in range(0, totals.lanes, lanes) for lane in spread])
            result = reducer.fold_lanes(b, totals, len(starts), width)
            return result.pick([lane for lane in range(result.lanes) if lane % width < channels])

        return total

    def _in_registers(self, first: Buffer, outputs: int) -> State:
        tile = self.tile
        steps = tile.layer.columns
        channels = tile.form.channels
        assert channels and steps.kernel and steps.stride
        size = tile.b.target.vector_bytes // first.types.widest
        span = (outputs - channels) * steps.stride + ((steps.kernel - 1) * steps.dilation + 1) * channels

        def load(number: int) -> State:
            return first.plus(number * size).load(size)

        row = Row(tile.frame, self.spec.pieces, channels, size, load, ceil_div(span, size))
        return row.windows(range(outputs))

    def _tapped(self, lines: Levels, at: Value, windows: int, width: int) -> State:
        """So many neighbouring windows, ``width`` lanes of each, the first from element ``at``."""
        tile = self.tile
        b = tile.b
        pieces = self.spec.pieces
        reducer = tile.frame.reducer
        steps = tile.layer.columns
        assert steps.kernel and steps.stride
        if self.spec.in_registers:
            return self._in_registers(lines[0].plus(at), windows * width)

        def stream(level: int, wanted: Types) -> Stream:
            origin = lines[level].plus(at)
            return lambda first, count: origin.plus(tile.channels * first).load(count * width).to(wanted)

        def pairs(inner: Stream) -> Stream:
            def read(first: int, count: int) -> State:
                if count == 1 and windows == 1:
                    return reducer.combine(b, inner(2 * first, 1), inner(2 * first + 1, 1))
                return reducer.halved(b, inner(2 * first, 2 * count), width)

            return read

        if pieces.in_pairs:
            halved = stream(0, tile.layer.total)
            for _ in range(steps.stride.bit_length() - 1):
                halved = pairs(halved)
            return reducer.fold(b, [halved(tap, windows) for tap in range(steps.kernel // steps.stride)])
        # Reducing at every cell and then picking takes one shuffle, not one for each tap.
        count = 1 if windows == 1 else windows * steps.stride
        parts = [
            reducer.fold(b, [stream(level, types)(tap * steps.dilation, count) for level, tap in taps])
            for types, taps in pieces.groups
        ]
        total = reducer.fold(b, [part.to(tile.layer.total) for part in parts])
        return total if count == windows else total.every(steps.stride, 0, width)
