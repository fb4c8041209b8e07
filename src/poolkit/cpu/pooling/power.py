"""The reducers of Lp pooling. No power overflows or underflows on the way to a result that fits."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from poolkit.cpu.codegen.builder import Index, KernelBuilder
from poolkit.cpu.codegen.elements import Element
from poolkit.cpu.codegen.exponentials import exp2_parts, log2_near_one, multiplied_out, split, two_to
from poolkit.cpu.codegen.values import F32, F64, Type, Value
from poolkit.cpu.pooling.reducers import Extreme, Finished, Reducer
from poolkit.ops.pooling.reduction import Power, Reduction

#: The exponent that goes with a zero. Infinity and NaN have its negative.
_NOTHING = -1e300


@dataclass(frozen=True)
class LargestMagnitude(Extreme):
    def lift(self, b: KernelBuilder, stored: Value, type_: Type, position: Callable[[], Value]) -> Value:
        return super().lift(b, stored & stored.type.highest, type_, position)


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

    def accumulator(self, cells: int) -> Type:
        return self.wide

    def identity(self, b: KernelBuilder, type_: Type) -> Value:
        return b.constant(type_, 0)

    def lift(self, b: KernelBuilder, stored: Value, type_: Type, position: Callable[[], Value]) -> Value:
        x = self.element.widen(b, stored).to(type_)
        if self.power.whole:
            return multiplied_out(x if self.power.is_odd else abs(x), self.power.whole)
        return self._signed(x, self._raised(abs(x), self.power.value))

    def combine(self, b: KernelBuilder, x: Value, y: Value) -> Value:
        return x + y

    def finish(self, b: KernelBuilder, total: Value, cells: Index, divisor: Index) -> Finished:
        return Finished(
            self.element.narrow(b, self._root(self._mean(b, total, divisor)).to(self.element.real))
        )


@dataclass(frozen=True)
class ScaledSum(_PowerSum):
    """An accumulator is two float64 lanes: a sum, and the power of two that it is in units of."""

    def accumulator(self, cells: int) -> Type:
        return Type("i", 128)

    def identity(self, b: KernelBuilder, type_: Type) -> Value:
        return b.vector(F64, [0, _NOTHING]).view(type_)

    def _packed(self, total: Value, exponent: Value) -> Value:
        interleaved = [i // 2 + i % 2 * total.lanes for i in range(2 * total.lanes)]
        return total.pick(interleaved, exponent).view(self.accumulator(1))

    def _unpacked(self, packed: Value) -> list[Value]:
        return [packed.view(F64).pick(range(first, 2 * packed.lanes, 2)) for first in (0, 1)]

    def _parts(self, x: Value) -> tuple[Value, Value]:
        """The power of a positive float64, as a mantissa and a power of two."""
        is_small, p = x < 2.0**-100, self.power.value
        mantissa, exponent = split(is_small.select(x * 2.0**100, x))
        exponent = is_small.select(exponent - 100, exponent) * p
        if self.power.whole:
            return multiplied_out(mantissa, self.power.whole), exponent
        rest = exponent - exponent.floor() + log2_near_one(mantissa, self.element.real) * p
        mantissa, more = exp2_parts(rest, self.element.real)
        return mantissa, exponent.floor() + more

    def lift(self, b: KernelBuilder, stored: Value, type_: Type, position: Callable[[], Value]) -> Value:
        x = self.element.widen(b, stored).to(F64)
        (mantissa, exponent), ordinary = self._parts(abs(x)), _is_ordinary(abs(x))
        exponent = ordinary.select(exponent, x.eq(0).select(b.constant(F64, _NOTHING), -_NOTHING))
        return self._packed(self._signed(x, ordinary.select(mantissa, abs(x))), exponent)

    def combine(self, b: KernelBuilder, x: Value, y: Value) -> Value:
        (first, its), (second, other) = self._unpacked(x), self._unpacked(y)
        unit = its.max(other)
        return self._packed(first * two_to(its - unit) + second * two_to(other - unit), unit)

    def finish(self, b: KernelBuilder, total: Value, cells: Index, divisor: Index) -> Finished:
        total, exponent = self._unpacked(total)
        root = self._root(self._mean(b, total, divisor))
        shift = (exponent / self.power.value).clamp(-2000, 2000)
        if not self.power.whole:  # A whole power divides the exponent.
            fraction, shift = exp2_parts(shift, self.element.real)
            root *= fraction
        half = (shift * 0.5).floor()  # Two steps reach the subnormals.
        return Finished(
            self.element.narrow(b, (root * two_to(half) * two_to(shift - half)).to(self.element.real))
        )


def _is_ordinary(x: Value) -> Value:
    return (x > 0) & (x < math.inf)


def make_reducer(element: Element, reduction: Reduction) -> Reducer:
    power = reduction.power
    assert power
    if power.is_infinite:
        return LargestMagnitude(element, "max", "", False)
    common = element, reduction.name, "", False, power, reduction.divides
    # How far from 1 a cell can be, in powers of two.
    reach = power.value * (24 if element.dtype == np.float16 else 149 if element.real == F32 else math.inf)
    if (reach < 126 and power.whole) or (power.value == 1 and not reduction.divides):
        return WideSum(*common, element.real)
    return WideSum(*common, F64) if reach < 1000 else ScaledSum(*common)
