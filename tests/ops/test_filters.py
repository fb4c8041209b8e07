"""Sliding statistics: what they promise, and other libraries' answers."""

import statistics
from fractions import Fraction

import numpy as np
import pytest
from numpy import inf, nan
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal

import poolkit as pk
from support import cases, needs

OPS = ["mean", "sum", "min", "max", "count", "var", "std", "median", "mode"]
SCIPY_MODES = {
    "reflect": "mirror",
    "symmetric": "reflect",
    "replicate": "nearest",
    "wrap": "wrap",
    "constant": "constant",
}


@pytest.fixture(params=["reference", "cpu", "cuda"])
def device(request):
    """OpenCL has CUDA's kernels, and is slow to compile them. The drawn cases cover it."""
    return needs.backend(request.param)


def floats(device):
    return ["float32", "float64"][: 1 if device == "cuda" else 2]


def test_a_rolling_deviation_ends_in_exact_zeros(device):
    for dtype in (*floats(device), "int32"):
        x = np.array([1e9, 0, 0, 0], dtype)
        result = pk.window_reduce(x, 2, "std", align="end", dtype="float32", device=device)
        assert result.tolist() == [0, 5e8, 0, 0]


@pytest.mark.parametrize("wild", [3e38, inf, nan])
@pytest.mark.parametrize("op", ["mean", "max", "std", "median"])
@pytest.mark.parametrize(("shape", "side"), [((3000,), 301), ((90, 140), 21)])
def test_a_wild_cell_affects_only_the_windows_that_hold_it(device, shape, side, op, wild):
    x = np.random.default_rng(0).random(shape, np.float32)
    tame = pk.window_reduce(x, side, op, device=device)
    x[tuple(n // 3 for n in shape)] = wild
    result = pk.window_reduce(x, side, op, device=device)
    near = tuple(slice(n // 3 - side // 2, n // 3 + side // 2 + 1) for n in shape)
    assert np.isfinite(result[near]).all() == (wild == 3e38 or (wild, op) == (inf, "median"))
    result[near] = tame[near]
    assert_allclose(result, tame, 1e-6)


@pytest.mark.parametrize("side", [3, 100, 1001])
def test_a_variance_does_not_cancel(device, side):
    """The cells differ in their last few bits."""
    steps = np.random.default_rng(0).integers(0, 4, 2500)
    steps[1200:2300] = 3
    wanted = sliding_window_view(steps, side).var(-1)
    means = {"float32": 2**24 - 4, "float64": 2**53 - 4, "uint16": 65532, "int64": 2**63 - 4}
    for dtype in (*floats(device), "uint16", "int64"):
        x = (steps + means[dtype]).astype(dtype)
        result = pk.window_reduce(x, side, "var", align="end", dtype="float32", device=device)
        assert_allclose(result[side - 1 :], wanted, 2e-6, err_msg=dtype)
        blocks = pk.block_reduce(x, side, "var", edge="trim", dtype="float32", device=device)
        assert_allclose(blocks, wanted[::side], 2e-6, err_msg=dtype)


def test_squares_past_the_range_of_the_type():
    assert_allclose(pk.window_reduce(np.float32([3e38, -3e38, 1e-30, -1e-30]), 2, "std")[1::2], [3e38, 1e-30])
    assert pk.window_reduce(np.array([1e200, -1e200, 1e200]), 3, "var").tolist() == [inf] * 3


def test_wide_integers_are_exact(device):
    top = np.iinfo(np.int64).max
    x = np.random.default_rng(0).choice(np.array([-top - 1, -top, 5, top - 2, top - 1, top]), 200)
    windows = sliding_window_view(x, 70).tolist()
    for op, exact in {"mean": statistics.mean, "median": statistics.median}.items():
        result = pk.window_reduce(x, 70, op, align="end", device=device)[69:]
        assert result.tolist() == [round(exact(map(Fraction, cells))) for cells in windows]
    with pytest.raises(ValueError, match="does not fit int64"):
        pk.window_reduce(x, 3, "sum", device=device)


def test_a_flat_field_stays_flat(device):
    assert_array_equal(pk.window_reduce(np.full((30, 40), 200, np.uint8), 9, device=device), 200)


def test_too_few_cells_are_missing(device):
    x = np.float32([1, 2, nan, 4, 5, 6])
    rolled = pk.window_reduce(x, 3, "max", align="end", nodata=nan, min_count=3, device=device)
    assert_array_equal(rolled, [nan] * 5 + [6])
    assert_array_equal(pk.window_reduce(x[3:], 3, min_count=3, device=device), [nan, 5, nan])
    assert_array_equal(pk.window_reduce(x[3:], 2, "var", ddof=1, device=device), [nan, 0.5, 0.5])
    assert_array_equal(pk.block_reduce(x[3:], 2, min_count=2, device=device), [4.5, nan])
    whole = np.int16([1, 3, -9, 5])
    assert pk.window_reduce(whole, 2, nodata=-9, min_count=2, device=device).tolist() == [-9, 2, -9, -9]
    assert pk.window_reduce(whole, 3, "max", min_count=2, device=device).tolist() == [3, 3, 5, 5]
    with pytest.raises(ValueError, match="int16 cannot show; pass a float dtype"):
        pk.window_reduce(whole, 3, min_count=3, device=device)


@pytest.mark.parametrize(
    ("op", "size", "border", "min_count"),
    [(op, *((3, None, 1), (9, "constant", 30))[number % 2]) for number, op in enumerate([*OPS, "median"])],
)
def test_masked_cells_are_skipped_as_no_data_is(device, op, size, border, min_count):
    rng = np.random.default_rng(0)
    x = np.ma.array(rng.integers(1, 6, (20, 90)).astype(np.float32), mask=rng.random((20, 90)) < 0.7)
    options = {"border": border, "min_count": min_count}
    result = pk.window_reduce(x, size, op, device=device, **options)
    wanted = pk.window_reduce(x.filled(nan), size, op, nodata=nan, device="reference", **options)
    assert_array_equal(result.mask, np.isnan(wanted))
    assert_allclose(result.compressed(), wanted[~result.mask], 2e-6)


@pytest.mark.parametrize("border", [None, "symmetric", "wrap", "constant"])
def test_a_quantised_mean(device, border):
    x, quant = np.random.default_rng(0).integers(0, 256, (9, 11), np.uint8), pk.Quantization(0.5, 100)
    result = pk.window_reduce(x, 3, border=border, layout="HW", quant=quant, device=device)
    assert_array_equal(
        result, np.rint(pk.window_reduce(x - 100.0, 3, border=border, device="reference")) + 100
    )


@pytest.mark.parametrize(
    ("shape", "size", "options", "message"),
    [
        ((4, 4, 4, 4), (2, 2, 2, 2), {}, "at most 3 axes"),
        ((4,), 2**24 + 1, {}, "sides of at most 2"),
        ((4, 4), 2**16, {}, r"under 2\*\*31 cells"),
        ((4, 4), 1025, {"op": "median"}, r"at most 2\*\*20 cells"),
        ((4, 4), 301, {"border": "wrap"}, "too large for border='wrap'"),
        ((4, 4), 3, {"min_count": 10}, "need 10 cells"),
        ((4, 4), 1, {"op": "var", "ddof": 1}, "need 2 cells"),
        ((4, 4), 3, {"border": "mirror"}, "symmetric"),
        ((4, 4), 3, {"align": "start"}, "center"),
        ((0, 4), 3, {}, "cannot be empty"),
    ],
)
def test_refusals(shape, size, options, message):
    with pytest.raises(ValueError, match=message):
        pk.window_reduce(np.ones(shape), size, **options)


def test_a_window_may_be_far_longer_than_its_array(device):
    assert pk.window_reduce(np.float32([1, 2, 3]), 2**24, "sum", align="end", device=device).tolist() == [
        1,
        3,
        6,
    ]


def drawn(seed, ranks, dtypes):
    rng = np.random.default_rng(seed)
    rank = cases.pick(rng, ranks)
    longest, widest = {1: (3000, 400), 2: (90, 24), 3: (20, 8)}[rank]
    size = tuple(rng.integers(1, widest, rank).tolist())
    shape = [rng.integers(side + 1, longest) for side in size]
    return rng, rng.uniform(0, 250, shape).astype(cases.pick(rng, dtypes)), size


@pytest.mark.heavy
@pytest.mark.parametrize("seed", range(16))
def test_agrees_with_scipy(seed):
    ndimage = needs.module("scipy.ndimage")
    _, x, size = drawn(seed, [1, 2, 2, 3], ["uint8", "int16", "float32", "float64"])
    border = [*SCIPY_MODES][seed % len(SCIPY_MODES)]
    mode, real = SCIPY_MODES[border], x.astype(np.float64)

    def ours(op, size=size, **options):
        return pk.window_reduce(x, size, op, border=border, **options)

    assert_array_equal(ours("max"), ndimage.maximum_filter(x, size, mode=mode))
    assert_array_equal(ours("min"), ndimage.minimum_filter(x, size, mode=mode))
    odd = tuple(side | 1 for side in size)  # Of an even count, SciPy takes the upper middle.
    assert_array_equal(ours("median", odd), ndimage.median_filter(x, odd, mode=mode))
    assert_allclose(ours("mean", dtype="float64"), ndimage.uniform_filter(real, size, mode=mode), 1e-9)
    assert_allclose(ours("std", dtype="float64"), ndimage.generic_filter(real, np.std, size, mode=mode), 1e-9)


@pytest.mark.heavy
@pytest.mark.parametrize("seed", range(12))
def test_agrees_with_bottleneck(seed):
    bottleneck = needs.module("bottleneck")
    rng, x, (side,) = drawn(seed, [1], ["float32", "float64"])
    x[rng.random(x.shape) < cases.pick(rng, [0, 0.05, 0.5])] = nan
    min_count = int(rng.integers(side // 2, side + 1)) or 1
    for op in ("mean", "sum", "min", "max", "var", "std", "median"):
        options = {"min_count": min_count} | ({"ddof": int(min_count > 1)} if op in ("var", "std") else {})
        wanted = getattr(bottleneck, f"move_{op}")(x.astype(np.float64), side, **options)
        assert_allclose(pk.window_reduce(x, side, op, align="end", nodata=nan, **options), wanted, 1e-6)


def test_agrees_with_pandas():
    x = np.random.default_rng(0).random((50, 2))
    x[x < 0.1] = nan
    frame = needs.module("pandas").DataFrame(x)
    trailing = pk.window_reduce(frame[0], 4, align="end", nodata=nan, min_count=4)
    assert_allclose(trailing, frame[0].rolling(4).mean())
    centred = pk.window_reduce(frame, (4, 1), "std", nodata=nan, min_count=2, ddof=1)
    assert_allclose(centred, frame.rolling(4, min_periods=2, center=True).std())


@pytest.mark.heavy
@pytest.mark.parametrize("seed", range(12))
def test_agrees_with_opencv(seed):
    cv2 = needs.module("cv2")
    rng, plane, (height, width) = drawn(seed, [2], ["uint8", "uint8", "uint16", "float32"])
    x = np.dstack([np.roll(plane, 3 * channel) for channel in range(cases.pick(rng, [3, 4]))])
    borders = {
        "reflect": cv2.BORDER_REFLECT_101,
        "symmetric": cv2.BORDER_REFLECT,
        "constant": cv2.BORDER_CONSTANT,
    }
    border, size = cases.pick(rng, [*borders]), (height, width, 1)
    sums = cv2.boxFilter(x, cv2.CV_64F, (width, height), normalize=False, borderType=borders[border])
    assert_allclose(pk.window_reduce(x, size, "sum", border=border), sums, 1e-6)
    assert_array_equal(pk.window_reduce(x, size, "max"), cv2.dilate(x, np.ones((height, width), np.uint8)))
    side = max(height | 1, 3) if x.dtype == np.uint8 else cases.pick(rng, [3, 5])
    median = pk.window_reduce(x, side, "median", border="replicate", layout="HWC")
    assert_array_equal(median, cv2.medianBlur(x, side))
