"""Sums and means. Their ``op`` is ``"sum"`` or ``"avg"``."""

from dataclasses import dataclass

from poolkit.cpu.codegen import float_mode, packing, rounding
from poolkit.cpu.codegen.builder import Index, KernelBuilder
from poolkit.cpu.codegen.values import F32, F64, I32, I64, Type, Value
from poolkit.cpu.reducers.base import Cells, Reducer, hand_over
from poolkit.cpu.reducers.results import signed
from poolkit.cpu.reducers.state import State, Types


@dataclass(frozen=True)
class Sum(Reducer):
    def identity(self, b: KernelBuilder, types: Types) -> State:
        return State(b.constant(type_, -0.0) for type_ in types)

    def lift_valid(self, b: KernelBuilder, cells: Cells, valid: Value, types: Types) -> State:
        """The stored lanes are the narrowest, and so the cheapest to clear."""
        return self.lift(b, Cells(valid.select(cells.stored, 0)), types)

    def combine(self, b: KernelBuilder, x: State, y: State) -> State:
        return x.each(Value.__add__, y)


@dataclass(frozen=True)
class FloatSum(Sum):
    real: Type
    hands_over: bool = False
    """Whether a sum that overflows is redone by the next plan, in a wider type."""

    def types(self, cells: int) -> Types:
        return Types([self.real])

    def lift(self, b: KernelBuilder, cells: Cells, types: Types) -> State:
        return State.of(self.element.widen(b, cells.stored)).to(types)

    def finish(self, b: KernelBuilder, total: State, cells: Index, divisor: Index) -> list[Value]:
        (result,) = total
        if self.hands_over and not b.target.is_x86:
            hand_over(b, (result - result).ne(0).any())
        if self.op == "avg":
            result = self._divided(b, result, divisor)
        return [self.results.of_real(b, result)]

    def _divided(self, b: KernelBuilder, total: Value, divisor: Index) -> Value:
        count = signed(b.word(divisor)).to(total.type)
        # A narrower result hides the rounding of a shared reciprocal. That of a power of two has none.
        is_exact = isinstance(divisor, int) and divisor.bit_count() == 1
        if is_exact or (self.results.output.size < total.type.size and not self.results.avoids_mark):
            return total * (b.constant(total.type, 1) / count)
        if b.target.name != "neon" or total.type != F32 or count.lanes > 1 or self.hands_over:
            return total / count
        # NEON divides slowly. A reciprocal in two parts gives the same bits, unless the total is under 1e-30.
        # Neither part is zero or of another sign, so zeros and infinities come through.
        reciprocal = b.constant(F64, 1) / count.to(F64)
        high = (reciprocal * (1 - 2.0**-23)).to(F32)
        return total.mul_add(high, total * (reciprocal - high.to(F64)).to(F32))

    def conclude(self, b: KernelBuilder) -> None:
        if self.hands_over and b.target.is_x86:
            hand_over(b, float_mode.saw_overflow(b))


@dataclass(frozen=True)
class IntegerSum(Sum):
    """A sum of 64-bit integers wraps, so a second field sums their top halves. Padding is the zero point."""

    @property
    def subtracts(self) -> bool:
        return True

    @property
    def lifts_pairs(self) -> bool:
        return self.element.size < 8

    def types(self, cells: int) -> Types:
        stored = self.element.stored
        if stored.bits >= 32:
            return Types([Type(stored.kind, 64)] * (stored.bits // 32))
        if stored.bits == 8 and cells <= 1 << 8:
            return Types([Type(stored.kind, 16)])
        return Types([Type(stored.kind, 32 if cells <= 1 << 31 - stored.bits else 64)])

    def padding(self, b: KernelBuilder, types: Types, cells: Index) -> State:
        zero = self.lift(b, Cells(b["zero_in"].to(self.element.stored)), types)
        return State(field * b.word(cells).to(field.type) for field in zero)

    def lift(self, b: KernelBuilder, cells: Cells, types: Types) -> State:
        stored = cells.stored
        return State.of(stored, stored >> 32) if self.element.size == 8 else State.of(stored).to(types)

    def lift_pairs(self, b: KernelBuilder, cells: Cells, types: Types) -> State:
        return State.of(packing.pair_sums(b, cells.stored)).to(types)

    def finish(self, b: KernelBuilder, total: State, cells: Index, divisor: Index) -> list[Value]:
        results = self.results
        if self.op == "sum":
            return [results.of_sum(b, total)]
        if results.requantises:
            wide = I64 if total[0].type.bits == 64 else I32
            real = total[0].to(wide) - self.padding(b, total.types, cells)[0].to(wide)
            return [rounding.requantise(b, real, divisor, self.element, results.ties)]
        if cells is not divisor:
            # The total must hold as much padding as the divisor counts.
            total = total.each(Value.__sub__, self.padding(b, total.types, cells))
            total = self.combine(b, total, self.padding(b, total.types, divisor))
        return [results.of_mean(b, total, divisor)]
