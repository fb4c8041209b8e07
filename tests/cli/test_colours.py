"""What a picture's values stand for."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from support import needs
from support.maps import geotiff

WHITE_BESIDE_CLEAR = np.uint8([[[255] * 4, [0] * 4]] * 2)


@pytest.mark.parametrize("options", ["--op mean", "--op avg --stride 1"])
@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_colour_is_weighted_by_alpha(run, any_size, suffix, options):
    image = needs.module("PIL.Image")
    image.fromarray(WHITE_BESIDE_CLEAR).save(f"in.{suffix}")
    run(f"pool in.{suffix} out.{suffix} {options}")
    assert image.open(f"out.{suffix}").getpixel((0, 0)) == (255, 255, 255, 128)


def test_weights_in_a_pyramid_and_a_minimum(run):
    tifffile = needs.module("tifffile")
    pixels = np.uint16([[[60000, 0, 9, 3000], [0, 0, 9, 1000], [7, 7, 7, 0], [7, 7, 7, 0]]])
    tifffile.imwrite("in.tif", pixels, photometric="rgb", extrasamples=["unassalpha"])
    run("pyramid in.tif out.tif --levels 2"), run("pool in.tif min.npy --op min --kernel 1x4")
    assert tifffile.imread("out.tif", key=2).ravel().tolist() == [45000, 0, 9, 1000]
    assert np.load("min.npy").ravel().tolist() == [0, 0, 9, 0]


def test_premultiplied_colour_is_not_weighted_again(run):
    tifffile = needs.module("tifffile")
    tifffile.imwrite("in.tif", WHITE_BESIDE_CLEAR, photometric="rgb", extrasamples=["assocalpha"])
    run("pool in.tif out.tif --op mean")
    with tifffile.TiffFile("out.tif") as tiff:
        assert (tiff.asarray().ravel().tolist(), tiff.pages[0].extrasamples) == ([128] * 4, (1,))


def test_ycbcr_becomes_rgb(run, any_size):
    needs.module("PIL.Image").new("RGB", (8, 8), (200, 100, 60)).convert("YCbCr").save("in.tif")
    run("pool in.tif out.npy")
    assert_allclose(np.load("out.npy")[0, 0], (200, 100, 60), atol=1)


@pytest.mark.parametrize("stored", [np.uint16([[5, 9, 0, 1]]), np.array([[True, False, False, False]])])
def test_white_is_zero_keeps_its_values_and_its_mark(run, stored):
    tifffile = needs.module("tifffile")
    tifffile.imwrite("in.tif", stored, photometric="miniswhite")
    run("pool in.tif out.tif --kernel 1x2"), run("pool in.tif out.png --kernel 1")
    with tifffile.TiffFile("out.tif") as tiff:
        assert tiff.pages[0].photometric.name == "MINISWHITE"
        assert_array_equal(tiff.asarray(), stored.reshape(1, 2, 2).max(axis=2), strict=True)
    assert_array_equal(np.asarray(needs.module("PIL.Image").open("out.png")), ~stored)


def test_a_colour_profile_is_kept_and_pillows_limit_is_left_alone(run):
    image, cms = needs.module("PIL.Image"), needs.module("PIL.ImageCms")
    profile, limit = cms.ImageCmsProfile(cms.createProfile("sRGB")).tobytes(), image.MAX_IMAGE_PIXELS
    image.new("RGB", (8, 8)).save("in.jpg", icc_profile=profile)
    run("pool in.jpg mid.tif"), run("pool mid.tif out.png")
    assert image.open("out.png").info["icc_profile"] == profile
    assert limit and limit == image.MAX_IMAGE_PIXELS


def test_a_palette_with_transparency(run):
    image = needs.module("PIL.Image").new("P", (2, 2))
    image.putpalette([9, 9, 9, 200, 100, 50]), image.putpixel((0, 0), 1)
    image.save("in.png", transparency=0)
    run("pool in.png out.npy --op mean")
    assert np.load("out.npy").tolist() == [[[200, 100, 50, 64]]]
    assert run("pool in.png out.tif --kernel 1") == ""
    with needs.module("rasterio").open("out.tif") as file:
        assert file.read_masks(1).tolist() == [[255, 0], [0, 0]]


def test_a_png_shows_holes_as_transparency(run):
    image = needs.module("PIL.Image")
    image.fromarray(np.uint8([[[9, 9, 0], [9, 9, 9]]])).save("in.png", transparency=(9, 9, 9))
    geotiff(np.uint8([[5, 99]]), mask=[[1, 0]])
    run("pool in.png out.png --op mean"), run("pool in.tif map.png --kernel 1")
    assert np.asarray(image.open("out.png")).tolist() == [[[9, 9, 0, 128]]]
    assert np.asarray(image.open("map.png")).tolist() == [[[5, 255], [0, 0]]]
