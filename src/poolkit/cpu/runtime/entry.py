"""The way from Python into a kernel: a generated built-in function.

A ctypes call with its addresses costs about 3 microseconds, more than a small kernel. This costs a tenth.
"""

import ctypes
from collections.abc import Callable
from functools import cache

from poolkit.core.arrays.fields import DATA_FIELD, TYPE_FIELD
from poolkit.cpu.codegen.builder import Builder, KernelBuilder
from poolkit.cpu.codegen.target import host_target
from poolkit.cpu.codegen.values import I64, Value
from poolkit.cpu.runtime import native, pool
from poolkit.cpu.runtime.native import c_function, symbol

SCRATCH_ALIGNMENT = 128
NO_MEMORY = -1

_METH_FASTCALL = 0x80
_NAME = int.from_bytes(b"kernel", "little")


def _build() -> Builder:
    b = Builder("poolkit_entry", host_target(), 3)
    _, objects, count = b.arguments

    def argument(index: int) -> Value:
        """An int, or the address of a NumPy array's data; 0 if it was left out."""
        word = b.variable(0)
        with b.when(count > index):
            address = (b.pointer(objects) + 8 * index).load(I64)
            is_int = (b.pointer(address) + TYPE_FIELD).load(I64).eq(symbol(b, "PyLong_Type"))
            with b.when(is_int):
                word.set(b.call(symbol(b, "PyLong_AsLongLong"), address))
            with b.when(~is_int):
                word.set((b.pointer(address) + DATA_FIELD).load(I64))
        return word.get()

    job, threads, team, workspace, *arrays = map(argument, range(4 + KernelBuilder.ARRAYS))
    function, first, last, _, scratch_bytes = pool.header(b, job)
    state, status, own = b.call(symbol(b, "PyEval_SaveThread")), b.variable(NO_MEMORY), b.variable(0)
    needs_memory = scratch_bytes.ne(0) & workspace.eq(0)
    with b.when(needs_memory):
        own.set(b.call(symbol(b, "PyMem_RawMalloc"), scratch_bytes * threads + SCRATCH_ALIGNMENT))
    with b.when(~needs_memory | own.ne(0)):
        scratch = ((workspace | own) + (SCRATCH_ALIGNMENT - 1)) & -SCRATCH_ALIGNMENT
        with b.when(team.eq(0)):
            status.set(b.call(function, job + 8 * len(pool.HEADER), scratch, first, last, *arrays))
        with b.when(team.ne(0)):
            status.set(b.call(b.pointer(team).load(I64), team, threads, job, scratch, *arrays))
    b.call(symbol(b, "PyMem_RawFree"), own.get())
    b.call(symbol(b, "PyEval_RestoreThread"), state)
    b.result.set(b.call(symbol(b, "PyLong_FromLongLong"), status.get()))
    return b


@cache
def entry() -> Callable[..., int]:
    """``(job, threads, team, workspace, *arrays) -> status``, which runs with the GIL released.

    ``team`` is from `pool.team`, or 0 for the calling thread alone. Without a workspace, scratch memory
    is allocated for the call. The arguments are not checked.
    """
    name = native.allocate_forever(_NAME)
    method = native.allocate_forever(name, native.permanent(_build), _METH_FASTCALL, 0)
    new_function = ctypes.PYFUNCTYPE(ctypes.py_object, *[native.WORD] * 3)(c_function("PyCFunction_NewEx"))
    function: Callable[..., int] = new_function(method, 0, 0)
    return function
