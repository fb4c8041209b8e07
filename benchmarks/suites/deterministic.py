"""Training under ``torch.use_deterministic_algorithms(True)``, where PyTorch is slow or refuses."""

import gc
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch

from benchmarks.autograd import Subject, call_in
from benchmarks.checks import Disagrees, check
from benchmarks.layers import Case, Layer
from benchmarks.options import Options
from benchmarks.race import Call, race
from benchmarks.results import OURS, Result
from benchmarks.suites.calls import Head


def _subjects(batch: int) -> list[Subject]:
    return [
        Layer("pspnet", "adaptive", "adaptive_avg_pool", (batch, 2048, 65, 65), (6,)),
        Layer("video-max", "3-D", "max_pool", (batch, 192, 16, 28, 28), (3, 2, 1)),
        Layer("video-avg", "3-D", "avg_pool", (batch, 192, 16, 28, 28), (3, 2, 1)),
        Head("box-head", 7, 512, min(batch, 2)),
        Head("mask-head", 14, 128, min(batch, 2)),
    ]


def _deterministically(call: Call) -> Any:
    torch.use_deterministic_algorithms(True)
    try:
        return call()
    finally:
        torch.use_deterministic_algorithms(False)


def _peak_megabytes(call: Call) -> float:
    gc.collect()  # Or tensors that an earlier error still holds are freed during the call.
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    call()
    return (torch.cuda.max_memory_allocated() - before) / 1e6


def _contenders(case: Case, result: Result, slow_peers: bool) -> dict[str, Call]:
    """PyTorch's usual kernels race too, since the deterministic ones may refuse."""
    start = partial(call_in, "training", leaves=case.leaves, dtype=torch.float32)
    (usual, wanted), (ours, _) = start(case.reference), start(case.ours)
    calls = {OURS: partial(_deterministically, ours), "PyTorch, not deterministic": usual}
    gradients = calls[OURS]()
    check(gradients, wanted)
    if not all(map(torch.equal, gradients, calls[OURS]())):
        raise Disagrees("two runs differ")
    # torchvision's deterministic boxes go through torch.compile, which takes minutes.
    if result.kind == "heads" and not slow_peers:
        return calls
    with result.noting("PyTorch"):
        _deterministically(usual)
        calls["PyTorch"] = partial(_deterministically, usual)
    return calls


def run(options: Options) -> Iterator[Result]:
    on_gpu = options.device == "cuda"
    for subject in _subjects(8 if on_gpu else 1):
        if not options.wants(subject.name, subject.kind):
            continue
        result = Result(str(subject), subject.kind, "training")
        with result.noting(OURS):
            calls = _contenders(subject.case(options.device), result, options.compile)
            result.times = race(calls, options.clock, options.rounds)
            for name, call in calls.items():
                memory = f" and {_peak_megabytes(call):,.0f} MB" if on_gpu else ""
                result.notes.append(f"{name}: {result.times[name].seconds * 1e3:,.2f} ms{memory}")
        yield result
