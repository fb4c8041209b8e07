"""Unpooling, by NumPy's own indexing."""

from typing import Any

import numpy as np

from poolkit.core.dtypes import NDArray
from poolkit.core.tensor import sizes_of
from poolkit.ops.unpool2d import Unpool2d


def compute(problem: Unpool2d, x: NDArray, indices: NDArray) -> list[NDArray]:
    size = sizes_of(problem.dst)
    channels_last = problem.src.layout in ("NHWC", "HWC")
    index: Any = indices.astype(np.int64)
    n, c, h, w = np.indices(x.shape)
    if problem.space == "tensor":
        n, c, h, w = np.unravel_index(index, size)
    elif problem.space == "plane":
        h, w = np.unravel_index(index, size[2:])
    elif problem.space == "window":
        dy, dx = np.unravel_index(index, (problem.rows.kernel, problem.columns.kernel))
        h = h * problem.rows.stride - problem.rows.before + dy
        w = w * problem.columns.stride - problem.columns.before + dx
    elif channels_last:
        h, w, c = np.unravel_index(index, (size.h, size.w, size.c))
    else:
        c, h, w = np.unravel_index(index, size[1:])

    order = (0, 2, 3, 1) if channels_last else (0, 1, 2, 3)
    targets = np.transpose(np.ravel_multi_index((n, c, h, w), size), order).ravel()
    # The first of each target in the reversed input is the last in row-major order.
    cells, first = np.unique(targets[::-1], return_index=True)
    result = np.full(size, problem.src.quant.zero_point if problem.src.quant else 0, x.dtype)
    result.reshape(-1)[cells] = x.transpose(order).ravel()[::-1][first]
    return [result]
