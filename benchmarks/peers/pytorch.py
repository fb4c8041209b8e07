"""PyTorch and torchvision, on the CPU and on CUDA."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
import torchvision

from benchmarks.autograd import compiled
from benchmarks.options import Options
from benchmarks.peers import Contender
from benchmarks.workloads import QUANT, Row


def _polar(gx: Any, gy: Any) -> tuple[Any, Any]:
    x, y = gx.float(), gy.float()
    turns = torch.floor(torch.atan2(y, x) * (128 / math.pi) + 0.5).int()
    return (torch.hypot(x, y) + 0.5).clamp(max=32767).short(), (turns & 255).byte()


def _sobel(image: Any) -> tuple[Any, Any]:
    x = F.pad(image.float(), (1, 1, 1, 1), "reflect")
    smoothed, differences = x[:, :, :-2] + 2 * x[:, :, 1:-1] + x[:, :, 2:], x[:, :, 2:] - x[:, :, :-2]
    gx = smoothed[..., 2:] - smoothed[..., :-2]
    gy = differences[..., :-2] + 2 * differences[..., 1:-1] + differences[..., 2:]
    return gx.short(), gy.short()


def _block_mean(x: Any, side: int) -> Any:
    blocks = x.view(len(x), -1, side, x.shape[3] // side, side)
    return (
        blocks.nanmean((2, 4)) if x.is_floating_point() else blocks.float().mean((2, 4)).round().to(x.dtype)
    )


def _function(row: Row) -> Callable[..., Any]:
    window, ops = row.window, torchvision.ops
    functions: dict[str, Callable[..., Any]] = {
        "max": lambda x: F.max_pool2d(x, *window),
        "avg": lambda x: F.avg_pool2d(x, *window),
        "global": lambda x: F.adaptive_avg_pool2d(x, 1),
        "argmax": lambda x: F.max_pool2d(x, *window, return_indices=True),
        "unpool": lambda x, indices: F.max_unpool2d(x, indices, *window),
        "roi_pool": lambda x, boxes: ops.roi_pool(x, boxes, 7, 1 / window[1]),
        "roi_align": lambda x, boxes: ops.roi_align(x, boxes, 7, 1 / window[1], 2),
        "polar": _polar,
        "phase": lambda gx, gy: torch.atan2(gy, gx),
        "sobel": _sobel,
        "gradient": lambda x: _polar(*_sobel(x)),
        "blocks": lambda x: _block_mean(x, *window),
        "halve": lambda x: F.avg_pool2d(x, 2) if x.is_floating_point() else _block_mean(x, 2),
    }
    return functions[row.op]


def contenders(row: Row, arrays: Sequence[Any], options: Options) -> Iterator[Contender]:
    tensors = [torch.as_tensor(array) for array in arrays]
    tensors = [t.permute(0, 3, 1, 2) if t.ndim == 4 and row.layout == "NHWC" else t for t in tensors]
    function, x, boxes = _function(row), tensors[0], row.op.startswith("roi")
    # It has no average of plain 8-bit tensors, so the compiler gets the arithmetic to fuse.
    widened = row.dtype == "uint8" and row.op in ("avg", "global")
    if not widened:
        yield "torchvision" if boxes else "PyTorch", lambda: partial(function, *tensors)
    if options.compile and not boxes:
        fused = (lambda x: (function(x.float() - 128).round() + 128).byte()) if widened else function
        yield "torch.compile", lambda: partial(compiled(fused), *tensors)
    if x.is_cuda or row.op not in ("max", "avg", "global"):
        return
    if row.dtype == "uint8":
        quantised = torch._make_per_tensor_quantized_tensor(x, QUANT.scale, QUANT.zero_point)
        yield "PyTorch quantised", lambda: partial(function, quantised)
    elif row.layout == "NCHW":
        yield "oneDNN", lambda: partial(function, x.to_mkldnn())
