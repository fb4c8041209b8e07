"""Modes and medians. They need all the cells at once, so they choose among keys and have no state."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache

from poolkit.core import dtypes
from poolkit.cpu.codegen.builder import Index, KernelBuilder
from poolkit.cpu.codegen.values import F64, Type, Value
from poolkit.cpu.reducers.base import Cells, Reducer
from poolkit.cpu.reducers.nodata import Holes
from poolkit.cpu.reducers.results import Results
from poolkit.cpu.reducers.state import State, Types
from poolkit.cpu.reducers.sum import IntegerSum
from poolkit.ops.pooling.problem import Pooling


@dataclass(frozen=True)
class Rank:
    """Keys are integers in the order of the values. Both zeros have one key, and all NaNs have the highest.

    A skipped cell is given the highest key too, so the valid ones are the first in sorted order.
    """

    results: Results
    op: str
    holes: Holes | None

    @classmethod
    def of(cls, problem: Pooling) -> "Rank":
        return cls(Results.of(problem), problem.reduction.op, Holes.of(problem))

    @property
    def name(self) -> str:
        return f"{self.op}_{self.results.element.name}{'_nodata' if self.holes else ''}"

    @property
    def type(self) -> Type:
        return self.results.element.stored

    def key(self, stored: Value) -> Value:
        element = self.results.element
        if not element.is_float:
            return stored
        magnitude = stored & self.type.highest
        is_nan = magnitude > dtypes.infinity_bits(element.dtype)
        return is_nan.select(self.type.highest, (stored < 0).select(-magnitude, magnitude))

    def _stored(self, key: Value) -> Value:
        return abs(key) | key & self.type.lowest if self.results.element.is_float else key

    def or_mark(self, b: KernelBuilder, result: Value, count: Value) -> Value:
        return self.results.or_mark(b, result, count) if self.holes else result

    def of_keys(self, b: KernelBuilder, keys: Sequence[Value], valid: Sequence[Value | None]) -> Value:
        """From a few keys in row-major order, each with the lanes in which it is valid, or None for all."""
        flags = [flag.to(self.type) for flag in valid if flag is not None]
        count = sum(flags, b.constant(self.type, len(keys) - len(flags)))
        if self.op == "mode":
            return self.or_mark(b, self.mode(b, self._first_most_frequent(b, keys, valid)), count)
        keys = [k if v is None else v.select(k, self.type.highest) for k, v in zip(keys, valid, strict=True)]
        for i, j in network(len(keys)):
            keys[i], keys[j] = keys[i].min(keys[j]), keys[i].max(keys[j])
        if not flags:
            return self.median(b, keys[(len(keys) - 1) // 2], keys[len(keys) // 2], keys[-1])
        return self.or_mark(b, self.median_of_sorted(b, enumerate(keys), count, keys[0].lanes), count)

    def _first_most_frequent(
        self, b: KernelBuilder, keys: Sequence[Value], valid: Sequence[Value | None]
    ) -> Value:
        """Each cell counts its equals from itself on, so the first cell of a value has its whole count."""
        if len(keys) == 4 and all(flag is None for flag in valid):
            first, second, third, fourth = keys
            later = (second.eq(third) | second.eq(fourth)).select(
                second, third.eq(fourth).select(third, first)
            )
            return (first.eq(second) | first.eq(third) | first.eq(fourth)).select(first, later)
        best = keys[-1]
        most = b.constant(self.type, 0, best.lanes)
        for i in reversed(range(len(keys))):
            count = b.constant(self.type, 1, best.lanes)
            for key, flag in zip(keys[i + 1 :], valid[i + 1 :], strict=True):
                count += (keys[i].eq(key) if flag is None else keys[i].eq(key) & flag).to(self.type)
            if (own := valid[i]) is not None:
                count = own.select(count, 0)
            best = (count >= most).select(keys[i], best)
            most = count.max(most)
        return best

    def median_of_sorted(
        self, b: KernelBuilder, keys: Iterable[tuple[Index, Value]], count: Value, lanes: int
    ) -> Value:
        """From each key with its place, of which the first ``count`` are valid."""
        low, high, last = (b.variable(b.constant(self.type, 0, lanes)) for _ in range(3))
        for place, key in keys:
            at = b.word(place).to(count.type)
            low.set(at.eq((count - 1) >> 1).select(key, low.get()))
            high.set(at.eq(count >> 1).select(key, high.get()))
            last.set((at < count).select(key, last.get()))
        return self.median(b, low.get(), high.get(), last.get())

    def mode(self, b: KernelBuilder, key: Value) -> Value:
        return self.results.of_stored(b, self._stored(key))

    def median(self, b: KernelBuilder, low: Value, high: Value, last: Value) -> Value:
        """From the two middle keys, which may be one, and the highest."""
        element = self.results.element
        if low is high:
            is_nan = last.eq(self.type.highest)
            return self.mode(b, is_nan.select(last, low) if element.is_float else low)
        if not element.is_float:
            mean = IntegerSum(self.results, "avg")
            total = mean.fold(b, [mean.lift(b, Cells(key), mean.types(2)) for key in (low, high)])
            return self.results.of_mean(b, total, 2)
        high = last.eq(self.type.highest).select(last, high)
        x, y = (element.widen(b, self._stored(key)).to(F64) for key in (low, high))
        middle = (x + y) * 0.5
        if element.size == 8:
            middle = abs(middle).eq(float("inf")).select(x * 0.5 + y * 0.5, middle)
        return self.results.of_exact(b, middle)


@dataclass(frozen=True)
class Sorted(Reducer):
    """For the medians of small windows. The state has a field for each cell, and combining merges them.

    The compiler drops the comparisons that the middle does not depend on.
    """

    @property
    def _rank(self) -> Rank:
        return Rank(self.results, self.op, None)

    def types(self, cells: int) -> Types:
        return Types([self._rank.type] * cells)

    def identity(self, b: KernelBuilder, types: Types) -> State:
        return State(b.constant(type_, type_.highest) for type_ in types)

    def lift(self, b: KernelBuilder, cells: Cells, types: Types) -> State:
        return State.of(self._rank.key(cells.stored))

    def combine(self, b: KernelBuilder, x: State, y: State) -> State:
        return State(_merged(x, y))

    def finish(self, b: KernelBuilder, total: State, cells: Index, divisor: Index) -> list[Value]:
        rank = self._rank
        if isinstance(cells, Value):
            return [rank.median_of_sorted(b, enumerate(total), cells.to(rank.type), total.lanes)]
        return [rank.median(b, total[(cells - 1) // 2], total[cells // 2], total[-1])]


def _merged(x: Sequence[Value], y: Sequence[Value]) -> list[Value]:
    """Batcher's merge of two sorted lists of any lengths."""
    if not x or not y:
        return [*x, *y]
    if len(x) == len(y) == 1:
        return [x[0].min(y[0]), x[0].max(y[0])]
    first, *even = _merged(x[::2], y[::2])
    odd = _merged(x[1::2], y[1::2])
    return [first, *(key for i in range(len(odd) + 1) for key in _merged(odd[i : i + 1], even[i : i + 1]))]


@cache
def network(count: int) -> list[tuple[int, int]]:
    """The comparisons of Batcher's merge exchange, which sort any ``count`` keys."""
    powers = [1 << bit for bit in reversed(range((count - 1).bit_length()))]
    pairs = []
    for mask in powers:
        for wanted, distance in [(0, mask), *((mask, power - mask) for power in powers if power > mask)]:
            pairs += [(i, i + distance) for i in range(count - distance) if i & mask == wanted]
    return pairs
