"""Which module writes which file, and which files beside it describe it."""

import importlib
from pathlib import Path
from typing import Any

from poolkit.core.errors import BadValueError

_WRITERS = {
    ".png": "picture",
    ".jpg": "picture",
    ".jpeg": "picture",
    ".tif": "tiff.writing",
    ".tiff": "tiff.writing",
    ".npy": "npy",
    ".nc": "netcdf",
    ".zarr": "zarr_store",
}
#: What GDAL looks for after a file's whole name, and after its stem, which other files may share.
_AFTER_THE_NAME = (".aux.xml", ".aux", ".ovr", ".ovr.aux.xml", ".msk", ".msk.ovr", ".vat.dbf", ".vat.cpg")
_AFTER_THE_STEM = (".wld", ".tab", ".aux", ".rpb", ".rpc", "_rpc.txt", ".imd")


def format_of(path: Path, is_pyramid: bool = False) -> str:
    if path.suffix.lower() not in _WRITERS:
        raise BadValueError(f"{path} must end in one of {', '.join(_WRITERS)}")
    name = _WRITERS[path.suffix.lower()]
    if is_pyramid and name not in ("tiff.writing", "zarr_store"):
        raise BadValueError(f"{path} cannot hold a pyramid; end it in .tif, .ome.tif or .ome.zarr")
    is_ome = is_pyramid or path.stem.lower().endswith(".ome")
    return "ome_zarr" if name == "zarr_store" and is_ome else name


def module(name: str) -> Any:
    """Imported on first use, for a quick start. A writer has ``draft(path, levels)``."""
    return importlib.import_module(f"poolkit.cli.files.{name}")


def companions(path: Path) -> list[Path]:
    """The files that GDAL would take to describe one at ``path``, whatever the case of their endings."""
    suffix = path.suffix.lower()
    world_files = (f"{suffix}w", f"{suffix[:2]}{suffix[-1:]}w")
    names = {path.name + end for end in _AFTER_THE_NAME}
    names |= {path.stem + end for end in (*_AFTER_THE_STEM, *world_files)}
    wanted = {name.lower() for name in names}
    found = path.absolute().parent.glob("*")
    return sorted(file for file in found if file.name.lower() in wanted and file.name.startswith(path.stem))
