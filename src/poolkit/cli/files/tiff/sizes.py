"""Pixel sizes, and TIFF's own resolution."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from poolkit.cli.files.raster import Raster

_RESOLUTION_UNITS = {2: "inch", 3: "centimeter"}
_CENTIMETERS = {"nanometer": 1e-7, "micrometer": 1e-4, "millimeter": 0.1, "centimeter": 1, "meter": 100}


def measured(raster: Raster, steps: Mapping[str, tuple[float, str]]) -> Raster:
    """``steps`` has a size and its unit, as OME-Zarr spells it, for some kinds of axis."""
    axes = [*raster.axes]
    for number, kind in enumerate(raster.kinds):
        if kind in steps:
            axes[number] = replace(axes[number], step=steps[kind][0], unit=steps[kind][1])
    return replace(raster, axes=tuple(axes))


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
