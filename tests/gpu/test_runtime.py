"""What the GPU runtimes assume of drivers and compilers."""

import re
from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import poolkit as pk
from poolkit.core.tracing.replay import pack
from poolkit.gpu.runtime import open_device
from poolkit.gpu.runtime.step import Step
from support import needs

SOURCE = 'extern "C" __global__ void nothing() {}'


@pytest.fixture
def cl():
    needs.backend("opencl")
    return needs.module("pyopencl")


@pytest.fixture
def queue(cl):
    return needs.queue()


@pytest.mark.heavy
def test_a_gpu_that_nvrtc_has_dropped_gets_advice():
    with pytest.raises(pk.DeviceError, match=r"this GPU has 3\.0; install poolkit\[cuda12\]"):
        needs.module("poolkit.gpu.runtime.nvrtc").compile_source(SOURCE, 30)


@pytest.mark.heavy
def test_cuda_code_comes_from_the_cache(tmp_path, monkeypatch):
    nvrtc = needs.module("poolkit.gpu.runtime.nvrtc")
    monkeypatch.setenv("POOLKIT_CACHE", str(tmp_path))
    code = nvrtc.compile_source(SOURCE, 90)
    with mock.patch("cuda.bindings.nvrtc.nvrtcCompileProgram", side_effect=LookupError):
        assert nvrtc.compile_source(SOURCE, 90) == code
        with pytest.raises(pk.DeviceError):
            nvrtc.compile_source(SOURCE, 80)


def test_opencl_code_comes_from_the_cache(cl, queue, tmp_path, monkeypatch):
    monkeypatch.setenv("POOLKIT_CACHE", str(tmp_path))
    device = needs.module("poolkit.gpu.runtime.opencl").OpenClDevice(queue.context)
    monkeypatch.setattr(cl, "device_type", SimpleNamespace(CPU=0))  # So that PoCL passes for a GPU.
    with mock.patch.object(cl, "Program", wraps=cl.Program) as made:
        programs = [device._program("__kernel void nothing() {}", []) for _ in range(2)]
    assert [len(call.args) for call in made.call_args_list] == [2, 3]  # From the source, then from a binary.
    assert [program.kernel_names for program in programs] == ["nothing"] * 2


def test_a_buffer_in_misaligned_host_memory(cl):
    script = """
    from support import cases, skewed
    x = np.random.default_rng(0).standard_normal((2, 8, 8, 16), np.float32)
    case = cases.Case("avg_pool2d", [x], (2,), {"layout": "NHWC"})
    cases.assert_same(*skewed.run(case, "opencl", 1), *case("reference"), 1.0)
    """
    needs.python(script)


def test_a_kernel_that_needs_smaller_groups_is_planned_again(cl):
    x = np.random.default_rng(0).integers(0, 255, (3, 40, 50), np.uint8)
    with mock.patch("poolkit.gpu.runtime.opencl.OpenClDevice._largest_group", return_value=8):
        device, src = open_device("opencl"), pk.TensorInfo(x.shape, x.dtype)
        with mock.patch.object(
            device, "traits", replace(device.traits, dialect={"PTX": 0, "EXACT_DIVISION": 0})
        ):
            kernel = pk.Pool2dKernel.configure(src, None, pk.PoolingInfo("max", 2), device="opencl")
            kernel.run(x, y := np.zeros(kernel.dst.shape, x.dtype))
    assert "#define WORK_GROUP 8\n" in kernel.source()
    assert_array_equal(y, pk.max_pool2d(x, 2))


@pytest.mark.parametrize("values", [[1], [1, 2**40], [2**40, 1.5, 2**40, 3, 4]])
def test_the_arguments_have_no_padding(values):
    step = Step("name", (), {}, {}, {f"P{i}": value for i, value in enumerate(values)}, 1, 1, 1)
    declared = re.findall(r"^    (\w+) \w+_;", step.source({}), re.MULTILINE)
    assert sum(8 if c_type == "i64" else 4 for c_type in declared) == len(pack(step.tail()))
    assert len(pack(step.tail())) % 8 == 0
