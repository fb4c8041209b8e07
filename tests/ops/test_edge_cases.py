"""Small inputs that other libraries get wrong. A list is an image of one row."""

import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal

import poolkit as pk

RAMP = np.arange(16, dtype=np.float32).reshape(1, 1, 4, 4)


def row(values, dtype=np.float32):
    return np.array([values], dtype)


def both_layouts(function, values, *args, channels=5, **options):
    """The result for a row that is repeated in every channel, which must not depend on either."""
    x = np.tile(values, (channels, 1, 1))
    planar = function(x, *args, layout="CHW", **options)
    interleaved = function(np.ascontiguousarray(x.transpose(1, 2, 0)), *args, layout="HWC", **options)
    assert_array_equal(planar, interleaved.transpose(2, 0, 1))
    assert_array_equal(planar, np.broadcast_to(planar[0], planar.shape))
    return planar[0, 0]


def test_ceil_mode_drops_a_window_that_starts_past_the_input(device):
    x = row([3, 1, 4, 1, 5])
    assert pk.max_pool2d(x, (1, 2), padding=(0, 1), ceil_mode=True, device=device).tolist() == [[3, 4, 5]]


def test_ceil_overhang_is_not_counted(device):
    result = both_layouts(pk.avg_pool2d, row([2, 4, 9]), (1, 2), ceil_mode=True, device=device)
    assert result.tolist() == [3, 9]


def test_same_padding_is_never_negative(device):
    assert pk.max_pool2d(row(range(1, 9)), 1, (1, 4), "same", device=device).tolist() == [[1, 5]]


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8"])
def test_padding_never_wins(device, dtype):
    x, options = row([-7, -3, -5], dtype), {"padding": "same", "device": device}
    assert both_layouts(pk.max_pool2d, x, (1, 2), **options).tolist() == [-3, -5]
    assert both_layouts(pk.avg_pool2d, x, (1, 2), count_include_pad=False, **options).tolist() == [-5, -5]


def test_window_too_large(device):
    with pytest.raises(ValueError, match=r"kernel_size=\(1, 3\) does not fit"):
        pk.max_pool2d(row([2, 7]), (1, 3), (1, 2), device=device)


@pytest.mark.parametrize("channels", [1, 3, 8, 17])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_nan_and_infinity(device, dtype, channels):
    x = row([nan, 2, 2, nan, nan, nan, -inf, -inf], dtype)
    result = both_layouts(pk.max_pool2d, x, (1, 2), channels=channels, device=device)
    assert_array_equal(result, [nan, nan, nan, -inf])
    assert pk.max_pool2d(x, (1, 2), return_indices=True, device=device)[1].tolist() == [[0, 3, 4, 6]]


@pytest.mark.parametrize(
    ("convention", "l2"), [("torch", 5), ("onnx", 5), ("acl", 3.5355), ("tflite", 3.5355)]
)
def test_l2(device, convention, l2):
    assert_allclose(pk.l2_pool2d(row([3, 4]), (1, 2), convention=convention, device=device), [[l2]], 1e-5)


def test_sums_are_wider_than_their_terms(device):
    assert pk.l2_pool2d(row([300, 400], "float16"), (1, 2), device=device).item() == 500
    assert pk.adaptive_avg_pool2d(np.ones((80, 80), "float16"), 1, device=device).item() == 1
    assert pk.avg_pool2d(np.full((20, 20), 250, "uint8"), 20, device=device).item() == 250


@pytest.mark.parametrize(
    ("dtype", "zero", "convention", "means"),
    [
        ("int8", 0, "torch", [0, 2, 2, 0, -2, -2]),
        ("int8", 0, "tflite", [1, 2, 3, -1, -2, -3]),
        ("uint8", 11, "torch", [0, 2, 2, 0, -2, -2]),
        ("uint8", 11, "onnx", [0, 2, 2, 0, -2, -2]),
        ("uint8", 11, pk.Convention(ties="even_stored"), [1, 1, 3, -1, -1, -3]),
        ("uint8", 11, "tflite", [1, 2, 3, 0, -1, -2]),
        ("uint8", 11, "acl", [1, 2, 3, -1, -2, -3]),
    ],
)
def test_ties(device, dtype, zero, convention, means):
    x = row(np.array([0, 1, 1, 2, 2, 3, 0, -1, -1, -2, -2, -3]) + zero, dtype)
    options = {"quant": pk.Quantization(0.5, zero), "convention": convention, "device": device}
    assert (
        both_layouts(pk.avg_pool2d, x, (1, 2), channels=16, **options).astype(int) - zero
    ).tolist() == means


def test_quantised_padding_is_real_zero(device):
    options = {"padding": (0, 1), "quant": pk.Quantization(1, 20), "device": device}
    assert both_layouts(pk.avg_pool2d, row([28, 28], "uint8"), (1, 2), **options).tolist() == [24, 24]


@pytest.mark.heavy
def test_past_2_to_the_31_elements(compiled):
    x = np.zeros((46342, 46342), np.uint8)
    x[-1, -1] = 7
    y = pk.max_pool2d(x, 2, device=compiled)
    assert y[-1, -1] == 7 and np.count_nonzero(y) == 1


@pytest.mark.parametrize(("convention", "indices"), [("torch", [1, 0]), ("onnx", [1, 2])])
def test_index_spaces(device, convention, indices):
    x = np.array([[[1, 2]], [[4, 3]]], np.float32)
    found = pk.max_pool2d(x, (1, 2), return_indices=True, convention=convention, device=device)[1]
    assert found.ravel().tolist() == indices


def test_unpooling_to_an_odd_size(device):
    x = np.zeros((3, 3), np.float32)
    x[1, 1] = 9
    pooled = pk.max_pool2d(x, 2, return_indices=True, device=device)
    assert_array_equal(pk.max_unpool2d(*pooled, 2, output_size=(3, 3), device=device), x)


def test_repeated_indices_overwrite(device):
    pooled = pk.max_pool2d(row([1, 9, 2]), (1, 2), 1, return_indices=True, device=device)
    assert pk.max_unpool2d(*pooled, (1, 2), 1, device=device).tolist() == [[0, 9, 0]]
    assert pk.max_unpool2d(row([4, 5]), pooled[1], (1, 2), 1, device=device).tolist() == [[0, 5, 0]]


@pytest.mark.parametrize("function", [pk.roi_pool, pk.roi_align])
@pytest.mark.parametrize(
    ("column", "value"), [(0, 1), (0, 1e8), (0, -1), (0, 0.5), (1, nan), (4, inf), (2, -inf)]
)
def test_bad_box(device, function, column, value):
    boxes = np.array([[0, 0, 0, 3, 3]] * 3, np.float32)
    boxes[1, column] = value
    with pytest.raises(ValueError, match=r"rois\[1\]"):
        function(RAMP, boxes, 2, device=device)
    if device != "reference":
        assert_array_equal(function(RAMP, boxes, 2, device=device, check=False)[1], 0)


@pytest.mark.parametrize("convention", ["torch", "acl"])
def test_odd_boxes(device, convention):
    boxes = [[0, 3, 3, 1, 1], [0, 2, 1, 2, 1], [0, 50, 50, 60, 60], [0, 0, 0, 1e9, 1e9]]
    pooled = pk.roi_pool(RAMP, boxes, 1, convention=convention, device=device)
    assert pooled.ravel().tolist() == [15, 6, 0, 15]
    assert pk.roi_align(RAMP, boxes, 1, device=device).ravel().tolist() == [15, 8.5, 0, 0]


def test_half_pixel(device):
    for aligned, expected in ((True, [[5, 6], [9, 10]]), (False, [[7.5, 8.5], [11.5, 12.5]])):
        result = pk.roi_align(RAMP, [[0, 1, 1, 3, 3]], 2, sampling_ratio=1, aligned=aligned, device=device)
        assert result[0, 0].tolist() == expected


def test_integer_range(device):
    assert pk.magnitude(row([65536], "int32"), row([0], "int32"), device=device).item() == 65536
    lowest = row([-32768], "int16")
    assert pk.magnitude(lowest, lowest, norm="l1", device=device).item() == 32767


def test_float_range(device):
    assert_allclose(
        pk.magnitude(row([3e20, 3e-25]), row([4e20, 4e-25]), device=device), [[5e20, 5e-25]], 3e-7
    )


def test_full_turn(device):
    assert 6.28 < pk.phase(row([1]), row([-1e-9]), device=device).item() < 2 * np.pi
    assert pk.phase(row([7], "int16"), row([7], "int16"), signed=False, device=device).item() == 45


def test_true_may_be_any_byte_but_zero(device):
    x = np.uint8([[255, 255, 0, 2], [255, 255, 128, 0]]).view(bool)
    assert pk.block_reduce(x, 2, "sum", device=device).tolist() == [[4, 2]]
    assert pk.avg_pool2d(x, (1, 2), device=device).view(np.uint8).tolist() == [[1, 0], [1, 0]]
    values, indices = pk.max_pool2d(x, 2, return_indices=True, device=device)
    assert (values.view(np.uint8).tolist(), indices.tolist()) == ([[1, 1]], [[0, 3]])
