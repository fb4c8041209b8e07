"""The arithmetic of pooling, apart from any schedule.

A reducer lifts stored values into accumulators, combines accumulators in any grouping, and finishes one
into outputs. A schedule decides only what to load and when.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce

from poolkit.core import dtypes
from poolkit.core.integers import floor_power_of_two
from poolkit.cpu.codegen import float_mode, rounding
from poolkit.cpu.codegen.builder import Index, KernelBuilder
from poolkit.cpu.codegen.elements import Element
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.codegen.values import F32, I32, I64, U16, U32, U64, Type, Value
from poolkit.cpu.runtime.status import IRREGULAR


@dataclass(frozen=True)
class Finished:
    value: Value
    position: Value | None = None


@dataclass(frozen=True)
class Reducer(ABC):
    element: Element
    op: str
    ties: str
    requantises: bool

    @property
    def name(self) -> str:
        return f"{self.op}_pool_{self.element.name}"

    @property
    def idempotent(self) -> bool:
        """Whether taking a cell twice changes nothing."""
        return self.op in ("max", "min")

    @property
    def order_matters(self) -> bool:
        return self.element.is_float and not self.idempotent

    @abstractmethod
    def accumulator(self, cells: int) -> Type:
        """The narrowest type that can hold so many cells."""

    @abstractmethod
    def identity(self, b: KernelBuilder, type_: Type) -> Value: ...

    @abstractmethod
    def lift(self, b: KernelBuilder, stored: Value, type_: Type, position: Callable[[], Value]) -> Value:
        """``position`` orders the cells of a window, for a reducer that asks."""

    @abstractmethod
    def combine(self, b: KernelBuilder, x: Value, y: Value) -> Value: ...

    @abstractmethod
    def finish(self, b: KernelBuilder, total: Value, cells: Index, divisor: Index) -> Finished:
        """``cells`` is how many cells went in, those from ``padding`` included."""

    def padding(self, b: KernelBuilder, type_: Type, cells: Index) -> Value:
        """The accumulator of so many cells outside the input."""
        return self.identity(b, type_)

    def conclude(self, b: KernelBuilder) -> None:  # noqa: B027
        """The last thing that a kernel does."""

    def fold(self, b: KernelBuilder, values: Sequence[Value]) -> Value:
        return reduce(lambda x, y: self.combine(b, x, y), values)


@dataclass(frozen=True)
class Extreme(Reducer):
    """Max or min. Floats compare as integer keys, in IEEE order with every NaN the best.

    x86 has no instruction that propagates NaN and orders zeros, and emulating one takes three for each
    comparison. A key takes three or four for each load, and also does 16-bit floats at full width.
    """

    def accumulator(self, cells: int) -> Type:
        return self.element.stored

    def identity(self, b: KernelBuilder, type_: Type) -> Value:
        if self.element.is_float:
            return b.constant(type_, -self._top - 1 if self.op == "max" else self._top)
        return b.constant(type_, type_.lowest if self.op == "max" else type_.highest)

    @property
    def _top(self) -> int:
        return self.element.stored.highest

    @property
    def _shift(self) -> int:
        """Added to ordered bits, this wraps the NaNs at the losing end around to the winning end."""
        nans = self._top - dtypes.infinity_bits(self.element.dtype)
        return -nans if self.op == "max" else nans

    def lift(self, b: KernelBuilder, stored: Value, type_: Type, position: Callable[[], Value]) -> Value:
        if not self.element.is_float:
            return stored
        return self._order(stored) + self._shift

    def _order(self, bits: Value) -> Value:
        """Flip the magnitude of negative floats, so that they compare as integers. Its own inverse."""
        return bits ^ (bits >> bits.type.bits - 1 & self._top)

    def combine(self, b: KernelBuilder, x: Value, y: Value) -> Value:
        return x.max(y) if self.op == "max" else x.min(y)

    def finish(self, b: KernelBuilder, total: Value, cells: Index, divisor: Index) -> Finished:
        if not self.element.is_float:
            return Finished(self._requantise(b, total))
        infinity = dtypes.infinity_bits(self.element.dtype)
        nan = total > infinity + self._shift if self.op == "max" else total < ~infinity + self._shift
        return Finished(nan.select(self._top, self._order(total - self._shift)))

    def _requantise(self, b: KernelBuilder, stored: Value) -> Value:
        if not self.requantises:
            return stored
        return rounding.requantise(b, stored.to(I32) - b["zero_in"].to(I32), 1, self.element, self.ties)


@dataclass(frozen=True)
class QuickMaximum(Extreme):
    """The float32 maximum by x86's own instruction, at a quarter of the work of keys.

    After a NaN, or a result of -0, the kernel returns `IRREGULAR` and one with keys redoes the work. So it
    must combine every cell at least once, and is slowed by whatever else it combines.
    """

    @staticmethod
    def replaces(reducer: Reducer, target: Target) -> "QuickMaximum | None":
        if type(reducer) is Extreme and reducer.name == "max_pool_f32" and target.is_x86:
            return QuickMaximum(**vars(reducer))
        return None

    @property
    def name(self) -> str:
        return f"quick_{super().name}"

    def identity(self, b: KernelBuilder, type_: Type) -> Value:
        return b.constant(F32, -math.inf).view(type_)

    def lift(self, b: KernelBuilder, stored: Value, type_: Type, position: Callable[[], Value]) -> Value:
        return stored

    def combine(self, b: KernelBuilder, x: Value, y: Value) -> Value:
        return float_mode.x86_maximum(b, x.view(F32), y.view(F32)).view(I32)

    def finish(self, b: KernelBuilder, total: Value, cells: Index, divisor: Index) -> Finished:
        # As an integer, -0 is the lowest of all.
        width = min(floor_power_of_two(total.lanes), b.target.vector_bytes // 4)
        lowest = b.running("lowest", b.constant(I32, 0, width))
        for first in range(0, total.lanes, width):
            lowest.set(lowest.min(total.pick([(first + i) % total.lanes for i in range(width)])))
        return Finished(total)

    def conclude(self, b: KernelBuilder) -> None:
        doubtful = float_mode.saw_nan(b)
        for lowest in b.totals.values():
            doubtful |= lowest.eq(I32.lowest).any()
            lowest.set(0)
        b.result.set(b.result | doubtful.select(b.word(IRREGULAR), 0))


@dataclass(frozen=True)
class FirstExtreme(Extreme):
    """Max or min with its position, packed as ``rank, ~position, ~sign`` into one integer to maximise.

    Equal values have equal ranks, both zeros and all NaNs included, so the first wins in any grouping.
    """

    bits: int

    @property
    def name(self) -> str:
        return f"arg{super().name}"

    @staticmethod
    def bits_for(element: Element, positions: int) -> int:
        needed = 8 * element.size + positions.bit_length() + 1
        return next(bits for bits in (32, 64, 128) if needed <= bits)

    @property
    def _low(self) -> Type:
        """The type in which the position is handled."""
        return U64 if self.bits == 128 else U32

    @property
    def _low_bits(self) -> int:
        return self._low.bits if self.bits > 32 else 32 - 8 * self.element.size

    def accumulator(self, cells: int) -> Type:
        return Type("i", self.bits)

    def identity(self, b: KernelBuilder, type_: Type) -> Value:
        return b.constant(type_, type_.lowest)

    def lift(self, b: KernelBuilder, stored: Value, type_: Type, position: Callable[[], Value]) -> Value:
        low = (position().to(self._low) << 1).splat(stored.lanes)
        if self.element.is_float:
            low |= (stored.to(Type("u", stored.type.bits)) >> stored.type.bits - 1).to(self._low)
            rank = self._rank(stored)
        else:
            rank = (stored ^ self._flip).to(Type("i", stored.type.bits))
        low ^= (1 << self._low_bits) - 1
        if self.bits == 32:
            return rank.to(I32) << self._low_bits | low.to(I32)
        high = rank.to(Type("i", self._low.bits)).to(self._low)
        return low.pick([i // 2 + i % 2 * low.lanes for i in range(2 * low.lanes)], high).view(type_)

    def _rank(self, stored: Value) -> Value:
        """Of floats: their magnitude, with the sign that makes the best the highest."""
        if self.element.size == 2:
            nan = stored & self._top > dtypes.infinity_bits(self.element.dtype)
        else:
            nan = stored.view(self.element.real).ne(stored.view(self.element.real))
        rank = (stored < 0).select(stored.type.lowest - stored, stored)
        return nan.select(self._top, rank if self.op == "max" else -rank)

    @property
    def _flip(self) -> int:
        """XOR with this ranks stored integers as signed ones, best highest."""
        sign = 1 << self.element.stored.bits - 1 if self.element.stored.kind == "u" else 0
        return sign if self.op == "max" else ~sign

    def combine(self, b: KernelBuilder, x: Value, y: Value) -> Value:
        return x.max(y)

    def finish(self, b: KernelBuilder, total: Value, cells: Index, divisor: Index) -> Finished:
        if self.bits == 32:
            high, low = total >> self._low_bits, total.to(self._low)
        else:
            high, low = (total.view(self._low).pick(range(i, 2 * total.lanes, 2)) for i in (1, 0))
        rank, low = high.to(self.element.stored), ~low & (1 << self._low_bits) - 1
        position = (low >> 1).to(I32)
        if not self.element.is_float:
            return Finished(self._requantise(b, rank ^ self._flip), position)
        bits = abs(rank) | low.to(rank.type) << rank.type.bits - 1
        return Finished(rank.eq(self._top).select(self._top, bits), position)


@dataclass(frozen=True)
class FloatSum(Reducer):
    divides: bool

    def accumulator(self, cells: int) -> Type:
        return self.element.real

    def identity(self, b: KernelBuilder, type_: Type) -> Value:
        return b.constant(type_, -0.0)

    def lift(self, b: KernelBuilder, stored: Value, type_: Type, position: Callable[[], Value]) -> Value:
        return self.element.widen(b, stored)

    def combine(self, b: KernelBuilder, x: Value, y: Value) -> Value:
        return x + y

    def finish(self, b: KernelBuilder, total: Value, cells: Index, divisor: Index) -> Finished:
        if self.divides:
            count = b.word(divisor).to(total.type)
            # A 16-bit result hides the rounding of the reciprocal, and that of a power of two has none.
            multiplies = self.element.size == 2 or (isinstance(divisor, int) and divisor.bit_count() == 1)
            total = total * (b.constant(total.type, 1) / count) if multiplies else total / count
        return Finished(self.element.narrow(b, total))


@dataclass(frozen=True)
class IntegerMean(Reducer):
    """Sums stored values less their type's lowest, which makes every sum unsigned."""

    def accumulator(self, cells: int) -> Type:
        largest = cells << self.element.stored.bits
        if largest <= 1 << 16 and self.element.size == 1:
            return U16
        return U32 if largest <= 1 << 31 else U64

    def identity(self, b: KernelBuilder, type_: Type) -> Value:
        return b.constant(type_, 0)

    def padding(self, b: KernelBuilder, type_: Type, cells: Index) -> Value:
        count = cells.to(type_) if isinstance(cells, Value) else cells
        return (b["zero_in"] - self.element.stored.lowest).to(type_) * count

    def lift(self, b: KernelBuilder, stored: Value, type_: Type, position: Callable[[], Value]) -> Value:
        return (stored ^ stored.type.lowest).to(Type("u", stored.type.bits)).to(type_)

    def lift_pairs(self, stored: Value, type_: Type) -> Value:
        """The totals of neighbouring lanes, without a shuffle."""
        bits = stored.type.bits
        pairs = (stored ^ stored.type.lowest).view(Type("u", 2 * bits))
        return (pairs & (1 << bits) - 1).to(type_) + (pairs >> bits).to(type_)

    def combine(self, b: KernelBuilder, x: Value, y: Value) -> Value:
        return x + y

    def finish(self, b: KernelBuilder, total: Value, cells: Index, divisor: Index) -> Finished:
        if self.requantises:
            signed = I64 if total.type == U64 else I32
            real = total.to(signed) - self.padding(b, total.type, cells).to(signed)
            return Finished(rounding.requantise(b, real, divisor, self.element, self.ties))
        if isinstance(divisor, Value) or isinstance(cells, Value) or cells != divisor:
            total = total + self.padding(b, total.type, divisor) - self.padding(b, total.type, cells)
        return Finished(rounding.integer_mean(b, total, divisor, self.element, self.ties))
