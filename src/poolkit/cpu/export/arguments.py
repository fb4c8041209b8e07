"""The sizes that a dynamic export takes at run time: its struct, and the tensors that it means.

The struct has a member for each array, with its shape, its strides and, if it is quantised, a scale and a
zero point. A stride of 0 packs an axis against the next one inwards, in the order of the exported array.
"""

from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import astuple
from itertools import islice
from typing import Any, NamedTuple

from poolkit.core import checks
from poolkit.core.quantization import Quantization
from poolkit.core.sizes import most, where
from poolkit.core.tensor import TensorInfo
from poolkit.ops.pooling.canonical import stored_order
from poolkit.ops.problem import Problem
from poolkit.ops.roi.problem import RoiProblem


class Array(NamedTuple):
    """One member of the struct. In place of its numbers it may hold anything that belongs to them."""

    model: TensorInfo
    """The array that was exported."""
    shape: Sequence[Any]
    strides: Sequence[Any]
    quant: Sequence[Any]

    @classmethod
    def exported(cls, model: TensorInfo) -> "Array":
        strides = [0] * len(model.shape)
        array = cls(model, model.shape, strides, astuple(model.quant) if model.quant else ())
        for axis in reversed(stored_order(model)):
            if model.shape[axis] > 1 and model.strides[axis] != array.true_strides()[axis]:
                strides[axis] = model.strides[axis]
        return array

    def dense(self) -> TensorInfo:
        """Without the strides, which `is_sound` checks without a branch."""
        quant = Quantization(*self.quant) if self.quant else None
        return TensorInfo(self.shape, self.model.dtype, self.model.layout, quant)

    def strided(self, dense: TensorInfo) -> TensorInfo:
        tensor = copy(dense)
        checks.normalise(tensor, strides=tuple(self.true_strides()))
        return tensor

    def true_strides(self) -> list[int]:
        strides = [0] * len(self.shape)
        packed = self.model.dtype.itemsize
        for axis in reversed(stored_order(self.model)):
            given, size = self.strides[axis], self.shape[axis]
            strides[axis] = where((given != 0) & (size > 1), given, packed)
            packed = abs(strides[axis]) * most(size, 1)
        return strides

    def is_sound(self, limit: int, is_output: bool) -> Any:
        """Whether it lies within ``limit`` bytes and, if an output, gives each element its own.

        Floats cannot wrap round, and are exact up to the limit, so this holds for any numbers.
        """
        strides = self.true_strides()
        count = span = float(self.model.dtype.itemsize)
        is_apart = True
        for axis in reversed(stored_order(self.model)):
            size = most(self.shape[axis], 1) * 1.0
            step = abs(strides[axis] * 1.0)
            is_apart &= span <= step
            count *= size
            span += (size - 1) * step
        return (count <= limit) & (span <= limit) & (is_apart if is_output else True)


def joined(arrays: Iterable[Array]) -> list[Any]:
    """In the order of the struct."""
    return [number for array in arrays for number in (*array.shape, *array.strides, *array.quant)]


def split(problem: Problem, numbers: Iterable[Any]) -> list[Array]:
    rest = iter(numbers)
    return [
        Array(model, *([*islice(rest, len(part))] for part in parts)) for model, *parts in exported(problem)
    ]


def exported(problem: Problem) -> list[Array]:
    return [*map(Array.exported, problem.inputs + problem.outputs)]


def least_size(problem: Problem, array: int, axis: int) -> int:
    """Only a number of boxes may be 0."""
    return int(not (isinstance(problem, RoiProblem) and array > 0 and axis == 0))
