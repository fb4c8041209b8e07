"""Reading one image of a TIFF. GDAL reads a single page, and tifffile a stack or a microscope's file."""

import json
import logging
import re
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from poolkit.cli.files import axes, choosing, formats, values
from poolkit.cli.files.parts import Index, Uncompressed, loaded
from poolkit.cli.files.raster import Compression, Raster
from poolkit.cli.files.tiff import imagej, sizes
from poolkit.cli.notes import note
from poolkit.core.dtypes import DType, NDArray

#: Scale, tie points, transform, keys, GDAL's metadata, and polynomials.
_GEO_TAGS = (33550, 33922, 34264, 34735, 42112, 50844)
_NODATA = 42113
_DESCRIPTION = "TIFFTAG_IMAGEDESCRIPTION"
_OTHER_INKS = (tifffile.PHOTOMETRIC.SEPARATED, tifffile.PHOTOMETRIC.CIELAB)
_ALPHAS = {1: "premultiplied", 2: "straight"}
_METADATA_FILE = re.compile(r'BinaryOnly[^>]*MetadataFile="([^"/\\]+)"')


def read(path: Path, image: str | None) -> Raster:
    options = _options(path)
    with _opened(path, options) as tiff:
        stacks = [
            s for s in tiff.series if not (s.keyframe.is_mask or (s.keyframe.is_reduced and not s.name))
        ]
        stack = _chosen(tiff, stacks or tiff.series[:1], image)
        page = stack.keyframe
        _require_whole(stack)
        is_geo = any(code in page.tags for code in _GEO_TAGS) or bool(formats.companions(path))
        has_dialect = tiff.is_ome or tiff.is_imagej or tiff.is_svs or tiff.is_shaped
        if stack.size == page.size and (is_geo or not has_dialect):
            raster = _by_gdal(path, tiff, page)
        else:
            source = _Compressed(
                path, (*options.items(),), tiff.series.index(stack), stack.shape, stack.dtype
            )
            raster = _by_tifffile(source, tiff, stack)
            if is_geo:  # GDAL sees the first page.
                first = _by_gdal(path, tiff, page)
                raster = replace(raster, place=first.place, tags={**first.tags, **raster.tags})
        if "XResolution" in page.tags and all(raster.axis(kind).unit is None for kind in "YX"):
            raster = sizes.from_resolution(raster, page)
        if not is_geo:  # GDAL takes no notice of an orientation.
            raster = raster.turned(page.tags.valueof("Orientation", 1))
    return raster.ordered("YXS") if raster.colours == "rgb" else raster


def _options(path: Path) -> dict[str, Any]:
    """How tifffile must open the file in order to see its images."""
    with _opened(path, {}) as tiff:
        if tiff.is_ome:  # Micro-Manager's own index would hide the OME-XML.
            companion = _METADATA_FILE.search(tiff.ome_metadata)
            return {"is_mmstack": False} | (
                {"omexml": _xml(path.with_name(companion[1]))} if companion else {}
            )
        # Each page of a stack that was saved one at a time describes itself as an array of its own.
        is_appended = tiff.is_shaped and len(tiff.series) == len(tiff.pages) > 1
        is_stale = tiff.is_geotiff and len(tiff.pages) == 1
        return dict.fromkeys(("is_shaped", "is_imagej"), False) if is_appended or is_stale else {}


def _xml(path: Path) -> str:
    if path.suffix.lower() in (".ome", ".xml"):
        return path.read_text("utf-8")
    with tifffile.TiffFile(path) as tiff:
        return str(tiff.ome_metadata)


@contextmanager
def _opened(path: Path, options: Mapping[str, Any]) -> Iterator[Any]:
    # tifffile only logs a broken chain of pages, and goes on with those before the break.
    complaints, logger = BufferingHandler(10**6), logging.getLogger("tifffile")
    logger.addHandler(complaints)
    try:
        with tifffile.TiffFile(path, **options) as tiff:
            yield tiff
            errors = [record.getMessage() for record in complaints.buffer if record.levelno >= logging.ERROR]
            if broken := [error for error in errors if re.search("TiffPages|corrupted", error)]:
                raise ValueError(f"it is truncated or damaged: {broken[0]}")
    finally:
        logger.removeHandler(complaints)


def _chosen(tiff: Any, stacks: list[Any], image: str | None) -> Any:
    names, shapes = [stack.name for stack in stacks], [stack.shape for stack in stacks]
    sides = {(stack.keyframe.imagelength, stack.keyframe.imagewidth) for stack in stacks}
    if image is None and len(stacks) == len(tiff.pages) > 1 and len(sides) == 1 and not any(names):
        note(f"the first page is taken, as GDAL takes it; {choosing.offer(names, shapes)}")
        return stacks[0]
    return stacks[choosing.chosen(names, shapes, image)]


def _require_whole(stack: Any) -> None:
    if stack.dataoffset is not None:
        Uncompressed(Path(stack.parent.filehandle.path), stack.dataoffset, stack.shape, stack.dtype).whole()
        return
    pages = [*filter(None, stack.pages)]
    if len(pages) * stack.keyframe.size < stack.size:
        raise ValueError(
            f"it has {len(pages)} planes, too few for its shape {stack.shape}; "
            "if it is one of a set of files, all must lie beside it under their own names"
        )
    for page in pages:
        if np.add(page.dataoffsets, page.databytecounts).max() > page.parent.filehandle.size:
            raise ValueError("it is truncated")


def _name_for_gdal(page: Any) -> str:
    return f"GTIFF_DIR:off:{page.offset}:{page.parent.filehandle.path}"


def _by_gdal(path: Path, tiff: Any, page: Any) -> Raster:
    from poolkit.cli.files.gdal import reading as gdal

    name = str(path) if page.offset == tiff.pages.first.offset else _name_for_gdal(page)
    # Uncompressed pixels come four times as fast straight from the file, but then no bits are turned round.
    raster = gdal.read(path, None, name, GTIFF_DIRECT_IO="YES" if page.fillorder == 1 else "NO")
    # Another library's description of the shape would be wrong for the output.
    is_stale = page.is_shaped or page.is_imagej or page.is_ome
    tags = {key: value for key, value in raster.tags.items() if key != _DESCRIPTION or not is_stale}
    is_premultiplied = raster.alpha and page.extrasamples[-1:] == (1,)
    return replace(raster, tags=tags, alpha="premultiplied" if is_premultiplied else raster.alpha)


@dataclass(frozen=True)
class _Compressed:
    """It holds no open file, so it can be sent to any process."""

    path: Path
    options: tuple[tuple[str, Any], ...]
    number: int
    shape: tuple[int, ...]
    dtype: DType
    token: uuid.UUID = field(default_factory=uuid.uuid4)
    """Keeps a worker from taking a file of the same name for the one that it has open."""

    def __getitem__(self, index: Index) -> NDArray:
        if index != tuple(slice(0, size) for size in self.shape):
            return np.asarray(_chunked(self)[index])
        with tifffile.TiffFile(self.path, **dict(self.options)) as tiff:
            return np.asarray(tiff.series[self.number].asarray())


@lru_cache(maxsize=2)
def _chunked(source: _Compressed) -> Any:
    """Kept open, since to open a stack is to read the directory of each of its pages."""
    import zarr

    stack = tifffile.TiffFile(source.path, **dict(source.options)).series[source.number]
    return zarr.open(stack.aszarr(level=0, maxworkers=1), mode="r")


def _by_tifffile(source: _Compressed, tiff: Any, stack: Any) -> Raster:
    page, kinds = stack.keyframe, _kinds(stack)
    pieces = ((1,) * stack.ndim + page.chunks)[-stack.ndim :]
    codec = tifffile.COMPRESSION(page.compression).name.lower().removeprefix("adobe_")
    space = getattr(page.photometric, "name", "")
    pages = [page] if stack.dataoffset is not None else stack.pages
    # tifffile leaves out LERC's masks, and of other colour spaces turns only JPEG's into RGB.
    is_converted = space in ("CIELAB", "SEPARATED") or (space == "YCBCR" and "jpeg" not in codec)
    if codec == "lerc" or (is_converted and stack.dtype == np.uint8 and "S" in kinds):
        from poolkit.cli.files.gdal.reading import Bands

        names = np.reshape([*map(_name_for_gdal, stack.pages)], stack.shape[: stack.ndim - page.ndim])
        shape = [3 if is_converted and kind == "S" else n for kind, n in zip(kinds, stack.shape, strict=True)]
        data = loaded(Bands(names, (*shape,), stack.dtype, page.axes), kinds, pieces)
        page.extrasamples, space = ((), "RGB") if is_converted else (page.extrasamples, space)
    elif stack.dataoffset is not None:
        path, dtype = Path(stack.parent.filehandle.path), stack.dtype.newbyteorder(tiff.byteorder)
        data = loaded(Uncompressed(path, stack.dataoffset, stack.shape, dtype), kinds)
    else:
        data = loaded(source, kinds, pieces)
    raster = Raster(
        data,
        axes.plain(kinds),
        is_guessed=stack.axes.endswith("QYX") and tiff.is_shaped,
        nodata=values.number(str(page.tags.valueof(_NODATA, "")).strip() or "none"),
        compression=Compression(codec, page.predictor > 1),
        files=(*{Path(own.parent.filehandle.path) for own in pages},),
    )
    return _described(_coloured(raster, page, space), tiff, stack)


def _described(raster: Raster, tiff: Any, stack: Any) -> Raster:
    page = stack.keyframe
    if stack.kind == "ome":
        from poolkit.cli.files.tiff import ome

        return ome.described(imagej.with_ramp(raster), tiff, stack)
    if tiff.is_imagej:
        return imagej.described(imagej.with_ramp(raster), tiff.imagej_metadata, page)
    if tiff.is_svs:
        tags = dict(re.findall(r"\|\s*([^=|]+?)\s*=\s*([^|]*)", page.description))
        steps = dict.fromkeys("YX", (float(tags.pop("MPP")), "micrometer")) if "MPP" in tags else {}
        return replace(sizes.measured(raster, steps), tags=tags)
    if page.is_shaped:
        tags = json.loads(page.description) if page.description.startswith("{") else {}
        return replace(
            raster, tags={key: value for key, value in tags.items() if key not in ("shape", "axes")}
        )
    return replace(raster, tags={_DESCRIPTION: page.description} if page.description else {})


def _kinds(stack: Any) -> str:
    kinds = "".join(letter if letter in "TZCYXS" else "Q" for letter in stack.axes)
    if kinds.count("Y") != 1 or kinds.count("X") != 1:
        return axes.guessed(stack.shape)
    return kinds[:-1] + "S" if kinds.endswith("C") and "S" not in kinds else kinds


def _coloured(raster: Raster, page: Any, space: str) -> Raster:
    """With what its values stand for."""
    if isinstance(page.bitspersample, int) and page.bitspersample % 8:
        raster = replace(raster, bits=page.bitspersample)
    if raster.data.dtype == bool and not page.is_shaped:
        raster = replace(raster, data=raster.data.astype(np.uint8))
    if space == "PALETTE" and page.colormap is not None:
        palette = (page.colormap.T >> 8 * (page.colormap.max() > 255)).astype(np.uint8)
        return replace(raster, palette=np.insert(palette, 3, 255, axis=1), is_classes=True)
    has_samples = "S" in raster.kinds
    is_rgb = space in ("RGB", "YCBCR") and has_samples
    return replace(
        raster,
        colours="rgb" if is_rgb else "white is zero" if space == "MINISWHITE" else "grey",
        alpha=_ALPHAS.get(page.extrasamples[-1]) if page.extrasamples and has_samples else None,
        profile=page.tags.valueof("InterColorProfile") if page.photometric not in _OTHER_INKS else None,
    )
