"""Pooling a raster so that it keeps its meaning: cells without data are skipped, and alpha weighs colour."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from poolkit.cli.arrays import Array, along, each_chunk
from poolkit.cli.files import values
from poolkit.cli.files.axes import Sampling
from poolkit.cli.files.raster import Raster
from poolkit.core import dtypes
from poolkit.core.dtypes import DType, NDArray
from poolkit.ops.pooling.blocks import sum_mark


class Method(ABC):
    """A way to gather the cells of one raster, into one level or several. Each result has an item a level."""

    op: str
    samplings: Sequence[Mapping[int, Sampling]]
    dtype: DType | None = None
    """Of the result, if the user has chosen one."""

    @abstractmethod
    def apply(self, x: Array, nodata: float | None = None) -> list[Array]:
        """A result that has no cell but ``nodata`` is ``nodata``, and no other is."""

    @abstractmethod
    def skipping(self, x: Array, valid: Array, nodata: float | None) -> list[Array]:
        """Of the valid cells alone, and never ``nodata``. Where there is none, the result may be anything."""

    @abstractmethod
    def totals(self, x: Array) -> list[Array]:
        """Sums, up to a factor that does not depend on ``x``."""

    @abstractmethod
    def covered(self, valid: Array) -> list[Array]:
        """Where at least one cell is valid."""

    def weighted(self, x: Array, weights: Array, nodata: float | None) -> list[Array]:
        dtype, size = self.dtype or x.dtype, max(x.itemsize, weights.itemsize)
        is_narrow = x.dtype.kind in "bu" and weights.dtype.kind in "bu" and size <= 2
        wide = f"u{2 * size}" if is_narrow else np.result_type(x.dtype, np.float32)
        if x.dtype.kind == "f":  # NaN times 0 is not 0.
            x = np.where(weights > 0, x, x.dtype.type(0))
        pairs = zip(self.totals(x.astype(wide) * weights), self.totals(weights), strict=True)
        means = [total / np.where(count > 0, count, 1) for total, count in pairs]
        # A quotient of two averages misses a tie by a few bits, which this rounding takes off.
        means = means if dtype.kind == "f" else [mean.round(9) for mean in means]
        return [each_chunk(partial(stored, dtype=dtype, nodata=nodata), mean, dtype) for mean in means]

    def filled(self, levels: Sequence[Array], valid: Array, mark: float) -> list[Array]:
        """With ``mark`` where no cell was valid."""
        pairs = zip(levels, self.covered(valid), strict=True)
        return [np.where(covered, level, level.dtype.type(mark)) for level, covered in pairs]


def stored(means: NDArray, dtype: DType, nodata: float | None) -> NDArray:
    """In that type. As in the library, one that would be ``nodata`` moves to the next value on its side."""
    result = (means if dtype.kind == "f" else np.rint(means)).astype(dtype)
    if nodata is not None and (hits := result == nodata).any():
        beside: Any
        if dtype.kind == "f":
            beside = np.nextafter(dtype.type(nodata), np.array([-np.inf, np.inf], dtype))
        else:
            beside = np.clip([nodata - 1, nodata + 1], *dtypes.integer_range(dtype))
        result[hits] = np.where(means[hits] < nodata, *beside)
    return result


def reduced(raster: Raster, method: Method) -> list[Raster]:
    """Each level has the input's no-data value, unless it is a sum, which could come to that."""
    mark, nodata = raster.skipped, raster.nodata
    changes_mark = (
        method.op == "sum" and nodata is not None and (nodata != 0 or raster.data.dtype.kind != "u")
    )
    if raster.alpha == "straight":
        levels = _with_alpha(raster, method)
    elif raster.valid is not None or changes_mark:
        valid = values.validity(raster)
        levels = method.skipping(raster.data, valid, None if method.op == "sum" else mark)
        nodata = sum_mark(levels[0].dtype) if changes_mark else nodata
        levels = method.filled(levels, valid, (nodata or 0) if changes_mark or mark is None else mark)
    else:
        levels = method.apply(values.with_one_mark(raster), mark)
    if nodata is not None and levels[0].dtype.kind == "f":
        nodata = levels[0].dtype.type(nodata).item()
    masks = [None] * len(levels) if raster.valid is None else method.covered(raster.valid)
    raster = replace(raster, nodata=nodata, is_nodata_chosen=raster.is_nodata_chosen and not changes_mark)
    return [
        replace(raster.resampled(by), data=data, valid=valid)
        for by, data, valid in zip(method.samplings, levels, masks, strict=True)
    ]


def _with_alpha(raster: Raster, method: Method) -> list[Array]:
    """A sample at a time, since NumPy is slow along an axis of three."""
    axis = raster.kinds.index("S")
    *colours, alpha = (along(raster.data, axis, slice(i, i + 1)) for i in range(raster.size("S")))
    samples = [_seen_through(alpha, replace(raster, data=colour), method) for colour in colours]
    return [np.concatenate(level, axis) for level in zip(*samples, method.apply(alpha), strict=True)]


def _seen_through(alpha: Array, colour: Raster, method: Method) -> list[Array]:
    """A transparent cell has no colour, and the mean weighs the others by their opacity."""
    valid, mark = values.validity(colour), colour.skipped
    weights = alpha if valid is None else alpha * valid
    if method.op != "mean":
        return method.filled(method.skipping(colour.data, weights > 0, mark), weights > 0, colour.nodata or 0)
    levels = method.weighted(colour.data, weights, mark)
    return method.filled(levels, weights > 0, colour.nodata) if colour.nodata is not None else levels
