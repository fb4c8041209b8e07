"""``poolkit filter`` is ``pk.window_reduce`` on what a file means."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import poolkit as pk
from support import needs
from support.maps import geotiff, opened

HEIGHTS = np.random.default_rng(0).integers(1, 9, (33, 49)).astype(np.int16)
HEIGHTS[8:19, 8:30] = -9999
HIDDEN = np.ma.masked_less(HEIGHTS, 0)
TILES = {"tiled": True, "blockxsize": 16, "blockysize": 16}


@pytest.mark.parametrize("holes", [{"nodata": -9999}, {"mask": HEIGHTS > 0}], ids=["nodata", "mask"])
@pytest.mark.parametrize("op", ["mean", "sum", "min", "count", "std", "median", "mode"])
def test_holes_are_skipped_and_the_place_is_kept(run, any_size, op, holes):
    geotiff(HEIGHTS, **holes, **TILES)
    assert run(f"filter in.tif out.tif --op {op} --kernel 5x4 --min-count 3") == ""
    wanted = pk.window_reduce(HIDDEN, (5, 4), op, min_count=3)
    with opened("in.tif") as before, opened("out.tif") as after:
        assert (after.crs, after.transform) == (before.crs, before.transform)
        assert_array_equal(after.read_masks(1) == 0, wanted.mask)
        assert_allclose(after.read(1, masked=True).compressed(), wanted.compressed(), rtol=1e-6)


@pytest.mark.parametrize("border", ["reflect", "symmetric", "replicate", "wrap", "constant"])
def test_borders(run, any_size, border):
    geotiff(HEIGHTS, **TILES)
    run(f"filter in.tif out.npy --op median --kernel 7 --border {border}")
    assert_array_equal(np.load("out.npy"), pk.window_reduce(HEIGHTS, 7, "median", border=border), strict=True)


def test_a_volume(run, any_size):
    np.save("in.npy", volume := abs(HEIGHTS).reshape(11, 3, 49))
    run("filter in.npy out.npy --layout ZYX --op var --kernel 3,9,5 --ddof 1 --dtype float64")
    assert_allclose(np.load("out.npy"), pk.window_reduce(volume, (3, 9, 5), "var", ddof=1, dtype="f8"))


def test_alpha_weighs_colour(run):
    image = needs.module("PIL.Image")
    image.fromarray(np.uint8([[[200, 0, 0, 255], [0, 9, 0, 0], [0, 9, 0, 0], [0, 9, 0, 0]]])).save("in.png")
    run("filter in.png out.png"), run("filter in.png count.npy --op count")
    assert np.asarray(image.open("out.png"))[0, 1:3].tolist() == [[200, 0, 0, 85], [0, 0, 0, 0]]
    assert np.load("count.npy")[0, :, 0].tolist() == [1, 1, 0, 0]


@pytest.mark.parametrize("line", ["filter in.tif out.tif", "slope in.tif out.tif", "gradient in.tif out.tif"])
def test_a_tile_waits_for_no_other(run, monkeypatch, line):
    """It reads its own cells with their halo. Otherwise memory would grow with the width of the file."""
    parts, reading = needs.module("poolkit.cli.files.parts"), needs.module("poolkit.cli.files.gdal.reading")
    read, widths = reading.Bands.__getitem__, set()

    def recording(self, index):
        widths.add(index[1].stop - index[1].start)
        return read(self, index)

    monkeypatch.setattr(parts, "STREAMED_BYTES", 0), monkeypatch.setattr(parts, "CHUNK_BYTES", 1024)
    monkeypatch.setattr(reading.Bands, "__getitem__", recording)
    geotiff(HEIGHTS.astype(np.float32), nodata=-9999, **TILES)
    run(line)
    assert widths == {17, 18, 2}


def test_a_window_past_the_limit_is_refused_at_once(run):
    np.save("in.npy", HEIGHTS)
    with pytest.raises(SystemExit, match=r"2\*\*20"):
        run("filter in.npy out.npy --op median --kernel 2000")
