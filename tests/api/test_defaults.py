"""Calls that leave things to their defaults get the right answer, or an error that says what to pass."""

import pickle

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import poolkit as pk
from poolkit.api.call import call
from poolkit.api.requests.pooling import Sliding
from support import needs

PHOTO = np.random.default_rng(0).integers(0, 256, (24, 32, 3), np.uint8)
BOX = np.float32([[0, 1, 1, 9, 9]])

#: One of each family of functions that take an image.
IMAGE_CALLS = {
    "sobel": lambda x, **options: pk.sobel(x, **options)[0],
    "gradient": lambda x, **options: pk.gradient(x, **options)[0],
    "max_pool2d": lambda x, **options: pk.max_pool2d(x, 2, **options),
    "adaptive_avg_pool2d": lambda x, **options: pk.adaptive_avg_pool2d(x, 2, **options),
    "max_unpool2d": lambda x, **options: pk.max_unpool2d(x, np.zeros(np.shape(x), np.int64), 2, **options),
    "roi_align": lambda x, **options: pk.roi_align(x, BOX, 2, **options),
    "roi_pool": lambda x, **options: pk.roi_pool(x, BOX, 2, **options),
    "block_reduce": lambda x, **options: pk.block_reduce(x, 2, **options),
    "window_reduce": lambda x, **options: pk.window_reduce(x, 2, **options),
    "pyramid": lambda x, **options: pk.pyramid(x, 2, **options)[1],
}
image_calls = pytest.mark.parametrize("name", IMAGE_CALLS)


@image_calls
@pytest.mark.parametrize("x", [PHOTO, PHOTO[None], PHOTO[..., :1]], ids=["HWC", "NHWC", "grey"])
def test_a_colour_image_is_not_taken_for_planes(device, name, x):
    with pytest.raises(ValueError, match=r"24x32 cells with their \d channel.* planes of 32x\d.*layout.*HWC"):
        IMAGE_CALLS[name](x, device=device)


def test_nor_are_stereo_sound_and_coloured_volumes():
    with pytest.raises(ValueError, match="layout='LC'"):
        pk.avg_pool1d(np.ones((1000, 2)), 2)
    with pytest.raises(ValueError, match="layout='DHWC'"):
        pk.max_pool3d(np.ones((8, 8, 8, 3)), 2)


def test_what_cannot_be_a_colour_image_needs_no_layout():
    assert pk.max_pool2d(np.ones((8, 64, 4, 4)), 2, device="reference").shape == (8, 64, 2, 2)
    assert pk.max_pool2d(PHOTO[:, :, 0][:, :3], 2, device="reference").shape == (12, 1)
    assert pk.block_reduce(PHOTO, (2, 2, 1), device="reference").shape == (12, 16, 3)
    assert pk.block_reduce(PHOTO, 2, layout="CHW", device="reference").shape == (24, 16, 2)


@pytest.mark.heavy
@image_calls
def test_tensors_keep_pytorchs_order(name):
    tensor, function = needs.module("torch").from_numpy(PHOTO), IMAGE_CALLS[name]
    assert_array_equal(
        function(tensor, device="reference"), function(PHOTO, layout="CHW", device="reference")
    )


def test_dask_judges_the_whole_array_and_not_its_chunks():
    da = needs.module("dask.array")
    with pytest.raises(ValueError, match="layout"):
        pk.sobel(da.from_array(PHOTO, 8))
    planes = np.random.default_rng(0).integers(0, 256, (9, 9, 10), np.uint8)
    for name in ("sobel", "block_reduce"):
        lazy = IMAGE_CALLS[name](da.from_array(planes, (9, 9, 8)), device="reference")
        assert_array_equal(lazy.compute(), IMAGE_CALLS[name](planes, device="reference"))


@image_calls
def test_tflite_has_its_channels_last(name):
    x, options = PHOTO[None, :12, :12].repeat(3, -1), {"convention": "tflite", "device": "reference"}
    assert_array_equal(IMAGE_CALLS[name](x, **options), IMAGE_CALLS[name](x, layout="NHWC", **options))


def test_onnx_does_not_count_padding(device):
    nines = np.full((3, 3), 9, np.float32)
    assert_array_equal(pk.avg_pool2d(nines, 3, 1, 1, convention="onnx", device=device), 9)


def test_onnx_rounds_as_its_quantised_graph(device):
    x, options = np.uint8([[11, 12], [11, 12]]), {"quant": pk.Quantization(0.0625, 11), "device": device}
    assert pk.avg_pool2d(x, 2, convention="onnx", **options) == 11
    assert pk.avg_pool2d(x, 2, convention=pk.Convention(ties="even_stored"), **options) == 12


@pytest.mark.parametrize("padding", ["same", "same_lower"])
def test_same_padding_keeps_a_flat_field_flat(device, padding):
    flat = np.full((9, 9), 200, np.uint8)
    assert_array_equal(pk.avg_pool2d(flat, 5, 1, padding, device=device), 200)
    assert not pk.PoolingInfo("avg", 5, 1, padding, rank=3).count_include_pad
    assert pk.avg_pool2d(flat, 5, 1, padding, count_include_pad=True, device="reference")[0, 0] == 72


def test_small_labels_keep_their_area_in_a_pyramid_of_modes(device):
    """If ties went to the lowest value, the background would leave them 92%, 74% and 36%."""
    rng = np.random.default_rng(0)
    labels = np.zeros((600, 600), np.uint16)
    distances = np.hypot(*np.mgrid[-9:10, -9:10])
    for number in range(400):
        top, left = 30 * np.array(divmod(number, 20)) + rng.integers(0, 11, 2)
        labels[top : top + 19, left : left + 19] = (number + 1) * (distances <= rng.integers(4, 10))
    levels = pk.pyramid(np.asfortranarray(labels), 3, op="mode", device=device)
    kept = [(level > 0).mean() / (labels > 0).mean() for level in levels]
    assert np.greater(kept, [0.98, 0.92, 0.7]).all()


def test_a_convention_keeps_its_flags_through_a_pickle():
    rules = pk.Convention("mean", "item", "disjoint", "away", count_include_pad=False, channels_last=True)
    assert pickle.loads(pickle.dumps(rules)) == rules


def test_a_fixed_divisor_divides_the_true_sum():
    x = np.float32(np.arange(25) < 15).reshape(5, 5)
    assert call(Sliding("avg", 5, divisor=1), (x,), "reference") == 15
    assert call(Sliding("avg", 3, 4, 1, divisor=-2), (x,), "reference").tolist() == [[-2, -2], [0, 0]]


def test_tuples_of_one_entry_describe_a_line(device):
    x, info = np.arange(12, dtype=np.float32).reshape(1, 1, 12), pk.PoolingInfo("avg", (4,), (2,), (1, 2))
    kernel = pk.Pool2dKernel.configure(pk.TensorInfo(x.shape, x.dtype, "NCL"), None, info, device=device)
    kernel.run(x, y := np.empty(kernel.dst.shape, x.dtype))
    assert y.ravel().tolist() == [0.75, 2.5, 4.5, 6.5, 8.5, 7.5]


def test_a_masked_bfloat16_array(device):
    x = np.ma.array(np.array([1, 99, 3, 3], ml_dtypes.bfloat16), mask=[False, True, True, True])
    result = pk.block_reduce(x, 2, device=device)
    assert result.dtype == x.dtype and result.mask.tolist() == [False, True] and result.data[0] == 1


@image_calls
def test_a_pillow_image_has_its_channels_last(name):
    picture, function = needs.module("PIL.Image").fromarray(PHOTO), IMAGE_CALLS[name]
    assert_array_equal(
        function(picture, device="reference"), function(PHOTO, layout="HWC", device="reference")
    )


def test_the_numbers_of_a_palette_are_not_taken_for_brightness():
    with pytest.raises(TypeError, match=r"palette; pass x.convert\('RGB'\)"):
        pk.block_reduce(needs.module("PIL.Image").fromarray(PHOTO).convert("P"), 2)


def test_what_numpy_takes_for_an_array(device):
    series = needs.module("pandas").Series([1, 3, 5, 9], dtype="float32")
    assert pk.avg_pool1d(series, 2, device=device).tolist() == [2, 7]
    assert pk.block_reduce([[1, 3, 5, 9]], 2, "max", device=device).tolist() == [[3, 9]]
    assert pk.pyramid(series, 2, device=device)[1].tolist() == [4.5]
    with pytest.raises(TypeError, match="out"):  # The result would go to a copy, and be lost.
        pk.avg_pool1d(series, 2, out=series[:2])


def test_the_error_for_a_masked_array_names_a_function_that_skips_holes():
    with pytest.raises(TypeError, match="block_reduce") as raised:
        pk.avg_pool2d(np.ma.masked_less(np.float32([[1, -1]]), 0), 1)
    assert "fill" not in str(raised.value)
