"""Generalised-mean pooling, whose power is an array, so that it can be learnt where it lies."""

import math
from dataclasses import dataclass

import numpy as np

from poolkit.core import checks, dtypes
from poolkit.core.dtypes import NDArray
from poolkit.core.errors import BadValueError
from poolkit.core.tensor import TensorInfo, is_channels_last, require_image, sizes_of
from poolkit.ops.backward import Backward, dense
from poolkit.ops.pooling.problem import MAX_TAPS
from poolkit.ops.problem import Problem, match_output

#: For each plane, a backward pass gets the unrounded result, its derivative by the power, and the power.
NOTES = ("mean", "slope", "power")


@dataclass(frozen=True)
class Gem(Problem):
    """The power mean of each dense plane, after a clamp from below. A second output holds the `NOTES`."""

    floor: float
    slopes: bool
    """Whether the notes must hold the slopes. If not, those are undefined."""

    operator = "gem"
    input_names = ("x", "p")
    images = 0

    @property
    def cells(self) -> int:
        return math.prod(sizes_of(self.src).spatial)

    @property
    def pixel(self) -> int:
        """The elements from one cell of a plane to the next."""
        return sizes_of(self.src).c if is_channels_last(self.src) else 1


@dataclass(frozen=True)
class GemBackward(Backward):
    """It also takes the notes and the input."""

    forward: Gem

    operator = "gem_backward"
    images = 0


def resolve(
    src: TensorInfo,
    power: TensorInfo | None,
    dst: list[TensorInfo | None],
    eps: float,
    trains: bool,
    slopes: bool,
) -> Gem:
    """The power and the notes have the type that the arithmetic is in."""
    require_image("x", src, None)
    dtypes.require("x", src.dtype, dtypes.FLOATS)
    real, size = "float64" if src.dtype == np.float64 else "float32", sizes_of(src)
    power = power or TensorInfo((), real)
    dtypes.require("p", power.dtype, (real,))
    if power.size != 1:
        raise BadValueError(f"p has shape {power.shape}; it must be one number")
    if src.strides != dense(src, src.dtype, is_channels_last(src)).strides:
        raise BadValueError(f"x has strides {src.strides}; it must be contiguous or channels-last")
    if math.prod(size.spatial) > MAX_TAPS:
        raise BadValueError(f"x has shape {src.shape}; a plane must have under 2**31 cells")
    shape = (size.n, size.c, *[1] * (len(src.shape) - 2))
    outputs = [TensorInfo(shape, src.dtype, src.layout), TensorInfo((*shape, len(NOTES)), real)]
    matched = tuple(map(match_output, ("out", "out")[: 1 + trains], dst, outputs))
    return Gem((src, power), matched, checks.positive_float32("eps", eps), trains and slopes)


def reference(problem: Gem, x: NDArray, p: NDArray) -> list[NDArray]:
    power, cells = p.item(), np.maximum(x.astype(np.float64, "C"), problem.floor).reshape(-1, problem.cells)
    largest = cells.max(axis=1, keepdims=True)
    terms = (cells / largest) ** power
    mean = np.where(np.isinf(largest), largest, terms.mean(axis=1, keepdims=True) ** (1 / power) * largest)
    slope = (terms * np.log(cells / mean)).sum(axis=1, keepdims=True) / terms.sum(axis=1, keepdims=True)
    notes = np.hstack([mean, slope * mean / power, np.full_like(mean, power)])
    return [
        result.reshape(tensor.shape).astype(tensor.dtype)
        for result, tensor in zip((mean, notes), problem.outputs, strict=False)
    ]


def backward_reference(problem: GemBackward, grad: NDArray, notes: NDArray, x: NDArray) -> list[NDArray]:
    mean, _, power = np.moveaxis(notes.astype(np.float64), -1, 0)
    x, floor = x.astype(np.float64), problem.forward.floor
    return [
        np.where(x < floor, 0, grad.astype(np.float64) * (x / mean) ** (power - 1) / problem.forward.cells)
    ]
