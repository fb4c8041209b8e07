"""What the attributes of one array say, in CF's words and in GeoZarr's. NetCDF and Zarr share them."""

import base64
import math
import re
import struct
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from poolkit.cli.files import values
from poolkit.cli.files.raster import Channel, Place, Raster

MARKS = ("_FillValue", "missing_value")
KEEPS = ("georeferencing", "axis names", "channel names", "units", "tags")
#: Lists what we wrote into a Zarr group, so that ``--force`` can tell it from what a user has added.
MEMBERS = "poolkit_members"
_NAMES = "band_names"
_SCALING = {"scale_factor": "scale", "add_offset": "offset", "units": "unit"}
#: These have a field of their own, or describe the input's cells in a way that no rule can bring up to date.
_NO_TAG = re.compile(
    r"_ARRAY_DIMENSIONS|_FillValue|missing_value|scale_factor|add_offset|units|band_names|grid_mapping"
    r"|coordinates|actual_range|_ChunkSizes|_CRS|zarr_conventions|(proj|spatial):.*|STATISTICS_.*"
    r"|poolkit_members"
)
_STALE = re.compile(r"(geo)?transform|res(olution)?|.*spacing|(pixel|voxel).?size.*|shape|scale|offset", re.I)
_CONVENTIONS = [
    {"name": "proj:", "uuid": "f17cb550-5864-4468-aeb7-f3180cfb622f"},
    {"name": "spatial:", "uuid": "689b58e2-cf7b-45e0-9fff-9cfc0883d6b4"},
]


def tags_of(attrs: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: value for key, value in attrs.items() if not _NO_TAG.fullmatch(key) and not _STALE.fullmatch(key)
    }


def described(raster: Raster, attrs: Mapping[str, Any]) -> Raster:
    scaling = {field: np.ravel(attrs[key]).tolist()[0] for key, field in _SCALING.items() if key in attrs}
    count = math.prod(size for kind, size in zip(raster.kinds, raster.shape, strict=True) if kind in "CS")
    names = attrs.get(_NAMES, [None] * count * bool(scaling))
    return replace(
        raster,
        nodata=_nodata(attrs),
        place=_place(attrs),
        channels=tuple(Channel(name or None, **scaling) for name in np.ravel(names).tolist()),
        is_classes="flag_values" in attrs or "flag_masks" in attrs,
        tags=tags_of(attrs),
        dropped=tuple(f"attribute {key!r}" for key in attrs if _STALE.fullmatch(key)),
    )


def _nodata(attrs: Mapping[str, Any]) -> float | None:
    value = next((np.ravel(attrs[key]).tolist()[0] for key in MARKS if attrs.get(key) is not None), None)
    if isinstance(value, str):  # JSON has no NaN, so xarray gives Zarr a float's bytes.
        return struct.unpack("<d", base64.b64decode(value))[0] if value.endswith("=") else float(value)
    return value


def _place(attrs: Mapping[str, Any]) -> Place | None:
    crs = attrs.get("proj:wkt2") or attrs.get("_CRS", {}).get("wkt")  # The second is GDAL's.
    if not crs and (named := attrs.get("proj:code") or attrs.get("proj:projjson")):
        import pyproj

        crs = pyproj.CRS(named).to_wkt()
    transform = tuple(map(float, attrs.get("spatial:transform", ())[:6]))
    if transform and attrs.get("spatial:registration") == "node":
        a, b, c, d, e, f = transform
        transform = (a, b, c - (a + b) / 2, d, e, f - (d + e) / 2)
    return Place(crs, transform or None) if crs or transform else None


def fitted(raster: Raster) -> Raster:
    """An array has one scale and one offset for all its channels, and no mask."""
    packings = {(channel.scale, channel.offset) for channel in raster.channels}
    return values.without_mask(values.unpacked(raster) if len(packings) > 1 else raster)


def dims_of(raster: Raster) -> tuple[str, ...]:
    labels = ["s" if axis.kind == "S" and "C" in raster.kinds else axis.label for axis in raster.axes]
    return tuple(label or f"dim_{number}" for number, label in enumerate(labels))


def of(raster: Raster) -> dict[str, Any]:
    """All but the no-data value, which each format stores in its own way."""
    attrs = dict(raster.tags)
    for key, field in _SCALING.items():
        found = [getattr(channel, field) for channel in raster.channels]
        if any(value != getattr(Channel(), field) for value in found):
            attrs[key] = found[0] if len({*found}) == 1 else ", ".join(value or "" for value in found)
    if raster.dialect != "cf" and "channel names" in raster.meanings():
        attrs[_NAMES] = [channel.name or "" for channel in raster.channels]
    return attrs


def georeferencing(raster: Raster, dims: Sequence[str]) -> dict[str, Any]:
    """By GeoZarr's two conventions."""
    crs, transform = raster.place or (None, None)
    attrs: dict[str, Any] = {"proj:wkt2": crs} if crs else {}
    if transform:
        attrs["spatial:dimensions"] = [dims[raster.kinds.index(kind)] for kind in "YX"]
        attrs["spatial:transform"] = [*transform]
    used = [own for own in _CONVENTIONS if any(key.startswith(own["name"]) for key in attrs)]
    return attrs | {"zarr_conventions": used} if used else {}
