"""Lp and generalised-mean pooling, at the ends of each type's range and against PyTorch."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import poolkit as pk
from poolkit.api.call import call
from poolkit.api.requests.backward import Backward
from poolkit.api.requests.pooling import Gem, Sliding
from support import draws, needs


@pytest.mark.parametrize("p", [1, 2, 3, 2.5, 40, 1e6])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_no_power_overflows_or_underflows(device, dtype, p):
    if dtype == "float64" and device in ("opencl", "cuda"):
        pytest.skip("float64 runs on the CPU only")
    limits = ml_dtypes.finfo(dtype)
    units = np.array([[float(limits.max) / 8], [1], [float(limits.tiny) / 4], [0]])
    x = (units * [3, -4]).astype(dtype)
    wanted = abs(x[:, 1:].astype(float)) * (
        1 + abs(x[:, :1].astype(float) / np.where(units, x[:, 1:].astype(float), 1)) ** p
    ) ** (1 / p)
    y = pk.lp_pool1d(x, p, 2, device=device).astype(float)
    assert_allclose(
        y, wanted, float(limits.eps) * (1 if dtype[-2:] == "16" else 150), float(limits.smallest_subnormal)
    )


@pytest.mark.parametrize("p", [1, 2, 2.5, 9, np.inf])
def test_infinity_and_nan(device, p):
    x = np.float32([[np.inf, 1], [-np.inf, np.inf], [np.nan, np.inf], [1, -np.nan], [0, -0.0]])
    assert_array_equal(pk.lp_pool1d(x, p, 2, device=device).ravel(), [np.inf, np.inf, np.nan, np.nan, 0])


@pytest.mark.parametrize(
    ("value", "error"),
    [(0, ValueError), (-1, ValueError), (np.nan, ValueError), ("2", TypeError), (None, TypeError)],
)
def test_a_bad_norm_type(value, error):
    with pytest.raises(error, match="norm_type="):
        pk.lp_pool2d(np.ones((2, 2)), value, 2)


def test_a_generalised_mean_of_huge_cells_and_nan(device):
    x = np.float32([[[3e30, 3e30], [1, np.nan], [np.inf, 1], [-5, 0]]])
    y = call(Gem(0.25), (x, np.float32([7.5])), device)
    assert_allclose(y.ravel(), [3e30, np.nan, np.inf, 0.25], 2e-5)


@pytest.mark.parametrize("p", [3, 5])
@pytest.mark.parametrize(
    ("shape", "channels_last"),
    [
        ((3, 7, 5, 9), False),
        ((2, 3, 40, 50), False),
        ((2, 3, 40, 50), True),
        ((2, 7, 3, 3), True),
        ((2, 70, 5, 9), True),
    ],
)
def test_whole_powers_that_leave_the_range_in_some_planes(shape, channels_last, p):
    """The other planes keep their bytes."""
    plain = draws.dense(np.random.default_rng(0).uniform(0.5, 2, shape).astype(np.float32), channels_last)
    x, power, request = plain.copy("K"), np.float32([p]), Gem(1e-30, trains=True)
    x[0, 0] *= 1e25
    x[-1, 1] *= 1e-25
    (y, notes), (wanted, wanted_notes) = (
        call(request, (x, power), device) for device in ("cpu", "reference")
    )
    assert_allclose(y, wanted, 1e-6), assert_allclose(notes, wanted_notes, 1e-4)
    assert y[:, 2:].tobytes() == call(request, (plain, power))[0][:, 2:].tobytes()


@pytest.mark.heavy
@pytest.mark.parametrize("p", [1, 2, 3, 1.5])
def test_the_references_equal_pytorch(p):
    torch, rng = needs.module("torch"), np.random.default_rng(0)
    values = rng.standard_normal((2, 3, 7, 8)) + (p > 1) * 0.5
    values = abs(values) if p == 1.5 else values
    x = torch.tensor(values, requires_grad=True)
    power = torch.tensor([p], dtype=torch.float64, requires_grad=True)

    request = Sliding("lp", 3, 2, norm_type=p, signed=True)
    theirs, y = torch.nn.functional.lp_pool2d(x, p, 3, 2), call(request, (values,), "reference")
    grad = call(Backward(request, values.shape, False), (np.ones_like(y), y, values), "reference")
    assert_allclose(y, theirs.detach()), assert_allclose(grad, torch.autograd.grad(theirs.sum(), x)[0])

    request = Gem(0.125, trains=True)
    theirs = x.clamp(min=0.125).pow(power).mean((2, 3), keepdim=True).pow(1 / power)
    y, notes = call(request, (values, np.array([p], float)), "reference")
    grad = call(Backward(request, values.shape, False), (np.ones_like(y), notes, values), "reference")
    for ours, wanted in zip(
        (y, grad, notes[..., 1].sum()),
        (theirs.detach(), *torch.autograd.grad(theirs.sum(), (x, power))),
        strict=True,
    ):
        assert_allclose(ours, wanted)
