"""A TIFF's overviews. Each spans the whole image, so where a side does not divide, its cells are no blocks.

As in GDAL, such a cell takes every finer cell that it touches, and a mean weighs each by the part covered.
"""

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from itertools import takewhile
from typing import Any

import numpy as np

import poolkit as pk
from poolkit.cli import methods, tiles
from poolkit.cli.arrays import Array, is_masked
from poolkit.cli.files import values
from poolkit.cli.files.axes import Sampling
from poolkit.cli.files.raster import Raster
from poolkit.cli.reducing import Method, Result, reduced
from poolkit.core.dtypes import NDArray
from poolkit.core.integers import ceil_div
from poolkit.ops.pooling.geometry import Axis, adaptive_axis

#: An extreme or a median is taken from the finest level on which a cell covers at most this many a side.
_WIDEST_CELL = 512
_MEAN_BAND, _PICKED_BAND = 1 << 16, 1 << 18


def overviews(raster: Raster, block: Sequence[int], op: str, count: int, **options: Any) -> list[Raster]:
    """The input and its levels. Those that divide it are blocks, from one pass."""

    def divides(level: int) -> bool:
        return all(n % side**level in (0, n) for n, side in zip(raster.shape, block, strict=True))

    whole = len([*takewhile(divides, range(1, count + 1))])
    levels = [raster, *(reduced(raster, methods.pyramid(block, whole, **options), op) if whole else ())]
    while len(levels) <= count:
        shape = [*map(ceil_div, levels[-1].shape, block)]
        # A mean or a mode comes from the level before, as GDAL's does. The others would spread that way.
        near = (own for own in levels if max(map(ceil_div, own.shape, shape)) <= _WIDEST_CELL)
        source = levels[-1] if op in ("mean", "mode") else next(near, levels[-1])
        axes = {i: adaptive_axis(size, shape[i]) for i, size in enumerate(source.shape) if size > shape[i]}
        sampling = {i: Sampling(axis.size / axis.out) for i, axis in axes.items()}
        levels += reduced(source, Method(partial(_stretched, axes), [sampling]), op)
    return levels


def _stretched(axes: Mapping[int, Axis], x: Array, op: str, nodata: Any = None, **_: Any) -> list[Array]:
    """A sum is weighted, as a mean is."""
    result = Result(np.dtype(np.float64) if op == "sum" else x.dtype, nodata, is_masked(x))
    reduce, band = (_weighed, _MEAN_BAND) if op in ("mean", "sum") else (_picked, _PICKED_BAND)
    function = partial(tiles.in_bands, partial(reduce, op, result), band)
    return tiles.mapped(function, x, axes, [result.dtype], rereads=False)


@lru_cache(maxsize=16)
def _windows(span: tiles.Span) -> tuple[NDArray, NDArray]:
    """For each result a column of its cells, and the parts covered. A short one repeats its last, with 0."""
    size, count = span.axis.size, span.axis.out
    # In units of 1 / count of a cell, all edges are whole numbers.
    starts = np.arange(span.results.start, span.results.stop) * size
    firsts, lasts = starts // count, (starts + size - 1) // count
    cells = firsts + np.arange((lasts - firsts).max() + 1)[:, None]
    covered = np.minimum(starts + size, (cells + 1) * count) - np.maximum(starts, cells * count)
    return np.minimum(cells, lasts) - span.cells.start, covered.clip(0) / math.gcd(size, count)


def _pooled(spans: Sequence[tiles.Span]) -> dict[int, tuple[NDArray, NDArray]]:
    return {i: _windows(span) for i, span in enumerate(spans) if span.axis.out < span.axis.size}


def _weighed(op: str, result: Result, spans: Sequence[tiles.Span], x: Any) -> list[Any]:
    holes, windows = values.holes(result.nodata, x), _pooled(spans)
    areas: Any = math.prod(weights[:, 0].sum() for _, weights in windows.values())
    if holes.all():
        totals, areas = np.zeros([len(span.results) for span in spans]), 0
    elif holes.any() or x.itemsize == 8:
        totals, areas = _totals(values.as_floats(result.nodata, 0, x), windows), _totals(~holes, windows)
    else:
        totals = _totals(np.ma.getdata(x), windows)
    return [totals if op == "sum" else result.of(totals, areas)]


def _totals(x: NDArray, windows: Mapping[int, tuple[NDArray, NDArray]]) -> NDArray:
    """With the pooled axes last, since NumPy is slow along the three samples of a pixel."""
    last, is_float = range(-len(windows), 0), x.dtype.kind == "f"
    x = np.moveaxis(x, [*windows], last)
    for axis, (cells, weights) in zip(last, windows.values(), strict=True):
        taken, inner = x.take(cells, axis, mode="clip").astype(np.float64, copy=False), "ab"[: -1 - axis]
        if is_float:  # An infinity times a repeat's 0 would be NaN.
            taken[..., weights == 0, *[slice(None)] * len(inner)] = 0
        x = np.einsum(f"ki,...ki{inner}->...i{inner}", weights, taken)
    return np.moveaxis(x, last, [*windows])


def _picked(op: str, result: Result, spans: Sequence[tiles.Span], x: Any) -> list[Any]:
    """Lays the windows side by side, where they are blocks. A repeat must not count in a rank."""
    block, is_rank = [1] * x.ndim, op in ("mode", "median")
    x = np.ma.asarray(x) if is_rank else x
    for axis, (cells, weights) in _pooled(spans).items():
        x, block[axis] = x.take(cells.T.ravel(), axis), len(cells)
        if is_rank:
            x[(slice(None),) * axis + (weights.T.ravel() == 0,)] = np.ma.masked
    found = pk.block_reduce(x, block, op, nodata=result.nodata)
    return [found if result.has_mask else np.ma.filled(found, result.nodata or 0)]
