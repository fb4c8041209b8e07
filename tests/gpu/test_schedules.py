"""Every schedule of GPU pooling with every reducer, as planned for an NVIDIA device."""

import numpy as np
import pytest

import poolkit as pk
from poolkit.api.ranks import Ranked
from poolkit.api.requests.pooling import Adaptive, Sliding
from poolkit.gpu.executable import GpuExecutable
from poolkit.gpu.pooling.backward.choose import MAX, MEAN
from poolkit.gpu.pooling.choose import RANKS, WINDOWS
from poolkit.gpu.runtime import open_device
from support import cases, draws, needs
from support.plans import NVIDIA, check_with, every_number_traced, planned_for, problem_of
from support.pyramids import assert_same_level, random_pyramid

SHAPE = 2, 4, 21, 26
QUANTISED = {"quant": pk.Quantization(0.1, 7), "out_quant": pk.Quantization(0.07, 100)}
#: A function, the type, its other arguments, its keywords, and the scale of its terms if it rounds.
REDUCERS = {
    "extreme": ("min_pool2d", "float16", (3, 2, 1), {"clamp": (-1, 0.5)}, None),
    "packed extreme": ("max_pool2d", "uint8", ((4, 9), 1, "same"), {"border": "reflect"}, None),
    "argmax": ("max_pool2d", "bfloat16", ((9, 3), (1, 2), 1), {"return_indices": True}, None),
    "float sum": ("avg_pool2d", "float32", ((3, 16), 1, (1, 5)), {"count_include_pad": False}, 1.0),
    "integer sum": ("avg_pool2d", "uint8", (3, 2, 1), {"ceil_mode": True, **QUANTISED}, None),
    "wide sum": ("window_reduce", "int64", ((2, 3), "mean"), {}, None),
    "lp": ("lp_pool2d", "float32", (3, 3, 2), {}, 1.0),
    "no-data": ("window_reduce", "int16", (3, "mean"), {"nodata": 0, "min_count": 5}, None),
    "count": ("window_reduce", "uint8", ((2, 9), "count"), {"nodata": 0, "border": "symmetric"}, None),
    "moments": ("window_reduce", "float32", (3, "std"), {"ddof": 1}, 0.0),
}


def values(shape, dtype, channels_last=False):
    rng = np.random.default_rng(0)
    x = cases.values(rng, shape, dtype, special=False)
    x[rng.random(shape) < 0.2] = 0
    return draws.dense(x, channels_last)


def layer(reducer, channels_last):
    function, dtype, arguments, options, scale = REDUCERS[reducer]
    x = values(SHAPE, dtype, channels_last)
    return cases.Case(function, [x], arguments, {"layout": "NCHW", **options}, scale, roundings=4)


def names(selector):
    return [schedule.name for schedule in selector.schedules]


@pytest.mark.parametrize("reducer", REDUCERS)
@pytest.mark.parametrize("schedule", names(WINDOWS))
def test_each_schedule_with_each_reducer(gpu, schedule, reducer):
    turn = names(WINDOWS).index(schedule) + [*REDUCERS].index(reducer)
    check_with(gpu, layer(reducer, turn % 2), {}, schedule, **NVIDIA)


def test_the_schedules_are_those_that_the_manual_lists():
    """Tuning files name the first selector's by their places."""
    assert names(WINDOWS) == ["in_registers", "tile_passes", "cooperative", "running"]
    assert names(RANKS) == ["rank", "histogram"]
    assert (names(MAX), names(MEAN)) == (["scatter", "gather"], ["tile_passes", "gather", "running"])


@pytest.mark.parametrize(
    ("schedule", "function", "dtype", "size", "op"),
    [
        ("rank", "block_reduce", "uint8", 4, "mode"),
        ("rank", "window_reduce", "float16", (3, 4), "median"),
        ("histogram", "window_reduce", "int8", (5, 7), "median"),
        ("histogram", "window_reduce", "uint8", (7, 5), "mode"),
        ("histogram", "window_reduce", "float32", (1, 9), "median"),
        ("histogram", "block_reduce", "int64", 9, "mode"),
    ],
)
def test_each_schedule_of_ranks(gpu, schedule, function, dtype, size, op):
    case = cases.Case(function, [values((21, 26), dtype)], (size, op), {"nodata": 0})
    check_with(gpu, case, {}, schedule, **NVIDIA)


@pytest.mark.parametrize(
    ("op", "schedule"), [*(("max", name) for name in names(MAX)), *(("avg", name) for name in names(MEAN))]
)
def test_each_schedule_of_gradients(gpu, op, schedule):
    indexed = op == "max"
    request = Sliding(
        op, (3, 9), (1, 2), 1, 1, True, indexed or None, indexed, Ranked(2), narrow_indices=indexed
    )
    case = draws.backward(np.random.default_rng(0), request, values(SHAPE, "float32", indexed), scale=9.0)
    check_with(gpu, case, {}, schedule, **NVIDIA)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("operator", cases.FILTERS)
def test_drawn_statistics(gpu, operator, seed):
    check_with(gpu, cases.draw(operator, seed), {}, **NVIDIA)


@pytest.mark.parametrize("seed", range(8))
def test_drawn_pyramids(gpu, seed):
    x, count, block, _, options = random_pyramid(seed)
    x = x.astype(np.float32) if x.dtype == np.float64 else x
    wanted = pk.pyramid(x, count, block, **options, device="reference")
    for level, right in zip(pk.pyramid(x, count, block, **options, device=gpu), wanted, strict=True):
        assert_same_level(level, right, False, 1.0)


def test_a_pyramid_reads_its_input_once(gpu):
    problem = problem_of(cases.Case("pyramid", [np.ones((300, 500), np.uint16)], (5,)))
    steps = GpuExecutable(problem, open_device(gpu)).steps
    assert [step.constants["READS_TOTALS"] for step in steps] == [False, True]


def gradient(request, x):
    return draws.backward(np.random.default_rng(0), request, x, scale=1.0)


SUMS = {
    "small windows": lambda x: cases.Case("avg_pool2d", [x], (3, 1, 1)),
    "large windows": lambda x: cases.Case("avg_pool2d", [x], (40, 1, 20)),
    "adaptive": lambda x: cases.Case("adaptive_avg_pool2d", [x], (4,)),
    "global": lambda x: cases.Case("adaptive_avg_pool2d", [x], (1,)),
    "blocks": lambda x: cases.Case("block_reduce", [x], (8, "var")),
    "max backward": lambda x: gradient(Sliding("max", 5, 1, 2, return_indices=True), x),
    "adaptive backward": lambda x: gradient(Adaptive("avg", 4), x),
}


@pytest.mark.parametrize("name", SUMS)
def test_a_kernel_for_any_size_gives_the_bits_of_a_fitted_one(gpu, name):
    case = SUMS[name](np.random.default_rng(0).standard_normal((2, 3, 24, 48), np.float32))
    with planned_for(**NVIDIA):
        (fitted,) = case(gpu)
        with every_number_traced():
            cases.assert_same(case(gpu)[0], fitted)


def near_twenty(*shape):
    return np.random.default_rng(0).uniform(19, 21, shape).astype(np.float32)


@pytest.mark.parametrize("layout", ["NLC", "NCL"])
def test_a_long_mean_does_not_drift(gpu, layout):
    x = near_twenty(*(1_000_000 if axis == "L" else 2 for axis in layout))
    wanted = x.mean(layout.index("L"), np.float64, keepdims=True)
    np.testing.assert_allclose(pk.adaptive_avg_pool1d(x, 1, layout=layout, device=gpu), wanted, 1e-6)


@pytest.mark.parametrize("schedule", names(MEAN))
def test_a_long_gradient_does_not_drift(gpu, schedule):
    needs.long_loops(gpu)
    case = gradient(Sliding("avg", 2001, 1, layout=Ranked(1)), np.zeros((1, 1, 4500), np.float32))
    case.arrays[0][...] = 0.1
    with planned_for(schedule, **NVIDIA):
        np.testing.assert_allclose(case(gpu)[0], case("reference")[0], 1e-6)


def test_block_sums_out_of_range(gpu):
    huge = np.full((2, 2), 3e38, np.float32)
    assert pk.block_reduce(huge, 2, "mean", device=gpu).item() == huge[0, 0]
    with pytest.raises(ValueError, match="does not fit int64"):
        pk.block_reduce(np.full((2, 2), 2**62), 2, "sum", device=gpu)
    with pytest.raises(ValueError, match="would read as a hole"):
        pk.block_reduce(np.int16([[-3, 3], [-1, 1]]), 2, "sum", nodata=0, device=gpu)


def test_a_fixed_divisor_divides_the_true_sum(gpu):
    x = (np.arange(25) < 15).astype(np.float32).reshape(1, 1, 5, 5)
    assert cases.Case(Sliding("avg", 5, divisor=1), [x])(gpu)[0].item() == 15


@pytest.mark.parametrize("scale", [1e-30, 1, 1e25])
def test_a_deviation_neither_cancels_nor_leaves_its_range(gpu, scale):
    x = np.float32([1e9, 0, 0, 0, 4096, 4097]) * np.float32(scale)
    wanted = abs(np.diff(x.astype(np.float64), prepend=x[0])) / 2
    np.testing.assert_allclose(pk.window_reduce(x, 2, "std", align="end", device=gpu), wanted, 1e-6)
