"""The CPU's pooling schedules, on layers that random draws are too small or too rare to reach."""

import numpy as np
import pytest

import poolkit as pk
from poolkit.api.ranks import Ranked
from poolkit.api.requests.pooling import Adaptive, Sliding
from poolkit.core.window import whole
from poolkit.cpu.codegen.target import host_target
from poolkit.cpu.operators import OPERATORS
from poolkit.cpu.runtime.job import compile_variant
from poolkit.ops.pooling.problem import Pooling
from support import cases, draws, guards
from support.plans import problem_of


def noise(shape, channels_last=False):
    return draws.dense(np.random.default_rng(0).standard_normal(shape, np.float32), channels_last)


def check_fenced(case):
    expected = case("reference")
    for actual, wanted in zip(guards.run(case, expected, at_end=True), expected, strict=True):
        cases.assert_same(actual, wanted, case.scale, str(case))


@pytest.mark.parametrize("indexed", [False, True])
@pytest.mark.parametrize("channels_last", [False, True])
def test_a_maximum_stays_right_as_nans_and_negative_zeros_come_and_go(channels_last, indexed):
    """One layer meets clean data, a few odd values, a long stretch of them, and clean data again."""
    clean = -abs(noise((1, 32, 60, 70), channels_last))
    few, many = clean.copy("K"), clean.copy("K")
    few[0, 0, 0, 0], few[0, 17, 30, 30:32], few[0, -1, -1, -1] = np.nan, (0.0, -0.0), -np.nan
    few[0, 9, 40, 30:32] = -0.0, 0.0
    many[:, 4:28, 10:50, ::5] = np.nan
    for x in (clean, few, many, few, clean):
        assert cases.check(cases.Case("max_pool2d", [x], (3, 2, 1), {"return_indices": indexed}), "cpu")


@pytest.mark.parametrize("order", [(3, 2, 1, 0), (0, 1, 3, 2), (2, 0, 1, 3), (3, 0, 2, 1)])
@pytest.mark.parametrize("space", ["plane", "item", "tensor", "window"])
def test_the_first_of_equal_cells_wins_in_any_order_of_memory(order, space):
    x = np.round(noise((5, 6, 13, 21)))
    x = np.ascontiguousarray(x.transpose(order)).transpose(np.argsort(order))
    options = {"return_indices": True, "convention": pk.Convention("sum", space, "overlapping", "even")}
    check_fenced(cases.Case("max_pool2d", [x], ((3, 4), 2, 1), options))


@pytest.mark.parametrize(
    ("shape", "channels_last", "info"),
    [
        ((2, 5, 700), False, pk.PoolingInfo("avg", 13, 5, 6)),
        ((2, 3, 300), True, pk.PoolingInfo("avg", 7, 6, 3, border="reflect")),
        ((2, 3, 40, 50), True, pk.PoolingInfo("avg", 3, 2, 1)),
        ((2, 3, 40, 50), True, pk.PoolingInfo("avg", 3, 1, 1)),
        ((2, 4, 35, 35), False, pk.PoolingInfo("avg", 3, 1, 1, count_include_pad=False)),
        ((2, 9, 30, 21), False, pk.PoolingInfo("avg", 11, 1, 5, border="reflect")),
        ((3, 4, 9, 40), False, pk.PoolingInfo("avg", output_size=(None, 1))),
        ((1, 3, 12, 11, 14), False, pk.PoolingInfo("avg", 3, 1, 1)),
        ((1, 20, 8, 9, 7), True, pk.PoolingInfo("avg", 2, 2)),
    ],
)
def test_float_sums_do_not_depend_on_the_region(shape, channels_last, info):
    x, rank = noise(shape, channels_last), len(shape) - 2
    src = pk.TensorInfo(shape, x.dtype, ("NCL", "NCHW", "NCDHW")[rank - 1], strides=x.strides)
    kernel = pk.Pool2dKernel.configure(src, None, info)
    entire, pieced = (draws.dense(np.zeros(kernel.window.shape, np.float32), channels_last) for _ in range(2))
    kernel.run(x, entire)
    for half in kernel.window.split(2, axis=1):
        for part in half.split(2, axis=-1):
            kernel.run(x, pieced, window=part)
    assert entire.any() and entire.tobytes() == pieced.tobytes()


@pytest.mark.parametrize(
    ("shape", "channels_last", "layer"),
    [
        ((3, 1, 9001), False, (5, 3, 2)),
        ((1, 3, 130, 610), True, (3, 1, 1)),
        ((1, 2, 150, 130), False, (9, 2, 4)),
        ((1, 70, 30, 40), True, (3, 2, 1)),
        ((1, 2, 30, 41, 50), False, (3, 2, 1)),
        ((1, 5, 90, 131), True, ((7, 5),)),
        ((2, 3, 400, 18), True, (10, 1, 0)),
    ],
)
@pytest.mark.parametrize("op", ["max", "avg"])
def test_a_backward_pass_of_many_tiles(op, shape, channels_last, layer):
    kind = Adaptive if len(layer) == 1 else Sliding
    request = kind(op, *layer, return_indices=op == "max", layout=Ranked(len(shape) - 2))
    check_fenced(draws.backward(np.random.default_rng(0), request, noise(shape, channels_last), scale=40.0))


@pytest.mark.parametrize("window", [(3, 2, 1), (5, 1, 2)])
def test_channel_counts_share_kernels(window):
    before = compile_variant.cache_info().misses
    for channels in range(65, 400, 7):
        pk.avg_pool2d(np.ones((1, 12, 12, channels), np.float32), *window, layout="NHWC")
    assert compile_variant.cache_info().misses - before <= 3  # Two schedules can share this range.


@pytest.mark.parametrize("channels", [256, 515])
@pytest.mark.parametrize("window", [(3, 1, 1), (3, 2, 1), (5, 1, 2), (13, 1, 6)])
@pytest.mark.parametrize("op", ["max", "avg"])
def test_wide_pixels(op, window, channels):
    x = noise((1, channels, 8, 14), channels_last=True)
    check_fenced(cases.Case(f"{op}_pool2d", [x], window, {}, 1.0 if op == "avg" else None))


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("shape", [(9001,), (300, 41), (6, 70, 130)])
def test_indices_of_many_blocks_and_bands(shape, channels):
    """Where a whole window is -inf, the padding ties with its cells."""
    x = np.round(noise((2, channels, *shape), channels_last=True))
    x[1, ..., :9] = -np.inf
    check_fenced(cases.Case(f"max_pool{len(shape)}d", [x], (3, 2, 1), {"return_indices": True}))


@pytest.mark.parametrize("shape", [(1, 2, 1), (2, 3, 5, 1), (2, 3, 1, 4, 1)])
def test_padding_around_a_single_column(shape):
    """The stride of an axis of one cell says nothing about where its padding would lie."""
    x, options = noise(shape, channels_last=True), {"count_include_pad": False}
    check_fenced(cases.Case(f"avg_pool{len(shape) - 2}d", [x], (2, 2, 1), options, 1.0))


@pytest.mark.parametrize("seed", range(64))
def test_planes_as_flat_runs(seed):
    """Windows at stride 1 that keep the width, on rows shorter than a vector, about as long, and longer."""
    rng = np.random.default_rng(seed)
    width = draws.pick(rng, [1, 2, 5, 15, 16, 17, 35, 64, 67, 300])
    channels = draws.pick(rng, [1, 1, 2, 3, 4])
    shape = 2, channels, int(rng.integers(800, 20_000)) // width + 1, width
    dtype = draws.pick(rng, ["float32", "float32", "float64", "uint8", "int8", "int16"])
    x = draws.dense(draws.values(rng, shape, dtype), channels_last=True)
    height, across = draws.pick(rng, [(3, 3), (3, 3), (2, 2), (1, 5), (2, 4), (4, 2)])
    left, op = int(rng.integers(across)), draws.pick(rng, ["max", "min", "avg", "avg"])
    padding = *map(int, rng.integers(0, height, 2)), left, across - 1 - left
    options = {"count_include_pad": bool(rng.integers(2))} if op == "avg" else {}
    if x.dtype.itemsize == 1:
        options["quant"] = pk.Quantization(0.5, 7)
    window = (height, across), 1, padding
    check_fenced(cases.Case(f"{op}_pool2d", [x], window, options, 1.0 if op == "avg" else None))


@pytest.mark.parametrize("channels", [224, 601])
def test_threads_share_the_channels_of_one_image(set_threads, channels):
    case = cases.Case("adaptive_avg_pool2d", [noise((1, channels, 40, 50), True)], (1,), {}, 1.0)
    results = set()
    (plan,) = OPERATORS[Pooling](problem := problem_of(case), whole(problem.dst), host_target())
    assert plan.items > 1
    check_fenced(case)
    for threads in (1, 2, 3):
        set_threads(threads)
        results.add(case("cpu")[0].tobytes())
    assert len(results) == 1
