"""Whole training steps, with an optimiser, before and after ``fuse``. With ``--compile`` both are compiled.

The channels are last. On CUDA the steps run under autocast to bfloat16. The notes give the peak memory.
"""

import copy
from collections.abc import Callable, Iterator
from functools import partial
from itertools import accumulate, pairwise

import torch
from torch import Tensor, nn
from torchvision.models import get_model

from benchmarks.checks import check
from benchmarks.options import Options
from benchmarks.race import Call, on_cuda, race, warmed
from benchmarks.results import OURS, Result
from poolkit.torch import fuse, report

_PLAIN = "original"


def _unit(before: int, after: int, convolution: type = nn.Conv2d, norm: type = nn.BatchNorm2d) -> nn.Module:
    return nn.Sequential(convolution(before, after, 3, padding=1, bias=False), norm(after), nn.ReLU(True))


class _UNet(nn.Module):
    """Its skip connections read what each pool reads, so it has no chain to fuse."""

    def __init__(self, widths: tuple[int, ...] = (64, 128, 256, 512, 1024)) -> None:
        super().__init__()
        self.pool = nn.MaxPool2d(2)
        self.down = nn.ModuleList(nn.Sequential(_unit(a, b), _unit(b, b)) for a, b in pairwise((3, *widths)))
        self.widen = nn.ModuleList(nn.ConvTranspose2d(a, b, 2, 2) for a, b in pairwise(widths[::-1]))
        self.up = nn.ModuleList(nn.Sequential(_unit(a, b), _unit(b, b)) for a, b in pairwise(widths[::-1]))
        self.head = nn.Conv2d(widths[0], 2, 1)

    def forward(self, x: Tensor) -> Tensor:
        skips: list[Tensor] = []
        for block in self.down:
            skips.append(block(self.pool(skips[-1]) if skips else x))
        x = skips.pop()
        for widen, block in zip(self.widen, self.up, strict=True):
            x = block(torch.cat([skips.pop(), widen(x)], 1))
        return self.head(x)


def _c3d() -> nn.Module:
    """C3D's convolutions and pools, with batch norm and a global average for a head."""
    layers: list[nn.Module] = []
    for widths in ((3, 64), (64, 128), (128, 256, 256), (256, 512, 512), (512, 512, 512)):
        layers += [_unit(a, b, nn.Conv3d, nn.BatchNorm3d) for a, b in pairwise(widths)]
        layers.append(nn.MaxPool3d((1, 2, 2) if widths[0] == 3 else 2))
    return nn.Sequential(*layers, nn.AdaptiveAvgPool3d(1), nn.Flatten(), nn.Linear(512, 101))


#: By name, what builds the model, the batch on a GPU, and the sides of the input.
MODELS: dict[str, tuple[Callable[[], nn.Module], int, tuple[int, ...]]] = {
    "resnet18": (partial(get_model, "resnet18"), 256, (224, 224)),
    "resnet50": (partial(get_model, "resnet50"), 128, (224, 224)),
    "vgg16_bn": (partial(get_model, "vgg16_bn"), 64, (224, 224)),
    "densenet121": (partial(get_model, "densenet121"), 128, (224, 224)),
    "unet": (_UNet, 16, (256, 256)),
    "c3d": (_c3d, 16, (16, 112, 112)),
}


def contenders(name: str, device: str) -> tuple[dict[str, nn.Module], Tensor]:
    """And their input."""
    build, batch, sides = MODELS[name]
    order = torch.channels_last if len(sides) == 2 else torch.channels_last_3d
    torch.manual_seed(0)
    with torch.device(device):
        plain = build().to(memory_format=order)
    x = torch.randn(batch if device == "cuda" else batch // 16, 3, *sides, device=device)
    return {OURS: fuse(copy.deepcopy(plain)), _PLAIN: plain}, x.to(memory_format=order)


def training_step(model: nn.Module, x: Tensor, compiles: bool) -> Call:
    optimiser = torch.optim.SGD(model.parameters(), 1e-4, momentum=0.9, fused=True)
    forward = torch.compile(model, fullgraph=True, dynamic=False) if compiles else model

    def step() -> Tensor:
        with torch.autocast(x.device.type, torch.bfloat16, enabled=x.is_cuda):
            y = forward(x)
            loss = nn.functional.cross_entropy(y, torch.zeros_like(y[:, 0], dtype=torch.int64))
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        return loss.detach()

    return step


def _peak_megabytes(step: Call, is_cuda: bool) -> float:
    """What a step needs beyond the model, its optimiser and its input."""
    if is_cuda:
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        step()
        return (torch.cuda.max_memory_allocated() - before) / 1e6
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        step()
    changes = sorted(
        (e.start_ns(), e.nbytes()) for e in profile.kineto_results.events() if e.name() == "[memory]"
    )
    return max(accumulate(size for _, size in changes)) / 1e6


def _measure(name: str, options: Options) -> Result:
    kind = "compiled" if options.compile else "eager"
    result = Result(f"{name} {kind}", kind, "training", goal=0.99)
    with result.noting(OURS):
        models, x = contenders(name, options.device)
        result.row += f" {'x'.join(map(str, x.shape))}"
        torch.compiler.reset()
        steps = {who: training_step(model, x, options.compile) for who, model in models.items()}
        losses = {who: step() for who, step in steps.items()}
        check((losses[OURS],), (losses[_PLAIN],), tolerance=0.05)  # Dropout differs between the two.
        clock = on_cuda if x.is_cuda else options.clock
        result.times = race(
            {who: warmed(step) for who, step in steps.items()}, clock, 15, 0.5 if x.is_cuda else 3
        )
        result.notes.append(f"{sum(str(entry).endswith('fused') for entry in report(models[OURS]))} fused")
        before, after = (_peak_megabytes(steps[who], x.is_cuda) for who in (_PLAIN, OURS))
        result.notes.append(f"peak {before:,.0f} -> {after:,.0f} MB")
    return result


def run(options: Options) -> Iterator[Result]:
    return (_measure(name, options) for name in MODELS if options.wants(name))
