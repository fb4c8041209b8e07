"""ImageJ's record, which is tifffile's dictionary of its description and its private tags."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import tifffile

from poolkit.cli.files.axes import UNCHANGED
from poolkit.cli.files.raster import Channel, Raster
from poolkit.cli.files.tiff import sizes

_COUNTS = ("ImageJ", "images", "channels", "slices", "frames")
_BINARY = ("Info", "Labels", "Ranges", "LUTs", "Plot", "ROI", "Overlays", "Properties")
_REGIONS = ("ROI", "Overlays")
_RECORDED = {"Info": "ImageJ info", "Labels": "plane labels", "ROI": "selection", "Overlays": "overlays"}
_LINEAR = ("cf", "c0", "c1", "vunit")
_STEEPEST_RAMP = 16
#: From what people type in ImageJ to OME-Zarr's words.
_UNITS = {"Å": "angstrom", "pm": "picometer", "nm": "nanometer", "mm": "millimeter", "cm": "centimeter"}
_UNITS |= {"m": "meter", "ms": "millisecond", "s": "second", "sec": "second", "min": "minute", "h": "hour"}
_UNITS |= dict.fromkeys(("um", "µm", "micron", "microns", "\\u00B5m"), "micrometer")


def with_ramp(raster: Raster) -> Raster:
    """A microscope's palette only displays intensities if most of its colours lead gently to the next."""
    if raster.palette is None:
        return raster
    steps = abs(np.diff(raster.palette.astype(int), axis=0)).max(axis=1)
    return replace(raster, is_classes=bool(np.mean((steps > 0) & (steps <= _STEEPEST_RAMP)) < 0.5))


def described(raster: Raster, metadata: Mapping[str, Any], page: Any) -> Raster:
    if "Z" not in raster.kinds:  # ImageJ takes pages for slices unless it is told otherwise.
        raster = raster.with_kinds(raster.kinds.replace("Q", "Z", 1))
    steps = {}
    if unit := metadata.get("unit"):
        found = sizes.steps_of(page) | {"Z": abs(metadata.get("spacing", 1))}
        steps = {kind: (step, metadata.get(f"{kind.lower()}unit", unit)) for kind, step in found.items()}
    if metadata.get("finterval"):
        steps["T"] = (metadata["finterval"], metadata.get("tunit", "s"))
    steps = {kind: (step, _UNITS.get(unit, unit)) for kind, (step, unit) in steps.items()}
    axes = tuple(
        replace(axis, name=axis.label, start=-metadata.get(f"{axis.label}origin", 0) * axis.step)
        for axis in sizes.measured(raster, steps).axes
    )
    record = {key: value for key, value in metadata.items() if key not in _COUNTS}
    like = Channel()
    if record.get("cf") == 0:
        _, offset, scale, unit = (record.pop(key, None) for key in _LINEAR)
        like = Channel(scale=1.0 if scale is None else scale, offset=offset or 0.0, unit=unit)
    labels = _listed(record.get("Labels")) if raster.kinds == "CYX" else []
    ramps = _listed(record.get("LUTs")) or ([] if raster.palette is None else [raster.palette.T])
    colours = [] if raster.is_classes else [bytes(ramp[:3, -1]).hex().upper() for ramp in ramps]
    names, shades = dict(enumerate(labels)), dict(enumerate(colours))
    channels = tuple(replace(like, name=names.get(i), colour=shades.get(i)) for i in range(raster.size("C")))
    recorded = [name for key, name in _RECORDED.items() if key in record and not (key == "Labels" and labels)]
    recorded += ["calibration curve"] * ("cf" in record)
    return replace(
        raster, axes=axes, channels=channels, dialect="imagej", record=record, recorded=(*recorded,)
    )


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def options(raster: Raster) -> tuple[dict[str, Any], set[str]]:
    """tifffile's keywords for a hyperstack, and the meanings that they keep."""
    record = dict(raster.record)
    for axis in raster.axes:
        if (key := f"{axis.label}origin") in record:
            record[key] = axis.sampling.moved(record[key])
    for kind, key in (("Z", "spacing"), ("T", "finterval")):
        if raster.axis(kind).unit is not None:
            record[key] = raster.axis(kind).step
    if raster.is_packed or "units" in raster.meanings():
        like = raster.channels[0]
        record |= dict(zip(_LINEAR, (0, like.offset, like.scale, like.unit or "Gray Value"), strict=True))
    stale = [*_REGIONS] if any(axis.sampling != UNCHANGED for axis in raster.axes) else []
    stale += ["Labels"] * (raster.axis("Z").sampling != UNCHANGED)
    binary = {key: record.pop(key) for key in _BINARY if key in record}
    binary = {key: value for key, value in binary.items() if key not in stale}
    text = tifffile.imagej_description(raster.shape, raster.kinds, rgb="S" in raster.kinds, **record)
    found: dict[str, Any] = {"description": text.encode("latin-1", "replace")}
    found["extratags"] = [*tifffile.imagej_metadata_tag(binary, "<")] if binary else []
    if "unit" in record:  # ImageJ takes the resolution in the unit that the text names.
        found |= {"resolution": tuple(1 / raster.axis(kind).step for kind in "XY"), "resolutionunit": 1}
    keeps = {"axis names", "pixel sizes", "origin", "channel names", "channel colours", "units"}
    return found, keeps | {*raster.recorded} - {_RECORDED[key] for key in stale}
