"""Block reduction in plain NumPy."""

import numpy as np

from poolkit.core import dtypes
from poolkit.core.dtypes import NDArray
from poolkit.ops import arithmetic
from poolkit.ops.pooling import blocks, totals
from poolkit.ops.pooling.problem import Pooling


def forward(problem: Pooling, x: NDArray, mask: NDArray | None = None) -> list[NDArray]:
    valid = blocks.is_data(x, problem.reduction.nodata) & (True if mask is None else ~mask)
    valid, cells = _by_block(problem, valid), _by_block(problem, x)
    cells = cells.astype(totals.total_type(x.dtype, problem.taps))
    op, count = problem.reduction.op, valid.sum(-1)
    divisor = np.ones_like(count)
    if op in ("avg", "sum"):
        total, divisor = np.where(valid, cells, 0).sum(-1), count if op == "avg" else divisor
    elif op == "mode":
        total = _mode(cells + 0, valid)
    elif op == "median":
        total, divisor = _middle(_sorted(cells, valid), count)
    elif dtypes.is_float(x.dtype):
        sign = 1 if op == "max" else -1
        total = sign * arithmetic.maximum(np.where(valid, sign * cells, -np.inf), -1)
    else:
        total = _at(_sorted(cells, valid), count - 1 if op == "max" else 0 * count)
    return [totals.stored(problem, total, divisor, count > 0)]


def _by_block(problem: Pooling, x: NDArray) -> NDArray:
    """The cells of each block along one last axis, with zeros where a block is short."""
    kept = x[tuple(slice(axis.out * axis.kernel) for axis in problem.axes)]
    padded = np.zeros([axis.out * axis.kernel for axis in problem.axes], x.dtype)
    padded[tuple(map(slice, kept.shape))] = kept
    split = padded.reshape([n for axis in problem.axes for n in (axis.out, axis.kernel)])
    return split.transpose(*range(0, split.ndim, 2), *range(1, split.ndim, 2)).reshape(*problem.dst.shape, -1)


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
