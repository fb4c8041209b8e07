"""The memory roof: a kernel that reads the inputs once, writes the outputs once, and does no more."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from benchmarks.race import Call, on_one_thread, race, warmed
from poolkit.cpu.codegen.builder import KernelBuilder
from poolkit.cpu.codegen.values import U32
from poolkit.cpu.runtime.job import Job, Plan, job_for

_LINE = 64
_PIECE = 256


@dataclass(frozen=True)
class _Stream:
    """A kernel that reads several rows at once keeps more loads in flight than one that reads straight on."""

    sources: int
    prefetch_bytes: int
    name = "roof"

    def build(self, b: KernelBuilder) -> None:
        total = b.variable(b.constant(U32, 0, _LINE // 4))
        for (piece,) in b.items():
            for at in b.range(piece * b["read"], (piece + 1) * b["read"], _LINE):
                for source in range(self.sources):
                    line = b.arrays[0] + b["apart"] * source + at
                    if self.prefetch_bytes:
                        (line + self.prefetch_bytes).prefetch()
                    total.set(total | line.load(U32, total.lanes))
            for at in b.range(piece * b["written"], (piece + 1) * b["written"], _LINE):
                (b.arrays[1] + at).store(total.get())

    def job(self, read_bytes: int, written_bytes: int) -> Job:
        sizes = read_bytes // self.sources, written_bytes
        pieces = max(min(sizes) // _PIECE, 1)
        read, written = (max(size // pieces // _LINE, 1) * _LINE for size in sizes)
        parameters = {"read": read, "written": written, "apart": read * pieces}
        return job_for(Plan(self, parameters, pieces, read_bytes + written_bytes))


_STREAMS = (_Stream(1, 0), _Stream(2, 1024), _Stream(4, 0))


def _on_cpu(*sizes: int) -> Call:
    """The quickest of a few ways to go through memory, since that depends on which cache holds the data."""
    buffers = [np.ones(size + _PIECE, np.uint8) for size in sizes]
    source, target = (buffer[-buffer.ctypes.data % _LINE :] for buffer in buffers)
    calls = {repr(stream): warmed(partial(stream.job(*sizes), (source, target))) for stream in _STREAMS}
    times = race(calls, on_one_thread, rounds=1)
    return calls[min(times, key=times.__getitem__)]


def _on_cuda(*sizes: int) -> Call:
    """A copy that moves as many bytes."""
    import torch

    source = torch.empty(sum(sizes) // 8 + 1, device="cuda").uniform_()
    return warmed(partial(torch.empty_like(source).copy_, source))


def roof(device: str, read_bytes: int, written_bytes: int) -> Call:
    return (_on_cuda if device == "cuda" else _on_cpu)(read_bytes, written_bytes)
