"""``clamp=``: real bounds on the results of pooling."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import poolkit as pk
from support import cases, needs
from support.plans import problem_of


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


def test_a_kernel_takes_it_from_its_info():
    info = pk.PoolingInfo("avg", clamp=[None, 2])
    out = np.empty((1, 1), np.int16)
    pk.Pool2dKernel.configure(pk.TensorInfo((2, 2), "int16"), None, info).run(
        np.full((2, 2), 5, np.int16), out
    )
    assert (info.clamp, out.item()) == ((-np.inf, 2), 2)


def test_each_scale_gets_its_own_bounds():
    """Later scales replay the plan of an earlier one."""
    x = np.full((2, 2), 255, np.uint8)
    results = [
        pk.max_pool2d(x, 2, clamp=(0, 6), quant=pk.Quantization(scale, 1)) for scale in (1, 0.5, 0.25, 2)
    ]
    assert_array_equal(np.ravel(results), [7, 13, 25, 4])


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


@pytest.mark.heavy
@pytest.mark.parametrize("operator", ["pool1d", "pool2d", "pool3d", "bordered", "lp_pool"])
@pytest.mark.parametrize("seed", range(2))
def test_drawn_layers_agree_with_the_reference(compiled, operator, seed):
    """The bounds cut off about a third of the results at each end."""
    case = cases.draw(operator, seed)
    if problem_of(case) and (plain := case("reference")[0].astype(float)).size:
        quant = case.options.get("out_quant") or case.options.get("quant") or pk.Quantization(1)
        ends = np.quantile(np.nan_to_num(plain).clip(-1e30, 1e30), [0.3, 0.7])
        case.options["clamp"] = ((ends - quant.zero_point) * quant.scale).tolist()
    cases.check(case, compiled)


def test_tuned_knobs_serve_a_layer_with_or_without_it():
    src = pk.TensorInfo((8, 8), "uint8")
    infos = (pk.PoolingInfo("max", 2, clamp=clamp) for clamp in (None, (0, 6)))
    plain, clamped = (pk.Pool2dKernel.configure(src, None, info, device="reference") for info in infos)
    assert plain.config_id == clamped.config_id


def test_dask_applies_it_to_every_chunk():
    x = np.arange(-32, 32, dtype=np.float32).reshape(8, 8)
    lazy = pk.avg_pool2d(needs.module("dask.array").from_array(x, 3), 3, 1, 1, clamp=(0, 6))
    assert_array_equal(lazy.compute(), pk.avg_pool2d(x, 3, 1, 1).clip(0, 6))


def test_a_gradient_through_it_is_refused():
    x = needs.module("torch").ones(2, 2, requires_grad=True)
    with pytest.raises(ValueError, match="would lose its gradient"):
        pk.max_pool2d(x, 2, clamp=(0, 6))
    with pytest.raises(TypeError, match="clamp"):
        needs.module("poolkit.torch").max_pool2d(x[None], 2, clamp=(0, 6))
