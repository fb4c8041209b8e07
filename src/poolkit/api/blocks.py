"""What block reduction adds to a call: masks."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from poolkit.api.call import call, call_as
from poolkit.api.requests.blocks import Blocks
from poolkit.core import dtypes
from poolkit.core.dtypes import NDArray
from poolkit.core.errors import BadValueError
from poolkit.ops.pooling import blocks


def is_masked(x: Any) -> bool:
    return isinstance(x, np.ndarray) and hasattr(x, "mask")


def reduce_blocks(fields: Sequence[Any], x: Any, device: Any, out: Any = None) -> Any:
    """``fields`` are those of `Blocks`."""
    if type(x) is np.ndarray or not is_masked(x):
        return call_as(Blocks, fields, (x,), device, out)
    request = Blocks(*fields)
    if not (request.quant is None and request.out_quant is None and out is None):
        raise BadValueError("x is a masked array, which cannot go with quant, out_quant or out")
    mask = skipped_cells(request, x)
    result = call(request._replace(masked=True), (x.data, mask), device)
    return masked_like(x, result, call(of_mask(request), (mask,), device))


def skipped_cells(request: Blocks, x: Any) -> NDArray:
    """Those of a masked array that are masked or hold the no-data value."""
    dtypes.require("x", dtype := x.dtype.newbyteorder("="), blocks.BLOCK_TYPES)
    mask, nodata = np.ma.getmaskarray(x), blocks.as_nodata(request.nodata, dtype)
    return mask if nodata is None else mask | ~blocks.is_data(x.data, nodata)


def of_mask(request: Blocks) -> Blocks:
    """The request that finds the blocks in which every cell is skipped."""
    return request._replace(op="min", nodata=None, dtype=None, fill=None)


def masked_like(x: Any, result: NDArray, mask: NDArray) -> Any:
    if result.dtype.name == "bfloat16":  # NumPy has no default fill value for it.
        return np.ma.MaskedArray(result, mask, fill_value=np.array(np.nan, result.dtype))
    keeps_type = result.dtype == x.dtype.newbyteorder("=")
    with np.errstate(over="ignore"):  # NumPy's default fill value is too large for float16.
        return np.ma.MaskedArray(result, mask, fill_value=x.fill_value if keeps_type else None)
