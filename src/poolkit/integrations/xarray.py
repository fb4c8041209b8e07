"""Block reductions and pyramids of xarray's arrays and data sets, by the names of their dimensions."""

import math
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from poolkit.api.blocks import reduce_blocks
from poolkit.api.prepare import Request
from poolkit.api.pyramids import reduce_levels
from poolkit.api.requests.blocks import Blocks
from poolkit.core import checks, dtypes
from poolkit.core.errors import BadTypeError, BadValueError
from poolkit.ops.pooling import blocks
from poolkit.ops.pooling.problem import MAX_TAPS

_MAP_AXES = (("y", "x"), ("lat", "lon"), ("latitude", "longitude"))
_NODATA_ATTRIBUTES = ("_FillValue", "nodata", "missing_value")

Sizes = Mapping[Hashable, int]


def call(request: Request, values: tuple[Any, ...], device: Any, out: Any) -> Any:
    (x, *_), name = values, request.names[0]
    if not isinstance(request, Blocks) or not isinstance(x, xr.DataArray | xr.Dataset):
        raise BadTypeError(
            f"{name} must be an array, not xarray's {type(x).__name__}; pass its data. "
            "Only block_reduce and pyramid take a DataArray or a Dataset"
        )
    if out is not None:
        raise BadValueError("out cannot go with an xarray object")
    block = _by_name(request, x)
    # A combined index has no value for a block, but each of its levels has.
    x = x.reset_index(
        [dim for dim in block if block[dim] > 1 and dim in x.xindexes and x.xindexes.is_multi(dim)]
    )
    variables = {"x": x} if isinstance(x, xr.DataArray) else x.data_vars
    reduced = {key: _levels(request, key, array.variable, block, device) for key, array in variables.items()}
    results = []
    for level in range(1 if request.levels is None else request.levels):
        coords = _coordinates(x, {dim: side ** (level + 1) for dim, side in block.items()}, request.edge)
        if isinstance(x, xr.DataArray):
            results.append(xr.DataArray(reduced["x"][level], coords, name=x.name))
            results[-1].encoding = reduced["x"][level].encoding
        else:
            results.append(
                xr.Dataset({key: levels[level] for key, levels in reduced.items()}, coords, x.attrs)
            )
    return results[0] if request.levels is None else results


def _map_axes(x: Any) -> tuple[Hashable, ...]:
    """The dimensions that run down and across an image: those with the usual names, or else the last two."""
    named = {str(dim).lower(): dim for dim in x.dims}
    for pair in _MAP_AXES:
        if all(name in named for name in pair):
            return tuple(named[name] for name in pair)
    return tuple(x.dims)[-2:]


def _by_name(request: Blocks, x: Any) -> Sizes:
    given, dims = request.block_size, tuple(x.dims)
    if isinstance(given, Mapping):
        if unknown := [dim for dim in given if dim not in dims]:
            raise BadValueError(f"block_size names {unknown[0]!r}, but the dimensions of x are {dims}")
        return {dim: checks.integer(f"block_size[{dim!r}]", side, 1, MAX_TAPS) for dim, side in given.items()}
    if request.layout is None and (len(dims) == 0 or len(checks.sequence(given) or ()) != len(dims)):
        dims = (*(dim for dim in dims if dim not in _map_axes(x)), *_map_axes(x))
    return dict(zip(dims, blocks.block_shape(given, len(dims), request.layout), strict=True))


def _levels(request: Blocks, name: Hashable, variable: Any, block: Sizes, device: Any) -> list[Any]:
    """A variable of a data set that has none of the reduced dimensions stays as it is."""
    sides, attrs = tuple(block.get(dim, 1) for dim in variable.dims), dict(variable.attrs)
    if not block.keys() & {*variable.dims}:
        return [variable] * (request.levels or 1)
    dtypes.require(str(name), variable.dtype, blocks.BLOCK_TYPES)
    request = request._replace(block_size=sides, nodata=_nodata(request.nodata, variable))
    data = variable.data
    arrays = (
        [reduce_blocks(request, data, device)]
        if request.levels is None
        else reduce_levels(request, data, device)
    )
    encoding = {key: value for key, value in variable.encoding.items() if key == "grid_mapping"}
    for key in attrs.keys() & _NODATA_ATTRIBUTES:
        if arrays and arrays[0].dtype != variable.dtype:  # netCDF needs it in the variable's own type.
            attrs[key] = np.asarray(attrs[key]).astype(arrays[0].dtype)[()]
    return [xr.Variable(variable.dims, array, attrs, encoding) for array in arrays]


def _nodata(given: Any, variable: Any) -> Any:
    """Unless the caller or an attribute names another, xarray's mark of a missing float is NaN."""
    marked = (variable.attrs[key] for key in _NODATA_ATTRIBUTES if variable.attrs.get(key) is not None)
    nodata = next(marked, math.nan if dtypes.is_float(variable.dtype) else None) if given is None else given
    return blocks.as_nodata(nodata, variable.dtype.newbyteorder("="))


def _coordinates(x: Any, sizes: Sizes, edge: str) -> Any:
    """Those that no block touches keep their indexes."""
    changed = {}
    for name, coordinate in x.coords.items():
        own = {dim: min(sizes[dim], size) for dim, size in coordinate.sizes.items() if sizes.get(dim, 1) > 1}
        if "GeoTransform" in coordinate.attrs:
            changed[name] = _with_larger_pixels(
                coordinate.variable, *(sizes.get(dim, 1) for dim in _map_axes(x))
            )
        elif own:
            changed[name] = _coarsened(coordinate.variable, own, edge)
    return x.coords.to_dataset().drop_vars(changed).assign_coords(changed).coords


def _coarsened(variable: Any, own: Sizes, edge: str) -> Any:
    """Numbers and times become the mean of each block, and other labels its first."""
    if variable.dtype.kind in "iufmM":
        boundary = "pad" if edge == "keep" else "trim"
        return variable.to_base_variable().coarsen(own, "mean", boundary, keep_attrs=True)
    stops = {dim: None if edge == "keep" else variable.sizes[dim] // side * side for dim, side in own.items()}
    return variable.isel({dim: slice(0, stops[dim], side) for dim, side in own.items()})


def _with_larger_pixels(variable: Any, down: int, across: int = 1) -> Any:
    """GDAL's six numbers, as rioxarray keeps them: the origin and two steps of each coordinate."""
    numbers = map(float, str(variable.attrs["GeoTransform"]).split())
    result = variable.copy()
    result.attrs["GeoTransform"] = " ".join(
        str(n * f) for n, f in zip(numbers, (1, across, down) * 2, strict=False)
    )
    return result
