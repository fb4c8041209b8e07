"""CPython's C functions, and generated functions that live as long as the process."""

import ctypes
from collections.abc import Callable
from functools import cache

from poolkit.cpu.codegen.builder import Builder
from poolkit.cpu.runtime.jit import Compiled

WORD = ctypes.c_int64


def c_function(name: str, library: ctypes.CDLL = ctypes.pythonapi) -> int:
    return ctypes.cast(getattr(library, name), ctypes.c_void_p).value or 0


def c_call(name: str, *arguments: int) -> int:
    """Call without the GIL."""
    return int(ctypes.CFUNCTYPE(WORD, *[WORD] * len(arguments))(c_function(name))(*arguments))


def allocate_forever(*words: int, size: int = 0) -> int:
    """The address of zeroed memory, 128-byte aligned, that starts with ``words``."""
    address = -(-c_call("PyMem_RawCalloc", 1, max(size, 8 * len(words)) + 128) // 128) * 128
    (WORD * len(words)).from_address(address)[:] = [*words]
    return address


@cache
def permanent(build: Callable[[], Builder]) -> int:
    """The address of a function that is compiled once and never unloaded."""
    compiled = Compiled(build(), optimised=False)
    compiled.keep_forever()
    return compiled.address
