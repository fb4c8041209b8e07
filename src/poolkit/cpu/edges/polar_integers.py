"""Exact magnitude and phase of integer gradients. `poolkit.ops.edges.angles` has the method."""

import math

from poolkit.cpu.codegen import packing
from poolkit.cpu.codegen.builder import Builder
from poolkit.cpu.codegen.values import BOOL, F32, F64, I16, I32, I64, U8, U16, U32, U64, Type, Value
from poolkit.cpu.edges.polar_floats import odd_polynomial
from poolkit.ops.edges import angles

_FRACTION_BITS = 10  # Half a unit must exceed `angles.DOUBT`, and 45 steps must fit 16 bits.
_ROUNDER = 1.5 * 2**23
_ROOT_WITHIN_A_HALF = 2**20  # The largest gradient whose float32 length is that close.


class Gradients:
    """Gradients up to ``largest`` in size, folded into the first octant: ``0 <= low <= high``.

    What is computed in 32 bits from int16 stays in the order of `packing.pairs` until it is narrowed.
    """

    def __init__(self, b: Builder, gx: Value, gy: Value, largest: int) -> None:
        self._b, self._gx, self._gy, self._largest = b, gx, gy, largest
        self._x, self._y = (abs(g).to(Type("u", g.type.bits)) for g in (gx, gy))
        self._low, self._high = self._x.min(self._y), self._x.max(self._y)
        if gx.type == I16:
            # A side of 32768 fits only as its negative, and so does the square of two of them.
            self._sign = -1 if largest > I16.highest else 1
            self._pairs = packing.pairs(b, *(side.to(I16) * self._sign for side in (self._low, self._high)))
            self._square = packing.dot(b, self._pairs, self._pairs)
            self._length = (abs(self._square.to(F32)) if self._sign < 0 else self._square.to(F32)).sqrt()
        else:
            # A side of 2**31 turns negative here.
            self._floats = y, x = [side.to(I32).to(F32) for side in (self._low, self._high)]
            self._square = gx * gx + gy * gy  # It may wrap.
            self._length = x.mul_add(x, y * y).sqrt()

    def _combine(self, low: int, high: int) -> Value:
        """A float sum of the two int16 sides, with these weights."""
        weights = self._b.vector(I16, [self._sign * low, self._sign * high] * self._gx.lanes)
        return packing.dot(self._b, self._pairs, weights).to(F32)

    def magnitude(self, norm: str) -> Value:
        """Exactly rounded and saturated, in the gradients' own type."""
        type_, x, y = self._gx.type, self._x, self._y
        if norm == "l1":
            return (x.min(type_.highest) + y.min(type_.highest)).min(type_.highest).to(type_)
        if self._largest <= angles.SMALL_GRADIENT:
            root = self._length.nearest()
        else:
            # The truncated root is right or one short. The excess is small, so its terms may wrap.
            root = self._length.to(I32)
            root += (self._square - root * (root + 1) > 0).to(I32)
        if self._largest > _ROOT_WITHIN_A_HALF:
            root = self._b.variable(root)
            with self._b.when((self._high > _ROOT_WITHIN_A_HALF).any(), rare=True):
                root.set(self._long_root())
            return root.get()
        return packing.pack(self._b, root) if type_ == I16 else root

    def _long_root(self) -> Value:
        """Rounded a shade low, a float64 root is right or one short, and the exact square tells which."""
        fx, fy, x, y = self._gx.to(F64), self._gy.to(F64), self._x.to(U64), self._y.to(U64)
        root = (fx.mul_add(fx, fy * fy).sqrt() + 0.48).min(I32.highest).to(I32).to(U32).to(U64)
        short = (x * x + y * y - root * root - root).to(I64) > 0
        return (root.to(U32) + short.to(U32)).min(I32.highest).to(I32)

    def phase(self, signed: bool) -> Value:
        """The exact uint8 phase."""
        b, unit, steps = self._b, 1 << _FRACTION_BITS, angles.steps_per_octant(signed)
        # Axes and diagonals lie on the unsigned boundaries and are common, so they must not be doubted.
        between = self._low.ne(0) & self._low.ne(self._high)
        shallow, left, below, inexact = map(
            self._bytes, (self._x.eq(self._high), self._gx, self._gy, between)
        )

        def unfolded(step: Value) -> Value:
            angle = self._bytes(step.to(I16))
            angle = (shallow < 0).select(angle, 2 * steps - angle)
            angle = (left < 0).select(4 * steps - angle, angle)
            angle = (below < 0).select((8 if signed else 4) * steps - angle, angle)
            if not signed:
                # An odd number of reflections has rounded up what must be rounded down.
                angle += ((~shallow ^ left ^ below) < 0).select(inexact, 0)
            return packing.unshuffle(b, angle).to(U8)

        # The signed estimate lags by a unit, or a zero gradient would seem to lie on a boundary.
        fixed = self._estimate(steps * unit, signed * (unit // 2 - 1))
        doubtful = (fixed & unit - 1).eq(unit - 1) if signed else (fixed & unit - 1).eq(0) & between
        step = b.variable(fixed >> _FRACTION_BITS)
        phase = b.variable(unfolded(step))
        with b.when(doubtful.any(), rare=True):
            table = b.table(I64, [n for fraction in angles.boundary_fractions(signed) for n in fraction])
            for lane in b.lanes_of(doubtful):
                k = step.lane(lane) + signed
                p, q = ((table + k.to(I64) * 16 + offset).load(I64) for offset in (0, 8))
                short = self._low.lane(lane).to(I64) * q <= self._high.lane(lane).to(I64) * p
                step.set(step.with_lane(lane, k - short.to(k.type)))
            phase.set(unfolded(step))
        return phase.get()

    def _bytes(self, value: Value) -> Value:
        """Saturated to int8, in the order of `packing.pack`. True is -1."""
        if value.type == BOOL:
            value = value.select(-1, self._b.constant(I16, 0))
        return packing.pack(self._b, value.clamp(I16.lowest, I16.highest).to(I16))

    def _estimate(self, octant: int, start: int) -> Value:
        """The nearest uint16 to ``start`` plus the folded angle, in units of which an octant has so many.

        int16 sides combine in one instruction, which makes Snell's formula cheaper than the polynomial.
        A zero gradient gives 0: its quotient is a NaN, whose low bits are clear.
        """
        (cosine, sine), scale = angles.MIDDLE, octant * 4 / math.pi
        if self._gx.type != I16:
            ratio, weights = abs(self._floats[0] / self._floats[1]), [c * scale for c in angles.ATAN_COARSE]
            return odd_polynomial(ratio, weights, start + _ROUNDER).view(I32).to(U16)
        across, along = self._combine(cosine, -sine), self._combine(sine, cosine)
        ratio = across / self._length.mul_add(angles.LENGTH_WEIGHT, along)
        rounded = ratio.mul_add(angles.RATIO_WEIGHT * scale, octant // 2 + start + _ROUNDER)
        return packing.truncate(self._b, rounded.view(I32))
