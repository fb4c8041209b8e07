"""Magnitude and phase of vectors of float gradients."""

import math
from collections.abc import Sequence

from poolkit.core.dtypes import DType
from poolkit.cpu.codegen.builder import Builder
from poolkit.cpu.codegen.values import F32, Type, Value
from poolkit.ops.edges import angles

_TAYLOR = [4 * (-1) ** n / (2 * n + 1) for n in range(12)]


def odd_polynomial(t: Value, coefficients: Sequence[float], addend: Value | float) -> Value:
    """``t * P(t * t) + addend``, with the lowest power first."""
    square, total = t * t, t.code.constant(t.type, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = square.mul_add(total, coefficient)
    return total.mul_add(t, addend)


def _bits(value: Value) -> Value:
    return value.view(Type("i", value.type.bits))


def _opposite(x: Value, y: Value) -> Value:
    """Whether the sign bits differ."""
    return (_bits(x) ^ _bits(y)) < 0


def magnitude(x: Value, y: Value, norm: str) -> Value:
    if norm == "l1":
        return abs(x) + abs(y)
    # Scaling by a power of two keeps the squares in range and changes no digit. The top two bits of the
    # exponent pick one of four powers, and flipping them gives its reciprocal.
    top, middle = 3 << x.type.bits - 3, 31 << 23 if x.type == F32 else 255 << 52
    power = _bits(abs(x).max(abs(y))) & top | middle
    x, y = (side * (power ^ top).view(x.type) for side in (x, y))
    return x.mul_add(x, y * y).sqrt() * power.view(x.type)


def _plus_arctangent(axis: Value, ratio: Value) -> Value:
    if ratio.type == F32:
        return odd_polynomial(ratio, angles.ATAN_FINE, axis)
    # Two halvings of the angle bring it within reach of the Taylor series.
    for _ in range(2):
        ratio = ratio / (ratio.mul_add(ratio, 1).sqrt() + 1)
    return odd_polynomial(ratio, _TAYLOR, axis)


def _nearest_axis(gx: Value, gy: Value, steep: Value, signed: bool) -> Value:
    zero, quarter = (gx.code.constant(gx.type, angle) for angle in (0, math.pi / 2))
    if not signed:
        return steep.select(quarter, (_opposite(gx, gy) & gy.ne(0)).select(math.pi, zero))
    level = (gx < 0).select(math.pi, (gy < 0).select(2 * math.pi, zero))
    return steep.select((gy < 0).select(3 * math.pi / 2, quarter), level)


def phase(b: Builder, gx: Value, gy: Value, signed: bool, dtype: DType) -> Value:
    """The angle of the nearest axis, plus that from it, whose tangent is in [-1, 1]."""
    # As an integer a NaN is the longer side, so `along` is zero only where both are.
    steep = _bits(abs(gy)) > _bits(abs(gx))
    across, along = steep.select(-gx, gy), steep.select(gy, gx)
    axis = _nearest_axis(gx, gy, steep, signed)
    angle = b.variable(along.eq(0).select(0, _plus_arctangent(axis, across / along)))
    largest = b.constant(gx.type, angles.largest_phase(dtype, signed))
    # An angle may have been rounded up to the full turn, and two infinities have no quotient.
    with b.when((~(angle < largest)).any(), rare=True):
        diagonal = axis + _opposite(gx, gy).select(-math.pi / 4, b.constant(gx.type, math.pi / 4))
        infinite = abs(gx).eq(math.inf) & abs(gy).eq(math.inf)
        angle.set(infinite.select(diagonal, largest.min(angle)))
    return angle.get()
