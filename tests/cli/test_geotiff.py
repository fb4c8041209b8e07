"""GeoTIFFs keep their meaning, as GDAL sees it."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import poolkit as pk
from support import needs
from support.maps import geotiff, opened, values

pytestmark = pytest.mark.filterwarnings("ignore:Dataset has no geotransform")
HEIGHTS = np.random.default_rng(0).integers(1, 3000, (2, 48, 64)).astype(np.int16)
HEIGHTS[:, 8:19, 8:30] = -9999


@pytest.mark.parametrize("options", ["--op mean", "--op avg", "--op avg --stride 1", "--op min --stride 1"])
def test_the_files_no_data_is_skipped_and_kept(run, options):
    geotiff(np.int16([[100, 100], [100, -9999]]), nodata=-9999)
    run(f"pool in.tif out.tif {options}")
    with opened("out.tif") as file:
        assert (file.read().tolist(), file.nodata) == ([[[100]]], -9999)
    run("pool in.tif raw.tif --op mean --nodata none")
    assert values("raw.tif") == [[[-2425]]]


def test_a_mask_inside_lerc(run):
    geotiff(np.float32([[8, 8], [np.nan, np.nan]]), nodata=np.nan, compress="lerc")
    assert "in place of lerc" in run("pool in.tif out.tif --op mean")
    assert values() == [[[8]]]


@pytest.mark.parametrize("hole", [np.finfo(np.float32).min, -3.4028231e38])
def test_the_lowest_float_as_people_type_it(run, hole):
    geotiff(np.float32([[1, hole], [3, hole]]))
    run("pool in.tif out.tif --op mean --nodata -3.40282e38")
    assert values() == [[[2]]]


def test_a_valid_mean_never_becomes_no_data(run):
    geotiff(np.int16([[-3, 3, 5, 7]]), nodata=0)
    run("pool in.tif out.tif --op mean"), run("pyramid in.tif cog.tif --levels 2")
    run("pool in.tif slid.tif --op avg --kernel 1x2 --stride 1")
    assert values() == values("cog.tif", overview_level=0) == [[[1, 6]]]
    assert values("cog.tif", overview_level=1) == [[[3]]] and values("slid.tif") == [[[1, 4, 6]]]


@pytest.mark.parametrize("interleave", ["pixel", "band"])
def test_all_that_describes_the_bands_is_kept(run, any_size, interleave):
    data = np.concatenate([HEIGHTS] * 7)[:13, :24, :32]
    geotiff(data, nodata=-9999, interleave=interleave, compress="lzw", predictor=2)
    with opened("in.tif", "r+") as file:
        file.descriptions = [f"B{i} Höhe <µm>" for i in range(13)]
        file.scales, file.offsets, file.units = [0.5] * 13, [*range(13)], ["m"] * 13
        (
            file.update_tags(SENSOR="MSI", AREA_OR_POINT="Point"),
            file.update_tags(2, WAVE="490", STATISTICS_MEAN="3"),
        )
    assert run("pool in.tif out.tif --op mean --kernel 4") == ""
    with opened("in.tif") as before, opened("out.tif") as after:
        kept = "count crs bounds nodata descriptions scales offsets units compression interleaving"
        for name in kept.split():
            assert getattr(after, name) == getattr(before, name), name
        assert after.res == (40, 40) and after.tags(2) == {"WAVE": "490"}
        assert after.tags().items() >= {("SENSOR", "MSI"), ("AREA_OR_POINT", "Point")}
        assert_array_equal(after.read(), pk.block_reduce(data, 4, nodata=-9999))
    assert "does not keep the georeferencing" in run("pool in.tif out.npy")


@pytest.mark.parametrize(
    ("options", "corner", "size"),
    [
        ("--kernel 3 --stride 1", 10, 10),
        ("--kernel 3 --stride 2 --padding 1", -5, 20),
        ("--kernel 5 --stride 1 --padding same", 0, 10),
        ("--output-size 3x4", 0, 160),
    ],
)
def test_a_cell_lies_at_the_centre_of_its_window(run, options, corner, size):
    geotiff(HEIGHTS)
    run(f"pool in.tif out.tif {options}")
    with opened("out.tif") as file:
        assert tuple(file.transform)[:6] == (size, 0, 5e5 + corner, 0, -size, 4e6 - corner)


def test_control_points_and_a_world_file(run):
    point = needs.module("rasterio.control").GroundControlPoint
    geotiff(HEIGHTS, transform=None, gcps=[point(8, 16, 1, 2), point(0, 0, 3, 4), point(40, 0, 5, 6)])
    needs.module("tifffile").imwrite("scan.tif", HEIGHTS[0])
    Path("scan.tfw").write_text("2\n0\n0\n-2\n101\n199\n")
    run("pool in.tif out.tif --kernel 4"), run("pool scan.tif placed.tif")
    with opened("out.tif") as file, opened("placed.tif") as placed:
        points, crs = file.gcps
        assert (points[0].row, points[0].col, points[0].x, crs.to_epsg()) == (2, 4, 1, 32633)
        assert tuple(placed.transform)[:6] == (4, 0, 100, 0, -4, 200)


@pytest.mark.parametrize("command", ["pool in.tif out.tif --op mean", "pyramid in.tif out.tif --levels 2"])
def test_masked_cells_are_skipped_and_the_mask_is_kept(run, any_size, command):
    geotiff(HEIGHTS, mask=HEIGHTS[0] > 0)
    run(command)
    wanted = pk.block_reduce(np.ma.masked_less(HEIGHTS, 0), 2)
    with opened("out.tif", **({"overview_level": 0} if "pyramid" in command else {})) as file:
        assert file.read(masked=True).tolist() == wanted.tolist()


def test_classes_keep_their_palette_under_the_mode(run):
    palette = {0: (0, 0, 0, 255), 1: (10, 200, 30, 255), 2: (0, 0, 250, 255)}
    geotiff(np.uint8([[1, 1, 2, 0], [2, 1, 0, 0]]), palette=palette, nodata=0)
    run("pool in.tif out.tif --op mode"), run("pyramid in.tif cog.tif"), run("pool in.tif out.png --op mode")
    assert values() == values("cog.tif", overview_level=0) == values("out.png") == [[[1, 2]]]
    for name in ("out.tif", "cog.tif", "out.png"):
        with opened(name) as file:
            assert file.colormap(1)[1] == palette[1]
    assert "--op mode" in run("pool in.tif colours.tif --op mean")
    assert values("colours.tif") == [[[8, 0]], [[150, 0]], [[85, 250]]]


def test_gradients_and_crops_leave_holes_out(run):
    geotiff(np.where(HEIGHTS[0] < 0, -9999, np.arange(64)).astype(np.int16), nodata=-9999)
    Path("boxes.csv").write_text("10,10,12,12\n28,10,31,12\n")
    run("gradient in.tif out.tif")
    with opened("out.tif") as file:
        assert file.res == (10, 10) and file.read(1, masked=True)[12, 29:32].tolist() == [None, None, 8]
    assert "georeferencing" in run("roi in.tif boxes.csv crops.npy --op align --output-size 1")
    assert_allclose(np.load("crops.npy").ravel(), [np.nan, 30], atol=0.5)


def test_georeferencing_survives_zarr(run):
    geotiff(HEIGHTS, nodata=-9999)
    assert run("pool in.tif mid.zarr") + run("pool mid.zarr out.tif") == ""
    with opened("out.tif") as file:
        assert (file.crs.to_epsg(), file.res, file.nodata, file.count) == (32633, (40, 40), -9999, 2)


@pytest.mark.parametrize(
    "options",
    [{}, {"interleave": "band", "compress": "deflate", "predictor": 2}, {"tiled": True, "compress": "zstd"}],
    ids=str,
)
def test_gdal_takes_a_pyramid_for_its_own_cog(run, any_size, options):
    geotiff(HEIGHTS, nodata=-9999, **options)
    run("pyramid in.tif cog.tif --levels 3")
    assert needs.module("rio_cogeo").cog_validate("cog.tif", strict=True) == (True, [], [])
    with opened("in.tif") as before, opened("cog.tif") as after:
        assert after.tags(ns="IMAGE_STRUCTURE") == before.tags(ns="IMAGE_STRUCTURE") | {"LAYOUT": "COG"}
        assert (after.bounds, after.crs, after.nodata) == (before.bounds, before.crs, -9999)
        assert after.overviews(1) == [2, 4, 8]
        assert_array_equal(after.read(), HEIGHTS)
        for level, block in enumerate((2, 4, 8)):
            average = needs.module("rasterio.enums").Resampling.average
            theirs = before.read(out_shape=(2, 48 // block, 64 // block), resampling=average)
            is_tie = pk.block_reduce(HEIGHTS.astype(np.float64), block, nodata=-9999) % 1 == 0.5
            assert (abs(values("cog.tif", overview_level=level) - theirs) <= is_tie).all()


@pytest.mark.parametrize(
    ("dtype", "compression"), [("uint8", "jpeg"), ("float32", "deflate"), ("uint64", "lzw")]
)
def test_a_chosen_compression(run, dtype, compression):
    colour = np.broadcast_to(np.array([200, 100, 60], dtype), (37, 45, 3))
    np.save("in.npy", colour)
    run(f"pyramid in.npy cog.tif --op mean --compression {compression}")
    with opened("cog.tif", overview_level=0) as file:
        assert file.compression.name == compression
        assert_allclose(file.read()[:, 4, 4], colour[0, 0], atol=2 * (compression == "jpeg"))
