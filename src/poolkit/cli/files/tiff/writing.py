"""Writing a GeoTIFF, an OME-TIFF, an ImageJ hyperstack or a plain stack, of one level or of a pyramid."""

import json
import math
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from poolkit.cli.arrays import each_chunk, is_masked
from poolkit.cli.files import axes, formats, values
from poolkit.cli.files.parts import Draft, Uncompressed
from poolkit.cli.files.raster import Compression, Raster
from poolkit.cli.files.tiff import container, sizes
from poolkit.cli.notes import note
from poolkit.core.errors import BadValueError
from poolkit.core.integers import ceil_div

TILE = 512
_LOSSLESS = ("none", "deflate", "lzw", "zstd", "packbits", "lzma")
#: Not every viewer opens tiles, so a single level has strips unless it is wider than this.
_WIDEST_STRIP = 8192
_STRIP_ROWS = 64
_MOST_BANDS = 65535
_NOT_IN_OME = ("int64", "uint64", "float16")
_IMAGEJ_TYPES = ("uint8", "uint16", "int16", "float32")
_ALWAYS_KEPT = {"mark that white is zero", "colour profile", "bit depth"}
_EXTRA_SAMPLES = {None: "unspecified", "straight": "unassalpha", "premultiplied": "assocalpha"}
_NODATA = 42113
_OVERVIEW, _MASK = 1, 4


def draft(path: Path, levels: Sequence[Raster], dialect: str | None = None) -> Draft:
    dialect = dialect or _dialect(path, levels)
    levels = [_fitted(path, level, dialect) for level in levels]
    compression = _compression(path, levels[0], dialect)
    levels = [*map(values.with_masked_holes, levels)] if compression.name == "jpeg" else levels
    first = levels[0]
    options, keeps = _description(path, first, dialect)
    is_wide = first.size("X") > _WIDEST_STRIP
    has_tiles = len(levels) > 1 or (is_wide and dialect == "gdal")
    if compression.name == "none" and not (has_tiles or is_masked(first.data) or first.depth):
        dtype, options = first.data.dtype.newbyteorder("<"), _page_options(first) | options
        start, _ = tifffile.imwrite(path, dtype=dtype, byteorder="<", ome=False, returnoffset=True, **options)
        return Draft([(first.data, Uncompressed(path, start, first.shape, dtype))], keeps)

    is_cog = dialect == "gdal" and len(levels) > 1
    is_tiled = has_tiles or is_wide or compression.name == "none"
    pages = []
    for level in levels:
        if level is not first:
            options = {"subfiletype": _OVERVIEW, "extratags": _nodata_tag(level)}
        elif dialect == "ome":
            options["subifds"] = len(levels) - 1 or None
        pages.append((level, compression, _page_options(level) | options))
        if is_masked(level.data):
            hidden = each_chunk(np.ma.getmaskarray, level.data)
            hidden = hidden.all(level.kinds.index("S")) if "S" in level.kinds else hidden
            mask = Raster(~hidden, axes.plain("YX"))
            kind = {"photometric": "mask", "subfiletype": _MASK | _OVERVIEW * (level is not first)}
            pages.append((mask, Compression("deflate"), _page_options(mask) | kind))
    arrays = [own.data if own.kinds.endswith("S") else own.data[..., None] for own, _, _ in pages]
    layers = [_layer(own, codec, is_tiled, is_cog) for own, codec, _ in pages]
    sinks, finish = container.lay_out(path, layers, [options for _, _, options in pages], is_cog)
    return Draft([*zip(arrays, sinks, strict=True)], keeps, finish)


def _dialect(path: Path, levels: Sequence[Raster]) -> str:
    """The name chooses OME-TIFF. Any other TIFF is of the dialect that keeps most."""
    raster, is_ome = levels[0], path.stem.lower().endswith(".ome")
    dtype, outer = raster.data.dtype.name, raster.kinds.replace("Y", "").replace("X", "")
    fits_bands = raster.data.size <= _MOST_BANDS * raster.size("Y") * raster.size("X")
    if is_ome and dtype in _NOT_IN_OME:
        raise BadValueError(f"{path.name} cannot hold {dtype}, which OME-TIFF lacks; use .ome.zarr or .tif")
    if levels[-1].size("Z") < raster.size("Z") or not (is_ome or fits_bands or len(levels) == 1):
        raise BadValueError(f"{path.name} cannot hold these levels of shape {raster.shape}; use .ome.zarr")
    if is_ome:
        return "ome"
    is_measured = any(axis.unit is not None and axis.kind in "TZ" for axis in raster.axes)
    is_from_microscope = raster.dialect in ("ome", "imagej")
    fits_ome = dtype not in _NOT_IN_OME and {*outer} <= {*"TZCS"}
    if len(levels) > 1:  # Bands would lose which plane is which, and how far apart they lie.
        return "ome" if is_from_microscope and fits_ome and (is_measured or len(outer) > 1) else "gdal"
    if fits_bands and (raster.place or raster.dialect in ("gdal", "cf")):
        return "gdal"
    if raster.dialect == "imagej" and dtype in _IMAGEJ_TYPES and re.fullmatch("T?Z?C?YXS?", raster.kinds):
        return "imagej"
    if (is_from_microscope or is_measured) and fits_ome:
        return "ome"
    return "gdal" if outer in ("", "S", "C", "T") and fits_bands and dtype != "float16" else "plain"


def _fitted(path: Path, raster: Raster, dialect: str) -> Raster:
    """As (..., Y, X, S) or (..., S, Y, X), and with values whose meaning the dialect can hold."""
    if dialect == "gdal":
        raster = _as_bands(raster)
    else:
        raster = values.without_mask(raster if dialect == "imagej" else values.unpacked(raster))
    kinds = raster.kinds
    if dialect == "ome":  # Its channels are pages, unless they are colours.
        kinds = axes.for_ome(kinds, raster.shape, path.name)
        kinds = kinds if raster.is_rgb or "C" in kinds else kinds.replace("S", "C")
    elif dialect == "plain":
        kinds = kinds[:-1] + "S" if kinds[-3:-1] == "YX" and "S" not in kinds else kinds.replace("N", "Q")
    is_planar = "S" in kinds and kinds.index("S") < kinds.index("Y") and dialect != "ome"
    raster = raster.with_kinds(kinds).ordered("SYX" if is_planar else "YXS")
    if raster.data.dtype == bool:
        bits = 1 if raster.colours == "white is zero" else None
        raster = replace(raster, data=raster.data.astype(np.uint8), bits=bits)
    if raster.palette is not None and raster.nodata is None:
        # A TIFF's palette is opaque. GDAL shows a lone transparent class as the no-data value.
        (seen_through,) = np.nonzero(raster.palette[:, 3] < 255)
        if len(seen_through) == 1 and not raster.palette[seen_through, 3]:
            raster = replace(raster, nodata=int(seen_through[0]))
    holds_palette = raster.size("S") == 1 and raster.data.dtype.name in ("uint8", "uint16")
    return replace(raster, palette=raster.palette if holds_palette else None)


def _as_bands(raster: Raster) -> Raster:
    """GDAL sees only a TIFF's first page, so all axes besides height and width become its samples."""
    if len(raster.axes) > 3:
        raster = raster.ordered("YX")
        count = math.prod(raster.shape[:-2])
        if len(raster.channels) not in (0, 1, count):
            raster = replace(values.unpacked(raster), channels=())
        data = raster.data.reshape(count, *raster.shape[-2:])
        flat = (axes.Axis("S"), *raster.axes[-2:])
        raster = replace(raster, data=data, axes=flat, colours="grey", alpha=None)
    if "S" not in raster.kinds:
        raster = replace(raster, colours=raster.colours or "grey")
    return raster.with_kinds("".join(kind if kind in "YX" else "S" for kind in raster.kinds))


def _description(path: Path, raster: Raster, dialect: str) -> tuple[dict[str, Any], set[str]]:
    """tifffile's keywords for the first page, and the meanings that they keep."""
    resolution = sizes.as_resolution(raster)
    if dialect == "gdal":
        options, keeps = formats.module("gdal.writing").options(raster, path)
    else:
        options, keeps = (
            _plain_options if dialect == "plain" else formats.module(f"tiff.{dialect}").options
        )(raster)
        options["extratags"] = [*options.get("extratags", ()), *_nodata_tag(raster)]
    has_all_sizes = all(axis.unit is None or axis.kind in "YX" for axis in raster.axes)
    holds = {"pixel sizes": resolution and has_all_sizes, "mark of alpha": "S" in raster.kinds}
    holds["palette"] = raster.palette is not None
    holds["transparency of the palette"] = raster.palette is not None and not raster.has_translucent_palette
    keeps |= _ALWAYS_KEPT | {name for name, is_held in holds.items() if is_held}
    return resolution | options | {"iccprofile": raster.profile}, keeps


def _plain_options(raster: Raster) -> tuple[dict[str, Any], set[str]]:
    text = json.dumps({**raster.tags, "shape": raster.shape, "axes": raster.kinds}, default=str)
    loses_names = any(axis.name and axis.kind == "Q" for axis in raster.axes)
    return {"description": text}, {"tags"} if loses_names else {"tags", "axis names"}


def _nodata_tag(raster: Raster) -> list[Any]:
    return [] if raster.nodata is None else [(_NODATA, "s", 0, repr(raster.nodata), True)]


def _compression(path: Path, raster: Raster, dialect: str) -> Compression:
    """The one that is asked for, or else the input's if that loses nothing."""
    wanted, dtype = raster.compression or Compression("none"), raster.data.dtype
    if wanted.is_chosen and wanted.name == "jpeg":
        if raster.is_classes:
            raise BadValueError(
                "--compression jpeg would blur classes into ones that do not exist; use deflate"
            )
        if raster.nodata is not None and dialect != "gdal":
            raise BadValueError(f"--compression jpeg would blur the holes of {path.name}; use deflate")
        is_picture = dtype == np.uint8 and raster.palette is None and not raster.depth
        if not is_picture or raster.kinds.endswith("S") != (raster.size("S") == 3):
            raise BadValueError(
                f"--compression jpeg takes grey or RGB of uint8, not {dtype} of shape {raster.shape}"
            )
        return wanted
    is_from_zarr = raster.dialect in ("array", "ngff", "cf")
    if wanted.name not in _LOSSLESS and not is_from_zarr:
        note(f"{path.name} is compressed with deflate, which loses nothing, in place of {wanted.name}")
    is_rare = is_from_zarr and wanted.name == "zstd" and not wanted.is_chosen  # Few viewers know it.
    return Compression("deflate") if wanted.name not in _LOSSLESS or is_rare else wanted


def _page_options(raster: Raster) -> dict[str, Any]:
    """All that tifffile would otherwise guess from the shape."""
    samples, is_planar = raster.size("S"), raster.kinds.endswith("SYX") and raster.size("S") > 1
    extras = ["unspecified"] * (samples - (3 if raster.is_rgb else 1))
    grey = "miniswhite" if raster.colours == "white is zero" else "minisblack"
    options: dict[str, Any] = {
        "shape": raster.shape[:-1] if raster.kinds.endswith("S") and samples == 1 else raster.shape,
        "photometric": "rgb" if raster.is_rgb else grey,
        "planarconfig": None if samples == 1 else "separate" if is_planar else "contig",
        "extrasamples": [*extras[1:], _EXTRA_SAMPLES[raster.alpha]] if extras else None,
        "metadata": None,
        "software": "poolkit",
    }
    if raster.palette is not None:
        colours = np.zeros((3, 256**raster.data.dtype.itemsize), np.uint16)
        colours[:, : len(raster.palette)] = raster.palette[: colours.shape[1], :3].T * np.uint16(257)
        options |= {"photometric": "palette", "colormap": colours}
    return options


def _layer(raster: Raster, compression: Compression, is_tiled: bool, is_cog: bool) -> container.Layer:
    shape, dtype = raster.shape + (1,) * (raster.kinds[-1] != "S"), raster.data.dtype.newbyteorder("<")
    *planes, height, width, samples = shape
    rows, columns = min(height, _STRIP_ROWS), width
    if is_tiled:  # TIFF's tiles are multiples of 16, and GDAL wants one size throughout.
        rows, columns = (TILE if is_cog else min(TILE, 16 * ceil_div(size, 16)) for size in (height, width))
    grid, bits = (*(1,) * len(planes), rows, columns, samples), 1 if dtype.kind == "b" else raster.depth
    predicts = compression.predicts and not bits and (dtype.kind == "f" or dtype.itemsize <= 4)
    predictor = 1 if not predicts else 3 if dtype.kind == "f" else 2
    return container.Layer(shape, dtype, grid, is_tiled, bits, compression.name, predictor)
