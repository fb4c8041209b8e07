"""Writing a plain TIFF, a GeoTIFF or an OME-TIFF, of one level or of a pyramid."""

import json
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from poolkit.cli.files import axes, ome
from poolkit.cli.files.parts import Draft, Uncompressed
from poolkit.cli.files.raster import Compression, Raster
from poolkit.cli.files.tiff import container, microscopy
from poolkit.cli.files.tiff.segments import Tiling
from poolkit.cli.notes import note
from poolkit.core.errors import BadValueError
from poolkit.core.integers import ceil_div

TILE = 512
_LOSSLESS = ("none", "deflate", "lzw", "zstd", "packbits", "lzma")
#: Not every viewer opens tiles, so a single level has strips unless it is wider than this.
_WIDEST_STRIP = 8192
_STRIP_ROWS = 64
_OME_TYPES = ("uint8", "uint16", "uint32", "int8", "int16", "int32", "float32", "float64", "bool")
_IMAGEJ_TYPES = ("uint8", "uint16", "int16", "float32")
_GEO_MEANINGS = {"georeferencing", "mask", "scales and offsets", "tags"}
_ALWAYS_KEPT = {"no-data value", "palette", "mark that white is zero", "colour profile"}
_EXTRA_SAMPLES = {None: "unspecified", "straight": "unassalpha", "premultiplied": "assocalpha"}
_NODATA = 42113
_OVERVIEW, _MASK = 1, 4


def draft(path: Path, levels: Sequence[Raster]) -> Draft:
    dialect = _dialect(path, levels)
    kinds = _kinds(path, levels[0], dialect)
    levels = [_arranged(level.with_kinds(kinds), dialect) for level in levels]
    first = levels[0]
    options, keeps = _description(first, dialect)
    compression = _compression(path, first)
    has_mask = dialect == "geo" and first.valid is not None
    if len(levels) == 1 and not has_mask and compression.name == "none":
        return Draft([(first.data, _contiguous(path, first, options))], keeps)

    is_cog = dialect == "geo" and len(levels) > 1
    is_tiled = len(levels) > 1 or compression.name == "none" or first.size("X") > _WIDEST_STRIP
    layers = []
    for level in levels:
        if level is not first:
            options = {"subfiletype": _OVERVIEW, "extratags": _nodata_tag(level)}
        elif dialect == "ome":
            options["subifds"] = len(levels) - 1 or None
        layers.append(_layer(level, compression, is_tiled, is_cog, options))
        if has_mask and level.valid is not None:
            mask = Raster(level.valid.reshape(level.size("Y"), level.size("X")), axes.plain("YX"))
            kind = {"photometric": "mask", "subfiletype": _MASK | _OVERVIEW * (level is not first)}
            layers.append(_layer(mask, Compression("deflate"), is_tiled, is_cog, kind))
    stores, finish = container.lay_out(path, layers, container.COG_PREAMBLE if is_cog else b"")
    return Draft(stores, keeps, finish)


def _dialect(path: Path, levels: Sequence[Raster]) -> str:
    """The name chooses OME-TIFF. Any other TIFF is of the dialect that keeps most."""
    raster, meanings = levels[0], {*levels[0].meanings()}
    dtype, is_flat = raster.data.dtype.name, len(raster.axes) <= 3
    if path.stem.lower().endswith(".ome"):
        if dtype not in _OME_TYPES:
            raise BadValueError(
                f"{path.name} cannot hold {dtype}, which OME-TIFF lacks; use .ome.zarr or .tif"
            )
        if len({level.size("Z") for level in levels}) > 1:
            raise BadValueError(
                f"{path.name} cannot hold levels of fewer planes, as no OME-TIFF can; use .ome.zarr"
            )
        return "ome"
    if len(levels) > 1:
        if not is_flat or levels[-1].size("Z") < raster.size("Z"):
            raise BadValueError(
                f"{path.name} cannot hold a volume of shape {raster.shape}; use .ome.zarr or .ome.tif"
            )
        return "geo"
    if raster.dialect == "imagej" and dtype in _IMAGEJ_TYPES and _is_within(raster.kinds, "TZCYXS"):
        return "imagej"
    is_geo = is_flat and raster.dialect != "ome" and meanings & _GEO_MEANINGS
    if is_geo and ("S" in raster.kinds or len(raster.axes) == 2 or raster.place):
        return "geo"
    has_more = raster.dialect == "ome" or any(a.unit is not None and a.kind in "TZ" for a in raster.axes)
    if (has_more or "channel names" in meanings) and dtype in _OME_TYPES and {*raster.kinds} <= {*"TZCYXS"}:
        return "ome"
    return "plain"


def _is_within(kinds: str, order: str) -> bool:
    return kinds == "".join(kind for kind in order if kind in kinds)


def _kinds(path: Path, raster: Raster, dialect: str) -> str:
    """A GeoTIFF's bands are samples, and an OME-TIFF's channels are pages unless they are colours."""
    kinds = raster.kinds
    if dialect == "ome":
        kinds = ome.kinds(raster, path)
        return kinds if raster.is_rgb or "C" in kinds else kinds.replace("S", "C")
    if dialect == "geo":
        return "".join(kind if kind in "YX" else "S" for kind in kinds)
    return kinds[:-1] + "S" if kinds[-3:-1] == "YX" and "S" not in kinds else kinds.replace("N", "Q")


def _arranged(raster: Raster, dialect: str) -> Raster:
    """As (..., Y, X, S) or (..., S, Y, X), and with bools as bytes unless only bits would look right."""
    kinds = raster.kinds
    is_planar = "S" in kinds and kinds.index("S") < kinds.index("Y") and dialect != "ome"
    raster = raster.ordered("SYX" if is_planar else "YXS")
    if raster.data.dtype == bool and raster.colours != "white is zero":
        return replace(raster, data=raster.data.astype(np.uint8))
    return raster


def _description(raster: Raster, dialect: str) -> tuple[dict[str, Any], set[str]]:
    """tifffile's keywords for the first page, and the meanings that they keep."""
    options, keeps = microscopy.resolution(raster), {*_ALWAYS_KEPT}
    if "S" in raster.kinds:
        keeps.add("mark of alpha")
    if options and all(axis.unit is None or axis.kind in "YX" for axis in raster.axes):
        keeps.add("pixel sizes")
    if dialect == "geo":
        from poolkit.cli.files.tiff import geo

        options["extratags"] = geo.tags(raster)
        keeps |= {*_GEO_MEANINGS, "channel names"}
    elif dialect == "ome":
        xml, (*planes, height, width, samples) = tifffile.OmeXml(), _with_samples(raster).shape
        stored = (math.prod(planes), 1, 1, height, width, samples)
        xml.addimage(raster.data.dtype, raster.shape, stored, **microscopy.ome_metadata(raster))
        options["description"] = xml.tostring(declaration=True).encode()
        keeps |= {"axis names", "pixel sizes", "channel names", "channel colours"}
    elif dialect == "imagej":
        options |= microscopy.imagej_options(raster)
        keeps |= {"axis names", "pixel sizes", "channel names"}
    else:
        options["description"] = json.dumps({"shape": raster.shape, "axes": raster.kinds})
        keeps |= set() if any(axis.name and axis.kind == "Q" for axis in raster.axes) else {"axis names"}
    options["extratags"] = [*options.get("extratags", ()), *_nodata_tag(raster)]
    return options | {"iccprofile": raster.profile}, keeps


def _nodata_tag(raster: Raster) -> list[Any]:
    return [] if raster.nodata is None else [(_NODATA, "s", 0, repr(raster.nodata), True)]


def _compression(path: Path, raster: Raster) -> Compression:
    """The one that is asked for, or else the input's if that loses nothing."""
    wanted, dtype = raster.compression or Compression("none"), raster.data.dtype
    if wanted.is_chosen and wanted.name == "jpeg":
        if (
            dtype != np.uint8
            or raster.palette is not None
            or raster.kinds.endswith("S") != (raster.size("S") == 3)
        ):
            raise BadValueError(
                f"--compression jpeg takes grey or RGB of uint8, not {dtype} of shape {raster.shape}"
            )
        return wanted
    if wanted.name not in _LOSSLESS:
        if raster.dialect != "zarr":
            note(f"{path.name} is compressed with deflate, which loses nothing, in place of {wanted.name}")
        return Compression("deflate")
    # Bits are packed by the codec's side, and few viewers know Zarr's usual zstd.
    is_odd = dtype.kind == "b" or (
        raster.dialect == "zarr" and wanted.name == "zstd" and not wanted.is_chosen
    )
    return Compression("deflate") if is_odd else wanted


def _with_samples(raster: Raster) -> Any:
    return raster.data if raster.kinds.endswith("S") else raster.data[..., None]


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


def _contiguous(path: Path, raster: Raster, options: dict[str, Any]) -> Uncompressed:
    dtype = raster.data.dtype.newbyteorder("<")
    options = _page_options(raster) | options
    offset, _ = tifffile.imwrite(path, dtype=dtype, byteorder="<", ome=False, returnoffset=True, **options)
    return Uncompressed(path, offset, raster.shape, dtype).reserved()


def _layer(
    raster: Raster, compression: Compression, is_tiled: bool, is_cog: bool, options: dict[str, Any]
) -> container.Layer:
    data = _with_samples(raster)
    *planes, height, width, samples = data.shape
    rows, columns = min(height, _STRIP_ROWS), width
    if is_tiled:  # TIFF's tiles are multiples of 16, and GDAL wants one size throughout.
        rows, columns = (TILE if is_cog else min(TILE, 16 * ceil_div(size, 16)) for size in (height, width))
    tiling = Tiling(
        tuple(planes), height, width, samples, data.dtype.newbyteorder("<"), rows, columns, is_tiled
    )
    can_predict = compression.predicts and (data.dtype.kind == "f" or 1 <= data.dtype.itemsize <= 4)
    predictor = 1 if not can_predict else 3 if data.dtype.kind == "f" else 2
    return container.Layer(data, tiling, compression.name, predictor, _page_options(raster) | options)
