"""``poolkit slope``."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

import poolkit as pk
from poolkit.cli import jobs, options, tiles
from poolkit.cli.files import values, writing
from poolkit.cli.files.raster import Channel, Raster
from poolkit.core.dtypes import NDArray
from poolkit.core.errors import BadValueError

_NODATA = -9999.0
_METRES = {"m": 1, "km": 1000, "cm": 0.01, "mm": 0.001, "ft": 0.3048, "us survey foot": 1200 / 3937}
_METRES |= dict.fromkeys(("metre", "metres", "meter", "meters"), 1) | dict.fromkeys(("foot", "feet"), 0.3048)
#: The sum of the weights of Sobel's operator, times the two cells that it spans.
_GAIN = 8
#: A band of about this many cells stays in the cache through all the steps.
_BAND_CELLS = 1 << 17


def slope(
    source: options.Input,
    target: Annotated[Path, typer.Argument(metavar="OUT", help="The slope, in degrees from the level.")],
    aspect: Annotated[
        Path | None, typer.Option(help="A file for the way downhill, in degrees clockwise from north.")
    ] = None,
    image: options.Image = None,
    nodata: options.NoData = None,
    compression: options.Compression = None,
    layout: options.Layout = None,
    device: options.Device = "cpu",
    scheduler: options.Scheduler = None,
    force: options.Force = False,
) -> None:
    """Find the slope and aspect of an elevation model, by Horn's method, as gdaldem does."""
    targets = [target, *filter(None, [aspect])]
    files = jobs.Files(source, targets, image, layout, nodata, compression, force, scheduler)

    def job(raster: Raster, _: str) -> writing.Outputs:
        if math.prod(raster.shape) > raster.size("Y") * raster.size("X"):
            raster = values.unpacked(raster)  # Each band may have a scale of its own.
        raster = (raster if raster.valid is None else values.with_nan_holes(raster)).ordered("YX")
        function = partial(_tile, _cells_per_height(raster), raster.skipped, len(targets), device)
        reaches = [int(kind in "YX") for kind in raster.kinds]
        angles = tiles.around(function, raster.data, reaches, np.float32, len(targets))
        raster = replace(raster, nodata=_NODATA, is_nodata_chosen=False, colours="grey")
        return {path: [values.derived(raster, angles[i], "degree")] for i, path in enumerate(targets)}

    files.run(files.read().without_alpha(), "slope", job)


def _cells_per_height(raster: Raster) -> NDArray:
    """For each row, the matrix from Sobel's two results to the rise towards the south and the west."""
    if not raster.place or not raster.place.transform:
        raise BadValueError(
            "a slope needs the size of a cell, and the input has no transform; give it one, as with a "
            "world file, or use 'poolkit gradient'"
        )
    a, b, _, d, e, f = raster.place.transform
    if a * e == b * d:
        raise BadValueError(f"the input's transform {raster.place.transform} gives its cells no area")
    ground = np.ones((raster.size("Y"), 2))  # The length of a unit of the map, to the east and to the north.
    band = (*raster.channels, Channel())[0]
    if raster.place.crs:
        from rasterio.crs import CRS

        crs = CRS.from_wkt(raster.place.crs)
        unit = crs.units_factor[1]
        height_unit = _METRES.get((band.unit or "").lower())
        if crs.is_geographic:
            latitudes = (f + d * raster.size("X") / 2 + e * (np.arange(len(ground)) + 0.5)) * unit
            ground = _radii(raster.place.crs, latitudes) * unit / (height_unit or 1)
        elif height_unit:
            ground *= unit / height_unit
    to_map = np.linalg.inv([[a, d], [b, e]]) * band.scale / _GAIN
    return np.asarray(-to_map[::-1] / ground[:, ::-1, None], np.float32)


def _radii(crs: str, latitudes: NDArray) -> NDArray:
    """The metres in a radian of longitude and of latitude, on the map's own ellipsoid."""
    import pyproj

    figure = pyproj.CRS(crs).get_geod()
    assert figure
    squeeze = 1 - figure.es * np.sin(latitudes) ** 2
    across = figure.a / np.sqrt(squeeze)
    return np.stack([across * np.cos(latitudes), across * (1 - figure.es) / squeeze], axis=1)


def _tile(
    matrices: NDArray, nodata: float | None, count: int, device: str, spans: Sequence[tiles.Span], x: NDArray
) -> NDArray:
    """A cell on the edge of the map, or beside a hole, has no data."""
    result = np.empty((count, *x.shape), np.float32)
    result[..., [0, -1], :] = _NODATA
    matrices = matrices[spans[-2].cells.start :]
    step = max(_BAND_CELLS // x.shape[-1], 8)
    for plane in np.ndindex(x.shape[:-2]):
        for top in range(1, x.shape[-2] - 1, step):
            cells = x[plane][top - 1 : top + step + 1]
            rows = slice(top, top + len(cells) - 2)
            _band(cells, matrices[rows], nodata, device, result[(slice(None), *plane, rows)])
    result[..., [0, -1]] = _NODATA
    return result[(slice(None), *tiles.kept(spans))]


def _band(cells: NDArray, matrices: NDArray, nodata: float | None, device: str, out: NDArray) -> None:
    heights = cells.astype(np.float32, copy=False)
    valid: Any = np.True_ if nodata is None else values.is_data(nodata, cells)
    if not (is_full := valid.all()):
        heights = np.where(valid, heights, np.float32("nan"))
    across, down = (own[1:-1] for own in pk.sobel(heights, device=device))
    # Downhill, the northward part is the rise towards the south, and the eastward that towards the west.
    if matrices[:, 0, 0].any() or matrices[:, 1, 1].any():
        north, east = (across * matrices[:, i, :1] + down * matrices[:, i, 1:] for i in range(2))
    else:
        north, east = (
            np.multiply(down, matrices[:, 0, 1:], down),
            np.multiply(across, matrices[:, 1, :1], across),
        )
    if len(out) > 1:
        rise, way = pk.magnitude_phase(north, east, device=device)
        np.multiply(way, np.float32(180 / np.pi), out[1])
        np.copyto(out[1], 0, where=out[1] >= 360)
        np.copyto(out[1], _NODATA, where=rise == 0)
    else:
        rise = pk.magnitude(north, east, device=device)
    np.multiply(np.arctan(rise, rise), np.float32(180 / np.pi), out[0])
    if not is_full:
        np.copyto(out, _NODATA, where=np.isnan(rise) | ~valid[1:-1])
