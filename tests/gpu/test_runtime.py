"""What the GPU runtimes assume of drivers and compilers."""

from dataclasses import replace
from unittest import mock

import pytest

import poolkit as pk
from support import needs

SOURCE = 'extern "C" __global__ void nothing() {}'


@pytest.fixture
def cl():
    needs.backend("opencl")
    return needs.module("pyopencl")


@pytest.fixture
def queue(cl):
    return cl.CommandQueue(cl.Context(cl.get_platforms()[0].get_devices()[:1]))


@pytest.mark.heavy
def test_a_gpu_that_nvrtc_has_dropped_gets_advice():
    with pytest.raises(pk.DeviceError, match=r"this GPU has 3\.0; install poolkit\[cuda12\]"):
        needs.module("poolkit.gpu.runtime.cuda").compile_source(SOURCE, 30)


@pytest.mark.heavy
def test_cuda_code_comes_from_the_cache(tmp_path, monkeypatch):
    cuda = needs.module("poolkit.gpu.runtime.cuda")
    monkeypatch.setenv("POOLKIT_CACHE", str(tmp_path))
    code = cuda.compile_source(SOURCE, 90)
    with mock.patch("cuda.core.Program", side_effect=LookupError):
        assert cuda.compile_source(SOURCE, 90) == code
        with pytest.raises(pk.DeviceError):
            cuda.compile_source(SOURCE, 80)


def test_opencl_code_comes_from_the_cache(cl, queue, tmp_path, monkeypatch):
    monkeypatch.setenv("POOLKIT_CACHE", str(tmp_path))
    device = needs.module("poolkit.gpu.runtime.opencl").OpenClDevice(queue.context)
    device.traits = replace(device.traits, family="mali")
    with mock.patch.object(cl, "Program", wraps=cl.Program) as made:
        programs = [device._program("__kernel void nothing() {}", []) for _ in range(2)]
    assert [len(call.args) for call in made.call_args_list] == [2, 3]  # From the source, then from a binary.
    assert [program.kernel_names for program in programs] == ["nothing"] * 2
