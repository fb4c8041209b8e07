"""Which dimensions of an xarray object a size is meant for."""

from collections.abc import Hashable, Mapping
from typing import Any, TypeAlias

import xarray as xr

from poolkit.core import checks
from poolkit.core.errors import BadValueError
from poolkit.ops.pooling import blocks
from poolkit.ops.pooling.problem import MAX_TAPS

Sizes: TypeAlias = Mapping[Hashable, int]

#: The values of `_ATTRIBUTES`, and then the names, that mark the axes down and across a map.
_DOWN = {"y", "latitude", "grid_latitude", "projection_y_coordinate", "degrees_north", "degree_north"}
_ACROSS = {"x", "longitude", "grid_longitude", "projection_x_coordinate", "degrees_east", "degree_east"}
_DOWN_NAMES = {"y", "lat", "latitude", "rlat", "northing", "south_north", "row"}
_ACROSS_NAMES = {"x", "lon", "longitude", "rlon", "easting", "west_east", "col", "column"}
_ATTRIBUTES = ("axis", "standard_name", "units")


def map_axes(x: Any) -> tuple[Hashable, ...]:
    """The two dimensions that run down and across the map. Empty if nothing says which they are."""
    down = _marked(x, _DOWN) or _named(x, _DOWN_NAMES)
    across = _marked(x, _ACROSS) or _named(x, _ACROSS_NAMES)
    if len(down) == len(across) == 1 and down != across:
        return *down, *across
    # The latitudes and longitudes of a curved grid both span its two dimensions.
    return tuple(down) if len(down) == 2 and down == across else ()


def is_longitude(name: Hashable, variable: Any) -> bool:
    words = {str(name).lower(), *_words(variable)}
    return bool(words & {"lon", "longitude", "degrees_east", "degree_east"})


def sizes_by_name(name: str, given: Any, layout: Any, x: Any) -> Sizes:
    """``given`` is the argument ``name``: sizes by name, or a number or tuple as for a bare array."""
    dims = tuple(x.dims)
    if isinstance(given, Mapping):
        if unknown := [dim for dim in given if dim not in dims]:
            raise BadValueError(f"{name} names {unknown[0]!r}, but the dimensions of x are {dims}")
        return {dim: checks.integer(f"{name}[{dim!r}]", side, 1, MAX_TAPS) for dim, side in given.items()}
    is_for_each = layout is not None or len(checks.sequence(given) or ()) == len(dims)
    is_bare = len(dims) <= 1 or dims == ("dim_0", "dim_1")
    # The dimensions of a data set have no order.
    if not (is_bare or (is_for_each and isinstance(x, xr.DataArray))):
        dims = map_axes(x)
        layout = None
        if not dims:
            raise BadValueError(
                f"{name}={given!r} is for the two axes of a map, but no name or attribute says which of "
                f"{tuple(x.dims)} they are; give the sizes by name, as in {{{tuple(x.dims)[-1]!r}: 2}}"
            )
    return dict(zip(dims, blocks.block_shape(given, len(dims), layout, name), strict=True))


def _words(variable: Any) -> set[str]:
    return {str(variable.attrs.get(key)).lower() for key in _ATTRIBUTES}


def _marked(x: Any, words: set[str]) -> list[Hashable]:
    """The dimensions of the coordinates that have one of these words. Those of one dimension come first."""
    found = [coordinate.dims for coordinate in x.coords.values() if _words(coordinate) & words]
    return [*min(filter(None, found), key=len, default=())]


def _named(x: Any, names: set[str]) -> list[Hashable]:
    return [dim for dim in x.dims if str(dim).lower() in names]
