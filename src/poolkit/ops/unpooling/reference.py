"""Unpooling and its backward pass, by NumPy's own indexing."""

import numpy as np

from poolkit.core.dtypes import NDArray
from poolkit.core.tensor import sides_of
from poolkit.ops.pooling.reference import cell_numbers
from poolkit.ops.unpooling.problem import Unpooling, UnpoolingBackward


def forward(problem: Unpooling, x: NDArray, indices: NDArray) -> list[NDArray]:
    zero = problem.src.quant.zero_point if problem.src.quant else 0
    result = np.full((*x.shape[:2], *sides_of(problem.dst)), zero, x.dtype)
    sources, targets = _moves(problem, indices)
    result.flat[targets] = x.flat[sources]
    return [result]


def backward(problem: UnpoolingBackward, grad: NDArray, indices: NDArray) -> list[NDArray]:
    result = np.zeros(indices.shape, grad.dtype)
    sources, targets = _moves(problem.forward, indices)
    result.flat[sources] = grad.flat[targets]
    return [result]


def _moves(problem: Unpooling, indices: NDArray) -> tuple[NDArray, NDArray]:
    """The flat positions of the values that are kept, and of where they go. A bad index moves nothing."""
    shape, layout = (*indices.shape[:2], *sides_of(problem.dst)), problem.src.layout or ""
    valid = (indices >= 0) & (indices < problem.numbering.count)
    index, at = np.where(valid, indices, 0).astype(np.int64), [*np.indices(indices.shape)]
    if problem.space == "window":
        taps = np.unravel_index(index, [axis.kernel for axis in problem.axes])
        at[2:] = [o * a.stride - a.before + tap for a, o, tap in zip(problem.axes, at[2:], taps, strict=True)]
    else:
        first = {"tensor": 0, "item": 1, "plane": 2}[problem.space]
        numbers = cell_numbers(problem.space, layout, shape)[(0,) * first]
        at[first:] = np.unravel_index(np.argsort(numbers, axis=None)[index], shape[first:])

    sources = np.arange(indices.size).reshape(indices.shape)
    backwards = (np.moveaxis(sources, 1, -1) if layout.endswith("C") else sources).ravel()[::-1]
    backwards = backwards[valid.flat[backwards]]
    # The first of each target in the reversed input is the last in row-major order.
    targets, last = np.unique(np.ravel_multi_index(at, shape).flat[backwards], return_index=True)
    return backwards[last], targets
