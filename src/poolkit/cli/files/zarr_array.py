"""Zarr arrays, with the names and attributes that xarray and GIS tools give them."""

import base64
import math
import re
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from poolkit.cli.arrays import is_lazy
from poolkit.cli.files import axes
from poolkit.cli.files.parts import Draft, Index, loaded
from poolkit.cli.files.place import Place
from poolkit.cli.files.raster import Channel, Compression, Raster
from poolkit.core.dtypes import NDArray

_CRS, _TRANSFORM, _NAMES = "proj:wkt2", "spatial:transform", "band_names"
_SCALING = {"scale_factor": "scale", "add_offset": "offset", "units": "unit"}
_UNDERSTOOD = {"_ARRAY_DIMENSIONS", "_FillValue", "missing_value", _CRS, _TRANSFORM, _NAMES, *_SCALING}
#: Other tools' attributes that would be wrong after pooling, or point to arrays that are left behind.
_STALE = re.compile(
    r"transform|^res(olution)?$|spacing|(pixel|voxel)|shape|^scale$|^offset$|coordinates|grid_mapping", re.I
)
_IMAGE_CHUNK, _VOLUME_CHUNK = {"Y": 1024, "X": 1024}, {"Z": 16, "Q": 16, "Y": 256, "X": 256}
_STORED_NAME = re.compile(r"zarr\.json|\.zarray|\.zattrs|(c[./])?\d+([./]\d+)*")


def read(array: Any, known: Sequence[axes.Axis] = ()) -> Raster:
    attributes = dict(array.attrs)
    names = getattr(array.metadata, "dimension_names", None) or attributes.get("_ARRAY_DIMENSIONS")
    found = known or [axes.Axis(axes.kind_of(name), name) for name in names or [None] * array.ndim]
    kinds = "".join(axis.kind for axis in found)
    is_guessed = kinds.count("Y") != 1 or kinds.count("X") != 1
    kinds = axes.guessed(array.shape) if is_guessed else re.sub("C$", "S", kinds)
    transform = attributes.get(_TRANSFORM)
    tags = {key: value for key, value in attributes.items() if key not in _UNDERSTOOD}
    count = math.prod(size for kind, size in zip(kinds, array.shape, strict=True) if kind in "CS")
    return Raster(
        loaded(array, kinds, array.chunks),
        tuple(found),
        is_guessed,
        nodata=_nodata(array),
        place=Place(attributes.get(_CRS), tuple(map(float, transform[:6]))) if transform else None,
        channels=_channels(attributes, count),
        tags={key: value for key, value in tags.items() if not _STALE.search(key)},
        dropped=tuple(f"attribute {key!r}" for key in tags if _STALE.search(key)),
        compression=_compression(array),
        dialect="zarr",
    ).with_kinds(kinds)


def _channels(attributes: Mapping[str, Any], count: int) -> tuple[Channel, ...]:
    scaling = {field: attributes[key] for key, field in _SCALING.items() if key in attributes}
    names = attributes.get(_NAMES) or [None] * count * bool(scaling)
    return tuple(Channel(name, **scaling) for name in names)


def _scaling(raster: Raster) -> dict[str, Any] | None:
    """CF's attributes, or None if the channels differ in them."""
    channels = raster.channels or [Channel()]
    values = {key: {getattr(channel, field) for channel in channels} for key, field in _SCALING.items()}
    if any(len(found) > 1 for found in values.values()):
        return None
    return {key: value for key, (value,) in values.items() if value != getattr(Channel(), _SCALING[key])}


def kept(raster: Raster) -> list[str]:
    """Those of its meanings that an array's own attributes hold."""
    keeps = {"no-data value": True, "axis names": True, "scales and offsets": _scaling(raster) is not None}
    keeps["tags"] = not any(channel.tags for channel in raster.channels)
    return [name for name, holds in keeps.items() if holds]


def _nodata(array: Any) -> float | None:
    """By the CF conventions, as xarray stores them. A fill value of 0 is only Zarr's default."""
    value = array.attrs.get("_FillValue", array.attrs.get("missing_value"))
    if value is None and "_ARRAY_DIMENSIONS" in array.attrs and array.fill_value:
        value = array.fill_value.item()
    if isinstance(value, str):
        value = struct.unpack("<d", base64.b64decode(value))[0] if value.endswith("=") else float(value)
    return value if isinstance(value, int | float) else None


def _compression(array: Any) -> Compression:
    codec = type(array.compressors[0]).__name__.lower() if array.compressors else "none"
    names = {"none": "none", "blosc": "blosc", "gzip": "deflate", "zlib": "deflate"}
    return Compression(names.get(codec.removesuffix("codec"), "zstd"))


@dataclass(frozen=True)
class _Chunks:
    """Writes one chunk at a time. Given several, Zarr would go on with the rest after one had failed."""

    array: Any

    @property
    def grid(self) -> Sequence[int]:
        return tuple(self.array.chunks)

    def __setitem__(self, index: Index, values: NDArray) -> None:
        corners = (range(0, size, step) for size, step in zip(values.shape, self.grid, strict=True))
        for corner in product(*corners):
            part = values[tuple(slice(at, at + step) for at, step in zip(corner, self.grid, strict=True))]
            starts = [own.start + at for own, at in zip(index, corner, strict=True)]
            if not self._is_fill(part):
                self.array[tuple(slice(at, at + n) for at, n in zip(starts, part.shape, strict=True))] = part

    def _is_fill(self, part: NDArray) -> bool:
        """Such a chunk needs no file. Zarr's own test takes as long as the write, and all on one thread."""
        bits = f"u{part.itemsize}"
        cells, fill = part.view(bits), np.array(self.array.fill_value, part.dtype).view(bits)
        return bool(cells.flat[0] == fill and (cells == fill).all())


def create(path: Path, raster: Raster, attributes: Mapping[str, Any]) -> _Chunks:
    name = raster.compression.name if raster.compression else "zstd"
    codecs = {
        "none": None,
        "blosc": zarr.codecs.BloscCodec(shuffle="shuffle"),
        "deflate": zarr.codecs.GzipCodec(),
    }
    labels = ["s" if a.kind == "S" and "C" in raster.kinds else a.label for a in raster.axes]
    nodata = raster.nodata
    if nodata is not None:
        is_float = raster.data.dtype.kind == "f"
        text = base64.b64encode(struct.pack("<d", nodata)).decode()
        attributes = {**attributes, "_FillValue": text if is_float else nodata}
    array = zarr.create_array(
        path,
        shape=raster.shape,
        dtype=raster.data.dtype.name,  # Zarr knows only one of NumPy's two spellings of a 64-bit integer.
        chunks=_chunk(raster),
        compressors=codecs.get(name, zarr.codecs.ZstdCodec()),
        fill_value=np.array(nodata or 0).astype(raster.data.dtype)[()],
        dimension_names=labels,
        config={"write_empty_chunks": True},
        attributes={**raster.tags, **(_scaling(raster) or {}), **attributes},
    )
    return _Chunks(array)


def _chunk(raster: Raster) -> tuple[int, ...]:
    """Across the planes, no more than the data's own chunks span, which bounds the memory that one needs."""
    spans = raster.data.chunksize if is_lazy(raster.data) else raster.shape
    depth = math.prod(min(n, 16) for kind, n in zip(raster.kinds, spans, strict=True) if kind in "ZQ")
    wanted = {**(_VOLUME_CHUNK if depth >= 8 else _IMAGE_CHUNK), "S": 16}
    return tuple(
        min(wanted.get(kind, 1), size if kind in "YX" else span)
        for kind, size, span in zip(raster.kinds, raster.shape, spans, strict=True)
    )


def draft(path: Path, levels: Sequence[Raster]) -> Draft:
    raster, attributes, keeps = levels[0], dict[str, Any](), [*kept(levels[0]), "channel names"]
    if raster.place and raster.place.transform:
        attributes |= {_TRANSFORM: raster.place.transform, _CRS: raster.place.crs}
        keeps.append("georeferencing")
    if "channel names" in raster.meanings():
        attributes[_NAMES] = [channel.name for channel in raster.channels]
    return Draft([(raster.data, create(path, raster, attributes))], keeps)


def foreign(path: Path) -> str | None:
    """Something in the folder that is no part of one array."""
    try:
        zarr.open_array(path, mode="r")
    except Exception:  # A group, no Zarr at all, or damaged: each has its own error.
        return "no single Zarr array"
    files = (file.relative_to(path).as_posix() for file in path.rglob("*") if not file.is_dir())
    return next((repr(name) for name in files if not _STORED_NAME.fullmatch(name)), None)
