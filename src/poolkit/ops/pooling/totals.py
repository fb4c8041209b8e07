"""From the totals of blocks to their stored results, exactly and in NumPy."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from poolkit.core import dtypes
from poolkit.core.dtypes import DType, NDArray
from poolkit.core.errors import BadValueError
from poolkit.ops import arithmetic
from poolkit.ops.pooling.blocks import Marks, avoids_nodata, skips
from poolkit.ops.pooling.problem import Pooling


class Totals(NamedTuple):
    """What a level of a pyramid hands on to the next."""

    sums: NDArray
    counts: NDArray

    @classmethod
    def of(cls, first: Pooling, levels: int, fields: Sequence[NDArray]) -> "Totals":
        """From the `field_types` of the last of so many levels."""
        sums, *others = fields
        if _has_halves(first):
            highs = others.pop(0)
            sums = (highs.astype(object) << 32) + (sums - (highs << 32)).astype(np.uint64).astype(object)
        spans = ((axis.size, axis.kernel**levels) for axis in first.axes)
        sides = [np.minimum(size - np.arange(0, size, span), span) for size, span in spans]
        return cls(sums, np.asarray(others[0] if others else math.prod(np.ix_(*sides)), np.int64))


def _has_halves(problem: Pooling) -> bool:
    return problem.src.dtype.name in ("int64", "uint64")


def field_types(first: Pooling) -> list[DType]:
    """How a kernel hands totals on: sums, those of the top halves if the sums can wrap, and any counts."""
    sums = [first.src.dtype] * 2 if _has_halves(first) else [total_type(first.src.dtype, 1)]
    return sums + [np.dtype(np.int64)] * skips(first)


def total_type(dtype: DType, cells: int) -> DType:
    """What sums so many cells without overflow. The widest sums are Python's integers."""
    if dtypes.is_float(dtype):
        return np.dtype(np.float64)
    return np.dtype(np.int64 if cells << 8 * dtype.itemsize < 2**63 else object)


def stored(problem: Pooling, total: NDArray, divisor: NDArray, has_data: NDArray) -> NDArray:
    """``total / divisor`` as the problem's result."""
    dtype, marks, divisor = problem.dst.dtype, Marks.of(problem), np.maximum(divisor, 1)
    with np.errstate(all="ignore"):
        if dtypes.is_float(dtype):
            result = arithmetic.narrow(np.asarray(total / divisor, np.float64), dtype)
        elif problem.reduction.op == "sum":
            lowest, highest = dtypes.integer_range(dtype)
            if total.dtype == object and ((total < lowest) | (total > highest)).any():
                raise BadValueError(problem.failure)
            result = total.astype(dtype)
        else:
            result = arithmetic.store_mean(
                total, divisor, problem.epilogue.rescale, problem.epilogue.ties, dtype
            )
        if avoids_nodata(problem):
            is_under = total < divisor.astype(total.dtype) * marks.empty.item()
            result = np.where(result == marks.empty, np.where(is_under, marks.below, marks.above), result)
    if problem.may_hit_mark and (has_data & (result == marks.empty)).any():
        raise BadValueError(problem.failure)
    return np.where(has_data, result, marks.empty)
