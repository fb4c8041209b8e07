"""Each schedule of sliding statistics, past the seams of its tiles and against unreadable pages."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import poolkit as pk
from poolkit.api.size_classes import forget
from poolkit.core import selection
from support import cases, guards, needs

#: A schedule, and the statistic, type, shape and window of a call that it supports.
ROWS = [
    ("running", "mean", "uint8", (290, 150), (9, 3)),
    ("running", "median", "float32", (140, 40, 3), (3, 5, 1)),
    ("running", "std", "float64", (17000,), (45,)),
    ("histograms", "median", "uint8", (140, 270), (4, 5)),
    ("ranking", "median", "float64", (6000,), (130,)),
    ("ranking", "mode", "uint16", (40, 90), (4, 5)),
    ("running", "max", "int8", (9, 2500), (2, 411)),
    ("running", "sum", "int64", (5, 70, 20), (3, 9, 4)),
    ("running", "var", "float32", (30, 60, 5), (2, 50, 1)),
    ("running", "std", "uint16", (150, 5, 30), (8, 3, 1)),
    ("running", "count", "float16", (40, 200), (1, 101)),
    ("running", "min", "bool", (12, 12, 80), (3, 1, 2)),
    ("running", "median", "uint8", (30, 200), (6, 7)),
    ("histograms", "median", "int8", (30, 30, 3), (9, 8, 1)),
    ("ranking", "median", "int16", (20, 20, 70), (2, 3, 4)),
    ("ranking", "mode", "float32", (2500,), (77,)),
]
BORDERS = [None, "reflect", "constant", "wrap"]


def check(number, turn):
    """The turn decides the border, the holes and the order in memory."""
    schedule, op, dtype, shape, size = ROWS[number]
    rng = np.random.default_rng([number, turn])
    x = cases.values(rng, shape, dtype)
    x = x >> 14 if op == "sum" else x
    nodata = x.flat[0].item() if turn % 2 or op == "count" else None
    if nodata is not None:
        x[rng.random(shape) < 0.3] = nodata
    x = np.asfortranarray(x) if turn == 3 else x
    options = {"border": BORDERS[(number + turn) % len(BORDERS)], "nodata": nodata}
    case = cases.Case("window_reduce", [x], (size, op), options, 0.0 if op in ("var", "std") else None, 8)
    expected = case("reference")
    forget()
    with selection.observed(schedule) as choices:
        for at_end in (False, True):
            (result,) = guards.run(case, expected, at_end)
            cases.assert_same(result, *expected, case.scale, str(case), case.roundings)
    assert {choice.schedule for choice in choices} == {schedule}


@pytest.mark.parametrize(
    ("number", "turn"),
    [
        pytest.param(number, turn, marks=[pytest.mark.heavy] * (turn > 0 or number > 5))
        for number in range(len(ROWS))
        for turn in range(4)
    ],
)
def test_each_schedule(number, turn):
    check(number, turn)


@pytest.mark.heavy
@pytest.mark.parametrize("level", needs.X86_LEVELS[1:], indirect=True)
def test_each_schedule_with_narrower_vectors(level):
    script = f"""
    import runpy
    tests = runpy.run_path({__file__!r})
    for number in range(len(tests["ROWS"])):
        tests["check"](number, number % 3)
    """
    needs.python(script, POOLKIT_CPU=level)


@pytest.mark.parametrize(
    ("op", "dtype", "size", "schedule"),
    [
        ("median", "float32", 7, "running"),
        ("median", "uint8", 9, "histograms"),
        ("mode", "uint8", 3, "ranking"),
    ],
)
def test_the_quickest_schedule_is_chosen(op, dtype, size, schedule):
    forget()
    with selection.observed() as choices:
        pk.window_reduce(np.ones((20, 20), dtype), size, op, border="replicate")
    assert [choice.schedule for choice in choices] == [schedule]


@pytest.mark.parametrize("kind", ["alternating", "outlier"])
def test_medians_of_lines_that_are_hard_to_follow(kind):
    """The first jumps over blocks of numbers at each step, and the second defeats a sort by the top bits."""
    x = np.random.default_rng(0).random(12000)
    x = x + 10 * (np.arange(len(x)) % 2) if kind == "alternating" else np.append(1e9 + x, -1e300)
    result = pk.window_reduce(x, 3001, "median", align="end")[3000:]
    np.testing.assert_array_equal(result[::53], np.median(sliding_window_view(x, 3001)[::53], -1))


@pytest.mark.parametrize(
    ("op", "dtype", "padding", "options"),
    [
        ("avg", "float64", 0, {}),
        ("avg", "float32", (30, 7), {}),
        ("avg", "uint8", "same", {"clamp": (100, 130)}),
        ("max", "float32", 20, {"border": "reflect"}),
    ],
)
def test_long_pooling_windows_on_lines_are_running_totals(op, dtype, padding, options):
    x = cases.values(np.random.default_rng(0), (2, 3, 2000), dtype)
    case = cases.Case(f"{op}_pool1d", [x], (73, 1, padding), options, 1.0 if op == "avg" else None)
    forget()
    with selection.observed("sliding_lines") as choices:
        assert cases.check(case, "cpu")
    assert [choice.schedule for choice in choices] == ["sliding_lines"]
    forget()


@pytest.mark.parametrize(("op", "dtype"), [("avg", "uint16"), ("max", "float32")])
def test_large_pooling_windows_on_large_images_can_be_too(op, dtype):
    x = cases.values(np.random.default_rng(0), (130, 520, 4), dtype)
    forget()
    with selection.observed("sliding_lines") as choices:
        assert cases.check(cases.Case(f"{op}_pool2d", [x], ((15, 63), 1, (7, 9)), {"layout": "HWC"}), "cpu")
    assert [choice.schedule for choice in choices] == ["sliding_lines"]
    forget()


def test_running_totals_of_a_part_of_the_output():
    x = np.random.default_rng(0).integers(0, 256, (2, 3, 2000), np.uint8)
    with selection.observed("sliding_lines"):
        kernel = pk.Pool2dKernel.configure(
            pk.TensorInfo(x.shape, x.dtype, "NCL"), None, pk.PoolingInfo("avg", 73, 1, 9)
        )
        y = np.zeros(kernel.dst.shape, x.dtype)
        for part in kernel.window.split(7):
            kernel.run(x, y, window=part)
    np.testing.assert_array_equal(y, pk.avg_pool1d(x, 73, 1, 9, device="reference"))


def test_float_results_do_not_depend_on_the_threads(set_threads):
    x = np.random.default_rng(0).standard_normal((700, 900))
    results = set()
    for threads in (1, 3):
        set_threads(threads)
        results.add(pk.window_reduce(x, 11, "std").tobytes())
    assert len(results) == 1
