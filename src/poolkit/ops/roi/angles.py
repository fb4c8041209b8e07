"""The cosine and sine of a rotated box. Libraries round them differently, so all devices take these steps."""

import math
from typing import Any

import numpy as np

#: Up to here the quarter turns in an angle have 12 bits.
MAX_ANGLE = 4096.0
#: These add up to a quarter turn. The first two have 12 bits, so their multiples are exact.
QUARTER_TURN = (3217 / 2**11, -2391 / 2**29, -8.705515695504166e-10)


def series(first: int, itemsize: int) -> list[float]:
    """Taylor's coefficients, highest first, of the cosine (``first=0``) or of the sine over its angle (1)."""
    terms = 9 if itemsize == 8 else 6
    return [(-1) ** k / math.factorial(2 * k + first) for k in reversed(range(terms))]


def rotation(angle: np.floating) -> tuple[Any, Any]:
    """Each constant, product and sum is rounded to the angle's type."""
    real = type(angle)
    turns, rest = np.rint(angle * real(2 / math.pi)), angle
    for part in QUARTER_TURN:
        rest = rest - turns * real(part)

    def summed(first: int) -> Any:
        total = real(0)
        for coefficient in series(first, angle.itemsize):
            total = total * (rest * rest) + real(coefficient)
        return total

    cosine, sine = summed(0), summed(1) * rest
    return [(cosine, sine), (-sine, cosine), (-cosine, -sine), (sine, -cosine)][int(turns) % 4]
