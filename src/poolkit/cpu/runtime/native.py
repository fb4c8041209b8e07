"""CPython's C functions, and generated functions that live as long as the process."""

import ctypes
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

from poolkit.core.arrays.fields import DATA_FIELD
from poolkit.cpu.codegen.builder import Builder, Index, Variable
from poolkit.cpu.codegen.target import host_target
from poolkit.cpu.codegen.values import I64, Value
from poolkit.cpu.runtime.jit import Compiled

WORD = ctypes.c_int64

#: What generated code may name of CPython.
_SYMBOLS = (
    "PyBool_FromLong", "PyByteArray_AsString", "PyByteArray_Size", "PyBytes_AsString",
    "PyBytes_FromStringAndSize", "PyBytes_Size", "PyEval_RestoreThread", "PyEval_SaveThread",
    "PyLong_AsUnsignedLongLongMask", "PyLong_FromLongLong", "PyMem_RawFree", "PyMem_RawMalloc",
    "PyObject_CallOneArg", "PyThread_acquire_lock", "PyThread_acquire_lock_timed", "PyThread_release_lock",
    "PyTuple_GetItem", "PyTuple_SetItem", "PyTuple_Size", "Py_DecRef", "Py_IncRef", "_Py_NoneStruct",
)  # fmt: skip
_METH_FASTCALL = 0x80


@cache
def c_function(name: str) -> int:
    return ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value or 0


def symbol(b: Builder, name: str) -> Value:
    """An address that is filled in when the code is loaded, since it differs from process to process."""
    assert name in _SYMBOLS, name
    b.declarations.add(f"@poolkit_{name} = external global i8")
    return Value(b, b.compute(f"ptrtoint ptr @poolkit_{name} to i64"), I64)


def call(b: Builder, name: str, *arguments: Index) -> Value:
    return b.call(symbol(b, name), *arguments)


def arguments(b: Builder, count: int) -> list[Value]:
    """Those of a `builtin`."""
    return [(b.pointer(b.arguments[1]) + 8 * place).load(I64) for place in range(count)]


def addresses(b: Builder, arrays: Value, address: Value, raised: Variable) -> Iterator[tuple[Value, Value]]:
    """The place and the address of each array in a tuple, until the function ``address`` raises an error.

    If that is None, they are NumPy arrays.
    """
    is_numpy = address.eq(symbol(b, "_Py_NoneStruct"))
    for place in b.range(0, call(b, "PyTuple_Size", arrays)):
        array, found = call(b, "PyTuple_GetItem", arrays, place), b.variable(0)
        with b.when(is_numpy):
            found.set((b.pointer(array) + DATA_FIELD).load(I64))
        with b.when(~is_numpy & raised.eq(0)):
            number = call(b, "PyObject_CallOneArg", address, array)
            raised.set(number.eq(0).to(I64))
            with b.when(number.ne(0)):
                found.set(call(b, "PyLong_AsUnsignedLongLongMask", number))
                call(b, "Py_DecRef", number)
        yield place, found.get()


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
    symbols = {f"poolkit_{name}": c_function(name) for name in _SYMBOLS}
    compiled = Compiled(build, build, host_target(), symbols)
    compiled.keep_forever()
    return compiled.address


def builtin(build: Callable[[], Builder], name: str, owner: object = None) -> Callable[..., Any]:
    """A Python function whose code gets ``(owner, an array of its arguments, their number)``.

    The name has at most seven letters.
    """
    text = allocate_forever(int.from_bytes(name.encode(), "little"))
    method = allocate_forever(text, permanent(build), _METH_FASTCALL, 0)
    prototype = ctypes.PYFUNCTYPE(ctypes.py_object, WORD, ctypes.py_object, WORD)
    function: Callable[..., Any] = prototype(c_function("PyCFunction_NewEx"))(method, owner, 0)
    return function
