"""Float32 sums under boxes stay within 1e-6 of their terms, however many those are.

All terms are equal, so that their roundings add up and do not cancel.
"""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

from poolkit.api.requests.backward import Backward
from poolkit.api.requests.roi import AlignBoxes, PoolBoxes
from poolkit.api.size_classes import forget
from poolkit.core import selection
from support import cases, draws, needs

TERM = np.float32(20.1)
WHOLE_MAP = [0, 0, 0, 699, 599]


def on_each_schedule(case, device):
    forget()
    with selection.observed() as choices:
        case(device)
    for schedule in choices[0].terms if choices else [None]:
        forget()
        with selection.observed(force=schedule):
            yield schedule, case(device)[0]
    forget()


@pytest.mark.parametrize(
    ("request_", "box"),
    [
        (AlignBoxes(1), WHOLE_MAP),
        (AlignBoxes(2, sampling_ratio=700), [0, 3.3, 4.4, 5.5, 6.1]),
        (AlignBoxes(1, rotated=True), [0, 350, 300, 400, 380, 0.3]),
        (PoolBoxes(1, position_sensitive=True), WHOLE_MAP),
    ],
    ids=["adaptive", "fixed", "rotated", "ps_roi_pool"],
)
def test_the_mean_of_a_flat_bin_of_very_many_terms(compiled, request_, box):
    needs.long_loops(compiled)
    case = cases.Case(request_, [np.full((1, 5, 600, 700), TERM), np.float32([box])])
    for schedule, result in on_each_schedule(case, compiled):
        assert_allclose(result, TERM, rtol=1e-6, err_msg=str(schedule))


@pytest.mark.parametrize("channels_last", [False, pytest.param(True, marks=pytest.mark.heavy)])
@pytest.mark.parametrize(
    ("request_", "boxes"),
    [
        (AlignBoxes(2, sampling_ratio=2), 20_000),
        (AlignBoxes((256, 128)), 2),
        (AlignBoxes(1, sampling_ratio=700), 1),
        (PoolBoxes((256, 128), trains=True), 2),
        (PoolBoxes(1, position_sensitive=True), 20_000),
    ],
    ids=["boxes", "bins", "samples", "roi_pool", "ps_roi_pool"],
)
def test_a_gradient_that_piles_up_on_a_few_cells(compiled, request_, boxes, channels_last):
    x, rois = np.ones((1, 5, 8, 9), np.float32), np.float32([[0, 3.3, 4.2, 4.4, 5.3]] * boxes)
    grad, *indices = cases.Case(request_, [draws.dense(x, channels_last), rois])("cpu")
    grad[...] = TERM
    case = cases.Case(Backward(request_, x.shape, channels_last), [grad, rois, *indices])
    for schedule, result in on_each_schedule(case, compiled):
        total = result.sum((2, 3), np.float64)
        assert_allclose(total, float(TERM) * grad[:, 0].size, rtol=1e-6, err_msg=str(schedule))


def test_a_pile_of_any_value():
    """Some values round the same way at every step, in a line of bins and again on the canvas."""
    terms = np.random.default_rng(0).uniform(1, 2, (1, 2048, 1, 1)).astype(np.float32)
    request = Backward(AlignBoxes(64, sampling_ratio=1, aligned=True), (1, 2048, 8, 9), False)
    case = cases.Case(request, [np.tile(terms, (64, 64)), np.float32([[0, 3.5, 4.5, 3.5, 4.5]])])
    for schedule, result in on_each_schedule(case, "cpu"):
        assert_allclose(result[..., 4, 3], terms[..., 0, 0] * 64 * 64, rtol=8e-7, err_msg=schedule)


@pytest.mark.parametrize("upright", [False, True])
@pytest.mark.parametrize(("bins", "end"), [(1, 1500), (2, 2999), (3, 5900)])
def test_a_bin_over_1024_cells_long_takes_a_sample_for_each(compiled, bins, end, upright):
    line = np.random.default_rng(0).standard_normal(3000, np.float32)
    count = math.ceil(end / bins)
    positions = (np.arange(bins * count) + 0.5) * end / (bins * count)
    means = (np.interp(positions, range(3000), line) * (positions <= 3000)).reshape(bins, count).mean(1)
    x, rois, size = line.reshape(1, 1, 1, -1), np.float32([[0, 0, 0, end, 1]]), (1, bins)
    if upright:
        x, rois, size = x.swapaxes(2, 3), rois[:, [0, 2, 1, 4, 3]], size[::-1]
    case = cases.Case(AlignBoxes(size), [x, rois])
    for schedule, result in [("reference", case("reference")[0]), *on_each_schedule(case, compiled)]:
        assert_allclose(result.ravel(), means, atol=5e-5, err_msg=str(schedule))
    case = cases.Case(Backward(AlignBoxes(size), x.shape, False), [np.ones((1, 1, *size), x.dtype), rois])
    for schedule, grad in on_each_schedule(case, compiled):
        assert_allclose(grad.ravel() @ line, means.sum(), atol=5e-5, err_msg=str(schedule))
