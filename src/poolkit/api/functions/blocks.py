"""Block reduction, of plain and of masked arrays."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from poolkit.api.call import call
from poolkit.api.requests.blocks import Blocks
from poolkit.core import checks, dtypes
from poolkit.core.convention import Convention, as_convention
from poolkit.core.errors import BadValueError
from poolkit.core.quantization import Quantization, Rescale
from poolkit.ops.arithmetic import store_mean
from poolkit.ops.pooling import blocks
from poolkit.ops.pooling.info import Size
from poolkit.ops.pooling.problem import POOLING_TYPES


def block_reduce(
    x: Any,
    block_size: Size,
    op: str = "mean",
    *,
    nodata: float | None = None,
    edge: str = "keep",
    layout: str | None = None,
    quant: Quantization | None = None,
    out_quant: Quantization | None = None,
    convention: Convention | str = "torch",
    device: str | None = None,
    out: Any = None,
) -> Any:
    """The ``"mean"``, ``"max"``, ``"min"`` or ``"sum"`` of each block, skipping ``nodata`` and masked cells.

    A short last block is reduced over its own cells, or dropped with ``edge="trim"``. A block with no data
    gives ``nodata``, or is masked. Sums widen; the others keep the type.

    >>> block_reduce(np.array([[2, np.nan, 4, 8, 5]]), 2, nodata=np.nan)
    array([[2., 6., 5.]])
    """
    if isinstance(x, np.ndarray) and hasattr(x, "mask"):
        if not (quant is None and out_quant is None and out is None):
            raise BadValueError("x is a masked array, which cannot go with quant, out_quant or out")
        reduce = partial(block_reduce, block_size=block_size, edge=edge, layout=layout, device=device)
        return _masked(x, op, nodata, as_convention(convention), reduce)
    return call(Blocks(block_size, op, nodata, edge, layout, quant, out_quant, convention), (x,), device, out)


def _masked(x: Any, op: Any, nodata: Any, convention: Convention, reduce: Callable[..., Any]) -> Any:
    """Masked cells are filled with a value that changes nothing, and counted apart."""
    dtypes.require("x", dtype := x.dtype.newbyteorder("="), POOLING_TYPES)
    valid, skipped, floats = ~np.ma.getmaskarray(x), blocks.as_nodata(nodata, dtype), dtypes.is_float(dtype)
    if skipped is not None:
        valid &= x.data == x.data if skipped != skipped else x.data != skipped
    low, high = (-np.inf, np.inf) if floats else dtypes.integer_range(dtype)
    neutral = {"max": low, "min": high}.get(checks.choice("op", op, blocks.OPS), 0)
    count = reduce(valid, op="sum")
    result = reduce(np.where(valid, x.data, dtype.type(neutral)), op="sum" if op == "mean" else op)
    if op == "mean" and floats:
        result = (result / np.maximum(count, 1)).astype(dtype)
    elif op == "mean":
        result = store_mean(
            result.astype(np.int64), np.maximum(count, 1), Rescale(0, 0, 1), convention.ties, dtype
        )
    return np.ma.MaskedArray(result, count == 0, fill_value=None if op == "sum" else x.fill_value)
