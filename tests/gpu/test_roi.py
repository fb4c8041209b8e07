"""The ROI schedules of a large GPU, on boxes that random draws seldom reach."""

from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import poolkit as pk
from poolkit.api.call import call
from poolkit.api.requests.backward import Backward
from poolkit.api.requests.roi import AlignBoxes, AlignLevels, PoolBoxes
from poolkit.api.size_classes import forget
from poolkit.core import selection
from poolkit.core.window import whole
from poolkit.gpu.common.planning import Setting
from poolkit.gpu.operators import OPERATORS
from poolkit.gpu.roi.backward.tiles import WORKSPACE_BYTES
from poolkit.gpu.runtime.device import Traits
from support import cases, skewed
from support.draws import dense
from support.plans import planned_for, problem_of

H100 = {"family": "nvidia", "local_bytes": 48 << 10, "compute_units": 132}


def planned_for_an_h100(schedule=None, **knobs):
    return planned_for(schedule, knobs, **H100)


def every_size(rng, count, shape, rotated=False):
    """From a tenth of a cell to more than the map. Half of the boxes pile up on one spot."""
    sides = np.array(shape[:1:-1])
    extents = rng.uniform(0.3, 1.2, (count, len(sides))) * np.geomspace(0.1, sides, count)
    centres = np.where(np.arange(count)[:, None] % 2, 0.4, rng.random(extents.shape)) * sides
    numbers = (
        (centres, extents, rng.uniform(-4, 4, count))
        if rotated
        else (centres - extents / 2, centres + extents / 2)
    )
    return np.column_stack([rng.integers(0, shape[0], count), *numbers]).astype(np.float32)


class Layer(NamedTuple):
    request: PoolBoxes | AlignBoxes
    shape: tuple
    channels_last: bool
    boxes: int
    schedule: str = "direct"
    knobs: dict | None = None


LAYERS = {
    "huge bins": Layer(PoolBoxes(2), (2, 3, 150, 190), False, 9),
    "tiny bins": Layer(PoolBoxes((40, 19)), (1, 21, 30, 50), True, 12, knobs={"shares": 1}),
    "crowded": Layer(PoolBoxes(3), (3, 2, 20, 90), False, 5000, knobs={"shares": 2}),
    "staged": Layer(PoolBoxes(2), (2, 6, 20, 25), False, 700, "staged", {"work_group": 32}),
    "staged samples": Layer(AlignBoxes(2, aligned=True), (2, 1, 80, 110), False, 9, "staged", {"teams": 1}),
    "tiny samples": Layer(AlignBoxes((21, 40)), (1, 37, 12, 30), True, 12, knobs={"shares": 1}),
    "many samples": Layer(AlignBoxes(3, 1.0, 2), (3, 8, 20, 40), True, 1500, knobs={"shares": 2}),
    "patches": Layer(AlignBoxes((7, 5), 1.0, 2), (2, 38, 120, 170), False, 24, "patches"),
    "adaptive patches": Layer(AlignBoxes((7, 5), aligned=True), (2, 38, 60, 170), False, 24, "patches"),
    "max": Layer(AlignBoxes(9, mode="max"), (2, 5, 70, 90), False, 40),
    "rotated": Layer(AlignBoxes((3, 2), aligned=True, rotated=True), (2, 5, 70, 90), True, 40),
    "3-D": Layer(AlignBoxes((2, 5, 3), rank=3), (2, 3, 9, 30, 40), False, 30),
    "large batch": Layer(AlignBoxes(2), (300, 1, 6, 7), False, 700),
    "narrow": Layer(PoolBoxes(3, position_sensitive=True), (2, 9, 300, 13), True, 300, knobs={"teams": 1}),
    "cleared": Layer(PoolBoxes((2, 3), position_sensitive=True), (2, 30, 190, 190), True, 9),
    "ps_roi_align": Layer(AlignBoxes(3, aligned=True, position_sensitive=True), (2, 18, 70, 90), False, 40),
}


@pytest.mark.heavy
@pytest.mark.parametrize("name", LAYERS)
def test_boxes_of_every_size_as_on_the_cpu(gpu, name):
    layer, rng = LAYERS[name], np.random.default_rng(0)
    request = layer.request._replace(trains=True, layout="NCDHW" if name == "3-D" else "NCHW")
    x = dense(rng.standard_normal(layer.shape, np.float32), layer.channels_last)
    rois = every_size(rng, layer.boxes, layer.shape, name == "rotated")
    forward = cases.Case(request, [x, rois])
    y, *indices = forward("cpu")
    grad = dense(rng.standard_normal(y.shape, np.float32), layer.channels_last)
    backward = cases.Case(Backward(request, layer.shape, layer.channels_last), [grad, rois, *indices])
    with planned_for_an_h100(layer.schedule, **layer.knobs or {}) as choices:
        results, (gradient,) = forward(gpu), backward(gpu)
        assert_array_equal(backward(gpu)[0], gradient)
    assert {choice.schedule for choice in choices} == {layer.schedule}
    for found, wanted in zip((*results, gradient), (y, *indices, *backward("cpu")), strict=True):
        tolerance = 0 if found.dtype.kind == "i" else 1e-5 * abs(wanted).max()
        assert_allclose(found, wanted, rtol=0, atol=tolerance)


@pytest.mark.heavy
@pytest.mark.parametrize("dtype", ["uint8", "int16"])
def test_patches_of_integers_have_the_cpus_bytes(gpu, dtype):
    rng, shape = np.random.default_rng(0), (2, 9, 60, 170)
    x, rois = cases.values(rng, shape, dtype), every_size(rng, 24, shape)
    with planned_for_an_h100("patches"):
        assert_array_equal(pk.roi_align(x, rois, (7, 5), device=gpu), pk.roi_align(x, rois, (7, 5)))


@pytest.mark.heavy
@pytest.mark.parametrize(
    "request_", [PoolBoxes(1, trains=True), AlignBoxes(1, 1.0, 1)], ids=["pool", "align"]
)
def test_small_gradients_survive_beside_huge_and_infinite_ones(gpu, request_):
    """Each box is one cell, and each cell has three boxes."""
    terms = np.float32(
        [
            [1e30, 3e30, -2e30],
            [1e-30, 3e-30, -2e-30],
            [np.inf, 1, np.inf],
            [0.1, 0.2, 0.3],
            [-np.inf, 5, 0],
            [np.inf, -np.inf, 1],
            [np.nan, 1, 2],
            [3e38, 3e38, 1],
            [1e-37, -1e-37, 0],
        ]
    )
    x, near = np.zeros((1, 1, 1, len(terms)), np.float32), np.arange(len(terms)).repeat(3)
    near = near - (0.5 if isinstance(request_, AlignBoxes) else 0)
    rois = np.float32([[0, at, -0.5, at, 0] for at in near])
    _, *indices = cases.Case(request_, [x, rois])("cpu")
    with planned_for_an_h100():
        found = call(Backward(request_, x.shape, False), (terms.reshape(-1, 1, 1, 1), rois, *indices), gpu)
    with np.errstate(all="ignore"):
        assert_allclose(found.ravel(), terms.sum(axis=1), rtol=3e-7)


@pytest.mark.heavy
@pytest.mark.parametrize(("channels_last", "staged"), [(False, 2), (True, 0)])
def test_one_launch_does_all_levels(gpu, channels_last, staged):
    rng = np.random.default_rng(0)
    maps = [dense(rng.standard_normal((2, 8, 48 >> k, 64 >> k), np.float32), channels_last) for k in range(4)]
    request = AlignLevels((3, 2), 2, (1.0, 0.5, 0.25, 0.125), (16.0, 100.0, 600.0))
    with planned_for_an_h100(staged=staged):
        assert cases.check(cases.Case(request, [*maps, every_size(rng, 30, maps[0].shape)], scale=1.0), gpu)


@pytest.mark.heavy
def test_parts_of_a_window_add_floats_in_the_same_order(gpu):
    rng, shape = np.random.default_rng(0), (1, 6, 90, 100)
    x, rois = rng.standard_normal(shape, np.float32), every_size(rng, 6, shape)
    with planned_for_an_h100():
        described = (pk.TensorInfo(a.shape, a.dtype) for a in (x, rois))
        kernel = pk.RoiAlignKernel.configure(*described, None, pk.RoiAlignInfo(2), device=gpu)
        entire, pieced = np.zeros((2, *kernel.dst.shape), np.float32)
        kernel.run(x, rois, entire)
        for boxes in kernel.window.split(2, 0):
            for part in boxes.split(2, 1):
                kernel.run(x, rois, pieced, window=part)
    assert entire.all() and np.array_equal(pieced, entire)


@pytest.mark.parametrize("name", ["staged", "crowded", "rotated", "3-D", "patches"])
def test_one_bad_row_among_hundreds_under_each_check(gpu, name):
    (request, shape, _, _, schedule, knobs), rng = LAYERS[name], np.random.default_rng(0)
    x, rois = np.ones(shape, np.float32), every_size(rng, 300, shape, name == "rotated")
    rois[299, -1] = 5000 if name == "rotated" else np.inf
    arrays = skewed.copy(x, gpu, 0), skewed.copy(rois, gpu, 0)
    with planned_for_an_h100(schedule, **knobs or {}):
        with pytest.raises(ValueError, match=r"^rois\[299\]"):
            call(request, arrays)
        ignored = call(request, arrays, check=False).get()
        marked = call(request, arrays, check=None).get()
        with pytest.raises(ValueError, match=r"earlier call .* rois\[299\]"):
            call(request, arrays, check=False)
    assert not ignored[299].any() and np.isnan(marked[299]).all()
    assert_array_equal(marked[:299], ignored[:299])


@pytest.mark.parametrize(
    ("shape", "bins", "dtype", "count"),
    [((2, 1, 12, 12, 12), (3, 3, 2), "bfloat16", 12), ((1, 1, 130, 8), (2, 2), "float32", 108)],
)
def test_a_tile_that_overhangs_the_gradient_stores_nothing_past_it(gpu, shape, bins, dtype, count):
    """PoCL miscompiles these kernels if they have a second exit."""
    rng = np.random.default_rng(0)
    request = Backward(AlignBoxes(bins, aligned=True, rank=len(bins), trains=True), shape, False)
    grad = cases.values(rng, (count, 1, *bins), dtype, special=False)
    assert cases.check(cases.Case(request, [grad, every_size(rng, count, shape)], scale=40.0), gpu)


@pytest.mark.parametrize("side", [8, 300, 3000])
def test_a_backward_pass_keeps_to_its_workspace(side):
    grad, rois = np.empty((4000, 1, 9, 9), np.float32), np.empty((4000, 5), np.float32)
    problem = problem_of(cases.Case(Backward(AlignBoxes(9), (2, 1, side, side), False), [grad, rois]))
    setting = Setting(Traits("", max_work_group=1024, dialect={}, **H100), {"shares": 10**6}, (16,) * 3)
    workspace = OPERATORS[type(problem)].steps(problem, whole(problem.dst), setting)[0].workspace
    assert workspace <= WORKSPACE_BYTES and bool(workspace) == (side < 3000)


@pytest.mark.parametrize(
    ("request_", "shape", "channels_last", "kernels"),
    [
        (AlignBoxes(3), (300, 1, 6, 7), False, ["spans", "gather"]),
        (PoolBoxes(3, position_sensitive=True), (2, 9, 400, 400), True, ["shares", "gather"]),
    ],
)
def test_a_large_batch_is_indexed_and_a_piecemeal_gradient_cleared(request_, shape, channels_last, kernels):
    grad, rois = np.empty((4, 1, 3, 3), np.float32), np.empty((4, 5), np.float32)
    problem = problem_of(cases.Case(Backward(request_, shape, channels_last), [grad, rois]))
    setting = Setting(Traits("", max_work_group=1024, dialect={}, **H100), {}, (16,) * 3)
    steps = OPERATORS[type(problem)].steps(problem, whole(problem.dst), setting)
    assert [step.name.rpartition("_")[2] for step in steps] == kernels


def test_a_slice_of_the_boxes_is_not_planned_again(gpu):
    x = np.random.default_rng(0).random((2, 8, 23, 29), np.float32)
    rois = np.float32([[0, 1, 2, 9, 11], [1, 3, 0, 20, 14]])
    arrays = skewed.copy(x, gpu, 0), skewed.copy(rois, gpu, 5)
    forget()
    with selection.observed() as choices:
        y = pk.roi_align(*arrays, 3, layout="NCHW")
    assert len(choices) == 1
    assert_allclose(y.get(), pk.roi_align(x, rois, 3, layout="NCHW", device="reference"), 1e-5)
