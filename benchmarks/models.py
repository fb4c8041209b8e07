"""Inference of whole models with random weights, before and after ``accelerate``, on all threads."""

import copy
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torchvision import models

from benchmarks.timing import on_host, race
from poolkit.torch import accelerate


def _infer(model: Any, inputs: Any, device: str) -> None:
    with torch.no_grad():
        model(inputs)
    if device == "cuda":
        torch.cuda.synchronize()


def run(device: str, _: Sequence[str]) -> None:
    torch.manual_seed(0)
    detector = models.detection.maskrcnn_resnet50_fpn(weights_backbone=None, box_score_thresh=0)
    classifiers = {"ResNet-18": models.resnet18(), "GoogLeNet": models.googlenet(init_weights=False)}
    jobs: list[tuple[str, Any, Any]] = [
        (f"{name}, batch {batch}", model, torch.rand(batch, 3, 224, 224, device=device))
        for name, model in classifiers.items()
        for batch in (1, 8 if device == "cpu" else 256)
    ]
    jobs.append(("Mask R-CNN, 800x1066", detector, [torch.rand(3, 600, 800, device=device)]))
    print("| Model | Before, ms | After, ms | Ratio |\n|---|---|---|---|")
    for name, model, inputs in jobs:
        pair = {"before": model.eval().to(device), "after": accelerate(copy.deepcopy(model))}
        samplers = {when: on_host(partial(_infer, network, inputs, device)) for when, network in pair.items()}
        before, after = race(samplers, 5 if model is detector and device == "cpu" else 15).values()
        cells = [f"{t.seconds * 1e3:,.2f} ±{t.spread / 2:.0%}" for t in (before, after)]
        print(f"| {name} | {' | '.join(cells)} | {before.seconds / after.seconds:.2f}x |", flush=True)
