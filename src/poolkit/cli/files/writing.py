"""Writing images and arrays, so that each appears whole or not at all."""

import os
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from poolkit.cli.files.raster import LARGEST_PIECE_BYTES, Raster, Uncompressed, format_of
from poolkit.core.errors import BadValueError, PoolkitError
from poolkit.core.files import replacing


def check_target(path: Path, force: bool, *inputs: Path) -> None:
    format_of(path)
    for source in inputs:
        if source.resolve().is_relative_to(path.resolve()) or path.resolve().is_relative_to(source.resolve()):
            raise BadValueError(f"{path} would replace or change {source}; name another output")
    if os.path.lexists(path) and not force:
        raise BadValueError(f"{path} exists; pass --force to replace it")
    is_zarr = any((path / name).exists() for name in ("zarr.json", ".zarray", ".zgroup"))
    if path.is_dir() and not (is_zarr and format_of(path) == "zarr"):
        raise BadValueError(f"{path} is a folder, and only a Zarr store is ever replaced")


def write(rasters: Mapping[Path, Raster], scheduler: str | None = None) -> None:
    with ExitStack() as stack:
        pending, finishers = [], []
        for path, raster in rasters.items():
            data = (
                raster.data
                if raster.leading is None
                else raster.data.reshape(*raster.leading, *raster.data.shape[1:])
            )
            draft, kind = stack.enter_context(replacing(path.absolute())), format_of(path)
            if kind in ("png", "jpeg"):
                finishers.append((_picture_writer(path, kind, raster), draft, data))
            elif kind == "zarr":
                pending.append(_zarr(draft, data))
            else:
                pending.append((data, _npy(draft, data) if kind == "npy" else _tiff(draft, data, raster)))
        pictures = _compute(pending, [data for _, _, data in finishers], scheduler)
        for (save, draft, _), pixels in zip(finishers, pictures, strict=True):
            save(draft, pixels)


def _compute(pending: list[tuple[Any, Any]], wanted: list[Any], scheduler: str | None) -> list[Any]:
    """Store each (data, target), and return the wanted arrays in memory, all in one pass over the input."""
    if all(isinstance(data, np.ndarray) for data in [*(data for data, _ in pending), *wanted]):
        for data, target in pending:
            target[...] = data
        return wanted
    from poolkit.cli.files.streaming import compute

    try:
        return compute(pending, wanted, scheduler)
    except (PoolkitError, OSError, ModuleNotFoundError):
        raise
    except Exception as error:  # A codec's own error for a damaged chunk, or a cluster's for a lost one.
        raise PoolkitError(f"a part of the input could not be read or computed: {error!r}") from None


def _picture_writer(path: Path, kind: str, raster: Raster) -> Callable[[Path, Any], None]:
    data, layout = raster.data, raster.layout
    channels = data.shape[layout.index("C")] if "C" in layout else 1
    depths, counts = (("uint8",), (1, 3)) if kind == "jpeg" else (("uint8", "uint16"), (1, 2, 3, 4))
    if (
        "N" in layout
        or channels not in counts
        or data.dtype.name not in (*depths, "bool")
        or data.nbytes > LARGEST_PIECE_BYTES
    ):
        raise BadValueError(
            f"{path} cannot hold {data.dtype.name} of shape {data.shape} as {layout}; use .tif or .npy"
        )

    def save(draft: Path, pixels: Any) -> None:
        pixels = np.moveaxis(pixels, 0, -1) if layout == "CHW" else pixels
        pixels = np.ascontiguousarray(pixels.reshape(pixels.shape[:2]) if channels == 1 else pixels)
        if pixels.dtype == np.uint16:
            import imagecodecs

            draft.write_bytes(imagecodecs.png_encode(pixels))
        else:
            Image.fromarray(pixels).save(draft, kind, quality=95)

    return save


def _reserved(target: Uncompressed) -> Uncompressed:
    """A full disk must be an error now, since later it would be a signal."""
    with target.path.open("rb+") as file:
        file.truncate(max(target.end, target.path.stat().st_size))
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(file.fileno(), 0, target.end)
    return target


def _npy(path: Path, data: Any) -> Uncompressed:
    offset = np.lib.format.open_memmap(path, "w+", data.dtype, data.shape).offset
    return _reserved(Uncompressed(path, offset, data.shape, data.dtype))


def _tiff(path: Path, data: Any, raster: Raster) -> Uncompressed:
    import tifffile

    samples = data.shape[-1] if raster.layout.endswith("C") else 1
    options: dict[str, Any] = {"photometric": "rgb" if samples - raster.has_alpha == 3 else "minisblack"}
    if samples > 1:
        options |= {"planarconfig": "contig", "extrasamples": ["unassalpha"] if raster.has_alpha else None}
    dtype = np.dtype(np.uint8) if data.dtype == bool else data.dtype
    offset, _ = tifffile.imwrite(path, shape=data.shape, dtype=dtype, returnoffset=True, **options)
    return _reserved(Uncompressed(path, offset, data.shape, dtype))


def _zarr(path: Path, data: Any) -> tuple[Any, Any]:
    import zarr

    # Tasks that write at once must each own whole chunks.
    chunks = "auto" if isinstance(data, np.ndarray) else data.chunksize
    target = zarr.create_array(path, shape=data.shape, dtype=data.dtype, chunks=chunks)
    return data if isinstance(data, np.ndarray) else data.rechunk(chunks), target
