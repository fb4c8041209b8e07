"""The request of block reduction."""

from typing import Any, NamedTuple

from poolkit.api.prepare import Given
from poolkit.api.ranks import has_channels_last
from poolkit.core import checks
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
    fill: Any = None
    """What a block without data gives, if that is not ``nodata``."""

    @property
    def names(self) -> tuple[str, ...]:
        return ("x", "mask") if self.masked else ("x",)

    def of_its_result(self) -> "Blocks":
        """The same reduction of what this one gives, whose holes may have another mark."""
        return self if self.fill is None else self._replace(nodata=self.fill)

    def block(self, given: Given) -> tuple[int, ...]:
        """A side for each axis of the first input."""
        rank = len(given.inputs[0].shape)
        if self.layout is None and len(checks.sequence(self.block_size) or ()) != rank:
            choice = 'pass a layout, such as "HWC" or "CHW", or a size for each axis'
            if has_channels_last(given, 2, self.convention, "x", choice):
                return *blocks.block_shape(self.block_size, rank - 1, None), 1
        return blocks.block_shape(self.block_size, rank, self.layout)

    def resolve(self, given: Given) -> Pooling:
        inputs = tuple(given.input(i, self.layout) for i in range(len(given.inputs)))
        dst, block = given.output(0, self.layout), self.block(given)
        problem = blocks.resolve(
            inputs, dst, block, self.op, self.nodata, self.edge, self.dtype, self.convention, self.fill
        )
        if self.quant is None and self.out_quant is None:
            return problem
        return blocks.as_image_pooling(problem, given.input(0, self.layout, self.quant), dst, self.out_quant)
