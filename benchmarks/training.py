"""Forward plus backward, through autograd, beside PyTorch and torchvision."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch

import poolkit.torch
from benchmarks import workloads
from benchmarks.peers import pytorch
from benchmarks.suites import cuda_elapsed
from benchmarks.timing import Call, on_device, on_host, race
from benchmarks.workloads import LAYOUTS, Row, as_tuple

_CPU_BATCH = 8
_MORE = [
    Row("l2", "l2", (64, 112, 112), (3, 2), 64),
    Row("adaptive", "adaptive", (512, 30, 40), (7,), 64),
    Row("segnet-down-up", "down_up", (64, 224, 224), (2, 2, 0), 32),
]
_UNCHECKED = SimpleNamespace(
    **{
        name: partial(getattr(poolkit.torch, name), check=False)
        for name in ("max_unpool2d", "roi_pool", "roi_align")
    }
)


def _step(function: Callable[..., Any], tensors: Sequence[Any]) -> Call:
    x = tensors[0].detach().requires_grad_()
    grad = torch.randn_like(as_tuple(function(x, *tensors[1:]))[0])
    return lambda: torch.autograd.grad(as_tuple(function(x, *tensors[1:]))[0], x, grad)


def run(device: str, patterns: Sequence[str]) -> None:
    rows = [*workloads.rows(patterns or ["pooling float32", "unpool", "roi_pool", "roi_align"], batched=True)]
    rows += [replace(row, layout=layout) for row in _MORE for layout in LAYOUTS if not patterns]
    sampler = on_host if device == "cpu" else partial(on_device, elapsed=cuda_elapsed, calls=4)
    print("| Row | poolkit µs | PyTorch µs | Ratio |\n|---|---|---|---|")
    for row in rows:
        row = replace(row, batch=1 if row.op.startswith("roi") else _CPU_BATCH) if device == "cpu" else row
        tensors = [tensor.to(device) for tensor in pytorch.as_tensors(row, row.inputs())]
        calls = {
            "poolkit": _step(pytorch.function_for(row, poolkit.torch), tensors),
            "PyTorch": _step(pytorch.function_for(row), tensors),
        }
        if device == "cuda" and row.family in ("unpool", "roi_pool", "roi_align"):
            calls["unchecked"] = _step(pytorch.function_for(row, _UNCHECKED), tensors)
        ours, theirs, *unchecked = (
            t.seconds * 1e6
            for t in race({n: sampler(call) for n, call in calls.items()}, 5, drops_slow=False).values()
        )
        note = f" ({theirs / unchecked[0]:.2f}x with `check=False`)" if unchecked else ""
        print(f"| {row} | {ours:,.0f} | {theirs:,.0f} | {theirs / ours:.2f}x{note} |", flush=True)
