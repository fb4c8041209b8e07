"""Block reduction, pyramids and sliding statistics."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from poolkit.api.blocks import reduce_cells
from poolkit.api.pyramids import reduce_levels
from poolkit.api.requests.blocks import Blocks, Windows
from poolkit.core import checks
from poolkit.core.convention import Convention
from poolkit.core.quantization import Quantization
from poolkit.ops.pooling.blocks import OPS

BlockSize: TypeAlias = int | Sequence[int] | Mapping[Any, int]

MAX_LEVELS = 64


def block_reduce(
    x: Any,
    block_size: BlockSize,
    op: str = "mean",
    *,
    nodata: float | None = None,
    edge: str = "keep",
    min_count: int = 1,
    ddof: int = 0,
    dtype: Any = None,
    layout: str | None = None,
    quant: Quantization | None = None,
    out_quant: Quantization | None = None,
    convention: Convention | str = "torch",
    device: str | None = None,
    out: Any = None,
) -> Any:
    """A statistic of each block: its mean, sum, min, max, count, var, std, median or mode.

    >>> block_reduce(np.array([[2, np.nan, 4, 8, 5]]), 2, nodata=np.nan)
    array([[2., 6., 5.]])

    ``block_size`` is for the last two axes, or for the layout's spatial ones, unless it has an entry for
    every axis. For xarray it may map the names of dimensions to sizes. A short last block is reduced over
    its own cells, or dropped with ``edge="trim"``.

    Masked cells and ``nodata`` are skipped. A block with fewer than ``min_count`` others is missing: masked,
    ``nodata`` or NaN. A variance divides by the count less ``ddof``. Sums widen, counts are int64, ``"var"``
    and ``"std"`` are floats, and the others keep the type, unless ``dtype`` names another.
    """
    nodata = None if nodata is None else _canonical(nodata)
    fields = block_size, op, nodata, edge, dtype, layout, quant, out_quant, convention, min_count, ddof
    return reduce_cells(Blocks, fields, x, device, out)


def window_reduce(
    x: Any,
    size: BlockSize,
    op: str = "mean",
    *,
    border: str | None = None,
    align: str = "center",
    nodata: float | None = None,
    min_count: int = 1,
    ddof: int = 0,
    dtype: Any = None,
    layout: str | None = None,
    quant: Quantization | None = None,
    out_quant: Quantization | None = None,
    convention: Convention | str = "torch",
    device: str | None = None,
    out: Any = None,
) -> Any:
    """A statistic of the window about each cell. The other arguments are those of `block_reduce`.

    >>> window_reduce(np.array([2, np.nan, 4, 8, 6]), 3, nodata=np.nan)
    array([2., 3., 6., 6., 7.])

    The result has the shape of ``x``. ``align`` is ``"center"``, or ``"end"`` for a window that ends at its
    cell. Cells outside ``x`` are missing, unless ``border`` is ``"reflect"``, ``"symmetric"``,
    ``"replicate"``, ``"wrap"`` or ``"constant"`` zero.
    """
    nodata = None if nodata is None else _canonical(nodata)
    fields = size, op, nodata, border, align, dtype, layout, quant, out_quant, convention, min_count, ddof
    return reduce_cells(Windows, fields, x, device, out)


def pyramid(
    x: Any,
    levels: int,
    block_size: BlockSize = 2,
    op: str = "mean",
    *,
    nodata: float | None = None,
    dtype: Any = None,
    layout: str | None = None,
    convention: Convention | str = "torch",
    device: str | None = None,
) -> list[Any]:
    """Ever coarser reductions of ``x``, the finest first. The arguments are those of `block_reduce`.

    >>> pyramid(np.array([[1, 2, 4, 4, 9]], np.uint8), 2)
    [array([[2, 4, 9]], dtype=uint8), array([[3, 9]], dtype=uint8)]

    Each level of a mean, sum, max or min is that of the whole of ``x``, so no rounding builds up.
    A mode or median is taken from the level before.
    """
    count = checks.integer("levels", levels, 0, MAX_LEVELS)
    checks.choice("op", op, OPS)
    request = Blocks(
        block_size, op, _canonical(nodata), "keep", dtype, layout, convention=convention, levels=count
    )
    return reduce_levels(request, x, device)


def _canonical(nodata: Any) -> Any:
    """No NaN equals another, so only the same object finds its kernel in the cache."""
    return math.nan if isinstance(nodata, float | np.floating) and nodata != nodata else nodata
