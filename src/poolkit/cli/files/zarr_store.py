"""Zarr stores: finding their images, and writing a data set or, for a bare array, another one."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numcodecs
import zarr

from poolkit.cli.files import attributes, choosing, formats, zarr_array
from poolkit.cli.files.parts import Draft
from poolkit.cli.files.raster import Raster

_GROUP_FILES = ("zarr.json", ".zgroup", ".zattrs", ".zmetadata")
_ARRAY_FILE = re.compile(r"zarr\.json|\.zarray|\.zattrs|c|(c[./])?\d+([./]\d+)*")


def read(path: Path, image: str | None) -> Raster:
    numcodecs.registry.codec_registry.pop("pickle", None)  # To decode with it is to run the file's code.
    node = zarr.open(path, mode="r")
    if isinstance(node, zarr.Array):
        choosing.chosen([path.name], [node.shape], image)
        is_member = any(path.with_name(name).exists() for name in _GROUP_FILES[:2])
        if is_member and _is_data_set(zarr.open_group(path.parent, mode="r")):
            return replace(_data_set(path.parent, path.name), files=(path.parent,))
        return zarr_array.read(node)
    if _is_data_set(node):
        return _data_set(path, image)
    found = [*_images(node)]
    if not found or found[0].path != node.path:
        titles = [_title(own) for own in found]
        paths = [own.path for own in found]
        # A slide's images are known by their names, and a plate's by their paths.
        names = titles if image not in paths and all(titles) and len({*titles}) == len(found) else paths
        chosen = choosing.chosen(names, [getattr(own, "shape", "") for own in found], image)
        return read(path / paths[chosen], None)
    raster: Raster = formats.module("ome_zarr").read(node)
    if image is None:
        return raster
    # An image alone, or one of its labels.
    own = {_title(node): replace(raster, attached={}), **raster.attached}
    return [*own.values()][choosing.chosen([*own], [one.shape for one in own.values()], image)]


def _ome(node: Any) -> Any:
    return node.attrs.get("ome", node.attrs)


def _title(node: Any) -> str:
    multiscales = _ome(node).get("multiscales")
    return str(multiscales[0].get("name") or "") if isinstance(multiscales, list) else ""


def _is_data_set(group: Any) -> bool:
    arrays = [] if _is_ome_image(group) else [*group.array_values()]
    return bool(arrays) and all(not array.ndim or zarr_array.names_of(array) for array in arrays)


def _is_ome_image(group: Any) -> bool:
    return isinstance(_ome(group).get("multiscales"), list)


def _images(group: Any) -> Iterator[Any]:
    """Its OME images, data sets and other arrays."""
    if _is_ome_image(group) or _is_data_set(group):
        yield group
        return
    for _, member in sorted(group.members(), key=lambda item: (len(item[0]), item[0])):
        if isinstance(member, zarr.Group):
            yield from _images(member)
        elif member.ndim > 1:
            yield member


def _data_set(path: Path, image: str | None) -> Raster:
    import xarray as xr

    from poolkit.cli.files import cf

    dataset = xr.open_dataset(path, engine="zarr", consolidated=False, **cf.AS_STORED)
    raster, group = cf.read({"": dataset}, image), zarr.open_group(path, mode="r")
    stored = [zarr_array.as_stored(own, group[own.name]) for own in (raster, *raster.attached.values())]
    left = [f"group {name!r}" for name in sorted(group.group_keys())]
    attached = dict(zip(raster.attached, stored[1:], strict=True))
    return replace(stored[0], attached=attached, dropped=(*raster.dropped, *left))


def draft(path: Path, levels: Sequence[Raster]) -> Draft:
    if levels[0].dialect == "array":
        raster = levels[0]
        sink = zarr_array.create(path, raster, attributes.dims_of(raster), attributes.of(raster))
        return Draft([(raster.data, sink)], attributes.KEEPS)
    dataset, images, keeps = formats.module("cf").laid_out(levels[0])
    dataset.attrs[attributes.MEMBERS] = [*dataset.variables, *images]
    for variable in dataset.variables.values():
        if variable.dtype.kind in "SUO":  # xarray would write a text's mark, and then refuse to read it.
            variable.attrs.pop("_FillValue", None)
    dataset.to_zarr(path, zarr_format=3, consolidated=False)
    stores = [(own.raster.data, zarr_array.create(path / name, *own)) for name, own in images.items()]
    zarr.consolidate_metadata(path)
    return Draft(stores, keeps)


def foreign(path: Path, is_ome: bool) -> str | None:
    """Something in the folder that is no part of one array, one of our data sets, or if asked one image."""
    members = None
    with suppress(Exception):  # No Zarr at all, or anything in its attributes: each has its own error.
        node = zarr.open(path, mode="r")
        if isinstance(node, zarr.Array):
            files = (file.relative_to(path).as_posix() for file in path.rglob("*") if not file.is_dir())
            return next((repr(name) for name in files if not _ARRAY_FILE.fullmatch(name)), None)
        members = node.attrs.get(attributes.MEMBERS)
        if is_ome and _is_ome_image(node):
            (image,) = _ome(node)["multiscales"]
            members = [*(dataset["path"] for dataset in image["datasets"]), "labels"]
    if not members:
        return "no single Zarr array or image"
    for entry in sorted(path.iterdir()):
        if entry.name not in _GROUP_FILES and (entry.name not in members or foreign(entry, is_ome)):
            return repr(entry.name)
    return None
