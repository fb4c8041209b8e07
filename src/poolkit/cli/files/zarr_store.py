"""Finding the one image in a Zarr store."""

from dataclasses import replace
from pathlib import Path

import zarr

from poolkit.cli.files import zarr_array
from poolkit.cli.files.raster import Raster


def read(path: Path) -> Raster:
    node = zarr.open(path, mode="r")
    if isinstance(node, zarr.Array):
        return zarr_array.read(node)
    if "multiscales" in node.attrs.get("ome", node.attrs):
        from poolkit.cli.files import ome_zarr

        return ome_zarr.read(node)
    arrays = dict(node.arrays())
    images = sorted(name for name, array in arrays.items() if array.ndim > 1)
    groups = sorted({*node.group_keys()} - {"OME"})  # Converters keep a slide's XML there.
    if len(groups) == 1 and not arrays:
        return read(path / groups[0])
    if len(images) != 1:
        raise ValueError(f"it is a group that holds {images + groups}; name one, as in {path.name}/NAME")
    others = sorted({*arrays} - {*images})
    raster = zarr_array.read(arrays[images[0]])
    return replace(raster, dropped=(*raster.dropped, *(f"array {name!r}" for name in others)))
