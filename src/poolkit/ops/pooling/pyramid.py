"""Ever coarser sums or means of the blocks of one input."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from poolkit.core.dtypes import DType, NDArray
from poolkit.core.integers import ceil_div
from poolkit.core.sizes import clamp
from poolkit.ops.pooling import block_reference, blocks
from poolkit.ops.pooling.geometry import Axis
from poolkit.ops.pooling.problem import Pooling
from poolkit.ops.problem import Problem


@dataclass(frozen=True)
class Pyramid(Problem):
    """The outputs are the levels. For the CPU alone, the fields of the last level's totals may follow."""

    first: Pooling
    levels: int

    operator = "pyramid"
    images = 0

    @property
    def failure(self) -> str:
        return self.first.failure

    @property
    def settings(self) -> str:
        return f"{self.first.settings}_{self.levels}"

    def level(self, number: int) -> Pooling:
        """The reduction of the input that gives a level, of which the finest is 0."""
        output = self.outputs[number]
        block = coarsened([axis.kernel for axis in self.first.axes], number + 1, self.src.shape)
        axes = tuple(map(Axis, self.src.shape, output.shape, block, block))
        return replace(self.first, outputs=(output,), axes=axes)


def coarsened(block: Sequence[int], level: int, shape: Sequence[int]) -> tuple[int, ...]:
    """The cells of the input that a block of some level covers."""
    return tuple(clamp(side**level, 1, size) for side, size in zip(block, shape, strict=True))


def level_type(first: Pooling, op: str, dtype: object, levels: int) -> DType:
    """A given type must hold every result of the last level."""
    block = coarsened([axis.kernel for axis in first.axes], levels, first.src.shape)
    return blocks.result_type(first.src.dtype, op, dtype, math.prod(block))


def resolve(first: Pooling, levels: int, totals: Sequence[DType] = ()) -> Pyramid:
    shapes = [[ceil_div(a.size, a.kernel**level) for a in first.axes] for level in range(1, levels + 1)]
    outputs = [blocks.reduced(first.src, shape, first.dst.dtype) for shape in shapes]
    outputs += [blocks.reduced(first.src, shapes[-1], dtype) for dtype in totals]
    return Pyramid(first.inputs, tuple(outputs), first, levels)


def reference(problem: Pyramid, *inputs: NDArray) -> list[NDArray]:
    return [block_reference.forward(problem.level(number), *inputs)[0] for number in range(problem.levels)]
