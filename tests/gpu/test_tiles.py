"""The kernels that work on tiles in local memory, as they are planned for an NVIDIA device."""

import numpy as np
import pytest

import poolkit as pk
from poolkit.api.ranks import Ranked
from poolkit.api.requests.backward import Backward
from poolkit.api.requests.pooling import Adaptive, Sliding
from poolkit.core import selection
from poolkit.core.window import whole
from poolkit.gpu.common.planning import Setting
from poolkit.gpu.operators import OPERATORS
from poolkit.gpu.runtime.device import Traits
from support import cases, draws
from support.plans import NVIDIA, check_with, planned_for, problem_of

OPERATIONS = [name for name in cases.DRAWS if name.startswith(("pool", "unpool", "bordered"))]


def steps_of(case):
    problem = problem_of(case)
    setting = Setting(Traits("H100", "nvidia", 1024, 48 << 10, 132, {}), {}, (16,) * 4)
    return OPERATORS[type(problem)].steps(problem, whole(problem.dst), setting)


def max_backward(x, window, grad=None, narrow=False):
    request = Sliding("max", *window, return_indices=True, layout=Ranked(x.ndim - 2), narrow_indices=narrow)
    case = draws.backward(np.random.default_rng(0), request, x, scale=float(np.prod(window[0])))
    case.arrays[0][...] = case.arrays[0] if grad is None else grad
    return case


def run_as_nvidia(gpu, case):
    with planned_for("scatter", **NVIDIA):
        return case(gpu)[0]


@pytest.mark.heavy
@pytest.mark.parametrize("operator", OPERATIONS)
def test_many_small_tiles(gpu, operator):
    check_with(gpu, cases.draw(operator, 500), {"schedule": 1, "tile_kib": 3}, **NVIDIA)


@pytest.mark.parametrize(
    ("dtype", "shape", "channels_last", "window", "schedule"),
    [
        ("float16", (2, 3, 61, 75), False, (3, 2, 1), "scatter"),
        ("float32", (1, 2, 45, 50), False, ((17, 17), 1, 8), "scatter"),
        ("bfloat16", (1, 5, 9, 14, 11), True, (3, 1, 1), "scatter"),
        ("float16", (2, 32, 13, 10), True, (3, 2, 1), "gather"),
        ("float32", (1, 16, 5, 8, 7), True, ((2, 3, 2), (3, 1, 1), 0), "scatter"),
        ("float32", (1, 16, 5, 8, 7), True, ((2, 2, 2), (3, 1, 1), 0), "gather"),
        ("float16", (2, 32, 13, 10), True, (3, 1, 1), "gather"),
        ("float16", (2, 32, 13, 10), True, (5, 2, 2), "scatter"),
        ("float16", (3, 5, 41), True, (2, 1, 1), "gather"),
    ],
)
def test_the_gradient_of_a_max_from_narrow_indices(gpu, dtype, shape, channels_last, window, schedule):
    x = draws.dense(cases.values(np.random.default_rng(1), shape, dtype, special=False), channels_last)
    case = max_backward(x, window, narrow=True)
    check_with(gpu, case, {}, schedule, **NVIDIA)


@pytest.mark.heavy
@pytest.mark.parametrize(
    "request_", [Adaptive("avg", (7, 90)), Sliding("avg", (40, 2), (3, 35), (20, 0), 1, True, False)]
)
def test_the_gradient_of_uneven_or_long_means(gpu, request_):
    rng = np.random.default_rng(0)
    case = draws.backward(rng, request_, rng.standard_normal((2, 3, 75, 83), np.float32), scale=10.0)
    check_with(gpu, case, {"tile_kib": 8}, "tile_passes", **NVIDIA)


@pytest.mark.parametrize("side", [3, 13])
def test_each_cell_adds_in_a_unit_of_its_own(gpu, side):
    """On a slope every window has its own cell. Its gradient arrives whole, beside any others."""
    rng, x = np.random.default_rng(0), np.arange(1600, dtype=np.float32).reshape(1, 1, 40, 40)
    grad = np.ldexp(rng.uniform(-2, 2, (41 - side,) * 2), rng.integers(-100, 128, (41 - side,) * 2))
    result = run_as_nvidia(gpu, max_backward(x, (side, 1), grad))
    assert np.array_equal(result[0, 0, side - 1 :, side - 1 :], grad.astype(np.float32))


def test_gradients_that_are_not_finite(gpu):
    """Nine windows in each plane name its middle cell."""
    x = np.zeros((1, 6, 5, 5), np.float32)
    x[..., 2, 2] = 1
    grad = np.ones((1, 6, 3, 3), np.float32)
    grad[0, :, 0, 0] = np.inf, -np.inf, np.inf, np.nan, -np.inf, 3e38
    grad[0, :, 2, 2] = np.inf, -np.inf, -np.inf, 1, 3e38, 3e38
    wanted = np.zeros_like(x)
    wanted[0, :, 2, 2] = np.inf, -np.inf, np.nan, np.nan, -np.inf, np.inf
    np.testing.assert_array_equal(run_as_nvidia(gpu, max_backward(x, (3, 1), grad)), wanted)


@pytest.mark.parametrize(("op", "layout"), [("avg", "NCDHW"), ("max", "NDHWC")])
def test_few_large_windows_are_shared_out(gpu, op, layout):
    sizes = {"N": 1, "C": 3, "D": 39, "H": 85, "W": 47}
    x = cases.values(np.random.default_rng(2), [sizes[axis] for axis in layout], "float16", special=False)
    options = {"layout": layout} | ({"return_indices": True} if op == "max" else {})
    case = cases.Case(f"adaptive_{op}_pool3d", [x], (1,), options, 1.0 if op == "avg" else None)
    assert [step.constants["JOINS"] for step in steps_of(case)] == [0, 1]
    check_with(gpu, case, {}, **NVIDIA | {"compute_units": 132})


@pytest.mark.heavy
@pytest.mark.parametrize("layout", ["NCDHW", "NDHWC"])
def test_parts_of_a_volume_add_floats_in_the_same_order(gpu, layout):
    x = np.random.default_rng(0).standard_normal((2, 6, 14, 15, 12), np.float32)
    with planned_for("tile_passes", **NVIDIA):
        src, info = pk.TensorInfo(x.shape, x.dtype, layout), pk.PoolingInfo("avg", (3, 9, 3), 1, "same")
        kernel = pk.Pool2dKernel.configure(src, None, info, device=gpu)
        entire, pieced = np.zeros((2, *x.shape), x.dtype)
        kernel.run(x, entire)
        for half in kernel.window.split(2, 1):
            for part in half.split(2, 4):
                kernel.run(x, pieced, window=part)
    assert kernel.name.endswith("passes") and np.array_equal(pieced, entire)


def test_fortran_order_is_planned_as_its_transpose():
    x = np.zeros((300, 500), np.float32)
    plain, transposed = (
        steps_of(cases.Case("avg_pool2d", [array], (kernel, 1)))[0]
        for array, kernel in ((x, (3, 5)), (x.T, (5, 3)))
    )
    assert (plain.constants, plain.groups) == (transposed.constants, transposed.groups)


@pytest.mark.heavy
def test_tiles_of_a_region(gpu):
    x = cases.values(np.random.default_rng(0), (3, 7, 19, 21), "uint8")
    with planned_for("tile_passes", **NVIDIA):
        src, result = pk.TensorInfo(x.shape, x.dtype), np.zeros_like(x)
        kernel = pk.Pool2dKernel.configure(src, None, pk.PoolingInfo("max", 5, 1, 2), device=gpu)
        for part in kernel.window.split(2, 2):
            kernel.run(x, result, window=part)
    assert kernel.name.endswith("tile_passes") and np.array_equal(result, pk.max_pool2d(x, 5, 1, 2))


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("op", "dtype", "layout", "options"),
    [
        ("max", "float16", "NDHWC", {"return_indices": True}),
        ("avg", "uint8", "NDHWC", {"border": "reflect"}),
        ("avg", "float32", "NCDHW", {"count_include_pad": False}),
    ],
)
def test_large_windows_of_a_volume_take_a_launch_for_each_axis(gpu, op, dtype, layout, options):
    sizes = {"N": 1, "C": 4, "D": 24, "H": 25, "W": 26}
    x = cases.values(np.random.default_rng(3), [sizes[axis] for axis in layout], dtype)
    case = cases.Case(
        f"{op}_pool3d", [x], (21, 2, 9), {"layout": layout, **options}, 1.0 if op == "avg" else None
    )
    check_with(gpu, case, {}, "running", **NVIDIA)


@pytest.mark.heavy
@pytest.mark.parametrize(("op", "options"), [("avg", {}), ("max", {"return_indices": True})])
def test_rows_that_would_share_banks_lie_apart(gpu, op, options):
    x = cases.values(np.random.default_rng(4), (50, 19, 32), "float16")
    case = cases.Case(f"{op}_pool1d", [x], (5, 2, 2), options, 1.0 if op == "avg" else None)
    with selection.observed("tile_passes"):
        assert steps_of(case)[0].constants["SRC_PITCH_0"] % 32 == 16
    check_with(gpu, case, {}, "tile_passes", **NVIDIA)


def test_no_window_makes_a_tile_too_large():
    for shape, kernel in (((1, 8, 63, 63), 32), ((1, 16, 400, 400), 200), ((1, 2, 41, 41, 41), 21)):
        x = draws.dense(np.zeros(shape, np.float16), True)
        request = Sliding("max", kernel, 1, return_indices=True, layout=Ranked(x.ndim - 2))
        grad = draws.dense(np.zeros((*shape[:2], *(n - kernel + 1 for n in shape[2:])), x.dtype), True)
        (step,) = steps_of(cases.Case(Backward(request, shape, True), [grad, grad.astype(np.int64)]))
        assert 2 * step.constants["WORD_LAYERS"] * step.constants["CAPACITY"] <= NVIDIA["local_bytes"]


@pytest.mark.heavy
@pytest.mark.parametrize("space", ["plane", "item"])
def test_an_index_from_outside_a_region_reaches_it(gpu, space):
    rules = pk.Convention(indices=space)
    x = np.random.default_rng(0).standard_normal((2, 3, 14, 9, 11), np.float32)
    y, indices = pk.max_pool3d(x, 3, 2, 1, return_indices=True, convention=rules)
    indices[0, 0, 0, 0, 0] = x[0, 0].size - 1
    info = pk.PoolingInfo("max", (3, 3, 3), 2, 1, convention=rules)
    with planned_for(**NVIDIA):
        tensors = (pk.TensorInfo(array.shape, array.dtype) for array in (y, indices, x))
        kernel, result = pk.MaxUnpool2dKernel.configure(*tensors, info, device=gpu), np.ones_like(x)
        for part in kernel.window.split(2, 2):
            kernel.run(y, indices, result, window=part)
    assert np.array_equal(result, pk.max_unpool3d(y, indices, 3, 2, 1, output_size=x.shape, convention=rules))
