"""Bounds on the results of pooling, as in a fused ReLU or ReLU6.

A result under the lower bound becomes that bound, and likewise above. NaN stays, and so do indices.
"""

import math
import numbers
from typing import Any, NamedTuple

import numpy as np

from poolkit.core import checks, dtypes, sizes
from poolkit.core.errors import BadTypeError, BadValueError
from poolkit.core.tensor import TensorInfo

#: In steps of any integer type, this is past every value.
_FAR = 2.0**40


class Bounds(NamedTuple):
    """As the output stores them. Floats are given by their bits, as signed integers."""

    lowest: int
    highest: int


def as_clamp(value: Any) -> tuple[float, float] | None:
    """Real bounds. None leaves an end open."""
    if value is None:
        return None
    items = checks.sequence(value) or ()
    if len(items) != 2 or not all(map(_is_bound, items)):
        raise BadTypeError(f"clamp={value!r} must be a pair of numbers, of which either may be None")
    low, high = (_real(item, end) for item, end in zip(items, (-math.inf, math.inf), strict=True))
    if not low <= high:
        raise BadValueError(f"clamp={value!r} must give the lower bound first, and neither may be NaN")
    return low, high


def _is_bound(item: Any) -> bool:
    return item is None or (isinstance(item, numbers.Real) and not isinstance(item, bool))


def _real(bound: Any, open_end: float) -> float:
    try:
        return open_end if bound is None else float(bound) + 0.0  # The sum makes -0 into 0.
    except OverflowError:
        return math.inf if bound > 0 else -math.inf


def stored_bounds(clamp: tuple[float, float] | None, output: TensorInfo) -> Bounds | None:
    return None if clamp is None else Bounds._make(_stored(bound, output) for bound in clamp)


def _stored(bound: float, output: TensorInfo) -> int:
    """The nearest value that the output holds. Halves of a step go away from zero, as LiteRT has it."""
    dtype, quant = output.dtype, output.quant
    if dtypes.is_float(dtype):
        with np.errstate(over="ignore"):
            return int(np.array(bound).astype(dtype).view(f"i{dtype.itemsize}"))
    steps = min(abs(bound), _FAR)
    if quant:
        steps = sizes.float32(sizes.least(abs(bound) / quant.scale, _FAR))
    nearest = math.floor(steps + 0.5) * (-1 if bound < 0 else 1)
    return sizes.clamp(nearest + (quant.zero_point if quant else 0), *dtypes.integer_range(dtype))
