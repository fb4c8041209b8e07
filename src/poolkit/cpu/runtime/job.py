"""A generated kernel, bound to its run-time parameters and ready to call."""

import ctypes
import struct
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, Protocol

import numpy as np

from poolkit.core.arrays import HOST, NUMPY, Kind
from poolkit.core.dtypes import NDArray
from poolkit.core.errors import BadValueError
from poolkit.core.tensor import TensorInfo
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
    stage: int = 0
    """If not 0, the items come in stages of so many, and each starts when the one before has ended."""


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


class Job:
    def __init__(self, plan: Plan) -> None:
        self.compiled = compile_variant(plan.variant, host_target())
        self._useful_threads = (
            max(min(plan.cost // _COST_PER_THREAD, plan.items), 1) if plan.cost >= SHARED_COST else 1
        )
        self._scratch_bytes = -(-plan.scratch_bytes // SCRATCH_ALIGNMENT) * SCRATCH_ALIGNMENT
        # Chunks are small enough to balance the load, and large enough that claiming one costs nothing.
        chunk = max(plan.items * _CHUNK_COST // max(plan.cost, _CHUNK_COST), plan.items // 1024, 1)
        header = (self.compiled.address, 0, plan.items, chunk, self._scratch_bytes)
        words = [*header, *(as_word(plan.parameters[name]) for name in self.compiled.parameters)]
        self._words = (ctypes.c_int64 * len(words))(*words)
        self._enter: Callable[..., int] = partial(entry(), ctypes.addressof(self._words))
        if plan.cost > _SLICE_COST or plan.stage:
            self._enter = partial(
                _in_slices, words, plan.stage or plan.items, max(plan.items * _SLICE_COST // plan.cost, 1)
            )

    def working_size(self, threads: int) -> int:
        return self._scratch_bytes and self._scratch_bytes * threads + SCRATCH_ALIGNMENT

    def runner(self, kind: Kind = NUMPY, workspace: NDArray | None = None) -> Callable[..., int]:
        """A function from NumPy arrays or addresses to the status. A workspace limits the threads."""
        enter, most, openmp = self._enter, self._useful_threads, kind.openmp
        if workspace is not None and self._scratch_bytes:
            most = min(most, (workspace.nbytes - SCRATCH_ALIGNMENT) // self._scratch_bytes)
            if most < 1:
                raise BadValueError(
                    f"workspace has {workspace.nbytes} bytes; one thread needs {self.working_size(1)}"
                )
        memory, needed = (0, self._scratch_bytes) if workspace is None else (workspace, 0)
        if most == 1 and needed < _LARGE_SCRATCH:
            alone = partial(enter, 1, 0, memory)
            vars(alone)["job"] = self  # It holds only the addresses of the code and the parameters.
            return alone

        def run(*arrays: Any) -> int:
            threads = min(most, get_num_threads())
            team = pool.team(threads, openmp()) if threads > 1 else 0
            if needed * threads < _LARGE_SCRATCH:
                return enter(threads, team, memory, *arrays)
            with _large_scratch(self.working_size(threads)) as spare:
                return enter(threads, team, spare, *arrays)

        return run


def _in_slices(words: list[int], stage: int, items: int, threads: int, *arguments: Any) -> int:
    """Python handles signals only between native calls, so a long job takes several."""
    (function, first, last, chunk), status = words[:4], 0
    while first < last and status != NO_MEMORY:
        items, started = max(items, threads), time.perf_counter()
        stop = min(first + items, last, first - first % stage + stage)
        part = np.array(
            [function, first, stop, min(chunk, max(items // (8 * threads), 1)), *words[4:]], np.int64
        )
        status |= entry()(part, threads, *arguments)
        first, items = stop, int((stop - first) * min(_SLICE_SECONDS / (time.perf_counter() - started), 16))
    return status


def as_word(value: float) -> int:
    bits = struct.pack("d", value) if isinstance(value, float) else struct.pack("Q", int(value) % 2**64)
    return int.from_bytes(bits, "little", signed=True)
