"""OME-Zarr images: versions 0.4 and 0.5 in, and 0.5 out."""

import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from yaozarrs import v05

from poolkit.cli.files import axes, ome, zarr_array
from poolkit.cli.files.parts import Draft
from poolkit.cli.files.raster import Channel, Raster
from poolkit.core.errors import BadValueError

_TYPES = {"T": "time", "C": "channel", "Z": "space", "Y": "space", "X": "space"}
_RGB = ("FF0000", "00FF00", "0000FF")
_KEEPS = ("pixel sizes", "origin", "channel names", "channel colours", "label descriptions")
_GROUP_FILES = ("zarr.json", ".zgroup", ".zattrs")


def read(group: Any) -> Raster:
    """The finest level."""
    metadata = group.attrs.get("ome", group.attrs)
    try:
        with warnings.catch_warnings(action="ignore"):  # Of units and names that are only frowned upon.
            image = v05.Multiscale.model_validate(metadata["multiscales"][0])
    except ValueError as error:
        raise ValueError(f"it is not OME-Zarr 0.4 or 0.5, so name one of its arrays: {error}") from None
    finest = image.datasets[0]
    step, start = np.ones(len(image.axes)), np.zeros(len(image.axes))
    for change in (*finest.coordinateTransformations, *(image.coordinateTransformations or ())):
        if isinstance(change, v05.ScaleTransformation):
            step, start = step * change.scale, start * change.scale
        else:
            start = start + change.translation
    found = [
        axes.Axis(kind, axis.name, size, first, axis.unit or (None if size == 1 else ""))
        for kind, axis, size, first in zip(
            _kinds(image.axes), image.axes, step.tolist(), start.tolist(), strict=True
        )
    ]
    raster = zarr_array.read(group[finest.path], found)
    like = (*raster.channels, Channel())[0]
    channels = tuple(_channel(shown, like) for shown in metadata.get("omero", {}).get("channels", ()))
    return replace(
        raster,
        channels=channels if len(channels) == raster.size("C") else raster.channels,
        labels=metadata.get("image-label"),
        dropped=(*raster.dropped, *(f"group {name!r}" for name in sorted(group.group_keys()))),
    )


def _channel(shown: Mapping[str, Any], like: Channel) -> Channel:
    colour = re.match("#?([0-9A-Fa-f]{6})", str(shown.get("color")))
    return replace(
        like, name=shown.get("label"), colour=colour[1] if colour else None, window=shown.get("window")
    )


def _kinds(described: Sequence[Any]) -> str:
    """The axes of space come last. Their names say which is which, or else their order does."""
    space = "".join(axes.kind_of(axis.name) for axis in described if axis.type == "space")
    usual = "ZYX"[-len(space) :]
    others = "".join({"time": "T", "channel": "C"}.get(axis.type, "Q") for axis in described[: -len(space)])
    return others + (space if sorted(space) == sorted(usual) else usual)


def draft(path: Path, levels: Sequence[Raster]) -> Draft:
    kinds = ome.kinds(levels[0], path).replace("S", "C")
    if kinds.count("C") > 1:
        raise BadValueError(f"{path.name} cannot hold both channels and colours; use .ome.tif")
    colours = "rgb" if levels[0].is_rgb else "grey"
    levels = [_renamed(replace(level, colours=colours), kinds).ordered("TCZYX") for level in levels]
    finest = levels[0]
    described = [{"name": a.label, "type": _TYPES[a.kind], "unit": a.unit or None} for a in finest.axes]
    datasets = [
        v05.Dataset(
            path=str(number),
            coordinateTransformations=[
                v05.ScaleTransformation(scale=[axis.step for axis in level.axes]),
                v05.TranslationTransformation(translation=[axis.start for axis in level.axes]),
            ],
        )
        for number, level in enumerate(levels)
    ]
    multiscale = {"name": path.name.partition(".")[0], "axes": described, "datasets": datasets}
    with warnings.catch_warnings(action="ignore"):
        image = v05.Image.model_validate({"multiscales": [multiscale], "omero": _display(finest)})
    metadata = image.model_dump(mode="json", exclude_none=True)
    if finest.labels is not None:  # Its source is a path from where it lay.
        metadata["image-label"] = {k: v for k, v in finest.labels.items() if k not in ("source", "version")}
    zarr.create_group(path, attributes={"ome": metadata})
    stores = [(level.data, zarr_array.create(path / str(i), level, {})) for i, level in enumerate(levels)]
    return Draft(stores, (*zarr_array.kept(finest), *_KEEPS))


def _renamed(raster: Raster, kinds: str) -> Raster:
    """With the names that viewers look for."""
    return replace(raster, axes=tuple(replace(axis, name=None) for axis in raster.with_kinds(kinds).axes))


def _display(raster: Raster) -> dict[str, Any] | None:
    """The names of the channels, which the format takes only with a colour and a range for each."""
    if raster.colours != "rgb" and not any(c.name or c.colour for c in raster.channels):
        return None
    dtype = raster.data.dtype
    low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.kind in "iu" else (0, 1)
    colours = dict(enumerate(_RGB if raster.colours == "rgb" else ()))
    return {
        "channels": [
            {
                "label": channel.name,
                "color": channel.colour or colours.get(number, "FFFFFF"),
                "window": {"min": low, "max": high, "start": low, "end": high, **(channel.window or {})},
                "active": True,
            }
            for number, channel in enumerate(raster.channels or [Channel()] * raster.size("C"))
        ]
    }


def foreign(path: Path) -> str | None:
    """Something in the folder that is no part of one image's levels."""
    try:
        attributes = zarr.open_group(path, mode="r").attrs
        (image,) = attributes.get("ome", attributes)["multiscales"]
        levels = [dataset["path"] for dataset in image["datasets"]]
    except Exception:  # Anything may stand in the attributes.
        return zarr_array.foreign(path) and "no single OME-Zarr image"
    for entry in sorted(path.iterdir()):
        if entry.name not in _GROUP_FILES and (entry.name not in levels or zarr_array.foreign(entry)):
            return repr(entry.name)
    return None
