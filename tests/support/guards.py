"""Arrays and scratch memory that touch an unreadable page, so that any stray access ends the process."""

import ctypes
import mmap
import sys
from contextlib import contextmanager
from functools import partial
from unittest import mock

import numpy as np

import poolkit as pk
from poolkit.api.size_classes import forget
from poolkit.core.arrays import NUMPY
from poolkit.core.integers import ceil_div
from poolkit.core.tensor import byte_span
from poolkit.cpu.codegen.builder import KernelBuilder
from poolkit.cpu.runtime import pool
from poolkit.gpu.common.planning import PACKET
from poolkit.gpu.runtime import open_device

PAGE = mmap.PAGESIZE


def _forbid(address):
    page, size = ctypes.c_void_p(address), ctypes.c_size_t(PAGE)
    if sys.platform == "win32":
        no_access = 1
        assert ctypes.windll.kernel32.VirtualProtect(page, size, no_access, ctypes.byref(ctypes.c_uint32()))
    else:
        assert ctypes.CDLL(None).mprotect(page, size, 0) == 0


def fenced(size, at_end):
    """Bytes that end at, or start after, a page that cannot be read. They hold NaNs, or -1."""
    room = -(-size // PAGE) * PAGE
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * PAGE), np.uint8)
    memory[:] = 255
    for offset in (0, room + PAGE):
        _forbid(memory.ctypes.data + offset)
    return memory[PAGE + (room - size) * at_end :][:size]


def like(array, at_end):
    """An array with the same strides."""
    low, high = byte_span(pk.TensorInfo(array.shape, array.dtype, strides=array.strides))
    return (
        np.ndarray(array.shape, array.dtype, fenced(high - low, at_end), -low, array.strides)
        if array.size
        else array
    )


def copy(array, at_end):
    result = like(array, at_end)
    result[...] = array
    return result


@contextmanager
def fenced_scratch(at_end, short_by=0):
    """Give each job exactly the scratch that it planned, on one thread. Yields a list of the jobs that ran.

    A job's only way into native code is replaced, so none can run unfenced.
    """
    ran = []

    def run_fenced(_, words, address, __, ___, scratch_bytes, ____, compiled, arrays, workspace=None):
        scratch = fenced(max(scratch_bytes - short_by, 0), at_end)
        ran.append(compiled.name)
        words = np.frombuffer(words, np.int64)
        parameters = words.ctypes.data + 8 * len(pool.HEADER)
        addresses = [*map(address or NUMPY.address, arrays), *[0] * (KernelBuilder.ARRAYS - len(arrays))]
        kernel = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * (4 + KernelBuilder.ARRAYS))
        return kernel(compiled.address)(parameters, scratch.ctypes.data, 0, int(words[2]), *addresses)

    forget()
    try:
        with (
            mock.patch("poolkit.cpu.runtime.job._run", run_fenced),
            mock.patch("poolkit.cpu.runtime.job.SCRATCH_ALIGNMENT", 1),
        ):
            yield ran
    finally:
        forget()


def run(case, models, at_end, short_by=0):
    """A case's results on the CPU, with every input, output and workspace against a fence."""
    out = tuple(like(model, at_end) for model in models)
    with fenced_scratch(at_end, short_by) as ran:
        results = case("cpu", [copy(array, at_end) for array in case.arrays], out=out)
    assert ran or not models[0].size, f"no job of {case} ran on a fenced workspace"
    return results


def run_on_opencl(case):
    """A case's results with a fence after each of the device's buffers, and again with one before each.

    A driver for the CPU runs on that very memory. This catches its compiler's faults, which Oclgrind cannot.
    """
    import pyopencl as cl

    device = open_device("opencl")
    if not device.place.handle.devices[0].type & cl.device_type.CPU:
        return [case("opencl")]
    allocate, kept, results = device.allocate, [], []

    def allocate_fenced(at_end, nbytes):
        memory, room = allocate(0), fenced(PACKET * max(ceil_div(nbytes, PACKET), 1), at_end)
        memory.base_data = cl.Buffer(device.place.handle, cl.mem_flags.USE_HOST_PTR, hostbuf=room)
        kept.append(memory)  # A workspace must outlive the kernel that is queued on it.
        return memory

    for at_end in (True, False):
        with mock.patch.object(device, "allocate", partial(allocate_fenced, at_end)):
            results.append(case("opencl"))
    return results
