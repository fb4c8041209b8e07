"""The way from Python into a kernel: a generated built-in function.

A ctypes call with its addresses costs about 3 microseconds, more than a small kernel. This costs a tenth.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial

from poolkit.cpu.codegen.builder import Builder, KernelBuilder
from poolkit.cpu.codegen.target import host_target
from poolkit.cpu.codegen.values import I64, Value
from poolkit.cpu.runtime import native, pool

SCRATCH_ALIGNMENT = 128
NO_MEMORY = -1


def _build() -> Builder:
    b = Builder("poolkit_entry", host_target(), 3)
    python = partial(native.call, b)
    words, address, given, *numbers = native.arguments(b, 6)
    arrays, raised = [b.variable(0) for _ in range(KernelBuilder.ARRAYS)], b.variable(0)
    for place, found in native.addresses(b, given, address, raised):
        for own, array in enumerate(arrays):
            array.set(place.eq(own).select(found, array.get()))
    with b.when(raised.eq(0)):
        job = python("PyByteArray_AsString", words)
        threads, team, workspace = (python("PyLong_AsUnsignedLongLongMask", number) for number in numbers)
        state = python("PyEval_SaveThread")
        status = _run(b, job, threads, team, workspace, arrays)
        python("PyEval_RestoreThread", state)
        b.result.set(python("PyLong_FromLongLong", status))
    return b


def _run(
    b: Builder, job: Value, threads: Value, team: Value, workspace: Value, arrays: Sequence[Value]
) -> Value:
    function, first, last, _, scratch_bytes = pool.header(b, job)
    status, own = b.variable(NO_MEMORY), b.variable(0)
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
    return status.get()


@cache
def entry() -> Callable[..., int]:
    """``(words, address, arrays, threads, team, workspace) -> status``, which runs with the GIL released.

    The words are a bytearray, and the next two are as for `native.addresses`. ``team`` is from `pool.team`,
    or 0 for the calling thread alone. ``workspace`` is an address, or 0 to have scratch memory allocated for
    the call. The arguments are not checked.
    """
    return native.builtin(_build, "kernel")
