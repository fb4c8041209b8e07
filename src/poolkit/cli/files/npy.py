"""NumPy's ``.npy`` files."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from poolkit.cli.arrays import is_masked
from poolkit.cli.files import axes, choosing, values
from poolkit.cli.files.parts import Draft, Uncompressed, loaded
from poolkit.cli.files.raster import Raster


def read(path: Path, image: str | None) -> Raster:
    with path.open("rb") as file:
        old = np.lib.format.read_magic(file) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
        shape, fortran, dtype = read_header(file)
        offset = file.tell()
    if dtype.hasobject:
        raise ValueError("it holds pickled objects, which are never loaded")
    choosing.chosen([""], [shape], image)
    kinds, order = axes.guessed(shape), slice(None, None, -1 if fortran else 1)
    data = loaded(Uncompressed(path, offset, shape[order], dtype).whole(), kinds[order])
    return Raster(data.T if fortran else data, axes.plain(kinds), is_guessed=True)


def draft(path: Path, levels: Sequence[Raster]) -> Draft:
    """The file holds only numbers, so they must be the real values, with NaN in the holes."""
    raster = values.unpacked(levels[0])
    shows_holes = raster.is_nodata_chosen and not is_masked(raster.data)
    data = (raster if shows_holes else values.with_nan_holes(raster)).data
    offset = np.lib.format.open_memmap(path, "w+", data.dtype, data.shape).offset
    return Draft([(data, Uncompressed(path, offset, data.shape, data.dtype))], keeps=())
