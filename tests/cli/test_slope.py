"""``poolkit slope``, against gdaldem and against planes."""

import subprocess

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from support import needs
from support.maps import geotiff, opened

RISE = np.tan(np.radians(10))
COLUMNS = np.tile(np.arange(9.0), (7, 1))


def angles(path):
    with opened(path) as file:
        return file.read(1, masked=True)


@pytest.mark.parametrize(("dtype", "nodata"), [("int16", -32768), ("float32", -9999), ("float32", np.nan)])
def test_it_equals_gdaldem(run, any_size, dtype, nodata):
    rng = np.random.default_rng(0)
    heights = (500 + rng.integers(-40, 41, (37, 45)).cumsum(0) / 4).astype(dtype)
    heights[rng.random(heights.shape) < 0.02] = nodata
    heights[20:25, 20:25] = 500
    geotiff(heights, nodata=nodata, tiled=True, blockxsize=16, blockysize=16)
    assert run("slope in.tif slope.tif --aspect aspect.tif") + run("slope in.tif alone.tif") == ""
    for name in ("slope", "aspect"):
        subprocess.run([needs.program("gdaldem"), name, "-q", "in.tif", "theirs.tif"], check=True)
        ours, theirs = angles(f"{name}.tif"), angles("theirs.tif")
        assert_array_equal(ours.mask, theirs.mask)
        assert abs((ours - theirs + 180) % 360 - 180).max() < 0.01
    assert_array_equal(angles("alone.tif").data, angles("slope.tif").data)
    with opened("in.tif") as before, opened("slope.tif") as after:
        assert (after.crs, after.transform, after.units) == (before.crs, before.transform, ("degree",))


@pytest.mark.parametrize(
    ("step", "transform", "crs", "aspect"),
    [
        (30, (30, 0, 0, 0, -30, 0), "EPSG:32633", 270),
        (30, (30, 0, 0, 0, 5, 0), "EPSG:32633", 270),
        (30, (0, 30, 0, 30, 0, 0), "EPSG:32633", 180),
        (30, (-30, 0, 0, 0, -30, 0), None, 90),
        (55800 / 3600, (1 / 3600, 0, 10, 0, -1 / 3600, 60), "EPSG:4326", 270),  # A degree of longitude at 60.
    ],
)
def test_a_plane(run, step, transform, crs, aspect):
    geotiff(COLUMNS * step * RISE, transform=transform, crs=crs)
    run("slope in.tif slope.tif --aspect aspect.tif")
    assert_allclose(angles("slope.tif").compressed(), [10] * 35, atol=0.01)
    assert_allclose(angles("aspect.tif").compressed(), [aspect] * 35, atol=0.01)


def test_packed_heights_in_metres_on_a_map_in_feet(run):
    geotiff((COLUMNS * 1000).astype(np.int16), crs="EPSG:2263", mask=COLUMNS < 8)
    with opened("in.tif", "r+") as file:
        file.scales, file.offsets, file.units = [3.048 * RISE / 1000], [77], ["m"]
    run("slope in.tif out.tif")
    assert_allclose(angles("out.tif").compressed(), [10] * 30, atol=0.01)


def test_it_needs_the_size_of_a_cell(run):
    np.save("in.npy", COLUMNS)
    with pytest.raises(SystemExit, match="size of a cell"):
        run("slope in.npy out.npy")
