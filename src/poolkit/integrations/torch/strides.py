"""PyTorch's rule for the strides of a result. Shapes are (batch, channels, *sides), and may be symbolic."""

from collections.abc import Sequence

import torch
from torch import Tensor


def is_channels_last(x: Tensor) -> bool:
    return lies_channels_last(x.shape, x.stride())


def lies_channels_last(shape: Sequence[int], strides: Sequence[int]) -> bool:
    """Whether the strides grow in that order. Those of axes of length 1 count, as they do for PyTorch."""
    covered = strides[1] * shape[1]
    for axis in range(len(shape) - 1, 1, -1):
        if strides[axis] < covered:
            return False
        covered = strides[axis] * shape[axis]
    return bool(strides[0] >= covered > strides[1] > 0)


def dense_strides(shape: Sequence[int], channels_last: bool) -> tuple[int, ...]:
    strides, step = [0] * len(shape), 1
    sides = range(len(shape) - 1, 1, -1)
    for axis in [1, *sides, 0] if channels_last else [*sides, 1, 0]:
        strides[axis], step = step, step * shape[axis]
    return tuple(strides)


def empty(model: Tensor, shape: Sequence[int], channels_last: bool) -> Tensor:
    return model.new_empty_strided(shape, dense_strides(shape, channels_last))


def dense(x: Tensor, channels_last: bool) -> Tensor:
    """The tensor, or a copy of it, with no gaps in this order."""
    if not channels_last:
        return x.contiguous()
    if x.ndim == 3:
        return x.mT.contiguous().mT
    return x.contiguous(memory_format=torch.channels_last if x.ndim == 4 else torch.channels_last_3d)


def lie_alike(shape: Sequence[int], strides: Sequence[int], others: Sequence[int]) -> bool:
    """Whether both put each element in the same place."""
    return 0 in shape or all((a == b) | (n == 1) for a, b, n in zip(strides, others, shape, strict=True))
