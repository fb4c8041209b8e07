"""Sums of blocks, and blocks with cells to skip."""

import numpy as np

from poolkit.core import dtypes
from poolkit.core.dtypes import NDArray
from poolkit.ops.blocks import Blocks
from poolkit.ops.reference import arithmetic


def compute(problem: Blocks, x: NDArray) -> list[NDArray]:
    floats, (height, width) = dtypes.is_float(x.dtype), (problem.rows.kernel, problem.columns.kernel)
    values = x.astype(np.float64 if floats else np.int64)
    valid = (
        ~np.isnan(values)
        if problem.skips_nan
        else values != (np.nan if problem.nodata is None else problem.nodata)
    )

    def in_blocks(cells: NDArray, fill: float) -> NDArray:
        padded = np.pad(
            np.where(valid, cells, fill), [(0, 0), (0, 0), (0, height), (0, width)], constant_values=fill
        )
        down, across = problem.rows.out, problem.columns.out
        return padded[..., : down * height, : across * width].reshape(
            *x.shape[:2], down, height, across, width
        )

    count = in_blocks(valid, 0).sum(axis=(3, 5))
    if problem.op in ("max", "min"):
        sign = 1 if problem.op == "max" else -1
        result = sign * arithmetic.maximum(in_blocks(sign * values.astype(np.float64), -np.inf), (3, 5))
    else:
        result = in_blocks(values, 0).sum(axis=(3, 5))
    if problem.op == "mean":
        ties, cells = problem.info.convention.ties, np.maximum(count, 1)
        result = (
            result / cells if floats else arithmetic.store_mean(result, cells, problem.rescale, ties, x.dtype)
        )
    return [
        arithmetic.narrow(
            np.where(count, result, 0 if problem.nodata is None else problem.nodata), problem.dst.dtype
        )
    ]
