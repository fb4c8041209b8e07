"""CUDA devices."""

import ctypes
import weakref
from collections.abc import Callable, Hashable, Sequence
from functools import cache
from typing import Any

from poolkit.core.arrays import Place
from poolkit.core.dtypes import NDArray
from poolkit.core.errors import BadTypeError, BadValueError, DeviceError
from poolkit.gpu.runtime import cuda_launch, libcuda, nvrtc
from poolkit.gpu.runtime.device import Address, Device, Launcher, Memory, Traits
from poolkit.gpu.runtime.libcuda import call, current, get
from poolkit.gpu.runtime.step import Step

nvrtc.packages_folder()  # Without the extra, this module fails to import, as OpenCL's does.

_STATIC_SHARED_BYTES = 48 << 10
_PORTABLE_AND_MAPPED = 3
#: Looks at a receipt before the driver is asked too: about 50 µs, in which an idle GPU answers.
_GLANCES = 1000


@cache
def device_names() -> list[str]:
    try:
        call("cuInit", 0)
    except (OSError, DeviceError) as error:
        raise DeviceError(f"the cuda back end needs an NVIDIA GPU and its driver ({error})") from error

    def name_of(number: int) -> str:
        call("cuDeviceGetName", name := ctypes.create_string_buffer(256), len(name), number)
        return name.value.decode()

    return [*map(name_of, range(get("cuDeviceGetCount")))]


def _is_handle(value: Any, name: str) -> bool:
    """Whether it is of one of the types of ``cuda.bindings``, which this leaves unimported."""
    return type(value).__name__ == name and type(value).__module__.startswith("cuda.")


def open_device(number: int | None, context: Any) -> Device:
    device_names()
    if context is None:
        if number is None:
            number = get("cuCtxGetDevice") if get("cuCtxGetCurrent") else 0
        return _open(number, _primary_context(number))
    if not _is_handle(handle := getattr(context, "handle", context), "CUcontext"):
        raise BadTypeError(f"context={context!r} must be a cuda.core.Context for device 'cuda'")
    with current(int(handle)):
        own = get("cuCtxGetDevice")
    if number not in (None, own):
        raise BadValueError(f"context is on cuda:{own}, not on device='cuda:{number}'")
    return _open(own, int(handle))


@cache
def _primary_context(number: int) -> int:
    return get("cuDevicePrimaryCtxRetain", number)


@cache
def _open(number: int, context: int) -> Device:
    return CudaDevice(number, context)


def _refuse_capture(stream: Any) -> None:
    call("cuStreamIsCapturing", stream or 0, ctypes.byref(state := ctypes.c_int()))
    if state.value:
        raise DeviceError("this call waits for the GPU, which a graph cannot capture; pass check=False")


class _Allocation(Memory):
    def __init__(self, context: int, nbytes: int) -> None:
        with current(context):
            self.address = get("cuMemAlloc_v2", max(nbytes, 1))
        weakref.finalize(self, libcuda.status_of, "cuMemFree_v2", self.address).atexit = False


class _Mapped(Memory):
    """Zeroed host memory that kernels can write. It is never freed, since captured graphs may point at it."""

    def __init__(self, context: int, nbytes: int) -> None:
        with current(context):
            host = get("cuMemHostAlloc", nbytes, _PORTABLE_AND_MAPPED)
            self.address = get("cuMemHostGetDevicePointer_v2", host, 0)
        ctypes.memset(host, 0, nbytes)
        self.view = memoryview((ctypes.c_char * nbytes).from_address(host)).cast("B")


class CudaDevice(Device):
    runs_ahead = True

    def __init__(self, number: int, context: int) -> None:
        def attribute(name: str) -> int:
            return get("cuDeviceGetAttribute", libcuda.ATTRIBUTES[name], number)

        self._context, self.place = context, Place("cuda", number)
        capability = 10 * attribute("COMPUTE_CAPABILITY_MAJOR") + attribute("COMPUTE_CAPABILITY_MINOR")
        self.traits = Traits(
            f"cuda {device_names()[number]}",
            "nvidia",
            attribute("MAX_THREADS_PER_BLOCK"),
            _STATIC_SHARED_BYTES,
            attribute("MULTIPROCESSOR_COUNT"),
            nvrtc.dialect(capability),
            max(attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN") - _STATIC_SHARED_BYTES, 0),
        )
        # Never unloaded: a captured graph may launch a function at any later time.
        self._functions: dict[Hashable, int] = {}
        super().__init__()

    def _zeros_for_receipts(self, nbytes: int) -> Memory:
        return _Mapped(self._context, nbytes)

    def has_receipt(self, epoch: int, screens: int, stream: Any) -> bool:
        """The receipt comes as the kernel starts, so the host is free again while the kernel runs."""
        at, view = self._receipts.offset(epoch), self._receipts.memory.view
        receipt, passed = view[at : at + 4 * screens], epoch.to_bytes(4, "little") * screens
        for _ in range(_GLANCES):
            if receipt == passed:
                return True
        with current(self._context):
            _refuse_capture(stream)
            while (status := libcuda.status_of("cuStreamQuery", stream or 0)) == libcuda.NOT_READY:
                if receipt == passed:
                    return True
        libcuda.check(status)
        return bool(receipt == passed)

    def holds(self, place: Place) -> bool:
        return place == self.place

    def as_stream(self, stream: Any) -> Any:
        if hasattr(stream, "__cuda_stream__"):
            return int(stream.__cuda_stream__()[1])
        handle: Any = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
        if isinstance(handle, bool) or not (isinstance(handle, int) or _is_handle(handle, "CUstream")):
            raise BadTypeError(
                f"stream={stream!r} must be a stream of PyTorch, CuPy or cuda.core, or its handle"
            )
        return int(handle)

    def _function(self, step: Step) -> int:
        key = step.key(self.traits.dialect)
        if key not in self._functions:
            code = nvrtc.compile_source(step.source(self.traits.dialect), self.traits.dialect["PTX"])
            with current(self._context):
                module = get("cuModuleLoadData", code)
                function = get("cuModuleGetFunction", module, step.name.encode())
                call("cuFuncSetAttribute", function, libcuda.MAX_DYNAMIC_SHARED_SIZE_BYTES, step.local_bytes)
            self._functions[key] = function
        return self._functions[key]

    def launcher(
        self, steps: Sequence[Step], address: Address, alignments: Sequence[int], batch_size: int | None
    ) -> Launcher:
        launches = [(step, self._function(step), self._ring(step)) for step in steps]
        return cuda_launch.launcher(self._context, launches, address, alignments)

    def allocate(self, nbytes: int) -> Memory:
        return _Allocation(self._context, nbytes)

    def write(self, memory: Memory, values: NDArray, stream: Any) -> None:
        with current(self._context):
            call("cuMemcpyHtoDAsync_v2", memory.address, values.ctypes.data, values.nbytes, stream or 0)
            call("cuStreamSynchronize", stream or 0)

    def read(self, values: NDArray, memory: Memory, stream: Any, offset: int = 0) -> None:
        with current(self._context):
            _refuse_capture(stream)
            call(
                "cuMemcpyDtoHAsync_v2",
                values.ctypes.data,
                memory.address + offset,
                values.nbytes,
                stream or 0,
            )
            call("cuStreamSynchronize", stream or 0)

    def time(self, work: Callable[[], object], stream: Any = None) -> float:
        with current(self._context):
            start, end = (get("cuEventCreate", 0) for _ in range(2))
            try:
                call("cuEventRecord", start, stream or 0)
                work()
                call("cuEventRecord", end, stream or 0)
                call("cuEventSynchronize", end)
                call("cuEventElapsedTime", ctypes.byref(milliseconds := ctypes.c_float()), start, end)
                return milliseconds.value * 1e-3
            finally:
                libcuda.status_of("cuEventDestroy_v2", start)
                libcuda.status_of("cuEventDestroy_v2", end)
