"""Models with random weights, before and after ``accelerate``."""

import copy
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks.checks import check
from benchmarks.layers import Boxes
from benchmarks.options import Options
from benchmarks.race import Call, as_tuple, on_cuda, race, warmed
from benchmarks.results import OURS, Result
from poolkit.torch import accelerate, report

#: By name, the library and the side of the image.
_MODELS = {
    "resnet50": ("torchvision", 224),
    "googlenet": ("torchvision", 224),
    "inception_v3": ("torchvision", 299),
    "densenet121": ("torchvision", 224),
    "squeezenet1_1": ("torchvision", 224),
    "vgg11": ("torchvision", 224),
    "nasnetalarge": ("timm", 331),
    "poolformer_s12": ("timm", 224),
    "resnest26d": ("timm", 224),
    "efficientnet_b0": ("timm", 224),
    "vit_tiny_patch16_224": ("timm", 224),  # It does not pool.
}
_ORDERS = {"NCHW": torch.contiguous_format, "NHWC": torch.channels_last}


def _model(name: str, library: str) -> nn.Module:
    if library == "timm":
        import timm

        return timm.create_model(name)
    from torchvision import models

    # These two draw their weights slowly, and have side outputs.
    slimmed = {"init_weights": False, "aux_logits": False} if name in ("googlenet", "inception_v3") else {}
    return models.get_model(name, **slimmed)


class _Pyramid(nn.Module):
    """YOLO's spatial pyramid."""

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([x, *(F.max_pool2d(x, side, 1, side // 2) for side in (5, 9, 13))], 1)


class _Head(nn.Module):
    def __init__(self, batch: int, side: int) -> None:
        from torchvision import ops

        super().__init__()
        self.align = ops.RoIAlign(7, 1 / 4, 2)
        self.register_buffer("rois", torch.from_numpy(Boxes(64, (7, 28), piled=True).rows(batch, side, side)))

    def forward(self, x: Tensor) -> Tensor:
        return self.align(x, self.rois)


def _normalised(pool: nn.Module, norm: Any = nn.BatchNorm2d) -> nn.Module:
    return nn.Sequential(norm(64), nn.ReLU(), pool)


def _parts(batch: int) -> dict[str, tuple[Callable[[], nn.Module], tuple[int, ...]]]:
    """A compiler can fuse each pooling with what comes before it."""
    return {
        "stem": (
            lambda: nn.Sequential(nn.Conv2d(3, 64, 7, 2, 3, bias=False), _normalised(nn.MaxPool2d(3, 2, 1))),
            (batch, 3, 224, 224),
        ),
        "average": (lambda: _normalised(nn.AvgPool2d(3, 1, 1)), (batch, 64, 70, 70)),
        "large-windows": (lambda: _normalised(_Pyramid()), (batch, 64, 38, 38)),
        "3-D": (lambda: _normalised(nn.MaxPool3d(3, 1, 1), nn.BatchNorm3d), (batch, 64, 8, 28, 28)),
        "boxes": (lambda: _normalised(_Head(batch, 64)), (batch, 64, 64, 64)),
    }


def _step(model: Any, x: Tensor, mode: str) -> Call:
    """A training step here is the forward and backward pass, with no optimiser."""
    parameters = [*model.train(mode != "forward").parameters()]
    if mode == "forward":
        return torch.no_grad()(partial(model, x))
    return lambda: torch.autograd.grad(model(x).sum(), parameters, allow_unused=True)


def _pair(build: Callable[[], nn.Module], x: Tensor) -> dict[str, nn.Module]:
    torch.manual_seed(0)
    with x.device:
        original = build().eval().to(x.device)
    if not x.is_contiguous():
        original.to(memory_format=torch.channels_last)
    ours = accelerate(copy.deepcopy(original))
    with torch.no_grad():
        # A GPU's convolutions round their inputs to ten bits, which magnifies a difference in the last one.
        check(as_tuple(ours(x)), as_tuple(original(x)), tolerance=0.02)
    return {OURS: ours, "original": original}


def _reach(model: nn.Module, x: Tensor) -> list[str]:
    """On the CPU, where no call is too small to take: the share of PyTorch's pooling time that we took."""
    calls = report(model, x) if x.is_cpu else []
    reached = sum(call.before for call in calls if call.swapped)
    return [f"{reached / sum(call.before for call in calls):.0%} of pooling reached"] if calls else []


def _before_and_after(
    name: str, build: Callable[[], nn.Module], x: Tensor, options: Options, kind: str
) -> Iterator[Result]:
    compiles = kind == "compiled"
    clock = on_cuda if x.is_cuda and not options.kernels else options.clock
    pair = None
    for mode in options.modes:
        row = f"{name} {'x'.join(map(str, x.shape))} {kind}"
        result = Result(row, kind, mode, goal=0.98 if compiles else 0.99)
        with result.noting(OURS):
            pair = pair or _pair(build, x)
            torch.compiler.reset()
            models = {who: torch.compile(model) if compiles else model for who, model in pair.items()}
            calls = {who: warmed(_step(model, x, mode)) for who, model in models.items()}
            # A hundredth decides these rows, which takes more rounds than usual.
            result.times = race(calls, clock, rounds=31, patience=1.0)
            if mode == "forward" and not compiles:
                result.notes += torch.no_grad()(_reach)(pair[OURS], x)
        yield result


def eager(options: Options) -> Iterator[Result]:
    batch = 16 if options.device == "cuda" else 2
    for name, (library, side) in _MODELS.items():
        for order, memory_format in _ORDERS.items():
            if options.wants(name, library, order):
                x = torch.rand(batch, 3, side, side, device=options.device).to(memory_format=memory_format)
                yield from _before_and_after(name, partial(_model, name, library), x, options, order)


def compiled(options: Options) -> Iterator[Result]:
    for name, (build, shape) in _parts(64 if options.device == "cuda" else 4).items():
        if options.wants(name):
            yield from _before_and_after(
                name, build, torch.rand(shape, device=options.device), options, "compiled"
            )
