"""Data sets in the CF conventions, as xarray reads them from NetCDF and Zarr.

Each variable on the map is a raster. Their record is the whole data set, with its values as they are stored.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyproj
import xarray as xr

from poolkit.cli.files import attributes, axes, choosing, parts
from poolkit.cli.files.raster import Compression, Place, Raster
from poolkit.cli.notes import note
from poolkit.integrations.xarray.dimensions import is_longitude, map_axes
from poolkit.integrations.xarray.grid import Grid, bounds_of

AS_STORED = {"mask_and_scale": False, "decode_times": False, "decode_timedelta": False, "cache": False}
#: As in GDAL, this starts the tags that belong to the whole data set.
_GLOBAL = "NC_GLOBAL#"
#: Coordinates are evenly spaced if none is off by more than this share of a step.
_EVEN = 0.01


class Stored(NamedTuple):
    """A variable that is to be written."""

    raster: Raster
    dims: tuple[str, ...]
    attrs: dict[str, Any]


def read(groups: Mapping[str, Any], image: str | None) -> Raster:
    """``groups`` has a data set for each group's path. Without ``image``, all variables of the only one."""
    found = [(group, name) for group, dataset in groups.items() for name in _images(dataset)]
    if image is None and len({group for group, _ in found}) == 1:
        chosen = found
    else:
        names = [f"{group}/{name}".lstrip("/") for group, name in found]
        chosen = [found[choosing.chosen(names, [groups[g][name].dims for g, name in found], image)]]
    dataset = groups[chosen[0][0]]
    names = [name for _, name in chosen]
    dataset = dataset.drop_vars({*_images(dataset)} - {*names})
    is_large = dataset[names].nbytes > parts.STREAMED_BYTES
    first, *others = (_raster(dataset, name, is_large) for name in names)
    left = [f"group {name!r}" for name, group in groups.items() if name != chosen[0][0] and group.variables]
    attached = {str(other.name): other for other in others}
    return replace(first, attached=attached, dropped=() if image else tuple(left))


def _images(dataset: Any) -> list[str]:
    """The variables of numbers that span the map, or if nothing says where that is, any two dimensions."""
    plane, bounds = {*map_axes(dataset)}, bounds_of(dataset)
    return [
        name
        for name, variable in dataset.data_vars.items()
        if variable.ndim > 1 and plane <= {*variable.dims} and variable.dtype.kind in "biuf"
        if name not in bounds
    ]


def _raster(dataset: Any, name: str, is_large: bool) -> Raster:
    array = dataset[name]
    variable = array.variable
    marks = {repr(float(mark)) for key in attributes.MARKS for mark in np.ravel(array.attrs.get(key, ()))}
    if len(marks) > 1 or "_Unsigned" in array.attrs:  # A raster has one mark, and its type's sign.
        variable = xr.decode_cf(xr.Dataset({name: variable}), decode_times=False)[name].variable
    plane = dict(zip(map_axes(dataset), "YX", strict=False))
    kinds = "".join(plane.get(dim, axes.kind_of(dim).strip("YX") or "Q") for dim in array.dims)
    kinds = kinds if plane else axes.guessed(array.shape)
    kinds = kinds[:-1] + "S" if kinds.endswith("C") else kinds
    pieces = array.encoding.get("chunks") or array.encoding.get("chunksizes")
    is_deflated = array.encoding.get("zlib")
    raster = Raster(
        parts.loaded(variable, kinds, pieces, is_large),
        tuple(map(axes.Axis, kinds, array.dims)),
        name,
        is_guessed=not plane,
        compression=Compression("deflate" if is_deflated else "none"),
        dialect="cf",
        record=dataset,
    )
    inherited = {key: value for key, value in dataset.attrs.items() if key.startswith(("proj:", "spatial:"))}
    raster = attributes.described(raster, inherited | variable.attrs)
    place = _place(dataset, array, raster)
    outer = [dim for dim, kind in zip(array.dims, kinds, strict=True) if kind not in "YX"]
    if len(outer) == 1 and outer[0] in array.coords and not any(own.name for own in raster.channels):
        named = (replace(raster.channel(0), name=own) for own in _labels(array[outer[0]]))
        raster = replace(raster, channels=(*named,))
    held = {*(plane if place and place.transform else ()), *outer[: len(outer) == 1]}
    loses_some = any(own.ndim and own.name not in held for own in array.coords.values())
    shared = {f"{_GLOBAL}{key}": value for key, value in attributes.tags_of(dataset.attrs).items()}
    return replace(
        raster, place=place, tags={**shared, **raster.tags}, recorded=("coordinates",) * loses_some
    )


def _labels(coordinate: Any) -> list[str]:
    if coordinate.dtype.kind not in "iuf":
        return [*map(str, coordinate.values)]
    unit = coordinate.attrs.get("units", "")
    return [f"{coordinate.name}={value} {unit}".strip() for value in coordinate.values]


def _mapping(dataset: Any, array: Any) -> Any:
    """The variable that holds the CRS, or an empty one."""
    named = str(array.attrs.get("grid_mapping", "")).partition(":")[0]
    return next((dataset[name] for name in (named, "spatial_ref", "crs") if name in dataset), xr.DataArray())


def _place(dataset: Any, array: Any, raster: Raster) -> Place | None:
    """Evenly spaced coordinates overrule a transform in an attribute, which slicing leaves stale."""
    said = _mapping(dataset, array).attrs
    crs, transform = raster.place or (None, None)
    down, across = (raster.axis(kind).name for kind in "YX")
    if said.keys() & {"crs_wkt", "spatial_ref", "grid_mapping_name"}:
        crs = pyproj.CRS.from_cf(said).to_wkt()
    elif crs is None and across in array.coords and is_longitude(across, array[across]):
        crs = pyproj.CRS("EPSG:4326").to_wkt()
    if "GeoTransform" in said:
        c, a, b, f, d, e = map(float, str(said["GeoTransform"]).strip("[]").replace(",", " ").split())
        transform = (a, b, c, d, e, f)
    rows, columns = (_evenly(array, dim, said) for dim in (down, across))
    if rows and columns and not (transform and (transform[1] or transform[3])):
        transform = (columns[1], 0, columns[0], 0, rows[1], rows[0])
    return Place(crs, transform) if crs or transform else None


def _evenly(array: Any, dim: Any, mapping: Mapping[str, Any]) -> tuple[float, float] | None:
    """The first cell's edge and the step, in metres or degrees, if the coordinate has just one step."""
    if dim not in array.coords or array[dim].dtype.kind not in "iuf" or array.sizes[dim] < 2:
        return None
    height = mapping.get("perspective_point_height", 1)  # A geostationary view has angles for coordinates.
    factor = {"km": 1000, "rad": height, "radian": height}.get(array[dim].attrs.get("units"), 1)
    centres = xr.decode_cf(array[dim].coords.to_dataset(), decode_times=False)[dim].values.astype(float)
    even, step = np.linspace(centres[0], centres[-1], len(centres), retstep=True)
    is_even = (abs(centres - even) <= _EVEN * abs(step)).all()
    return (float((centres[0] - step / 2) * factor), float(step * factor)) if is_even else None


def laid_out(raster: Raster) -> tuple[Any, dict[str, Stored], set[str]]:
    """The data set without its images, those images, and the meanings that they keep."""
    is_carried = raster.dialect == "cf"
    dataset = _resampled(raster) if is_carried else _new(raster)
    dataset.attrs = {k.removeprefix(_GLOBAL): v for k, v in raster.tags.items() if k.startswith(_GLOBAL)}
    images = {}
    for own in (raster, *(raster.attached.values() if is_carried else ())):
        own = attributes.fitted(own)
        dims = tuple(str(axis.name) for axis in own.axes) if is_carried else attributes.dims_of(own)
        attrs = {key: value for key, value in attributes.of(own).items() if not key.startswith(_GLOBAL)}
        beside = [name for name, c in dataset.coords.items() if name not in c.dims and {*c.dims} <= {*dims}]
        attrs |= {"coordinates": " ".join(beside)} if beside else {}
        source = own.record[own.name] if is_carried else xr.DataArray()
        if mapping := _mapping(dataset, source).name:
            attrs["grid_mapping"] = source.attrs.get("grid_mapping", mapping)
        images[str(own.name) if is_carried else "data"] = Stored(own, dims, attrs)
    keeps = {*attributes.KEEPS, "pixel sizes", "origin", *(raster.recorded if is_carried else ())}
    return dataset.reset_coords().drop_encoding(), images, keeps


def _new(raster: Raster) -> Any:
    crs, transform = raster.place or (None, None)
    system = pyproj.CRS(crs) if crs else None
    coords: dict[str, Any] = {}
    for axis, dim, size in zip(raster.axes, attributes.dims_of(raster), raster.shape, strict=True):
        if transform and axis.kind in "YX" and not (transform[1] or transform[3]):
            step, edge = (transform[4], transform[5]) if axis.kind == "Y" else (transform[0], transform[2])
            found = [own for own in (system.cs_to_cf() if system else ()) if own["axis"] == axis.kind]
            coords[dim] = (dim, edge + step * (np.arange(size) + 0.5), (*found, {})[0])
        elif axis.unit is not None:
            coords[dim] = (dim, axis.start + axis.step * np.arange(size), {"units": axis.unit})
    if raster.place:
        said = system.to_cf() if system else {}
        said |= {"GeoTransform": raster.place.gdal_text(" ")} if transform else {}
        coords["spatial_ref"] = ((), 0, said)
    return xr.Dataset(coords=coords)


def _resampled(raster: Raster) -> Any:
    """All of the record but its images, on the raster's grid."""
    old = raster.record.drop_vars([raster.name, *raster.attached])
    pooled = {
        axis.name: (axis.sampling, size)
        for axis, size in zip(raster.axes, raster.shape, strict=True)
        if axis.name in old.dims and (axis.sampling != axes.UNCHANGED or size != old.sizes[axis.name])
    }
    sides: dict[Any, int] = {dim: math.ceil(by.step) for dim, (by, _) in pooled.items()}
    are_blocks = all(
        by == (sides[dim], 0) and (size - 1) * by.step < old.sizes[dim] for dim, (by, size) in pooled.items()
    )
    grid = Grid(old, sides, "keep")
    if not are_blocks and (bounds := [name for name in bounds_of(old) if {*old[name].dims} & {*pooled}]):
        note(f"windows have no bounds, so the output lacks {', '.join(map(str, bounds))}")
        old = old.drop_vars(bounds)
    variables = {}
    for name, variable in old.variables.items():
        if are_blocks:
            kept = {dim: slice(size) for dim, (_, size) in pooled.items()}
            variable = grid.coarsened(name, variable).isel(kept, missing_dims="ignore")
        else:
            for dim in {*variable.dims} & {*pooled}:
                variable = _at_centres(name, variable.to_base_variable(), dim, *pooled[dim])
        attrs = grid.attributes(variable.attrs)
        if attrs.get("bounds", name) not in old.variables:
            del attrs["bounds"]
        if "GeoTransform" in variable.attrs and raster.place and raster.place.transform:
            attrs["GeoTransform"] = raster.place.gdal_text(" ")
        variables[name] = (variable.dims, variable.values, attrs)
    return xr.Dataset(variables).set_coords([*old.coords])


def _at_centres(name: str, variable: Any, dim: Any, by: axes.Sampling, size: int) -> Any:
    """A coordinate at the centres of windows, in a line through its two nearest values."""
    centres = xr.Variable(dim, by.shift + by.step * (np.arange(size) + 0.5) - 0.5)
    last = variable.sizes[dim] - 1
    before = centres.astype(int).clip(0, max(last - 1, 0))
    low, high = (variable.isel({dim: index.values}) for index in (before, (before + 1).clip(0, last)))
    if variable.dtype.kind not in "iuf":
        return low
    step = high.astype(float) - low
    step = (step + 180) % 360 - 180 if is_longitude(name, variable) else step  # From 179 to -179 it is 2.
    result = low + step * (centres - before)
    return xr.Variable(result.dims, result.data, variable.attrs)
