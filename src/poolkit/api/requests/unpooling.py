"""The request of unpooling."""

from typing import Any, NamedTuple

from poolkit.api.prepare import Given
from poolkit.api.ranks import layout_of
from poolkit.core.tensor import spatial_rank
from poolkit.ops.pooling.info import PoolingInfo
from poolkit.ops.problem import match_output
from poolkit.ops.unpooling.problem import Unpooling, UnpoolingBackward, described_output, resolve


class Unpool(NamedTuple):
    kernel_size: Any
    stride: Any = None
    padding: Any = 0
    output_size: Any = None
    layout: Any = None
    quant: Any = None
    out_quant: Any = None
    convention: Any = "torch"

    @property
    def names(self) -> tuple[str, ...]:
        return ("x", "indices")

    @property
    def backward(self) -> tuple[type[UnpoolingBackward], tuple[str, ...]]:
        return UnpoolingBackward, ("indices",)

    def resolve(self, given: Given) -> Unpooling:
        layout = layout_of(given, self.layout, self.convention)
        src, dst = given.input(0, layout, self.quant), given.output(0, layout)
        if self.output_size is not None:
            dst = match_output("out", dst, described_output(src, self.output_size))
        window = self.kernel_size, self.stride, self.padding
        info = PoolingInfo(
            "max", *window, out_quant=self.out_quant, convention=self.convention, rank=spatial_rank(layout)
        )
        indices = given.input(1, layout if len(given.inputs[1].shape) == len(src.shape) else None)
        if dst is not None and self.output_size is None:
            match_output("out", dst, resolve(src, indices, None, info).dst)
        return resolve(src, indices, dst, info)
