"""Reading and writing one Zarr array."""

import base64
import json
import math
import re
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from poolkit.cli.arrays import is_lazy
from poolkit.cli.files import attributes, axes
from poolkit.cli.files.parts import Index, loaded, split
from poolkit.cli.files.raster import Compression, Raster
from poolkit.core.dtypes import NDArray

_IMAGE_CHUNK, _VOLUME_CHUNK = {"Y": 1024, "X": 1024}, {"Z": 16, "Q": 16, "Y": 256, "X": 256}


def names_of(array: Any) -> list[str] | None:
    names = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS")
    return names if names and all(names) else None


def read(array: Any, known: Sequence[axes.Axis] = ()) -> Raster:
    """``known`` are the axes, if the array is a level of an image that describes them."""
    names = getattr(array.metadata, "dimension_names", None) or names_of(array) or [None] * array.ndim
    found = known or [axes.Axis(axes.kind_of(name), name) for name in names]
    kinds = "".join(axis.kind for axis in found)
    is_guessed = kinds.count("Y") != 1 or kinds.count("X") != 1
    kinds = axes.guessed(array.shape) if is_guessed else re.sub("C$", "S", kinds)
    raster = Raster(loaded(array, kinds, array.chunks), tuple(found), is_guessed=is_guessed, dialect="array")
    raster = as_stored(attributes.described(raster.with_kinds(kinds), array.attrs), array)
    # xarray keeps its mark in the fill value of Zarr 2. Otherwise 0 is only Zarr's default.
    is_mark = raster.background or ("_ARRAY_DIMENSIONS" in array.attrs and array.fill_value is not None)
    return (
        replace(raster, nodata=raster.background)
        if is_mark and raster.nodata is None and not known
        else raster
    )


def as_stored(raster: Raster, array: Any) -> Raster:
    """With the array's codec and fill value."""
    codec = type(array.compressors[0]).__name__.lower() if array.compressors else "none"
    names = {"none": "none", "blosc": "blosc", "gzip": "deflate", "zlib": "deflate"}
    compression = Compression(names.get(codec.removesuffix("codec"), "zstd"))
    return replace(raster, compression=compression, background=np.asarray(array.fill_value or 0).item())


@dataclass(frozen=True)
class _Chunks:
    """Writes one chunk at a time. Given several, Zarr would go on with the rest after one had failed."""

    array: Any
    folder: Path

    @property
    def grid(self) -> Sequence[int]:
        return tuple(self.array.chunks)

    def __setitem__(self, index: Index, values: NDArray) -> None:
        for stored, given in split(index, self.grid):
            part = values[given]
            if self._is_fill(part):
                continue
            if self.array.compressors:
                self.array[stored] = part
            else:
                self._write_plain(
                    [own.start // side for own, side in zip(stored, self.grid, strict=True)], part
                )

    def _write_plain(self, place: Sequence[int], part: NDArray) -> None:
        """An uncompressed chunk is its cells in order. Zarr would copy them twice, and on a single thread."""
        chunk = np.empty(self.grid, part.dtype.newbyteorder("<"))
        if part.shape != chunk.shape:
            chunk[...] = self.array.fill_value
        chunk[*map(slice, part.shape)] = part
        path = self.folder / self.array.metadata.encode_chunk_key(tuple(place))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(chunk.data)

    def _is_fill(self, part: NDArray) -> bool:
        """Such a chunk needs no file. Zarr's own test takes as long as the write, and all on one thread."""
        bits = f"u{part.itemsize}"
        cells, fill = part.view(bits), np.array(self.array.fill_value, part.dtype).view(bits)
        return bool(cells.flat[0] == fill and (cells == fill).all())


def create(path: Path, raster: Raster, dims: Sequence[str], attrs: Mapping[str, Any]) -> _Chunks:
    name = raster.compression.name if raster.compression else "zstd"
    codecs = {
        "none": None,
        "blosc": zarr.codecs.BloscCodec(shuffle="shuffle"),
        "deflate": zarr.codecs.GzipCodec(),
    }
    nodata, dtype = raster.nodata, raster.data.dtype
    attrs = {**attrs, **attributes.georeferencing(raster, dims)}
    if nodata is not None:
        text = base64.b64encode(struct.pack("<d", nodata)).decode()
        attrs |= {"_FillValue": text if dtype.kind == "f" else nodata}
    array = zarr.create_array(
        path,
        shape=raster.shape,
        dtype=dtype.name,  # Zarr knows only one of NumPy's two spellings of a 64-bit integer.
        chunks=_chunk(raster),
        compressors=codecs.get(name, zarr.codecs.ZstdCodec()),
        fill_value=np.array(raster.background if nodata is None else nodata).astype(dtype)[()],
        dimension_names=dims,
        config={"write_empty_chunks": True},
        attributes=json.loads(json.dumps(attrs, default=lambda value: np.asarray(value).tolist())),
    )
    return _Chunks(array, path)


def _chunk(raster: Raster) -> tuple[int, ...]:
    """Across the planes, no more than the data's own chunks span, which bounds the memory that one needs."""
    spans = raster.data.chunksize if is_lazy(raster.data) else raster.shape
    depth = math.prod(min(n, 16) for kind, n in zip(raster.kinds, spans, strict=True) if kind in "ZQ")
    wanted = {**(_VOLUME_CHUNK if depth >= 8 else _IMAGE_CHUNK), "S": 16}
    return tuple(
        min(wanted.get(kind, 1), size if kind in "YX" else span)
        for kind, size, span in zip(raster.kinds, raster.shape, spans, strict=True)
    )
