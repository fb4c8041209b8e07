"""Counts, variances and standard deviations."""

import math
from dataclasses import dataclass

from poolkit.cpu.codegen.builder import Index, KernelBuilder
from poolkit.cpu.codegen.values import F64, I32, I64, Value
from poolkit.cpu.reducers.base import Cells, Reducer
from poolkit.cpu.reducers.nodata import Holes
from poolkit.cpu.reducers.results import signed, unsigned
from poolkit.cpu.reducers.state import State, Types
from poolkit.cpu.reducers.sum import Sum

#: A float64 holds the sum of so many squares of 16 bits exactly.
MOST_SQUARES = 1 << 20
#: Adding this to a float64 rounds it to a whole number.
_ROUNDER = 1.5 * 2**52


@dataclass(frozen=True)
class Count(Sum):
    holes: Holes

    def types(self, cells: int) -> Types:
        return Types([I32])

    def lift(self, b: KernelBuilder, cells: Cells, types: Types) -> State:
        return State.of(self.holes.valid(b, cells).to(I32))

    lift_valid = Reducer.lift_valid

    def finish(self, b: KernelBuilder, total: State, cells: Index, divisor: Index) -> list[Value]:
        return [self.results.of_sum(b, total)]


@dataclass(frozen=True)
class Squares(Sum):
    """For cells of up to 24 significant bits: the sums of the cells and of their squares.

    A float's square is summed in two halves. So wherever the cells are close enough to cancel, all the sums
    are exact. They stay so when they are moved to a centre near the mean, and then nothing cancels.
    """

    @property
    def subtracts(self) -> bool:
        return not self.element.is_float

    def types(self, cells: int) -> Types:
        if self.element.is_float:
            return Types([F64] * 3)
        sums = I32 if cells <= 1 << 15 else F64
        return Types([sums, sums if self.element.size == 1 else F64])

    def lift(self, b: KernelBuilder, cells: Cells, types: Types) -> State:
        if self.element.is_float:
            cell = self.element.widen(b, cells.stored).to(F64)
            return State.of(cell, *_halves(cell * cell))
        cell = cells.stored.to(I32)
        return State.of(cell.to(types[0]), cell.to(types[1]) * cell.to(types[1]))

    def finish(self, b: KernelBuilder, total: State, cells: Index, divisor: Index) -> list[Value]:
        count = signed(b.word(divisor)).to(F64)
        sums, squares, *lower = (field.to(F64) for field in total)
        freedom = count - b["ddof"].to(F64)
        reciprocal = b.constant(F64, 1) / (count * freedom)
        if total[1].type == F64:
            mean = sums * (freedom * reciprocal)
            centre = _halves(mean)[0] if lower else mean + _ROUNDER - _ROUNDER
            parts = _halves(centre * centre) if lower else [centre * centre]
            high, *low = (
                part.mul_add(-count, own) for part, own in zip(parts, (squares, *lower), strict=True)
            )
            sums = centre.mul_add(-count, sums)
            squares = (centre * -2).mul_add(sums, sum(low, high))
        scaled = squares * count - sums * sums
        real = self.results.output.real
        variance = scaled / (count * freedom) if real == F64 else scaled * reciprocal
        # The variance of floats may be out of the range of their deviation.
        variance = variance if lower else variance.to(real)
        return [self.results.of_real(b, variance.sqrt() if self.op == "std" else variance)]


def _halves(value: Value) -> list[Value]:
    """The highest 24 bits of a float64, and the rest."""
    high = (value.view(I64) & -(1 << 29)).view(F64)
    return [high, value - high]


@dataclass(frozen=True)
class Moments(Reducer):
    """The state is a count, one of the cells, and the sums of the differences from it and of their squares.

    That cell lies in the window, so the differences are no larger than its spread, whatever its mean.
    """

    holes: Holes

    @property
    def order_matters(self) -> bool:
        return True

    def types(self, cells: int) -> Types:
        is_wide = self.element.size == 8 and not self.element.is_float
        return Types([F64, self.element.stored if is_wide else F64, F64, F64])

    def identity(self, b: KernelBuilder, types: Types) -> State:
        return State(b.constant(type_, -0.0) for type_ in types)

    def lift(self, b: KernelBuilder, cells: Cells, types: Types) -> State:
        cell = self.element.widen(b, cells.stored) if self.element.is_float else cells.stored
        empty = self.empty(b, types, cell.lanes)
        alone = State.of(b.constant(F64, 1, cell.lanes), cell.to(types[1]), *empty[2:])
        return alone.where(self.holes.valid(b, cells), empty)

    def combine(self, b: KernelBuilder, x: State, y: State) -> State:
        count, other, sums, squares = y
        pivot = x[0].eq(0).select(other, x[1])
        shift = other - pivot
        if shift.type != F64:
            size = unsigned(other.max(pivot) - other.min(pivot)).to(F64)
            shift = (other < pivot).select(-size, size)
        shifted = count.mul_add(shift, sums)
        return State.of(x[0] + count, pivot, x[2] + shifted, x[3] + shift.mul_add(sums + shifted, squares))

    def finish(self, b: KernelBuilder, total: State, cells: Index, divisor: Index) -> list[Value]:
        count, pivot, sums, squares = total
        variance = (squares * count - sums * sums) / (count * (count - b["ddof"].to(F64)))
        variance = b.constant(F64, 0).max(variance)
        if self.element.is_float:
            if self.element.size == 8:  # Squares that overflow leave a NaN.
                variance = variance.min(math.inf)
            # These are finite only if all the cells are.
            variance += (pivot - pivot) + (sums - sums)
        result = self.results.of_real(b, variance.sqrt() if self.op == "std" else variance)
        return [
            result
            if self.holes.kind == "none" and not self.results.needs_several
            else self.results.or_mark(b, result, count.to(I32))
        ]
