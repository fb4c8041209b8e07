"""The request of block reduction."""

from typing import Any, NamedTuple

from poolkit.api.prepare import Given
from poolkit.ops.pooling import blocks
from poolkit.ops.pooling.problem import Pooling


class Blocks(NamedTuple):
    block_size: Any
    op: Any
    nodata: Any = None
    edge: Any = "keep"
    dtype: Any = None
    layout: Any = None
    quant: Any = None
    out_quant: Any = None
    convention: Any = "torch"
    masked: bool = False
    levels: int | None = None
    """For a pyramid, of which the other fields describe the first level."""

    @property
    def names(self) -> tuple[str, ...]:
        return ("x", "mask") if self.masked else ("x",)

    def block(self, rank: int) -> tuple[int, ...]:
        return blocks.block_shape(self.block_size, rank, self.layout)

    def resolve(self, given: Given) -> Pooling:
        inputs = tuple(given.input(i, self.layout) for i in range(len(given.inputs)))
        dst, block = given.output(0, self.layout), self.block(len(inputs[0].shape))
        problem = blocks.resolve(
            inputs, dst, block, self.op, self.nodata, self.edge, self.dtype, self.convention
        )
        if self.quant is None and self.out_quant is None:
            return problem
        return blocks.as_image_pooling(problem, given.input(0, self.layout, self.quant), dst, self.out_quant)
