"""The block schedules that random draws rarely reach, against guard pages and under each instruction set."""

import numpy as np
import pytest

import poolkit as pk
from poolkit.api.pyramids import Levels
from poolkit.api.requests.blocks import Blocks
from support import cases, changing, guards, needs, pyramids

#: Shapes and blocks: lines with several passes, wide blocks, short rows, channels, and rows cut into boxes.
SCHEDULES = [
    ((41, 333), (19, 5)),
    ((7, 1000), (3, 90)),
    ((5, 9, 131), (2, 2, 2)),
    ((9, 75, 3), (2, 2, 1)),
    ((11, 90, 3), (5, 7, 1)),
    ((9, 7, 37), (2, 3, 1)),
    ((9, 75, 6), (2, 2, 1)),
    ((30, 14, 15), (1, 7, 7)),
    ((3, 70_001), (2, 2)),
    ((11, 203), (5, 5)),
    ((40, 95), (17, 18)),
    ((35, 1111), (16, 16)),
    ((3, 700), (1, 16)),
]


@pytest.mark.heavy
@pytest.mark.parametrize(("shape", "block"), SCHEDULES, ids=str)
@pytest.mark.parametrize(
    ("op", "dtype", "nodata"),
    [
        ("mean", "int8", None),
        ("mean", "float32", 0),
        ("min", "float32", 0),
        ("max", "uint8", None),
        ("median", "uint16", None),
        ("median", "uint8", None),
        ("mode", "int64", 0),
    ],
)
def test_each_schedule_stays_within_its_arrays(shape, block, op, dtype, nodata):
    x = np.random.default_rng(0).integers(0, 9, shape).astype(dtype)
    case = cases.Case("block_reduce", [x], (block, op), {"nodata": nodata}, 1.0)
    expected = case("reference")
    for at_end in (False, True):
        cases.assert_same(*guards.run(case, expected, at_end), *expected, case.scale, str(case))


@pytest.mark.heavy
@pytest.mark.parametrize(("shape", "block"), SCHEDULES, ids=str)
def test_a_pyramid_stays_within_its_scratch(shape, block):
    x = np.random.default_rng(0).integers(-99, 99, shape, np.int16)
    wanted = pk.pyramid(x, 7, block, device="reference")
    for at_end in (False, True):
        with guards.fenced_scratch(at_end) as ran:
            levels = pk.pyramid(guards.copy(x, at_end), 7, block)
        assert ran and all(map(np.array_equal, levels, wanted))


@pytest.mark.parametrize("ties", ["even", "away"])
def test_threads_and_ties_in_a_large_pyramid(set_threads, ties):
    set_threads(3)
    x = np.random.default_rng(0).integers(-2, 2, (300, 2100), np.int16)
    options = {"convention": pk.Convention(ties=ties)}
    for level, wanted in zip(
        pk.pyramid(x, 5, **options), pk.pyramid(x, 5, device="reference", **options), strict=True
    ):
        pyramids.assert_same_level(level, wanted, True)


@pytest.mark.heavy
def test_pyramids_under_each_instruction_set(level):
    script = """
    x = np.random.default_rng(0).integers(0, 256, (70, 300, 3), np.uint8)
    for image, block in ((x, (2, 2, 1)), (x[..., 0].astype(np.float32), 2)):
        levels, wanted = (pk.pyramid(image, 4, block, nodata=7, device=d) for d in ("cpu", "reference"))
        assert all(map(np.allclose, levels, wanted))
    """
    needs.python(script, POOLKIT_CPU=level)


def test_pyramids_of_many_sizes_share_a_few_kernels_and_plans():
    def layer(draw):
        return Levels(Blocks((2, 2), "mean", levels=4)), [changing.key((draw.side(), draw.side()))]

    with changing.counting("cpu") as (kernels, plannings):
        changing.meet("cpu", layer, changing.draws(1, 20), 300)
        assert len(plannings) <= 8
        changing.meet("cpu", layer, changing.draws(1), 100)
    assert len(kernels) <= 6


def test_a_replayed_pyramid_hands_over_with_its_own_sizes():
    for side in range(70, 76):
        levels = pk.pyramid(np.full((side, 2 * side), 3e38, np.float32), 7)
        assert levels[0].shape == (-(-side // 2), side)
        assert all(np.allclose(level, 3e38) for level in levels)
