"""What the rows do not show: call overhead, first calls, large windows, and growth with size and threads."""

import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch

import poolkit as pk
import poolkit.torch
from benchmarks.roof import roof
from benchmarks.timing import Call, on_host, race
from benchmarks.workloads import LAYOUTS, TYPES, Row
from poolkit.cpu.runtime.job import compile_variant

_STEM = Row("resnet-stem", "max", (64, 112, 112), (3, 2, 1), 1)
_FIRST_CALL = """
import time, numpy as np, poolkit as pk
x = np.ones([dict(N=1, C=16, H=256, W=256)[axis] for axis in "{1}"], np.float32)
start = time.perf_counter()
pk.max_pool2d(x, {0}, 1, {0} // 2, layout="{1}")
print(time.perf_counter() - start)
"""


def _microseconds(calls: Mapping[str, Call]) -> dict[str, float]:
    times = race({name: on_host(call) for name, call in calls.items()}, drops_slow=False)
    return {name: timing.seconds * 1e6 for name, timing in times.items()}


def _listed(times: Mapping[str, float], unit: str = "µs") -> str:
    return ", ".join(f"{name} {value:,.1f} {unit}" for name, value in times.items())


def call_overhead(device: str) -> None:
    x = torch.randn(1, 8, 8, 8, device=device)
    for name in ("max_pool2d", "avg_pool2d"):
        calls = {
            "PyTorch": partial(getattr(torch.nn.functional, name), x, 2),
            "poolkit": partial(getattr(pk, name), x, 2),
            "poolkit.torch": partial(getattr(poolkit.torch, name), x, 2),
        }
        if device == "cpu":
            calls["poolkit on NumPy"] = partial(getattr(pk, name), x.numpy(), 2)
        print(f"Warm {name} of 1x8x8x8: {_listed(_microseconds(calls))}")


def first_calls() -> None:
    def milliseconds(kernel: int, layout: str) -> float:
        script = [sys.executable, "-c", _FIRST_CALL.format(kernel, layout)]
        return 1e3 * float(np.median([float(subprocess.check_output(script)) for _ in range(3)]))

    times = {f"{k}x{k} {layout}": milliseconds(k, layout) for k in (3, 31, 201) for layout in LAYOUTS}
    print(f"First call in a new process: {_listed(times, 'ms')}")
    before = compile_variant.cache_info().misses
    for height, width in np.random.default_rng(0).integers(8, 1400, (200, 2)):
        pk.min_pool2d(np.ones((3, height, width), np.float32), 3, 2, 1)
    print(f"Kernels compiled for 200 image sizes: {compile_variant.cache_info().misses - before}")


def large_windows() -> None:
    ratios = {}
    for row in (
        Row("", op, (16, 512, 512), (), 1, t, layout)
        for op in ("max", "avg")
        for t in TYPES
        for layout in LAYOUTS
    ):
        arrays = row.inputs()
        times = _microseconds({str(k): replace(row, window=(k, 1, k // 2)).ours(arrays) for k in (5, 31)})
        ratios[f"{row.op}{row}"] = times["31"] / times["5"]
    print(f"31x31 over 5x5 on {pk.get_num_threads()} threads: {_listed(ratios, 'x')}")


def growth() -> None:
    calls = {}
    for batch in (10, 100):
        arrays = replace(_STEM, batch=batch).inputs()
        calls[f"ours {batch}"] = ours = _STEM.ours(arrays)
        # Like ours, the roof writes to fresh memory.
        calls[f"roof {batch}"] = roof(arrays, [ours()], allocates=True)
    times = _microseconds(calls)
    factors = {name: times[f"{name} 100"] / times[f"{name} 10"] for name in ("ours", "roof")}
    print(f"Ten times the batch takes: {_listed(factors, 'x')}")


def scaling() -> None:
    most = pk.get_num_threads()
    for size, batch in (((8, 28, 28), 1), ((64, 56, 56), 1), ((64, 112, 112), 1), ((64, 112, 112), 32)):
        call, times = _STEM.ours(replace(_STEM, size=size, batch=batch).inputs()), {}
        for threads in sorted({*(2**i for i in range(most.bit_length())), most}):
            pk.set_num_threads(threads)
            times[f"{threads}:"] = _microseconds({"poolkit": call})["poolkit"]
        print(f"{(batch, *size)} by threads: {_listed(times)}")


def transfers() -> None:
    arrays = replace(_STEM, batch=32).inputs()
    times = _microseconds({"poolkit": _STEM.ours(arrays, "cuda")})
    print(f"A batch of 32 from the host and back: {_listed(times)}")


def run(device: str, _: Sequence[str]) -> None:
    call_overhead(device)
    if device == "cuda":
        transfers()
        return
    first_calls()
    scaling()
    large_windows()
    pk.set_num_threads(1)
    large_windows()
    growth()
