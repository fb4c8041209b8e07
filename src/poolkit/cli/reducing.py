"""Pooling a raster so that it keeps its meaning: cells without data are skipped, and alpha weighs colour."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from poolkit.cli.arrays import Array, along
from poolkit.cli.files.axes import Sampling
from poolkit.cli.files.raster import Raster
from poolkit.core import dtypes
from poolkit.core.dtypes import DType


class Method(ABC):
    """A way to gather the cells of one raster, into one level or several. Each result has an item a level."""

    op: str
    samplings: Sequence[Mapping[int, Sampling]]
    dtype: DType | None = None
    """Of the result, if the user has chosen one."""

    @abstractmethod
    def apply(self, x: Array) -> list[Array]: ...

    @abstractmethod
    def totals(self, x: Array) -> list[Array]:
        """Sums, up to a factor that does not depend on ``x``."""

    def covered(self, valid: Array) -> list[Array]:
        """Where at least one cell is valid."""
        return [total > 0 for total in self.totals(valid)]

    def skipping(self, x: Array, valid: Array) -> list[Array]:
        """Of the valid cells alone. Where there is none, the result may be anything."""
        if self.op == "mean":
            return self.weighted(x, valid)
        low, high = (-np.inf, np.inf) if x.dtype.kind == "f" else dtypes.integer_range(x.dtype)
        return self.apply(np.where(valid, x, x.dtype.type({"max": low, "min": high}.get(self.op, 0))))

    def skipping_nodata(self, raster: Raster) -> list[Array]:
        valid = raster.validity()
        return self.filled(self.skipping(raster.data, valid), valid, raster.nodata)

    def weighted(self, x: Array, weights: Array) -> list[Array]:
        dtype, size = self.dtype or x.dtype, max(x.itemsize, weights.itemsize)
        is_narrow = x.dtype.kind in "bu" and weights.dtype.kind in "bu" and size <= 2
        wide = f"u{2 * size}" if is_narrow else np.result_type(x.dtype, np.float32)
        if x.dtype.kind == "f":  # NaN times 0 is not 0.
            x = np.where(weights > 0, x, x.dtype.type(0))
        pairs = zip(self.totals(x.astype(wide) * weights), self.totals(weights), strict=True)
        means = [total / np.where(count > 0, count, 1) for total, count in pairs]
        return [(mean if dtype.kind == "f" else self.rounded(mean)).astype(dtype) for mean in means]

    def rounded(self, means: Array) -> Array:
        return np.rint(means)

    def filled(self, levels: Sequence[Array], valid: Array, nodata: float | None) -> list[Array]:
        """With ``nodata`` where no cell was valid, and nowhere else unless it is an exact sum."""
        results = []
        for level, covered in zip(levels, self.covered(valid), strict=True):
            empty = level.dtype.type(nodata or 0)
            if nodata is not None and self.op != "sum":
                level = np.where(level == empty, _beside(empty), level)
            results.append(np.where(covered, level, empty))
        return results


def _beside(value: Any) -> Any:
    if value.dtype.kind == "f":
        return np.nextafter(value, type(value)(0 if value else 1))
    return type(value)(int(value) + (1 if value < dtypes.integer_range(value.dtype)[1] else -1))


def reduced(raster: Raster, method: Method) -> list[Raster]:
    if raster.alpha == "straight":
        levels = _with_alpha(raster, method)
    elif raster.valid is not None:
        valid = raster.validity()
        levels = method.filled(method.skipping(raster.data, valid), valid, raster.nodata)
    elif raster.nodata is not None:
        levels = method.skipping_nodata(raster)
    else:
        levels = method.apply(raster.data)
    if method.dtype and raster.nodata is not None:
        raster = replace(raster, nodata=method.dtype.type(raster.nodata).item())
    masks = [None] * len(levels) if raster.valid is None else method.covered(raster.valid)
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
    valid = colour.validity()
    weights = alpha if valid is None else alpha * valid
    if method.op != "mean":
        return method.filled(method.skipping(colour.data, weights > 0), weights > 0, colour.nodata)
    levels = method.weighted(colour.data, weights)
    return levels if colour.nodata is None else method.filled(levels, weights > 0, colour.nodata)
