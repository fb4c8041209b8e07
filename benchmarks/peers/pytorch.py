"""PyTorch and torchvision, on the CPU and on CUDA."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
import torchvision

from benchmarks.peers import Contender
from benchmarks.timing import Call
from benchmarks.workloads import QUANT, Row


def _polar(gx: Any, gy: Any) -> tuple[Any, Any]:
    x, y = gx.float(), gy.float()
    turns = torch.floor(torch.atan2(y, x) * (128 / math.pi) + 0.5).int()
    return (torch.hypot(x, y) + 0.5).clamp(max=32767).short(), (turns & 255).byte()


def _gradient(image: Any) -> tuple[Any, Any]:
    x = F.pad(image.float(), (1, 1, 1, 1), "reflect")
    smoothed, differences = x[:, :, :-2] + 2 * x[:, :, 1:-1] + x[:, :, 2:], x[:, :, 2:] - x[:, :, :-2]
    return _polar(
        smoothed[..., 2:] - smoothed[..., :-2],
        differences[..., :-2] + 2 * differences[..., 1:-1] + differences[..., 2:],
    )


def _block_mean(x: Any, side: int) -> Any:
    blocks = x.view(len(x), -1, side, x.shape[3] // side, side)
    return (
        blocks.nanmean((2, 4)) if x.is_floating_point() else blocks.float().mean((2, 4)).round().to(x.dtype)
    )


def function_for(row: Row, library: Any = None) -> Callable[..., Any]:
    """``library`` stands in for both PyTorch and torchvision."""
    window, nn, ops = row.window, library or F, library or torchvision.ops
    functions: dict[str, Callable[..., Any]] = {
        "max": lambda x: nn.max_pool2d(x, *window),
        "avg": lambda x: nn.avg_pool2d(x, *window),
        "global": lambda x: nn.adaptive_avg_pool2d(x, 1),
        "adaptive": lambda x: nn.adaptive_max_pool2d(x, *window),
        "l2": lambda x: nn.lp_pool2d(x, 2, *window),
        "argmax": lambda x: nn.max_pool2d(x, *window, return_indices=True),
        "unpool": lambda x, indices: nn.max_unpool2d(x, indices, *window),
        "down_up": lambda x: nn.max_unpool2d(*functions["argmax"](x), *window),
        "roi_pool": lambda x, boxes: ops.roi_pool(x, boxes, 7, 1 / window[1]),
        "roi_align": lambda x, boxes: ops.roi_align(x, boxes, 7, 1 / window[1], 2),
        "polar": _polar,
        "gradient": _gradient,
        "blocks": lambda x: _block_mean(x, *window),
    }
    return functions[row.op]


def as_tensors(row: Row, arrays: Sequence[Any]) -> list[Any]:
    tensors = [torch.as_tensor(array) for array in arrays]
    return [t.permute(0, 3, 1, 2) if t.ndim == 4 and row.layout == "NHWC" else t for t in tensors]


def _compiled(function: Callable[..., Any], tensors: Sequence[Any]) -> Call:
    torch.compiler.reset()
    return partial(torch.compile(function, dynamic=False), *tensors)


def contenders(row: Row, arrays: Sequence[Any], threads: int) -> Iterator[Contender]:
    torch.set_num_threads(threads)
    function, tensors = function_for(row), as_tensors(row, arrays)
    x, boxes = tensors[0], row.op.startswith("roi")
    yield "torchvision" if boxes else "PyTorch", lambda: partial(function, *tensors)
    if x.is_cuda and not boxes:
        # There are no 8-bit averages on CUDA, so the compiler gets the arithmetic to fuse.
        widened = row.dtype == "uint8" and row.op in ("avg", "global")
        fused = (lambda x: (function(x.float() - 128).round() + 128).byte()) if widened else function
        yield "torch.compile", lambda: _compiled(fused, tensors)
    elif row.op in ("max", "avg", "global") and row.dtype == "uint8":
        quantised = torch._make_per_tensor_quantized_tensor(x, QUANT.scale, QUANT.zero_point)
        yield "PyTorch quantised", lambda: partial(function, quantised)
    elif row.op in ("max", "avg", "global") and row.layout == "NCHW":
        yield "oneDNN", lambda: partial(function, x.to_mkldnn())
