"""Block reduction and pyramids: their edge cases, masked arrays, and independent answers."""

import statistics
from fractions import Fraction

import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal

import poolkit as pk
from poolkit.api.prepare import prepare
from support import needs
from support.pyramids import OPS, assert_same_level, random_pyramid

EXACT = {
    "mean": lambda cells: round(Fraction(sum(cells), len(cells))),
    "max": max,
    "min": min,
    "mode": lambda cells: statistics.multimode(cells)[0],
    "median": lambda cells: round(statistics.median(map(Fraction, cells))),
}


@pytest.mark.parametrize("op", EXACT)
@pytest.mark.parametrize(
    "dtype", ["int64", *(pytest.param(t, marks=pytest.mark.heavy) for t in ("uint32", "uint64"))]
)
def test_wide_integers_are_exact(device, dtype, op):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    x = np.random.default_rng(0).choice(np.array([low, low + 1, 5, high - 2, high - 1, high], dtype), (40, 6))
    assert pk.block_reduce(x, (1, 6), op, device=device)[:, 0].tolist() == [*map(EXACT[op], x.tolist())]


def test_a_wide_no_data_value_is_not_rounded(device):
    x = np.array([2**64 - 1, 2**64 - 2], np.uint64)
    assert pk.block_reduce(x, 2, "max", nodata=2**64 - 1, device=device).tolist() == [2**64 - 2]


def test_modes_and_medians(device):
    x = np.array([[7, 3, 3, 7, 9, 1, 2, 9, 4, 4, 5]], np.uint8)
    assert pk.block_reduce(x, 4, "mode", device=device).tolist() == [[7, 9, 4]]
    assert pk.block_reduce(x, 4, "median", device=device).tolist() == [[5, 6, 4]]
    assert pk.block_reduce(x, 4, "median", dtype="float32", device=device).tolist() == [[5, 5.5, 4]]
    assert pk.block_reduce(x, 4, "mode", nodata=9, device=device).tolist() == [[7, 1, 4]]


def test_nan_and_zeros_in_modes_and_medians(device):
    x = np.array([[nan, -nan, 1], [-0.0, 0.0, -1], [3e38, 3e38, nan], [inf, 1, inf]], np.float32)
    assert_array_equal(
        pk.block_reduce(x, (1, 3), "mode", device=device)[:, 0], np.float32([nan, 0, 3e38, inf])
    )
    assert_array_equal(pk.block_reduce(x, (1, 3), "median", device=device)[:, 0], [nan, 0, nan, inf])
    skipped = pk.block_reduce(x, (1, 3), "median", nodata=nan, device=device)
    assert_array_equal(skipped[:, 0], np.float32([1, 0, 3e38, inf]))


@pytest.mark.parametrize("side", [2, 5, 15, 16, 40])
@pytest.mark.parametrize("dtype", ["uint8", "float32", "int64"])
def test_medians_and_modes_of_any_size(dtype, side):
    x = np.random.default_rng(side).integers(0, 200, (3 * side, 70 * side)).astype(dtype)
    cells = x.reshape(3, side, 70, side).swapaxes(1, 2).reshape(3, 70, -1)
    assert_array_equal(pk.block_reduce(x, side, "median", dtype="float64"), np.median(cells, -1))
    wanted = np.apply_along_axis(lambda block: statistics.multimode(block.tolist())[0], -1, cells)
    assert_array_equal(pk.block_reduce(x, side, "mode"), wanted)


@pytest.mark.parametrize("op", ["mean", "median"])
def test_a_valid_result_steps_off_the_no_data_value(device, op):
    x = np.array([[-3, 3, 5, 7, -3, 2, 0, 0]], np.int16)
    assert pk.block_reduce(x, 2, op, nodata=0, device=device).tolist() == [[1, 6, -1, 0]]
    floats = pk.block_reduce(np.float32([4, 6]), 2, op, nodata=5, device=device)
    assert floats == np.nextafter(np.float32(5), np.float32(6))


def test_a_pyramid_does_not_build_on_a_moved_value(device):
    levels = pk.pyramid(np.array([[-3, 3, 5, 7]], np.int16), 2, nodata=0, device=device)
    assert [level.tolist() for level in levels] == [[[1, 6]], [[3]]]


def test_any_axes(device):
    x = np.random.default_rng(0).integers(0, 999, (2, 4, 2, 6, 4, 10)).astype(np.uint16)
    wanted = x.reshape(1, 2, 2, 2, 2, 1, 2, 3, 4, 1, 5, 2).sum(axis=(1, 3, 5, 7, 9, 11))
    assert_array_equal(pk.block_reduce(x, (2, 2, 1, 3, 1, 2), "sum", device=device), wanted)
    assert pk.block_reduce(x[0], 2, device=device).shape == (4, 2, 6, 2, 5)
    assert pk.block_reduce(x[0], 2, layout="NCDHW", device=device).shape == (4, 2, 3, 2, 5)


def test_the_mean_of_bools_with_any_byte_for_true(device):
    x = np.array([255, 0, 2, 1], np.uint8).view(bool)
    assert pk.block_reduce(x, 4, dtype="float32", device=device).tolist() == [0.75]


def test_a_result_keeps_the_memory_order():
    x = np.asfortranarray(np.random.default_rng(0).random((30, 40, 6), np.float32))
    result = pk.block_reduce(x, (2, 2, 2))
    assert result.flags.f_contiguous and np.array_equal(result.T, pk.block_reduce(x.T, (2, 2, 2)))


def test_every_nan_finds_the_same_kernel():
    x = np.ones((4, 4), np.float32)
    pk.block_reduce(x, 2, nodata=nan)
    misses = prepare.cache_info().misses
    pk.block_reduce(x, 2, nodata=float("nan")), pk.block_reduce(x, 2, nodata=np.float32("nan"))
    assert prepare.cache_info().misses == misses


@pytest.mark.parametrize(
    ("arguments", "options", "error", "message"),
    [
        (((2, 2, 2),), {}, ValueError, "an entry for each"),
        (((0, 2),), {}, ValueError, r"block_size\[0\]=0"),
        (({"x": 2},), {}, TypeError, "must be"),
        ((2, np.ones(2)), {}, TypeError, "op="),
        ((2, "average"), {}, ValueError, "'median'"),
        ((2,), {"dtype": "int8"}, TypeError, "cannot hold every mean of uint8"),
        ((2, "sum"), {"dtype": "uint8"}, TypeError, "cannot hold every sum"),
        ((2,), {"dtype": "complex64"}, TypeError, "dtype=complex64"),
        ((2, "mode"), {"quant": pk.Quantization(1, 0)}, ValueError, "quant="),
        ((9,), {"edge": "trim"}, ValueError, "must fit"),
    ],
)
def test_refusals(arguments, options, error, message):
    with pytest.raises(error, match=message) as raised:
        pk.block_reduce(np.ones((1, 2, 4, 4), np.uint8), *arguments, **options)
    assert isinstance(raised.value, pk.PoolkitError)


@pytest.mark.parametrize("op", OPS)
def test_masked_cells_are_skipped_as_no_data_is(device, op):
    x = np.random.default_rng(0).integers(1, 5, (13, 70), np.uint8)
    mask = np.random.default_rng(1).random(x.shape) < 0.7
    result = pk.block_reduce(np.ma.array(x, mask=mask), 2, op, nodata=1, device=device)
    wanted = pk.block_reduce(np.where(mask | (x == 1), 0, x), 2, op, nodata=0, device="reference")
    assert result.mask.any() and np.array_equal(result.mask, wanted == 0)
    assert_array_equal(result.filled(0), wanted)


def test_a_masked_nan_is_skipped_and_another_is_not(device):
    x = np.ma.array(np.float32([nan, 2, nan, 4]), mask=[True, False, False, False])
    assert_array_equal(pk.block_reduce(x, 2, device=device), [2, nan])


@pytest.mark.parametrize("seed", [pytest.param(n, marks=[pytest.mark.heavy] * (n >= 6)) for n in range(40)])
def test_each_level_is_a_block_reduction(seed):
    x, count, block, op, options = random_pyramid(seed)
    levels = pk.pyramid(x, count, block, op, **options)
    assert len(levels) == count
    for number, level in enumerate(levels):
        if op in ("mode", "median"):
            wanted = pk.block_reduce([x, *levels][number], block, op, device="reference", **options)
        else:
            size = np.minimum(np.array(block) ** (number + 1), 9999).tolist()
            wanted = pk.block_reduce(x, size, op, device="reference", **options)
        assert_same_level(level, wanted, op not in ("mean", "sum"), 1.0)


def test_a_pyramid_on_a_device(device):
    x = np.random.default_rng(0).integers(0, 256, (37, 50), np.uint8)
    for op in ("mean", "mode"):
        assert all(map(np.array_equal, pk.pyramid(x, 3, op=op, device=device), pk.pyramid(x, 3, op=op)))
    assert pk.pyramid(x, 0, device=device) == []


def test_medians_equal_scikit_images():
    measure, x = needs.module("skimage.measure"), np.random.default_rng(0).standard_normal((8, 30, 42))
    assert_allclose(pk.block_reduce(x, (2, 3, 6), "median"), measure.block_reduce(x, (2, 3, 6), np.median))
