"""The reducers of Lp pooling. No power overflows or underflows on the way to a result that fits."""

import math
from dataclasses import dataclass

import numpy as np

from poolkit.cpu.codegen.builder import Index, KernelBuilder
from poolkit.cpu.codegen.exponentials import exp2_parts, log2_near_one, multiplied_out, split, two_to
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.codegen.values import F32, F64, Type, Value
from poolkit.cpu.reducers.base import Cells, Reducer
from poolkit.cpu.reducers.extreme import Extreme
from poolkit.cpu.reducers.results import Results
from poolkit.cpu.reducers.state import State, Types
from poolkit.ops.pooling.reduction import Power, Reduction

#: The exponent that goes with a zero. Infinity and NaN have its negative.
_NOTHING = -1e300


@dataclass(frozen=True)
class LargestMagnitude(Extreme):
    def lift(self, b: KernelBuilder, cells: Cells, types: Types) -> State:
        return super().lift(b, Cells(cells.stored & self._top), types)

    def quick(self, target: Target) -> Reducer | None:
        return None


@dataclass(frozen=True)
class _PowerSum(Reducer):
    power: Power
    divides: bool

    def _signed(self, x: Value, term: Value) -> Value:
        """The power of ``x``, from that of its magnitude."""
        if self.power.is_odd or self.power.refuses_negatives:
            return (x < 0).select(-term if self.power.is_odd else math.nan, term)
        return term

    def _mean(self, b: KernelBuilder, total: Value, divisor: Index) -> Value:
        return total / b.word(divisor).to(total.type) if self.divides else total

    def _raised(self, x: Value, p: float) -> Value:
        """For float64 numbers that are normal if positive, as is their power."""
        mantissa, exponent = split(x)
        mantissa, exponent = exp2_parts(
            (exponent + log2_near_one(mantissa, self.element.real)) * p, self.element.real
        )
        return _is_ordinary(x).select(mantissa * two_to(exponent), (x < 0).select(math.nan, x))

    def _root(self, total: Value) -> Value:
        p = self.power.value
        return total if p == 1 else total.sqrt() if p == 2 else self._raised(total, 1 / p)


@dataclass(frozen=True)
class WideSum(_PowerSum):
    """For a type that holds the power of every cell."""

    wide: Type

    def types(self, cells: int) -> Types:
        return Types([self.wide])

    def identity(self, b: KernelBuilder, types: Types) -> State:
        return State.of(b.constant(types[0], 0))

    def lift(self, b: KernelBuilder, cells: Cells, types: Types) -> State:
        x = self.element.widen(b, cells.stored).to(types[0])
        if self.power.whole:
            return State.of(multiplied_out(x if self.power.is_odd else abs(x), self.power.whole))
        return State.of(self._signed(x, self._raised(abs(x), self.power.value)))

    def combine(self, b: KernelBuilder, x: State, y: State) -> State:
        return State.of(x[0] + y[0])

    def finish(self, b: KernelBuilder, total: State, cells: Index, divisor: Index) -> list[Value]:
        return [self.results.of_real(b, self._root(self._mean(b, total[0], divisor)))]


@dataclass(frozen=True)
class ScaledSum(_PowerSum):
    """The state is a sum, and the power of two that it is in units of."""

    def types(self, cells: int) -> Types:
        return Types([F64, F64])

    def identity(self, b: KernelBuilder, types: Types) -> State:
        return State.of(b.constant(F64, 0), b.constant(F64, _NOTHING))

    def _parts(self, x: Value) -> tuple[Value, Value]:
        """The power of a positive float64, as a mantissa and a power of two."""
        is_small = x < 2.0**-100
        p = self.power.value
        mantissa, exponent = split(is_small.select(x * 2.0**100, x))
        exponent = is_small.select(exponent - 100, exponent) * p
        if self.power.whole:
            return multiplied_out(mantissa, self.power.whole), exponent
        rest = exponent - exponent.floor() + log2_near_one(mantissa, self.element.real) * p
        mantissa, more = exp2_parts(rest, self.element.real)
        return mantissa, exponent.floor() + more

    def lift(self, b: KernelBuilder, cells: Cells, types: Types) -> State:
        x = self.element.widen(b, cells.stored).to(F64)
        mantissa, exponent = self._parts(abs(x))
        ordinary = _is_ordinary(abs(x))
        exponent = ordinary.select(exponent, x.eq(0).select(b.constant(F64, _NOTHING), -_NOTHING))
        return State.of(self._signed(x, ordinary.select(mantissa, abs(x))), exponent)

    def combine(self, b: KernelBuilder, x: State, y: State) -> State:
        unit = x[1].max(y[1])
        return State.of(x[0] * two_to(x[1] - unit) + y[0] * two_to(y[1] - unit), unit)

    def finish(self, b: KernelBuilder, total: State, cells: Index, divisor: Index) -> list[Value]:
        scaled, exponent = total
        root = self._root(self._mean(b, scaled, divisor))
        shift = (exponent / self.power.value).clamp(-2000, 2000)
        if not self.power.whole:  # A whole power divides the exponent.
            fraction, shift = exp2_parts(shift, self.element.real)
            root *= fraction
        half = (shift * 0.5).floor()  # Two steps reach the subnormals.
        return [self.results.of_real(b, root * two_to(half) * two_to(shift - half))]


def _is_ordinary(x: Value) -> Value:
    return (x > 0) & (x < math.inf)


def reducer_for(results: Results, reduction: Reduction) -> Reducer:
    element = results.element
    power = reduction.power
    assert power
    if power.is_infinite:
        return LargestMagnitude(results, "max")
    common = results, reduction.name, power, reduction.divides
    # How far from 1 a cell can be, in powers of two.
    reach = power.value * (24 if element.dtype == np.float16 else 149 if element.real == F32 else math.inf)
    if (reach < 126 and power.whole) or (power.value == 1 and not reduction.divides):
        return WideSum(*common, element.real)
    return WideSum(*common, F64) if reach < 1000 else ScaledSum(*common)
