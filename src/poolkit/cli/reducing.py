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
        is_narrow = (
            x.dtype.kind in "bu" and weights.dtype.kind in "bu" and max(x.itemsize, weights.itemsize) <= 2
        )
        wide = (
            f"u{2 * max(x.itemsize, weights.itemsize)}" if is_narrow else np.result_type(x.dtype, np.float32)
        )
        products = np.where(weights > 0, x, x.dtype.type(0)).astype(wide) * weights.astype(wide)
        pairs = zip(self.totals(products), self.totals(weights), strict=True)
        return [_as(total / np.where(count > 0, count, 1), self.dtype or x.dtype) for total, count in pairs]

    def filled(self, levels: Sequence[Array], valid: Array, nodata: float | None) -> list[Array]:
        """With ``nodata`` where no cell was valid, and nowhere else unless it is an exact sum."""
        results = []
        for level, covered in zip(levels, self.covered(valid), strict=True):
            empty = level.dtype.type(nodata or 0)
            if nodata is not None and self.op != "sum":
                level = np.where(level == empty, _beside(empty), level)
            results.append(np.where(covered, level, empty))
        return results


def _as(means: Array, dtype: DType) -> Array:
    # A quotient of two averages misses a tie by a few bits, which the first rounding takes off.
    return (means if dtype.kind == "f" else np.rint(means.round(9))).astype(dtype)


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
    """A transparent cell has no colour, and the mean weighs the others by their opacity."""
    axis, colours = raster.kinds.index("S"), raster.without_alpha()
    alpha, valid = along(raster.data, axis, slice(-1, None)), colours.validity()
    weights = alpha if valid is None else alpha * valid
    visible = weights > 0
    levels = (
        method.weighted(colours.data, weights)
        if method.op == "mean"
        else method.skipping(colours.data, visible)
    )
    if method.op != "mean" or raster.nodata is not None:
        levels = method.filled(levels, visible, raster.nodata)
    return [np.concatenate(pair, axis) for pair in zip(levels, method.apply(alpha), strict=True)]
