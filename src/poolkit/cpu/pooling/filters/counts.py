"""Counts of the numbered cells of a moving window, which give its median or its mode."""

from collections.abc import Iterator

from poolkit.cpu.codegen.builder import KernelBuilder
from poolkit.cpu.codegen.values import BOOL, I32, I64, Value
from poolkit.cpu.pooling.filters.sorting import Words
from poolkit.cpu.reducers.rank import Rank

#: The words of a block.
_BLOCK = 64


class Middle:
    """No two cells have one number, so a bit stands for each.

    A cursor stays at the word of the last median, and knows how many cells lie under it. On a line it could
    have far to go for little other work, so there it skips blocks, whose cells are counted too.
    """

    def __init__(self, b: KernelBuilder, rank: Rank, keys: Words, count: Value, is_line: bool) -> None:
        self._b = b
        self._rank = rank
        self._keys = keys
        self._is_line = is_line
        self._bits = Words.at(b, "counts", I64)
        self._blocks = Words.at(b, "totals", I32)
        self._bits.clear((b["missing"] >> 6) + 1)
        self._blocks.clear((b["missing"] >> 6) // _BLOCK + 1)
        self._cursor, self._under, self._valid, self._not_nan = (b.variable(0) for _ in range(4))
        first_nan = b.variable(count)
        if rank.results.element.is_float:
            with b.loop() as end:
                b.leave(end, first_nan.eq(0))
                b.leave(end, keys[first_nan - 1].ne(rank.type.highest))
                first_nan.set(first_nan - 1)
        self._first_nan = first_nan.get()

    def count(self, number: Value, change: int) -> None:
        self._bits[number >> 6] ^= self._b.word(1) << (number & 63)
        if self._is_line:
            self._blocks[(number >> 6) // _BLOCK] += change
        bounds = self._cursor << 6, self._b["missing"], self._first_nan
        for total, bound in zip((self._under, self._valid, self._not_nan), bounds, strict=True):
            total.set(total + (number - bound >> 63) * -change)

    def _move(self, place: Value, way: int) -> None:
        """Take the cursor down, or up, until the cell that has so many under it is not that way."""
        b, cursor, under = self._b, self._cursor, self._under
        with b.loop() as end:
            if way < 0:
                b.leave(end, under <= place)
            word = cursor + min(way, 0)
            words = b.word(1)
            cells = b.intrinsic("ctpop", self._bits[word])
            if way > 0:
                b.leave(end, under + cells > place)
            if self._is_line:
                block = self._blocks[word // _BLOCK].to(I64)
                skips = (cursor % _BLOCK).eq(0) & (
                    under + block <= place if way > 0 else under - block > place
                )
                words, cells = skips.select(_BLOCK, words), skips.select(block, cells)
            cursor.set(cursor + words * way)
            under.set(under + cells * way)

    def _key(self, place: Value) -> Value:
        b = self._b
        self._move(place, -1)
        self._move(place, 1)
        word = self._bits[self._cursor]
        left = place - self._under
        if "+bmi2" in b.target.features:
            alone = b.builtin("x86.bmi.pdep.64", I64, 1, b.word(1) << left, word)
            return self._keys[(self._cursor << 6) + b.intrinsic("cttz", alone, b.constant(BOOL, 1))]
        bit = b.word(0)
        for half in (32, 16, 8, 4, 2, 1):
            bit += (b.intrinsic("ctpop", word << (64 - half) - bit) <= left).to(I64) * half
        return self._keys[(self._cursor << 6) + bit]

    def result(self, _: Iterator[Value]) -> Value:
        b, valid = self._b, self._valid.get()
        low, high = (b.variable(b.constant(self._rank.type, 0)) for _ in range(2))
        with b.when(valid > 0):
            low.set(self._key((valid - 1) >> 1))
            high.set(low.get())
            with b.when((valid & 1).eq(0)):
                high.set(self._key(valid >> 1))
        last = (self._not_nan < valid).select(self._rank.type.highest, high.get())
        return self._rank.or_mark(b, self._rank.median(b, low.get(), high.get(), last), valid)


class MostFrequent:
    """Equal cells have one number. Level ``n`` knows the numbers that have at least ``n`` cells.

    Its low half is how many they are, and its high half their sum, which names the number if it is alone.
    """

    def __init__(self, b: KernelBuilder, rank: Rank, keys: Words, *_: object) -> None:
        self._b = b
        self._rank = rank
        self._keys = keys
        self._counts = Words.at(b, "counts", I32)
        self._levels = Words.at(b, "totals", I64)
        self._counts.clear(b["missing"] + 1)
        self._levels.clear(b["taps"] + 1)
        self._top, self._valid, self._winner = (b.variable(0) for _ in range(3))
        self._has_changed = b.variable(b.constant(BOOL, 0))

    def count(self, number: Value, change: int) -> None:
        top = self._top
        with self._b.when(number < self._b["missing"]):
            before = self._counts[number].to(I64)
            level = before + max(change, 0)
            self._counts[number] = before + change
            self._levels[level] += ((number << 32) + 1) * change
            self._valid.set(self._valid + change)
            self._has_changed.set(self._has_changed | (level >= top))
            top.set(top.max(level) if change > 0 else top - self._levels[top].eq(0).to(I64))

    def result(self, in_order: Iterator[Value]) -> Value:
        """A tie takes a search for the first of the leaders, unless none of their cells has changed."""
        b = self._b
        with b.when(self._has_changed.get()):
            self._has_changed.set(0)
            level = self._levels[self._top]
            self._winner.set(level >> 32)
            with b.when(level.to(I32) > 1), b.loop() as end:
                for number in in_order:
                    self._winner.set(number)
                    b.leave(end, self._counts[number].eq(self._top.to(I32)))
        return self._rank.or_mark(b, self._rank.mode(b, self._keys[self._winner]), self._valid.get())
