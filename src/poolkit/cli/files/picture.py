"""PNG and JPEG files. GDAL codes them, and keeps what a map has besides its pixels in a companion file."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import rasterio
import rasterio.shutil

from poolkit.cli.arrays import each_chunk, is_masked
from poolkit.cli.files import values
from poolkit.cli.files.axes import plain
from poolkit.cli.files.gdal import reading
from poolkit.cli.files.parts import Draft
from poolkit.cli.files.raster import Channel, Raster
from poolkit.cli.files.tiff import writing as tiff
from poolkit.core.errors import BadValueError

_SHOWN = {"mark that white is zero", "mark of alpha", "bit depth", "palette", "transparency of the palette"}
#: libjpeg warns of these, which cameras write and which spoil no pixel. Bytes before a restart marker do.
_QUIRKS = re.compile("extraneous bytes before marker 0x(?!d[0-7])|Invalid SOS parameters|unknown JFIF")


def read(path: Path, choice: str | None) -> Raster:
    """Unless it is a map, it is turned upright, and a transparent colour is no hole."""
    from PIL import ExifTags, Image, JpegImagePlugin, PngImagePlugin

    try:
        raster = reading.read(path, choice)
    except BadValueError as error:
        if not _QUIRKS.search(str(error)):
            raise
        with JpegImagePlugin.JpegImageFile(path) as whole:
            whole.load()  # libjpeg gives only its first warning, so it would not say that the file is cut.
        raster = reading.read(path, choice, GDAL_ERROR_ON_LIBJPEG_WARNING="NO")
    if len(raster.files) > 1 or raster.place:
        return raster
    with path.open("rb") as file:  # Image.open would refuse a large one.
        is_png = file.read(1) == b"\x89"
    with (PngImagePlugin.PngImageFile if is_png else JpegImagePlugin.JpegImageFile)(path) as image:
        if getattr(image, "n_frames", 1) > 1:
            raise ValueError("it is an animation; save its frames as the pages of a TIFF")
        with suppress(SyntaxError):  # As viewers do, take a picture whose EXIF is damaged as it lies.
            (exif := Image.Exif()).load(image.info.get("exif", b""))
    raster = _with_alpha(raster) if raster.has_holes and raster.palette is None else raster
    raster = replace(raster, nodata=None, tags={}, compression=None, dialect=None, recorded=())
    return raster.turned(exif.get(ExifTags.Base.Orientation, 1))


def _with_alpha(raster: Raster) -> Raster:
    """Its holes as transparent pixels, which any viewer shows as such."""
    x = raster.data.reshape(*raster.shape[:2], -1)
    is_shown = ~each_chunk(partial(values.holes, raster.skipped), x).all(-1, keepdims=True)
    x = each_chunk(np.ma.getdata, x)
    alpha = is_shown * (x[..., -1:] if raster.alpha else x.dtype.type(np.iinfo(x.dtype).max))
    data = np.concatenate([x[..., :-1] if raster.alpha else x, alpha], -1)
    channels = (*raster.channels, Channel())[: data.shape[-1]] if raster.channels else ()
    return replace(raster, data=data, axes=plain("YXS"), alpha="straight", nodata=None, channels=channels)


def as_seen(raster: Raster) -> Raster:
    """As grey or colours in which more is brighter and white is the type's top, with any channels last."""
    raster = values.as_colours(raster) if raster.is_classes else replace(raster, palette=None)
    if raster.data.dtype == bool:
        raster = replace(raster, data=raster.data.astype(np.uint8), bits=1)
    raster = values.at_full_depth(raster)
    if raster.colours == "white is zero" and raster.data.dtype.kind == "u":
        raster = values.with_masked_holes(raster)
        raster = replace(raster, data=each_chunk(np.invert, raster.data), colours="grey")
    return raster.ordered("YX" + raster.kinds)


def draft(path: Path, levels: Sequence[Raster]) -> Draft:
    """The pixels wait in a scratch TIFF."""
    is_png, given = path.suffix.lower() == ".png", levels[0]
    is_plane = is_png and len(given.axes) == 2
    palette = given.palette if is_plane and given.data.dtype == np.uint8 else None
    raster = as_seen(given) if palette is None else given.ordered("YX")
    if given.is_classes and not is_png:
        raise BadValueError(f"{path.name} would blur classes into ones that do not exist; use .png")
    dtype, channels = raster.data.dtype.name, (*raster.shape, 1)[2]
    depths, counts = (("uint8", "uint16"), (1, 2, 3, 4)) if is_png else (("uint8",), (1, 3))
    if len(raster.axes) > 3 or channels not in counts or dtype not in depths:
        raise BadValueError(f"{path.name} cannot hold {dtype} of shape {given.shape}; use .tif or .npy")
    options = {} if is_png else {"QUALITY": 95}
    if is_plane and palette is None and (given.depth == 1 or given.data.dtype == bool):
        raster, options = replace(raster, data=raster.data // 255), {"NBITS": 1}
    raster = (raster if is_png else values.with_masked_holes(raster)).with_kinds("YXS"[: len(raster.axes)])
    if is_png and is_masked(raster.data) and palette is None and not options:
        raster = _with_alpha(raster)
    scratch = path.with_name(f"{path.name}-pixels.tif")
    pixels = tiff.draft(scratch, [replace(raster, compression=None)], "gdal")
    has_points = bool({"control points", "RPC metadata"} & {*raster.recorded})
    is_map = bool(raster.place) or raster.is_packed or has_points or is_masked(raster.data)

    def finish() -> None:
        pixels.finish()
        with rasterio.Env(GDAL_PAM_ENABLED=is_map), rasterio.open(scratch, "r+") as file:
            if palette is not None:  # A TIFF's has no transparency.
                file.write_colormap(1, dict(enumerate(map(tuple, palette.tolist()))))
            rasterio.shutil.copy(file, path, "PNG" if is_png else "JPEG", **options)

    return Draft(pixels.stores, _SHOWN | ({*pixels.keeps} if is_map else {"colour profile"}), finish)
