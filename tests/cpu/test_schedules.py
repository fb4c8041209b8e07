"""The choice of a window schedule, and each schedule under each reducer and instruction set."""

import numpy as np
import pytest

import poolkit as pk
from poolkit.api.size_classes import forget
from poolkit.core import selection
from poolkit.cpu.codegen.target import host_target
from poolkit.cpu.pooling.choose import WINDOWS
from support import cases, cpu_schedules, guards, needs
from support.cpu_schedules import LAYERS, REDUCERS

PAIRS = [(schedule, r) for schedule in LAYERS for r in REDUCERS if cpu_schedules.applies(schedule, r)]


def test_every_schedule_has_its_layers():
    assert {schedule.name for schedule in WINDOWS.schedules} == set(LAYERS)


@pytest.mark.parametrize(("schedule", "reducer"), PAIRS)
def test_each_schedule_under_each_reducer(schedule, reducer):
    cpu_schedules.check(schedule, reducer)


@pytest.mark.heavy
def test_the_same_under_narrower_instruction_sets(level):
    script = """
    from support.cpu_schedules import LAYERS, REDUCERS, applies, check
    print(len([check(s, r) for s in LAYERS for r in REDUCERS if applies(s, r)]))
    """
    if level != host_target().name:
        assert int(needs.python(script, POOLKIT_CPU=level)) > 30


@pytest.mark.parametrize(
    ("shape", "layout", "info", "schedule"),
    [
        ((1, 2048, 7, 7), "NCHW", pk.PoolingInfo("avg", output_size=1), "whole_plane"),
        ((1, 112, 112, 64), "NHWC", pk.PoolingInfo("max", 3, 2, 1), "channels_last"),
        ((1, 40, 40, 256), "NHWC", pk.PoolingInfo("max", 13, 1, 6), "separable"),
    ],
)
def test_the_clear_cases_of_the_costs(shape, layout, info, schedule):
    with selection.observed() as choices:
        pk.Pool2dKernel.configure(pk.TensorInfo(shape, "float32", layout), None, info)
    assert [choice.schedule for choice in choices] == [schedule]


VIEWS = {
    "bgr": lambda x: x[..., :3].copy()[..., ::-1],
    "rgb": lambda x: x[..., :3],
    "mirrored": lambda x: x[:, ::-1],
    "green": lambda x: x[..., 1:2],
}


@pytest.mark.parametrize("width", [5, 283])
@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize(
    ("function", "arguments", "dtype"),
    [
        ("avg_pool2d", (2,), "uint8"),
        ("max_pool2d", (3, 1, 1), "float32"),
        ("sobel", (), "uint8"),
        ("window_reduce", (5, "mean"), "uint8"),
        pytest.param("sobel", (), "float32", marks=pytest.mark.heavy),
        pytest.param("window_reduce", (9, "max"), "float32", marks=pytest.mark.heavy),
        pytest.param("adaptive_avg_pool2d", (3,), "int16", marks=pytest.mark.heavy),
        pytest.param("block_reduce", (4, "max"), "uint16", marks=pytest.mark.heavy),
    ],
)
def test_a_view_of_channels_is_loaded_in_vectors_within_its_ends(function, arguments, dtype, view, width):
    x = VIEWS[view](np.random.default_rng(0).integers(0, 200, (9, width, 4)).astype(dtype))
    case = cases.Case(function, [x], arguments, {"layout": "HWC"})
    expected = case("reference")
    for at_end in (False, True):
        for pair in zip(guards.run(case, expected, at_end), expected, strict=True):
            cases.assert_same(*pair, None, str(case))
    forget()
