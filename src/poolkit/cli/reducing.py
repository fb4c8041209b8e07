"""Pooling a raster so that it keeps its meaning: cells without data are skipped, and alpha weighs colour."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from poolkit.cli.arrays import Array, along, each_chunk, is_lazy, is_masked
from poolkit.cli.files import values
from poolkit.cli.files.axes import Sampling
from poolkit.cli.files.raster import Raster
from poolkit.core import dtypes
from poolkit.core.dtypes import DType, NDArray
from poolkit.ops.pooling.blocks import as_nodata, sum_mark


class Method(NamedTuple):
    """A way to gather the cells of one raster, into one level or several."""

    reduce: Callable[..., list[Array]]
    """Takes ``x``, ``op``, ``nodata`` and ``dtype`` as ``pk.block_reduce`` does, and gives each level."""
    samplings: Sequence[Mapping[int, Sampling]]


class Result(NamedTuple):
    """How a method that does its own arithmetic stores it, by the library's rules."""

    dtype: DType
    nodata: float | None
    has_mask: bool

    def of(self, means: NDArray) -> NDArray:
        """NaN becomes a hole. A mean that would be ``nodata`` moves to the next value on its side."""
        is_float, is_empty = self.dtype.kind == "f", np.isnan(means)
        with np.errstate(invalid="ignore"):
            result = (means if is_float else np.rint(means)).astype(self.dtype)
        result[is_empty] = self.nodata or 0
        if self.nodata is not None and (hits := (result == self.nodata) & ~is_empty).any():
            beside: Any
            if is_float:
                beside = np.nextafter(self.dtype.type(self.nodata), np.array([-np.inf, np.inf], self.dtype))
            else:
                beside = np.clip([self.nodata - 1, self.nodata + 1], *dtypes.integer_range(self.dtype))
            result[hits] = np.where(means[hits] < self.nodata, *beside)
        return np.ma.masked_array(result, is_empty) if self.has_mask else result


def reduced(raster: Raster, method: Method, op: str, dtype: DType | None = None) -> list[Raster]:
    """Each level has the input's no-data value, unless its results are on another scale and could be that."""
    x, mark, nodata = values.with_one_mark(raster), raster.skipped, raster.nodata
    is_safe = op == "sum" and nodata == 0 and x.dtype.kind == "u"
    changes_mark = op in ("sum", "var", "std") and nodata is not None and not is_safe
    if has_alpha := raster.alpha == "straight":
        axis = raster.kinds.index("S")
        x = x.rechunk({axis: -1}) if is_lazy(x) else x
        weigh = partial(_opacities, axis, mark)
    if has_alpha and op == "mean":
        sums = [method.reduce(each_chunk(term, x), op="sum") for term in (partial(_weighted, weigh), weigh)]
        store = partial(each_chunk, Result(dtype or x.dtype, None, has_mask=True).of)
        levels = [store(total / np.where(area > 0, area, np.nan)) for total, area in zip(*sums, strict=True)]
    elif has_alpha:
        shown = each_chunk(lambda part: np.ma.masked_array(np.ma.getdata(part), weigh(part) == 0), x)
        levels = method.reduce(shown, op=op, dtype=dtype)
    elif changes_mark:
        levels = method.reduce(each_chunk(partial(values.masked, mark), x), op=op, dtype=dtype)
    else:
        levels = method.reduce(x, op=op, nodata=mark, dtype=dtype)
    nodata = None if op == "count" else sum_mark(levels[0].dtype) if changes_mark else nodata
    nodata = as_nodata(nodata, levels[0].dtype)
    if is_masked(levels[0]):
        fill = partial(_refilled, nodata or 0, is_masked(raster.data) and op != "count")
        levels = [each_chunk(fill, level) for level in levels]
    raster = replace(raster, nodata=nodata, is_nodata_chosen=raster.is_nodata_chosen and not changes_mark)
    return [replace(raster.resampled(by), data=y) for by, y in zip(method.samplings, levels, strict=True)]


def _opacities(axis: int, nodata: float | None, x: NDArray) -> NDArray:
    """What each sample weighs: a colour its pixel's alpha, alpha itself 1, and a hole nothing."""
    alpha = partial(along, axis=axis, part=slice(-1, None))
    weights = np.repeat(alpha(np.ma.getdata(x)), x.shape[axis], axis) * ~values.holes(nodata, x)
    alpha(weights)[...] = ~np.ma.getmaskarray(alpha(x))
    return np.asarray(weights)


def _weighted(weigh: Callable[[Any], NDArray], x: Any) -> NDArray:
    weights, x = weigh(x), np.ma.getdata(x)
    is_narrow = x.dtype.kind == "u" and x.itemsize <= 2
    wide = f"u{2 * x.itemsize}" if is_narrow else np.result_type(x.dtype, np.float32)
    return np.asarray(np.where(weights > 0, x, 0).astype(wide) * weights)  # NaN times 0 is not 0.


def _refilled(value: float, keeps_mask: bool, x: Any) -> Any:
    return np.ma.masked_array(x.filled(value), x.mask) if keeps_mask else x.filled(value)
