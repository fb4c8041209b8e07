"""Magnitude and phase of vectors of float gradients."""

import math
from collections.abc import Sequence

from poolkit.core.dtypes import DType
from poolkit.cpu.codegen.values import F32, Value
from poolkit.ops.edges import angles


def _odd_polynomial(t: Value, coefficients: Sequence[float]) -> Value:
    square, total = t * t, t.code.constant(t.type, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = square.mul_add(total, coefficient)
    return total * t


def magnitude(x: Value, y: Value, norm: str) -> Value:
    x, y = abs(x), abs(y)
    if norm == "l1":
        return x + y
    # Scaling by a power of two keeps the squares in range and changes no digit.
    limit, shift = (50, 90) if x.type == F32 else (450, 600)
    high, one = x.max(y), x.code.constant(x.type, 1)
    large, small = high > 2.0**limit, high < 2.0**-limit
    into = large.select(2.0**-shift, small.select(2.0**shift, one))
    back = large.select(2.0**shift, small.select(2.0**-shift, one))
    x, y = x * into, y * into
    return x.mul_add(x, y * y).sqrt() * back


def phase(gx: Value, gy: Value, signed: bool, dtype: DType) -> Value:
    x, y = abs(gx), abs(gy)
    low, high = x.min(y), x.max(y)
    ratio = high.eq(0).select(0, low.eq(high).select(1, low / high))
    if gx.type == F32:
        angle = _odd_polynomial(ratio, angles.ATAN_FINE)
    else:
        # Two halvings of the angle bring it within reach of the Taylor series.
        for _ in range(2):
            ratio = ratio / (ratio.mul_add(ratio, 1).sqrt() + 1)
        angle = _odd_polynomial(ratio, [4 * (-1) ** n / (2 * n + 1) for n in range(12)])
    angle = (y > x).select(math.pi / 2 - angle, angle)
    if signed:
        angle = (gx < 0).select(math.pi - angle, angle)
        angle = (gy < 0).select(2 * math.pi - angle, angle)
    else:
        angle = (((gx < 0) & (gy > 0)) | ((gx > 0) & (gy < 0))).select(math.pi - angle, angle)
    either = x + y
    return either.ne(either).select(either, angle.min(angles.largest_phase(dtype, signed)))
