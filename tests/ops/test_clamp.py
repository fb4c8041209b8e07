"""``clamp=``: real bounds on the results of pooling."""

import numpy as np
import pytest

import poolkit as pk
from support import cases


@pytest.fixture
def device():
    return "reference"


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_floats_keep_nan_and_the_sign_of_zero(device, dtype):
    x = np.array([[-np.inf, -1, -0.0, 0, 0.5, 6, 7, np.inf, np.nan]]).astype(dtype)
    wanted = pk.max_pool2d(np.array([[0, 0, -0.0, 0, 0.5, 6, 6, 6, np.nan]]).astype(dtype), 1)
    cases.assert_same(pk.max_pool2d(x, 1, clamp=(0, 6), device=device), wanted)


def test_bounds_are_in_the_outputs_real_units(device):
    x = np.array([[0, 100, 104, 112, 255]], np.uint8)
    scales = {"quant": pk.Quantization(0.5, 100), "out_quant": pk.Quantization(0.25, 10)}
    assert pk.avg_pool2d(x, 1, clamp=(0, 6), **scales, device=device).tolist() == [[10, 10, 18, 34, 34]]
    assert pk.avg_pool2d(x, 1, clamp=(101.5, 1e30), device=device).tolist() == [[102, 102, 104, 112, 255]]


def test_indices_stay_those_of_the_true_maximum(device):
    x = np.array([[7, 9, -3, -1]], np.float32)
    values, indices = pk.max_pool2d(x, (1, 2), clamp=(0, 6), return_indices=True, device=device)
    assert (values.tolist(), indices.tolist()) == ([[6, 0]], [[1, 3]])


@pytest.mark.parametrize(
    ("clamp", "error", "message"),
    [
        (6, TypeError, "clamp=6 must be a pair of numbers"),
        (("0", 6), TypeError, "must be a pair of numbers"),
        ((6, 0), ValueError, "must give the lower bound first"),
        ((0, np.nan), ValueError, "neither may be NaN"),
    ],
)
def test_errors(clamp, error, message):
    with pytest.raises(error, match=message):
        pk.max_pool2d(np.ones((2, 2), np.float32), 2, clamp=clamp)
