"""Chains agree with the reference: on each schedule, instruction set and path of a gradient."""

import numpy as np
import pytest

from poolkit.api.prepare import Given
from poolkit.api.requests.chains import Chain, ChainBackward
from poolkit.api.requests.pooling import Adaptive, Sliding
from poolkit.core import selection
from poolkit.core.arrays import HOST, Description
from poolkit.gpu.pooling.choose import WINDOWS
from poolkit.ops.chains.activations import Activation
from support import cases, changing, guards, needs, plans, skewed
from support.cases import chains
from support.draws import dense


def stem(shape, channels_last, pool, dtype="float16", norm="batch"):
    rng = np.random.default_rng(0)
    x = dense(rng.standard_normal(shape).astype(dtype), channels_last)
    return chains.both_passes(rng, x, Chain(norm, Activation("leaky_relu", 0.1), pool, 1e-3))


def by_taps(*window):
    return Sliding("max", *window, return_indices=True, narrow_indices=True)


def assert_same_bits(results, others):
    for result, other in zip(results, others, strict=True):
        cases.assert_same(result, other)


@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(n, marks=pytest.mark.heavy) for n in range(4, 16))]
)
def test_drawn_chains_and_their_bits_at_any_size(compiled, seed):
    for case in chains.drawn(seed, compiled != "cpu"):
        with plans.planned_for() if compiled != "cpu" else guards.fenced_scratch(True):
            assert cases.check(case, compiled)
            plain = case(compiled)
        with plans.every_number_traced():
            assert_same_bits(case(compiled), plain)


@pytest.mark.heavy
def test_each_instruction_set_against_guard_pages(level):
    script = """
    from support import cases, guards
    from support.cases import chains
    for seed in range(16, 28):
        for case in chains.drawn(seed, False):
            expected = case("reference")
            for result, wanted in zip(guards.run(case, expected, seed % 3 > 0), expected):
                cases.assert_same(result, wanted, case.scale, str(case), case.roundings)
    """
    needs.python(script, POOLKIT_CPU=level)


@pytest.mark.parametrize(
    ("shape", "channels_last", "pool", "kernel"),
    [
        ((3, 5, 7, 7), False, Adaptive("avg", 1), "whole_plane"),
        ((2, 37, 9, 9), True, Sliding("max", 2, return_indices=True), "channels_last"),
        ((2, 37, 9, 9), True, Sliding("avg", 3, 2, 1), "channels_last"),
    ],
)
def test_the_cpus_pooling_kernels_take_the_prologue(shape, channels_last, pool, kernel):
    case = stem(shape, channels_last, pool, "float32")[0]
    with guards.fenced_scratch(True) as ran, selection.observed(kernel):
        assert cases.check(case, "cpu")
    assert len(ran) == 3 and ran[-1].startswith("leaky_relu") and kernel in ran[-1]


@pytest.mark.heavy
@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("schedule", [schedule.name for schedule in WINDOWS.schedules])
def test_each_gpu_schedule_takes_the_prologue(gpu, schedule, channels_last):
    channels_last &= schedule != "whole_plane"
    for pool in Sliding("avg", 3, 1, 1), Sliding("max", (3, 1), 1):
        plans.check_with(gpu, stem((3, 8, 9, 10), channels_last, pool)[0], {}, schedule, **plans.NVIDIA)


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("shape", "channels_last", "pool"),
    [
        ((2, 16, 9, 10), True, by_taps(3, 2, 1)),
        ((2, 131, 9, 10), True, by_taps(3, 2, 1)),
        ((2, 3, 12, 14), False, by_taps(2)),
        ((2, 3, 8, 16), False, Sliding("avg", 2)),
        ((5, 8, 1, 1), True, by_taps(3, 2, 1)),
    ],
)
def test_each_path_of_a_gradient_in_many_parts(gpu, shape, channels_last, pool):
    for case in stem(shape, channels_last, pool):
        plans.check_with(gpu, case, {"share": 1, "work_group": 24}, **plans.NVIDIA)


@pytest.mark.heavy
def test_misaligned_arrays(gpu):
    for case in stem((2, 8, 6, 8), True, by_taps(2)):
        for result, wanted in zip(skewed.run(case, gpu, 1), case("reference"), strict=True):
            cases.assert_same(result, wanted, case.scale, str(case), case.roundings)


@pytest.mark.heavy
def test_oclgrind_finds_no_stray_access_or_race():
    script = """
from ops.test_chains import by_taps, plans, stem
for shape, channels_last, window in ((2, 8, 5, 6), True, (3, 2, 1)), ((2, 3, 5, 7), False, (3, 1, 1)):
    for case in stem(shape, channels_last, by_taps(*window)):
        plans.check_with("opencl", case, {"share": 1, "work_group": 32}, family="nvidia")
print("checked")
"""
    assert plans.under_oclgrind(script) == "checked"


@pytest.mark.heavy
@pytest.mark.parametrize("family", changing.KINDS)
@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("op", ["max", "avg"])
@pytest.mark.parametrize("is_backward", [False, True])
def test_new_sizes_compile_nothing(family, channels_last, op, is_backward):
    """A pass is three kernels or four. Each has a form for the first size, and one for arrays past 2 GiB."""
    stem_pool = by_taps(3, 2, 1)._replace(narrow_indices=family != "cpu")
    chain = Chain("batch", Activation("relu"), stem_pool if op == "max" else Adaptive("avg", 1), 1e-5)

    def layer(draw):
        keys = [changing.key((draw.batch(), 64, draw.side(), draw.side()), "float16", channels_last)]
        keys += [changing.key((64,))] * 2
        if not is_backward:
            return chain, keys
        results = chain.resolve(Given([Description(*key, HOST) for key in keys])).outputs
        return ChainBackward(chain, True), [keys[0], *((t.shape, t.dtype, t.strides) for t in results)]

    with changing.counting(family) as (kernels, plannings):
        changing.meet(family, layer, changing.draws(1, 7), 300)
    assert len(kernels) <= 15 and len(plannings) <= 33
