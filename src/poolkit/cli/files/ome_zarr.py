"""OME-Zarr images with their labels: any version in, and 0.5 out. The record is the group's attributes."""

import copy
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from yaozarrs import v05

from poolkit.cli.files import attributes, axes, zarr_array
from poolkit.cli.files.parts import Draft
from poolkit.cli.files.raster import Channel, Raster
from poolkit.core.errors import BadValueError

_TYPES = {"T": "time", "C": "channel", "Z": "space", "Y": "space", "X": "space"}
_RGB = ("FF0000", "00FF00", "0000FF")
_KEEPS = (*attributes.KEEPS, "pixel sizes", "origin", "channel colours", "labels", "mark that white is zero")
_SECTIONS = ("multiscales", "omero", "image-label")
_FOLDED = ("scale", "translation", "identity")


def read(group: Any) -> Raster:
    """The finest level."""
    record = copy.deepcopy(dict(group.attrs))
    record.setdefault("ome", {key: record.pop(key) for key in _SECTIONS if key in record})
    metadata = record["ome"]
    image, *others = metadata["multiscales"]
    finest = image["datasets"][0]
    array = group[finest["path"]]
    # Before version 0.4 an axis was only a name, and before 0.3 there were always five.
    described = [{"name": own} if isinstance(own, str) else own for own in image.get("axes", "tczyx")]
    step, start = np.ones(array.ndim), np.zeros(array.ndim)
    shared = image.pop("coordinateTransformations", None) or []
    for change in (*finest.get("coordinateTransformations", ()), *shared):
        step = step * change.get("scale", 1)
        start = start * change.get("scale", 1) + change.get("translation", 0)
    found = [
        axes.Axis(kind, axis["name"], size, first, axis.get("unit") or (None if size == 1 else ""))
        for kind, axis, size, first in zip(
            _kinds(described), described, step.tolist(), start.tolist(), strict=True
        )
    ]
    # The other kinds start from the space that the levels share, so they hold for any level.
    if kept := [change for change in shared if change["type"] not in _FOLDED]:
        image["coordinateTransformations"] = kept
    raster = zarr_array.read(array, found)
    shown = (metadata.get("omero") or {}).get("channels") or ()
    channels = tuple(_channel(own, raster.channel(0)) for own in shown)
    labels = _labels(group)
    left = [f"group {name!r}" for name in sorted(group.group_keys()) if name != "labels"]
    recorded = ["label descriptions"] * bool(metadata.get("image-label"))
    recorded += ["own attributes"] * bool({*record} - {"ome", "_creator"})
    return replace(
        raster,
        name=image.get("name"),
        channels=channels if len(channels) == raster.size("C") else raster.channels,
        is_classes="image-label" in metadata,
        dialect="ngff",
        record=record,
        recorded=tuple(recorded),
        attached={name: replace(read(own), is_classes=True) for name, own in labels.items()},
        dropped=(*raster.dropped, *left, *["other multiscales"] * bool(others)),
    )


def _labels(group: Any) -> dict[str, Any]:
    if "labels" not in group:
        return {}
    folder = group["labels"]
    listed = folder.attrs.get("ome", folder.attrs).get("labels", ())
    return {name: folder[name] for name in listed or sorted(folder.group_keys())}


def _channel(shown: Mapping[str, Any], like: Channel) -> Channel:
    colour = re.match("#?([0-9A-Fa-f]{6})", str(shown.get("color")))
    name = None if shown.get("label") is None else str(shown["label"])
    return replace(like, name=name, colour=colour[1] if colour else None)


def _kinds(described: Sequence[Mapping[str, Any]]) -> str:
    """The axes of space come last. Their names say which is which, or else their order does."""
    types = [axis.get("type") or _TYPES.get(axes.kind_of(axis["name"])) for axis in described]
    space = "".join(axes.kind_of(axis["name"]) for axis in described[-types.count("space") :])
    usual = "ZYX"[-len(space) :]
    others = "".join({"time": "T", "channel": "C"}.get(own or "", "Q") for own in types[: -len(space)])
    return others + (space if sorted(space) == sorted(usual) else usual)


def draft(path: Path, levels: Sequence[Raster], source: str | None = None) -> Draft:
    """``source`` is the way from an image of labels to the image that it belongs to."""
    kinds = axes.for_ome(levels[0].kinds, levels[0].shape, path.name).replace("S", "C")
    if kinds.count("C") > 1:
        raise BadValueError(f"{path.name} cannot hold both channels and colours; use .ome.tif")
    levels = [_fitted(level, kinds) for level in levels]
    finest = levels[0]
    is_carried = finest.dialect == "ngff"
    record = copy.deepcopy(finest.record) if is_carried else {"ome": {"multiscales": [{}]}}
    metadata = record["ome"]
    image = {"name": finest.name or path.name.partition(".")[0], **metadata["multiscales"][0]}
    # The type and its details tell how the input's own levels were made.
    image = {key: value for key, value in image.items() if key not in ("version", "type", "metadata")}
    metadata |= {"version": "0.5", "multiscales": [image | _multiscale(levels)]}
    if display := _display(finest, metadata.pop("omero", None) or {}):
        metadata["omero"] = display
    if "image-label" in metadata or source:
        label = {k: v for k, v in metadata.get("image-label", {}).items() if k not in ("source", "version")}
        metadata["image-label"] = label | ({"source": {"image": source}} if source else {})
    zarr.create_group(path, attributes=record)
    dims = attributes.dims_of(finest)
    stores: list[Any] = [
        (level.data, zarr_array.create(path / str(number), level, dims, attributes.of(level)))
        for number, level in enumerate(levels)
    ]
    if names := [*finest.attached]:
        listing = {"ome": {"version": "0.5", "labels": names}, attributes.MEMBERS: names}
        zarr.create_group(path / "labels", attributes=listing)
    for name in names:
        way_back = "../" * (name.count("/") + 2)
        stores += draft(path / "labels" / name, [level.attached[name] for level in levels], way_back).stores
    return Draft(stores, (*_KEEPS, *(finest.recorded if is_carried else ())))


def _fitted(raster: Raster, kinds: str) -> Raster:
    """With the names and the order that viewers look for, and no mask, which they would not see."""
    raster = replace(raster, colours="rgb" if raster.is_rgb else raster.colours or "grey")
    raster = attributes.fitted(raster)
    renamed = tuple(replace(axis, name=None) for axis in raster.with_kinds(kinds).axes)
    return replace(raster, axes=renamed).ordered("TCZYX")


def _multiscale(levels: Sequence[Raster]) -> dict[str, Any]:
    described = [{"name": a.label, "type": _TYPES[a.kind], "unit": a.unit or None} for a in levels[0].axes]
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
    multiscale = v05.Multiscale.model_validate({"axes": described, "datasets": datasets})
    return dict(multiscale.model_dump(mode="json", exclude_none=True))


def _display(raster: Raster, carried: Mapping[str, Any]) -> dict[str, Any]:
    """The format takes the names of channels only with a colour and a range for each."""
    if (
        not carried
        and raster.colours == "grey"
        and not raster.depth
        and not any(c.name or c.colour for c in raster.channels)
    ):
        return {}
    dtype, count = raster.data.dtype, raster.size("C")
    low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.kind in "iu" else (0, 1)
    high = 2**raster.depth - 1 if raster.depth else high
    colours = dict(enumerate(_RGB if raster.colours == "rgb" else ()))
    known = dict(enumerate(carried.get("channels") or ()))
    channels = []
    for number, channel in enumerate(map(raster.channel, range(count))):
        own = known.get(number, {"active": True} | ({"label": channel.name} if channel.name else {}))
        own |= {"inverted": True} if raster.colours == "white is zero" else {}
        window = {"min": low, "max": high, "start": low, "end": high, **(own.get("window") or {})}
        channels.append({**own, "color": channel.colour or colours.get(number, "FFFFFF"), "window": window})
    return {key: value for key, value in carried.items() if key != "version"} | {"channels": channels}
