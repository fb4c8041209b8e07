"""The coordinates, bounds and georeferencing of a coarser grid."""

import json
import re
from collections.abc import Hashable
from typing import Any

import numpy as np
import xarray as xr

from poolkit.core.dtypes import NDArray
from poolkit.integrations.xarray.dimensions import Sizes, is_longitude, map_axes
from poolkit.integrations.xarray.values import decoded, lasting_encoding

#: Attributes that tell of the old cells, and that no rule turns into those of the new.
_OUTDATED = re.compile(r"(.*[_:])?(res|resolution|shape|bbox|step|actual_range|ChunkSizes)|STATISTICS_.*")
#: Coordinates are evenly spaced if none is off by more than this share of a step.
_EVEN = 0.01


def bounds_of(x: Any) -> dict[Hashable, Hashable]:
    """For each variable that holds the bounds of cells, the name of its coordinate."""
    variables = x.variables if isinstance(x, xr.Dataset) else x.coords
    owners: dict[Hashable, Hashable] = {}
    for name, variable in variables.items():
        said = [*map(variable.attrs.get, ("bounds", "climatology")), variable.encoding.get("bounds")]
        for bounds in (*said, f"{name}_bnds", f"{name}_bounds"):
            if isinstance(bounds, str) and bounds in variables:
                owners[bounds] = name
    return owners


class Grid:
    """That of ``x`` after a reduction by blocks of ``sizes``."""

    def __init__(self, x: Any, sizes: Sizes, edge: str) -> None:
        self._sizes = sizes
        self._keeps_edge = edge == "keep"
        self._owners = bounds_of(x)
        self._map_axes = map_axes(x)
        self._overhangs = {dim: self._overhang(x, dim) for dim in self._map_axes}

    def coarsened(self, name: Hashable, variable: Any) -> Any:
        """A coordinate, or a variable of bounds, on this grid; the same object if no block bears on it."""
        own = {dim: min(self._sizes.get(dim, 1), size) for dim, size in variable.sizes.items()}
        own = {dim: side for dim, side in own.items() if side > 1}
        if not own:
            return variable
        real = decoded(variable) if variable.dtype.kind in "iuf" else variable.to_base_variable()
        result = self._bounds(real, own) if name in self._owners else self._centres(name, real, own)
        return xr.Variable(result.dims, result.data, real.attrs, lasting_encoding(variable))

    def attributes(self, attrs: dict[Any, Any]) -> dict[Any, Any]:
        """Georeferencing gets the larger cells, and whatever else describes the old ones goes."""
        down, across = [self._sizes.get(dim, 1) for dim in self._map_axes] or (1, 1)
        if not self._sizes or (self._map_axes and down == across == 1):
            return {key: value for key, value in attrs.items() if key != "actual_range"}
        result = {}
        for key, value in attrs.items():
            if key not in _GEOREFERENCING:
                if not _OUTDATED.fullmatch(str(key)):
                    result[key] = value
            elif self._map_axes:
                result[key] = _GEOREFERENCING[key](value, down, across)
        return result

    def _overhang(self, x: Any, dim: Hashable) -> float:
        """How far a whole last block would reach past an evenly spaced axis, in its units; else 0.

        A map's cells must all have one size, or it is no raster.
        """
        if not self._keeps_edge or dim not in x.coords or x[dim].dtype.kind not in "iuf" or x.sizes[dim] < 2:
            return 0
        values = decoded(x[dim].variable).values.astype(np.float64)
        even, step = np.linspace(values[0], values[-1], len(values), retstep=True)
        if not (abs(values - even) <= _EVEN * abs(step)).all():
            return 0
        return float(step * (-len(values) % self._sizes.get(dim, 1)))

    def _ends(self, size: int, side: int) -> tuple[NDArray, NDArray]:
        """The first and the last cell of each block."""
        firsts = np.arange(0, size if self._keeps_edge else size // side * side, side)
        return firsts, np.minimum(firsts + side, size) - 1

    def _centres(self, name: Hashable, variable: Any, own: Sizes) -> Any:
        """Numbers and times become the mean of each block, and other labels its first."""
        if variable.dtype.kind == "O" and hasattr(origin := variable.values.flat[0], "calendar"):
            elapsed = variable.copy(data=(variable.values - origin).astype("m8[us]"))
            middles = self._reduced(elapsed, own)
            return xr.Variable(variable.dims, origin + middles.values.astype("m8[us]").astype(object))
        if variable.dtype.kind not in "iufmM":
            firsts = {dim: self._ends(variable.sizes[dim], side)[0] for dim, side in own.items()}
            return variable.isel(firsts)
        means = (
            self._longitudes(variable, own) if is_longitude(name, variable) else self._reduced(variable, own)
        )
        if overhang := self._overhangs.get(name):
            means.values[-1] += overhang / 2
        return means

    def _reduced(self, variable: Any, own: Sizes, op: str = "mean") -> Any:
        return variable.coarsen(own, op, "pad" if self._keeps_edge else "trim")

    def _longitudes(self, variable: Any, own: Sizes) -> Any:
        """The mean of 179 and -179 is 180, and not 0."""
        lowest = -180 if (variable < 0).any() else 0
        # Half a turn further on, a block that straddles the seam lies in the middle of the range.
        turned = (variable - lowest + 180) % 360
        spread, turned_spread = (
            self._reduced(values, own, "max") - self._reduced(values, own, "min")
            for values in (variable, turned)
        )
        straddles = (spread > 180) & (turned_spread < 180)
        across_seam = (self._reduced(turned, own) - 180) % 360 + lowest
        return self._reduced(variable, own).where(~straddles, across_seam)

    def _bounds(self, variable: Any, own: Sizes) -> Any:
        """Each vertex of a block is that vertex of the cell in its corner."""
        values = variable.values
        for dim, side in own.items():
            along = np.moveaxis(values, variable.dims.index(dim), 0)
            firsts, lasts = self._ends(len(along), side)
            is_far = _far_vertices(along)
            along = np.where(is_far, along[lasts], along[firsts])
            if overhang := self._overhangs.get(dim) if along.ndim == 2 else 0:
                along = along.astype(np.result_type(along, np.float32))
                along[-1] += is_far * overhang
            values = np.moveaxis(along, 0, variable.dims.index(dim))
        return xr.Variable(variable.dims, values)


def _far_vertices(cells: NDArray) -> NDArray:
    """Which of the vertices, on the last axis, lie towards the next cell along the first axis."""

    def gaps(own: NDArray, other: NDArray) -> NDArray:
        nearest = abs(own[..., :, None] - other[..., None, :]).min(-1)
        return np.asarray(np.nansum(nearest.reshape(-1, cells.shape[-1]), 0))

    return np.asarray(gaps(cells[:-1], cells[1:]) <= gaps(cells[1:], cells[:-1]))


def _gdal_transform(text: Any, down: int, across: int) -> str:
    """GDAL's six numbers: for each coordinate, its origin and its steps across and down."""
    numbers = np.array(text.split() if isinstance(text, str) else text, np.float64)
    return " ".join(map(str, (numbers * ((1, across, down) * 2)).tolist()))


def _affine_transform(numbers: Any, down: int, across: int) -> Any:
    """The same, with the origins last."""
    if isinstance(numbers, str):  # So plain a name as "transform" may mean something else.
        return numbers
    factors = (across, down, 1) * 2 + (1, 1, 1)
    return [float(number * factor) for number, factor in zip(numbers, factors, strict=False)]


def _control_points(points: Any, down: int, across: int) -> Any:
    """rioxarray keeps them as GeoJSON."""
    collection = json.loads(points if isinstance(points, str) else json.dumps(points))
    for feature in collection["features"]:
        feature["properties"]["row"] /= down
        feature["properties"]["col"] /= across
    return json.dumps(collection) if isinstance(points, str) else collection


def _polynomials(text: str, down: int, across: int) -> str:
    """Rational polynomials count cells from the centre of the first."""
    model = json.loads(text)
    for axis, side in (("line", down), ("samp", across)):
        model[f"{axis}_off"] = (model[f"{axis}_off"] + 0.5) / side - 0.5
        model[f"{axis}_scale"] /= side
    return json.dumps(model)


_GEOREFERENCING: dict[str, Any] = {
    "GeoTransform": _gdal_transform,
    "transform": _affine_transform,
    "proj:transform": _affine_transform,
    "spatial:transform": _affine_transform,
    "gcps": _control_points,
    "rpcs": _polynomials,
}
