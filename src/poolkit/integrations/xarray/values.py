"""What the stored numbers of a variable mean, and how its reduction keeps that meaning."""

import math
import warnings
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any

import numpy as np
import xarray as xr

from poolkit.api.requests.blocks import Reducing
from poolkit.core import dtypes
from poolkit.core.device import parse_device
from poolkit.core.dtypes import DType
from poolkit.core.errors import PoolkitError
from poolkit.ops.pooling import blocks

#: The attributes that hold a mark for missing cells. The last is not CF's, but the Open Data Cube's.
_MARKS = ("_FillValue", "missing_value", "nodata")
_NO_PACKING = {"scale_factor": 1, "add_offset": 0}
#: What says how values are stored, and so holds only for a result that is one of the stored values.
_STORAGE = ("dtype", "_Unsigned", *_NO_PACKING, *_MARKS)
_RANGES = ("valid_range", "valid_min", "valid_max")
#: The parts of an encoding that hold for any result. The others tell of chunks and sizes.
_LASTING = ("grid_mapping", "bounds", "climatology", "units", "calendar", "zlib", "complevel", "shuffle")

_PICKING = ("max", "min", "mode")
_WITHIN_RANGE = (*_PICKING, "mean", "median")
_NOT_A_TIME = np.iinfo(np.int64).min


def reduced(
    request: Reducing,
    name: Hashable,
    variable: Any,
    device: Any,
    reduce: Callable[[Reducing, Any], list[Any]],
) -> list[Any]:
    """A variable for each of the arrays that ``reduce`` makes of this one's values."""
    if variable.dtype.kind in "mM" and request.op in _WITHIN_RANGE:
        ticks = reduce(request._replace(nodata=_NOT_A_TIME), variable.data.view(np.int64))
        encoding = lasting_encoding(variable)
        return [xr.Variable(variable.dims, y.view(variable.dtype), variable.attrs, encoding) for y in ticks]
    dtypes.require(str(name), variable.dtype, blocks.BLOCK_TYPES)
    marks = _marks(variable, request.nodata)
    # The kernels skip one mark themselves, which saves a copy and keeps integers exact.
    is_plain = not _is_packed(variable.attrs) and len(marks) <= (0 if dtypes.is_float(variable.dtype) else 1)
    if getattr(request, "border", None) == "constant" and 0 in marks:  # Its zeros are no holes.
        is_plain = False
    source = variable if is_plain else decoded(variable, request.nodata)
    nodata = math.nan if dtypes.is_float(source.dtype) else next(iter(marks), None) if is_plain else None

    dtype = _result_type(request, source, nodata, device)
    fill = nodata
    if request.op == "count":
        fill = None
    elif nodata is not None and (dtypes.is_float(dtype) or request.op == "sum"):
        fill = blocks.sum_mark(dtype)
    arrays = reduce(request._replace(nodata=nodata, dtype=dtype, fill=fill), source.data)

    attrs = {key: value for key, value in source.attrs.items() if key not in _MARKS}
    if request.op not in _WITHIN_RANGE or _is_packed(variable.attrs) or _is_packed(variable.encoding):
        attrs = {key: value for key, value in attrs.items() if key not in _RANGES}
    if request.op in ("count", "var"):
        attrs.pop("units", None)
    encoding = lasting_encoding(variable)
    if marks and fill is not None:
        keys = [key for key in _MARKS if key in variable.attrs] or ["_FillValue"]
        attrs |= dict.fromkeys(keys, dtype.type(fill))
    elif request.op in _PICKING and dtype == variable.dtype:
        encoding |= {key: variable.encoding[key] for key in _STORAGE if key in variable.encoding}
    elif dtypes.is_float(dtype) and variable.encoding.keys() & _MARKS:
        encoding["_FillValue"] = dtype.type(math.nan)
    return [xr.Variable(variable.dims, array, attrs, encoding) for array in arrays]


def decoded(variable: Any, nodata: Any = None) -> Any:
    """The variable with its real values, and NaN where it has none. Times stay numbers."""
    attrs = {key: value for key, value in variable.attrs.items() if key not in _MARKS}
    if marks := _marks(variable, nodata):
        attrs["missing_value"] = np.array(marks, variable.dtype)
    if "_Unsigned" in attrs and marks:  # xarray reads only this attribute in the other signedness.
        attrs["_FillValue"] = variable.attrs.get("_FillValue", attrs["missing_value"][0])
    stored = xr.Dataset({"values": xr.Variable(variable.dims, variable.data, attrs)})
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*multiple fill values")
        real = xr.decode_cf(stored, decode_times=False, decode_timedelta=False, decode_coords=False)
    return real["values"].variable


def lasting_encoding(variable: Any) -> dict[str, Any]:
    encoding = {key: variable.encoding[key] for key in _LASTING if key in variable.encoding}
    # The middle of a block of times may lie between two whole units.
    return encoding | {"dtype": np.dtype(np.float64)} if "units" in encoding else encoding


def _marks(variable: Any, nodata: Any) -> list[Any]:
    """The stored values, other than NaN, that stand for a missing cell."""
    dtype = variable.dtype.newbyteorder("=")
    stated = [variable.attrs[key] for key in _MARKS if variable.attrs.get(key) is not None]
    marks = [blocks.as_nodata(nodata, dtype)]
    for mark in (mark for marks_of_key in stated for mark in np.ravel(marks_of_key)):
        # As in xarray, a mark that the type cannot hold marks nothing.
        with suppress(PoolkitError):
            marks.append(blocks.as_nodata(mark, dtype))
    return [mark for mark in dict.fromkeys(marks) if mark is not None and mark == mark]


def _is_packed(record: dict[Hashable, Any]) -> bool:
    """rioxarray gives every raster a scale of 1 and an offset of 0, which change nothing."""
    is_scaled = any(np.any(record.get(key, usual) != usual) for key, usual in _NO_PACKING.items())
    return is_scaled or "_Unsigned" in record


def _result_type(request: Reducing, source: Any, nodata: Any, device: Any) -> DType:
    """As in xarray, integers give floats where the result may be a fraction, or missing with no mark."""
    dtype = request.dtype
    lacks_mark = request.op != "count" and request.min_count != 1 and nodata is None
    if (
        dtype is None
        and (request.op in ("mean", "median", "var", "std") or lacks_mark)
        and not dtypes.is_float(source.dtype)
    ):
        is_on_gpu = device is not None and parse_device(device)[0] in ("opencl", "cuda")
        dtype = "float32" if is_on_gpu or hasattr(source.data, "__cuda_array_interface__") else "float64"
    return blocks.result_type(source.dtype.newbyteorder("="), request.op, dtype, 1)
