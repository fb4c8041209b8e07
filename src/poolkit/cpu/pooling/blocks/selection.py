"""The schedules of modes and medians.

| Cells in a block | Way |
|---|---|
| Up to 27 | A vector of blocks is sorted in registers. |
| Up to 255 | A vector of blocks is sorted in scratch. |
| More | One block at a time: a median by bisection of its keys, and a mode by counting them in a table. |
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from poolkit.core.integers import ceil_div
from poolkit.cpu.codegen.builder import Index, KernelBuilder, Pointer
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.codegen.values import I32, I64, U64, Type, Value
from poolkit.cpu.pooling.blocks import tallies
from poolkit.cpu.pooling.blocks.boxes import CHANNEL, COLUMN, Box, Row, Shape, View, apart
from poolkit.cpu.pooling.blocks.choices import Choice, network
from poolkit.cpu.pooling.blocks.division import Division, boxes, cost_of, problem_grid
from poolkit.cpu.pooling.blocks.tallies import unsigned
from poolkit.cpu.runtime.job import Plan
from poolkit.ops.pooling.problem import Pooling

_MOST_UNROLLED_SIDE = 5
_MOST_SORTED = 255
_COPIED_BYTES = 16
_GOLDEN_RATIO = 0x9E3779B97F4A7C15


@dataclass(frozen=True)
class Selection:
    shape: Shape
    choice: Choice
    lanes: int

    @property
    def name(self) -> str:
        return f"{self.choice.name}_{self.shape}_{type(self).__name__.lower()}"

    def boxes(self, b: KernelBuilder) -> Iterator[Box]:
        return boxes(b, self.shape, self.choice.cells.types, self.choice.results.output.stored)

    def or_empty(self, b: KernelBuilder, result: Value, count: Value) -> Value:
        return self.choice.results.or_empty(b, result, count) if self.choice.cells.skips else result

    def gathered(self, b: KernelBuilder, row: Row, keys: Pointer, step: int) -> Value:
        """Copy the valid cells of one block ``step`` bytes apart, and count them."""
        count = b.variable(0)
        for cell in row.source.cells(row.taps):
            stored, valid = self.choice.cells.read(b, cell.load())
            (keys + count * step).store(stored)
            count.set(count + (1 if valid is None else valid.to(I64)))
        return count.get()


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
                        results = self._chosen(b, keys, b.scratch.load(self._counter, self.lanes))
                        keys.store(results)
                        for number in b.range(0, filled.get()):
                            result = (keys + number * results.type.size).load(results.type)
                            b.pointer((targets + number * 8).load(I64)).store(result)
                        filled.set(0)

    @property
    def _vector(self) -> int:
        return self.lanes * self.choice.type.size

    @property
    def _counter(self) -> Type:
        return Type("u", self.choice.type.bits)

    def scratch_bytes(self, taps: int) -> int:
        return self._vector * (taps + 9) + 8 * self.lanes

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
            distance, wanted = (
                is_first.select(mask, (b.word(1) << bits - inner) - mask),
                is_first.select(0, mask),
            )
            first = b.variable(wanted)
            with b.when(first + distance < count), b.loop() as end:
                yield first.get(), first + distance
                first.set(((first | mask) + 1 & ~mask) | wanted)
                b.leave(end, first + distance >= count)


@dataclass(frozen=True)
class Searching(Selection):
    """Scratch holds the cells of one block, and after them the table of a mode."""

    def build(self, b: KernelBuilder) -> None:
        size = self.choice.type.size
        for box in self.boxes(b):
            for row in box.rows():
                for block in box.singles(row, b.word(0)):
                    count = (
                        self._copied(b, block)
                        if self.shape.channels
                        else self.gathered(b, block, b.scratch, size)
                    )
                    for at, stored in self._vectors(b, count):
                        is_cell = b.iota(self.lanes) < (count - at).min(self.lanes).to(I32)
                        (b.scratch + at * size).store(
                            is_cell.select(self.choice.key(stored), self.choice.type.highest)
                        )
                    result = self._median(b, count) if self.choice.op == "median" else self._mode(b, count)
                    block.target.store([self.or_empty(b, result, count)])

    def _copied(self, b: KernelBuilder, block: Row) -> Value:
        """`gathered` for rows whose cells are adjacent and all valid."""
        count, width, size = b.variable(0), b.word(block.taps[-1]), self.choice.type.size
        lanes = max(_COPIED_BYTES // size, 4)
        for line in block.source.cells(block.taps[:-1]):
            for at, each in b.cover(width, lanes):
                stored, _ = self.choice.cells.read(b, line.moved(COLUMN, at).load(each, COLUMN))
                (b.scratch + (count + at) * size).store(stored)
            count.set(count + width)
        return count.get()

    def _vectors(self, b: KernelBuilder, count: Value) -> Iterator[tuple[Value, Value]]:
        type_ = self.choice.type
        return (
            (at, (b.scratch + at * type_.size).load(type_, self.lanes))
            for at in b.range(0, count, self.lanes)
        )

    def _under(self, b: KernelBuilder, count: Value, bound: Value) -> Value:
        """How many keys are under a bound."""
        total = b.variable(0)
        for _, keys in self._vectors(b, count):
            total.set(total + b.intrinsic("ctpop", (keys < bound).view(Type("u", self.lanes))).to(I64))
        return total.get()

    def _median(self, b: KernelBuilder, count: Value) -> Value:
        """The key at some place is the first from any bound that has so many under it, or from the
        highest that has fewer.
        """
        type_ = self.choice.type
        low = b.variable(b.constant(type_, type_.lowest))
        bit, place = b.variable(b.constant(type_, 1 << type_.bits - 1)), (count - 1) >> 1
        with b.loop() as end:
            under = self._under(b, count, low ^ bit.get())
            low.set((under <= place).select(low ^ bit.get(), low.get()))
            bit.set((unsigned(bit.get()) >> 1).to(type_))
            b.leave(end, under.eq(place) | bit.eq(0))
        key = self._lowest(b, count, lambda keys: keys >= low.get())
        following = self._lowest(b, count, lambda keys: keys > key)
        high = (self._under(b, count, following) <= count >> 1).select(following, key)
        has_top = self._under(b, count, b.constant(type_, type_.highest)) < count
        return self.choice.median(b, key, high, has_top.select(type_.highest, high))

    def _lowest(self, b: KernelBuilder, count: Value, counts: Callable[[Value], Value]) -> Value:
        type_ = self.choice.type
        lowest = b.variable(b.constant(type_, type_.highest, self.lanes))
        for _, keys in self._vectors(b, count):
            lowest.set(counts(keys).select(keys, type_.highest).min(lowest.get()))
        name = f"vector.reduce.{'s' if type_.kind == 'i' else 'u'}min.{type_.mangle(self.lanes)}"
        return b.builtin(name, type_, 1, lowest.get())

    def _mode(self, b: KernelBuilder, count: Value) -> Value:
        """An entry of the table is a count and its key."""
        type_, table = self.choice.type, b.scratch + b["table"]
        best, most = b.variable(b.constant(type_, 0)), b.variable(b.constant(I64, 0))
        table.fill(b.constant(Type("u", 8), 0), b.word(16) << b["bits"])
        for at in b.range(0, count):
            key = (b.scratch + at * type_.size).load(type_)
            entry = table + self._slot(b, table, key) * 16
            seen = entry.load(I64) + 1
            entry.store(seen)
            (entry + 8).store(key)
            best.set(
                ((seen > most.get()) | (seen.eq(most.get()) & (key < best.get()))).select(key, best.get())
            )
            most.set(seen.max(most.get()))
        return self.choice.mode(b, best.get())

    def _slot(self, b: KernelBuilder, table: Pointer, key: Value) -> Value:
        if key.type.size == 1:
            return unsigned(key).to(I64)
        slot = b.variable((key.to(U64) * _GOLDEN_RATIO >> (64 - b["bits"]).to(U64)).to(I64))
        with b.loop() as end:
            # As one test, since which of the two ends a search is hard to predict.
            entry = table + slot * 16
            b.leave(
                end, entry.load(I64).to(U64).min(unsigned((entry + 8).load(key.type) ^ key).to(U64)).eq(0)
            )
            slot.set(slot + 1 & (b.word(1) << b["bits"]) - 1)
        return slot.get()


def plan(problem: Pooling, target: Target) -> Plan:
    grid, choice, size = problem_grid(problem), Choice.of(problem), problem.src.dtype.itemsize
    shape = Shape.of(grid, problem.inputs + problem.outputs, _MOST_UNROLLED_SIDE)
    taps, lanes = (
        math.prod(min(course.kernel, course.size) for course in grid.courses),
        target.vector_bytes // size,
    )
    parameters, scratch = tallies.parameters(problem) | {"taps": taps, "bits": (taps - 1).bit_length()}, 0
    variant: Registers | Sorting | Searching
    if shape.is_unrolled:
        variant = Registers(shape, choice, shape.lanes(grid, lanes))
    elif taps <= _MOST_SORTED:
        variant = Sorting(shape := shape.at_run_time(), choice, lanes)
        scratch = variant.scratch_bytes(taps)
    else:
        copies = shape.channels == 1 and not choice.cells.skips
        shape = (
            replace(shape, outer=(None,) * len(shape.outer), width=None) if copies else shape.at_run_time()
        )
        variant = Searching(shape, choice, lanes)
        # A table that is at most half full has short searches.
        parameters |= {
            "table": ceil_div(taps, lanes) * lanes * size,
            "bits": min((taps - 1).bit_length(), 8 * size) + 1,
        }
        scratch = parameters["table"] + (16 << parameters["bits"]) * (choice.op == "mode")
    division = Division.of(grid, shape, variant.lanes if shape.is_unrolled else 1, size)
    cost = cost_of(problem) * (2 if shape.is_unrolled else 16)
    return Plan(variant, parameters | division.parameters(), division.boxes, cost, scratch)
