"""NVIDIA's driver, through ctypes.

Its own bindings take longer to import than a first call may.
"""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from poolkit.core.errors import DeviceError, OutOfMemoryError

OUT_OF_MEMORY = 2
ATTRIBUTES = {
    "MAX_THREADS_PER_BLOCK": 1,
    "MULTIPROCESSOR_COUNT": 16,
    "COMPUTE_CAPABILITY_MAJOR": 75,
    "COMPUTE_CAPABILITY_MINOR": 76,
    "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": 97,
}
MAX_DYNAMIC_SHARED_SIZE_BYTES = 8


@cache
def library() -> Any:
    return ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")


def address_of(name: str) -> int:
    return ctypes.cast(getattr(library(), name), ctypes.c_void_p).value or 0


def status_of(name: str, *arguments: Any) -> int:
    """Every number goes as a whole word, which suits a handle, an address and an int alike."""
    words = (ctypes.c_uint64(a) if isinstance(a, int) else a for a in arguments)
    return int(getattr(library(), name)(*words))


def check(status: int) -> None:
    if status == OUT_OF_MEMORY:
        raise OutOfMemoryError("the CUDA device is out of memory")
    if status:
        status_of("cuGetErrorName", status, ctypes.byref(name := ctypes.c_char_p()))
        raise DeviceError(f"CUDA failed: {name.value.decode() if name.value else status}")


def call(name: str, *arguments: Any) -> None:
    check(status_of(name, *arguments))


def get(name: str, *arguments: Any) -> int:
    """What a function writes through its first argument: a handle, an address or a count."""
    call(name, ctypes.byref(result := ctypes.c_uint64()), *arguments)
    return result.value


@contextmanager
def current(context: int) -> Iterator[None]:
    call("cuCtxPushCurrent_v2", context)
    try:
        yield
    finally:
        status_of("cuCtxPopCurrent_v2", ctypes.byref(ctypes.c_uint64()))
