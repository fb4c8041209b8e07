"""Reading a raster from any of the formats. A large one comes as a Dask array."""

from dataclasses import replace
from pathlib import Path

from poolkit.cli.files import axes, formats
from poolkit.cli.files.raster import Raster
from poolkit.core.errors import BadValueError, PoolkitError


def read(path: Path, layout: str | None = None) -> Raster:
    """``layout`` overrides what the file's axes are taken to be."""
    if not path.exists():
        raise BadValueError(f"{path} does not exist")
    is_zarr = path.is_dir() or "zarr" in formats.format_of(path)
    reader = formats.module("zarr_store" if is_zarr else formats.format_of(path))
    try:
        raster: Raster = reader.read(path.absolute())
    except (PoolkitError, ModuleNotFoundError):
        raise
    except Exception as error:  # Each library has its own errors for a damaged file.
        raise BadValueError(f"{path} cannot be read: {error or type(error).__name__}") from None
    if layout is None:
        if raster.is_guessed:
            axes.require_clear(raster.shape, path)
        return raster
    if raster.palette is not None and len(layout) > len(raster.axes):
        raster = raster.without_palette()
    return _laid_out(raster, axes.of_layout(layout, raster.shape))


def _laid_out(raster: Raster, kinds: str) -> Raster:
    """The file's samples stay samples if they are called channels, and otherwise lose what they meant."""
    is_on_map = raster.place or raster.valid is not None
    if is_on_map and any(kinds.index(kind) != raster.kinds.index(kind) for kind in "YX"):
        raise BadValueError(
            f"--layout cannot move the height or width of a map, whose axes are {raster.kinds}"
        )
    at = raster.kinds.find("S")
    if at < 0:
        return raster.with_kinds(kinds)
    if kinds[at] == "S" or (kinds[at] == "C" and "S" not in kinds):
        return raster.with_kinds(kinds[:at] + "S" + kinds[at + 1 :])
    return replace(raster.with_kinds(kinds), colours=None, alpha=None, channels=())
