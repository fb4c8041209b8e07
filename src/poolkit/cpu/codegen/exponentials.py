"""Logarithms and powers of two, from their series. The series are summed in the type ``precision``."""

import math
from collections.abc import Sequence

from poolkit.cpu.codegen.values import F32, Type, Value


def _format(real: Type) -> tuple[Type, int, int]:
    """The integer type of the same size, the stored bits of the mantissa, and the exponent's bias."""
    return Type("i", real.bits), *((23, 127) if real == F32 else (52, 1023))


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    total = x.code.constant(x.type, coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = total.mul_add(x, coefficient)
    return total


def _rounder(x: Value) -> Value:
    """Added to a small number, this leaves the nearest whole one in the lowest bits, with no conversion."""
    return x.code.constant(x.type, 1.5 * 2.0 ** _format(x.type)[1])


def split(x: Value) -> tuple[Value, Value]:
    """A positive, normal number as a mantissa between √½ and √2, and a power of two."""
    integer, mantissa, _ = _format(x.type)
    bits, rounder = x.view(integer), _rounder(x)
    exponent = (bits - x.code.constant(x.type, math.sqrt(0.5)).view(integer)) >> mantissa
    near_one = (bits - (exponent << mantissa)).view(x.type)
    return near_one, (exponent + rounder.view(integer)).view(x.type) - rounder


def log2_near_one(mantissa: Value, precision: Type) -> Value:
    z = (mantissa - 1).to(precision) / (mantissa + 1).to(precision)
    terms = [2 / math.log(2) / (2 * k + 1) for k in range(4 if precision == F32 else 10)]
    return (z * polynomial(z * z, terms)).to(mantissa.type)


def log2(x: Value) -> Value:
    """Of a positive, normal number. Zero gives about the lowest exponent."""
    mantissa, exponent = split(x)
    return exponent + log2_near_one(mantissa, x.type)


def two_to(whole: Value) -> Value:
    """Exact. Under the normal range it gives 0, and above it infinity."""
    integer, mantissa, bias = _format(whole.type)
    biased = whole.clamp(-bias, bias + 1) + (_rounder(whole) + bias)
    return (biased.view(integer) << mantissa).view(whole.type)


def exp2_parts(t: Value, precision: Type) -> tuple[Value, Value]:
    """``2 ** t`` as a mantissa and a power of two."""
    whole = t + _rounder(t) - _rounder(t)
    terms = [math.log(2) ** k / math.factorial(k) for k in range(8 if precision == F32 else 14)]
    return polynomial((t - whole).to(precision), terms).to(t.type), whole


def exp2(t: Value) -> Value:
    mantissa, whole = exp2_parts(t, t.type)
    return mantissa * two_to(whole)


def multiplied_out(x: Value, power: int) -> Value:
    if power <= 1:
        return x if power else x.code.constant(x.type, 1, x.lanes)
    half = multiplied_out(x * x, power // 2)
    return half * x if power % 2 else half
