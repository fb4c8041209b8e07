"""Pixel sizes and channels, as OME-XML, ImageJ and TIFF's own resolution give them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any
from xml.etree import ElementTree

import tifffile

from poolkit.cli.files.axes import Axis
from poolkit.cli.files.raster import Channel, Raster

#: From OME-XML's symbols to OME-Zarr's words.
_UNITS = {
    "Å": "angstrom",
    "pm": "picometer",
    "nm": "nanometer",
    "µm": "micrometer",
    "mm": "millimeter",
    "cm": "centimeter",
    "m": "meter",
    "km": "kilometer",
    "in": "inch",
    "ns": "nanosecond",
    "µs": "microsecond",
    "ms": "millisecond",
    "s": "second",
    "min": "minute",
    "h": "hour",
    "d": "day",
    "reference frame": "",
}
_SYMBOLS = {word: symbol for symbol, word in _UNITS.items()}
_IMAGEJ_SYMBOLS = {"um": "µm", "micron": "µm", "microns": "µm", "\\u00B5m": "µm", "sec": "s"}
_OME_STEPS = {"X": "PhysicalSizeX", "Y": "PhysicalSizeY", "Z": "PhysicalSizeZ", "T": "TimeIncrement"}
_OME_DETAILS = ("Instrument", "Plane", "ROI", "StructuredAnnotations/*")
_RESOLUTION_UNITS = {2: "inch", 3: "centimeter"}
_CENTIMETERS = {"nanometer": 1e-7, "micrometer": 1e-4, "millimeter": 0.1, "centimeter": 1, "meter": 100}


def described(raster: Raster, tiff: Any, page: Any) -> Raster:
    if tiff.is_ome:
        return _from_ome(raster, ElementTree.fromstring(tiff.ome_metadata))
    steps = {kind: 1 / count for kind, count in zip("XY", page.resolution, strict=True) if count > 0}
    if tiff.is_imagej:
        return _from_imagej(raster, tiff.imagej_metadata, steps)
    unit = _RESOLUTION_UNITS.get(page.resolutionunit) if "XResolution" in page.tags else None
    return _measured(raster, {kind: (step, unit) for kind, step in steps.items()} if unit else {})


def _measured(raster: Raster, sizes: Mapping[str, tuple[float, str]]) -> Raster:
    def measured(axis: Axis) -> Axis:
        step, symbol = sizes[axis.kind]
        return replace(axis, step=step, unit=_UNITS.get(_IMAGEJ_SYMBOLS.get(symbol, symbol), symbol))

    return replace(raster, axes=tuple(measured(axis) if axis.kind in sizes else axis for axis in raster.axes))


def _named(raster: Raster, dialect: str, channels: list[Channel]) -> Raster:
    axes = tuple(replace(axis, name=axis.label) for axis in raster.axes)
    fits = len(channels) == raster.size("C") and ("C" in raster.kinds or "S" not in raster.kinds)
    return replace(raster, axes=axes, dialect=dialect, channels=tuple(channels) if fits else ())


def _from_ome(raster: Raster, root: ElementTree.Element) -> Raster:
    pixels = root.find("{*}Image/{*}Pixels")
    if pixels is None:  # Its XML lies in a companion file.
        return replace(raster, dropped=("companion file's metadata",))
    sizes = {
        kind: (float(pixels.attrib[key]), pixels.get(f"{key}Unit", "s" if kind == "T" else "µm"))
        for kind, key in _OME_STEPS.items()
        if float(pixels.get(key, 0)) > 0
    }
    channels = [
        Channel(c.get("Name"), colour=c.get("Color") and f"{int(c.attrib['Color']) >> 8 & 0xFFFFFF:06X}")
        for c in pixels.findall("{*}Channel")
    ]
    has_more = any(root.find(f".//{{*}}{path}") is not None for path in _OME_DETAILS)
    raster = replace(raster, dropped=("records of the acquisition",) if has_more else ())
    return _named(_measured(raster, sizes), "ome", channels)


def _from_imagej(raster: Raster, metadata: Mapping[str, Any], steps: dict[str, float]) -> Raster:
    sizes = {}
    if unit := metadata.get("unit"):
        steps = steps | {"Z": abs(metadata.get("spacing", 1))}
        sizes = {kind: (step, metadata.get(f"{kind.lower()}unit", unit)) for kind, step in steps.items()}
    if metadata.get("finterval"):
        sizes["T"] = (metadata["finterval"], metadata.get("tunit", "s"))
    labels = metadata.get("Labels", ())
    is_per_channel = isinstance(labels, list) and raster.kinds == "CYX"
    return _named(_measured(raster, sizes), "imagej", [*map(Channel, labels)] if is_per_channel else [])


def resolution(raster: Raster) -> dict[str, Any]:
    """tifffile's keywords for the size of a pixel, if TIFF's fractions of 32 bits can give it."""
    x, y = (raster.axes[raster.kinds.index(kind)] for kind in "XY")
    if x.unit != y.unit or x.unit not in (*_CENTIMETERS, "inch"):
        return {}
    counts = [1 / (abs(axis.step) * _CENTIMETERS.get(x.unit, 1)) for axis in (x, y) if axis.step]
    if len(counts) < 2 or not all(2**-31 < count < 2**31 for count in counts):
        return {}
    return {"resolution": tuple(counts), "resolutionunit": "inch" if x.unit == "inch" else "centimeter"}


def ome_metadata(raster: Raster) -> dict[str, Any]:
    """As ``tifffile.OmeXml`` takes it."""
    metadata: dict[str, Any] = {"axes": raster.kinds}
    for axis in raster.axes:
        if axis.unit is not None and axis.kind in _OME_STEPS:
            key = _OME_STEPS[axis.kind]
            unit = "s" if axis.kind == "T" and not axis.unit else _SYMBOLS.get(axis.unit, _SYMBOLS[""])
            metadata |= {key: abs(axis.step), f"{key}Unit": unit}
    if len(raster.channels) == raster.size("C"):
        metadata["Channel"] = [
            {
                "Name": c.name,
                "Color": c.colour and int.from_bytes(bytes.fromhex(f"{c.colour}FF"), signed=True),
            }
            for c in raster.channels
        ]
    return metadata


def imagej_options(raster: Raster) -> dict[str, Any]:
    """tifffile's keywords for a hyperstack. ImageJ takes the resolution in the unit that the text names."""
    own = {axis.kind: axis for axis in raster.axes if axis.unit is not None}
    symbols = {kind: _SYMBOLS.get(axis.unit or "", axis.unit) or "" for kind, axis in own.items()}
    names = {"X": "unit", "Y": "yunit", "Z": "zunit", "T": "tunit"}
    metadata: dict[str, Any] = {names[kind]: symbol.replace("µ", "u") for kind, symbol in symbols.items()}
    metadata |= {key: own[kind].step for kind, key in (("Z", "spacing"), ("T", "finterval")) if kind in own}
    text = tifffile.imagej_description(raster.shape, raster.kinds, rgb="S" in raster.kinds, **metadata)
    options: dict[str, Any] = {"description": text.encode("latin-1", "replace")}
    if "X" in own and "Y" in own:
        options |= {"resolution": (1 / own["X"].step, 1 / own["Y"].step), "resolutionunit": 1}
    if raster.channels:
        labels = {"Labels": [channel.name or "" for channel in raster.channels]}
        options["extratags"] = [*tifffile.imagej_metadata_tag(labels, "<")]
    return options
