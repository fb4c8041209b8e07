"""``cudnnPoolingForward`` through ctypes, from the cuDNN that PyTorch has loaded."""

import ctypes
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import torch

from benchmarks.options import Options
from benchmarks.peers import Contender
from benchmarks.race import Call
from benchmarks.workloads import Row

_TYPES = {"float32": 0, "float16": 2, "uint8": 3}  # It has no uint8 pooling; int8 is the same work.
_MAX, _AVERAGE_WITH_PADDING, _PROPAGATE_NAN = 0, 1, 1


@cache
def _library() -> Any:
    return ctypes.CDLL(f"libcudnn.so.{torch.backends.cudnn.version() // 10000}")


def _call(name: str, *arguments: Any) -> None:
    if status := getattr(_library(), f"cudnn{name}")(*arguments):
        raise RuntimeError(f"cudnn{name} returned {status}")


def _create(kind: str) -> ctypes.c_void_p:
    handle = ctypes.c_void_p()
    _call(f"Create{kind}", ctypes.byref(handle))
    return handle


_handle = cache(lambda: _create(""))


def _forward(row: Row, x: Any) -> Call:
    kernel, stride, padding = row.window or (row.size[1], 1, 0)
    channels, *sides = row.size
    pooled = [(side + 2 * padding - kernel) // stride + 1 for side in sides]
    y, pooling = x.new_empty((row.batch, channels, *pooled)), _create("PoolingDescriptor")
    mode = _MAX if row.op == "max" else _AVERAGE_WITH_PADDING
    _call(
        "SetPooling2dDescriptor",
        pooling,
        mode,
        _PROPAGATE_NAN,
        kernel,
        kernel,
        padding,
        padding,
        stride,
        stride,
    )
    operands: list[Any] = []
    for tensor, size, scale in ((x, sides, 1), (y, pooled, 0)):
        described = _create("TensorDescriptor")
        _call(
            "SetTensor4dDescriptor",
            described,
            int(row.layout == "NHWC"),
            _TYPES[row.dtype],
            row.batch,
            channels,
            *size,
        )
        operands += [ctypes.byref(ctypes.c_float(scale)), described, ctypes.c_void_p(tensor.data_ptr())]
    return lambda: _call("PoolingForward", _handle(), pooling, *operands) or y


def contenders(row: Row, arrays: Sequence[Any], options: Options) -> Iterator[Contender]:
    if row.op in ("max", "avg", "global"):
        yield "cuDNN", lambda: _forward(row, arrays[0])
