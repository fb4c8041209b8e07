"""A request on a `DataArray` or a `Dataset`."""

from collections.abc import Hashable
from functools import partial
from typing import Any

import xarray as xr

from poolkit.api.blocks import reduce_cells
from poolkit.api.prepare import Request
from poolkit.api.pyramids import reduce_levels
from poolkit.api.requests.blocks import Blocks, Reducing, Windows, with_sides
from poolkit.core import checks
from poolkit.core.errors import BadTypeError, BadValueError
from poolkit.integrations.xarray import values
from poolkit.integrations.xarray.dimensions import Sizes, sizes_by_name
from poolkit.integrations.xarray.grid import Grid, bounds_of
from poolkit.ops.pooling import blocks


def call(request: Request, arrays: tuple[Any, ...], device: Any, out: Any) -> Any:
    x = arrays[0]
    if not isinstance(request, Blocks | Windows) or not isinstance(x, xr.DataArray | xr.Dataset):
        raise BadTypeError(
            f"{request.names[0]} must be an array, not xarray's {type(x).__name__}; pass its data. "
            "Only block_reduce, window_reduce and pyramid take a DataArray or a Dataset"
        )
    if out is not None:
        raise BadValueError("out cannot go with an xarray object")
    checks.choice("op", request.op, blocks.STATISTICS)
    sizes = sizes_by_name(request._fields[0], request[0], request.layout, x)
    if isinstance(request, Windows):
        filtered = _reduced(request, x, sizes, device)
        return _assembled(x, Grid(x, {}, "keep"), {name: only for name, (only,) in filtered.items()})
    # A combined index has no value for a block, but each of its levels has.
    x = x.reset_index(
        [dim for dim in sizes if sizes[dim] > 1 and dim in x.xindexes and x.xindexes.is_multi(dim)]
    )
    reduced = _reduced(request, x, sizes, device)
    results = []
    for level in range(1 if request.levels is None else request.levels):
        grid = Grid(x, {dim: side ** (level + 1) for dim, side in sizes.items()}, request.edge)
        results.append(_assembled(x, grid, {name: levels[level] for name, levels in reduced.items()}))
    return results[0] if request.levels is None else results


def _reduced(request: Reducing, x: Any, sizes: Sizes, device: Any) -> dict[Hashable, list[Any]]:
    """Each variable of data that has one of the dimensions, with a result for each level."""
    variables = {"x": x} if isinstance(x, xr.DataArray) else x.data_vars
    bounds = bounds_of(x)
    results = {}
    for name, array in variables.items():
        if name not in bounds and sizes.keys() & set(array.dims):
            own = with_sides(request._replace(layout=None), tuple(sizes.get(dim, 1) for dim in array.dims))
            results[name] = values.reduced(own, name, array.variable, device, partial(_reduce, device))
    return results


def _reduce(device: Any, request: Reducing, data: Any) -> list[Any]:
    if isinstance(request, Blocks) and request.levels is not None:
        return reduce_levels(request, data, device)
    return [reduce_cells(type(request), request, data, device)]


def _assembled(x: Any, grid: Grid, reduced: dict[Hashable, Any]) -> Any:
    """``x`` on the grid. Coordinates that no block touches keep their indexes."""
    changed = {name: grid.coarsened(name, coordinate.variable) for name, coordinate in x.coords.items()}
    changed = {name: new for name, new in changed.items() if new is not x.coords[name].variable}
    coords = x.coords.to_dataset().drop_vars(changed).assign_coords(changed).copy().coords
    if isinstance(x, xr.DataArray):
        variable = reduced.get("x", x.variable)
        result: Any = xr.DataArray(variable, coords, name=x.name)
        result.encoding = dict(variable.encoding)
        parts = [result, *(result[name].variable for name in result.coords)]
    else:
        others = {name: grid.coarsened(name, x[name].variable) for name in x.data_vars if name not in reduced}
        result = xr.Dataset({name: (reduced | others)[name] for name in x.data_vars}, coords, x.attrs).copy()
        parts = [result, *result.variables.values()]
    for part in parts:
        part.attrs = grid.attributes(part.attrs)
    return result
