"""Reading a TIFF's one image, or stack of images."""

import logging
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from poolkit.cli.arrays import Array, upright
from poolkit.cli.files import axes
from poolkit.cli.files.parts import Uncompressed, loaded
from poolkit.cli.files.raster import Compression, Raster
from poolkit.cli.files.tiff import microscopy
from poolkit.cli.notes import note
from poolkit.core.dtypes import DType, NDArray

_SLIDE_EXTRAS = ("Thumbnail", "Label", "Macro")
#: Scale, tie points, transform, keys, GDAL's metadata and no-data, and polynomials.
GEO_TAGS = (33550, 33922, 34264, 34735, 42112, 42113, 50844)
_ALPHAS = {1: "premultiplied", 2: "straight"}


def read(path: Path) -> Raster:
    with _opened(path, by_description=True) as (tiff, stacks):
        if len(stacks) == 1 or not tiff.is_shaped:
            return _raster(path, tiff, stacks, by_description=True)
    # Each page of a stack that was saved one at a time describes itself as an array of its own.
    with _opened(path, by_description=False) as (tiff, stacks):
        return _raster(path, tiff, stacks, by_description=False)


@contextmanager
def _opened(path: Path, by_description: bool) -> Iterator[tuple[Any, list[Any]]]:
    # tifffile only logs a broken chain of pages, and goes on with those before the break.
    complaints, logger = BufferingHandler(10**6), logging.getLogger("tifffile")
    logger.addHandler(complaints)
    try:
        with _file(path, by_description) as tiff:
            stacks = _stacks(tiff)
            if errors := [r.getMessage() for r in complaints.buffer if r.levelno >= logging.ERROR]:
                raise ValueError(f"it is truncated or damaged: {errors[0]}")
            yield tiff, stacks
    finally:
        logger.removeHandler(complaints)


def _file(path: Path, by_description: bool) -> Any:
    return tifffile.TiffFile(path) if by_description else tifffile.TiffFile(path, is_shaped=False)


def _stacks(tiff: Any) -> list[Any]:
    """The series that are no overview, mask or picture of a slide's label."""
    return [
        s for s in tiff.series if not (s.keyframe.is_reduced or s.keyframe.is_mask or s.name in _SLIDE_EXTRAS)
    ]


@dataclass(frozen=True)
class _Compressed:
    """It holds no open file, so it can be sent to any process."""

    path: Path
    by_description: bool
    shape: tuple[int, ...]
    dtype: DType
    token: uuid.UUID = field(default_factory=uuid.uuid4)
    """Keeps a worker from taking a file of the same name for the one that it has open."""

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, index: Any) -> NDArray:
        if index is not ...:
            return np.asarray(_chunked(self)[index])
        with _file(self.path, self.by_description) as tiff:
            return np.asarray(_stacks(tiff)[0].asarray())


@lru_cache(maxsize=2)
def _chunked(source: _Compressed) -> Any:
    """Kept open, since to open a stack is to read the directory of each of its pages."""
    import zarr

    (stack,) = _stacks(_file(source.path, source.by_description))
    return zarr.open(stack.aszarr(level=0, maxworkers=1), mode="r")


def _raster(path: Path, tiff: Any, stacks: list[Any], by_description: bool) -> Raster:
    if len(stacks) != 1:
        raise ValueError(f"its pages must be one stack, not images of shapes {[s.shape for s in stacks]}")
    stack, page = stacks[0], stacks[0].keyframe
    kinds = _kinds(stack)
    is_single = stack.size == page.size
    is_geo = any(code in page.tags for code in GEO_TAGS) or _has_sidecar(path)
    is_geo |= is_single and any(series.keyframe.is_mask for series in tiff.series)
    needs_gdal = _needs_gdal(page)
    if needs_gdal and not is_single and page.compression.name != "LERC":
        raise ValueError(f"it is a stack of {page.photometric.name} pages; convert them to RGB")
    if needs_gdal and not is_single:
        note("in a stack, cells that LERC masks are read as zeros")
    if is_geo or needs_gdal:
        from poolkit.cli.files.tiff import geo

    _require_whole(stack)
    pieces = ((1,) * stack.ndim + page.chunks)[-stack.ndim :]
    if stack.dataoffset is not None and not needs_gdal:
        dtype = stack.dtype.newbyteorder(tiff.byteorder)
        data = loaded(Uncompressed(path, stack.dataoffset, stack.shape, dtype).whole(), kinds)
    elif is_single and (is_geo or needs_gdal) and page.dtype not in (bool, np.float16) and not _is_cmyk(page):
        data = geo.pixels(path, stack.shape, stack.dtype, kinds, pieces)
    else:
        data = loaded(_Compressed(path, by_description, stack.shape, stack.dtype), kinds, pieces)

    compression = Compression(page.compression.name.lower().removeprefix("adobe_"), page.predictor > 1)
    raster = microscopy.described(Raster(data, axes.plain(kinds), compression=compression), tiff, page)
    raster = _coloured(raster, page, is_array=tiff.is_shaped)
    if is_geo:  # GDAL takes no notice of an orientation.
        raster = geo.described(raster, path, page, is_single)
    else:
        raster = _turned(raster, page.tags.valueof("Orientation", 1))
    return raster.ordered("YXS") if raster.colours == "rgb" else raster


def _kinds(stack: Any) -> str:
    kinds = "".join(letter if letter in "TZCYXS" else "Q" for letter in stack.axes)
    if kinds.count("Y") != 1 or kinds.count("X") != 1:
        return axes.guessed(stack.shape)
    return kinds[:-1] + "S" if kinds.endswith("C") and "S" not in kinds else kinds


def _has_sidecar(path: Path) -> bool:
    names = [path.stem + end for end in (".tfw", ".TFW", ".tifw", ".wld")]
    return any(path.with_name(name).exists() for name in (*names, f"{path.name}.aux.xml", f"{path.name}.msk"))


def _needs_gdal(page: Any) -> bool:
    """tifffile leaves out LERC's masks, and turns YCbCr into RGB only inside JPEG."""
    space = getattr(page.photometric, "name", "")
    is_raw_ycbcr = space == "YCBCR" and "JPEG" not in page.compression.name
    return bool(page.compression.name == "LERC" or is_raw_ycbcr or space == "CIELAB")


def _is_cmyk(page: Any) -> bool:
    return bool(page.photometric == tifffile.PHOTOMETRIC.SEPARATED and page.samplesperpixel >= 4)


def _require_whole(stack: Any) -> None:
    if stack.dataoffset is not None:
        return
    pages = [*stack.pages]
    if len(pages) * stack.keyframe.size < stack.size:
        raise ValueError(f"it has {len(pages)} pages, too few for the shape {stack.shape} that it gives")
    for page in filter(None, pages):
        ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))
        if max(ends) > page.parent.filehandle.size:
            raise ValueError("it is truncated")
    if missing := sum(page is None for page in pages):
        note(f"{missing} of the {len(pages)} planes that the input lists are missing, and read as zeros")


def _turned(raster: Raster, orientation: int) -> Raster:
    rows, found = raster.kinds.index("Y"), [*raster.axes]
    if orientation in (5, 6, 7, 8):
        found[rows : rows + 2] = replace(found[rows + 1], kind="Y"), replace(found[rows], kind="X")
    return replace(raster, data=upright(raster.data, orientation, rows), axes=tuple(found))


def _coloured(raster: Raster, page: Any, is_array: bool) -> Raster:
    """With what its values stand for. A bit is False or True in a saved array, and 0 or 255 in a picture."""
    space, data = getattr(page.photometric, "name", ""), raster.data
    if space == "PALETTE":
        palette = (page.colormap.T >> 8 * (page.colormap.max() > 255)).astype(np.uint8)
        return replace(raster, data=data.astype(np.uint8) if data.dtype == bool else data, palette=palette)
    if _is_cmyk(page) and data.dtype.kind == "u":
        raster = raster.ordered("YXS")
        return replace(raster, data=_cmyk_as_rgb(raster.data, 2**page.bitspersample - 1), colours="rgb")
    extras = tuple(page.extrasamples)
    is_rgb = space in ("RGB", "YCBCR", "CIELAB")
    return replace(
        raster,
        data=data.astype(np.uint8) * np.uint8(255) if data.dtype == bool and not is_array else data,
        colours="rgb" if is_rgb else "white is zero" if space == "MINISWHITE" else "grey",
        alpha=_ALPHAS.get(extras[-1]) if extras and "S" in raster.kinds else None,
        profile=None if space == "CIELAB" else page.tags.valueof("InterColorProfile"),
    )


def _cmyk_as_rgb(inks: Array, white: int) -> Array:
    light = (white - inks[..., :4]).astype(np.uint32)
    return ((light[..., :3] * light[..., 3:] + white // 2) // white).astype(inks.dtype)
