"""PNG and JPEG files."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, JpegImagePlugin, PngImagePlugin

from poolkit.cli.arrays import upright
from poolkit.cli.files import axes, choosing, values
from poolkit.cli.files.parts import LARGEST_PIECE_BYTES, Draft
from poolkit.cli.files.raster import Raster
from poolkit.core.dtypes import NDArray
from poolkit.core.errors import BadValueError

LARGEST_PIXELS = 2**28
#: By a file's first bytes. ``Image.open`` has a lower limit, which can only be moved for the whole process.
_OPENERS = {b"\x89P": PngImagePlugin.PngImageFile, b"\xff\xd8": JpegImagePlugin.JpegImageFile}


def read(path: Path, choice: str | None) -> Raster:
    with path.open("rb") as file:
        opener = _OPENERS[file.read(2)]
    with opener(path) as image:
        choosing.chosen([""], [image.size[::-1]], choice)
        if image.width * image.height > LARGEST_PIXELS:
            raise ValueError(
                f"its {image.width} x {image.height} pixels are past the limit of 2**28; use TIFF or Zarr"
            )
        if getattr(image, "n_frames", 1) > 1:
            raise ValueError("it is an animation; save its frames as the pages of a TIFF")
        pixels = upright(_pixels(image, path), image.getexif().get(ExifTags.Base.Orientation, 1))
        samples = pixels.shape[2] if pixels.ndim == 3 else 1
        return Raster(
            pixels,
            axes.plain("YXS"[: pixels.ndim]),
            colours="rgb" if samples > 2 else "grey",
            alpha="straight" if samples in (2, 4) else None,
            is_classes=image.mode == "P",
            palette=_palette(image) if image.mode == "P" else None,
            profile=None if image.mode == "CMYK" else image.info.get("icc_profile"),
        )


def _pixels(image: Any, path: Path) -> NDArray:
    is_deep = image.format == "PNG" and ";16" in str(image.tile[0].args)
    image.load()
    if is_deep:  # Pillow would keep only 8 bits of each colour.
        import imagecodecs

        return np.asarray(imagecodecs.png_decode(path.read_bytes()))
    if image.mode == "P":
        return np.asarray(image)
    return np.asarray(image.convert(_mode(image)))


def _mode(image: Any) -> str:
    is_grey = image.mode != "P" and Image.getmodebase(image.mode) == "L"
    return ("L" if is_grey else "RGB") + ("A" if image.has_transparency_data else "")


def _palette(image: Any) -> NDArray:
    """Pillow's own colour for every class number."""
    classes = image.resize((256, 1))
    classes.frombytes(bytes(range(256)))
    return np.asarray(classes.convert(_mode(image))).reshape(256, -1)


def as_seen(raster: Raster) -> Raster:
    """As grey or colours in which more is brighter and white is the type's top, with any channels last."""
    raster = values.as_colours(raster) if raster.is_classes else replace(raster, palette=None)
    if raster.data.dtype == bool:
        raster = replace(raster, data=raster.data.astype(np.uint8), bits=1)
    raster = values.at_full_depth(raster)
    if raster.colours == "white is zero" and raster.data.dtype.kind == "u":
        raster = replace(values.with_masked_holes(raster), data=~raster.data, colours="grey")
    others = [i for i, kind in enumerate(raster.kinds) if kind not in "YX"]
    return raster.transposed([*map(raster.kinds.index, "YX"), *others])


def draft(path: Path, levels: Sequence[Raster]) -> Draft:
    """GDAL encodes it, and puts what a map has besides its pixels in a companion file."""
    from poolkit.cli.files.gdal import writing as gdal

    is_png, given = path.suffix.lower() == ".png", levels[0]
    is_indexed = (
        is_png and given.palette is not None and given.data.dtype == np.uint8 and len(given.axes) == 2
    )
    raster = given.ordered("YX") if is_indexed else as_seen(given)
    if is_png and not is_indexed and len(raster.axes) == 2 and (given.depth == 1 or given.data.dtype == bool):
        raster = replace(raster, data=raster.data >> 7, bits=1)
    if not is_png:
        if raster.is_classes:
            raise BadValueError(f"{path.name} would blur classes into ones that do not exist; use .png")
        raster = values.with_masked_holes(raster)
    data, channels = raster.data, (*raster.shape, 1)[2]
    depths, counts = (("uint8", "uint16"), (1, 2, 3, 4)) if is_png else (("uint8",), (1, 3))
    fits = data.ndim <= 3 and channels in counts and data.dtype.name in depths
    if not fits or data.nbytes > LARGEST_PIECE_BYTES:
        raise BadValueError(
            f"{path.name} cannot hold {data.dtype.name} of shape {given.shape}; use .tif or .npy"
        )
    return gdal.picture(path, raster.with_kinds("YXS"[: data.ndim]), "PNG" if is_png else "JPEG")
