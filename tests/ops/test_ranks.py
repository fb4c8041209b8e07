"""Lines, volumes and borders mean what PyTorch and a padded copy say."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import poolkit as pk
from support import needs


@pytest.mark.heavy
@pytest.mark.parametrize("rank", [1, 3])
@pytest.mark.parametrize("seed", range(8))
def test_other_ranks_equal_pytorch(rank, seed):
    torch, rng = needs.module("torch"), np.random.default_rng(seed)
    x = rng.standard_normal((2, 3, *rng.integers(5, 12, rank)), np.float32)
    kernel, stride, size = (tuple(rng.integers(1, 5, rank).tolist()) for _ in range(3))
    window, ceil = (kernel, stride, tuple(k // 2 * (seed % 2) for k in kernel)), {"ceil_mode": seed % 3 == 0}

    def both(name, *arguments, **options):
        ours = getattr(pk, f"{name}{rank}d")(*arguments, **options, device="reference")
        tensors = [torch.from_numpy(a) if isinstance(a, np.ndarray) else a for a in arguments]
        theirs = getattr(torch.nn.functional, f"{name}{rank}d")(*tensors, **options)
        for a, b in zip(ours, theirs, strict=True):
            assert_allclose(a, b, 1e-5, 1e-6)
        return ours

    both("max_unpool", *both("max_pool", x, *window, return_indices=True), *window, output_size=x.shape[2:])
    both("max_pool", x, *window, **ceil)
    both("avg_pool", x, *window, **ceil, count_include_pad=seed < 4)
    both("adaptive_avg_pool", x, size)
    both("adaptive_max_pool", x, size, return_indices=True)


@pytest.mark.parametrize(
    ("border", "maxima", "means"),
    [
        (None, [-3, -3, -6], [-3, -6, -5]),
        ("constant", [0, -3, 0], [-3, -6, -5]),
        ("replicate", [-3, -3, -6], [-4, -6, -8]),
        ("symmetric", [-3, -3, -6], [-4, -6, -8]),
        ("wrap", [-3, -3, -3], [-6, -6, -6]),
        ("reflect", [-3, -3, -6], [-5, -6, -7]),
    ],
)
def test_borders(device, border, maxima, means):
    x = np.array([-3, -6, -9], np.int8)
    assert pk.max_pool1d(x, 3, 1, 1, border=border, device=device).tolist() == maxima
    assert pk.avg_pool1d(x, 3, 1, 1, border=border, device=device).tolist() == means


def test_a_reflection_reaches_cells_outside_the_window(device):
    x = np.array([1, 9, 2, 2], np.uint8)
    assert pk.max_pool1d(x, 2, 2, (1, 1), border="reflect", device=device).tolist() == [9, 9, 2]


def test_a_layer_that_is_the_same_on_every_axis_fits_any_rank():
    volume, line = pk.TensorInfo((1, 2, 4, 6, 8), "uint8"), pk.TensorInfo((2, 8), "uint8", "CL")
    shapes = [pk.Pool2dKernel.configure(x, None, pk.PoolingInfo("max", 2)).dst.shape for x in (volume, line)]
    assert shapes == [(1, 2, 2, 3, 4), (2, 4)]
    status = pk.Pool2dKernel.validate(volume, None, pk.PoolingInfo("max", (2, 3)))
    assert status.message == "kernel_size=(2, 3) is for 2 spatial axes, but x has 3"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pk.max_pool3d(np.ones((4, 4)), 2), r"shape \(4, 4\); it must have 3, 4 or 5 axes"),
        (lambda: pk.max_pool2d(np.ones((1, 1, 4, 4, 4)), 2), "it must have 2, 3 or 4 axes"),
        (lambda: pk.max_pool2d(np.ones((1, 1, 4)), 2, layout="NCL"), "layout='NCL' must be one of 'NCHW'"),
        (lambda: pk.sobel(np.ones((4, 4, 4), np.uint8), layout="DHW"), "layout='DHW' must be one of 'NCHW'"),
        (lambda: pk.max_pool3d(np.ones((4, 4, 4)), (2, 2)), r"kernel_size=\(2, 2\) must be .* triple"),
        (lambda: pk.max_pool1d(np.ones(4), 2, border="mirror"), "border='mirror' must be one of"),
        (lambda: pk.max_pool1d(np.ones(4), 2, border="reflect", return_indices=True), "have no index"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_tflite_does_not_count_padding_unless_asked(device):
    x, options = np.full((2, 2), 90, np.uint8), {"convention": "tflite", "device": device}
    assert_array_equal(pk.avg_pool2d(x, 3, 1, "same", **options), 90)
    assert_array_equal(pk.avg_pool2d(x, 3, 1, "same", count_include_pad=True, **options), 40)
