"""Pyramids, means and modes of volumes against tinybrain, and medians against scikit-image."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

import poolkit as pk
from benchmarks.options import Options
from benchmarks.race import Call, as_tuple, race, warmed
from benchmarks.results import OURS, ROOF, Result
from benchmarks.roof import roof

_SHAPE = (32, 512, 512)
_FLAT, _CUBE = (1, 2, 2), (2, 2, 2)
#: The side of a labelled region. It is odd, so that many blocks lie across borders.
_REGION = 5


@dataclass(frozen=True)
class _Job:
    kind: str
    op: str
    block: tuple[int, int, int]
    dtype: str
    levels: int = 1

    def __str__(self) -> str:
        return f"{self.kind}-{'x'.join(map(str, self.block))}-{self.dtype}"

    def volume(self) -> Any:
        rng = np.random.default_rng(0)
        if self.op != "mode":
            return rng.integers(0, 256, _SHAPE, np.uint8).astype(self.dtype)
        labels = rng.integers(0, np.iinfo(self.dtype).max, [n // _REGION + 1 for n in _SHAPE], self.dtype)
        return np.ascontiguousarray(labels[np.ix_(*(np.arange(n) // _REGION for n in _SHAPE))])

    def ours(self, x: Any) -> Call:
        if self.levels > 1:
            return partial(pk.pyramid, x, self.levels, self.block, self.op)
        return partial(pk.block_reduce, x, self.block, self.op)

    def check(self, x: Any, levels: tuple[Any, ...]) -> None:
        for level, y in enumerate(levels, 1):
            block = tuple(side**level for side in self.block)
            wanted = pk.block_reduce(x[:4, :32, :32], block, self.op, device="reference")
            np.testing.assert_allclose(y[tuple(map(slice, wanted.shape))], wanted, 1e-5)

    def peer(self, x: Any) -> tuple[str, Call]:
        if self.op == "median":
            from skimage.measure import block_reduce

            return "scikit-image", partial(block_reduce, x, self.block, np.median)
        import tinybrain

        reduce = (
            tinybrain.downsample_segmentation if self.op == "mode" else tinybrain.downsample_with_averaging
        )
        # Its own order is (x, y, z) with x contiguous, so it gets the same memory with no copy.
        return "tinybrain", partial(reduce, x.T, self.block[::-1], num_mips=self.levels)


_IMAGES, _LABELS = ("uint8", "uint16", "float32"), ("uint8", "uint16", "uint32", "uint64")
_JOBS = [
    *(_Job("pyramid", "mean", _FLAT, dtype, levels=4) for dtype in _IMAGES),
    *(_Job("mean", "mean", _CUBE, dtype) for dtype in _IMAGES),
    *(_Job("mode", "mode", block, dtype) for block in (_FLAT, _CUBE) for dtype in _LABELS),
    *(_Job("median", "median", block, dtype) for block in (_FLAT, _CUBE, (1, 4, 4)) for dtype in _IMAGES),
]


def run(options: Options) -> Iterator[Result]:
    for job in _JOBS:
        if not options.wants(job.kind, job.dtype, str(job)):
            continue
        result = Result(str(job), job.kind, dtype=job.dtype)
        with result.noting(OURS):
            x = job.volume()
            calls = {OURS: job.ours(x)}
            levels = as_tuple(calls[OURS]())
            job.check(x, levels)
            calls[ROOF] = roof("cpu", x.nbytes, sum(y.nbytes for y in levels))
            with result.noting("peer"):
                name, call = job.peer(x)
                calls[name] = warmed(call)
            result.times = race(calls, options.clock)
        yield result
