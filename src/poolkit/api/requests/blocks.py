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
    layout: Any = None
    quant: Any = None
    out_quant: Any = None
    convention: Any = "torch"

    @property
    def names(self) -> tuple[str, ...]:
        return ("x",)

    def resolve(self, given: Given) -> Pooling:
        options = self._asdict()
        layout, quant = options.pop("layout"), options.pop("quant")
        return blocks.resolve(given.input(0, layout, quant), given.output(0, layout), **options)
