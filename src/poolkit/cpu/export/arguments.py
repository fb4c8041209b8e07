"""The sizes that a dynamic export takes at run time: its struct, and the tensors that it means.

The struct has a member for each array, with its shape, its strides and, if it is quantised, a scale and a
zero point. A stride of 0 packs an axis against the next one inwards, in the order of the exported array.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from functools import reduce
from typing import Any, NamedTuple

from poolkit.core import checks
from poolkit.core.quantization import Quantization
from poolkit.core.sizes import most, where
from poolkit.core.tensor import TensorInfo, memory_order
from poolkit.ops.problem import Problem
from poolkit.ops.roi.problem import RoiProblem

#: Products of no more bits than this can be summed in 64.
_SAFE_BITS = 56


class Field(NamedTuple):
    array: int
    name: str
    axis: int = 0


def fields(problem: Problem) -> Iterator[Field]:
    """In the order of the struct."""
    for array, tensor in enumerate(problem.inputs + problem.outputs):
        for name in ("shape", "strides"):
            yield from (Field(array, name, axis) for axis in range(len(tensor.shape)))
        if tensor.quant:
            yield from (Field(array, "scale"), Field(array, "zero_point"))


def counts_boxes(problem: Problem, field: Field) -> bool:
    """Only such a size may be 0."""
    return isinstance(problem, RoiProblem) and field.array > 0 and field[1:] == ("shape", 0)


def given_strides(tensor: TensorInfo) -> list[int]:
    """As the struct has them."""
    strides, packed = [0] * len(tensor.shape), tensor.dtype.itemsize
    for axis in reversed(memory_order(tensor)):
        if tensor.shape[axis] > 1:
            strides[axis] = tensor.strides[axis] * (tensor.strides[axis] != packed)
            packed = abs(tensor.strides[axis]) * tensor.shape[axis]
    return strides


class Array(NamedTuple):
    """One member of the struct."""

    model: TensorInfo
    """The array that was exported."""
    shape: Sequence[int]
    strides: Sequence[int]
    scale: float
    zero_point: int

    @classmethod
    def exported(cls, model: TensorInfo) -> "Array":
        quant = model.quant or Quantization(1)
        return cls(model, model.shape, given_strides(model), quant.scale, quant.zero_point)

    def mapped(self, number: int, change: Callable[[Field, Any], Any]) -> "Array":
        """With each field changed. ``number`` is this array's."""
        shape, strides = (
            [change(Field(number, name, axis), value) for axis, value in enumerate(getattr(self, name))]
            for name in ("shape", "strides")
        )
        scale, zero = (change(Field(number, name), getattr(self, name)) for name in ("scale", "zero_point"))
        return Array(self.model, shape, strides, scale, zero)

    def dense(self) -> TensorInfo:
        """Without the strides, which `is_sound` checks without a branch."""
        quant = self.model.quant and Quantization(self.scale, self.zero_point)
        return TensorInfo(self.shape, self.model.dtype, self.model.layout, quant)

    def strided(self, dense: TensorInfo) -> TensorInfo:
        tensor = copy(dense)
        checks.normalise(tensor, strides=tuple(self.true_strides()))
        return tensor

    def true_strides(self) -> list[int]:
        strides, packed = [0] * len(self.shape), self.model.dtype.itemsize
        for axis in reversed(memory_order(self.model)):
            given, size = self.strides[axis], self.shape[axis]
            strides[axis] = where((given != 0) & (size > 1), given, packed)
            packed = abs(strides[axis]) * most(size, 1)
        return strides

    def is_sound(self, lowest: Sequence[int], limit: int, is_output: bool) -> Any:
        """Whether it lies within ``limit`` bytes and, if an output, gives each element its own.

        That holds for any 64-bit numbers: wherever arithmetic could overflow, another check fails.
        """
        checked, strides = [], self.true_strides()
        count = span = self.model.dtype.itemsize
        bits = 0
        for axis in reversed(memory_order(self.model)):
            size, step = most(self.shape[axis], 1), abs(strides[axis])
            checked += [lowest[axis] <= self.shape[axis], size <= limit]
            checked += [-limit <= strides[axis], strides[axis] <= limit]
            checked.append(size.bit_length() + step.bit_length() <= _SAFE_BITS)
            if is_output:
                checked.append(span <= step)
            bits += (size - 1).bit_length()
            count *= size
            span += (size - 1) * step
        return reduce(operator.and_, [*checked, bits <= _SAFE_BITS, count <= limit, span <= limit])
