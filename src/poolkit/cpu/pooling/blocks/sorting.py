"""Modes and medians of small blocks, a vector of them at a time, by a sorting network."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from poolkit.cpu.codegen.builder import Index, KernelBuilder, Pointer
from poolkit.cpu.codegen.values import I64, Type, Value
from poolkit.cpu.pooling.blocks.boxes import CHANNEL, COLUMN, Box, Row, View, apart
from poolkit.cpu.pooling.blocks.choices import network
from poolkit.cpu.pooling.blocks.selection import Selection


@dataclass(frozen=True)
class Registers(Selection):
    def build(self, b: KernelBuilder) -> None:
        for box in self.boxes(b):
            for row, is_vector in box.vectors(self.lanes):
                if is_vector and self.shape.channels:
                    self._along_row(box, row)
                else:
                    lanes = self.lanes if is_vector else 1
                    cells = _clamped(row.source, row.taps, [e.kernel for e in box.extents[:CHANNEL]])
                    row.target.store(
                        [self._chosen(b, [(cell.load(lanes), exists) for cell, exists in cells])]
                    )

    def _along_row(self, box: Box, row: Row) -> None:
        (width, channels), lanes, along = self.shape.row, self.lanes, self.shape.along
        blocks: list[list[tuple[Sequence[Value], Value | None]]] = [[] for _ in range(channels)]
        for line, exists in _clamped(row.source, row.taps[:-1], [e.kernel for e in box.extents[:COLUMN]]):
            parts = [
                line.moved(along, number * lanes).load(lanes, along) for number in range(width * channels)
            ]
            for column in apart(parts, width, channels):
                for cells, loaded in zip(blocks, column, strict=True):
                    cells.append((loaded, exists))
        for number, cells in enumerate(blocks):
            row.target.moved(along, number * lanes).store([self._chosen(box.b, cells)], along)

    def _chosen(self, b: KernelBuilder, cells: Sequence[tuple[Sequence[Value], Value | None]]) -> Value:
        choice, keys, counts = self.choice, [], []
        for loaded, exists in cells:
            stored, valid = choice.cells.read(b, loaded)
            valid = exists if valid is None else valid if exists is None else valid & exists
            keys.append(
                choice.key(stored) if valid is None else valid.select(choice.key(stored), choice.type.highest)
            )
            counts += [] if valid is None else [valid.to(choice.type)]
        for i, j in network(len(keys)):
            keys[i], keys[j] = keys[i].min(keys[j]), keys[i].max(keys[j])
        if not counts:
            return choice.of_all(b, keys)
        count = sum(counts, b.constant(choice.type, len(keys) - len(counts)))
        return self.or_empty(
            b, choice.of_sorted(b, enumerate(keys), count, choice.type, keys[0].lanes), count
        )


def _clamped(view: View, taps: Sequence[Index], sides: Sequence[Index]) -> list[tuple[View, Value | None]]:
    """Each cell of a whole block, and whether a short one has it. If not, another stands in for it."""
    cells: list[tuple[View, Value | None]] = [(view, None)]
    for axis, (count, side) in enumerate(zip(taps, sides, strict=True)):
        assert isinstance(side, int)
        cells = [_stepped(*cell, axis, at, count) for cell in cells for at in range(side)]
    return cells


def _stepped(view: View, exists: Value | None, axis: int, at: int, count: Index) -> tuple[View, Value | None]:
    if isinstance(count, int) or at == 0:
        return view.moved(axis, at), exists
    return view.moved(axis, (count - 1).min(at)), count > at if exists is None else exists & (count > at)


@dataclass(frozen=True)
class Sorting(Selection):
    """Scratch holds a vector of counts, then the addresses of the results, then a vector for each cell."""

    def build(self, b: KernelBuilder) -> None:
        targets, filled = b.scratch + self._vector, b.variable(0)
        keys = targets + 8 * self.lanes
        for box in self.boxes(b):
            blocks = box.column.out * box.channels
            for extent in box.extents[:COLUMN]:
                blocks *= extent.out
            left = b.variable(blocks)
            for row in box.rows():
                for block in box.singles(row, b.word(0)):
                    lane = filled * self.choice.type.size
                    (b.scratch + lane).store(
                        self.gathered(b, block, keys + lane, self._vector).to(self.choice.type)
                    )
                    (targets + filled * 8).store(_address(block.target.streams[0].pointer))
                    filled.set(filled + 1)
                    left.set(left - 1)
                    with b.when(filled.eq(self.lanes) | left.eq(0)):
                        self._flush(b, keys, targets, filled.get())
                        filled.set(0)

    @property
    def _vector(self) -> int:
        return self.lanes * self.choice.type.size

    @property
    def _counter(self) -> Type:
        return Type("u", self.choice.type.bits)

    def scratch_bytes(self, taps: int) -> int:
        """The results of a vector, of up to 8 bytes each, take the place of its cells."""
        return self._vector * (1 + taps) + 2 * 8 * self.lanes

    def parameters(self, taps: int) -> dict[str, int]:
        return {"taps": taps, "bits": (taps - 1).bit_length()}

    def _flush(self, b: KernelBuilder, keys: Pointer, targets: Pointer, filled: Value) -> None:
        results = self._chosen(b, keys, b.scratch.load(self._counter, self.lanes))
        keys.store(results)
        for number in b.range(0, filled):
            result = (keys + number * results.type.size).load(results.type)
            b.pointer((targets + number * 8).load(I64)).store(result)

    def _chosen(self, b: KernelBuilder, keys: Pointer, count: Value) -> Value:
        choice, taps = self.choice, b["taps"]

        def cells() -> Iterator[tuple[Value, Value]]:
            return ((at, (keys + at * self._vector).load(choice.type, self.lanes)) for at in b.range(0, taps))

        for at, stored in cells():
            key = (at.to(count.type) < count).select(choice.key(stored), choice.type.highest)
            (keys + at * self._vector).store(key)
        for first, second in _comparisons(b, taps):
            low, high = keys + first * self._vector, keys + second * self._vector
            x, y = low.load(choice.type, self.lanes), high.load(choice.type, self.lanes)
            low.store(x.min(y))
            high.store(x.max(y))
        return self.or_empty(b, choice.of_sorted(b, cells(), count, count.type, self.lanes), count)


def _address(pointer: Pointer) -> Value:
    return Value(pointer.code, pointer.code.compute(f"ptrtoint ptr {pointer.name} to i64"), I64)


def _comparisons(b: KernelBuilder, count: Value) -> Iterator[tuple[Value, Value]]:
    """`network` for a count that is known at run time."""
    bits = b["bits"]
    for outer in b.range(0, bits):
        mask = b.word(1) << bits - 1 - outer
        for inner in b.range(0, outer + 1):
            is_first = inner.eq(0)
            distance = is_first.select(mask, (b.word(1) << bits - inner) - mask)
            wanted = is_first.select(0, mask)
            first = b.variable(wanted)
            with b.when(first + distance < count), b.loop() as end:
                yield first.get(), first + distance
                first.set(((first | mask) + 1 & ~mask) | wanted)
                b.leave(end, first + distance >= count)
