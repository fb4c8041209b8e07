"""Rounding, requantising and comparing, as the manual states them."""

import numpy as np

from poolkit.core import dtypes
from poolkit.core.dtypes import DType, NDArray
from poolkit.core.quantization import Rescale


def _nearest(floor: NDArray, excess: NDArray, zero: int, ties: str) -> NDArray:
    """Round ``floor + fraction`` and add the zero point. ``excess`` has the sign of ``fraction - 1/2``."""
    judged = floor + zero if ties.endswith("_stored") else floor
    tie_goes_up = judged % 2 == 1 if ties.startswith("even") else judged >= 0
    result: NDArray = floor + zero + ((excess > 0) | ((excess == 0) & tie_goes_up))
    return result


def store_float(value: NDArray, zero: int, ties: str, dtype: DType) -> NDArray:
    """Round real values, given in output steps, to stored integers."""
    value = np.clip(value.astype(np.float64), -1e6, 1e6)
    floor = np.floor(value)
    stored = _nearest(floor.astype(np.int64), value - (floor + 0.5), zero, ties)
    return np.asarray(np.clip(stored, *dtypes.integer_range(dtype)), dtype)


def store_mean(total: NDArray, divisor: NDArray | int, rescale: Rescale, ties: str, dtype: DType) -> NDArray:
    """The stored form of ``total / divisor``, where ``total`` sums stored inputs less their zero point."""
    if rescale.changes:
        value = total.astype(np.float32) * np.float32(rescale.ratio) / np.asarray(divisor, np.float32)
        return store_float(value, rescale.zero_out, ties, dtype)
    floor, remainder = total // divisor, total % divisor
    return _nearest(floor, 2 * remainder - divisor, rescale.zero_out, ties).astype(dtype)


def requantise(stored: NDArray, rescale: Rescale, ties: str) -> NDArray:
    if not rescale.changes:
        return stored
    return store_mean(stored.astype(np.int64) - rescale.zero_in, 1, rescale, ties, stored.dtype)


def maximum(values: NDArray, axis: int | tuple[int, ...]) -> NDArray:
    """The IEEE 754 maximum of float64 values: NaN propagates, and +0 is above -0."""
    best = values.max(axis=axis)
    return np.where(best == 0, np.where(np.signbit(values).all(axis=axis), -0.0, 0.0), best)


def narrow(values: NDArray, dtype: DType) -> NDArray:
    """Float64 values in ``dtype``. Every NaN becomes the positive one with all its bits set."""
    result = values.astype(dtype)
    if dtypes.is_float(dtype):
        bits = result.view(f"i{dtype.itemsize}")
        bits[np.isnan(values)] = np.iinfo(bits.dtype).max
    return result
