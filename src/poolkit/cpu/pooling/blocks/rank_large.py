"""Modes and medians of large blocks, one at a time: by counting in a table, and by bisection."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from poolkit.core.integers import ceil_div
from poolkit.core.sizes import least
from poolkit.cpu.codegen.builder import KernelBuilder, Pointer
from poolkit.cpu.codegen.values import I32, I64, U8, U64, Type, Value
from poolkit.cpu.pooling.blocks.division import boxes
from poolkit.cpu.pooling.blocks.rank import RankKernel
from poolkit.cpu.pooling.blocks.walk import COLUMN, Row
from poolkit.cpu.reducers.results import unsigned

_COPIED_BYTES = 16
_GOLDEN_RATIO = 0x9E3779B97F4A7C15


@dataclass(frozen=True)
class RankOneByOne(RankKernel):
    """Scratch holds the cells of one block, and after them the table of a mode."""

    @property
    def _entry_bytes(self) -> int:
        """An entry of the table is a count in its first half, and a key in its second."""
        return max(2 * self.rank.type.size, 8)

    def parameters(self, taps: int) -> dict[str, int]:
        """A table that is at most half full has short searches."""
        keys = ceil_div(taps, self.lanes) * self.lanes * self.rank.type.size
        return {"table": keys, "bits": least((taps - 1).bit_length(), self.rank.type.bits) + 1}

    def scratch_bytes(self, taps: int) -> int:
        sizes = self.parameters(taps)
        return sizes["table"] + (self._entry_bytes << sizes["bits"]) * (self.rank.op == "mode")

    def build(self, b: KernelBuilder) -> None:
        size = self.rank.type.size
        for box in boxes(b, self.shape, self.rank.results):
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
                            is_cell.select(self.rank.key(stored), self.rank.type.highest)
                        )
                    result = self._median(b, count) if self.rank.op == "median" else self._mode(b, count)
                    block.target.store([self.rank.or_mark(b, result, count)])

    def _copied(self, b: KernelBuilder, block: Row) -> Value:
        """`gathered` for rows whose cells are adjacent and all valid."""
        count, width, size = b.variable(0), b.word(block.taps[-1]), self.rank.type.size
        lanes = max(_COPIED_BYTES // size, 4)
        for line in block.source.cells(block.taps[:-1]):
            for at, each in b.cover(width, lanes):
                stored, _ = self.read(b, line.moved(COLUMN, at).load(each, COLUMN))
                (b.scratch + (count + at) * size).store(stored)
            count.set(count + width)
        return count.get()

    def _vectors(self, b: KernelBuilder, count: Value) -> Iterator[tuple[Value, Value]]:
        type_ = self.rank.type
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
        type_ = self.rank.type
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
        return self.rank.median(b, key, high, has_top.select(type_.highest, high))

    def _lowest(self, b: KernelBuilder, count: Value, counts: Callable[[Value], Value]) -> Value:
        type_ = self.rank.type
        lowest = b.variable(b.constant(type_, type_.highest, self.lanes))
        for _, keys in self._vectors(b, count):
            lowest.set(counts(keys).select(keys, type_.highest).min(lowest.get()))
        name = f"vector.reduce.{'s' if type_.kind == 'i' else 'u'}min.{type_.mangle(self.lanes)}"
        return b.builtin(name, type_, 1, lowest.get())

    def _mode(self, b: KernelBuilder, count: Value) -> Value:
        """From the last cell to the first, so that of equal counts the first cell's is complete last."""
        type_ = self.rank.type
        table = b.scratch + b["table"]
        best = b.variable(b.constant(type_, 0))
        most = b.variable(b.constant(I32, 0))
        table.fill(b.constant(U8, 0), b.word(self._entry_bytes) << b["bits"])
        for at in b.range(0, count):
            key = (b.scratch + (count - 1 - at) * type_.size).load(type_)
            entry = table + self._slot(b, table, key) * self._entry_bytes
            seen = entry.load(I32) + 1
            entry.store(seen)
            (entry + self._entry_bytes // 2).store(key)
            best.set((seen >= most.get()).select(key, best.get()))
            most.set(seen.max(most.get()))
        return self.rank.mode(b, best.get())

    def _slot(self, b: KernelBuilder, table: Pointer, key: Value) -> Value:
        if key.type.size == 1:
            return unsigned(key).to(I64)
        slot = b.variable((key.to(U64) * _GOLDEN_RATIO >> (64 - b["bits"]).to(U64)).to(I64))
        with b.loop() as end:
            entry = table + slot * self._entry_bytes
            difference = unsigned((entry + self._entry_bytes // 2).load(key.type) ^ key)
            # As one test, since which of the two ends a search is hard to predict.
            b.leave(end, entry.load(I32).to(U64).min(difference.to(U64)).eq(0))
            slot.set(slot + 1 & (b.word(1) << b["bits"]) - 1)
        return slot.get()
