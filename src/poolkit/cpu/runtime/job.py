"""A generated kernel, bound to its run-time parameters and ready to call."""

import struct
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, Protocol

from poolkit.core.arrays import HOST, NUMPY, VIEWS, Kind
from poolkit.core.arrays.kind import OpenMp
from poolkit.core.dtypes import NDArray
from poolkit.core.errors import BadValueError
from poolkit.core.integers import round_up
from poolkit.core.sizes import clamp, most, where
from poolkit.core.tensor import TensorInfo
from poolkit.core.tracing.replay import bound, packed, pinned
from poolkit.cpu.codegen import float_mode
from poolkit.cpu.codegen.builder import KernelBuilder
from poolkit.cpu.codegen.target import Target, host_target
from poolkit.cpu.runtime import pool
from poolkit.cpu.runtime.entry import NO_MEMORY, SCRATCH_ALIGNMENT, entry
from poolkit.cpu.runtime.jit import Compiled
from poolkit.cpu.runtime.threads import get_num_threads

#: A job must have this much cost, about 10 microseconds of work, to repay the hand-over.
SHARED_COST = 512 << 10
_COST_PER_THREAD = 128 << 10
_LARGE_SCRATCH = 16 << 20  # From about here, malloc maps new pages every time.
_CHUNK_COST = 128 << 10
_SLICE_COST = 256 << 20
_SLICE_SECONDS = 0.1
_RANGE = struct.Struct("4q")  # The first words of `pool.HEADER`.


class Job(Protocol):
    def __call__(self, arrays: tuple[Any, ...], workspace: NDArray | None = None, /) -> int:
        """Returns the kernel's status. A workspace limits the threads."""


class Variant(Protocol):
    """Everything that a kernel is specialised on. Equal variants share their machine code."""

    @property
    def name(self) -> str: ...

    def build(self, b: KernelBuilder) -> None: ...

    def __hash__(self) -> int: ...


@dataclass(frozen=True)
class Plan:
    variant: Variant
    parameters: Mapping[str, float]
    items: int
    cost: int
    """The whole job's work, as the bytes that a copy would move in the same time."""
    scratch_bytes: int = 0
    lasts: bool = False
    """Whether later calls start with this plan once one has been handed over to it."""


def generate(variant: Variant, target: Target) -> KernelBuilder:
    b = KernelBuilder(f"{variant.name}_{target.name}", target)
    with float_mode.standard(b):
        variant.build(b)
    return b


@lru_cache(maxsize=256)
def compile_variant(variant: Variant, target: Target) -> Compiled:
    return Compiled(variant, partial(generate, variant, target), target)


_spare: deque[NDArray] = deque(maxlen=1)


@contextmanager
def _large_scratch(size: int) -> Iterator[NDArray]:
    """The last large workspace is kept, since faulting in a new one takes longer than the kernel."""
    memory = None
    with suppress(IndexError):
        memory = _spare.pop()
    if memory is None or not size <= memory.size <= 4 * size:
        memory = NUMPY.allocator(TensorInfo((size,), "uint8"), HOST)(None)
    yield memory
    _spare.append(memory)


def compiled_for(plan: Plan) -> Compiled:
    return compile_variant(pinned(plan.variant), host_target())


def working_size(scratch_bytes: int, threads: int) -> int:
    """The bytes of a workspace, which need not be aligned."""
    return scratch_bytes and round_up(scratch_bytes, SCRATCH_ALIGNMENT) * threads + SCRATCH_ALIGNMENT


def job_for(plan: Plan, kind: Kind = NUMPY) -> Job:
    compiled, items, cost = compiled_for(plan), plan.items, plan.cost
    useful_threads = where(cost >= SHARED_COST, clamp(items, 1, cost // _COST_PER_THREAD), 1)
    # Chunks are small enough to balance the load, and large enough that claiming one costs nothing.
    chunk = most(items * _CHUNK_COST // most(cost, _CHUNK_COST), items // 1024, 1)
    scratch = round_up(plan.scratch_bytes, SCRATCH_ALIGNMENT)
    words = compiled.address, 0, items, chunk, scratch, *(plan.parameters[p] for p in compiled.parameters)
    fields = [("d" if isinstance(word, float) else "q", word) for word in words]
    address = None if kind in VIEWS.values() else kind.address
    return bound(_run, entry(), packed(fields), address, kind.openmp, useful_threads, scratch, cost, compiled)


def _run(
    enter: Callable[..., int], words: bytearray, address: Callable[[Any], int] | None,
    openmp: Callable[[], OpenMp | None], threads: int, scratch: int, cost: int, _: Compiled,
    arrays: tuple[Any, ...], workspace: NDArray | None = None,
) -> int:  # fmt: skip
    """The words are `pool.HEADER` and the kernel's parameters. They hold only the address of the code."""
    if threads > 1:
        threads = min(threads, get_num_threads())
    if cost > _SLICE_COST:
        enter = partial(_in_slices, cost)
    memory = 0
    if workspace is not None and scratch:
        memory, threads = NUMPY.address(workspace), min(threads, _threads_in(workspace, scratch))
    team = pool.team(threads, openmp()) if threads > 1 else 0
    if memory or scratch * threads < _LARGE_SCRATCH:
        return enter(words, address, arrays, threads, team, memory)
    with _large_scratch(working_size(scratch, threads)) as spare:
        return enter(words, address, arrays, threads, team, NUMPY.address(spare))


def _threads_in(workspace: NDArray, scratch: int) -> int:
    if workspace.nbytes < (one := working_size(scratch, 1)):
        raise BadValueError(f"workspace has {workspace.nbytes} bytes; one thread needs {one}")
    return (workspace.nbytes - SCRATCH_ALIGNMENT) // scratch


def _in_slices(cost: int, words: bytearray, address: Any, arrays: Any, threads: int, *others: int) -> int:
    """Python handles signals only between native calls, so a long job takes several."""
    function, first, last, chunk = _RANGE.unpack_from(words)
    items, status = last * _SLICE_COST // cost, 0
    while first < last and status != NO_MEMORY:
        items, started = max(items, threads), time.perf_counter()
        stop, part = min(first + items, last), words.copy()
        _RANGE.pack_into(part, 0, function, first, stop, min(chunk, max(items // (8 * threads), 1)))
        status |= entry()(part, address, arrays, threads, *others)
        first, items = stop, int((stop - first) * min(_SLICE_SECONDS / (time.perf_counter() - started), 16))
    return status
