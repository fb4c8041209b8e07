"""Every compiled back end agrees with the reference on seeded random calls."""

import numpy as np
import pytest

import poolkit as pk
from support import cases


@pytest.mark.parametrize("seed", range(16))
@pytest.mark.parametrize("operator", cases.DRAWS)
def test_agrees_with_the_reference(compiled, operator, seed):
    cases.check(cases.draw(operator, seed), compiled)


@pytest.mark.heavy
@pytest.mark.parametrize("batch", range(1, 16))
def test_many_more_pooling_layers(batch):
    for seed in range(16 * batch, 16 * batch + 16):
        cases.check(cases.draw("pool2d", seed), "cpu")


@pytest.mark.heavy
@pytest.mark.parametrize("operator", cases.DRAWS)
def test_most_drawn_calls_are_valid(operator):
    assert sum(cases.check(cases.draw(operator, seed), "reference") for seed in range(16)) >= 11


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("dtype", ["float32", "float16", "uint8"])
@pytest.mark.parametrize(
    ("op", "side", "window"),
    [
        ("max", 48, (3, 2, 1)),
        ("max", 32, (2, 2, 0)),
        ("avg", 35, (3, 1, 1)),
        ("avg", 24, (2, 2, 0)),
        ("max", 20, (5, 1, 2)),
        ("max", 19, (13, 1, 6)),
        ("avg", 7, (7, 7, 0)),
    ],
)
def test_layers_of_real_networks(compiled, layout, dtype, op, side, window):
    """Dense, aligned tensors take schedules that random strides rarely reach."""
    sizes = {"N": 2, "C": 96, "H": side, "W": side}
    x = cases.values(np.random.default_rng(side), [sizes[axis] for axis in layout], dtype)
    scale = None if op == "max" else 1.0
    assert cases.check(cases.Case(f"{op}_pool2d", [x], window, {"layout": layout}, scale), compiled)


@pytest.mark.parametrize("kernel", [3, (1, 2), (2, 4)])
@pytest.mark.parametrize(("op", "dtype"), [("avg", "float32"), ("max", "float16"), ("avg", "int8")])
def test_wide_pixels_at_stride_one(op, dtype, kernel):
    x = cases.values(np.random.default_rng(0), (2, 6, 23, 531), dtype)
    case = cases.Case(
        f"{op}_pool2d", [x], (kernel, 1, "same"), {"layout": "NHWC"}, None if op == "max" else 1.0
    )
    assert cases.check(case, "cpu")


@pytest.mark.parametrize(
    ("op", "dtype", "kernel"),
    [
        ("avg", "uint8", 2),
        ("max", "int8", 3),
        ("avg", "float16", 4),
        ("max", "float16", 2),
        ("avg", "uint16", 2),
    ],
)
def test_aligned_colour_images(compiled, op, dtype, kernel):
    x = cases.values(np.random.default_rng(kernel), (2, 13, 96, 3), dtype)
    assert cases.check(
        cases.Case(f"{op}_pool2d", [x], (kernel,), {"layout": "NHWC"}, None if op == "max" else 1.0), compiled
    )


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_float_sums_do_not_depend_on_the_threads(set_threads, layout):
    x = np.random.default_rng(0).standard_normal((3, 70, 90, 60), np.float32)
    results = []
    for threads in (1, 2, 5):
        set_threads(threads)
        results.append([pk.avg_pool2d(x, kernel, 1, layout=layout).tobytes() for kernel in (3, 11)])
    assert results[0] == results[1] == results[2]
