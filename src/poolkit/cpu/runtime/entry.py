"""The way from Python into a kernel: a generated built-in function.

A ctypes call with its addresses costs about 3 microseconds, more than a small kernel. This costs a tenth.
"""

from collections.abc import Callable
from functools import cache

from poolkit.core.arrays.fields import DATA_FIELD, TYPE_FIELD
from poolkit.cpu.codegen.builder import Builder, KernelBuilder
from poolkit.cpu.codegen.target import host_target
from poolkit.cpu.codegen.values import I64, Value
from poolkit.cpu.runtime import native, pool
from poolkit.cpu.runtime.native import symbol

SCRATCH_ALIGNMENT = 128
NO_MEMORY = -1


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
                word.set(native.call(b, "PyLong_AsLongLong", address))
            with b.when(~is_int):
                word.set((b.pointer(address) + DATA_FIELD).load(I64))
        return word.get()

    job, threads, team, workspace, *arrays = map(argument, range(4 + KernelBuilder.ARRAYS))
    function, first, last, _, scratch_bytes = pool.header(b, job)
    state, status, own = native.call(b, "PyEval_SaveThread"), b.variable(NO_MEMORY), b.variable(0)
    needs_memory = scratch_bytes.ne(0) & workspace.eq(0)
    with b.when(needs_memory):
        own.set(native.call(b, "PyMem_RawMalloc", scratch_bytes * threads + SCRATCH_ALIGNMENT))
    with b.when(~needs_memory | own.ne(0)):
        scratch = ((workspace | own) + (SCRATCH_ALIGNMENT - 1)) & -SCRATCH_ALIGNMENT
        with b.when(team.eq(0)):
            status.set(b.call(function, job + 8 * len(pool.HEADER), scratch, first, last, *arrays))
        with b.when(team.ne(0)):
            status.set(b.call(b.pointer(team).load(I64), team, threads, job, scratch, *arrays))
    native.call(b, "PyMem_RawFree", own.get())
    native.call(b, "PyEval_RestoreThread", state)
    b.result.set(native.call(b, "PyLong_FromLongLong", status.get()))
    return b


@cache
def entry() -> Callable[..., int]:
    """``(job, threads, team, workspace, *arrays) -> status``, which runs with the GIL released.

    ``team`` is from `pool.team`, or 0 for the calling thread alone. Without a workspace, scratch memory
    is allocated for the call. The arguments are not checked.
    """
    return native.builtin(_build, "kernel")
