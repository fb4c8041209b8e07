"""Pooling straight from the input to the output, down a block of columns that stays in registers.

Each input row is loaded once, with masks for the padding and the row's end, and waits in registers for as
long as windows need it. This takes many wide registers, masks, and shuffles across them: AVX-512.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from poolkit.cpu.codegen import tiles
from poolkit.cpu.codegen.builder import Index, KernelBuilder, Pointer, product
from poolkit.cpu.codegen.values import I32, Value
from poolkit.cpu.pooling.shared.frame import Frame, Lanes, Place
from poolkit.cpu.pooling.shared.layer import WindowKernel
from poolkit.cpu.pooling.shared.pieces import Pieces
from poolkit.cpu.pooling.shared.registers import Row
from poolkit.cpu.pooling.shared.sliding import slide
from poolkit.cpu.reducers.argmax import OrderedExtreme
from poolkit.cpu.reducers.base import Cells
from poolkit.cpu.reducers.state import State

#: The prefetcher's advance for one window is a fixed-point number, with so many bits after the point.
ADVANCE_BITS = 8


class Body(NamedTuple):
    """The code for blocks of up to so many windows in a row."""

    windows: int
    lanes: int
    loads: int
    """The vectors in a row of a block's input."""
    store_lanes: int
    stores: int


@dataclass(frozen=True)
class SmallWindows(WindowKernel):
    pieces: Pieces
    channels: int
    bodies: tuple[Body, ...]
    """From the widest down. A row ends with the narrowest that holds its rest."""

    @property
    def name(self) -> str:
        return self.layer.name("small_avx512")

    def build(self, b: KernelBuilder) -> None:
        frame = Frame(b, self.layer, True)
        kind = _RowsFirst if frame.reducer.needs_order else _Block
        items = b.items(b["planes"], b["stack_parts"], b["band_parts"], b["strip_parts"])
        for n, c, stack, band, strip in items:
            first, last = tiles.share(b, "strip", strip)
            rows = tiles.share(b, "band", band)
            slices = tiles.share(b, "stack", stack)
            ahead = _Lookahead(self, frame, {"n": n, "c": c, "d": slices[0], "h": rows[0], "w": first})
            column = b.variable(first)
            for number, body in enumerate(self.bodies):
                fits_next = self.bodies[number + 1].windows if self.bodies[number + 1 :] else 0
                for start in b.range(column.get(), last - fits_next, body.windows):
                    column.set(start + body.windows)
                    for d in b.range(*slices):
                        at = {"n": n, "c": c, "d": d, "w": start}
                        kind(self, body, frame, at, (last - start).min(body.windows), rows).run(ahead)
        frame.reducer.conclude(b)


class _Lookahead:
    """Blocks skip through a tile's memory, so meanwhile the next tile is prefetched from end to end."""

    def __init__(self, spec: SmallWindows, frame: Frame, at: dict[str, Value]) -> None:
        b = frame.b
        layer = spec.layer
        slices, rows, columns = layer.axes
        assert slices.kernel and slices.stride and rows.stride and columns.stride
        # The cells that no earlier tile has read.
        source = at | {"d": frame.slices.stop(at["d"]) - slices.stride, "h": frame.rows.start(at["h"])}
        corner = tiles.address(b, "src", **source | {"w": frame.columns.start(at["w"])}) + b["src_ahead"]
        size = layer.element.size
        parts = range(min(slices.kernel, slices.stride))
        #: Each with its bytes for one element of the output.
        self.streams = [
            ("src", corner + b["src_part"] * i, size * rows.stride * columns.stride) for i in parts
        ]
        self.streams.append(("dst", tiles.address(b, "dst", **at) + b["dst_ahead"], size))
        if layer.indices:
            self.streams.append(
                ("idx", tiles.address(b, "idx", **at) + b["idx_ahead"], layer.indices.type.size)
            )
        self.b = b
        self.channels = spec.channels
        self.done = {name: b.variable(0) for name, _, _ in self.streams}

    def step(self, body: Body, windows: Value) -> None:
        for name, start, size in self.streams:
            cursor = (start + self.done[name].get()).pinned()
            for offset in range(0, body.windows * self.channels * size, 64):
                (cursor + offset).prefetch()
        for name, done in self.done.items():
            done.set(done + (self.b[f"{name}_advance"] * windows >> ADVANCE_BITS))


class _Block:
    """So many neighbouring ``windows`` from the output ``at``, in a range of rows.

    Slices are combined first, then rows, and columns last, when the fewest are left to shuffle.
    """

    def __init__(
        self,
        spec: SmallWindows,
        body: Body,
        frame: Frame,
        at: Place,
        windows: Value,
        rows: tuple[Value, Value],
    ) -> None:
        self.spec = spec
        self.body = body
        self.frame = frame
        self.b = frame.b
        self.at = at
        self.windows = windows
        self.rows = rows
        self.left = frame.columns.start(at["w"])
        self.top, self.bottom = frame.rows.reach(*rows)

    def run(self, ahead: _Lookahead) -> None:
        frame = self.frame
        rows = slide(frame.rows, frame.reducer, self.rows, frame.layer.total, self._held(), self._reduce_row)
        for row, totals in rows:
            ahead.step(self.body, self.windows)
            for vector, total in enumerate(self._reduce_rest(totals)):
                self._write(vector, total, row)

    def _held(self) -> list[int]:
        """The lanes of each vector that a row is reduced to."""
        return [self.body.lanes] * self.body.loads

    def _reduce_row(self, row: Value) -> list[State]:
        frame = self.frame
        inside = row.clamp(self.top, self.bottom - 1)
        slices = []
        for cell, deep, addresses in self._lines(inside):
            states = []
            for i, address in enumerate(addresses):
                position = partial(frame.position, inside, self._columns(i), self.top, deep)
                state = frame.read(
                    address, self.body.lanes, frame.layer.total, position, mask=self._inside(i)
                )
                states.append(frame.or_outside(frame.slices, cell, state, 1))
            slices.append(states)
        totals = (frame.reducer.fold(self.b, cells) for cells in zip(*slices, strict=True))
        return [frame.or_outside(frame.rows, row, total, frame.slices.kernel) for total in totals]

    def _reduce_rest(self, columns: list[State]) -> Iterator[State]:
        spec = self.spec
        frame = self.frame
        types = spec.layer.total
        if frame.columns.padded:
            padding = frame.reducer.padding(self.b, types, product(frame.slices.kernel, frame.rows.kernel))
            columns = [total.where(self._inside(i), padding) for i, total in enumerate(columns)]
        size = min(self.b.target.vector_bytes // types.widest, self.body.lanes)
        parts = [total.pick(range(i, i + size)) for total in columns for i in range(0, self.body.lanes, size)]
        row = Row(frame, spec.pieces, spec.channels, size, parts.__getitem__, len(parts))
        return (row.windows(self._elements(vector)) for vector in range(self.body.stores))

    def _elements(self, vector: int) -> range:
        """Of a vector of the output."""
        return range(vector * self.body.store_lanes, (vector + 1) * self.body.store_lanes)

    def _cells(self, vector: int) -> Value:
        """The window of each lane of a vector of the output, counted from the block's first."""
        return self.b.vector(I32, [element // self.spec.channels for element in self._elements(vector)])

    def _columns(self, vector: int) -> Value:
        """Of a vector of the input."""
        elements = range(vector * self.body.lanes, (vector + 1) * self.body.lanes)
        return self.b.vector(I32, [element // self.spec.channels for element in elements]) + self.left.to(I32)

    def _starts(self, vector: int) -> Value:
        """The first columns of a vector of windows."""
        return self._cells(vector) * self.b.word(self.frame.columns.stride).to(I32) + self.left.to(I32)

    def _inside(self, vector: int) -> Value:
        return self._columns(vector).within(self.frame.columns.size.to(I32)).pinned()

    def _lines(self, row: Value) -> Iterator[tuple[Value, Value, list[Pointer]]]:
        """For each slice of the windows: its number, how deep the nearest in the input lies, and its row."""
        spec = self.spec
        b = self.b
        at = self.at
        slices = self.frame.slices
        size = spec.layer.element.size
        assert isinstance(slices.kernel, int)
        # The input's own stride would not do, since it is arbitrary if the input has one column.
        corner = tiles.address(b, "src", n=at["n"], c=at["c"]) + self.left * (spec.channels * size)
        for tap in range(slices.kernel):
            cell = slices.start(at["d"]) + tap
            source = slices.source(cell) if slices.padded else cell
            line = corner.plus(source * b["src_d"], row * b["src_h"]).pinned()
            vectors = [line + i * self.body.lanes * size for i in range(self.body.loads)]
            yield cell, source - slices.cells(at["d"])[0], vectors

    def _write(self, vector: int, total: State, row: Value) -> None:
        channels = self.spec.channels
        elements = self._elements(vector)
        cells = self._cells(vector)
        # A vector may start within a pixel, so its place is given as a number of channels.
        axis = "c" if channels > 1 else "w"
        at = self.at | {"h": row, axis: self.at[axis] + elements[0]}
        planes = self.b.vector(I32, [e % channels - elements[0] * (axis == "c") for e in elements])
        columns = cells - elements[0] * (axis == "w")
        lanes = Lanes(axis, lambda: planes, lambda: columns, cells < self.windows.to(I32))
        self.frame.write(total, self.frame.taps, self._divisor(vector, row), at, lanes, self.top)

    def _divisor(self, vector: int, row: Value) -> Index:
        b = self.b
        frame = self.frame
        if frame.layer.divisor != "counted":
            return frame.divisor
        starts = self._starts(vector)
        low, high = (frame.columns[f"counted_{end}"].to(I32) for end in ("low", "high"))
        width = (starts + b.word(frame.columns.kernel).to(I32)).min(high) - starts.max(low)
        return width * b.word(product(frame.slices.counted(self.at["d"]), frame.rows.counted(row))).to(I32)


class _RowsFirst(_Block):
    """For an `OrderedExtreme`: columns are combined first, then rows, and slices last."""

    def _held(self) -> list[int]:
        assert self.spec.layer.slices.kernel
        return [self.body.store_lanes] * (self.spec.layer.slices.kernel * self.body.stores)

    def _reduce_row(self, row: Value) -> list[State]:
        spec = self.spec
        b = self.b
        frame = self.frame
        reducer = frame.reducer
        assert isinstance(reducer, OrderedExtreme)
        inside = row.clamp(self.top, self.bottom - 1)
        totals = []
        for _, deep, addresses in self._lines(inside):
            vectors = []
            for i, address in enumerate(addresses):
                stored = reducer.element.load(address, self.body.lanes, mask=self._inside(i))
                vectors.append(
                    self._inside(i).select(stored, reducer.worst) if frame.columns.padded else stored
                )
            # The cells are shuffled before they are lifted, while they have one field.
            cells = Row(
                frame,
                spec.pieces,
                spec.channels,
                self.body.lanes,
                [*map(State.of, vectors)].__getitem__,
                self.body.loads,
            )
            for vector in range(self.body.stores):
                taps = cells.taps(self._elements(vector))
                starts = self._starts(vector)
                # Padding wins only if it comes first, in a tie. It then stands for the first cell.
                numbers = [(-starts).max(0), *(b.constant(I32, tap) for tap in range(1, len(taps)))]
                lifted = [
                    reducer.lift(b, Cells(tap[0], partial(number.to, I32)), spec.layer.total)
                    for tap, number in zip(taps, numbers, strict=True)
                ]
                position = frame.position(inside, starts, self.top, deep)
                totals.append(reducer.moved(reducer.fold(b, lifted), position))
        return totals

    def _reduce_rest(self, columns: list[State]) -> Iterator[State]:
        stores = self.body.stores
        return (self.frame.reducer.fold(self.b, columns[vector::stores]) for vector in range(stores))
