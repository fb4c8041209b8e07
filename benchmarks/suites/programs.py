"""Whole models whose inputs change size at every step, before and after ``accelerate``.

Our cache of kernels starts empty, and stalls count. PyTorch has met every size once, so its caches are warm.
A row's time is that of all its steps together.
"""

import copy
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from benchmarks.options import Options
from benchmarks.race import Timing, seconds_of
from benchmarks.results import OURS, Result
from poolkit.api.size_classes import forget
from poolkit.cpu.runtime.job import compile_variant
from poolkit.torch import accelerate

_PLAIN = "original"
#: The lengths of the shorter side with which detectors are usually trained on COCO.
_COCO_SCALES = 640, 672, 704, 736, 768, 800


class _Program(NamedTuple):
    model: nn.Module
    step: Callable[[nn.Module, Any], Any]
    inputs: dict[str, Sequence[Any]]
    """By the name of a row. The rows run in this order."""
    mode: str


def _audio(rng: np.random.Generator, device: str) -> _Program:
    """The M5 network for keywords, on clips of one to four seconds at 16 kHz."""
    layers: list[nn.Module] = []
    for convolution in ((1, 32, 80, 16), (32, 32, 3), (32, 64, 3), (64, 64, 3)):
        layers += [nn.Conv1d(*convolution), nn.BatchNorm1d(convolution[1]), nn.ReLU(), nn.MaxPool1d(4)]
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(64, 35))
    clips = [torch.randn(1, 1, length, device=device) for length in rng.integers(16_000, 64_000, 410)]
    rows = {"first 10 clips": clips[:10], "next 200 clips": clips[10:210], "200 more": clips[210:]}
    return _Program(model.eval().to(device), torch.no_grad()(nn.Module.__call__), rows, "forward")


def _labelled_image(rng: np.random.Generator, device: str) -> tuple[Any, dict[str, Any]]:
    height, width = rng.permutation([rng.integers(360, 600), 640]).tolist()
    count = int(rng.integers(1, 15))
    corners = rng.uniform(0, 0.5, (count, 2, 2)).cumsum(1) * [width - 8, height - 8] + [[0], [8]]
    target = {
        "boxes": torch.tensor(corners.reshape(count, 4), dtype=torch.float32, device=device),
        "labels": torch.randint(1, 91, (count,), device=device),
        "masks": torch.ones(count, height, width, dtype=torch.uint8, device=device),
    }
    return torch.rand(3, height, width, device=device), target


def _detector(rng: np.random.Generator, device: str) -> _Program:
    from torchvision.models.detection import maskrcnn_resnet50_fpn

    def step(model: nn.Module, batch: Any) -> None:
        model.zero_grad()
        sum(model(*map(list, zip(*batch, strict=True))).values()).backward()

    with torch.device(device):
        model = maskrcnn_resnet50_fpn(weights_backbone=None, min_size=_COCO_SCALES)
    batches = [[_labelled_image(rng, device) for _ in range(2)] for _ in range(60)]
    return _Program(model, step, {"first 40 steps": batches[:40], "next 20": batches[40:]}, "training")


def _measure(name: str, program: _Program, device: str) -> Iterator[Result]:
    def seconds(model: nn.Module, number: int, inputs: Any) -> float:
        torch.manual_seed(number)  # A detector draws its scale and its samples.
        wait = torch.cuda.synchronize if device == "cuda" else lambda: None
        return seconds_of(lambda: (program.step(model, inputs), wait()))

    models = {_PLAIN: program.model, OURS: accelerate(copy.deepcopy(program.model))}
    forget()
    compile_variant.cache_clear()
    for row, inputs in program.inputs.items():
        steps = [*enumerate(inputs)]
        for step in steps:
            seconds(program.model, *step)
        totals = dict.fromkeys(models, 0.0)
        for step in steps:
            # The two take turns to go first, since the second finds the input in the processor's cache.
            for who in [*models][:: 1 if step[0] % 2 else -1]:
                totals[who] += seconds(models[who], *step)
        times = {who: Timing(total, 0) for who, total in totals.items()}
        note = f"{totals[OURS] - totals[_PLAIN]:+.3f} s in all"
        yield Result(f"{name}, {row}", name, program.mode, times=times, notes=[note], goal=0)


def run(options: Options) -> Iterator[Result]:
    os.environ["POOLKIT_CACHE"] = "off"
    programs = {"audio": _audio} | ({"mask-rcnn": _detector} if options.device == "cuda" else {})
    for name, build in programs.items():
        if options.wants(name):
            torch.manual_seed(0)
            yield from _measure(
                name, build(np.random.default_rng(options.seed), options.device), options.device
            )
