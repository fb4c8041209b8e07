"""Pixel sizes, in the units of OME-XML, of ImageJ and of TIFF's own resolution."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from poolkit.cli.files.axes import Axis
from poolkit.cli.files.raster import Raster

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
SYMBOLS = {word: symbol for symbol, word in _UNITS.items()}
_IMAGEJ_SYMBOLS = {"um": "µm", "micron": "µm", "microns": "µm", "\\u00B5m": "µm", "sec": "s"}
_RESOLUTION_UNITS = {2: "inch", 3: "centimeter"}
_CENTIMETERS = {"nanometer": 1e-7, "micrometer": 1e-4, "millimeter": 0.1, "centimeter": 1, "meter": 100}


def measured(raster: Raster, steps: Mapping[str, tuple[float, str]]) -> Raster:
    """``steps`` has a size and the symbol of its unit for some kinds of axis."""

    def changed(axis: Axis) -> Axis:
        step, symbol = steps[axis.kind]
        return replace(axis, step=step, unit=_UNITS.get(_IMAGEJ_SYMBOLS.get(symbol, symbol), symbol))

    return replace(raster, axes=tuple(changed(axis) if axis.kind in steps else axis for axis in raster.axes))


def steps_of(page: Any) -> dict[str, float]:
    return {kind: 1 / count for kind, count in zip("XY", page.resolution, strict=True) if count > 0}


def from_resolution(raster: Raster, page: Any) -> Raster:
    unit = _RESOLUTION_UNITS.get(page.resolutionunit)
    return measured(raster, {kind: (step, unit) for kind, step in steps_of(page).items()} if unit else {})


def as_resolution(raster: Raster) -> dict[str, Any]:
    """tifffile's keywords for the size of a pixel, if TIFF's fractions of 32 bits can give it."""
    x, y = map(raster.axis, "XY")
    if x.unit != y.unit or x.unit not in (*_CENTIMETERS, "inch"):
        return {}
    counts = [1 / (abs(axis.step) * _CENTIMETERS.get(x.unit, 1)) for axis in (x, y) if axis.step]
    if len(counts) < 2 or not all(2**-31 < count < 2**31 for count in counts):
        return {}
    return {"resolution": tuple(counts), "resolutionunit": "inch" if x.unit == "inch" else "centimeter"}
