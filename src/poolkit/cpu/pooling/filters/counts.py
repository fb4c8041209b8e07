"""Counts of the numbered cells of a moving window, which give its median or its mode."""

from collections.abc import Iterator
from dataclasses import dataclass

from poolkit.cpu.codegen.builder import Index, KernelBuilder, Pointer
from poolkit.cpu.codegen.values import BOOL, I32, I64, U8, U16, Type, Value
from poolkit.cpu.reducers.rank import Rank

_FAN = 32
#: The numbers that a `Middle` finds its way among without a loop.
BLOCK = _FAN * _FAN


@dataclass(frozen=True)
class Words:
    """An array in generated code."""

    start: Pointer
    type: Type

    def __getitem__(self, index: Index) -> Value:
        return (self.start + index * self.type.size).load(self.type)

    def __setitem__(self, index: Index, value: Value) -> None:
        (self.start + index * self.type.size).store(value.to(self.type))

    def clear(self, count: Value) -> None:
        self.start.fill(count.code.constant(U8, 0), count * self.type.size)


def from_lane(b: KernelBuilder, first: Value, type_: Type, lanes: int) -> Value:
    """Ones in the lanes from ``first`` on, which may be none, and zeros before them."""
    return (b.table(type_, [0] * lanes + [1] * lanes) + (lanes - first) * type_.size).load(type_, lanes)


def lanes_up_to(b: KernelBuilder, counts: Value, bound: Value) -> Value:
    """How many lanes are at most ``bound``."""
    parts = (
        counts.pick(range(first, first + _FAN)) <= bound.to(counts.type)
        for first in range(0, counts.lanes, _FAN)
    )
    return sum((b.intrinsic("ctpop", part.view(Type("u", _FAN))).to(I64) for part in parts), b.word(0))


class Middle:
    """No two cells have one number. Numbers come in leaves, and leaves in blocks.

    Each lane of a leaf or a block counts its cells up to that lane. A cursor stays at the block of the last
    median, and knows how many cells lie under it.
    """

    def __init__(self, b: KernelBuilder, rank: Rank, keys: Words, count: Value) -> None:
        self._b = b
        self._rank = rank
        self._keys = keys
        self._leaves = Words(b.scratch + b["counts"], U8)
        self._blocks = Words(b.scratch + b["totals"], U16)
        self._leaves.clear(b["missing"])
        self._blocks.clear(b["missing"] // _FAN)
        self._cursor, self._under, self._valid, self._not_nan = (b.variable(0) for _ in range(4))
        first_nan = b.variable(count)
        if rank.results.element.is_float:
            with b.loop() as end:
                b.leave(end, first_nan.eq(0))
                b.leave(end, keys[first_nan - 1].ne(rank.type.highest))
                first_nan.set(first_nan - 1)
        self._first_nan = first_nan.get()

    def count(self, number: Value, change: int) -> None:
        b = self._b
        for words, index in ((self._leaves, number), (self._blocks, number >> 5)):
            lanes = words.start + (index & -_FAN) * words.type.size
            lanes.accumulate(from_lane(b, index & _FAN - 1, words.type, _FAN) * change)
        bounds = self._cursor * BLOCK, b["missing"], self._first_nan
        for total, bound in zip((self._under, self._valid, self._not_nan), bounds, strict=True):
            total.set(total + (number < bound).to(I64) * change)

    def _key(self, place: Value) -> Value:
        """That of the cell which has so many under it."""
        b, cursor, under = self._b, self._cursor, self._under
        with b.loop() as end:
            b.leave(end, under <= place)
            cursor.set(cursor - 1)
            under.set(under - self._blocks[cursor * _FAN + (_FAN - 1)].to(I64))
        with b.loop() as end:
            through = under + self._blocks[cursor * _FAN + (_FAN - 1)].to(I64)
            b.leave(end, through > place)
            cursor.set(cursor + 1)
            under.set(through)
        index, left = cursor.get(), place - under
        for words in (self._blocks, self._leaves):
            lane = lanes_up_to(
                b, (words.start + index * (_FAN * words.type.size)).load(words.type, _FAN), left
            )
            index = index * _FAN + lane
            left -= lane.eq(0).select(0, words[index - 1].to(I64))
        return self._keys[index]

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

    def __init__(self, b: KernelBuilder, rank: Rank, keys: Words, _: Value) -> None:
        self._b = b
        self._rank = rank
        self._keys = keys
        self._counts = Words(b.scratch + b["counts"], I32)
        self._levels = Words(b.scratch + b["totals"], I64)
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
