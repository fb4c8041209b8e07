"""Float magnitudes and phases to the last places, and gradients of wide and of signed images."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import poolkit as pk
from poolkit.core import selection
from support import cases, guards, needs

BORDERS = ["reflect", "symmetric", "replicate", "wrap", "constant"]


def awkward_pairs(dtype):
    """Every pair of special values, and then pairs of every size, at any angle and at tiny ones."""
    limits, rng = np.finfo(dtype), np.random.default_rng(0)
    sizes = [0, limits.smallest_subnormal, limits.tiny, 1e-9, 1, 3, limits.max, np.inf, np.nan]
    special = np.array([*itertools.product([*sizes, *np.negative(sizes)], repeat=2)]).T
    exponents = rng.integers(limits.minexp - limits.nmant, limits.maxexp, 20_000) - rng.choice(
        [0, 0, 0, 1, 2, 20], (2, 20_000)
    )
    return np.hstack([special, np.ldexp(rng.uniform(-1, 1, exponents.shape), exponents)]).astype(dtype)


def check_floats(dtype, device):
    gx, gy = awkward_pairs(dtype)
    for signed in (True, False):
        found, wanted = (pk.magnitude_phase(gx, gy, signed=signed, device=d) for d in (device, "reference"))
        for result, truth in zip(found, wanted, strict=True):
            finite = np.isfinite(truth)
            assert_array_equal(result[~finite], truth[~finite])
            np.testing.assert_array_max_ulp(result[finite], truth[finite], 6 if dtype == "float64" else 3)
        assert not np.signbit(found[1][found[1] == 0]).any()


def test_floats_are_within_a_few_places(compiled):
    for dtype in ("float16", "float32", "float64")[: 2 + (compiled == "cpu")]:
        check_floats(dtype, compiled)


@pytest.mark.parametrize("border", BORDERS)
@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int16", "float32", "float64"])
@pytest.mark.parametrize("schedule", ["direct", pytest.param("buffered", marks=pytest.mark.heavy)])
def test_wide_images_have_the_references_bytes(schedule, dtype, border):
    """These are filtered in one strip or several."""
    rng = np.random.default_rng(0)
    for layout, shape, operator in (("HWC", (3, 1100, 3), "sobel"), ("CHW", (2, 1, 131), "scharr")):
        x = cases.values(rng, shape, dtype, special=False)
        case = cases.Case("sobel", [x], (), {"layout": layout, "border": border, "operator": operator}, None)
        expected = case("reference")
        with selection.observed(force=schedule) as choices:
            results = guards.run(case, expected, layout == "CHW")
        assert [choice.schedule for choice in choices] == [schedule]
        for result, wanted in zip(results, expected, strict=True):
            cases.assert_same(result, wanted, None, str(case))


def test_parts_of_a_wide_image_add_up():
    x = np.random.default_rng(0).integers(0, 256, (4, 400), np.uint8)
    info = pk.GradientInfo(outputs="components")
    kernel = pk.GradientKernel.configure(pk.TensorInfo(x.shape, x.dtype), None, None, info)
    outputs = np.zeros((2, *x.shape), np.int16)
    for columns in ((0, 1), (1, 130), (130, 270), (270, 400)):
        kernel.run(x, *outputs, window=pk.Window(((0, 4), columns)))
    assert_array_equal(outputs, pk.sobel(x, device="reference"))


def test_a_step_across_all_of_int16(device):
    step = np.repeat(np.array([[32767] * 8 + [-32768] * 8], np.int16), 8, axis=0)
    gx, _ = pk.sobel(step, size=7, device=device)
    assert (gx.dtype, gx.min()) == (np.int32, -640 * 65535)
    magnitude, phase = pk.gradient(step, size=7, device=device)
    assert (magnitude.max(), phase.max()) == (640 * 65535, 128)


@pytest.mark.parametrize(("convention", "leftwards"), [("torch", 0), ("acl", 180)])
def test_an_unsigned_angle_stays_under_180_except_for_acl(device, convention, leftwards):
    options = {"signed": False, "convention": convention, "device": device}
    bright_to_dark = np.uint8([[200, 200, 0, 0]] * 3)
    assert pk.gradient(bright_to_dark, **options)[1][1].tolist() == [0, leftwards, leftwards, 0]
    gx, gy = np.int32([[-9000, -9000, -9000, 9000, 9000], [0, 1, -1, 0, -1]])
    assert pk.phase(gx, gy, **options).tolist() == [leftwards, 179, 0, 0, 179]


@pytest.mark.heavy
@pytest.mark.parametrize("size", [3, 5, 7])
@pytest.mark.parametrize("dtype", ["int16", "float64"])
def test_signed_and_double_images_equal_opencvs(dtype, size):
    cv2, x = needs.module("cv2"), cases.values(np.random.default_rng(1), (23, 137), dtype, special=False)
    for result, order in zip(pk.sobel(x, size=size), ((1, 0), (0, 1)), strict=True):
        assert_allclose(result, cv2.Sobel(x, cv2.CV_64F, *order, ksize=size), rtol=0, atol=1e-11)


@pytest.mark.heavy
def test_floats_at_each_width(level):
    script = f"""
    import runpy
    for dtype in ("float16", "float32", "float64"):
        runpy.run_path({__file__!r})["check_floats"](dtype, "cpu")
    """
    needs.python(script, POOLKIT_CPU=level)
