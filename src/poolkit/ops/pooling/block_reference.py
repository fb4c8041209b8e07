"""Block reduction and sliding statistics in plain NumPy."""

from typing import Any

import numpy as np

from poolkit.core import dtypes
from poolkit.core.dtypes import NDArray
from poolkit.ops import arithmetic
from poolkit.ops.pooling import blocks, totals
from poolkit.ops.pooling.geometry import BORDERS
from poolkit.ops.pooling.problem import Pooling


def forward(problem: Pooling, x: NDArray, mask: NDArray | None = None) -> list[NDArray]:
    valid = blocks.is_data(x, problem.reduction.nodata) & (True if mask is None else ~mask)
    return _statistic(
        problem, _windows(problem, x, 0), _windows(problem, valid, bool(problem.placement.border))
    )


def _windows(problem: Pooling, x: NDArray, constant: Any) -> NDArray:
    """The cells of each window along one last axis. Those outside that show no cell are ``constant``."""
    mode: Any = BORDERS[problem.placement.border or "constant"]
    widths = [(axis.before, axis.overhang) for axis in problem.axes]
    padded = np.pad(x, widths, mode, **{"constant_values": constant} if mode == "constant" else {})
    windows = np.lib.stride_tricks.sliding_window_view(padded, [axis.kernel for axis in problem.axes])
    return windows[tuple(slice(0, None, axis.stride) for axis in problem.axes)].reshape(
        *problem.dst.shape, -1
    )


def _statistic(problem: Pooling, cells: NDArray, valid: NDArray) -> list[NDArray]:
    """The cells of each result lie along the last axis."""
    is_float = dtypes.is_float(cells.dtype)
    cells = cells.astype(totals.total_type(cells.dtype, problem.taps))
    op, count = problem.reduction.op, valid.sum(-1)
    divisor = np.ones_like(count)
    if op in ("avg", "sum"):
        total, divisor = np.where(valid, cells, 0).sum(-1), count if op == "avg" else divisor
    elif op == "count":
        return [count.astype(problem.dst.dtype)]
    elif problem.reduction.is_spread:
        total = _variance(cells, valid, problem.reduction.ddof) ** (0.5 if op == "std" else 1)
    elif op == "mode":
        total = _mode(cells + 0, valid)
    elif op == "median":
        total, divisor = _middle(_sorted(cells, valid), count)
    elif is_float:
        sign = 1 if op == "max" else -1
        total = sign * arithmetic.maximum(np.where(valid, sign * cells, -np.inf), -1)
    else:
        total = _at(_sorted(cells, valid), count - 1 if op == "max" else 0 * count)
    return [totals.stored(problem, total, divisor, count >= problem.reduction.min_count)]


def _variance(cells: NDArray, valid: NDArray, ddof: int) -> NDArray:
    """In two passes over the differences from one of the cells, which for integers are exact."""
    differences = np.where(valid, cells - _at(cells, valid.argmax(-1))[..., None], 0).astype(np.float64)
    count = valid.sum(-1, keepdims=True)
    deviations = np.where(valid, differences - differences.sum(-1, keepdims=True) / count, 0)
    return np.asarray((deviations**2).sum(-1) / (count[..., 0] - ddof))


def _sorted(cells: NDArray, valid: NDArray) -> NDArray:
    """Each block's valid cells come first, with any NaN the last of them. Adding 0 turns -0 into 0."""
    last = np.nan if cells.dtype.kind == "f" else cells.max()
    return np.sort(np.where(valid, cells + 0, last), axis=-1)


def _at(cells: NDArray, index: NDArray) -> NDArray:
    return np.take_along_axis(cells, index[..., None], -1)[..., 0]


def _mode(cells: NDArray, valid: NDArray) -> NDArray:
    """The first cell to hold one of the most frequent values. All NaNs are one value."""
    values = np.unique(cells, return_inverse=True)[1].reshape(cells.shape)
    block = np.arange(cells[..., 0].size).reshape(*cells.shape[:-1], 1)
    pairs = np.where(valid, block * (values.max() + 1) + values, -1)
    _, pair, counts = np.unique(pairs, return_inverse=True, return_counts=True)
    return _at(cells, np.argmax(np.where(valid, counts[pair].reshape(cells.shape), 0), -1))


def _middle(cells: NDArray, count: NDArray) -> tuple[NDArray, NDArray]:
    """The median as a total and its divisor."""
    low, high, last = (_at(cells, index) for index in ((count - 1) // 2, count // 2, count - 1))
    if cells.dtype.kind != "f":
        return low + high, np.full(count.shape, 2)
    mean = np.where(np.isinf(low + high), low / 2 + high / 2, (low + high) / 2)
    return np.where(np.isnan(last), last, mean), np.ones_like(count)
