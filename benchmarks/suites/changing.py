"""One layer that meets a new size at every call, with no kernel compiled beforehand.

Ten sizes warm it up. A row's time is the mean of the next hundred calls, stalls included. The same sizes are
then timed as repeats, which is what the other suites measure.
"""

import gc
import os
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch

import poolkit as pk
from benchmarks.checks import check
from benchmarks.layers import Boxes, Layer
from benchmarks.options import Options
from benchmarks.race import Call, Timing, as_tuple
from benchmarks.results import OURS, Result
from poolkit.api.size_classes import forget
from poolkit.cpu.runtime.job import compile_variant

_WARM_UP = 10
_COUNTED = 100
_PEER = "peer"

#: From a range, a drawn size.
Draw = Callable[[int, int], int]


class _Job(NamedTuple):
    name: str
    peer: str
    mode: str
    calls: Callable[[Draw], dict[str, Call]]
    """Ours and the peer's, on the inputs of one drawn size. Neither has been called."""


def _layers(batch: int) -> dict[str, Callable[[Draw], Layer]]:
    def layer(op: str, shape: tuple[int, ...], *arguments: Any, **more: Any) -> Layer:
        return Layer("", op, op, shape, arguments, **more)

    def planes(draw: Draw) -> tuple[int, ...]:
        return batch, 64, draw(100, 300), draw(100, 300)

    def boxes(op: str, draw: Draw, **keywords: Any) -> Layer:
        shape = 2, 32 * batch, draw(40, 120), draw(40, 120)
        return layer(op, shape, 7, keywords=keywords, boxes=Boxes(draw(8 * batch, 64 * batch), (2, 30)))

    return {
        "stem": lambda draw: layer("max_pool", planes(draw), 3, 2, 1),
        "stem-NHWC": lambda draw: layer("max_pool", planes(draw), 3, 2, 1, channels_last=True),
        "transition": lambda draw: layer("avg_pool", planes(draw), 2, 2, 0),
        "adaptive": lambda draw: layer("adaptive_avg_pool", planes(draw), 6),
        "1-D": lambda draw: layer("max_pool", (batch, 64, draw(1000, 8000)), 4, 4, 0),
        "3-D": lambda draw: layer("max_pool", (batch, 16, draw(8, 32), draw(32, 96), draw(32, 96)), 2, 2, 0),
        "roi_align": partial(boxes, "roi_align", sampling_ratio=2),
        "roi_pool": partial(boxes, "roi_pool"),
    }


def _through_autograd(layer: Callable[[Draw], Layer], mode: str, device: str, draw: Draw) -> dict[str, Call]:
    case = layer(draw).case(device)
    if mode == "forward":
        return {OURS: partial(case.ours, *case.leaves), _PEER: partial(case.reference, *case.leaves)}
    leaves = [leaf.detach().requires_grad_() for leaf in case.leaves]
    grad = torch.randn_like(case.reference(*case.leaves))

    def step(function: Any) -> Any:
        return torch.autograd.grad(function(*leaves), leaves, grad)

    return {OURS: partial(step, case.ours), _PEER: partial(step, case.reference)}


def _image(dtype: str, *shape: int) -> Any:
    return np.random.default_rng(0).integers(0, 256, shape).astype(dtype)


def _block_mean(draw: Draw) -> dict[str, Call]:
    """The block divides the sides, since OpenCV has no short blocks."""
    height, width = draw(100, 500), draw(100, 500)
    x = _image("float32", 4 * height, 4 * width)
    resize = partial(cv2.resize, x, (width, height), interpolation=cv2.INTER_AREA)
    return {OURS: partial(pk.block_reduce, x, 4), _PEER: resize}


def _sobel(draw: Draw) -> dict[str, Call]:
    x = _image("uint8", draw(300, 1200), draw(300, 1200))
    return {OURS: partial(pk.sobel, x), _PEER: partial(cv2.spatialGradient, x)}


def _dilate(draw: Draw) -> dict[str, Call]:
    x = _image("uint8", draw(64, 320), draw(64, 320), 3)
    return {
        OURS: partial(pk.max_pool2d, x, 5, 1, 2, layout="HWC"),
        _PEER: partial(cv2.dilate, x, np.ones((5, 5))),
    }


def _jobs(options: Options) -> Iterator[_Job]:
    for name, layer in _layers(1 if options.device == "cpu" else 8).items():
        for mode in options.modes:
            calls = partial(_through_autograd, layer, mode, options.device)
            yield _Job(name, "torchvision" if "roi" in name else "PyTorch", mode, calls)
    if options.device == "cpu":
        for name, calls in {"block-mean": _block_mean, "sobel": _sobel, "dilate": _dilate}.items():
            yield _Job(name, "OpenCV", "forward", calls)


def _seconds(call: Call, wait: Call) -> tuple[float, float]:
    """Until the call returns, and until its work has ended."""
    wait()
    start = time.perf_counter()
    call()
    returned = time.perf_counter()
    wait()
    return returned - start, time.perf_counter() - start


def _measure(job: _Job, options: Options) -> Iterator[Result]:
    wait = torch.cuda.synchronize if options.device == "cuda" else lambda: None

    def timed(size: int, *names: str) -> dict[str, tuple[float, float]]:
        """Calls in turn on new inputs, whose making has pushed our code out of the processor's caches."""
        rng = np.random.default_rng([options.seed, size])
        calls = job.calls(lambda least, most: int(rng.integers(least, most + 1)))
        return {name: _seconds(calls[name], wait) for name in names}

    def extra_seconds(size: int) -> float:
        """The peer goes first, so that the allocator has met the size before either of our calls."""
        timed(size, _PEER)
        return timed(size, OURS)[OURS][0] - timed(size, OURS)[OURS][0]

    forget()
    compile_variant.cache_clear()
    gc.collect()  # Or the garbage of earlier jobs would stall a call of this one.
    counted = range(_WARM_UP, _WARM_UP + _COUNTED)
    orders = (OURS, _PEER), (_PEER, OURS)
    unseen = [timed(size, *orders[size % 2]) for size in range(counted.stop)][_WARM_UP:]
    repeated = [timed(size, OURS, OURS, _PEER, _PEER) for size in counted]
    extra = statistics.median(map(extra_seconds, range(counted.stop, counted.stop + _COUNTED // 2)))
    calls = job.calls(min)
    check(*([torch.as_tensor(y) for y in as_tuple(calls[name]())] for name in (OURS, _PEER)))

    longest = max(times[OURS][1] for times in unseen)
    notes = [
        f"an unseen size costs the host {extra * 1e6:.0f} µs more",
        f"longest call {longest * 1e3:.1f} ms",
    ]
    for kind, taken in ("new sizes", unseen), ("repeated", repeated):
        means = {name: Timing(statistics.mean(times[name][1] for times in taken), 0) for name in calls}
        times = {OURS: means[OURS], job.peer: means[_PEER]}
        yield Result(f"{job.name}, {kind}", kind, job.mode, times=times, notes=notes * (taken is unseen))


def run(options: Options) -> Iterator[Result]:
    os.environ["POOLKIT_CACHE"] = "off"
    cv2.setNumThreads(options.threads)
    for job in _jobs(options):
        if options.wants(job.name):
            failure = Result(job.name, "new sizes", job.mode)
            with failure.noting(OURS):
                yield from _measure(job, options)
            if failure.notes:
                yield failure
