"""The rows of the benchmark: layers of real networks, and image jobs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

import poolkit as pk
from benchmarks.race import as_tuple

QUANT = pk.Quantization(0.05, 128)
TYPES = ("float32", "float16", "uint8")
LAYOUTS = ("NCHW", "NHWC")


@dataclass(frozen=True)
class Row:
    name: str
    op: str
    size: tuple[int, int, int]
    """Channels, height and width."""
    window: tuple[int, ...]
    """Kernel, stride and padding. For boxes: their number, the map's stride, and their range of sides."""
    batch: int
    dtype: str = "float32"
    layout: str = "NCHW"

    def __str__(self) -> str:
        return f"{self.name} {self.dtype} {self.layout}"

    @property
    def family(self) -> str:
        return "pooling" if self.op in ("max", "avg", "global", "argmax") else self.op

    @property
    def shape(self) -> tuple[int, ...]:
        sizes = dict(zip("NCHW", (self.batch, *self.size), strict=True))
        return tuple(sizes[axis] for axis in self.layout)

    def inputs(self) -> list[Any]:
        """Random NumPy arrays. A large batch repeats a few images, which makes it quickly."""
        rng, images = np.random.default_rng(0), min(self.batch, 2)
        shape = (images, *self.shape[1:])

        def batched(x: Any) -> Any:
            return np.tile(x, (self.batch // images, 1, 1, 1))

        if self.op in ("polar", "phase"):
            return [batched(rng.integers(-1020, 1021, shape, np.int16).astype(self.dtype)) for _ in range(2)]
        if self.dtype.startswith("uint"):
            x = rng.integers(0, np.iinfo(self.dtype).max, shape, self.dtype, endpoint=True)
        else:
            x = rng.standard_normal(shape, np.float32).astype(self.dtype)
        if self.op == "blocks" and self.dtype == "float32":
            x[rng.integers(0, 20, shape, np.uint8) == 0] = np.nan
        if self.op == "unpool":
            kernel, axes = self.window[0], [self.layout.index(axis) for axis in "HW"]
            h, w = (np.indices(shape, sparse=True)[a] * kernel + rng.integers(0, kernel, shape) for a in axes)
            return [batched(x), batched(h * self.size[2] * kernel + w)]
        if self.op.startswith("roi"):
            return [batched(x), self._boxes(rng)]
        return [batched(x)]

    def _boxes(self, rng: np.random.Generator) -> Any:
        count, stride, least, most = self.window
        sides = rng.uniform(least, most, (count * self.batch, 2))
        near = rng.random(sides.shape) * (np.array(self.size[:0:-1]) * stride - sides)
        return np.column_stack([np.arange(self.batch).repeat(count), near, near + sides]).astype(np.float32)

    def ours(self, arrays: Sequence[Any], device: str | None = None) -> Callable[[], Any]:
        """The public function, which allocates its output."""
        x, other, window, layout = arrays[0], arrays[-1], self.window, self.layout
        quant = QUANT if self.dtype == "uint8" else None
        calls: dict[str, Callable[[], Any]] = {
            "max": lambda: pk.max_pool2d(x, *window, layout=layout, quant=quant, device=device),
            "avg": lambda: pk.avg_pool2d(x, *window, layout=layout, quant=quant, device=device),
            "global": lambda: pk.adaptive_avg_pool2d(x, 1, layout=layout, quant=quant, device=device),
            "argmax": lambda: pk.max_pool2d(x, *window, return_indices=True, layout=layout, device=device),
            "unpool": lambda: pk.max_unpool2d(x, other, *window, layout=layout, device=device),
            "roi_pool": lambda: pk.roi_pool(x, other, 7, 1 / window[1], layout=layout, device=device),
            "roi_align": lambda: pk.roi_align(
                x, other, 7, 1 / window[1], sampling_ratio=2, layout=layout, device=device
            ),
            "gradient": lambda: pk.gradient(x, device=device),
            "blocks": lambda: pk.block_reduce(x, window[0], nodata=np.nan, device=device),
            "halve": lambda: pk.block_reduce(x, 2, device=device),
            "sobel": lambda: pk.sobel(x, device=device),
            "phase": lambda: pk.phase(x, other, device=device),
            "polar": lambda: pk.magnitude_phase(x, other, device=device),
        }
        return calls[self.op]

    def check(self, arrays: Sequence[Any], results: Sequence[Any]) -> None:
        """Hold the end of each result, its last image or its last boxes, to the reference."""
        ends = [arrays[0], arrays[1][-4:]] if self.op.startswith("roi") else [a[-1:] for a in arrays]
        for result, wanted in zip(results, as_tuple(self.ours(ends, "reference")()), strict=True):
            rounds = result.dtype.kind == "f" and self.op not in ("max", "argmax", "unpool", "roi_pool")
            tolerance = 8 * float(np.finfo(result.dtype).eps) if rounds else 0
            np.testing.assert_allclose(
                result[-len(wanted) :], wanted, tolerance, tolerance, err_msg=str(self)
            )


# Each row has its GPU batch, which outgrows the cache, and the types and layouts that it runs in.
_TABLE: list[tuple[Row, Sequence[str], Sequence[str]]] = [
    (Row("resnet-stem", "max", (64, 112, 112), (3, 2, 1), 128), TYPES, LAYOUTS),
    (Row("vgg", "max", (64, 224, 224), (2, 2, 0), 32), TYPES, LAYOUTS),
    (Row("inception", "avg", (256, 35, 35), (3, 1, 1), 128), TYPES, LAYOUTS),
    (Row("densenet", "avg", (128, 56, 56), (2, 2, 0), 256), TYPES, LAYOUTS),
    (Row("yolo-sppf", "max", (512, 20, 20), (5, 1, 2), 256), TYPES, LAYOUTS),
    (Row("yolo-spp", "max", (512, 19, 19), (13, 1, 6), 256), TYPES, LAYOUTS),
    (Row("classifier", "global", (2048, 7, 7), (), 1024), TYPES, LAYOUTS),
    (Row("photo", "avg", (3, 2160, 3840), (2, 2, 0), 16), ["uint8"], ["NHWC"]),
    (Row("segnet-down", "argmax", (64, 224, 224), (2, 2, 0), 32), ["float32"], LAYOUTS),
    (Row("segnet-up", "unpool", (64, 112, 112), (2, 2, 0), 32), ["float32"], LAYOUTS),
    (Row("fast-rcnn", "roi_pool", (512, 38, 50), (300, 16, 32, 400), 8), ["float32"], LAYOUTS),
    (Row("mask-rcnn", "roi_align", (256, 200, 304), (1000, 4, 16, 112), 2), ["float32"], LAYOUTS),
    (Row("polar", "polar", (1, 1080, 1920), (), 64), ["int16"], ["NCHW"]),
    (Row("edges", "gradient", (1, 1080, 1920), (), 64), ["uint8"], ["NCHW"]),
    (Row("phase", "phase", (1, 1080, 1920), (), 32), ["int32", "float32"], ["NCHW"]),
    (Row("sobel", "sobel", (1, 1080, 1920), (), 64), ["uint8"], ["NCHW"]),
    (Row("overview", "halve", (1, 2048, 2048), (2,), 32), ["uint8", "uint16", "float32"], ["NCHW"]),
    (Row("strip", "halve", (1, 16384, 40), (2,), 256), ["uint8", "uint16", "float32"], ["NCHW"]),
    (Row("raster", "blocks", (1, 8192, 8192), (4,), 4), ["uint16", "float32"], ["NCHW"]),
]


def rows(batched: bool) -> Iterator[Row]:
    for row, types, layouts in _TABLE:
        for dtype in types:
            for layout in layouts:
                yield replace(row, dtype=dtype, layout=layout, batch=row.batch if batched else 1)
