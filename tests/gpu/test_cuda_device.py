"""What a CUDA device asks of NVIDIA's driver. A stand-in records the calls, and runs no kernel."""

import ctypes
from types import SimpleNamespace

import numpy as np
import pytest

import poolkit as pk
from poolkit.api.requests.backward import Backward
from poolkit.api.requests.roi import AlignBoxes
from poolkit.core.arrays import NUMPY, Place
from poolkit.core.window import whole
from poolkit.gpu.executable import GpuExecutable
from poolkit.gpu.runtime import cuda_launch, libcuda
from support import cases, needs
from support.plans import problem_of

pytestmark = pytest.mark.heavy

STREAM, SCRATCH = 0x5000, 0x7F00_0000_0000
X, ROIS = np.zeros((1, 1, 8, 8), np.float32), np.zeros((200, 5), np.float32)
Y = np.zeros((200, 1, 7, 7), np.float32)
FORWARD = cases.Case(AlignBoxes(7), [X, ROIS])
BACKWARD = cases.Case(Backward(AlignBoxes(7), X.shape, False), [Y, ROIS])
#: The calls that wait, or that a capture forbids.
WAITING = {"cuMemAlloc_v2", "cuMemFree_v2", "cuMemHostAlloc", "cuStreamSynchronize", "cuMemcpyDtoHAsync_v2"}


class Driver:
    def __init__(self):
        self.calls, self.launches, self.host_memory = [], [], []
        self.failures, self.is_capturing, self.version = {}, False, 12080

    def status_of(self, name, *arguments):
        self.calls.append(name)
        if name == "cuStreamIsCapturing":
            arguments[1]._obj.value = self.is_capturing
        elif name == "cuMemHostAlloc":
            self.host_memory.append(ctypes.c_uint64(77))
            arguments[0]._obj.value = ctypes.addressof(self.host_memory[-1])
        elif name == "cuMemHostGetDevicePointer_v2":
            arguments[0]._obj.value = arguments[1]
        elif name == "cuDeviceGetAttribute":
            arguments[0]._obj.value = {1: 1024, 16: 132, 75: 9, 76: 0, 97: 0}[arguments[1]]
        elif name in ("cuMemAllocAsync", "cuDriverGetVersion"):
            arguments[0]._obj.value = SCRATCH if name == "cuMemAllocAsync" else self.version
        return self.failures.get(name, 0)

    def launcher(self, context, launches, ring, address, alignments):
        def launch(arrays, stream, epoch, receipt):
            self.calls.append("launch")
            self.launches.append(SimpleNamespace(addresses=[*map(address, arrays)], receipt=receipt))

        return launch


@pytest.fixture
def driver(monkeypatch):
    cuda, driver = needs.module("poolkit.gpu.runtime.cuda"), Driver()
    monkeypatch.setattr(libcuda, "status_of", driver.status_of)
    monkeypatch.setattr(cuda_launch, "launcher", driver.launcher)
    monkeypatch.setattr(cuda, "device_names", lambda: ["Stand-in"])
    monkeypatch.setattr(cuda.nvrtc, "compile_source", lambda source, capability: b"")
    monkeypatch.setattr(cuda.nvrtc, "version", lambda: "13.0")
    driver.device = cuda.CudaDevice(0, 0x1000)
    return driver


def bound(driver, case, check, **knobs):
    """The launch of a case, with host arrays passing for the device's."""
    problem = problem_of(case)
    executable = GpuExecutable(problem, driver.device, knobs=knobs)
    launch = executable.bind(NUMPY, Place("cuda", 0), whole(problem.dst), check)
    driver.calls.clear()
    return launch


def test_a_workspace_on_the_callers_stream_can_be_captured(driver):
    launch = bound(driver, BACKWARD, False, shares=4)
    launch((Y, ROIS, X), STREAM)
    calls = [name for name in driver.calls if not name.startswith("cuCtx")]
    assert calls == ["cuMemAllocAsync", "launch", "cuMemFreeAsync"]
    assert driver.launches[0].addresses[-1] == SCRATCH


def test_a_replayed_launch_reports_each_time_and_nothing_waits(driver):
    launch = bound(driver, FORWARD, None)
    driver.is_capturing = True
    launch((X, ROIS, Y), STREAM)
    receipt = ctypes.c_uint64.from_address(driver.launches[0].receipt)
    for row in (0, 199):
        receipt.value = row << 8 | 1
        with pytest.raises(ValueError, match=rf"rois\[{row}\]"):
            launch((X, ROIS, Y), STREAM)
        launch((X, ROIS, Y), STREAM)
    assert len(driver.launches) == 3 and not WAITING & {*driver.calls}


def test_a_call_that_waits_has_its_own_receipt_and_refuses_capture(driver):
    for check in (None, True, False):
        bound(driver, FORWARD, check)((X, ROIS, Y), STREAM)
        assert ("cuStreamSynchronize" in driver.calls) == (check is True)
    late, own, none = (launch.receipt for launch in driver.launches)
    assert late and own and late != own and not none
    driver.is_capturing = True
    with pytest.raises(pk.DeviceError, match="check=None"):
        bound(driver, FORWARD, True)((X, ROIS, Y), STREAM)
    assert len(driver.launches) == 3


@pytest.mark.parametrize(
    ("version", "words"), [(12080, r"CUDA 12\.8 .* install poolkit\[cuda12\]"), (13000, "^CUDA failed: 200$")]
)
def test_a_driver_older_than_nvrtc_gets_advice(driver, version, words):
    driver.version, driver.failures = version, {"cuModuleLoadData": 200}
    with pytest.raises(pk.DeviceError, match=words):
        bound(driver, FORWARD, True)
