"""CPython's C functions, and generated functions that live as long as the process."""

import ctypes
from collections.abc import Callable
from functools import cache

from poolkit.cpu.codegen.builder import Builder
from poolkit.cpu.codegen.target import host_target
from poolkit.cpu.codegen.values import I64, Value
from poolkit.cpu.runtime.jit import Compiled

WORD = ctypes.c_int64

#: What generated code may name of CPython.
_SYMBOLS = (
    "PyEval_RestoreThread", "PyEval_SaveThread", "PyLong_AsLongLong", "PyLong_FromLongLong", "PyLong_Type",
    "PyMem_RawFree", "PyMem_RawMalloc", "PyThread_acquire_lock", "PyThread_acquire_lock_timed",
    "PyThread_release_lock",
)  # fmt: skip


@cache
def c_function(name: str) -> int:
    return ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value or 0


def symbol(b: Builder, name: str) -> Value:
    """An address that is filled in when the code is loaded, since it differs from process to process."""
    assert name in _SYMBOLS, name
    b.declarations.add(f"@poolkit_{name} = external global i8")
    return Value(b, b.compute(f"ptrtoint ptr @poolkit_{name} to i64"), I64)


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
    compiled = Compiled(
        build, build, host_target(), {f"poolkit_{name}": c_function(name) for name in _SYMBOLS}
    )
    compiled.keep_forever()
    return compiled.address
