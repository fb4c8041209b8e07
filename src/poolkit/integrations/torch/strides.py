"""PyTorch's rule for the strides of a result. Shapes are (batch, channels, *sides), and may be symbolic."""

from collections.abc import Sequence

from torch import Tensor


def _innermost_first(axes: int, channels_last: bool) -> list[int]:
    sides = [*range(axes - 1, 1, -1)]
    return [1, *sides, 0] if channels_last else [*sides, 1, 0]


def is_channels_last(x: Tensor) -> bool:
    """Whether the strides grow in that order. Those of axes of length 1 count, as they do for PyTorch."""
    shape, strides = x.shape, x.stride()
    covered = strides[1]
    for axis in _innermost_first(x.ndim, True)[:-1]:
        if strides[axis] < covered:
            return False
        covered = strides[axis] * shape[axis]
    return bool(strides[0] >= covered > strides[1] > 0)


def dense_strides(shape: Sequence[int], channels_last: bool) -> tuple[int, ...]:
    strides, step = [0] * len(shape), 1
    for axis in _innermost_first(len(shape), channels_last):
        strides[axis], step = step, step * shape[axis]
    return tuple(strides)


def empty(model: Tensor, shape: Sequence[int], channels_last: bool) -> Tensor:
    return model.new_empty_strided(shape, dense_strides(shape, channels_last))


def is_dense(tensor: Tensor, strides: tuple[int, ...]) -> bool:
    """Whether the tensor lies in memory as it would with these strides."""
    return all(a == b or size == 1 for a, b, size in zip(tensor.stride(), strides, tensor.shape, strict=True))


def restrided(result: Tensor, strides: tuple[int, ...]) -> Tensor:
    """A new result with exactly these strides. It is no view, so that the next layer may change it."""
    if is_dense(result, strides):
        return result.as_strided_(result.shape, strides)
    return result.new_empty_strided(result.shape, strides).copy_(result)
