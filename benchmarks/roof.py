"""The CPU's memory roof: a kernel that reads the inputs once, writes the outputs once, and does no more."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from benchmarks.timing import Call
from poolkit.cpu.codegen.builder import KernelBuilder
from poolkit.cpu.codegen.values import U32
from poolkit.cpu.runtime.job import Job, Plan

_LINE = 64
_PIECE = 4096


@dataclass(frozen=True)
class _Stream:
    name = "roof"

    def build(self, b: KernelBuilder) -> None:
        total = b.variable(b.constant(U32, 0, _LINE // 4))
        for (piece,) in b.items():
            for at in b.range(piece * b["read"], (piece + 1) * b["read"], _LINE):
                (b.arrays[0] + at + 2048).prefetch()
                total.set(total | (b.arrays[0] + at).load(U32, total.lanes))
            for at in b.range(piece * b["written"], (piece + 1) * b["written"], _LINE):
                (b.arrays[1] + at).store(total.get())


def on_cuda(read: int, written: int) -> Call:
    """A copy that moves as many bytes."""
    import torch

    source = torch.empty((read + written) // 8 + 1, device="cuda").uniform_()
    target = torch.empty_like(source)
    return lambda: target.copy_(source)


def roof(inputs: Sequence[Any], outputs: Sequence[Any], allocates: bool = False) -> Call:
    return on_cpu(
        *(sum(array.nbytes for array in arrays) for arrays in (inputs, outputs)), allocates=allocates
    )


def on_cpu(*sizes: int, allocates: bool = False) -> Call:
    pieces = max(min(sizes) // _PIECE, 1)
    read, written = (max(size // pieces // _LINE, 1) * _LINE for size in sizes)
    job = Job(Plan(_Stream(), {"read": read, "written": written}, pieces, sum(sizes)))
    buffers = [np.ones(size + 2 * _LINE, np.uint8) for size in sizes]
    source, target = (-(-buffer.ctypes.data // _LINE) * _LINE for buffer in buffers)
    if allocates:
        return lambda: (job.run(source, np.empty_like(buffers[1])), buffers)
    return lambda: (job.run(source, target), buffers)
