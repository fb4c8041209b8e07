"""One layer as flags describe it, for the commands that take no file."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, TypeAlias

import typer

import poolkit as pk
from poolkit.cli import options
from poolkit.core import checks
from poolkit.core.errors import BadValueError
from poolkit.core.tensor import TensorInfo, require_image, sides_of
from poolkit.ops.edges import polar, sobel
from poolkit.ops.pooling import blocks
from poolkit.ops.pooling import problem as pooling
from poolkit.ops.pooling.indices import index_dtype
from poolkit.ops.problem import Problem
from poolkit.ops.roi import problem as roi
from poolkit.ops.unpooling import problem as unpooling

_POLAR = {"magnitude_phase": "both", "magnitude": "magnitude", "phase": "phase"}
_FILTERS = {"gradient": "polar", "sobel": "components"}
_BOXES = ("roi_pool", "roi_align")
_BLOCKS = tuple(f"block_{op}" for op in blocks.OPS)
_POOLS = ("max", "min", "avg", "l2", "lp", "argmax")
_OPERATORS = (*_POOLS, "unpool", *_BOXES, *_POLAR, *_FILTERS, *_BLOCKS)
_USUAL_BINS = 7
#: The options that only some operators take.
TAKEN_BY = {
    "kernel": (*_POOLS, "unpool", *_BLOCKS),
    **dict.fromkeys(("stride", "padding", "ceil_mode"), (*_POOLS, "unpool")),
    **dict.fromkeys(("dilation", "clamp", "norm_type", "count_include_pad"), _POOLS),
    **dict.fromkeys(("scale", "output_size"), (*_POOLS, "unpool", *_BOXES)),
    **dict.fromkeys(("boxes", "spatial_scale"), _BOXES),
    **dict.fromkeys(("sampling_ratio", "aligned"), ("roi_align",)),
    "border": (*_POOLS, *_FILTERS),
    "size": (*_FILTERS,),
}

Op: TypeAlias = Annotated[str, typer.Option(help=", ".join(_OPERATORS))]
Shape: TypeAlias = Annotated[str, typer.Option(help="The input's shape, in the order of its layout.")]
Layout: TypeAlias = Annotated[str | None, typer.Option(help="Such as NHWC, NCL or NCDHW.")]
OutputSize: TypeAlias = Annotated[str | None, typer.Option(help="Of adaptive pooling, unpooling or a box.")]
Boxes: TypeAlias = Annotated[int, typer.Option(min=1, max=10**6, help="How many boxes there are.")]


@dataclass(frozen=True)
class Layer:
    op: str
    src: TensorInfo
    window: Mapping[str, Any]
    """Keywords of `PoolingInfo`. The window is also a block. Without a ``kernel_size``, none was given."""
    output_size: str | None
    boxes: int
    convention: str = "torch"
    spatial_scale: float = 1.0
    sampling: Mapping[str, Any] = field(default_factory=dict)
    """Keywords of `RoiAlignInfo`."""
    filter_size: int = 3
    out_quant: pk.Quantization | None = None

    def problem(self) -> Problem:
        op, src = checks.choice("--op", self.op, _OPERATORS), self.src
        kernel = self.window.get("kernel_size")
        if kernel is None and op in (*_BLOCKS, "unpool"):
            raise BadValueError(f"--op {op} needs --kernel")
        if op in _POOLS and not (kernel or self.output_size):
            raise BadValueError(f"--op {op} needs --kernel, or --output-size for adaptive or global pooling")
        rules: dict[str, Any] = {"convention": self.convention}
        if op in _POLAR:
            return polar.resolve(src, src, None, None, pk.MagnitudePhaseInfo(outputs=_POLAR[op], **rules))
        if op in _FILTERS:
            border = self.window.get("border") or "reflect"
            info = pk.GradientInfo(size=self.filter_size, border=border, outputs=_FILTERS[op], **rules)
            return sobel.resolve(src, None, None, info)
        if op in _BLOCKS:
            block = blocks.block_shape(kernel, len(src.shape), src.layout)
            return blocks.resolve(
                (src,), None, block, op.removeprefix("block_"), None, "keep", None, self.convention
            )
        if op in _BOXES:
            return self._under_boxes()
        if op == "unpool":
            layer = replace(self, output_size=None).pooling("argmax")
            indices = TensorInfo(src.shape, index_dtype(layer.convention.indices), src.layout)
            dst = unpooling.described_output(src, self._output_size) if self.output_size else None
            return unpooling.resolve(src, indices, dst, layer)
        return pooling.resolve(src, None, self.pooling(op))

    def pooling(self, op: str) -> pk.PoolingInfo:
        require_image("x", self.src, None)
        window = {**self.window, "out_quant": self.out_quant}
        if self.output_size:
            window["output_size"] = self._output_size
        rank, indexed = len(sides_of(self.src)), op == "argmax"
        return pk.PoolingInfo(
            op.removeprefix("arg"), **window, return_indices=indexed, rank=rank, convention=self.convention
        )

    @property
    def _output_size(self) -> tuple[int, ...] | int:
        return options.integers("output-size", self.output_size) if self.output_size else _USUAL_BINS

    def _under_boxes(self) -> Problem:
        rois, bins = TensorInfo((self.boxes, 5), "float32"), (self._output_size, self.spatial_scale)
        rules: dict[str, Any] = {"convention": self.convention, "out_quant": self.out_quant}
        if self.op == "roi_pool":
            return roi.resolve_pool(self.src, rois, None, pk.RoiPoolingInfo(*bins, **rules))
        info = pk.RoiAlignInfo(*bins, **rules | dict(self.sampling))
        return roi.resolve_align(self.src, rois, None, info)
