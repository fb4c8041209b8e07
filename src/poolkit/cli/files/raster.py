"""What the readers and writers share."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from poolkit.core.dtypes import DType, NDArray
from poolkit.core.errors import BadValueError

FORMATS = {
    ".png": "png",
    ".jpg": "jpeg",
    ".jpeg": "jpeg",
    ".tif": "tiff",
    ".tiff": "tiff",
    ".npy": "npy",
    ".zarr": "zarr",
}
#: The most that is ever decoded at once: a whole PNG or JPEG, or one chunk or strip of another file.
LARGEST_PIECE_BYTES = 1 << 30


def format_of(path: Path) -> str:
    if path.suffix.lower() not in FORMATS:
        raise BadValueError(f"{path} must end in one of {', '.join(FORMATS)}")
    return FORMATS[path.suffix.lower()]


@dataclass(frozen=True)
class Raster:
    data: Any
    """A NumPy array, or for a large file a Dask array."""
    layout: str
    has_alpha: bool = False
    leading: tuple[int, ...] | None = None
    """The file's own first axes, if there were too many and they have been merged into the batch."""


@dataclass(frozen=True)
class Uncompressed:
    """An array that lies plainly in a file. Only the part in use is mapped, which bounds resident memory."""

    path: Path
    offset: int
    shape: tuple[int, ...]
    dtype: DType

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def end(self) -> int:
        return self.offset + math.prod(self.shape) * self.dtype.itemsize

    def __getitem__(self, index: Any) -> NDArray:
        return np.array(np.memmap(self.path, self.dtype, "r", self.offset, self.shape)[index])

    def __setitem__(self, index: Any, values: NDArray) -> None:
        np.memmap(self.path, self.dtype, "r+", self.offset, self.shape)[index] = values
