"""The constants with which every compiled kernel finds a phase.

A kernel folds (gx, gy) into the first octant, as ``low / high`` with ``0 <= low <= high``, and estimates the
angle in float32. An integer phase changes at angles whose tangents are irrational, so no float can
say on which side of one a close pair lies. For such pairs the kernel compares with a fraction instead.
"""

from functools import cache

import numpy as np

from poolkit.core.dtypes import DType

#: ``atan(t) = t * P(t * t)`` on [0, 1], lowest power first. Minimax fits; the errors are in radians.
ATAN_COARSE = (0.999977219, -0.332622829, 0.193540382, -0.116426495, 0.0526473652, -0.0117191408)  # 1.7e-6
ATAN_FINE = (
    0.999999985,
    -0.333330733,
    0.199926195,
    -0.142036449,
    0.106409358,
    -0.0750429833,
    0.0426915636,
    -0.016068656,
    0.00284989636,
)  # relative, 1.5e-8

#: Given the gradient's length, the angle takes four operations in place of the polynomial's seven. With its
#: components across and along the direction MIDDLE, the angle is within 3.4e-6 radians of
#: ``π/8 + RATIO_WEIGHT * across / (along + LENGTH_WEIGHT * length)``: Snell's formula, refitted.
MIDDLE = 2378, 985
RATIO_WEIGHT, LENGTH_WEIGHT = 2.98064310, 5098.35486

#: An estimate within this many steps of a boundary is settled exactly. Either fit is off by under
#: 2.0e-4 of a degree, and float32 arithmetic with a loose division adds under 4e-5.
DOUBT = 2.0**-12

#: Up to here, a correctly rounded float32 root of gx² + gy² always lies on the right side of a half.
SMALL_GRADIENT = 1024

_BITS = 160
_ONE = 1 << _BITS
_PI = 0x3243F6A8885A308D313198A2E03707344A4093822


def steps_per_octant(signed: bool) -> int:
    return 32 if signed else 45


@cache
def boundary_fractions(signed: bool) -> tuple[tuple[int, int], ...]:
    """For each boundary ``k`` of the octant, the (p, q) that decides it for all int32 gradients.

    The angle is at or past the boundary exactly when ``low * q > high * p``. Boundary ``k`` lies at
    ``k - 1/2`` steps for the signed phase, which rounds, and at ``k`` degrees for the unsigned one.
    """
    steps = steps_per_octant(signed)
    halves = [2 * k - 1 if signed else 2 * k for k in range(1, steps + 1)]
    return ((-1, 1), *(_fraction_below(_tangent(_PI * half // (8 * steps))) for half in halves))


def largest_phase(dtype: DType, signed: bool) -> float:
    """The largest float of this type under a full turn, or under half a turn if unsigned."""
    turn = 2 * np.pi if signed else np.pi
    nearest = np.array(turn).astype(dtype)
    if float(nearest) < turn:
        return float(nearest)
    return float(np.array(nearest.view(f"i{dtype.itemsize}") - 1, f"i{dtype.itemsize}").view(dtype))


def _tangent(angle: int) -> int:
    """In fixed point, by the Taylor series of sine and cosine."""
    sums, term, power = [0, 0, 0, 0], _ONE, 0
    while term:
        sums[power % 4] += term
        power += 1
        term = (term * angle >> _BITS) // power
    return ((sums[1] - sums[3]) << _BITS) // (sums[0] - sums[2])


def _fraction_below(value: int, limit: int = 2**31) -> tuple[int, int]:
    """The largest fraction under a fixed-point value in (0, 1] whose denominator is within ``limit``."""
    value -= 1 << 32  # Far under the spacing of such fractions; it keeps tan(45°) = 1 itself out.
    p, q, upper_p, upper_q = 0, 1, 1, 1
    while q + upper_q <= limit:
        under, over = value * q - p * _ONE, upper_p * _ONE - value * upper_q
        if under > over:
            moves = min((under - 1) // over, (limit - q) // upper_q)
            p, q = p + moves * upper_p, q + moves * upper_q
        else:
            moves = max(over // under, 1)
            upper_p, upper_q = upper_p + moves * p, upper_q + moves * q
    return p, q
