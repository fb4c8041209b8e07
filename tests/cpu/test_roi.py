"""The schedules of the ROI operators: their cuts into items, their bounds, and their order of sums."""

import numpy as np
import pytest

import poolkit as pk
from poolkit.api.requests.backward import Backward
from poolkit.api.requests.roi import AlignBoxes, PoolBoxes
from poolkit.core import selection
from poolkit.core.window import whole
from poolkit.cpu.codegen.target import host_target
from poolkit.cpu.operators import OPERATORS
from support import cases, draws, guards
from support.cases.roi import boxes
from support.plans import problem_of

TRAINING = {
    "pool": PoolBoxes((3, 2), trains=True),
    "align": AlignBoxes((3, 2)),
    "max": AlignBoxes((3, 2), mode="max", trains=True),
    "ps_pool": PoolBoxes((3, 2), position_sensitive=True),
    "ps_align": AlignBoxes((3, 2), sampling_ratio=2, position_sensitive=True),
    "rotated": AlignBoxes((3, 2), rotated=True),
    "3d": AlignBoxes((2, 3, 2), sampling_ratio=1, rank=3),
}


def inputs(name, shape, count, dtype="float32", channels_last=False):
    rng = np.random.default_rng(0)
    shape = (*shape, 5) if name == "3d" else shape
    rois = boxes(rng, count, shape[0], shape[2:], 1.0, rotated=name == "rotated").astype(np.float32)
    return draws.dense(rng.standard_normal(shape).astype(dtype), channels_last), rois


def check_fenced(case):
    expected = case("reference")
    for actual, wanted in zip(guards.run(case, expected, at_end=True), expected, strict=True):
        cases.assert_same(actual, wanted, case.scale, str(case))


def check_on(schedule, case):
    with selection.observed(force=schedule) as choices:
        check_fenced(case)
    assert {choice.schedule for choice in choices} == {schedule}


def plan_of(case):
    problem = problem_of(case)
    return OPERATORS[type(problem)](problem, whole(problem.dst), host_target())[0]


def quick_once(names, others):
    """Each schedule with each operator that it takes. Its first is in the quick tests."""
    return [
        pytest.param(*others, name, marks=[pytest.mark.heavy] * (place > 0))
        for place, name in enumerate(names)
    ]


WHOLE_CHANNELS = ["align", "pool", "max", "rotated", "3d"]
MEANS = [name for name in TRAINING if name not in ("pool", "max")]


@pytest.mark.parametrize(
    ("schedule", "channels_last", "name"),
    [
        *quick_once(WHOLE_CHANNELS, ("packed", True)),
        *quick_once(TRAINING, ("strided", False)),
        *quick_once(WHOLE_CHANNELS, ("staged", False)),
        *quick_once(["align", "pool", "3d"], ("lines", False)),
        *quick_once(["pool", "align"], ("lines", True)),
    ],
)
def test_each_forward_schedule(schedule, channels_last, name):
    arrays = inputs(name, (2, 18, 11, 9), 9, channels_last=channels_last)
    check_on(schedule, cases.Case(TRAINING[name], list(arrays), scale=1.0))


@pytest.mark.parametrize(
    ("schedule", "channels_last", "dtype", "name"),
    [
        *quick_once(TRAINING, ("bins", True, "float32")),
        *quick_once(["pool", "ps_pool"], ("bins", False, "float16")),
        *quick_once(TRAINING, ("bins", False, "float32")),
        *quick_once(TRAINING, ("wide_bins", False, "float32")),
        *quick_once(["pool", "align"], ("wide_bins", True, "float32")),
        *quick_once(["align", "3d"], ("lines", False, "float32")),
        *quick_once(["align"], ("lines", True, "float16")),
        *quick_once(MEANS, ("staged", False, "float32")),
        *quick_once(["ps_align", "ps_pool"], ("staged", True, "float16")),
    ],
)
def test_each_backward_schedule(schedule, channels_last, dtype, name):
    arrays = inputs(name, (2, 6 if schedule == "lines" else 30, 11, 9), 9, dtype, channels_last)
    check_on(schedule, draws.backward(np.random.default_rng(1), TRAINING[name], *arrays, scale=40.0))


@pytest.mark.parametrize("bins", [(41, 13), (3, 300), (257, 2), (70, 70)])
def test_the_results_of_many_bins_are_transposed_a_few_lines_at_a_time(bins):
    case = cases.Case(PoolBoxes(bins, trains=True), list(inputs("pool", (1, 9, 11, 9), 2)))
    with selection.observed(force="staged"):
        assert plan_of(case).variant.target == "staged"
    check_on("staged", case)


def large_inputs(shape, channels_last):
    """A large map, under boxes that are small enough for the reference."""
    rng = np.random.default_rng(0)
    near = rng.uniform(-3, shape[:1:-1], (60, 2))
    rois = np.column_stack([rng.integers(0, shape[0], 60), near, near + rng.uniform(0, 30, near.shape)])
    return draws.dense(rng.standard_normal(shape, np.float32), channels_last), rois.astype(np.float32)


in_bands = pytest.mark.parametrize(
    ("schedule", "name", "shape", "channels_last"),
    [
        ("bins", "pool", (2, 2, 61, 4401), False),
        ("bins", "pool", (1, 35, 61, 600), True),
        ("bins", "align", (1, 35, 61, 600), True),
        ("bins", "ps_align", (1, 12, 61, 900), False),
        ("bins", "ps_pool", (1, 12, 61, 901), False),
        ("wide_bins", "ps_pool", (1, 12, 61, 901), False),
        ("lines", "align", (1, 3, 61, 1501), False),
        ("lines", "align", (1, 6, 61, 3000), True),
        ("staged", "align", (1, 18, 61, 400), False),
        ("staged", "ps_align", (1, 30, 61, 900), True),
    ],
)


def large_gradient(name, shape, channels_last):
    request = TRAINING[name]._replace(sampling_ratio=2) if name == "align" else TRAINING[name]
    return draws.backward(np.random.default_rng(1), request, *large_inputs(shape, channels_last), scale=40.0)


@in_bands
def test_a_large_gradient_goes_in_bands(schedule, name, shape, channels_last):
    case = large_gradient(name, shape, channels_last)
    with selection.observed(force=schedule):
        assert plan_of(case).parameters["bands"] > 1
    check_on(schedule, case)


@in_bands
def test_every_cell_of_a_band_gets_back_what_it_spilled(schedule, name, shape, channels_last):
    """Plain float32 sums of so many copies of a box would be off by several times the tolerance."""
    case, copies = large_gradient(name, shape, channels_last), 700
    case.arrays[0][...] = abs(case.arrays[0])
    case.arrays[:] = [array[:12] for array in case.arrays]
    (once,) = case("reference")
    repeated = [np.repeat(array, copies, 0) for array in case.arrays]
    case.arrays[:] = [draws.dense(a, channels_last) if a.ndim == 4 else a for a in repeated]
    with selection.observed(force=schedule):
        (result,) = guards.run(case, [once], at_end=True)
    np.testing.assert_allclose(result, once.astype(np.float64) * copies, 1e-6)


def test_the_boxes_of_a_large_map_go_band_by_band():
    case = cases.Case(PoolBoxes(4), list(large_inputs((2, 70, 130, 130), True)))
    assert plan_of(case).parameters["bands"] > 1
    check_fenced(case)


def test_a_gradient_lists_each_box_a_bounded_number_of_times():
    """Every image looking at every box would take quadratic time."""
    x, rois = inputs("align", (1000, 1, 4, 5), 300)
    case = draws.backward(np.random.default_rng(1), TRAINING["align"], x, rois, scale=40.0)
    assert plan_of(case).items <= 32
    check_fenced(case)


@pytest.mark.parametrize("channels_last", [False, True])
def test_indices_outside_the_plane_give_no_gradient(channels_last):
    rng, (x, rois) = np.random.default_rng(0), inputs("pool", (2, 35, 6, 7), 5, channels_last=channels_last)
    case = draws.backward(rng, TRAINING["pool"], x, rois, scale=40.0)
    case.arrays[2][...] = rng.choice([-(2**31), -1, 6 * 7, 2**31 - 1], case.arrays[2].shape)
    assert not guards.run(case, [x], at_end=True)[0].any()


@pytest.mark.parametrize(("count", "channels_last"), [(1, False), (3, True), (20, False), (20, True)])
def test_the_first_maximum_among_ties_zeros_and_nans(count, channels_last):
    rng = np.random.default_rng(count)
    x, rois = inputs("pool", (1, count, 12, 37), 30, channels_last=channels_last)
    for choices in ([0.0, -0.0, -1], [-np.inf], [1, 2, np.inf, np.nan, -np.nan, *[0] * 30]):
        x[...] = rng.choice(choices, x.shape)
        assert cases.check(cases.Case(PoolBoxes((3, 5), trains=True), [x, rois]), "cpu")


@pytest.mark.parametrize("function", [pk.roi_pool, pk.roi_align])
def test_cells_beside_a_box_do_not_reach_it(function):
    x = np.full((1, 2, 9, 70), np.nan, np.float32)
    x[..., 2:7, 20:31] = 4
    assert (function(x, [[0, 20, 2, 29, 5]], (2, 4)) == 4).all()


@pytest.mark.parametrize("ratio", [-1, 2])
def test_sums_have_the_same_bits_in_both_memory_orders(ratio):
    x, rois = inputs("align", (2, 40, 30, 200), 3)
    first, last = (
        pk.roi_align(draws.dense(x, order), rois, 5, sampling_ratio=ratio) for order in (False, True)
    )
    cases.assert_same(first, last)


def test_a_rotated_box_far_larger_than_the_map():
    x = np.random.default_rng(0).standard_normal((1, 2, 6, 9), np.float32)
    rois = np.array([[0, 30, -20, 90, 110, 0.7], [0, -25, 4, 70, 9, 3]], np.float32)
    assert cases.check(cases.Case(AlignBoxes((1, 2), rotated=True), [x, rois], scale=0.01), "cpu")


@pytest.mark.heavy
@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("name", ["pool", "align", "ps_align"])
def test_gradients_do_not_depend_on_the_threads(set_threads, name, channels_last):
    x, rois = inputs(name, (2, 264, 70, 60), 400, channels_last=channels_last)
    request = TRAINING[name]
    grad, *indices = cases.Case(request, [x, rois])("cpu")
    case, results = cases.Case(Backward(request, x.shape, channels_last), [grad, rois, *indices]), set()
    for threads in (1, 2, 5):
        set_threads(threads)
        results.add(case("cpu")[0].tobytes())
    assert len(results) == 1


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("name", ["pool", "align"])
def test_the_workspace_of_a_gradient_does_not_grow_with_the_map(name, dtype):
    grad, rois = np.zeros((20_000, 8, 3, 2), dtype), np.zeros((20_000, 5), np.float32)
    indices = [np.zeros(grad.shape, np.int32)] * (name == "pool")
    plan = plan_of(cases.Case(Backward(TRAINING[name], (1, 8, 2000, 2000), False), [grad, rois, *indices]))
    assert plan.scratch_bytes <= 3.1 * 2**20 + 32 * (2000 + 2000) + 8 * len(rois) + 4096


@pytest.mark.parametrize("options", [{}, {"mode": "max"}, {"rotated": True}])
def test_a_box_of_very_many_samples_is_cut_into_short_items(options):
    x, rois = np.zeros((1, 1, 9, 9), np.uint8), np.zeros((1, 5 + ("rotated" in options)), np.float32)
    plan = plan_of(cases.Case(AlignBoxes((1024, 1024), 1.0, 1024, **options), [x, rois]))
    samples = 1024**4
    assert samples / plan.items < 2**25 and plan.cost > samples


def test_the_gradient_of_very_many_boxes_is_cut_into_short_items():
    grad, rois = np.zeros((30_000, 3, 3, 2), np.float32), np.zeros((30_000, 5), np.float32)
    plan = plan_of(cases.Case(Backward(TRAINING["align"], (1, 3, 1000, 1000), False), [grad, rois]))
    assert plan.items >= 50
