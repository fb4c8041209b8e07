"""Reading a raster from any of the formats. A large one comes as a Dask array."""

from dataclasses import replace
from pathlib import Path

from poolkit.cli.arrays import is_masked
from poolkit.cli.files import axes, formats, values
from poolkit.cli.files.raster import Raster
from poolkit.core.errors import BadValueError, PoolkitError

_READERS = {
    (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"): "tiff.reading",
    (b"\x89PNG", b"\xff\xd8"): "picture",
    (b"\x93NUMPY",): "npy",
    (b"CDF\1", b"CDF\2", b"CDF\5", b"\x89HDF"): "netcdf",
}
_ZARR_MARKS = ("zarr.json", ".zgroup", ".zarray")


def read(path: Path, layout: str | None = None, image: str | None = None) -> Raster:
    """``layout`` overrides what the file's axes are taken to be, and ``image`` picks one of several."""
    if not path.exists():
        raise BadValueError(f"{path} does not exist")
    try:
        raster: Raster = formats.module(_reader(path)).read(path.absolute(), image)
    except (PoolkitError, ModuleNotFoundError):
        raise
    except Exception as error:  # Each library has its own errors for a damaged file.
        raise BadValueError(f"{path} cannot be read: {error or type(error).__name__}") from None
    if layout is None:
        for own in (raster, *raster.attached.values()):
            if own.is_guessed:
                axes.require_clear(own.shape, path)
        return raster
    if raster.is_classes and len(layout) > len(raster.axes):
        raster = values.as_colours(raster)
    return _laid_out(raster, axes.of_layout(layout, raster.shape))


def _reader(path: Path) -> str:
    """By what the file holds, whatever its name. GDAL takes all that has no reader of its own."""
    if path.is_dir():
        return "zarr_store" if any((path / name).exists() for name in _ZARR_MARKS) else "gdal.reading"
    with path.open("rb") as file:
        start = file.read(8)
    return next((name for marks, name in _READERS.items() if start.startswith(marks)), "gdal.reading")


def _laid_out(raster: Raster, kinds: str) -> Raster:
    """The file's samples stay samples if they are called channels, and otherwise lose what they meant."""
    is_fixed = raster.place or is_masked(raster.data) or raster.attached
    if is_fixed and any(kinds.index(kind) != raster.kinds.index(kind) for kind in "YX"):
        raise BadValueError(
            f"--layout cannot move the height or width of a map or a set, whose axes are {raster.kinds}"
        )
    at = raster.kinds.find("S")
    if at < 0:
        return raster.with_kinds(kinds)
    if kinds[at] == "S" or (kinds[at] == "C" and "S" not in kinds):
        return raster.with_kinds(kinds[:at] + "S" + kinds[at + 1 :])
    return replace(values.unpacked(raster).with_kinds(kinds), colours=None, alpha=None, channels=())
