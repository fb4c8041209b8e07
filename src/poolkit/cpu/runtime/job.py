"""A generated kernel, bound to its run-time parameters and ready to call."""

import ctypes
import struct
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Protocol

from poolkit.core.arrays import HOST, NUMPY
from poolkit.core.errors import BadValueError
from poolkit.core.tensor import TensorInfo
from poolkit.cpu.runtime import pool
from poolkit.cpu.runtime.builder import KernelBuilder
from poolkit.cpu.runtime.jit import Compiled
from poolkit.cpu.runtime.target import Target, host_target
from poolkit.cpu.runtime.threads import get_num_threads

#: A thread must have this much cost, about 10 microseconds of work, to repay its share of the hand-over.
_COST_PER_THREAD = 320 << 10
_CHUNK_COST = 128 << 10
_ALIGNMENT = 128
_KERNEL = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * (4 + KernelBuilder.ARRAYS))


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


@lru_cache(maxsize=256)
def compile_variant(variant: Variant, target: Target) -> tuple[Compiled, tuple[str, ...]]:
    b = KernelBuilder(f"{variant.name}_{target.name}", target)
    variant.build(b)
    return Compiled(b), tuple(b.parameters)


class _Scratch(threading.local):
    """Each calling thread's workspace, kept between calls."""

    size = 0
    address = 0

    def grow(self, size: int) -> None:
        self.size = 0
        self.memory = NUMPY.allocator(TensorInfo((size,), "uint8"), HOST)(None)
        self.address, self.size = NUMPY.address(self.memory), size


_scratch = _Scratch()


class Job:
    def __init__(self, plan: Plan) -> None:
        self.compiled, names = compile_variant(plan.variant, host_target())
        self.items = plan.items
        self.useful_threads = max(min(plan.cost // _COST_PER_THREAD, plan.items), 1)
        self.scratch_bytes = -(-plan.scratch_bytes // _ALIGNMENT) * _ALIGNMENT
        # Chunks are small enough to balance the load, and large enough that claiming one costs nothing.
        chunk = max(plan.items * _CHUNK_COST // max(plan.cost, _CHUNK_COST), plan.items // 1024, 1)
        header = (self.compiled.address, plan.items, chunk, self.scratch_bytes)
        words = [*header, *(_as_word(plan.parameters[name]) for name in names)]
        self._words = (ctypes.c_int64 * len(words))(*words)
        self._header = ctypes.addressof(self._words)
        self._parameters = self._header + 8 * len(pool.HEADER)
        self._kernel = _KERNEL(self.compiled.address)

    def working_size(self, threads: int) -> int:
        return self.scratch_bytes and self.scratch_bytes * threads + _ALIGNMENT

    def __call__(self, workspace: Any, a0: int, a1: int, a2: int = 0, a3: int = 0) -> int:
        """Run on the arrays at these addresses. A caller's workspace limits the threads to what it holds."""
        threads = self.useful_threads
        if threads > 1:
            threads = min(threads, get_num_threads())
        scratch = 0
        if self.scratch_bytes:
            if workspace is None:
                if _scratch.size < self.scratch_bytes * threads + _ALIGNMENT:
                    _scratch.grow(self.working_size(threads))
                scratch = _scratch.address
            else:
                threads = min(threads, (workspace.nbytes - _ALIGNMENT) // self.scratch_bytes)
                if threads < 1:
                    raise BadValueError(
                        f"workspace has {workspace.nbytes} bytes; one thread needs {self.working_size(1)}"
                    )
                scratch = NUMPY.address(workspace)
            scratch += -scratch % _ALIGNMENT
        if threads > 1:
            return pool.run(threads, self._header, scratch, a0, a1, a2, a3)
        return self._kernel(self._parameters, scratch, 0, self.items, a0, a1, a2, a3)  # type: ignore[no-any-return]


def _as_word(value: float) -> int:
    return int(struct.unpack("q", struct.pack("d", value))[0]) if isinstance(value, float) else int(value)
