"""Magnitude and phase of vectors of gradients; see `poolkit.ops.angles` for the method."""

import math
from collections.abc import Sequence

from poolkit.core.dtypes import DType
from poolkit.cpu.runtime.builder import Builder
from poolkit.cpu.runtime.values import F32, F64, I16, I32, I64, U8, U16, U32, U64, Type, Value
from poolkit.ops import angles

_FRACTION_BITS = 10  # Half a unit must exceed `angles.DOUBT`, and 45 steps must fit 16 bits.
_LARGEST_16_BIT_ROOT = 32000


def _odd_polynomial(t: Value, coefficients: Sequence[float], start: float = -0.0) -> Value:
    square, total = t * t, t.code.constant(t.type, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = square.mul_add(total, coefficient)
    return total.mul_add(t, start)


class _Folded:
    """Integer gradients folded into the first octant: ``0 <= low <= high``.

    Their float forms come in parts. For int16 those are the even and the odd lanes, which a mask and a
    shift take apart and put together again, with no shuffle.
    """

    def __init__(self, gx: Value, gy: Value) -> None:
        self.unsigned = Type("u", gx.type.bits)
        self.x, self.y = abs(gx).to(self.unsigned), abs(gy).to(self.unsigned)
        self.low, self.high = self.x.min(self.y), self.x.max(self.y)
        self.in_pairs = gx.type == I16 and gx.lanes > 1

    def parts(self) -> list[tuple[Value, Value]]:
        return list(zip(self._floats(self.low), self._floats(self.high), strict=True))

    def _floats(self, value: Value) -> list[Value]:
        if value.type.bits == 32:
            return [abs(value.to(I32).to(F32))]
        words = [value.view(U32) & 0xFFFF, value.view(U32) >> 16] if self.in_pairs else [value]
        return [word.to(I32).to(F32) for word in words]

    def whole(self, parts: list[Value]) -> Value:
        """The low 16 bits of each int32 lane, back in the gradients' own lanes."""
        if not self.in_pairs:
            return (parts[0] & 0xFFFF).to(self.unsigned)
        even, odd = parts[0].view(U16), (parts[1] << 16).view(U16)
        return even.pick([i + i % 2 * even.lanes for i in range(even.lanes)], odd)


def integer_magnitude(b: Builder, gx: Value, gy: Value, norm: str, largest: int | None) -> Value:
    """Exactly rounded and saturated, in the gradients' own type."""
    type_, folded = gx.type, _Folded(gx, gy)
    if norm == "l1":
        return (folded.x.min(type_.highest) + folded.y.min(type_.highest)).min(type_.highest).to(type_)
    if type_ != I16:
        # Rounded a shade low, the float root is right or one short, and the exact square tells which.
        fx, fy, x, y = gx.to(F64), gy.to(F64), folded.x.to(U64), folded.y.to(U64)
        root = (fx.mul_add(fx, fy * fy).sqrt() + 0.48).min(type_.highest).to(I32).to(U32).to(U64)
        short = (x * x + y * y - root * root - root).to(I64) > 0
        return (root.to(U32) + short.to(U32)).min(type_.highest).to(type_)

    def rounded(low: Value, high: Value, root: Value) -> Value:
        """The truncated root, or one more. The excess is small, so its terms may wrap."""
        excess = (low * low + high * high - root * (root + 1)).to(Type("i", root.type.bits))
        return root + (excess > 0).to(root.type)

    estimates = [high.mul_add(high, low * low).sqrt() for low, high in folded.parts()]
    if largest is not None and largest <= angles.SMALL_GRADIENT:
        return folded.whole([(estimate + 2.0**23).view(I32) for estimate in estimates]).to(I16)
    root = folded.whole([estimate.to(I32) for estimate in estimates])
    result = b.variable(rounded(folded.low, folded.high, root))
    with b.when((root > _LARGEST_16_BIT_ROOT).any()):
        wide = rounded(folded.low.to(U32), folded.high.to(U32), root.to(U32))
        result.set(wide.to(U16).min(type_.highest))
    return result.to(I16)


def integer_phase(b: Builder, gx: Value, gy: Value, signed: bool) -> Value:
    """The exact uint8 phase."""
    steps, type_, folded = angles.steps_per_octant(signed), gx.type, _Folded(gx, gy)
    low, high, unit = folded.low, folded.high, 1 << _FRACTION_BITS
    coefficients = [c * steps * 4 / math.pi * unit for c in angles.ATAN_COARSE]
    # In fixed point at the bottom of a mantissa. A fraction of 0 is within half a unit of a boundary.
    start = 2.0**23 + signed * unit // 2
    fixed = folded.whole(
        [_odd_polynomial(y / x.max(1), coefficients, start).view(I32) for y, x in folded.parts()]
    )
    doubtful, step = (fixed & unit - 1).eq(0), b.variable(fixed >> _FRACTION_BITS)
    if not signed:
        # Axes and diagonals lie on boundaries and are common, so they must not take the slow path.
        doubtful &= low.ne(0) & low.ne(high)
    with b.when(doubtful.any(), rare=True):
        table = b.table(I64, [n for fraction in angles.boundary_fractions(signed) for n in fraction])
        for lane in b.lanes_of(doubtful):
            k = step.lane(lane)
            p, q = ((table + k.to(I64) * 16 + offset).load(I64) for offset in (0, 8))
            short = low.lane(lane).to(I64) * q <= high.lane(lane).to(I64) * p
            step.set(step.with_lane(lane, k - short.to(k.type)))

    # In half steps, an angle strictly between two boundaries is odd; reflections then truncate rightly.
    angle = step.to(type_)
    if not signed:
        angle = low.eq(0).select(0, low.eq(high).select(2 * steps, angle * 2 + 1))
        steps *= 2
    angle = folded.x.eq(high).select(angle, 2 * steps - angle)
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
