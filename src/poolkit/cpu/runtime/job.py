"""A generated kernel, bound to its run-time parameters and ready to call."""

import struct
import time
from array import array
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, Protocol

import numpy as np

from poolkit.core.arrays import HOST, NUMPY, Kind
from poolkit.core.dtypes import NDArray
from poolkit.core.errors import BadValueError
from poolkit.core.integers import round_up
from poolkit.core.sizes import clamp, most, operation, where
from poolkit.core.tensor import TensorInfo
from poolkit.core.tracing.replay import pinned, replayed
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


def job_for(plan: Plan) -> "Job":
    compiled, items, cost = compiled_for(plan), plan.items, plan.cost
    useful_threads = where(cost >= SHARED_COST, clamp(items, 1, cost // _COST_PER_THREAD), 1)
    # Chunks are small enough to balance the load, and large enough that claiming one costs nothing.
    chunk = most(items * _CHUNK_COST // most(cost, _CHUNK_COST), items // 1024, 1)
    header = compiled.address, 0, items, chunk, round_up(plan.scratch_bytes, SCRATCH_ALIGNMENT)
    words = [*header, *(plan.parameters[name] for name in compiled.parameters)]
    words = [as_word(word) if isinstance(word, float) else word for word in words]
    return _new_job(compiled, words, useful_threads, cost)


class Job:
    def __init__(self, compiled: Compiled, words: Sequence[Any], useful_threads: int, cost: int) -> None:
        """The words are `pool.HEADER`, and then the kernel's parameters."""
        self.compiled = compiled
        self._useful_threads = useful_threads
        self._scratch_bytes: int = words[4]
        try:
            self._words = array("q", words)
        except OverflowError:  # An unsigned parameter has its top bit set.
            self._words = array("q", map(as_word, words))
        self._enter: Callable[..., int] = partial(entry(), self._words.buffer_info()[0])
        if cost > _SLICE_COST:
            first_slice = max(words[2] * _SLICE_COST // cost, 1)
            self._enter = partial(_in_slices, self._words.tolist(), first_slice)

    def runner(self, kind: Kind = NUMPY, workspace: NDArray | None = None) -> Callable[..., int]:
        """A function from NumPy arrays or addresses to the status. A workspace limits the threads."""
        enter, limit, openmp = self._enter, self._useful_threads, kind.openmp
        if workspace is not None and self._scratch_bytes:
            limit = min(limit, (workspace.nbytes - SCRATCH_ALIGNMENT) // self._scratch_bytes)
            if limit < 1:
                one = working_size(self._scratch_bytes, 1)
                raise BadValueError(f"workspace has {workspace.nbytes} bytes; one thread needs {one}")
        memory, needed = (0, self._scratch_bytes) if workspace is None else (workspace, 0)
        if limit == 1 and needed < _LARGE_SCRATCH:
            alone = partial(enter, 1, 0, memory)
            vars(alone)["job"] = self  # It holds only the addresses of the code and the parameters.
            return alone

        def run(*arrays: Any) -> int:
            threads = min(limit, get_num_threads())
            team = pool.team(threads, openmp()) if threads > 1 else 0
            if needed * threads < _LARGE_SCRATCH:
                return enter(threads, team, memory, *arrays)
            with _large_scratch(working_size(needed, threads)) as spare:
                return enter(threads, team, spare, *arrays)

        vars(run)["job"] = self
        return run


_new_job = replayed(Job)


def _in_slices(words: list[int], items: int, threads: int, *arguments: Any) -> int:
    """Python handles signals only between native calls, so a long job takes several."""
    (function, first, last, chunk), status = words[:4], 0
    while first < last and status != NO_MEMORY:
        items, started = max(items, threads), time.perf_counter()
        stop = min(first + items, last)
        part = np.array(
            [function, first, stop, min(chunk, max(items // (8 * threads), 1)), *words[4:]], np.int64
        )
        status |= entry()(part, threads, *arguments)
        first, items = stop, int((stop - first) * min(_SLICE_SECONDS / (time.perf_counter() - started), 16))
    return status


@operation
def as_word(value: float) -> int:
    bits = struct.pack("d", value) if isinstance(value, float) else struct.pack("Q", int(value) % 2**64)
    return int.from_bytes(bits, "little", signed=True)
