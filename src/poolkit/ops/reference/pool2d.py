"""Pooling, one tap of the window at a time."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from poolkit.core import dtypes
from poolkit.core.dtypes import NDArray
from poolkit.ops.blocks import Blocks
from poolkit.ops.geometry import Axis
from poolkit.ops.pool2d import Pool2d
from poolkit.ops.reference import arithmetic, blocks


def compute(problem: Pool2d, x: NDArray) -> list[NDArray]:
    if isinstance(problem, Blocks) and not problem.is_plain:
        return blocks.compute(problem, x)
    if problem.info.op in ("avg", "l2"):
        return [_sum(problem, x)]
    values, *indices = _first_extreme(problem, x) if problem.info.return_indices else [_extreme(problem, x)]
    stored = arithmetic.narrow(values, x.dtype)
    return [arithmetic.requantise(stored, problem.rescale, problem.info.convention.ties), *indices]


def window_cells(axis: Axis) -> NDArray:
    """A row of cell numbers for each window. Short adaptive windows end in cells past the input."""
    if not axis.uneven:
        padded = np.arange(-axis.before, axis.size + axis.after + axis.stride + axis.extent)
        windows = np.lib.stride_tricks.sliding_window_view(padded, axis.extent)
        return windows[:: axis.stride, :: axis.dilation][: axis.out]
    cells = np.full((axis.out, axis.kernel), axis.size)
    for o, row in enumerate(cells):
        inside = range(o * axis.size // axis.out, -(-(o + 1) * axis.size // axis.out))
        row[: len(inside)] = inside
    return cells


def _gather(values: NDArray, axis: Axis, position: int, fill: float) -> NDArray:
    """Replace one axis by its windows, and append an axis for their taps."""
    cells = window_cells(axis)
    inside = (cells >= 0) & (cells < axis.size)
    taken = np.moveaxis(values, position, -1)[..., np.where(inside, cells, 0)]
    return np.moveaxis(np.where(inside, taken, fill), -2, position)


def _sum(problem: Pool2d, x: NDArray) -> NDArray:
    info, floats = problem.info, dtypes.is_float(x.dtype)
    total = x.astype(np.float64) if floats else x.astype(np.int64) - problem.rescale.zero_in
    if info.op == "l2":
        total = total * total
    counts = []
    for position, axis in ((2, problem.rows), (3, problem.columns)):
        total = _gather(total, axis, position, 0).sum(axis=-1)
        cells = window_cells(axis)
        real = (cells >= 0) & (cells < axis.size)
        counts.append((cells < axis.size + axis.after if info.count_include_pad else real).sum(axis=1))
    divisor = np.outer(*counts)
    if not floats:
        return arithmetic.store_mean(total, divisor, problem.rescale, info.convention.ties, x.dtype)
    if info.op == "avg" or info.convention.l2 == "mean":
        total = total / divisor
    return np.asarray(np.sqrt(total) if info.op == "l2" else total, x.dtype)


def _extreme(problem: Pool2d, x: NDArray) -> NDArray:
    sign = 1 if problem.info.op == "max" else -1
    best = sign * x.astype(np.float64)
    for position, axis in ((2, problem.rows), (3, problem.columns)):
        best = arithmetic.maximum(_gather(best, axis, position, -np.inf), -1)
    return sign * best


def _first_extreme(problem: Pool2d, x: NDArray) -> list[NDArray]:
    """Visit the taps in row-major order; only a strictly better one replaces the best so far."""
    sign = 1 if problem.info.op == "max" else -1
    values = sign * x.astype(np.float64)
    numbers = cell_numbers(problem.info.convention.indices, problem.src.layout, x.shape)
    shape = (*x.shape[:2], problem.rows.out, problem.columns.out)
    best, index = np.zeros(shape), np.full(shape, -1)
    for tap, (cell, inside) in enumerate(_taps(problem)):
        value = values[cell]
        better = inside & ((index < 0) | (value > best) | (np.isnan(value) & ~np.isnan(best)))
        best = np.where(better, value, best)
        index = np.where(better, tap if problem.info.convention.indices == "window" else numbers[cell], index)
    return [sign * best, index]


def _taps(problem: Pool2d) -> Iterator[tuple[tuple[slice | NDArray, ...], NDArray]]:
    rows, columns = problem.rows, problem.columns
    for h, w in product(window_cells(rows).T, window_cells(columns).T):
        inside = np.outer((h >= 0) & (h < rows.size), (w >= 0) & (w < columns.size))
        yield (slice(None), slice(None), *np.ix_(h % rows.size, w % columns.size)), inside


def cell_numbers(space: str, layout: str | None, shape: tuple[int, ...]) -> NDArray:
    """The index of every cell of an NCHW array."""
    n, c, h, w = shape
    if space == "tensor":
        return np.arange(n * c * h * w).reshape(shape)
    if space != "item":
        return np.broadcast_to(np.arange(h * w).reshape(h, w), shape)
    if layout in ("NHWC", "HWC"):
        return np.broadcast_to(np.arange(c * h * w).reshape(h, w, c).transpose(2, 0, 1), shape)
    return np.broadcast_to(np.arange(c * h * w).reshape(c, h, w), shape)
