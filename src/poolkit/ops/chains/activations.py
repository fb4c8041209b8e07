"""The activations of a chain, and the numbers that kernels compute them from."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

ACTIVATIONS = ("identity", "relu", "relu6", "leaky_relu", "hardswish", "silu", "gelu_tanh", "gelu")
#: GELU's usual approximation is ``z * sigmoid(TANH_LINEAR * z + TANH_CUBIC * z ** 3)``.
TANH_LINEAR = math.sqrt(8 / math.pi)
TANH_CUBIC = 0.044715 * TANH_LINEAR
#: By the bytes of an element, the degree at which `tail_series` is as exact as the element.
_DEGREES = {2: 5, 4: 9, 8: 24}


class Activation(NamedTuple):
    name: str = "identity"
    slope: float = 0.0
    """That of a leaky ReLU under zero."""


@cache
def tail_series(itemsize: int) -> tuple[float, ...]:
    """The normal distribution has ``exp(-z * z / 2) * p(u) / (4 + z)`` above a positive ``z``.

    These are the coefficients of the polynomial ``p``, lowest first. ``u`` is ``8 / (4 + z) - 1``.
    """

    def wanted(u: float) -> float:
        z = 8 / (u + 1) - 4
        if z < 3:
            return math.erfc(z / math.sqrt(2)) / 2 * math.exp(z * z / 2) * (4 + z)
        fraction = z  # Laplace's continued fraction, which needs no huge exponential.
        for depth in range(100, 0, -1):
            fraction = z + depth / fraction
        return (4 + z) / fraction / math.sqrt(2 * math.pi)

    series = np.polynomial.Chebyshev.interpolate(np.vectorize(wanted), _DEGREES[itemsize])
    return tuple(map(float, series.convert(kind=np.polynomial.Polynomial).coef))
