"""Pooling straight from the input to the output, down a block of columns that stays in registers.

Each input row is loaded once, with masks for the padding and the row's end, and waits in registers for as
long as windows need it. This takes many wide registers, masks, and shuffles across them: AVX-512.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from poolkit.cpu.codegen import tiles
from poolkit.cpu.codegen.builder import Index, KernelBuilder
from poolkit.cpu.codegen.values import I32, Value
from poolkit.cpu.pooling.history import slide
from poolkit.cpu.pooling.layer import Frame, Lanes, Layer, product
from poolkit.cpu.pooling.ordered import OrderedExtreme
from poolkit.cpu.pooling.pieces import Pieces
from poolkit.cpu.pooling.registers import Row


@dataclass(frozen=True)
class Descending:
    layer: Layer
    pieces: Pieces
    channels: int
    lanes: int
    loads: int
    """The vectors in a row of a block's input."""
    store_lanes: int
    stores: int

    @property
    def name(self) -> str:
        return self.layer.name("descending")

    def build(self, b: KernelBuilder) -> None:
        frame = Frame(b, self.layer, True)
        kind = _RowsFirst if isinstance(frame.reducer, OrderedExtreme) else _Block
        for n, c, stack, band, strip in b.items(
            b["planes"], b["stack_parts"], b["band_parts"], b["strip_parts"]
        ):
            (first, last), rows = tiles.share(b, "strip", strip), tiles.share(b, "band", band)
            slices = tiles.share(b, "stack", stack)
            ahead = _Lookahead(self, frame, {"n": n, "c": c, "d": slices[0], "h": rows[0], "w": first})
            for column in b.range(first, last, b["block"]):
                for d in b.range(*slices):
                    at = {"n": n, "c": c, "d": d, "w": column}
                    kind(self, frame, at, b["block"].min(last - column), *rows).run(ahead)
        frame.reducer.conclude(b)


class _Lookahead:
    """Blocks skip through a tile's memory, so meanwhile the next tile is prefetched from end to end."""

    def __init__(self, spec: Descending, frame: Frame, at: dict[str, Value]) -> None:
        b, layer, (slices, rows, _) = frame.b, spec.layer, spec.layer.axes
        assert slices.kernel and slices.stride and rows.kernel and rows.stride
        # The cells that no earlier tile has read.
        source = at | {"d": frame.slices.stop(at["d"]) - slices.stride, "h": frame.rows.start(at["h"])}
        corner = tiles.address(b, "src", 0, **source | {"w": frame.columns.start(at["w"])}) + b["src_ahead"]
        width = spec.loads * spec.lanes * rows.stride * layer.element.size
        outputs = spec.stores * spec.store_lanes
        streams = [
            ("src", corner + b["src_part"] * i, width) for i in range(min(slices.kernel, slices.stride))
        ]
        streams.append(
            ("dst", tiles.address(b, "dst", 1, **at) + b["dst_ahead"], outputs * layer.element.size)
        )
        if layer.indices:
            streams.append(
                ("idx", tiles.address(b, "idx", 2, **at) + b["idx_ahead"], outputs * layer.indices.type.size)
            )
        self.b, self.streams = b, streams
        self.done = {name: b.variable(0) for name, _, _ in streams}

    def step(self) -> None:
        for name, start, width in self.streams:
            cursor = (start + self.done[name].get()).pinned()
            for offset in range(0, width, 64):
                (cursor + offset).prefetch()
        for name, done in self.done.items():
            done.set(done + self.b[f"{name}_advance"])


class _Block:
    """So many neighbouring ``windows`` from the output ``at``, in a range of rows.

    Slices are combined first, then rows, and columns last, when the fewest are left to shuffle.
    """

    def __init__(
        self, spec: Descending, frame: Frame, at: dict[str, Value], windows: Value, first: Value, last: Value
    ) -> None:
        self.spec, self.frame, self.b, self.at, self.windows = spec, frame, frame.b, at, windows
        self.first, self.last, self.left = first, last, frame.columns.start(at["w"])
        self.top, self.bottom = frame.rows.reach(first, last)

    def run(self, ahead: _Lookahead) -> None:
        frame, type_ = self.frame, self.spec.layer.total
        for row, totals in slide(
            frame.rows, frame.reducer, (self.first, self.last), type_, self._held(), self._reduce_row
        ):
            ahead.step()
            for vector, total in enumerate(self._reduce_rest(totals)):
                self._write(vector, total, row)

    def _held(self) -> list[int]:
        """The lanes of each vector that a row is reduced to."""
        return [self.spec.lanes] * self.spec.loads

    def _reduce_row(self, row: Value) -> list[Value]:
        frame, inside, slices = self.frame, row.clamp(self.top, self.bottom - 1), []
        for cell, deep, vectors in self._load(inside):
            positions = (
                partial(frame.position, inside, self._columns(i), self.top, deep) for i in range(len(vectors))
            )
            lifted = map(
                partial(frame.reducer.lift, self.b),
                vectors,
                [self.spec.layer.total] * len(vectors),
                positions,
            )
            slices.append([frame.or_outside(frame.slices, cell, vector, 1) for vector in lifted])
        totals = (frame.reducer.fold(self.b, cells) for cells in zip(*slices, strict=True))
        return [frame.or_outside(frame.rows, row, total, frame.slices.kernel) for total in totals]

    def _reduce_rest(self, columns: list[Value]) -> Iterator[Value]:
        spec, b, frame, type_ = self.spec, self.b, self.frame, self.spec.layer.total
        if frame.columns.padded:
            padding = frame.reducer.padding(b, type_, product(frame.slices.kernel, frame.rows.kernel))
            columns = [self._inside(i).select(total, padding) for i, total in enumerate(columns)]
        size = min(b.target.vector_bytes // type_.size, spec.lanes)
        parts = [total.pick(range(i, i + size)) for total in columns for i in range(0, spec.lanes, size)]
        row = Row(frame, spec.pieces, spec.channels, size, parts.__getitem__, len(parts))
        return (row.windows(self._elements(vector)) for vector in range(spec.stores))

    def _elements(self, vector: int) -> range:
        """Of a vector of the output."""
        return range(vector * self.spec.store_lanes, (vector + 1) * self.spec.store_lanes)

    def _cells(self, vector: int) -> Value:
        """The window of each lane of a vector of the output, counted from the block's first."""
        return self.b.vector(I32, [element // self.spec.channels for element in self._elements(vector)])

    def _columns(self, vector: int) -> Value:
        """Of a vector of the input."""
        elements = range(vector * self.spec.lanes, (vector + 1) * self.spec.lanes)
        return self.b.vector(I32, [element // self.spec.channels for element in elements]) + self.left.to(I32)

    def _starts(self, vector: int) -> Value:
        """The first columns of a vector of windows."""
        return self._cells(vector) * self.b.word(self.frame.columns.stride).to(I32) + self.left.to(I32)

    def _inside(self, vector: int) -> Value:
        return self._columns(vector).within(self.frame.columns.size.to(I32))

    def _load(self, row: Value) -> Iterator[tuple[Value, Value, list[Value]]]:
        """For each slice of the windows: its number, how deep the nearest in the input lies, and its row."""
        spec, b, slices, steps, at = self.spec, self.b, self.frame.slices, self.spec.layer.slices, self.at
        assert steps.kernel and steps.stride
        element, width = spec.layer.element, spec.lanes * spec.layer.element.size
        # Not by the input's stride, which is arbitrary if it has one column.
        corner = tiles.address(b, "src", 0, n=at["n"], c=at["c"]) + self.left * (spec.channels * element.size)
        for tap in range(steps.kernel):
            cell = slices.start(at["d"]) + tap
            source = slices.source(cell) if slices.padded else cell
            line = corner.plus(source * b["src_d"], row * b["src_h"]).pinned()
            vectors = [
                element.load(line + i * width, spec.lanes, mask=self._inside(i)) for i in range(spec.loads)
            ]
            yield cell, source - slices.cells(at["d"])[0], vectors

    def _write(self, vector: int, total: Value, row: Value) -> None:
        frame = self.frame
        channels = self.spec.channels
        elements = self._elements(vector)
        cells = self._cells(vector)
        # A vector may start within a pixel, so its place is given as a number of channels.
        axis, at = "c" if channels > 1 else "w", self.at | {"h": row}
        planes = self.b.vector(
            I32, [element % channels - elements[0] * (axis == "c") for element in elements]
        )
        lanes = Lanes(
            axis, lambda: planes, lambda: cells - elements[0] * (axis == "w"), cells < self.windows.to(I32)
        )
        frame.write(
            total,
            frame.taps,
            self._divisor(vector, row),
            at | {axis: at[axis] + elements[0]},
            lanes,
            self.top,
        )

    def _divisor(self, vector: int, row: Value) -> Index:
        b, frame, columns, starts = self.b, self.frame, self.frame.columns, self._starts(vector)
        if not self.spec.layer.divisor_varies:
            return frame.taps
        low, high = (columns[f"counted_{end}"].to(I32) for end in ("low", "high"))
        width = (starts + b.word(columns.kernel).to(I32)).min(high) - starts.max(low)
        return width * b.word(product(frame.slices.counted(self.at["d"]), frame.rows.counted(row))).to(I32)


class _RowsFirst(_Block):
    """For an `OrderedExtreme`: columns are combined first, then rows, and slices last."""

    def _held(self) -> list[int]:
        assert self.spec.layer.slices.kernel
        return [self.spec.store_lanes] * (self.spec.layer.slices.kernel * self.spec.stores)

    def _reduce_row(self, row: Value) -> list[Value]:
        spec, b, frame, reducer = self.spec, self.b, self.frame, self.frame.reducer
        assert isinstance(reducer, OrderedExtreme)
        inside, totals = row.clamp(self.top, self.bottom - 1), []
        for _, deep, vectors in self._load(inside):
            if frame.columns.padded:
                vectors = [self._inside(i).select(vector, reducer.worst) for i, vector in enumerate(vectors)]
            cells = Row(frame, spec.pieces, spec.channels, spec.lanes, vectors.__getitem__, spec.loads)
            for vector in range(spec.stores):
                taps, starts = cells.taps(self._elements(vector)), self._starts(vector)
                # Padding wins only if it comes first, in a tie. It then stands for the first cell.
                numbers = [(-starts).max(0), *(b.constant(I32, tap) for tap in range(1, len(taps)))]
                lifted = [
                    reducer.lift(b, tap, spec.layer.total, partial(at.to, I32))
                    for tap, at in zip(taps, numbers, strict=True)
                ]
                totals.append(
                    reducer.moved(reducer.fold(b, lifted), frame.position(inside, starts, self.top, deep))
                )
        return totals

    def _reduce_rest(self, columns: list[Value]) -> Iterator[Value]:
        stores = self.spec.stores
        return (self.frame.reducer.fold(self.b, columns[vector::stores]) for vector in range(stores))
