"""What the generated launcher hands to NVIDIA's driver, for which a mock stands in."""

import ctypes
import struct
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest

import poolkit as pk
from poolkit.gpu.runtime import cuda_launch, libcuda
from poolkit.gpu.runtime.device import Ring
from poolkit.gpu.runtime.step import Step
from support import needs

CONTEXT, STREAM = 0x7F12_3456_7000, 0x7F65_4321_0000
STEP = Step("name", (), {}, {}, {"NARROW": 7, "REAL": 0.5}, 1000, 96, 1, 0, tuple("ABCD"), 4096)
ARRAYS = 0x7F00_0000_0100, 0x7F00_0000_0208


def word(address):
    return ctypes.c_uint64.from_address(address)


@pytest.fixture
def driver(monkeypatch):
    state = SimpleNamespace(contexts=[CONTEXT], launches=[], status=0)

    def launch(config, function, table, extra):
        *arrays, status, receipt, args = (word(table + 8 * i).value for i in range(STEP.arrays + 3))
        state.launches.append(
            SimpleNamespace(
                context=state.contexts[-1],
                function=function,
                config=struct.unpack("7I4xQQI4x", ctypes.string_at(config, 56)),
                pointers=[word(place).value for place in (*arrays, status, receipt)],
                args=struct.unpack("4qIIif", ctypes.string_at(args, 48)),
            )
        )
        return state.status

    functions = {
        "cuLaunchKernelEx": launch,
        "cuCtxGetCurrent": lambda out: setattr(word(out), "value", state.contexts[-1]) or 0,
        "cuCtxPushCurrent_v2": lambda context: state.contexts.append(context) or 0,
        "cuCtxPopCurrent_v2": lambda out: setattr(word(out), "value", state.contexts.pop()) or 0,
    }
    library = SimpleNamespace(cuGetErrorName=lambda *_: 0)
    for name, function in functions.items():
        words = [ctypes.c_uint64] * function.__code__.co_argcount
        setattr(library, name, ctypes.CFUNCTYPE(ctypes.c_int, *words)(function))
    monkeypatch.setattr(libcuda, "library", lambda: library)
    return state


@pytest.fixture
def ring():
    addresses = iter([0x5000, 0x6000])
    return Ring(16, lambda nbytes: SimpleNamespace(address=next(addresses)))


@pytest.fixture
def launch(driver, ring):
    steps = [(STEP, 11), (replace(STEP, groups=3, parameters={"NARROW": -1, "REAL": 2.0}), 12)]
    return cuda_launch.launcher(CONTEXT, steps, ring, int, (16, 8))


def test_each_step_gets_its_grid_and_arguments(driver, launch):
    assert launch(ARRAYS, STREAM, 2**32 - 3, 0x7000) is False
    first, second = driver.launches
    assert (first.function, first.config) == (11, (1000, 1, 1, 96, 1, 1, 4096, STREAM, 0, 0))
    assert (second.function, second.config[0]) == (12, 3)
    assert first.pointers == second.pointers == [*ARRAYS, 0, 0, 0x5000, 0x7000]
    assert (first.args[:4], first.args[4:], second.args[6:]) == ((0,) * 4, (2**32 - 3, 13, 7, 0.5), (-1, 2.0))


def test_a_later_call_keeps_nothing_of_an_earlier_one(driver, launch, ring):
    launch(ARRAYS, STREAM, 5, 0x7000)
    ring.renew()
    launch(ARRAYS[:1], 0, 0, 0)
    last = driver.launches[-1]
    assert (last.pointers, last.config[7], last.args[4:6]) == ([ARRAYS[0], 0, 0, 0, 0x6000, 0], 0, (0, 0))


@pytest.mark.parametrize("arrays", [ARRAYS[::-1], (ARRAYS[0], ARRAYS[1] + 4)])
def test_a_misaligned_array_launches_nothing(driver, launch, arrays):
    assert launch(arrays, 0, 0, 0) is True
    assert not driver.launches


@pytest.mark.parametrize("other", [0, CONTEXT + 4096])
def test_the_threads_own_context_comes_back(driver, launch, other):
    driver.contexts = [other]
    launch(ARRAYS, 0, 0, 0)
    assert [one.context for one in driver.launches] == [CONTEXT] * 2
    assert driver.contexts == [other]


@pytest.mark.parametrize(("status", "words"), [(700, "CUDA failed: 700"), (2, "out of memory")])
def test_a_failure_is_raised_and_ends_the_launches(driver, launch, status, words):
    driver.contexts, driver.status = [0], status
    with pytest.raises(pk.DeviceError, match=words):
        launch(ARRAYS, 0, 0, 0)
    assert (len(driver.launches), driver.contexts) == (1, [0])


def test_an_array_without_an_address_raises_its_own_error(driver, launch):
    with pytest.raises(ValueError, match="nowhere"):
        launch((ARRAYS[0], "nowhere"), 0, 0, 0)
    assert not driver.launches


def test_launches_leak_nothing(driver, launch):
    def counts():
        for _ in range(2000):
            launch(ARRAYS, STREAM, 1, 0)
        driver.launches.clear()
        return sys.getrefcount(ARRAYS[0]), sys.getallocatedblocks() // 500

    before, after = counts(), counts()
    assert after[0] == before[0] and after[1] <= before[1] + 1


@pytest.mark.heavy
def test_the_drivers_numbers_are_those_of_nvidias_bindings():
    driver = needs.module("cuda.bindings.driver")
    for name, number in libcuda.ATTRIBUTES.items():
        assert number == getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
    assert libcuda.OUT_OF_MEMORY == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY
    wanted = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    assert wanted == libcuda.MAX_DYNAMIC_SHARED_SIZE_BYTES
