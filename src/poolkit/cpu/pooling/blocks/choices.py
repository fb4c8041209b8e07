"""The arithmetic of modes and medians, which choose among the keys of a block."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache

from poolkit.core import dtypes
from poolkit.cpu.codegen.builder import Index, KernelBuilder
from poolkit.cpu.codegen.values import F64, Type, Value
from poolkit.cpu.pooling.blocks.results import Cells, Results
from poolkit.cpu.pooling.blocks.tallies import Total, summands
from poolkit.ops.pooling.problem import Pooling

#: Up to this many sorted keys, finding runs by comparing takes fewer steps than counting them.
_MOST_COMPARED = 9


@dataclass(frozen=True)
class Choice:
    """Keys are integers in the order of the values. Both zeros have one key, and all NaNs have the highest.

    A skipped cell has the highest key too, so the valid ones are the first ``count`` in sorted order.
    """

    cells: Cells
    results: Results
    op: str

    @classmethod
    def of(cls, problem: Pooling) -> "Choice":
        return cls(Cells.of(problem), Results.of(problem), problem.reduction.op)

    @property
    def name(self) -> str:
        return f"block_{self.op}_{self.cells.element.name}{'_nodata' * self.cells.skips}"

    @property
    def type(self) -> Type:
        return self.cells.element.stored

    def key(self, stored: Value) -> Value:
        if not self.cells.element.is_float:
            return stored
        magnitude = stored & self.type.highest
        is_nan = magnitude > dtypes.infinity_bits(self.cells.element.dtype)
        return is_nan.select(self.type.highest, (stored < 0).select(-magnitude, magnitude))

    def _stored(self, key: Value) -> Value:
        return abs(key) | key & self.type.lowest if self.cells.element.is_float else key

    def of_sorted(
        self, b: KernelBuilder, keys: Iterable[tuple[Index, Value]], count: Index, counter: Type, lanes: int
    ) -> Value:
        """The result from each key with its position. ``counter`` is a type that holds the positions."""
        best, previous = (b.variable(b.constant(self.type, 0, lanes)) for _ in range(2))
        if self.op == "median":
            assert isinstance(count, Value)
            high = b.variable(best.get())
            for position, key in keys:
                at = b.word(position).to(counter)
                best.set(at.eq((count - 1) >> 1).select(key, best.get()))
                high.set(at.eq(count >> 1).select(key, high.get()))
                previous.set((at < count).select(key, previous.get()))
            return self.median(b, best.get(), high.get(), previous.get())
        run, longest = (b.variable(b.constant(counter, 0, lanes)) for _ in range(2))
        for position, key in keys:
            run.set(key.eq(previous.get()).select(run + 1, 1))
            leads = run > longest.get()
            if isinstance(count, Value):
                leads &= b.word(position).to(counter) < count
            best.set(leads.select(key, best.get()))
            longest.set(run.max(longest.get()))
            previous.set(key)
        return self.mode(b, best.get())

    def of_all(self, b: KernelBuilder, keys: Sequence[Value]) -> Value:
        """The result from sorted keys, of which none is skipped."""
        if self.op == "median":
            return self.median(b, keys[(len(keys) - 1) // 2], keys[len(keys) // 2], keys[-1])
        # A run of a given length starts wherever a key equals the one that many further on.
        best = keys[0]
        if len(keys) > _MOST_COMPARED:
            return self.of_sorted(b, enumerate(keys), len(keys), self.type, best.lanes)
        for gap in range(1, len(keys) // 2 + len(keys) % 2):
            for first in reversed(range(len(keys) - gap)):
                best = keys[first].eq(keys[first + gap]).select(keys[first], best)
        return self.mode(b, best)

    def mode(self, b: KernelBuilder, key: Value) -> Value:
        return self.results.of_stored(b, self._stored(key))

    def median(self, b: KernelBuilder, low: Value, high: Value, last: Value) -> Value:
        """From the two middle keys, which may be one, and the highest."""
        element = self.cells.element
        if not element.is_float:
            pairs = zip(summands(b, element, low), summands(b, element, high), strict=True)
            types = Total.fields(self.cells, 2)
            return self.results.of_mean(
                b, [x.to(t) + y.to(t) for (x, y), t in zip(pairs, types, strict=False)], 2
            )
        high = last.eq(self.type.highest).select(last, high)
        x, y = (element.widen(b, self._stored(key)).to(F64) for key in (low, high))
        mean = (x + y) * 0.5
        if element.size == 8:
            mean = abs(mean).eq(float("inf")).select(x * 0.5 + y * 0.5, mean)
        return self.results.of_exact(b, mean)


@cache
def network(count: int) -> list[tuple[int, int]]:
    """The comparisons of Batcher's merge exchange, which sort any ``count`` keys."""
    return [
        (i, i + distance)
        for mask, wanted, distance in rounds(count)
        for i in range(count - distance)
        if i & mask == wanted
    ]


def rounds(count: int) -> Iterator[tuple[int, int, int]]:
    powers = [1 << bit for bit in reversed(range((count - 1).bit_length()))]
    for mask in powers:
        yield mask, 0, mask
        yield from ((mask, mask, power - mask) for power in powers if power > mask)
