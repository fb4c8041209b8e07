"""CUDA launches from a generated built-in function.

A GPU waits for the host in a small layer, and Python with ctypes would take as long as the driver does.

The function reads an **image**: a header, and then the launches. It fills in a copy, so threads need no lock.
"""

import ctypes
import struct
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

from poolkit.core.tracing.replay import bound, packed
from poolkit.cpu.codegen.builder import Builder, Pointer
from poolkit.cpu.codegen.target import host_target
from poolkit.cpu.codegen.values import I64, U32, Value
from poolkit.cpu.runtime import native
from poolkit.gpu.runtime import libcuda
from poolkit.gpu.runtime.device import Address, Launcher, Ring
from poolkit.gpu.runtime.step import Step

_DRIVER = "cuLaunchKernelEx", "cuCtxGetCurrent", "cuCtxPushCurrent_v2", "cuCtxPopCurrent_v2"
#: The words that an image starts with. Each array's address and alignment follow, and then the launches.
_HEADER = *_DRIVER, "context", "previous_context", "first_launch", "ring_at", "slots", "flags", "receipt"
#: Those of a launch. A ``CUlaunchConfig`` follows, then the places of the parameters, and then ``Args``.
_LAUNCH = "bytes", "function", "parameters", "epoch_at"
_CONFIG_BYTES = 56
_STREAM_AT = 32
_ARRAY_BYTES = 16
_MISALIGNED, _RAISED = -1, -2


class _Words(NamedTuple):
    start: Pointer
    names: Sequence[str]

    def __call__(self, name: str) -> Value:
        return self.at(name).load(I64)

    def at(self, name: str) -> Pointer:
        return self.start + 8 * self.names.index(name)


def _build() -> Builder:
    """``(image, address, arrays, stream, epoch, receipt)``. Its ``self`` raises the error for a status."""
    b = Builder("poolkit_cuda_launch", host_target(), 3)
    python, fail = partial(native.call, b), b.arguments[0]
    image, address, arrays, *words = native.arguments(b, 6)
    size, status, raised = python("PyByteArray_Size", image), b.variable(0), b.variable(0)
    copy = python("PyBytes_FromStringAndSize", python("PyByteArray_AsString", image), size)
    with b.when(copy.ne(0)):
        start = python("PyBytes_AsString", copy)
        for index, found in native.addresses(b, arrays, address, raised):
            place = b.pointer(start) + 8 * len(_HEADER) + index * _ARRAY_BYTES
            place.store(found)
            status.set((found & ((place + 8).load(I64) - 1)).eq(0).select(status.get(), _MISALIGNED))
        status.set(raised.eq(0).select(status.get(), _RAISED))
        with b.when(status.eq(0)):
            numbers = [python("PyLong_AsUnsignedLongLongMask", number) for number in words]
            state = python("PyEval_SaveThread")
            status.set(_launch_all(b, start, start + size, *numbers))
            python("PyEval_RestoreThread", state)
        python("Py_DecRef", copy)
        with b.when(status.eq(0) | status.eq(_MISALIGNED)):
            b.result.set(python("PyBool_FromLong", status & 1))
        with b.when(status > 0):
            number = python("PyLong_FromLongLong", status.get())
            b.result.set(python("PyObject_CallOneArg", fail, number))
            python("Py_DecRef", number)
    return b


def _launch_all(b: Builder, start: Value, stop: Value, stream: Value, epoch: Value, receipt: Value) -> Value:
    """Returns the driver's status."""
    header, status = _Words(b.pointer(start), _HEADER), b.variable(0)

    def driver(name: str, *arguments: Value | int) -> Value:
        return b.call(header(name), *arguments) & 0xFFFFFFFF

    header.at("flags").store(b.pointer(header("ring_at")).load(I64))
    header.at("receipt").store(receipt)
    previous = start + 8 * _HEADER.index("previous_context")
    driver("cuCtxGetCurrent", previous)
    is_foreign = header("previous_context").ne(header("context"))
    with b.when(is_foreign):
        status.set(driver("cuCtxPushCurrent_v2", header("context")))
    is_pushed, position = is_foreign & status.eq(0), b.variable(start + header("first_launch"))
    with b.loop() as end:
        b.leave(end, (position >= stop) | status.ne(0))
        launch, config = _Words(b.pointer(position.get()), _LAUNCH), position + 8 * len(_LAUNCH)
        table = config + _CONFIG_BYTES
        for index in b.range(0, launch("parameters")):
            (b.pointer(table) + index * 8).accumulate(start)
        (b.pointer(config) + _STREAM_AT).store(stream)
        head = b.pointer(start + launch("epoch_at"))
        head.store(epoch.to(U32))
        (head + 4).store((epoch % header("slots")).to(U32))
        status.set(driver("cuLaunchKernelEx", config, launch("function"), table, 0))
        position.set(position + launch("bytes"))
    with b.when(is_pushed):
        driver("cuCtxPopCurrent_v2", previous)
    return status.get()


@cache
def _builtin() -> Callable[..., bool]:
    return native.builtin(_build, "launch", libcuda.check)


def _words(names: Sequence[str], **values: int) -> bytes:
    return struct.pack(f"{len(names)}Q", *(values.get(name, 0) for name in names))


def launcher(
    context: int,
    launches: Sequence[tuple[Step, int]],
    ring: Ring,
    address: Address,
    alignments: Sequence[int],
) -> Launcher:
    """Each launch is a step and its loaded function."""
    arrays = max(step.arrays for step, _ in launches)
    places = [8 * len(_HEADER) + _ARRAY_BYTES * index for index in range(arrays + 1)]
    functions = {name: libcuda.address_of(name) for name in _DRIVER}
    flags = {"ring_at": ctypes.addressof(ring.address), "slots": ring.slots}
    image = _words(_HEADER, **functions, **flags, context=context, first_launch=places[-1])
    shared = [8 * _HEADER.index(name) for name in ("flags", "receipt")]
    image += b"".join(struct.pack("8xQ", n) for n in [*alignments, *[1] * arrays][:arrays])
    fields: list[tuple[str, Any]] = [(f"{len(image)}s", image)]
    start = len(image)
    for step, function in launches:
        parameters, tail = step.arrays + 3, step.tail()
        args_at = start + 8 * len(_LAUNCH) + _CONFIG_BYTES + 8 * parameters
        stop = args_at + step.head.size + sum(struct.calcsize(code) for code, _ in tail)
        words = stop - start, function, parameters, args_at + 8 * step.arrays
        grid = step.groups, 1, 1, step.work_group, 1, 1, step.local_bytes
        table = *places[: step.arrays], *shared, args_at
        fields += [*(("q", word) for word in words), *(("I", size) for size in grid)]
        fields += [(f"{_CONFIG_BYTES - 4 * len(grid)}s", b""), *(("q", place) for place in table)]
        fields += [(f"{step.head.size}s", b""), *tail]
        start = stop
    return bound(_builtin(), packed(fields), address)
