"""A new size costs no compilation and no planning, is still validated, and gives the same bits."""

import threading
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import poolkit as pk
from poolkit.api import prepare
from poolkit.api.size_classes import forget
from poolkit.gpu import refitting, store
from poolkit.gpu.runtime import open_device
from support import cases, changing
from support.plans import every_number_traced, problem_of


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("operator", cases.DRAWS)
def test_a_traced_plan_gives_the_bits_of_a_plain_one(compiled, operator, seed):
    case = cases.draw(operator, seed)
    forget()
    if cases.check(case, compiled):
        plain = case(compiled)
        with every_number_traced():
            for traced, wanted in zip(case(compiled), plain, strict=True):
                cases.assert_same(traced, wanted, context=str(case))


@pytest.fixture
def plannings():
    forget()
    with mock.patch.object(prepare, "planned", wraps=prepare.planned) as plan:
        yield plan


def test_most_new_sizes_meet_no_planner(compiled, plannings):
    rng = np.random.default_rng(0)
    for _ in range(30):
        x = rng.integers(0, 256, rng.integers(70, 120, 2), np.uint8)
        height, width = (side // 2 for side in x.shape)
        wanted = x[: 2 * height, : 2 * width].reshape(height, 2, width, 2).max((1, 3))
        assert_array_equal(pk.max_pool2d(x, 2, device=compiled), wanted)
    assert plannings.call_count <= 6


def test_new_scales_meet_no_planner(plannings):
    x = np.arange(200, dtype=np.uint8).reshape(10, 20)
    for scale in np.linspace(0.3, 0.9, 12).tolist():
        options = {"quant": pk.Quantization(scale, 7), "out_quant": pk.Quantization(0.25, 3)}
        assert_array_equal(pk.avg_pool2d(x, 2, **options), pk.avg_pool2d(x, 2, device="reference", **options))
    assert plannings.call_count == 12 + 2


def test_a_warm_layer_still_validates():
    for side in range(20, 30):
        pk.max_pool2d(np.ones((side, side + 1)), 5, out=np.empty((side // 5, (side + 1) // 5)))
    with pytest.raises(ValueError, match=r"kernel_size=\(5, 5\) does not fit the padded input height of 4"):
        pk.max_pool2d(np.ones((4, 30)), 5, out=np.empty((1, 6)))
    with pytest.raises(ValueError, match=r"out has shape \(6, 7\); the result has shape \(6, 6\)"):
        pk.max_pool2d(np.ones((31, 32)), 5, out=np.empty((6, 7)))
    memory = np.ones(31 * 32)
    with pytest.raises(ValueError, match="out overlaps x"):
        pk.max_pool2d(memory.reshape(31, 32), 5, out=memory[-36:].reshape(6, 6))


def test_a_replayed_launch_hands_over_with_its_own_sizes():
    """NaN sends a maximum to its exact kernel, and a bad box is named from the whole problem."""
    for side in range(40, 50):
        x = np.ones((1, 1, side, side), np.float32)
        x[..., -3, -3] = np.nan
        assert_array_equal(pk.max_pool2d(x, 2), pk.max_pool2d(x, 2, device="reference"))
        boxes = np.zeros((side, 5), np.float32)
        boxes[-1, 0] = 1
        with pytest.raises(ValueError, match=rf"rois\[{side - 1}\]"):
            pk.roi_pool(x, boxes, 2)


def test_a_hot_size_gets_its_own_kernel_and_keeps_its_bits(gpu):
    x = np.random.default_rng(0).standard_normal((2, 3, 21, 30), np.float32)
    forget()
    pk.avg_pool2d(x[:, :, :20, :25].copy(), 3, 1, 1, device=gpu)
    first = pk.avg_pool2d(x, 3, 1, 1, device=gpu)
    compiled_on, loaded_on, runtime = [], [], open_device(gpu)

    def noting(name, threads, method):
        return mock.patch.object(
            runtime, name, lambda *a: threads.append(threading.get_ident()) or method(*a)
        )

    with noting("compile", compiled_on, runtime.compile), noting("launcher", loaded_on, runtime.launcher):
        for _ in range(refitting.HOT_CALLS + 2):
            refitting.wait()
            assert_array_equal(pk.avg_pool2d(x, 3, 1, 1, device=gpu), first)
    assert len(compiled_on) == 1 and compiled_on != loaded_on == [threading.get_ident()]


def test_a_tuned_size_keeps_its_knobs_after_other_sizes(tuning_file):
    def layer(side):
        return lambda draw: (changing.Sliding("max", 2), [changing.key((1, 8, side, side))])

    tuned = problem_of(cases.Case("max_pool2d", [np.ones((1, 8, 104, 104), np.float32)], (2,)))
    store.save(tuning_file, "H100", tuned.config_id, {"work_group": 96})
    with changing.counting("nvidia") as (kernels, _):
        for side in (100, 112, 120, 104):
            assert not any(96 in kernel for kernel in kernels)
            changing.meet("nvidia", layer(side), None, 1)
        assert any(96 in kernel for kernel in kernels)


@pytest.mark.heavy
@pytest.mark.parametrize("family", changing.KINDS)
@pytest.mark.parametrize("name", changing.LAYERS)
def test_a_thousand_sizes_share_a_few_kernels(name, family):
    with changing.counting(family) as (kernels, plannings):
        changing.meet(family, changing.LAYERS[name], changing.draws(1), 1000)
    assert len(kernels) <= 6
    assert len(plannings) <= 200
