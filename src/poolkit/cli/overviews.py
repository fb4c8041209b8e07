"""A TIFF's overviews. Each spans the whole image, so where a side does not divide, its cells are no blocks.

As in GDAL, such a cell takes every finer cell that it touches, and a mean weighs each by the part covered.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import poolkit as pk
from poolkit.cli import methods, tiles
from poolkit.cli.arrays import Array, exactly
from poolkit.cli.files import values
from poolkit.cli.files.axes import Sampling
from poolkit.cli.files.raster import Raster
from poolkit.cli.reducing import reduced, stored
from poolkit.cli.tiles import Span
from poolkit.core.dtypes import NDArray
from poolkit.core.integers import ceil_div

#: An extreme or a median is taken from the finest level on which a cell covers at most this many a side.
_WIDEST_CELL = 512
#: A band of about this many cells stays in the cache through all the steps of NumPy's.
_BAND_CELLS = 1 << 16


def overviews(raster: Raster, block: Sequence[int], op: str, count: int, **options: Any) -> list[Raster]:
    """The input and its levels. Those that divide it are blocks, from one pass."""
    whole = 0
    while whole < count and all(
        size % side ** (whole + 1) == 0 or size < side ** (whole + 1)
        for size, side in zip(raster.shape, block, strict=True)
    ):
        whole += 1
    levels = [raster, *(reduced(raster, methods.pyramid(block, op, whole, **options)) if whole else ())]
    while len(levels) <= count:
        shape = [*map(ceil_div, levels[-1].shape, block)]
        # A mean or a mode comes from the level before, as GDAL's does. The others would spread that way.
        near = (own for own in levels if max(map(ceil_div, own.shape, shape)) <= _WIDEST_CELL)
        source = levels[-1] if op in ("mean", "mode") else next(near, levels[-1])
        sampling = {axis: Sampling(size / shape[axis]) for axis, size in enumerate(source.shape)}
        counts = {axis: size for axis, size in enumerate(shape) if size < source.shape[axis]}
        levels += reduced(source, methods.Blocks(partial(_stretched, counts), op, [sampling]))
    return levels


class _Windows(NamedTuple):
    """For each of some results along an axis, a row of its cells. A short row repeats its last."""

    cells: NDArray
    weights: NDArray
    """The covered parts, in whole numbers. They are 0 for a repeat."""

    @staticmethod
    def of(results: range, size: int, count: int, origin: int = 0) -> "_Windows":
        # In units of 1 / count of a cell, all edges are whole numbers.
        starts = np.arange(results.start, results.stop)[:, None] * size
        firsts, lasts = starts // count, (starts + size - 1) // count
        cells = firsts + np.arange((lasts - firsts).max() + 1)
        covered = np.minimum(starts + size, (cells + 1) * count) - np.maximum(starts, cells * count)
        return _Windows(np.minimum(cells, lasts) - origin, covered.clip(0) // math.gcd(size, count))


def _stretched(counts: dict[int, int], x: Array, op: str, nodata: float | None = None) -> list[Array]:
    """As ``pk.block_reduce``, to so many cells along those axes. A sum is weighted, as a mean is."""
    spans = []
    for axis, (chunks, size) in enumerate(zip(tiles.chunks_of(x), x.shape, strict=True)):
        # A result goes with the chunk of its last cell, so no tile waits for a chunk that is read later.
        count = counts.get(axis, size)
        parts = [range(own.start * count // size, own.stop * count // size) for own in chunks]
        cells = [range(own.start * size // count, ceil_div(own.stop * size, count)) for own in parts]
        spans.append([Span(*pair) for pair in zip(cells, parts, strict=True) if pair[1]])
    ratios = {axis: (x.shape[axis], count) for axis, count in counts.items()}
    dtype = np.dtype(np.float64) if op == "sum" else x.dtype
    return [tiles.mapped(partial(_tile, ratios, op, nodata, dtype), x, spans, dtype)]


def _tile(
    ratios: dict[int, tuple[int, int]],
    op: str,
    nodata: float | None,
    dtype: Any,
    spans: Sequence[Span],
    x: Any,
) -> Any:
    windows = {
        axis: _Windows.of(spans[axis].results, *ratio, spans[axis].cells.start)
        for axis, ratio in ratios.items()
    }
    if op in ("mean", "sum"):
        reduce = partial(_weighed, op=op, nodata=nodata, dtype=dtype)
    else:
        reduce = partial(_picked, op=op, nodata=nodata)
    first = min(windows, default=None)
    if first is None:
        return x.astype(dtype)
    cells, weights = windows[first]
    step = max(_BAND_CELLS * (1 if op in ("mean", "sum") else 64) * len(cells) // x.size, 1)
    bands = []
    for at in range(0, len(cells), step):
        own = cells[at : at + step]
        band = x[(slice(None),) * first + (slice(own[0, 0], own[-1, -1] + 1),)]
        bands.append(reduce(band, windows | {first: _Windows(own - own[0, 0], weights[at : at + step])}))
    return (np.ma if np.ma.isMA(x) else np).concatenate(bands, first)


def _weighed(x: Any, windows: dict[int, _Windows], op: str, nodata: float | None, dtype: Any) -> NDArray:
    cells = np.ma.getdata(x)
    valid: Any = np.True_ if nodata is None else values.is_data(nodata, cells)
    valid = valid & ~x.mask if np.ma.isMA(x) else valid
    is_full = valid.all()
    totals = _totals(exactly(cells) if cells.itemsize == 8 else cells, windows, None if is_full else valid)
    if op == "sum":
        return totals
    if is_full:
        return stored(
            totals / math.prod(int(own.weights[0].sum()) for own in windows.values()), dtype, nodata
        )
    areas = _totals(valid, windows, None)
    means = stored(totals / np.maximum(areas, 1), dtype, nodata)
    return np.where(areas > 0, means, dtype.type(nodata or 0))


def _totals(x: NDArray, windows: dict[int, _Windows], valid: NDArray | None) -> NDArray:
    x = x if valid is None else np.where(valid, x, x.dtype.type(0))
    for axis, (cells, weights) in windows.items():
        shape = (-1, *(1,) * (x.ndim - axis - 1))
        total: Any = 0
        for own, weight in zip(cells.T, weights.T.astype(np.float64), strict=True):
            taken = x.take(own, axis)
            if x.dtype.kind == "f":  # An infinity times a repeat's 0 would be NaN.
                taken[(slice(None),) * axis + (weight == 0,)] = 0
            total += taken * weight.reshape(shape)
        x = total
    return x


def _picked(x: Any, windows: dict[int, _Windows], op: str, nodata: float | None) -> Any:
    """Lays the windows side by side, where they are blocks. An extreme can take one axis at a time."""
    if op in ("max", "min"):
        for axis, (cells, _) in windows.items():
            block = [cells.shape[1] if own == axis else 1 for own in range(x.ndim)]
            x = pk.block_reduce(x.take(cells.ravel(), axis), block, op, nodata=nodata)
        return x
    is_masked, block = np.ma.isMA(x), [1] * x.ndim
    x, skipped = np.ma.getdata(x), np.ma.getmaskarray(x)
    for axis, (cells, weights) in windows.items():
        x, skipped = x.take(cells.ravel(), axis), skipped.take(cells.ravel(), axis)
        skipped[(slice(None),) * axis + (weights.ravel() == 0,)] = True
        block[axis] = cells.shape[1]
    result = pk.block_reduce(np.ma.masked_array(x, skipped), block, op, nodata=nodata)
    return result if is_masked else result.filled(nodata or 0)
