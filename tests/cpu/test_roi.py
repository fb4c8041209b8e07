"""The schedules of the ROI operators: their cuts into items, their bounds, and their order of sums."""

import numpy as np
import pytest

import poolkit as pk
from poolkit.api.prepare import forget
from poolkit.api.requests.backward import Backward
from poolkit.api.requests.roi import AlignBoxes, PoolBoxes
from poolkit.cpu.roi import backward, channels, lines, work
from poolkit.cpu.runtime.job import Job
from support import cases, draws, guards
from support.cases.roi import boxes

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


@pytest.fixture
def plans(monkeypatch):
    """Those of all jobs that are made from here on. None of them runs."""
    made = []
    monkeypatch.setattr(
        Job, "__init__", lambda job, plan, make=Job.__init__: made.append(plan) or make(job, plan)
    )
    monkeypatch.setattr(Job, "runner", lambda *_: lambda *_: 0)
    forget()
    yield made
    forget()


@pytest.mark.parametrize(
    ("dtype", "channels_last", "count"),
    [
        ("float32", False, 9),
        pytest.param("float32", True, 60, marks=pytest.mark.heavy),
        pytest.param("float16", False, 9, marks=pytest.mark.heavy),
    ],
)
@pytest.mark.parametrize("name", TRAINING)
def test_a_small_layer_cut_as_finely_as_a_huge_one(monkeypatch, name, dtype, channels_last, count):
    for module, limit, value in (
        (backward, "_BAND_BYTES", 2000),
        (backward, "_TALL", 3),
        (backward, "_LONGEST_ITEM", 1 << 21),
        (backward, "_PIXEL_BLOCK", 16),
        (channels, "_BAND_BYTES", 1),
        (lines, "_LINES_PER_BLOCK", 2),
        (work, "_LONGEST_ITEM", 4000),
    ):
        monkeypatch.setattr(module, limit, value)
    shape = (2, 90 if channels_last else 18, 11, 9)
    x, rois = inputs(name, shape, count // (1 + 3 * (name == "3d")), dtype, channels_last)
    check_fenced(cases.Case(TRAINING[name], [x, rois], scale=1.0))
    check_fenced(draws.backward(np.random.default_rng(1), TRAINING[name], x, rois, scale=40.0))


@pytest.mark.parametrize(("shape", "channels_last"), [((1, 3, 40, 90), False), ((2, 6, 23, 9), True)])
@pytest.mark.parametrize("ratio", [-1, 2])
def test_the_gradient_of_few_channels_in_bands(monkeypatch, shape, channels_last, ratio):
    monkeypatch.setattr(backward, "_BAND_BYTES", 100)
    monkeypatch.setattr(backward, "_TALL", 7)
    request = AlignBoxes((19, 5), sampling_ratio=ratio)
    arrays = inputs("align", shape, 4, "f4", channels_last)
    check_fenced(draws.backward(np.random.default_rng(1), request, *arrays, scale=40.0))


def test_an_index_outside_its_bin_still_gets_its_gradient():
    rng, (x, rois) = np.random.default_rng(0), inputs("pool", (2, 35, 6, 7), 5, channels_last=True)
    case = draws.backward(rng, TRAINING["pool"], x, rois, scale=40.0)
    case.arrays[2][...] = rng.integers(-1, 6 * 7, case.arrays[2].shape)
    check_fenced(case)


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
def test_gradients_do_not_depend_on_the_threads(monkeypatch, set_threads, name, channels_last):
    monkeypatch.setattr(backward, "_LONGEST_ITEM", 1 << 27)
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
def test_the_workspace_of_a_gradient_does_not_grow_with_the_map(plans, name, dtype):
    grad, rois = np.zeros((20_000, 8, 3, 2), dtype), np.zeros((20_000, 5), np.float32)
    indices = [np.zeros(grad.shape, np.int32)] * (name == "pool")
    cases.Case(Backward(TRAINING[name], (1, 8, 2000, 2000), False), [grad, rois, *indices])("cpu")
    assert plans[0].scratch_bytes <= 2**20 + 32 * (2000 + 2000) + 4096


@pytest.mark.parametrize("options", [{}, {"mode": "max"}, {"rotated": True}])
def test_a_box_of_very_many_samples_is_cut_into_short_items(plans, options):
    rois = np.zeros((1, 5 + ("rotated" in options)), np.float32)
    cases.Case(AlignBoxes((1024, 1024), 1.0, 1024, **options), [np.zeros((1, 1, 9, 9), np.uint8), rois])(
        "cpu"
    )
    samples = 1024**4
    assert samples / plans[0].items < 2**25 and plans[0].cost > samples


def test_the_gradient_of_very_many_boxes_comes_in_stages(plans):
    grad, rois = np.zeros((30_000, 3, 3, 2), np.float32), np.zeros((30_000, 5), np.float32)
    cases.Case(Backward(TRAINING["align"], (1, 3, 1000, 1000), False), [grad, rois])("cpu")
    assert plans[0].items >= 30 * plans[0].stage > 0
