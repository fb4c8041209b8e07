"""Maxima and minima with their positions. Of equal cells the first wins; all NaNs are equal, as are zeros."""

from dataclasses import dataclass

from poolkit.core import dtypes
from poolkit.cpu.codegen import float_mode
from poolkit.cpu.codegen.builder import Index, KernelBuilder
from poolkit.cpu.codegen.elements import Element
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.codegen.values import I32, U32, U64, Type, Value
from poolkit.cpu.reducers.base import Cells, Reducer, hand_over
from poolkit.cpu.reducers.extreme import Extreme
from poolkit.cpu.reducers.state import State, Types


@dataclass(frozen=True)
class FirstExtreme(Extreme):
    """The state is ``rank, ~position, ~sign`` in one integer to maximise, so any grouping will do."""

    bits: int

    @property
    def name(self) -> str:
        return f"arg{super().name}"

    @staticmethod
    def bits_for(element: Element, positions: int) -> int:
        """There must be under 2**31 positions."""
        if element.size >= 4:
            return 16 * element.size
        return 32 if positions < 1 << 31 - 8 * element.size else 64

    @property
    def _low(self) -> Type:
        """The type in which the position is handled."""
        return U64 if self.bits == 128 else U32

    @property
    def _low_bits(self) -> int:
        return self._low.bits if self.bits > 32 else 32 - 8 * self.element.size

    def types(self, cells: int) -> Types:
        return Types([Type("i", self.bits)])

    def identity(self, b: KernelBuilder, types: Types) -> State:
        return State.of(b.constant(types[0], types[0].lowest))

    def lift(self, b: KernelBuilder, cells: Cells, types: Types) -> State:
        assert cells.position
        stored = cells.stored
        low = (cells.position().to(self._low) << 1).splat(stored.lanes)
        if self.element.is_float:
            low |= (stored.to(Type("u", stored.type.bits)) >> stored.type.bits - 1).to(self._low)
            rank = self._rank(stored)
        else:
            rank = (stored ^ self._flip).to(Type("i", stored.type.bits))
        low ^= (1 << self._low_bits) - 1
        if self.bits == 32:
            return State.of(rank.to(I32) << self._low_bits | low.to(I32))
        high = rank.to(Type("i", self._low.bits)).to(self._low)
        interleaved = [i // 2 + i % 2 * low.lanes for i in range(2 * low.lanes)]
        return State.of(low.pick(interleaved, high).view(types[0]))

    def _rank(self, stored: Value) -> Value:
        """Of floats: their magnitude, with the sign that makes the best the highest."""
        if self.element.size == 2:
            is_nan = stored & self._top > dtypes.infinity_bits(self.element.dtype)
        else:
            is_nan = stored.view(self.element.real).ne(stored.view(self.element.real))
        rank = (stored < 0).select(stored.type.lowest - stored, stored)
        return is_nan.select(self._top, rank if self.op == "max" else -rank)

    @property
    def _flip(self) -> int:
        """XOR with this ranks stored integers as signed ones, best highest."""
        sign = 1 << self.element.stored.bits - 1 if self.element.stored.kind == "u" else 0
        return sign if self.op == "max" else ~sign

    def combine(self, b: KernelBuilder, x: State, y: State) -> State:
        return x.each(Value.max, y)

    def finish(self, b: KernelBuilder, total: State, cells: Index, divisor: Index) -> list[Value]:
        (packed,) = total
        if self.bits == 32:
            high = packed >> self._low_bits
            low = packed.to(self._low)
        else:
            low, high = (packed.view(self._low).pick(range(i, 2 * packed.lanes, 2)) for i in (0, 1))
        rank = high.to(self.element.stored)
        low = ~low & (1 << self._low_bits) - 1
        position = (low >> 1).to(I32)
        if not self.element.is_float:
            return [self.results.of_stored(b, rank ^ self._flip), position]
        bits = abs(rank) | low.to(rank.type) << rank.type.bits - 1
        return [rank.eq(self._top).select(self._top, bits), position]

    def in_order(self) -> Reducer:
        return OrderedExtreme(self.results, self.op) if self.element.is_float else self

    def quick(self, target: Target) -> Reducer | None:
        return None


@dataclass(frozen=True)
class OrderedExtreme(Extreme):
    """For floats, at half the work. The state is a value and its position."""

    @property
    def name(self) -> str:
        return f"ordered_arg{super().name}"

    @property
    def needs_order(self) -> bool:
        return True

    def types(self, cells: int) -> Types:
        """Positions are as wide as values, so that one comparison's mask serves both."""
        return Types([self.element.real, Type("i", self.element.real.bits)])

    def lift(self, b: KernelBuilder, cells: Cells, types: Types) -> State:
        assert cells.position
        position = cells.position().to(types[1]).splat(cells.stored.lanes)
        return State.of(self.element.widen(b, cells.stored), position)

    def moved(self, total: State, offset: Value) -> State:
        """With more added to its positions."""
        value, position = total
        return State.of(value, position + offset.to(position.type))

    def combine(self, b: KernelBuilder, x: State, y: State) -> State:
        stays = x[0] >= y[0] if self.op == "max" else x[0] <= y[0]
        return x.where(stays | x[0].ne(x[0]), y)

    def finish(self, b: KernelBuilder, total: State, cells: Index, divisor: Index) -> list[Value]:
        best, position = total
        return [self.results.of_exact(b, best), position.to(I32)]

    def quick(self, target: Target) -> Reducer | None:
        return QuickOrderedMaximum(self.results, self.op) if super().quick(target) else None


@dataclass(frozen=True)
class QuickOrderedMaximum(OrderedExtreme):
    """As `QuickMaximum`, for positions too. The instruction keeps the first of two zeros, as it should."""

    @property
    def name(self) -> str:
        return f"quick_{super().name}"

    def combine(self, b: KernelBuilder, x: State, y: State) -> State:
        return State.of(float_mode.x86_maximum(b, y[0], x[0]), (y[0] > x[0]).select(y[1], x[1]))

    def finish(self, b: KernelBuilder, total: State, cells: Index, divisor: Index) -> list[Value]:
        best, position = total
        return [best.view(I32), position]

    def conclude(self, b: KernelBuilder) -> None:
        hand_over(b, float_mode.saw_nan(b))
