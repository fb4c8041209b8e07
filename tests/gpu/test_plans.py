"""GPU kernels that the device at hand would not choose: other families, other knobs, CUDA without a GPU."""

import ctypes
import re

import numpy as np
import pytest

import poolkit as pk
from poolkit.api.requests.backward import Backward
from poolkit.api.requests.pooling import Sliding
from poolkit.api.requests.roi import AlignBoxes
from poolkit.core import selection
from poolkit.core.window import whole
from poolkit.gpu.common.families import FAMILIES
from poolkit.gpu.common.planning import Setting
from poolkit.gpu.executable import with_arrays
from poolkit.gpu.operators import OPERATORS
from poolkit.gpu.pooling.choose import WINDOWS
from poolkit.gpu.runtime import arm, open_device
from poolkit.gpu.runtime.device import Traits
from support import cases, needs
from support.cases import chains
from support.plans import NVIDIA, check_with, planned_for, problem_of, under_oclgrind


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_within_small_limits(gpu, family, seed):
    case = cases.draw(["pool2d", "pool2d", "roi_pool", "roi_align"][seed], 300 + 9 * seed + len(family))
    dialect = {"PTX": 0, "EXACT_DIVISION": 0} if gpu == "opencl" else open_device(gpu).traits.dialect
    check_with(
        gpu,
        case,
        {},
        family=family,
        max_work_group=64,
        local_bytes=16 << 10,
        compute_units=1,
        dialect=dialect,
    )


@pytest.mark.parametrize("seed", range(24))
def test_any_knobs_give_the_right_answer(gpu, seed):
    """A tuning file can hold anything."""
    rng = np.random.default_rng(seed)
    case = cases.draw("pool2d" if seed % 2 else [*cases.DRAWS][seed // 2 % len(cases.DRAWS)], 400 + seed)
    names = {
        "schedule",
        "parts",
        "staged",
        "packet_bytes",
        "columns",
        "rows",
        "team",
        "tile_kib",
        "work_group",
        "cells_each",
        "cells_together",
    }
    knobs = {name: int(cases.pick(rng, [-5, 0, 1, 1, 2, 3, 7, 8, 48, 200])) for name in sorted(names)}
    check_with(gpu, case, knobs, local_bytes=48 << 10)


@pytest.mark.parametrize("seed", range(6))
def test_large_windows_one_axis_at_a_time(gpu, seed):
    rng = np.random.default_rng(seed)
    op = ["max", "avg", "min", "avg"][seed % 4]
    dtype = cases.pick(rng, ["float32", "float16", "uint8", "int8", "uint16", "int32"])
    x, layout, _ = cases.image(rng, dtype, int(rng.integers(45, 80)), int(rng.integers(45, 330)))
    kernel = cases.pick(rng, [(31, 31), (17, 40), (1, 25), (44, 2), (20, 20)])
    options = {"layout": layout, **cases.quantisation(rng, dtype), "convention": cases.convention(rng)}
    options |= {"return_indices": True} if op == "min" else {}
    window = kernel, cases.pick(rng, [1, 1, 2, (5, 1)]), cases.pick(rng, [0, "same"])
    case = cases.Case(f"{op}_pool2d", [x], window, options, 1.0 if op == "avg" else None)
    check_with(gpu, case, {}, "running", **NVIDIA)


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_parts_of_large_windows_add_floats_in_the_same_order(gpu, layout):
    x = np.random.default_rng(0).standard_normal((2, 40, 45, 36), np.float32)
    with planned_for("running", **NVIDIA):
        src, info = pk.TensorInfo(x.shape, x.dtype, layout), pk.PoolingInfo("avg", 21, 1, 10)
        kernel = pk.Pool2dKernel.configure(src, None, info, device=gpu)
        entire, pieced = np.zeros((2, *x.shape), x.dtype)
        kernel.run(x, entire)
        for rows in kernel.window.split(2, 2):
            for part in rows.split(2, 3):
                kernel.run(x, pieced, window=part)
    assert kernel.name.endswith("running") and np.array_equal(pieced, entire)


@pytest.mark.heavy
@pytest.mark.parametrize("capability", [75, 90])
def test_nvrtc_compiles_every_kernel(capability):
    nvrtc = needs.module("poolkit.gpu.runtime.nvrtc")
    traits = Traits("cuda", "nvidia", 1024, 48 << 10, 132, nvrtc.dialect(capability))
    files = set()

    def compile_all(problem):
        setting = Setting(traits, {}, (16,) * len(problem.inputs + problem.outputs))
        planner = OPERATORS[type(problem)]
        steps = with_arrays(problem, planner.steps(problem, whole(problem.dst), setting))
        for step in steps:
            assert nvrtc.compile_source(step.source(traits.dialect), capability).startswith(b"\x7fELF")
            files.update(["runtime/prelude.cl", *step.files])

    for operator in cases.DRAWS:
        for seed in range(12 if operator == "pool2d" else 4):
            problem = problem_of(cases.draw(operator, seed))
            if problem and problem.src.dtype != np.float64:
                compile_all(problem)
    for seed in range(12):
        for case in chains.drawn(seed, on_gpu=True):
            compile_all(problem_of(case))
    for schedule in WINDOWS.schedules:
        with selection.observed(schedule.name):
            compile_all(problem_of(cases.Case("avg_pool2d", [np.ones((8, 32, 32), np.int8)], (9, 1))))
    for size, op in ((3, "std"), (3, "count"), (3, "mode"), (15, "median"), (2, "mean")):
        x = np.ones((32, 32), np.int64 if op == "mean" else np.uint16)
        compile_all(problem_of(cases.Case("window_reduce", [x], (size, op))))
    compile_all(problem_of(cases.Case("pyramid", [np.ones((32, 32), np.uint8)], (2,))))
    bytes_last = np.ones((8, 8, 16), np.uint8)
    compile_all(problem_of(cases.Case("avg_pool2d", [bytes_last], (2,), {"layout": "HWC"})))
    grad = np.ones((1, 1, 16, 16), np.float32)
    with selection.observed("tile_passes"):
        compile_all(problem_of(cases.Case(Backward(Sliding("avg", 2), (1, 1, 32, 32), False), [grad])))
    rois, bins = np.ones((200, 5), np.float32), np.ones((200, 1, 7, 7), np.float32)
    for schedule in ("staged", "patches"):
        with selection.observed(schedule):
            compile_all(problem_of(cases.Case(AlignBoxes(7, 1.0, 2), [np.ones((1, 16, 16, 16), "f4"), rois])))
    for images in (1, 300):  # With shares, and with spans.
        compile_all(problem_of(cases.Case(Backward(AlignBoxes(7), (images, 1, 8, 8), False), [bins, rois])))
    folder = needs.ROOT / "src/poolkit/gpu"
    assert files == {str(file.relative_to(folder)) for file in folder.rglob("*.cl")}


@pytest.mark.heavy
@pytest.mark.parametrize("operator", cases.DRAWS)
def test_oclgrind_finds_no_stray_access_or_race(operator):
    script = f"""
from support import cases, plans
assert "Oclgrind" in pk.devices()[1].description
drawn = (cases.draw("{operator}", seed) for seed in range(200))
small = [case for case in drawn if 20 < case.arrays[0].size < 1500][: 24 if "{operator}" == "pool2d" else 5]
for number, case in enumerate(small):
    knobs = {{"staged": number % 2, "schedule": number % 5}}
    if "roi" not in "{operator}":
        knobs |= {{"tile_kib": 2, "parts": 3}}
    else:
        knobs |= {{"shares": 1 + number % 2}}
    plans.check_with("opencl", case, knobs, family="nvidia")
print("checked")
"""
    # From these kernels, Oclgrind's optimiser makes intrinsics that its interpreter lacks.
    optimised = cases.draw(operator, 0).function not in ("block_reduce", "window_reduce")
    assert under_oclgrind(script, optimised) == "checked"


def test_the_callers_work_group(gpu):
    src, info = pk.TensorInfo((4, 32, 32), "float32"), pk.PoolingInfo("max", 2)
    kernel = pk.Pool2dKernel.configure(src, None, info, device=gpu, work_group=24, batch_size=4)
    assert re.search(r"#define WORK_GROUP 24\b", kernel.source())
    with pytest.raises(ValueError, match="work_group=1000000 must lie between"):
        pk.Pool2dKernel.configure(src, None, info, device=gpu, work_group=10**6)


def test_arms_batch_size_reaches_the_driver():
    """A kernel object of a mock driver: a pointer to a dispatch table."""
    calls = []

    @arm.SIGNATURE
    def set_kernel_exec_info(kernel, name, size, value):
        calls.append((kernel, name, size, ctypes.c_uint32.from_address(value).value))
        return -30 * (calls[-1][3] > 100)

    table = (ctypes.c_void_p * 150)()
    table[135] = ctypes.cast(set_kernel_exec_info, ctypes.c_void_p)
    kernel = ctypes.c_void_p(ctypes.addressof(table))
    arm.set_batch_size(ctypes.addressof(kernel), 8)
    assert calls == [(ctypes.addressof(kernel), 0x41E5, 4, 8)]
    with pytest.raises(pk.DeviceError, match="batch_size=101"):
        arm.set_batch_size(ctypes.addressof(kernel), 101)
