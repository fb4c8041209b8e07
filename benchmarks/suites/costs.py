"""What the rows do not show: the host's time, first calls, and inputs that could fall off the fast path.

Where no library compares, the peer is poolkit's own plain case.
"""

import math
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

import poolkit as pk
import poolkit.torch
from benchmarks.autograd import call_in
from benchmarks.options import Options
from benchmarks.race import Call, Timing, race, seconds_of, warmed
from benchmarks.results import LOST, OURS, Result

#: The ratio of a case that takes 1.3 times as long as its peer.
_NEAR = 1 / 1.3
_START_SECONDS = 0.010


class _Cost(NamedTuple):
    row: str
    calls: Mapping[str, Call]
    goal: float = LOST
    mode: str = "forward"


def _raced(costs: Callable[[str], Iterator[_Cost]], options: Options) -> Iterator[Result]:
    for cost in costs(options.device):
        result = Result(cost.row, costs.__name__.lstrip("_"), cost.mode, goal=cost.goal)
        with result.noting(OURS):
            calls = {name: warmed(call) for name, call in cost.calls.items()}
            result.times = race(calls, options.clock, rounds=15)
        yield result


class _Empty(torch.autograd.Function):
    """The least that a Python operator does: it allocates its results, and launches nothing."""

    @staticmethod
    def forward(ctx: Any, x: Any) -> Any:
        return torch.empty_like(x)

    @staticmethod
    def backward(ctx: Any, grad: Any) -> Any:
        return torch.empty_like(grad)


def _host(device: str) -> Iterator[_Cost]:
    x = torch.randn(1, 8, 8, 8, device=device)

    def step(function: Any) -> Call:
        return call_in("training", function, [x], x.dtype)[0]

    for name in ("max_pool2d", "avg_pool2d", "adaptive_avg_pool2d"):
        ours, theirs = (getattr(library, name) for library in (poolkit.torch, torch.nn.functional))
        yield _Cost(f"{name} of 1x8x8x8", {OURS: partial(ours, x, 2), "PyTorch": partial(theirs, x, 2)})
        calls = {OURS: step(lambda x, pool=ours: pool(x, 2)), "an empty function": step(_Empty.apply)}
        yield _Cost(f"{name} of 1x8x8x8", calls, _NEAR, "training")


def _noise(*shape: int) -> Any:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def _on(device: str, x: Any) -> Any:
    return x if device == "cpu" else torch.from_numpy(x).to(device)


def _cliffs(device: str) -> Iterator[_Cost]:
    def beside_plain(row: str, function: Any, x: Any, plain: Any) -> _Cost:
        calls = {OURS: partial(function, _on(device, x)), "plain": partial(function, _on(device, plain))}
        return _Cost(row, calls, _NEAR)

    for layout, shape in (("NCHW", (1, 64, 112, 112)), ("NHWC", (1, 112, 112, 64))):
        # All values are negative, so that -0 wins its windows.
        plain = -abs(_noise(*shape))
        pool = partial(pk.max_pool2d, kernel_size=3, stride=2, padding=1, layout=layout)
        for name, value, step in (("one-NaN", np.nan, plain.size), ("5%-NaN", np.nan, 19), ("-0", -0.0, 19)):
            x = plain.copy()
            x.flat[step // 2 :: step] = value
            yield beside_plain(f"{name} in a 3x3 max, {layout}", pool, x, plain)
    raster = _noise(3000, 3000)
    for op in ("mean", "max"):
        reduce = partial(pk.block_reduce, block_size=4, op=op)
        yield beside_plain(f"Fortran-order block {op}", reduce, raster.T, raster)
    tile = _on(device, _noise(64, 64))
    calls = {
        OURS: lambda: pk.block_reduce(tile, 2, nodata=float("nan")),
        "plain": lambda: pk.block_reduce(tile, 2, nodata=math.nan),
    }
    yield _Cost("fresh-NaN as nodata", calls, _NEAR)


def _views(_: str) -> Iterator[_Cost]:
    """Each beside the frame that it is a view of."""
    functions: dict[str, Callable[..., Any]] = {
        "max 3/2": partial(pk.max_pool2d, kernel_size=3, stride=2, padding=1, layout="HWC"),
        "average 2/2": partial(pk.avg_pool2d, kernel_size=2, layout="HWC"),
        "adaptive average": partial(pk.adaptive_avg_pool2d, output_size=224, layout="HWC"),
        "block mean": partial(pk.block_reduce, block_size=(4, 4, 1)),
        "sliding mean": lambda x: pk.window_reduce(x, (15, 15, 1)),
        "Sobel": partial(pk.sobel, layout="HWC"),
    }
    for dtype in ("uint8", "float32"):
        for name, channels, part in ("[..., ::-1]", 3, np.s_[::-1]), ("[..., :3]", 4, np.s_[:3]):
            frame = np.random.default_rng(0).integers(0, 256, (1080, 1920, channels)).astype(dtype)
            for row, function in functions.items():
                calls = {OURS: partial(function, frame[..., part]), "the frame": partial(function, frame)}
                yield _Cost(f"{row} of a {dtype} frame{name}", calls, 1 / 2)


def _windows(device: str) -> Iterator[_Cost]:
    """A 31x31 window has 38 times the cells of a 5x5."""
    for layout, shape in (("CHW", (16, 512, 512)), ("HWC", (512, 512, 16))):
        x = _on(device, _noise(*shape))
        for pool in (pk.max_pool2d, pk.avg_pool2d):
            large, small = (partial(pool, x, k, 1, k // 2, layout=layout) for k in (31, 5))
            yield _Cost(f"31x31 {pool.__name__} {layout}", {OURS: large, "5x5": small}, 1 / 3)


def _dask(_: str) -> Iterator[_Cost]:
    import dask.array as da

    x = da.zeros((256 * 250, 256 * 400), chunks=256, dtype=np.float32)
    builds = {
        OURS: partial(pk.block_reduce, x, 4),
        "da.coarsen": partial(da.coarsen, np.mean, x, {0: 4, 1: 4}),
    }
    yield _Cost("graph of 100,000 chunks", builds, 1 / 3)
    listed = {name: lambda build=build: dict(build().dask) for name, build in builds.items()}
    yield _Cost("tasks of that graph, listed", listed, 1 / 3)


_FIRST_CALL = """
import sys, time, numpy as np, poolkit as pk
x, rois = np.ones((1, 16, 256, 256), np.float32), np.float32([[0, 1, 1, 99, 99]])
if sys.argv[1] == "cuda":
    import torch
    x, rois = torch.from_numpy(x).cuda(), torch.from_numpy(rois).cuda()
start = time.perf_counter()
pk.{}
print(time.perf_counter() - start)
"""


def _start(options: Options) -> Iterator[Result]:
    """Processes that share a cache folder, which is empty for the first."""
    repeats = 3 if options.device == "cpu" else 1  # Starting CUDA takes seconds.
    for call in ("max_pool2d(x, 3, 2, 1)", "avg_pool2d(x, 31, 1, 15)", "roi_align(x, rois, 7)"):
        result = Result(f"{call} first in a process", "start")
        with result.noting(OURS), tempfile.TemporaryDirectory() as folder:
            command = [sys.executable, "-c", _FIRST_CALL.format(call), options.device]
            environment = os.environ | {"POOLKIT_CACHE": folder}
            cold, *warm = (
                float(subprocess.check_output(command, env=environment)) for _ in range(1 + repeats)
            )
            result.times = {OURS: Timing.of(warm), "the first process": Timing.of([cold])}
            result.goal = cold / _START_SECONDS
        yield result


def _kernels(options: Options) -> Iterator[Result]:
    """The time to configure a stream of shapes, and how many kernels they take."""
    rng = np.random.default_rng(0)
    streams = {
        "channel counts": [((1, 56, 56, int(c)), "NHWC") for c in rng.integers(1, 1025, 50)],
        "image sizes": [((1, 3, int(h), int(w)), "NCHW") for h, w in rng.integers(8, 1400, (50, 2))],
    }
    for name, shapes in streams.items():
        result = Result(f"50 {name}", "kernels")
        with result.noting(OURS):
            sources: set[str] = set()
            seconds = seconds_of(partial(sources.update, (_source(*s, options.device) for s in shapes)))
            result.times = {OURS: Timing.of([seconds])}
            result.notes.append(f"{len(sources)} kernels")
        yield result


def _source(shape: tuple[int, ...], layout: str, device: str) -> str:
    x, info = pk.TensorInfo(shape, "float32", layout), pk.PoolingInfo("max", 3, 2, 1)
    return pk.Pool2dKernel.configure(x, None, info, device=device).source()


_KINDS = {
    "host": partial(_raced, _host),
    "cliffs": partial(_raced, _cliffs),
    "views": partial(_raced, _views),
    "windows": partial(_raced, _windows),
    "dask": partial(_raced, _dask),
    "start": _start,
    "kernels": _kernels,
}


def run(options: Options) -> Iterator[Result]:
    for kind, measure in _KINDS.items():
        if options.wants(kind) and (kind not in ("views", "dask") or options.device == "cpu"):
            yield from measure(options)
