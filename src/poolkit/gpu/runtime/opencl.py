"""OpenCL devices, through PyOpenCL."""

import os
import struct
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cache, lru_cache
from typing import Any

import numpy as np
import platformdirs
import pyopencl as cl

from poolkit.core.arrays import Place
from poolkit.core.cache import cached
from poolkit.core.dtypes import NDArray
from poolkit.core.errors import BadTypeError, BadValueError, DeviceError, OutOfMemoryError
from poolkit.core.tracing.replay import packed, replayed
from poolkit.gpu.runtime.device import Address, Device, GroupTooLarge, Launcher, Memory, Reporting, Traits
from poolkit.gpu.runtime.step import Step

_FAMILIES = {"nvidia": "nvidia", "mali": "mali", "adreno": "adreno", "qualcomm": "adreno", "intel": "intel"}
_FAMILIES |= {"advanced micro": "amd", "amd": "amd"}


def _can_cache() -> bool:
    folder = platformdirs.user_cache_path("pytools")
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return os.access(folder, os.W_OK)


# PyOpenCL fails on its first kernel if it cannot keep a cache in the home folder.
if not _can_cache():
    cl._PYOPENCL_NO_CACHE = True


@cache
def _devices() -> list[Any]:
    """GPUs first. A broken platform hides only itself."""
    found = []
    with suppress(cl.Error):
        for platform in cl.get_platforms():
            with suppress(cl.Error):
                found += platform.get_devices()
    if not found:
        raise DeviceError(
            "the opencl back end found no device; install your GPU's OpenCL driver, "
            "or PoCL to run on the CPU (Debian: apt install pocl-opencl-icd)"
        )
    return sorted(found, key=lambda device: not device.type & cl.device_type.GPU)


def device_names() -> list[str]:
    return [f"{device.name.strip()} ({device.platform.name.strip()})" for device in _devices()]


def open_device(number: int | None, context: Any) -> Device:
    if context is None:
        return _own(number or 0)
    if not isinstance(context, cl.Context):
        raise BadTypeError(f"context={context!r} must be a pyopencl.Context for device 'opencl'")
    if number is not None and _devices()[number] != context.devices[0]:
        raise BadValueError(f"context is on {context.devices[0].name}, which is not device='opencl:{number}'")
    return _in_context(context)


@cache
def _own(number: int) -> Device:
    with _translated():
        return OpenClDevice(cl.Context([_devices()[number]]))


@lru_cache(maxsize=16)
def _in_context(context: Any) -> Device:
    with _translated():
        return OpenClDevice(context)


def _translate(error: Exception) -> DeviceError:
    if isinstance(error, cl.MemoryError) or "INVALID_BUFFER_SIZE" in str(error):
        return OutOfMemoryError(f"the OpenCL device is out of memory: {error}")
    return DeviceError(f"OpenCL failed: {error}")


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except cl.Error as error:
        raise _translate(error) from error


def _traits(device: Any) -> Traits:
    label = f"{device.name} {device.vendor}".lower()
    family = next((family for word, family in _FAMILIES.items() if word in label), "other")
    ptx = 0
    if "cl_nv_device_attribute_query" in device.extensions:
        ptx = 10 * device.compute_capability_major_nv + device.compute_capability_minor_nv
    exact = bool(device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT)
    return Traits(
        f"opencl {device.name.strip()}",
        family if device.type & cl.device_type.GPU and not device.type & cl.device_type.CPU else "cpu",
        min(device.max_work_group_size, device.max_work_item_sizes[0]),
        device.local_mem_size,
        device.max_compute_units,
        {"PTX": ptx, "EXACT_DIVISION": exact, "POCL": device.platform.name == "Portable Computing Language"},
    )


class _Buffer(Memory):
    """Has the attributes of a PyOpenCL array that a launch uses."""

    offset = 0

    def __init__(self, context: Any, nbytes: int) -> None:
        self.base_data = cl.Buffer(context, cl.mem_flags.READ_WRITE, max(nbytes, 1))
        self.events: list[Any] = []


@replayed
def _in_turn(
    enqueuers: Sequence[Callable[..., None]], address: Address, alignments: Sequence[int]
) -> Launcher:
    def launch(arrays: tuple[Any, ...], stream: Any, epoch: int, receipt: Any) -> bool:
        if any(address(array) % alignment for array, alignment in zip(arrays, alignments, strict=False)):
            return True
        for enqueue in enqueuers:
            enqueue(arrays, stream, epoch, receipt)
        return False

    return launch


class OpenClDevice(Device):
    def __init__(self, context: Any) -> None:
        self._context, self._device = context, context.devices[0]
        self._queue = cl.CommandQueue(context, self._device, cl.command_queue_properties.PROFILING_ENABLE)
        self.place, self.traits = Place("opencl", context), _traits(self._device)
        self._compile = lru_cache(maxsize=256)(self._build)
        # For each call that did not wait, the event of its receipt's copy, and the word that receives it.
        self.unread: deque[tuple[Any, NDArray]] = deque()
        self._late_lock = threading.Lock()
        super().__init__()

    def _run_reporting(self, work: Reporting, stream: Any) -> tuple[Any, NDArray]:
        """OpenCL 1.2 has no memory that both sides see, so a copy of the receipt follows the work."""
        word, queue = np.zeros(1, np.uint64), stream or self._queue
        with _translated():
            receipt = cl.Buffer(self._context, cl.mem_flags.COPY_HOST_PTR, hostbuf=word)
            work(receipt)
            earlier = [cl.enqueue_marker(queue)]  # The caller's queue may be out of order.
            event = cl.enqueue_copy(queue, word, receipt, wait_for=earlier, is_blocking=False)
            queue.flush()
        return event, word

    def run_and_wait(self, work: Reporting, stream: Any) -> int:
        event, word = self._run_reporting(work, stream)
        with _translated():
            event.wait()
        return int(word[0])

    def run_and_leave(self, work: Reporting, stream: Any) -> None:
        self.unread.append(self._run_reporting(work, stream))

    def take_late_receipt(self) -> int:
        """Receipts are read in the order of their calls. Of several faults, the first is returned."""
        receipt, complete = 0, cl.command_execution_status.COMPLETE
        with self._late_lock:
            while self.unread and self.unread[0][0].command_execution_status <= complete:
                _, word = self.unread.popleft()
                receipt = receipt or int(word[0])
        return receipt

    def scratch(self, nbytes: int, stream: Any) -> AbstractContextManager[Memory]:
        """The driver keeps a released buffer until the work on it has ended."""
        return nullcontext(self.allocate(nbytes))

    def holds(self, place: Place) -> bool:
        return bool(place.handle.devices[0] == self._device)

    def as_stream(self, stream: Any) -> Any:
        if not isinstance(stream, cl.CommandQueue):
            raise BadTypeError(f"queue={stream!r} must be a pyopencl.CommandQueue")
        if stream.context != self._context:
            raise BadValueError("queue belongs to another context; pass that one to configure as context=")
        return stream

    def _program(self, source: str, options: list[str]) -> Any:
        device = self._device

        @cache
        def from_source() -> Any:
            return cl.Program(self._context, source).build(options, [device], cache_dir=False)

        # Drivers for CPUs keep a cache of their own, and compile again to hand over a binary.
        if device.type & cl.device_type.CPU or len(self._context.devices) > 1:
            return from_source()
        key = (
            device.platform.name,
            device.platform.version,
            device.name,
            device.driver_version,
            options,
            source,
        )
        binary = cached(repr(key).encode(), lambda: bytes(from_source().binaries[0]))
        if not from_source.cache_info().currsize:
            with suppress(cl.Error):
                return cl.Program(self._context, [device], [binary]).build(options)
        return from_source()

    def _build(self, source: str, name: str, batch_size: int | None) -> tuple[Any, threading.Lock]:
        options = ["-cl-std=CL1.2", "-w"]
        if self.traits.dialect["EXACT_DIVISION"]:
            options.append("-cl-fp32-correctly-rounded-divide-sqrt")
        with _translated(), warnings.catch_warnings():
            warnings.simplefilter("ignore", cl.CompilerWarning)
            kernel = cl.Kernel(self._program(source, options), name)
            if batch_size is not None and "cl_arm_scheduling_controls" in self._device.extensions:
                from poolkit.gpu.runtime.arm import set_batch_size

                set_batch_size(kernel.int_ptr, batch_size)
        return kernel, threading.Lock()

    def _largest_group(self, kernel: Any) -> int:
        return int(kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, self._device))

    def compile(self, steps: Sequence[Step], batch_size: int | None) -> None:
        for step in steps:
            kernel, _ = self._compile(step.source(self.traits.dialect), step.name, batch_size)
            # NVIDIA's compiler fits a kernel to its work-group, and its driver always answers 256.
            if not self.traits.dialect["PTX"] and (most := self._largest_group(kernel)) < step.work_group:
                raise GroupTooLarge(step.name, most)

    def launcher(
        self, steps: Sequence[Step], address: Address, alignments: Sequence[int], batch_size: int | None
    ) -> Launcher:
        enqueuers = []
        for step in steps:
            kernel, lock = self._compile(step.source(self.traits.dialect), step.name, batch_size)
            sizes = (step.groups * step.work_group,), (step.work_group,)
            tail = packed(step.tail())
            enqueuers.append(self._enqueuer(kernel, lock, sizes, step.head, tail, step.arrays, step.outputs))
        return _in_turn(enqueuers, address, alignments)

    @replayed
    def _enqueuer(
        self,
        kernel: Any,
        lock: threading.Lock,
        sizes: tuple[tuple[int], tuple[int]],
        head_form: struct.Struct,
        tail: bytearray,
        count: int,
        outputs: int,
    ) -> Callable[..., None]:
        """The kernel takes ``count`` arrays, and writes the last ``outputs`` of those that it gets."""
        pack, ring = head_form.pack, self._flags

        def enqueue(arrays: tuple[Any, ...], stream: Any, epoch: int, receipt: Any) -> None:
            spare = count - len(arrays)
            head = pack(*(array.offset for array in arrays), *[0] * spare, epoch, epoch % ring.slots)
            buffers = [*(array.base_data for array in arrays), *[None] * spare, ring.memory.base_data]
            earlier = [event for array in arrays for event in array.events]
            try:
                with lock:
                    for index, argument in enumerate([*buffers, receipt or None, head + tail]):
                        kernel.set_arg(index, argument)
                    event = cl.enqueue_nd_range_kernel(
                        stream or self._queue, kernel, *sizes, wait_for=earlier
                    )
            except cl.Error as error:
                raise _translate(error) from error
            # This event follows all the earlier ones, so it can stand for them.
            for array in arrays[len(arrays) - outputs :]:
                array.events[:] = [event]

        return enqueue

    def allocate(self, nbytes: int) -> Memory:
        with _translated():
            return _Buffer(self._context, nbytes)

    def write(self, memory: Any, values: NDArray, stream: Any) -> None:
        with _translated():
            cl.enqueue_copy(stream or self._queue, memory.base_data, values.view(np.uint8))

    def read(self, values: NDArray, memory: Any, stream: Any) -> None:
        queue = stream or self._queue
        with _translated():
            earlier = [cl.enqueue_marker(queue)]  # The caller's queue may be out of order.
            cl.enqueue_copy(queue, values.view(np.uint8), memory.base_data, wait_for=earlier)

    def time(self, work: Callable[[], object], stream: Any = None) -> float:
        with _translated():
            start = cl.enqueue_marker(stream or self._queue)
            work()
            end = cl.enqueue_marker(stream or self._queue)
            end.wait()
            return float(end.profile.end - start.profile.end) * 1e-9
