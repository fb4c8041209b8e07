"""Unpooling of tensors that are large enough to be cut into bands, or small enough to be stacked."""

import numpy as np
import pytest

import poolkit as pk
from poolkit.api.ranks import Ranked
from poolkit.api.requests.unpooling import Unpool
from poolkit.core import selection
from support import cases, draws, guards

LAYERS = [
    ((1, 1, 40_000), (3, 1, 1)),
    ((1, 3, 20_000), (5, 2, 2)),
    ((1, 2, 30_011), (2, 3, 0)),
    ((1, 3, 301, 70), (4, 2, 2)),
    ((1, 17, 131, 18), (2, 2, 0)),
    ((1, 2, 75, 20, 23), (3, 1, 1)),
    ((1, 2, 41, 30, 31), (3, 3, 0)),
    ((131, 3, 9), (4, 1, 0)),
    ((67, 5, 7, 6), (3, 2, 1)),
]


def layer(shape, geometry, channels_last, strays):
    """The forward and backward cases. Stray indices repeat those of inputs a few rows away."""
    rng, rank = np.random.default_rng(0), len(shape) - 2
    original = draws.dense(rng.standard_normal(shape, np.float32), channels_last)
    x, indices = getattr(pk, f"max_pool{rank}d")(original, *geometry, return_indices=True, device="reference")
    rows = indices.shape[2]
    for row in rng.integers(0, rows, strays):
        indices[:, :, row] = indices[:, :, np.clip(row + rng.integers(-40, 40), 0, rows - 1)]
    x = draws.dense(rng.standard_normal(x.shape, np.float32), channels_last)
    request, indices = Unpool(*geometry, shape[2:], Ranked(rank)), draws.dense(indices, channels_last)
    return cases.Case(request, [x, indices]), draws.backward(rng, request, x, indices, scale=None)


@pytest.mark.parametrize("strays", [3, *(pytest.param(n, marks=pytest.mark.heavy) for n in (0, 200))])
@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize(("shape", "geometry"), LAYERS)
def test_the_last_of_repeated_indices_wins_across_bands(shape, geometry, channels_last, strays):
    for case in layer(shape, geometry, channels_last, strays):
        (expected,) = case("reference")
        cases.assert_same(*guards.run(case, [expected], at_end=True), expected, None, str(case))


@pytest.mark.parametrize(("shape", "geometry"), LAYERS)
def test_the_indices_of_a_pooling_layer_need_one_pass(shape, geometry):
    for case in layer(shape, geometry, True, 0):
        with guards.fenced_scratch(at_end=False) as ran:
            case("cpu")
        assert len(ran) == 1


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize(
    ("schedule", "geometry"),
    [
        ("side_by_side", (2, 2, 0)),
        pytest.param("side_by_side", (3, 3, 0), marks=pytest.mark.heavy),
        ("bands", (2, 2, 0)),
        ("stacked", (2, 2, 0)),
    ],
)
def test_each_schedule_needs_no_second_pass(schedule, geometry, channels_last):
    shape = (3, 17, 9, 13) if channels_last or schedule == "stacked" else (3, 2, 9, 71)
    for case in layer(shape, geometry, channels_last, 0):
        with selection.observed(force=schedule), guards.fenced_scratch(at_end=True) as ran:
            (result,) = case("cpu")
        assert len(ran) == 1 and schedule in ran[0]
        cases.assert_same(result, *case("reference"))
