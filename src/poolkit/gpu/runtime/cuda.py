"""CUDA devices: NVRTC through ``cuda.core``, and launches through the driver bindings beneath it."""

import ctypes
import struct
import threading
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

from cuda.bindings import driver, nvrtc

from poolkit.core.arrays import Place
from poolkit.core.cache import cached
from poolkit.core.dtypes import NDArray
from poolkit.core.errors import BadTypeError, BadValueError, DeviceError, OutOfMemoryError
from poolkit.gpu.runtime.device import RECEIPT_BYTES, RECEIPT_SLOTS, Device, Launcher, Memory, Traits
from poolkit.gpu.runtime.step import Step

_STATIC_SHARED_BYTES = 48 << 10
_STREAM_AT, _CONFIG_BYTES = 32, 56
_PORTABLE_AND_MAPPED = 3
#: Looks at a receipt before the driver is asked too: about 50 µs, in which an idle GPU answers.
_GLANCES = 1000


@cache
def _writer(arrays: int) -> Callable[..., None]:
    """Writes a launch's stream and its arrays' pointers."""
    return struct.Struct(f"Q16x{arrays}Q").pack_into


@cache
def _launch_kernel() -> Callable[..., int]:
    """Through ctypes, since the bindings take longer to convert its arguments than it takes to run."""
    return ctypes.CFUNCTYPE(ctypes.c_int)(
        int(_checked(driver.cuGetProcAddress(b"cuLaunchKernelEx", 12000, 0)))
    )


def _checked(result: tuple[Any, ...]) -> Any:
    status, *values = result
    if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise OutOfMemoryError("the CUDA device is out of memory")
    if status:
        raise DeviceError(f"CUDA failed: {status.name}")
    return values[0] if values else None


@cache
def device_names() -> list[str]:
    try:
        _checked(driver.cuInit(0))
        count = _checked(driver.cuDeviceGetCount())
    except Exception as error:  # The bindings raise various types for a missing driver library.
        reason = str(error).partition("\n")[0].partition(". ")[0]
        raise DeviceError(f"the cuda back end needs an NVIDIA GPU and its driver ({reason})") from error
    names = [_checked(driver.cuDeviceGetName(256, number)) for number in range(count)]
    return [name.partition(b"\0")[0].decode() for name in names]


def open_device(number: int | None, context: Any) -> Device:
    device_names()
    if context is None:
        if number is None:
            has_context = int(_checked(driver.cuCtxGetCurrent()))
            number = int(_checked(driver.cuCtxGetDevice())) if has_context else 0
        return _open(number, _primary_context(number))
    if not isinstance(getattr(context, "handle", context), driver.CUcontext):
        raise BadTypeError(f"context={context!r} must be a cuda.core.Context for device 'cuda'")
    handle = int(getattr(context, "handle", context))
    with _current(handle):
        own = int(_checked(driver.cuCtxGetDevice()))
    if number not in (None, own):
        raise BadValueError(f"context is on cuda:{own}, not on device='cuda:{number}'")
    return _open(own, handle)


@cache
def _primary_context(number: int) -> int:
    return int(_checked(driver.cuDevicePrimaryCtxRetain(number)))


@cache
def _open(number: int, context: int) -> Device:
    return CudaDevice(number, context)


@contextmanager
def _current(context: int) -> Iterator[None]:
    _checked(driver.cuCtxPushCurrent(context))
    try:
        yield
    finally:
        driver.cuCtxPopCurrent()


def _refuse_capture(stream: Any) -> None:
    if _checked(driver.cuStreamIsCapturing(stream or 0)):
        raise DeviceError("this call waits for the GPU, which a graph cannot capture; pass check=False")


def dialect(capability: int) -> dict[str, int]:
    return {"PTX": capability, "EXACT_DIVISION": 1}


def compile_source(source: str, capability: int) -> bytes:
    """Machine code for a compute capability. This needs no GPU."""

    def make() -> bytes:
        from cuda.core import Program, ProgramOptions  # It is slow to import.

        if capability not in (known := nvrtc.nvrtcGetSupportedArchs()[1]):
            advice = (
                "install poolkit[cuda12] in place of poolkit[cuda]"
                if capability < min(known)
                else "upgrade NVRTC"
            )
            raise DeviceError(
                f"NVRTC {version[0]}.{version[1]} compiles for compute capabilities {min(known) / 10} to "
                f"{max(known) / 10}, and this GPU has {capability / 10}; {advice}, or use device='opencl'"
            )
        return bytes(Program(source, "c++", ProgramOptions(**options)).compile("cubin").code)

    options = {"arch": f"sm_{capability}", "fma": False, "disable_warnings": True}
    try:
        version = nvrtc.nvrtcVersion()[1:]
        return cached(repr((version, options, source)).encode(), make)
    except DeviceError:
        raise
    except Exception as error:  # NVRTC's own error, with its log, or a missing NVRTC library.
        raise DeviceError(f"NVRTC failed: {error}") from error


class _Allocation(Memory):
    def __init__(self, context: int, nbytes: int) -> None:
        with _current(context):
            self.address = int(_checked(driver.cuMemAlloc(max(nbytes, 1))))
        weakref.finalize(self, driver.cuMemFree, self.address).atexit = False


class _Mapped(Memory):
    """Zeroed host memory that kernels can write. It is never freed, since captured graphs may point at it."""

    def __init__(self, context: int, nbytes: int) -> None:
        with _current(context):
            host = int(_checked(driver.cuMemHostAlloc(nbytes, _PORTABLE_AND_MAPPED)))
            self.address = int(_checked(driver.cuMemHostGetDevicePointer(host, 0)))
        ctypes.memset(host, 0, nbytes)
        self.view = memoryview((ctypes.c_char * nbytes).from_address(host)).cast("B")


class CudaDevice(Device):
    runs_ahead = True
    _receipts: _Mapped

    def __init__(self, number: int, context: int) -> None:
        def attribute(name: str) -> int:
            key = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
            return int(_checked(driver.cuDeviceGetAttribute(key, number)))

        self._context, self.place = context, Place("cuda", number)
        self.traits = Traits(
            f"cuda {device_names()[number]}",
            "nvidia",
            attribute("MAX_THREADS_PER_BLOCK"),
            _STATIC_SHARED_BYTES,
            attribute("MULTIPROCESSOR_COUNT"),
            dialect(10 * attribute("COMPUTE_CAPABILITY_MAJOR") + attribute("COMPUTE_CAPABILITY_MINOR")),
        )
        # Never unloaded: a captured graph may launch a function at any later time.
        self._functions: dict[Hashable, Any] = {}
        super().__init__()

    def _new_receipts(self) -> Memory:
        return _Mapped(self._context, RECEIPT_SLOTS * RECEIPT_BYTES)

    def has_receipt(self, epoch: int, screens: int, stream: Any) -> bool:
        """The receipt comes as the kernel starts, so the host is free again while the kernel runs."""
        at = epoch % RECEIPT_SLOTS * RECEIPT_BYTES
        receipt, passed = self._receipts.view[at : at + 4 * screens], epoch.to_bytes(4, "little") * screens
        for _ in range(_GLANCES):
            if receipt == passed:
                return True
        with _current(self._context):
            _refuse_capture(stream)
            while (state := driver.cuStreamQuery(stream or 0))[0] == driver.CUresult.CUDA_ERROR_NOT_READY:
                if receipt == passed:
                    return True
        _checked(state)
        return receipt == passed

    def holds(self, place: Place) -> bool:
        return place == self.place

    def as_stream(self, stream: Any) -> Any:
        if hasattr(stream, "__cuda_stream__"):
            return int(stream.__cuda_stream__()[1])
        handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
        if isinstance(handle, bool) or not isinstance(handle, int | driver.CUstream):
            raise BadTypeError(
                f"stream={stream!r} must be a stream of PyTorch, CuPy or cuda.core, or its handle"
            )
        return int(handle)

    def _function(self, step: Step) -> Any:
        key = step.key(self.traits.dialect)
        if key not in self._functions:
            code = compile_source(step.source(self.traits.dialect), self.traits.dialect["PTX"])
            with _current(self._context):
                module = _checked(driver.cuModuleLoadData(code))
                self._functions[key] = _checked(driver.cuModuleGetFunction(module, step.name.encode()))
        return self._functions[key]

    def launcher(self, step: Step, batch_size: int | None) -> Launcher:
        # One block holds a CUlaunchConfig, then the arguments: the pointers, and Args with offsets of zero.
        grid = struct.pack("8I", step.groups, 1, 1, step.work_group, 1, 1, 0, 0).ljust(_CONFIG_BYTES, b"\0")
        block = ctypes.create_string_buffer(
            grid + bytes(8 * (step.arrays + 1) + step.head.size) + step.tail()
        )
        table = (ctypes.c_void_p * (step.arrays + 2))(
            *(ctypes.addressof(block) + _CONFIG_BYTES + 8 * i for i in range(step.arrays + 2))
        )
        function = ctypes.c_void_p(int(self._function(step)))
        lock = threading.Lock()
        memory = memoryview(block)
        enqueue = partial(_launch_kernel(), ctypes.byref(block), function, ctypes.byref(table), None)
        status_at = _CONFIG_BYTES + 8 * step.arrays
        write_status = struct.Struct(f"Q{8 * step.arrays}xII").pack_into
        write_status(memory, status_at, self._status(step, 0)[0].address, 0, 0)
        writers, screens = [*map(_writer, range(step.arrays + 1))], step.screens

        def launch(arrays: Sequence[Any], addresses: Sequence[int], stream: Any, epoch: int) -> None:
            with lock:
                writers[len(addresses)](memory, _STREAM_AT, stream or 0, *addresses)
                if epoch or screens:
                    status, word = self._status(step, epoch)
                    write_status(memory, status_at, status.address, epoch, word)
                # A library's context is nearly always current, and asking costs more than trying.
                if type(arrays[0]) is _Allocation or enqueue():
                    with _current(self._context):
                        _checked((driver.CUresult(enqueue()),))

        return launch

    def allocate(self, nbytes: int) -> Memory:
        return _Allocation(self._context, nbytes)

    def write(self, memory: Memory, values: NDArray, stream: Any) -> None:
        with _current(self._context):
            _checked(driver.cuMemcpyHtoDAsync(memory.address, values.ctypes.data, values.nbytes, stream or 0))
            _checked(driver.cuStreamSynchronize(stream or 0))

    def read(self, values: NDArray, memory: Memory, stream: Any, offset: int = 0) -> None:
        with _current(self._context):
            _refuse_capture(stream)
            _checked(
                driver.cuMemcpyDtoHAsync(
                    values.ctypes.data, memory.address + offset, values.nbytes, stream or 0
                )
            )
            _checked(driver.cuStreamSynchronize(stream or 0))

    def time(self, work: Callable[[], object], stream: Any = None) -> float:
        with _current(self._context):
            start, end = (_checked(driver.cuEventCreate(0)) for _ in range(2))
            try:
                _checked(driver.cuEventRecord(start, stream or 0))
                work()
                _checked(driver.cuEventRecord(end, stream or 0))
                _checked(driver.cuEventSynchronize(end))
                return float(_checked(driver.cuEventElapsedTime(start, end))) * 1e-3
            finally:
                driver.cuEventDestroy(start)
                driver.cuEventDestroy(end)
