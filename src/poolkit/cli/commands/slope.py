"""``poolkit slope``."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Argument, Option

import poolkit as pk
from poolkit.cli import jobs, tiles
from poolkit.cli.arrays import as_batch
from poolkit.cli.files import values, writing
from poolkit.cli.files.raster import Raster
from poolkit.core.dtypes import NDArray
from poolkit.core.errors import BadValueError
from poolkit.ops.pooling.geometry import Axis

_NODATA = -9999.0
_METRES = {"m": 1, "km": 1000, "cm": 0.01, "mm": 0.001, "ft": 0.3048, "us survey foot": 1200 / 3937}
_METRES |= dict.fromkeys(("metre", "metres", "meter", "meters"), 1) | dict.fromkeys(("foot", "feet"), 0.3048)
#: The sum of the weights of Sobel's operator, times the two cells that it spans.
_GAIN = 8
_BAND = 1 << 18
_DEGREES = np.float32(180 / np.pi)


@jobs.command
def slope(
    job: jobs.Job,
    target: Annotated[Path, Argument(metavar="OUT", help="The slope, in degrees from the level.")],
    aspect: Annotated[Path | None, Option(help="For the way down, in degrees clockwise from north.")] = None,
) -> None:
    """Find the slope and aspect of an elevation model, by Horn's method, as gdaldem does."""
    targets = [target, *filter(None, [aspect])]

    def work(raster: Raster, _: str) -> writing.Outputs:
        raster = values.without_mask(values.unpacked(raster) if len(raster.channels) > 1 else raster)
        raster = raster.ordered("YX")
        band = partial(_band, _rises(raster), raster.skipped, bool(aspect), job.device)
        axes = {i: Axis(n, n, 3, 1, 1, 1, 1) for i, n in enumerate(raster.shape) if raster.kinds[i] in "YX"}
        angles = tiles.mapped(partial(tiles.in_bands, band, _BAND), raster.data, axes, ["f4"] * len(targets))
        raster = replace(raster, nodata=_NODATA, is_nodata_chosen=False, colours="grey")
        return {path: [values.derived(raster, y, "degree")] for path, y in zip(targets, angles, strict=True)}

    job.run(job.read(targets), "slope", work, pools=False)


def _rises(raster: Raster) -> NDArray:
    """For each row, the matrix from Sobel's two results to the rise towards the south and the west."""
    crs, transform = raster.place or (None, None)
    a, b, _, d, e, f = transform or (0,) * 6
    if a * e == b * d:
        raise BadValueError(
            "a slope needs the size of a cell, and the input has no transform that gives one; add a world "
            "file, or use 'poolkit gradient'"
        )
    ground = np.ones((raster.size("Y"), 2))  # The length of a unit of the map, to the north and to the east.
    band = raster.channel(0)
    if crs:
        import pyproj

        system = pyproj.CRS(crs)
        unit, height_unit = system.axis_info[0].unit_conversion_factor, _METRES.get((band.unit or "").lower())
        if system.is_geographic:  # The radii of the map's own ellipsoid, along a meridian and of a parallel.
            figure = system.get_geod()
            latitudes = (f + d * raster.size("X") / 2 + e * (np.arange(len(ground)) + 0.5)) * unit
            squeeze = 1 - figure.es * np.sin(latitudes) ** 2
            radii = np.stack([(1 - figure.es) / squeeze, np.cos(latitudes)]) * figure.a / np.sqrt(squeeze)
            ground = radii.T * unit / (height_unit or 1)
        elif height_unit:
            ground *= unit / height_unit
    to_map = np.linalg.inv([[a, d], [b, e]]) * band.scale / _GAIN
    return np.asarray(-to_map[::-1] / ground[:, :, None], np.float32)


def _band(
    rises: NDArray, nodata: float | None, has_aspect: bool, device: str, spans: Sequence[tiles.Span], x: Any
) -> list[Any]:
    """A cell on the edge of the map, or beside a hole, has no data."""
    x, pads = values.as_floats(nodata, math.nan, x, "f4"), [span.pads for span in spans]
    if any(map(any, pads)):
        x = np.pad(x, pads, constant_values=np.nan)
    sobel = partial(pk.sobel, layout="NCHW", device=device)
    across, down = (y[..., 1:-1, :] for y in as_batch(sobel, x, (-2, -1)))
    rises = rises[spans[-2].results.start : spans[-2].results.stop]
    # Downhill, the northward part is the rise towards the south, and the eastward that towards the west.
    if rises[0, 0, 0] or rises[0, 1, 1]:  # The map is turned.
        north, east = (across * rises[:, i, :1] + down * rises[:, i, 1:] for i in range(2))
    else:
        north, east = np.multiply(down, rises[:, 0, 1:], down), np.multiply(across, rises[:, 1, :1], across)
    if has_aspect:
        rise, way = pk.magnitude_phase(north, east, device=device)
        way *= _DEGREES
        way[way >= 360] = 0
        way[rise == 0] = _NODATA
    else:
        rise = pk.magnitude(north, east, device=device)
    holes = np.isnan(rise) | np.isnan(x[..., 1:-1, :])  # The operator gives a cell's own height no weight.
    angles = [np.multiply(np.arctan(rise, rise), _DEGREES, rise), *([way] if has_aspect else [])]
    for angle in angles:
        angle[holes] = _NODATA
    return [angle[..., 1:-1] for angle in angles]
