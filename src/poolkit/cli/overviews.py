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
from poolkit.cpu.pooling.areas import TAP, area_means
from poolkit.ops.pooling.geometry import Axis, adaptive_axis

#: An extreme or a median is taken from the finest level on which a cell covers at most this many a side.
_WIDEST_CELL = 512
_BAND = 1 << 18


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
        axes = {i: adaptive_axis(source.shape[i], shape[i]) for i in sorted(map(source.kinds.index, "YX"))}
        sampling = {i: Sampling(axis.size / axis.out) for i, axis in axes.items()}
        levels += reduced(source, Method(partial(_stretched, axes), [sampling]), op)
    return levels


def _stretched(axes: Mapping[int, Axis], x: Array, op: str, nodata: Any = None, **_: Any) -> list[Array]:
    """Only the quotient of two sums is ever wanted, so means will do for them."""
    result = Result(np.dtype(np.float64) if op == "sum" else x.dtype, nodata, is_masked(x))
    reduce = partial(_weighed, result) if op in ("mean", "sum") else partial(_picked, op, result)
    function = partial(tiles.in_bands, partial(reduce, [*axes]), _BAND)
    return tiles.mapped(function, x, axes, [result.dtype], rereads=False)


@lru_cache(maxsize=16)
def _taps(span: tiles.Span) -> NDArray:
    """For each result a row of its cells, with the parts covered. A short row repeats its last, with 0."""
    size, count = span.axis.size, span.axis.out
    # In units of 1 / count of a cell, all edges are whole numbers.
    starts = np.arange(span.results.start, span.results.stop)[:, None] * size
    firsts, lasts = starts // count, (starts + size - 1) // count
    cells = firsts + np.arange((lasts - firsts).max() + 1)
    covered = np.minimum(starts + size, (cells + 1) * count) - np.maximum(starts, cells * count)
    taps = np.empty(cells.shape, TAP)
    taps["cell"] = np.minimum(cells, lasts) - span.cells.start
    taps["weight"] = covered.clip(0) // math.gcd(size, count)
    return taps


def _weighed(result: Result, axes: Sequence[int], spans: Sequence[tiles.Span], x: Any) -> list[Any]:
    first, second = axes
    x = values.as_floats(result.nodata, math.nan, x) if result.has_mask or x.itemsize == 8 else x
    x = np.moveaxis(x, second, first + 1)
    planes = x.reshape(math.prod(x.shape[:first]), *x.shape[first : first + 2], -1)
    means = area_means(planes, _taps(spans[first]), _taps(spans[second]), result.nodata)
    means = means.reshape(*x.shape[:first], *means.shape[1:3], *x.shape[first + 2 :])
    return [result.of(np.moveaxis(means, first + 1, second))]


def _picked(op: str, result: Result, axes: Sequence[int], spans: Sequence[tiles.Span], x: Any) -> list[Any]:
    """Lays the windows side by side, where they are blocks. A repeat must not count in a rank."""
    block, is_rank = [1] * x.ndim, op in ("mode", "median")
    x = np.ma.asarray(x) if is_rank else x
    for axis in axes:
        taps = _taps(spans[axis])
        x, block[axis] = x.take(taps["cell"].ravel(), axis), taps.shape[1]
        if is_rank:
            x[(slice(None),) * axis + (taps["weight"].ravel() == 0,)] = np.ma.masked
    found = pk.block_reduce(x, block, op, nodata=result.nodata)
    return [found if result.has_mask else np.ma.filled(found, result.nodata or 0)]
