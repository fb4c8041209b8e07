"""CUDA devices."""

import ctypes
import threading
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache, partial
from typing import Any

from poolkit.core.arrays import Place
from poolkit.core.dtypes import NDArray
from poolkit.core.errors import BadTypeError, BadValueError, DeviceError
from poolkit.gpu.runtime import cuda_launch, libcuda, nvrtc
from poolkit.gpu.runtime.device import Address, Device, Launcher, Memory, Reporting, Traits
from poolkit.gpu.runtime.libcuda import call, current, get
from poolkit.gpu.runtime.step import Step

nvrtc.packages_folder()  # Without the extra, this module fails to import, as OpenCL's does.

_STATIC_SHARED_BYTES = 48 << 10
_PORTABLE_AND_MAPPED = 3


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
        raise DeviceError(
            "this call waits for the GPU, which a graph cannot capture; pass check=None or check=False"
        )


@lru_cache(maxsize=64)
def _compilation(source: str, capability: int) -> tuple[threading.Lock, Callable[[], bytes]]:
    return threading.Lock(), cache(partial(nvrtc.compile_source, source, capability))


def _code(source: str, capability: int) -> bytes:
    """It is kept between being compiled and being loaded. A thread waits for one that is compiling it."""
    turn, compiled = _compilation(source, capability)
    with turn:
        return compiled()


def _load(code: bytes) -> int:
    """A driver loads the code of any NVRTC up to its own major version."""
    try:
        return get("cuModuleLoadData", code)
    except DeviceError as error:
        major, minor = divmod(get("cuDriverGetVersion") // 10, 100)
        if major >= int(nvrtc.version().partition(".")[0]):
            raise
        raise DeviceError(
            f"NVRTC {nvrtc.version()} is too new for this driver, which supports CUDA {major}.{minor} "
            f"({error}); install poolkit[cuda12] in place of poolkit[cuda], or upgrade the driver"
        ) from error


class _Allocation(Memory):
    def __init__(self, context: int, nbytes: int) -> None:
        with current(context):
            self.address = get("cuMemAlloc_v2", max(nbytes, 1))
        weakref.finalize(self, libcuda.status_of, "cuMemFree_v2", self.address).atexit = False


class _Receipt:
    """A word of host memory that kernels can write. It is never freed, since graphs may point at it."""

    def __init__(self, context: int) -> None:
        with current(context):
            host = get("cuMemHostAlloc", 8, _PORTABLE_AND_MAPPED)
            self.address = get("cuMemHostGetDevicePointer_v2", host, 0)
        self.word = ctypes.c_uint64.from_address(host)
        self.word.value = 0

    def take(self) -> int:
        value = self.word.value
        if value:  # Clearing a word that was read as 0 could erase a report that has just arrived.
            self.word.value = 0
        return value


class CudaDevice(Device):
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
        # All calls that do not wait share one receipt. A call that waits borrows a spare one.
        self._late = _Receipt(context)
        self._late_lock = threading.Lock()
        self._spare_receipts: list[_Receipt] = []
        self.unread = self._late.word
        super().__init__()

    def run_and_wait(self, work: Reporting, stream: Any) -> int:
        with current(self._context):
            _refuse_capture(stream)
            try:
                receipt = self._spare_receipts.pop()
            except IndexError:
                receipt = _Receipt(self._context)
            work(receipt.address)
            call("cuStreamSynchronize", stream or 0)
        value = receipt.take()
        self._spare_receipts.append(receipt)
        return value

    def run_and_leave(self, work: Reporting, stream: Any) -> None:
        work(self._late.address)

    def take_late_receipt(self) -> int:
        with self._late_lock:
            return self._late.take()

    @contextmanager
    def scratch(self, nbytes: int, stream: Any) -> Iterator[Memory]:
        """It is allocated and freed in the stream's order, which a graph can capture."""
        memory = Memory()
        with current(self._context):
            memory.address = get("cuMemAllocAsync", nbytes, stream or 0)
            try:
                yield memory
            finally:
                libcuda.status_of("cuMemFreeAsync", memory.address, stream or 0)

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

    def compile(self, steps: Sequence[Step], batch_size: int | None) -> None:
        for step in steps:
            if step.key(self.traits.dialect) not in self._functions:
                _code(step.source(self.traits.dialect), self.traits.dialect["PTX"])

    def _function(self, step: Step) -> int:
        key = step.key(self.traits.dialect)
        if key not in self._functions:
            code = _code(step.source(self.traits.dialect), self.traits.dialect["PTX"])
            with current(self._context):
                module = _load(code)
                function = get("cuModuleGetFunction", module, step.name.encode())
                call(
                    "cuFuncSetAttribute",
                    function,
                    libcuda.MAX_DYNAMIC_SHARED_SIZE_BYTES,
                    int(step.constants["LOCAL_BYTES"]),
                )
            self._functions[key] = function
        return self._functions[key]

    def launcher(
        self, steps: Sequence[Step], address: Address, alignments: Sequence[int], batch_size: int | None
    ) -> Launcher:
        launches = [(step, self._function(step)) for step in steps]
        return cuda_launch.launcher(self._context, launches, self._flags, address, alignments)

    def allocate(self, nbytes: int) -> Memory:
        return _Allocation(self._context, nbytes)

    def write(self, memory: Memory, values: NDArray, stream: Any) -> None:
        with current(self._context):
            call("cuMemcpyHtoDAsync_v2", memory.address, values.ctypes.data, values.nbytes, stream or 0)
            call("cuStreamSynchronize", stream or 0)

    def read(self, values: NDArray, memory: Memory, stream: Any) -> None:
        with current(self._context):
            _refuse_capture(stream)
            call("cuMemcpyDtoHAsync_v2", values.ctypes.data, memory.address, values.nbytes, stream or 0)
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
