"""Modes and medians of small blocks, with a block to each lane of a vector."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from poolkit.cpu.codegen.builder import Index, KernelBuilder, Pointer
from poolkit.cpu.codegen.values import I64, Type, Value
from poolkit.cpu.pooling.blocks.division import boxes
from poolkit.cpu.pooling.blocks.walk import CHANNEL, COLUMN, Box, Row, Shape, View, apart, cells_of
from poolkit.cpu.reducers.rank import Rank
from poolkit.cpu.reducers.state import State

#: A mode counts the equals of so many cells in one sweep over the later ones.
_COUNTED_TOGETHER = 4


@dataclass(frozen=True)
class RankKernel(ABC):
    shape: Shape
    rank: Rank
    lanes: int
    order: tuple[int, ...]
    """The axes of a block, outermost first, in the order that settles a mode's ties."""

    @property
    def name(self) -> str:
        return f"{self.rank.name}_{self.shape}_rank"

    @abstractmethod
    def build(self, b: KernelBuilder) -> None: ...

    def scratch_bytes(self, taps: int) -> int:
        return 0

    def parameters(self, taps: int) -> dict[str, int]:
        return {}

    def read(self, b: KernelBuilder, loaded: Sequence[Value]) -> tuple[Value, Value | None]:
        """The stored values, and which are valid unless all are."""
        cells = cells_of(self.rank.results.element, loaded)
        return cells.stored, self.rank.holes.valid(b, cells) if self.rank.holes else None

    def gathered(self, b: KernelBuilder, row: Row, keys: Pointer, step: int) -> Value:
        """Copy the valid cells of one block ``step`` bytes apart, and count them."""
        count = b.variable(0)
        for cell in row.source.cells(row.taps, self.order):
            stored, valid = self.read(b, cell.load())
            (keys + count * step).store(stored)
            count.set(count + (1 if valid is None else valid.to(I64)))
        return count.get()


@dataclass(frozen=True)
class RankInRegisters(RankKernel):
    def build(self, b: KernelBuilder) -> None:
        for box in boxes(b, self.shape, self.rank.results):
            for row, is_vector in box.vectors(self.lanes):
                if is_vector and self.shape.channels:
                    self._along_row(box, row)
                    continue
                lanes = self.lanes if is_vector else 1
                cells = _clamped(row.source, row.taps, self.shape.sides[:CHANNEL])
                row.target.store([self._chosen(b, [(cell.load(lanes), exists) for cell, exists in cells])])

    def _along_row(self, box: Box, row: Row) -> None:
        width, channels = self.shape.row
        lanes = self.lanes
        along = self.shape.along
        blocks: list[list[tuple[Sequence[Value], Value | None]]] = [[] for _ in range(channels)]
        for line, exists in _clamped(row.source, row.taps[:-1], self.shape.sides[:COLUMN]):
            parts = [State(line.moved(along, i * lanes).load(lanes, along)) for i in range(width * channels)]
            for column in apart(parts, width, channels):
                for cells, loaded in zip(blocks, column, strict=True):
                    cells.append((loaded, exists))
        for number, cells in enumerate(blocks):
            row.target.moved(along, number * lanes).store([self._chosen(box.b, cells)], along)

    def _chosen(self, b: KernelBuilder, cells: Sequence[tuple[Sequence[Value], Value | None]]) -> Value:
        """The cells come in the order of memory."""
        places = [*itertools.product(*(range(side or 0) for side in self.shape.sides[:CHANNEL]))]
        keys = []
        flags = []
        for number in sorted(range(len(cells)), key=lambda i: [places[i][axis] for axis in self.order]):
            loaded, exists = cells[number]
            stored, valid = self.read(b, loaded)
            keys.append(self.rank.key(stored))
            flags.append(exists if valid is None else valid if exists is None else valid & exists)
        return self.rank.of_keys(b, keys, flags)


def _clamped(
    view: View, taps: Sequence[Index], sides: Sequence[int | None]
) -> list[tuple[View, Value | None]]:
    """Each cell of a whole block, and whether a short one has it. If not, another stands in for it."""
    cells: list[tuple[View, Value | None]] = [(view, None)]
    for axis, (count, side) in enumerate(zip(taps, sides, strict=True)):
        cells = [_stepped(*cell, axis, at, count) for cell in cells for at in range(side or 0)]
    return cells


def _stepped(view: View, exists: Value | None, axis: int, at: int, count: Index) -> tuple[View, Value | None]:
    if isinstance(count, int) or at == 0:
        return view.moved(axis, at), exists
    return view.moved(axis, (count - 1).min(at)), count > at if exists is None else exists & (count > at)


@dataclass(frozen=True)
class RankInScratch(RankKernel):
    """Scratch holds a vector of counts, then the addresses of the results, then a vector for each cell."""

    def build(self, b: KernelBuilder) -> None:
        targets = b.scratch + self._vector
        keys = targets + 8 * self.lanes
        filled = b.variable(0)
        for box in boxes(b, self.shape, self.rank.results):
            left = b.variable(box.column.out * box.channels)
            for extent in box.extents[:COLUMN]:
                left.set(left * extent.out)
            for row in box.rows():
                for block in box.singles(row, b.word(0)):
                    lane = filled * self.rank.type.size
                    count = self.gathered(b, block, keys + lane, self._vector)
                    (b.scratch + lane).store(count.to(self.rank.type))
                    (targets + filled * 8).store(_address(block.target.streams[0].pointer))
                    filled.set(filled + 1)
                    left.set(left - 1)
                    with b.when(filled.eq(self.lanes) | left.eq(0)):
                        self._flush(b, keys, targets, filled.get())
                        filled.set(0)

    @property
    def _vector(self) -> int:
        return self.lanes * self.rank.type.size

    def scratch_bytes(self, taps: int) -> int:
        """The results of a vector, of up to 8 bytes each, take the place of its cells."""
        return self._vector * (1 + taps + _COUNTED_TOGETHER) + 2 * 8 * self.lanes

    def parameters(self, taps: int) -> dict[str, int]:
        return {"taps": taps, "bits": (taps - 1).bit_length()}

    def _flush(self, b: KernelBuilder, keys: Pointer, targets: Pointer, filled: Value) -> None:
        rank = self.rank
        count = b.scratch.load(Type("u", rank.type.bits), self.lanes)
        for at in b.range(0, b["taps"]):
            key = (at.to(count.type) < count).select(rank.key(self._key(keys, at)), rank.type.highest)
            (keys + at * self._vector).store(key)
        results = rank.or_mark(b, (self._mode if rank.op == "mode" else self._median)(b, keys, count), count)
        keys.store(results)
        for number in b.range(0, filled):
            result = (keys + number * results.type.size).load(results.type)
            b.pointer((targets + number * 8).load(I64)).store(result)

    def _key(self, keys: Pointer, at: Value) -> Value:
        return (keys + at * self._vector).load(self.rank.type, self.lanes)

    def _median(self, b: KernelBuilder, keys: Pointer, count: Value) -> Value:
        for first, second in _comparisons(b, b["taps"]):
            x, y = self._key(keys, first), self._key(keys, second)
            (keys + first * self._vector).store(x.min(y))
            (keys + second * self._vector).store(x.max(y))
        in_order = ((at, self._key(keys, at)) for at in b.range(0, b["taps"]))
        return self.rank.median_of_sorted(b, in_order, count, self.lanes)

    def _mode(self, b: KernelBuilder, keys: Pointer, count: Value) -> Value:
        """Each cell counts its equals from its group on, so the first of a value has its whole count."""
        zero = b.constant(count.type, 0, self.lanes)
        best = b.variable(self._key(keys, b.word(0)))
        most = b.variable(zero)
        for first in b.range(0, b["taps"], _COUNTED_TOGETHER):
            group = [(self._key(keys, first + i), b.variable(zero)) for i in range(_COUNTED_TOGETHER)]
            for at in b.range(first, b["taps"]):
                other = self._key(keys, at)
                is_valid = at.to(count.type) < count
                for key, equals in group:
                    equals.set(equals + (key.eq(other) & is_valid).to(count.type))
            # A key past the last cell may be anything, but it cannot beat the first cell that it equals.
            for key, equals in group:
                best.set((equals > most.get()).select(key, best.get()))
                most.set(most.max(equals.get()))
        return self.rank.mode(b, best.get())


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
