"""Reading images and arrays. Large files come as Dask arrays."""

import logging
import math
import warnings
from dataclasses import dataclass, replace
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from poolkit.cli.files.raster import LARGEST_PIECE_BYTES, Raster, Uncompressed, format_of
from poolkit.core.dtypes import DType, NDArray
from poolkit.core.errors import BadValueError, PoolkitError

STREAMED_BYTES = 128 << 20
_CHUNK_BYTES = 16 << 20
LARGEST_PIXELS = 2**28


def read(path: Path, layout: str | None = None) -> Raster:
    """``layout`` overrides what the file's axes are taken to be."""
    if not path.exists():
        raise BadValueError(f"{path} does not exist")
    readers = {"npy": _npy, "zarr": _zarr, "tiff": _tiff}
    kind = "zarr" if path.is_dir() else format_of(path)
    try:
        raster = readers.get(kind, _picture)(path.absolute())
    except (PoolkitError, ModuleNotFoundError):
        raise
    except Exception as error:  # Each library has its own errors for a damaged file.
        raise BadValueError(f"{path} cannot be read: {error or type(error).__name__}") from None
    shape = raster.data.shape
    if len(shape) < 2 or not all(shape):
        raise BadValueError(f"{path} has shape {shape}; an image needs a height and a width")
    if len(shape) > 4:
        raster = replace(raster, data=raster.data.reshape(-1, *shape[-3:]), leading=shape[:-3])
    return replace(raster, layout=layout or raster.layout or _guess_layout(path, raster.data.shape))


def _guess_layout(path: Path, shape: tuple[int, ...]) -> str:
    """A last axis of up to 4 is the channels, as in any RGB image."""
    if len(shape) == 2:
        return "HW"
    first, last = ("NCHW", "NHWC") if len(shape) == 4 else ("CHW", "HWC")
    if shape[-1] <= 4 and shape[-3] <= 4:
        raise BadValueError(
            f"{path} has shape {shape}, which may be {first} or {last}; say which with --layout"
        )
    return last if shape[-1] <= 4 else first


def _loaded(source: Any, pieces: tuple[int, ...] | None = None) -> Any:
    """``pieces`` is the shape that the file is decoded in, if it does not lie plainly in rows."""
    if source.dtype.kind not in "biuf":
        raise ValueError(f"it holds {source.dtype}, not plain numbers")
    if math.prod(pieces or ()) * source.dtype.itemsize > LARGEST_PIECE_BYTES:
        raise ValueError(f"its pieces of shape {pieces} are past the limit of 1 GiB")
    if math.prod(source.shape) * source.dtype.itemsize <= STREAMED_BYTES:
        return np.asarray(source[...])
    import dask.array as da

    # Whole pieces, as many as fit, from the innermost axis out.
    chunk = [min(*pair) for pair in zip(pieces or (1,) * source.ndim, source.shape, strict=True)]
    for axis in reversed(range(source.ndim)):
        room = max(_CHUNK_BYTES // (math.prod(chunk) * source.dtype.itemsize), 1)
        chunk[axis] = min(chunk[axis] * room, source.shape[axis])
    meta = np.empty((0,) * source.ndim, source.dtype)
    return da.from_array(source, tuple(chunk), name=False, meta=meta, fancy=False, inline_array=True)


def _whole(source: Uncompressed) -> Uncompressed:
    if (size := source.path.stat().st_size) < source.end:
        raise ValueError(f"it is truncated, with {size} of {source.end} bytes")
    return source


def _npy(path: Path) -> Raster:
    with path.open("rb") as file:
        old = np.lib.format.read_magic(file) == (1, 0)
        shape, fortran, dtype = (
            np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
        )(file)
        offset = file.tell()
    if dtype.hasobject:
        raise ValueError("it holds pickled objects, which are never loaded")
    data = _loaded(_whole(Uncompressed(path, offset, shape[::-1] if fortran else shape, dtype)))
    return Raster(data.T if fortran else data, "")


def _zarr(path: Path) -> Raster:
    import zarr

    node = zarr.open(path, mode="r")
    if isinstance(node, zarr.Group):
        names = sorted(node.array_keys())
        if len(names) != 1:
            raise ValueError(f"it is a group with the arrays {names}; name one, as in {path.name}/NAME")
        node = node[names[0]]
    return Raster(_loaded(node, node.chunks), "")


def _upright(pixels: Any, orientation: int, rows: int = 0) -> Any:
    """Apply an EXIF or TIFF orientation to the axis ``rows`` and the next."""
    pixels = pixels.swapaxes(rows, rows + 1) if orientation in (5, 6, 7, 8) else pixels
    steps = (-1 if orientation in (3, 4, 7, 8) else 1), (-1 if orientation in (2, 3, 6, 7) else 1)
    return pixels[(slice(None),) * rows + tuple(slice(None, None, step) for step in steps)]


def _picture(path: Path) -> Raster:
    Image.MAX_IMAGE_PIXELS = None
    with warnings.catch_warnings(action="ignore"), Image.open(path, formats=["PNG", "JPEG"]) as image:
        if image.width * image.height > LARGEST_PIXELS:
            raise ValueError(
                f"its {image.width} x {image.height} pixels are past the limit of 2**28; use TIFF or Zarr"
            )
        if image.format == "PNG" and getattr(image, "n_frames", 1) > 1:
            raise ValueError("it is an animation; save its frames as the pages of a TIFF")
        is_deep = image.format == "PNG" and ";16" in str(image.tile[0].args)
        image.load()
        if is_deep:  # Pillow would keep only 8 bits of each colour.
            import imagecodecs

            pixels = imagecodecs.png_decode(path.read_bytes())
        else:
            mode = (
                "L" if Image.getmodebase(image.mode) == "L" and image.mode != "P" else "RGB"
            ) + "A" * image.has_transparency_data
            pixels = np.asarray(image.convert(mode))
        pixels = _upright(pixels, image.getexif().get(ExifTags.Base.Orientation, 1))
    return Raster(pixels, "HW" if pixels.ndim == 2 else "HWC", pixels.shape[2:] in ((2,), (4,)))


@dataclass(frozen=True)
class _CompressedTiff:
    """It opens the file for each read, so any process can hold one."""

    path: Path
    shape: tuple[int, ...]
    dtype: DType
    ndim: int

    def __getitem__(self, index: Any) -> NDArray:
        import tifffile

        return np.asarray(tifffile.imread(self.path, selection=None if index is ... else index, maxworkers=1))


def _tiff(path: Path) -> Raster:
    import tifffile

    # tifffile only logs a broken chain of pages, and goes on with those before the break.
    complaints, logger = BufferingHandler(10**6), logging.getLogger("tifffile")
    logger.addHandler(complaints)
    with tifffile.TiffFile(path) as tiff:
        series, size = tiff.series, path.stat().st_size
        logger.removeHandler(complaints)
        if errors := [record.getMessage() for record in complaints.buffer if record.levelno >= logging.ERROR]:
            raise ValueError(f"it is truncated or damaged: {errors[0]}")
        full = [s for s in series if not s.keyframe.is_reduced]
        if len(full) != 1:
            raise ValueError(f"its pages must be one stack, not images of shapes {[s.shape for s in full]}")
        stack, page = full[0], full[0].keyframe
        if stack.dataoffset is not None:
            data = _loaded(
                _whole(
                    Uncompressed(
                        path, stack.dataoffset, stack.shape, stack.dtype.newbyteorder(tiff.byteorder)
                    )
                )
            )
        elif any(
            max(map(sum, zip(p.dataoffsets, p.databytecounts, strict=True))) > size for p in stack.pages if p
        ):
            raise ValueError("it is truncated")
        else:
            pieces = (1,) * (stack.ndim - len(page.chunks)) + page.chunks
            data = _loaded(_CompressedTiff(path, stack.shape, stack.dtype, stack.ndim), pieces[-stack.ndim :])
        orientation = page.tags.valueof("Orientation", 1)
        return _tiff_colours(_upright(data, orientation, stack.axes.index("Y")), stack.axes, page)


def _tiff_colours(data: Any, axes: str, page: Any) -> Raster:
    """As grey or RGB, with any samples of a colour image last."""
    kind, interleaved = getattr(page.photometric, "name", ""), axes.endswith("S")
    if "S" in axes and not interleaved and kind in ("RGB", "SEPARATED"):
        data, interleaved = np.moveaxis(data, axes.index("S"), -1), True
    if kind == "PALETTE":
        colours = (page.colormap.T >> 8 * (page.colormap.max() > 255)).astype(np.uint8)
        data, interleaved = np.stack([_looked_up(data, colours[:, i]) for i in range(3)], axis=-1), True
    elif data.dtype.kind in "bu":
        white = 255 if data.dtype.kind == "b" else 2**page.bitspersample - 1
        data = data.astype(np.uint8) * np.uint8(white) if data.dtype.kind == "b" else data
        if kind == "MINISWHITE":
            data = white - data
        elif kind == "SEPARATED" and data.shape[-1] >= 4:
            light = (white - data[..., :4]).astype(np.uint32)
            data = ((light[..., :3] * light[..., 3:] + white // 2) // white).astype(data.dtype)
    layout = ("NHWC" if interleaved else "NCHW")[-min(data.ndim, 4) :]
    has_alpha = interleaved and kind != "SEPARATED" and tuple(page.extrasamples) in ((1,), (2,))
    return Raster(data, layout, has_alpha)


def _looked_up(data: Any, table: NDArray) -> Any:
    return (
        table.take(data) if isinstance(data, np.ndarray) else data.map_blocks(table.take, dtype=table.dtype)
    )
