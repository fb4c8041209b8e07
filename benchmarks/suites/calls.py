"""Fixed layers: those of well-known networks, and awkward ones that random draws seldom reach."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import torch
from torch import Tensor

import poolkit.torch
from benchmarks import autograd, draws, workloads
from benchmarks.layers import Boxes, Case, Layer, noise
from benchmarks.options import Options
from benchmarks.results import Result

_IMAGE = (800, 1088)


def _align(name: str, shape: tuple[int, ...], bins: Any, boxes: Boxes, samples: int = -1) -> Layer:
    return Layer(name, "boxes", "roi_align", shape, (bins,), {"sampling_ratio": samples}, boxes)


_BOXES = [
    Layer("one-plane", "boxes", "roi_pool", (1, 1, 36, 49), (3,), {}, Boxes(512, (4, 36))),
    Layer("large-map", "boxes", "roi_pool", (2, 17, 517, 454), (7,), {}, Boxes(32, (16, 450))),
    _align("few-boxes", (1, 40, 107, 110), 14, Boxes(20, (8, 107))),
    _align("mask-targets", (20, 1, 800, 1344), 28, Boxes(7, (32, 600))),
    _align("crops", (1, 3, 1080, 1920), (256, 128), Boxes(64, (64, 600))),
    *(
        _align(f"level-{2 + level}", (2, 256, 200 >> level, 304 >> level), 7, Boxes(count, (14, 28), True), 2)
        for level, count in enumerate((256, 128, 64, 32))
    ),
    _align("host", (1, 8, 16, 16), 2, Boxes(4, (2, 8)), 2),
]
_AWKWARD = [
    Layer("unpool-5", "awkward", "max_unpool", (362, 256, 17, 19), (5, 5, 0)),
    Layer("unpool-plane", "awkward", "max_unpool", (256, 1, 300, 400), (4, 4, 0)),
    Layer("max-7", "awkward", "max_pool", (128, 96, 50, 50), (7, 1, 3)),
    Layer("max-small", "awkward", "max_pool", (2600, 80, 12, 12), (3, 2, 1), channels_last=True),
    Layer("global-17", "awkward", "adaptive_avg_pool", (515, 17, 60, 57), (1,), channels_last=True),
    Layer("global-3", "awkward", "adaptive_avg_pool", (25000, 3, 21, 19), (1,), channels_last=True),
    Layer("strips", "awkward", "adaptive_avg_pool", (256, 64, 40, 48), ((None, 1),)),
]
_RANKS = [
    Layer("c3d", "ranks", "max_pool", (16, 64, 32, 64, 64), (2, 2, 0)),
    Layer("s3d", "ranks", "max_pool", (16, 192, 16, 28, 28), (3, 1, 1)),
    Layer("smooth-3d", "ranks", "avg_pool", (16, 192, 16, 28, 28), (3, 1, 1)),
    Layer("audio", "ranks", "max_pool", (64, 128, 16000), (3, 3, 0)),
    Layer("trend", "ranks", "avg_pool", (256, 321, 720), (25, 1, 12)),
    Layer("retrieval", "ranks", "gem", (128, 2048, 16, 16)),
]


@cache
def _proposals(device: str, batch: int) -> list[Tensor]:
    """What the region proposal network of a Mask R-CNN with seeded weights makes of photographs."""
    from skimage import data
    from torchvision.models import detection

    torch.manual_seed(0)
    model = detection.maskrcnn_resnet50_fpn(weights_backbone=None).eval().to(device)
    photos = [
        torch.from_numpy(photo()).permute(2, 0, 1)[None] / 255 for photo in (data.astronaut, data.coffee)
    ]
    images = [torch.nn.functional.interpolate(photo, _IMAGE)[0].to(device) for photo in photos[:batch]]
    with torch.no_grad():
        batched, _ = model.transform(images)
        return model.rpn(batched, model.backbone(batched.tensors))[0]


@dataclass(frozen=True)
class Head:
    """``MultiScaleRoIAlign`` over the four levels of a feature pyramid."""

    name: str
    bins: int
    count: int
    batch: int
    kind = "heads"
    dtype = "float32"

    def __str__(self) -> str:
        return f"{self.name} MultiScaleRoIAlign({self.bins}) {self.batch}x{self.count} proposals"

    def case(self, device: str) -> Case:
        from torchvision import ops

        boxes = [proposals[: self.count] for proposals in _proposals(device, self.batch)]
        shapes = [(self.batch, 256, _IMAGE[0] >> level, _IMAGE[1] >> level) for level in range(2, 6)]

        def function(library: Any) -> Any:
            head = library.MultiScaleRoIAlign([*"0123"], self.bins, 2)
            return lambda *maps: head(dict(zip("0123", maps, strict=True)), boxes, [_IMAGE] * self.batch)

        maps, theirs = tuple(noise(shape, torch.float32, device) for shape in shapes), function(ops)
        return Case(maps, function(poolkit.torch), {"torchvision": theirs}, theirs, 20 * self.count)


def _networks() -> Iterator[Layer]:
    """The named rows of float32 maxima and averages."""
    for row in workloads.rows(batched=True):
        if row.op in ("max", "avg", "global") and row.dtype == "float32":
            op, arguments = ("adaptive_avg", (1,)) if row.op == "global" else (row.op, row.window)
            shape = (row.batch, *row.size)
            yield Layer(
                row.name, "networks", f"{op}_pool", shape, arguments, channels_last=row.layout == "NHWC"
            )


def _for_a_cpu(layer: Layer) -> Layer:
    image = layer.shape[1:]
    return replace(layer, shape=(max(draws.CPU.elements // math.prod(image), 1), *image))


def run(options: Options) -> Iterator[Result]:
    """On a GPU the other ranks are in float16."""
    if on_gpu := autograd.has_gpu(options):
        pooling = [*_networks(), *_AWKWARD, *(replace(layer, dtype="float16") for layer in _RANKS)]
    else:
        pooling = [*map(_for_a_cpu, [*_networks(), *_AWKWARD, *_RANKS])]
    heads = Head("box-head", 7, 1000, 1 + on_gpu), Head("mask-head", 14, 100, 1 + on_gpu)
    return autograd.results(
        [x for x in (*pooling, *_BOXES, *heads) if options.wants(str(x), x.kind)], options
    )
