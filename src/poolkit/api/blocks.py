"""What blocks and sliding statistics add to a call: masked arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from poolkit.api.call import call, call_as
from poolkit.api.requests.blocks import Blocks, Reducing, statistic_of
from poolkit.core import dtypes
from poolkit.core.dtypes import NDArray
from poolkit.core.errors import BadValueError
from poolkit.ops.pooling import blocks


def is_masked(x: Any) -> bool:
    return isinstance(x, np.ndarray) and hasattr(x, "mask")


def reduce_blocks(fields: Sequence[Any], x: Any, device: Any, out: Any = None) -> Any:
    return reduce_cells(Blocks, fields, x, device, out)


def reduce_cells(record: type[Reducing], fields: Sequence[Any], x: Any, device: Any, out: Any = None) -> Any:
    """As `call_as`, but ``x`` may be a masked array."""
    if type(x) is np.ndarray or not is_masked(x):
        return call_as(record, fields, (x,), device, out)
    request = record(*fields)
    if not (request.quant is None and request.out_quant is None and out is None):
        raise BadValueError("x is a masked array, which cannot go with quant, out_quant or out")
    mask = skipped_cells(request, x)
    request = request._replace(masked=True)
    result = call(request, (x.data, mask), device)
    if request.op == "count":
        return masked_like(x, result, np.zeros_like(result, bool))
    needed = statistic_of(request).least_cells()
    if needed == 1 and getattr(request, "border", None) != "constant":
        return masked_like(x, result, call(of_mask(request), (mask,), device))
    counts = call(request._replace(op="count", dtype="int32"), (x.data, mask), device)
    return masked_like(x, result, counts < needed)


def skipped_cells(request: Reducing, x: Any) -> NDArray:
    """Those of a masked array that are masked or hold the no-data value."""
    dtypes.require("x", dtype := x.dtype.newbyteorder("="), blocks.BLOCK_TYPES)
    mask, nodata = np.ma.getmaskarray(x), blocks.as_nodata(request.nodata, dtype)
    return mask if nodata is None else mask | ~blocks.is_data(x.data, nodata)


def of_mask(request: Reducing) -> Any:
    """The request that finds the windows in which every cell is skipped."""
    return request._replace(op="min", nodata=None, dtype=None, fill=None, masked=False)


def masked_like(x: Any, result: NDArray, mask: NDArray) -> Any:
    if result.dtype.name == "bfloat16":  # NumPy has no default fill value for it.
        return np.ma.MaskedArray(result, mask, fill_value=result.dtype.type(np.nan))
    keeps_type = result.dtype == x.dtype.newbyteorder("=")
    with np.errstate(over="ignore"):  # NumPy's default fill value is too large for float16.
        return np.ma.MaskedArray(result, mask, fill_value=x.fill_value if keeps_type else None)
