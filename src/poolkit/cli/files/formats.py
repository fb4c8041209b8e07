"""Which module reads and writes which file. Each is imported on first use, for a quick start."""

import importlib
from pathlib import Path
from typing import Any

from poolkit.core.errors import BadValueError

_MODULES = {
    ".png": "picture",
    ".jpg": "picture",
    ".jpeg": "picture",
    ".tif": "tiff",
    ".tiff": "tiff",
    ".npy": "npy",
    ".zarr": "zarr_array",
}


def format_of(path: Path, is_pyramid: bool = False) -> str:
    if path.suffix.lower() not in _MODULES:
        raise BadValueError(f"{path} must end in one of {', '.join(_MODULES)}")
    name = _MODULES[path.suffix.lower()]
    if is_pyramid and name not in ("tiff", "zarr_array"):
        raise BadValueError(f"{path} cannot hold a pyramid; end it in .tif, .ome.tif or .ome.zarr")
    is_ome = is_pyramid or path.stem.lower().endswith(".ome")
    return "ome_zarr" if name == "zarr_array" and is_ome else name


def module(name: str) -> Any:
    """A reader has ``read(path)``; a writer ``draft(path, levels)``, and for folders ``foreign(path)``."""
    return importlib.import_module(f"poolkit.cli.files.{name}")
