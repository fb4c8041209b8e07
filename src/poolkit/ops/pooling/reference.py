"""Pooling and its backward pass in plain NumPy."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import reduce
from itertools import product
from typing import Any

import numpy as np

from poolkit.core import dtypes
from poolkit.core.dtypes import NDArray
from poolkit.ops import arithmetic
from poolkit.ops.pooling import block_reference
from poolkit.ops.pooling.clamping import Bounds
from poolkit.ops.pooling.geometry import BORDERS, Axis
from poolkit.ops.pooling.problem import Pooling, PoolingBackward, PowerBackward
from poolkit.ops.pooling.reduction import Power


def forward(problem: Pooling, x: NDArray, *mask: NDArray) -> list[NDArray]:
    if problem.placement.blocks:
        return block_reference.forward(problem, x, *mask)
    if problem.placement.border:
        return forward(*_padded(problem, x))
    reduction, epilogue = problem.reduction, problem.epilogue
    values = x.astype(np.float64 if dtypes.is_float(x.dtype) or reduction.is_extreme else np.int64)
    indices: list[NDArray] = []
    sign = 1 if reduction.op == "max" else -1
    if problem.has_indices:
        best, *indices = _first_maximum(problem, sign * values)
        result = sign * best
    elif reduction.is_extreme:
        result = sign * _over_windows(problem, sign * values, arithmetic.maximum, -np.inf)
    elif reduction.power:
        result = _norm(problem, reduction.power, values)
    else:
        result = _mean(problem, values - epilogue.rescale.zero_in)
    stored = arithmetic.narrow(result, problem.dst.dtype)
    if reduction.is_extreme:
        stored = arithmetic.requantise(stored, epilogue.rescale, epilogue.ties)
    return [_clamped(stored, epilogue.bounds) if epilogue.bounds else stored, *indices]


def _clamped(stored: NDArray, bounds: Bounds) -> NDArray:
    dtype = stored.dtype
    low, high = np.array(bounds, f"i{dtype.itemsize}").view(dtype) if dtypes.is_float(dtype) else bounds
    return np.where(stored < low, low, np.where(stored > high, high, stored)).astype(dtype)


def backward(problem: PoolingBackward, grad: NDArray, *saved: NDArray) -> list[NDArray]:
    layer, result, term = problem.forward, np.zeros(problem.dst.shape), grad.astype(np.float64)
    if layer.reduction.divides:
        term = term / _divisors(layer)
    numbers = cell_numbers("plane", None, result.shape)
    for tap, (cell, inside) in enumerate(_taps(layer)):
        number = tap if layer.epilogue.indices == "window" else numbers[cell]
        chosen = inside & (number == saved[0]) if layer.reduction.is_extreme else inside
        np.add.at(result, cell, np.where(chosen, term, 0))
    return [result]


def power_backward(problem: PowerBackward, grad: NDArray, y: NDArray, x: NDArray) -> list[NDArray]:
    power, result = problem.power, np.zeros(x.shape)
    grad, y, x = (array.astype(np.float64) for array in (grad, y, x))
    for cell, inside in _taps(problem.forward):
        share = abs(x[cell] / y) ** (power.value - 1) * (1 if power.is_odd else np.sign(x[cell]))
        np.add.at(result, cell, np.where(inside & (y != 0), grad * share, 0))
    return [result]


def _padded(problem: Pooling, x: NDArray) -> tuple[Pooling, NDArray]:
    """The same problem on a copy of the input that has its border."""
    widths, border = [(0, 0), (0, 0), *((a.before, a.after) for a in problem.axes)], problem.placement.border
    mode: Any = BORDERS[border or ""]
    x = np.pad(
        x, widths, mode, **{"constant_values": problem.epilogue.rescale.zero_in} if mode == "constant" else {}
    )
    axes = tuple(replace(a, size=a.before + a.size + a.after, before=0, after=0) for a in problem.axes)
    return replace(problem, axes=axes, placement=problem.placement._replace(border=None)), x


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


def _is_inside(axis: Axis, cells: NDArray) -> NDArray:
    return (cells >= 0) & (cells < axis.size)


def _over_windows(problem: Pooling, values: NDArray, combine: Callable[..., NDArray], fill: float) -> NDArray:
    """Reduce one axis after the other, with ``fill`` for the cells outside the input."""
    for position, axis in enumerate(problem.axes, start=2):
        cells = window_cells(axis)
        taken = np.moveaxis(values, position, -1)[..., cells % axis.size]
        values = np.moveaxis(combine(np.where(_is_inside(axis, cells), taken, fill), -1), -1, position)
    return values


def _divisors(problem: Pooling) -> NDArray:
    def counts(axis: Axis) -> Any:
        cells = window_cells(axis)
        counted = (
            cells < axis.size + axis.after if problem.reduction.counts_padding else _is_inside(axis, cells)
        )
        return counted.sum(axis=1)

    return np.asarray(problem.reduction.divisor or reduce(np.multiply.outer, map(counts, problem.axes)))


def _mean(problem: Pooling, terms: NDArray) -> NDArray:
    total, divisor, epilogue = _over_windows(problem, terms, np.sum, 0), _divisors(problem), problem.epilogue
    if total.dtype.kind == "f":
        return np.asarray(total / divisor)
    return arithmetic.store_mean(total, divisor, epilogue.rescale, epilogue.ties, problem.dst.dtype)


def _norm(problem: Pooling, power: Power, values: NDArray) -> NDArray:
    """Cells are scaled by their window's largest, so that no power leaves the range of float64."""
    largest = _over_windows(problem, abs(values), np.max, 0)
    if power.is_infinite:
        return largest
    finite, total = np.isfinite(largest) & (largest > 0), np.zeros(largest.shape)
    # With a small power, a power of two will do, and that scales exactly.
    scale = np.where(finite, np.ldexp(0.5, np.frexp(largest)[1]) if power.whole else largest, 1)
    for cell, inside in _taps(problem):
        total += np.where(inside, ((values if power.signed else abs(values))[cell] / scale) ** power.value, 0)
    total = total / _divisors(problem) if problem.reduction.divides else total
    return np.asarray(total ** (1 / power.value) * scale)


def _first_maximum(problem: Pooling, values: NDArray) -> list[NDArray]:
    """Visit the taps in row-major order; only a strictly better one replaces the best so far."""
    space = problem.epilogue.indices
    numbers = cell_numbers(space, problem.src.layout, values.shape)
    shape = (*values.shape[:2], *(axis.out for axis in problem.axes))
    best, index = np.zeros(shape), np.full(shape, -1)
    for tap, (cell, inside) in enumerate(_taps(problem)):
        value = values[cell]
        better = inside & ((index < 0) | (value > best) | (np.isnan(value) & ~np.isnan(best)))
        best = np.where(better, value, best)
        index = np.where(better, tap if space == "window" else numbers[cell], index)
    return [best, index]


def _taps(problem: Pooling) -> Iterator[tuple[Any, NDArray]]:
    """For each tap, the index that picks it from every window, and in which windows it is an input cell."""
    for tap in product(*(window_cells(axis).T for axis in problem.axes)):
        along = [*zip(problem.axes, tap, strict=True)]
        cell = np.ix_(*(cells % axis.size for axis, cells in along))
        yield (slice(None), slice(None), *cell), reduce(np.logical_and.outer, (_is_inside(*a) for a in along))


def cell_numbers(space: str, layout: str | None, shape: tuple[int, ...]) -> NDArray:
    """The index of every cell of a channels-first array."""
    counted = {"tensor": shape, "item": shape[1:]}.get(space, shape[2:])
    numbers = np.arange(np.prod(counted))
    if space == "item" and (layout or "").endswith("C"):
        return np.broadcast_to(np.moveaxis(numbers.reshape(*shape[2:], shape[1]), -1, 0), shape)
    return np.broadcast_to(numbers.reshape(counted), shape)
