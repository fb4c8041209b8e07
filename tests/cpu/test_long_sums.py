"""Float32 sums stay within 1e-6 of their terms' mean size at any length, and no sum leaves its type."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import poolkit as pk
from poolkit.api.ranks import Ranked
from poolkit.api.requests.pooling import Adaptive, Sliding
from support import draws


def flat(shape, channels_last=False):
    """Equal terms are the worst case, since all their roundings go the same way."""
    return draws.dense(np.full(shape, 20.1, np.float32), channels_last)


@pytest.mark.parametrize(
    ("shape", "channels_last", "output_size"),
    [
        ((1, 2, 300_000), False, 1),
        ((1, 3, 300_000), True, 1),
        ((1, 8, 100_000), True, 1),
        ((1, 130, 9_000), True, 2),
        ((1, 1, 30_001, 9), False, 2),
        ((1, 1, 9, 30_001), False, 2),
        ((1, 1, 20_001, 3, 3), False, 2),
    ],
)
def test_adaptive_means(shape, channels_last, output_size):
    rank = len(shape) - 2
    function = getattr(pk, f"adaptive_avg_pool{rank}d")
    layout = ("NCL", "NCHW", "NCDHW")[rank - 1]
    assert_allclose(function(flat(shape, channels_last), output_size, layout=layout), np.float32(20.1), 1e-6)


@pytest.mark.parametrize("kernel", [(3001, 1), (1, 3001), (45, 45)])
@pytest.mark.parametrize("stride", [1, 7])
def test_sliding_means(kernel, stride):
    x = flat((1, 2, kernel[0] + 20, kernel[1] + 20))
    assert_allclose(pk.avg_pool2d(x, kernel, stride), np.float32(20.1), 1e-6)


@pytest.mark.parametrize("block", [(256, 1), (1, 256), (16, 16), (700, 300)])
def test_block_means(block):
    assert_allclose(pk.block_reduce(flat((700, 512)), block), np.float32(20.1), 1e-6)


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize(
    ("request_", "sides"),
    [
        (Sliding("avg", 1001, 2, layout=Ranked(1)), (4000,)),
        (Sliding("avg", (301, 3), (2, 1)), (900, 7)),
        (Adaptive("avg", 3000, layout=Ranked(1)), (2,)),
        (Sliding("max", 31, 1, return_indices=True), (61, 61)),
    ],
)
def test_gradients(request_, sides, channels_last):
    x = flat((1, 3, *sides), channels_last)
    x[(..., *(side // 2 for side in sides))] = 30
    case = draws.backward(np.random.default_rng(0), request_, x, scale=None)
    case.arrays[0][...] = 20.1
    assert_allclose(*case("cpu"), *case("reference"), 1e-6)


def test_the_gradient_of_a_long_mean_keeps_an_infinity_to_its_window():
    request = Sliding("avg", 101, 2, layout=Ranked(1))
    case = draws.backward(np.random.default_rng(0), request, flat((1, 1, 900)), scale=None)
    case.arrays[0][..., 100] = np.inf
    assert_array_equal(np.flatnonzero(~np.isfinite(case("cpu")[0])), np.arange(200, 301))


@pytest.mark.parametrize("width", [2, 200])
def test_a_block_mean_of_huge_floats(width):
    x = np.full((4, width), 3e38, np.float32)
    for level in pk.block_reduce(x, 2), *pk.pyramid(x, 2):
        assert_array_equal(level, np.float32(3e38))


@pytest.mark.parametrize("width", [2, 200])
@pytest.mark.parametrize(
    "function", [pk.block_reduce, lambda x, *rest, **more: pk.pyramid(x, 1, *rest, **more)]
)
def test_a_sum_that_cannot_be_stored_is_refused(function, width):
    with pytest.raises(ValueError, match="does not fit int64"):
        function(np.full((2, width), 2**62, np.int64), 2, "sum")
    with pytest.raises(ValueError, match="would read as a hole"):
        function(np.tile(np.int16([[-3, 3], [-1, 1]]), width // 2), 2, "sum", nodata=0)
