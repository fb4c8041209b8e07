"""Magnitude and phase of vectors of gradients; see `poolkit.ops.angles` for the method."""

import math
from collections.abc import Sequence

from poolkit.core.dtypes import DType
from poolkit.cpu.rounding import round_small
from poolkit.cpu.runtime.builder import Builder
from poolkit.cpu.runtime.values import F32, F64, I16, I32, I64, U8, U32, U64, Type, Value
from poolkit.ops import angles


def _odd_polynomial(t: Value, coefficients: Sequence[float]) -> Value:
    square, total = t * t, t.code.constant(t.type, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = square.mul_add(total, coefficient)
    return total * t


def integer_magnitude(gx: Value, gy: Value, norm: str) -> Value:
    """Exactly rounded and saturated, in the gradients' own type."""
    type_, unsigned = gx.type, Type("u", gx.type.bits)
    x, y = abs(gx).to(unsigned), abs(gy).to(unsigned)
    if norm == "l1":
        return (x.min(type_.highest) + y.min(type_.highest)).min(type_.highest).to(type_)
    # Rounded a shade low, the float root is right or one short, and the exact square tells which.
    if type_ == I16:
        wx, wy = gx.to(I32), gy.to(I32)
        square = (wx * wx + wy * wy).to(U32).min(type_.highest**2).to(I32)
        root = (square.to(F32).sqrt() + 0.48).to(I32) & type_.highest
        return (root + (square - root > root * root).to(I32)).clamp(type_.lowest, type_.highest).to(I16)
    fx, fy = gx.to(F64), gy.to(F64)
    root = (fx.mul_add(fx, fy * fy).sqrt() + 0.48).min(type_.highest).to(I32).to(U32).to(U64)
    square = x.to(U64) * x.to(U64) + y.to(U64) * y.to(U64)
    short = (square - root * root - root).to(I64) > 0
    return (root.to(U32) + short.to(U32)).min(type_.highest).to(type_)


def integer_phase(b: Builder, gx: Value, gy: Value, signed: bool) -> Value:
    """The exact uint8 phase."""
    steps, type_ = angles.steps_per_octant(signed), gx.type
    x, y = abs(gx.to(I32).to(F32)), abs(gy.to(I32).to(F32))
    scale = steps * 4 / math.pi
    estimate = _odd_polynomial(x.min(y) / x.max(y).max(1), [c * scale for c in angles.ATAN_COARSE])
    if signed:
        estimate += 0.5
    unsigned = Type("u", type_.bits)
    ax, ay = abs(gx).to(unsigned), abs(gy).to(unsigned)
    low, high = ax.min(ay), ax.max(ay)

    boundary = round_small(estimate)
    doubtful = abs(estimate - ((estimate + 1.5 * 2**23) - 1.5 * 2**23)) < angles.DOUBT
    step = b.variable(estimate.to(I32))
    if not signed:
        # Axes and diagonals lie on boundaries and are common, so they must not take the slow path.
        doubtful &= (x.min(y) > 0) & low.ne(high)
    with b.when(doubtful.any(), rare=True):
        table = b.table(I64, [n for fraction in angles.boundary_fractions(signed) for n in fraction])
        for lane in b.range(0, gx.lanes):
            k = boundary.lane(lane).min(steps)
            p, q = ((table + k.to(I64) * 16 + offset).load(I64) for offset in (0, 8))
            past = low.lane(lane).to(I64) * q > high.lane(lane).to(I64) * p
            step.set(step.with_lane(lane, (k - 1 + past.to(I32)).max(0)))

    # In half steps, an angle strictly between two boundaries is odd; reflections then truncate rightly.
    angle = step.to(type_)
    if not signed:
        angle = low.eq(0).select(0, low.eq(high).select(2 * steps, angle * 2 + 1))
        steps *= 2
    angle = (ay > ax).select(2 * steps - angle, angle)
    angle = (gx < 0).select(4 * steps - angle, angle)
    if signed:
        return (gy < 0).select(-angle, angle).to(U8)
    return ((gy < 0).select(4 * steps - angle, angle) >> 1).to(U8)


def float_magnitude(x: Value, y: Value, norm: str) -> Value:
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


def float_phase(gx: Value, gy: Value, signed: bool, dtype: DType) -> Value:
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
