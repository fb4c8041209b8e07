"""Gradients and block reduction: their edge cases, masked arrays, and their peers."""

import numpy as np
import pytest
from numpy import nan
from numpy.testing import assert_allclose, assert_array_equal

import poolkit as pk
from support import cases, guards, needs

FILTERS = [("sobel", 3), ("sobel", 5), ("sobel", 7), ("scharr", 3)]


def test_a_step_never_overflows(device):
    step = np.repeat(np.array([[0] * 8 + [1] * 8]), 8, axis=0)
    assert pk.gradient((step * 255).astype(np.uint8), size=7, device=device)[0].max() == 163200
    assert pk.gradient((step * 65535).astype(np.uint16), size=7, device=device)[0].max() == 640 * 65535


def test_a_short_last_block(device):
    assert pk.block_reduce(np.full((1, 5), 10, np.uint8), 2, device=device).tolist() == [[10, 10, 10]]
    assert pk.block_reduce(np.full((1, 3), -5, np.int16), 2, "max", device=device).tolist() == [[-5, -5]]
    assert pk.block_reduce(np.ones((2, 5), bool), 2, "sum", edge="trim", device=device).tolist() == [[4, 4]]


@pytest.mark.parametrize("seed", range(24))
def test_short_last_blocks_of_a_large_image(seed):
    rng = np.random.default_rng(seed)
    block, dtype = cases.pick(rng, [2, 3, 4, (1, 8)]), cases.pick(rng, cases.POOLED)
    sides = [int(rng.integers(100, 130)) * n + int(rng.integers(n)) for n in np.broadcast_to(block, 2)]
    sides[1] *= cases.pick(rng, [1, 1, 9])
    layout, shape = ("CHW", [2, *sides]) if seed % 3 else ("HWC", [*sides, 3])
    x, op = cases.values(rng, shape, dtype), ["mean", "max", "mean", "sum"][seed % 4]
    options = {"layout": layout, "nodata": cases.pick(rng, [None, None, 0])}
    scale = {"mean": 1.0, "sum": 16}.get(op) if dtype in cases.FLOATS else None
    case = cases.Case("block_reduce", [x], (block, op), options, scale)
    expected = case("reference")
    cases.assert_same(*guards.run(case, expected, seed % 2), *expected, scale, str(case))


@pytest.mark.parametrize(("op", "indexed"), [("avg", False), ("max", False), ("max", True)])
def test_parts_along_a_short_last_block(op, indexed):
    x = np.random.default_rng(0).standard_normal((301, 422), np.float32)
    info = pk.PoolingInfo(op, 3, ceil_mode=True, return_indices=indexed)
    kernel = pk.Pool2dKernel.configure(pk.TensorInfo(x.shape, x.dtype), None, info)
    entire, pieced = ([np.zeros((101, 141), t) for t in ("float32", "int64")[: 1 + indexed]] for _ in "ab")
    kernel.run(x, *entire)
    for rows in ((0, 100), (100, 101)):
        for columns in ((0, 137), (137, 140), (140, 141)):
            kernel.run(x, *pieced, window=pk.Window((rows, columns)))
    assert all(map(np.array_equal, entire, pieced))
    wanted = getattr(pk, f"{op}_pool2d")(x, 3, ceil_mode=True, device="reference")
    assert_allclose(entire[0], wanted, atol=1e-6)


def test_no_data(device):
    x = np.array([[2, nan, 4, 8, 5]], np.float32)
    assert pk.block_reduce(x, 2, nodata=nan, device=device).tolist() == [[2, 6, 5]]
    assert_array_equal(pk.block_reduce(x, 2, "max", nodata=5, device=device), [[nan, 8, 5]])
    x = np.array([[0, 9, 9, 9, 255, 9]], np.uint8)
    for op in ("mean", "max", "min", "sum"):
        assert pk.block_reduce(x, 2, op, nodata=9, device=device).tolist() == [[0, 9, 255]]


@pytest.mark.parametrize(
    ("nodata", "dtype"), [(-9999, "uint8"), (0.5, "int16"), (1e40, "float32"), (10**400, "int32")]
)
def test_no_data_that_the_type_cannot_hold(nodata, dtype):
    with pytest.raises(ValueError, match=f"that {dtype} can hold"):
        pk.block_reduce(np.ones((2, 2), dtype), 2, nodata=nodata)


@pytest.mark.parametrize("op", ["mean", "max", "min", "sum"])
@pytest.mark.parametrize("dtype", ["float32", "uint8", "int16"])
def test_masked_arrays_keep_their_meaning(op, dtype):
    rng = np.random.default_rng(0)
    x = np.ma.array(cases.values(rng, (12, 30), dtype, special=False), mask=rng.random((12, 30)) < 0.8)
    wanted = getattr(x.reshape(6, 2, 10, 3), op)(axis=(1, 3))
    result = pk.block_reduce(x, (2, 3), op)
    assert result.mask.any() and np.array_equal(result.mask, wanted.mask)
    assert_allclose(
        result.compressed(), wanted.compressed() if dtype == "float32" else wanted.compressed().round(), 1e-5
    )
    assert op == "sum" or result.dtype == dtype


def test_every_gradient_of_a_3x3_sobel_on_bytes():
    """Such small gradients take a shorter way to their magnitude."""
    x, y = np.meshgrid(np.arange(1025.0, dtype=np.float32), np.arange(1025.0, dtype=np.float32))
    assert_array_equal(np.rint(np.sqrt(x * x + y * y)), np.rint(np.hypot(x, y, dtype=np.float64)))
    image = np.random.default_rng(0).choice(np.array([0, 1, 128, 254, 255], np.uint8), (500, 500))
    assert_array_equal(pk.gradient(image), pk.magnitude_phase(*pk.sobel(image), device="reference"))


@pytest.mark.parametrize(("operator", "size"), FILTERS)
@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_enough_gradients_to_meet_close_calls(compiled, dtype, operator, size):
    """About one in a thousand lies close to a step of the phase, or to a half in its length."""
    rng, top = np.random.default_rng(size), np.iinfo(dtype).max
    image = (rng.integers(0, 2, (200, 300)) * (top - 99) + rng.integers(0, 100, (200, 300))).astype(dtype)
    image[:20] = 7
    for signed in (True, False):
        options = {"operator": operator, "size": size, "signed": signed}
        wanted = pk.gradient(image, device="reference", **options)
        assert_array_equal(pk.gradient(image, device=compiled, **options), wanted)


def test_parts_of_a_gradient_add_up(device):
    x = np.random.default_rng(0).integers(0, 256, (9, 16, 3), np.uint8)
    kernel = pk.GradientKernel.configure(
        pk.TensorInfo(x.shape, x.dtype, "HWC"), None, None, pk.GradientInfo(size=5), device=device
    )
    outputs = np.zeros(x.shape, np.int16), np.zeros(x.shape, np.uint8)
    for half in kernel.window.split(2, 1):
        for window in half.split(2, 0)[:1] + half.split(2, 0)[1].split(2, 2):
            kernel.run(x, *outputs, window=window)
    assert_array_equal(outputs, pk.gradient(x, size=5, layout="HWC", device="reference"))


@pytest.mark.heavy
@pytest.mark.parametrize("border", ["reflect", "replicate", "constant"])
@pytest.mark.parametrize(("operator", "size"), FILTERS)
@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
def test_sobel_equals_opencvs(dtype, operator, size, border):
    cv2 = needs.module("cv2")
    kind = getattr(cv2, f"BORDER_{border.upper()}{'_101' * (border == 'reflect')}")
    for shape in ((23, 37, 3), (2, 3, 3), (1, 9, 3)):
        x = cases.values(np.random.default_rng(size), shape, dtype, special=False)
        ours = pk.sobel(x, operator=operator, size=size, border=border, layout="HWC")
        for result, order in zip(ours, ((1, 0), (0, 1)), strict=True):
            theirs = cv2.Sobel(
                x.astype(float),
                cv2.CV_64F,
                *order,
                ksize=size if operator == "sobel" else -1,
                borderType=kind,
            )
            assert_allclose(result, theirs, rtol=0, atol=5e-4 * (dtype == "float32"))


@pytest.mark.parametrize("op", ["mean", "max", "min", "sum"])
def test_blocks_equal_scikit_images(op):
    measure, x = needs.module("skimage.measure"), np.random.default_rng(0).standard_normal((30, 41))
    x[x > 1.5] = nan
    wanted = measure.block_reduce(x, (4, 6), getattr(np, f"nan{op}"), cval=nan)
    assert_allclose(pk.block_reduce(x, (4, 6), op, nodata=nan), wanted)
