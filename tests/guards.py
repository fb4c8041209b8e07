"""Arrays and scratch memory that touch an unreadable page, so that any stray access ends the process."""

import ctypes
import mmap
from contextlib import contextmanager
from unittest import mock

import numpy as np

import poolkit as pk
from poolkit.core.tensor import byte_span
from poolkit.cpu.runtime.job import Job

PAGE = mmap.PAGESIZE
_protect = ctypes.CDLL(None).mprotect
_protect.argtypes = [ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int]


def fenced(size, at_end):
    """Bytes that end at, or start after, a page that cannot be read. They hold NaNs, or -1."""
    room = -(-size // PAGE) * PAGE
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * PAGE), np.uint8)
    memory[:] = 255
    for offset in (0, room + PAGE):
        assert _protect(memory.ctypes.data + offset, PAGE, 0) == 0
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
def fenced_scratch(at_end):
    """Give each job exactly the scratch that it planned, on one thread."""

    def run(job, *arrays, **_):
        scratch = fenced(job._scratch_bytes, at_end)
        return job._enter(1, 0, scratch.ctypes.data, *arrays)

    with (
        mock.patch.object(Job, "run", run),
        mock.patch.object(Job, "alone", property(lambda _: None, lambda *_: None), create=True),
    ):
        yield


def run(case, models, at_end):
    """A case's results on the CPU, with every input, output and workspace against a fence."""
    out = tuple(like(model, at_end) for model in models)
    with fenced_scratch(at_end):
        return case("cpu", [copy(array, at_end) for array in case.arrays], out=out)
