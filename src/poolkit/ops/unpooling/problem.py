"""Max unpooling: parameters, validation and output shape."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from poolkit.core import checks, dtypes
from poolkit.core.dtypes import NDArray
from poolkit.core.errors import BadContentError, BadValueError
from poolkit.core.tensor import (
    MAX_SIDE,
    TensorInfo,
    channels_first,
    image_like,
    require_image,
    side_names,
    sides_of,
    sizes_of,
)
from poolkit.ops.backward import Backward
from poolkit.ops.pooling.geometry import Axis, Windowed, axis_padding
from poolkit.ops.pooling.indices import INDEX_TYPES, Numbering
from poolkit.ops.pooling.info import PoolingInfo, in_rank
from poolkit.ops.pooling.problem import FEATURE_TYPES
from poolkit.ops.problem import Problem, match_output, output_quantization


@dataclass(frozen=True)
class Unpooling(Problem, Windowed):
    """The axes are those of the pooling being undone: ``size`` is our output and ``out`` our input."""

    space: str
    axes: tuple[Axis, ...]

    operator = "unpool2d"
    input_names = ("x", "indices")
    images = 2
    checked_input = 1

    @property
    def numbering(self) -> Numbering:
        return Numbering.of(self.space, self.dst.layout, sizes_of(self.dst), self.taps)

    @property
    def settings(self) -> str:
        return self.geometry

    @property
    def fill(self) -> int:
        """The bits of real zero."""
        return self.src.quant.zero_point % 256 if self.src.quant else 0

    def check_values(self, values: NDArray) -> None:
        count = self.numbering.count
        bad = (values < 0) | (values.astype(np.int64) >= count)
        rule = f"must lie between 0 and {count - 1} for indices={self.space!r} and output {self.dst.shape}"
        if self.space == "window" and not bad.any():
            taps = np.unravel_index(channels_first(values, self.src), [axis.kernel for axis in self.axes])
            starts = np.ix_(*([*map(axis.start, range(axis.out))] for axis in self.axes))
            for axis, start, tap in zip(self.axes, starts, taps, strict=True):
                channels_first(bad, self.src)[...] |= (start + tap < 0) | (start + tap >= axis.size)
            rule = f"points into the padding; it must name a cell of the output {self.dst.shape}"
        if bad.any():
            where = tuple(np.argwhere(bad)[0].tolist())
            raise BadContentError(f"indices{list(where)}={values[where]} {rule}")


@dataclass(frozen=True)
class UnpoolingBackward(Backward):
    """It also takes the indices. Of repeated ones only the last, whose value was kept, has a gradient."""

    forward: Unpooling

    operator = "unpool2d_backward"

    def __post_init__(self) -> None:
        dtypes.require("indices", self.inputs[1].dtype, ("int64",))


def described_output(src: TensorInfo, output_size: Any) -> TensorInfo:
    """The output for an ``output_size`` of the spatial axes or of a whole shape."""
    require_image("x", src, None)
    size, items, rank = sizes_of(src), checks.sequence(output_size), len(sides_of(src))
    if items is not None and len(items) == len(src.shape) > rank:
        wanted = TensorInfo(items, src.dtype, src.layout)
        if sizes_of(wanted)[:2] != size[:2]:
            raise BadValueError(f"output_size={items} must keep the batch and channels of x {src.shape}")
        output_size = sides_of(wanted)
    return image_like(src, size.with_spatial(checks.per_axis("output_size", output_size, 1, rank)), src.dtype)


def resolve(src: TensorInfo, indices: TensorInfo, dst: TensorInfo | None, info: PoolingInfo) -> Unpooling:
    require_image("x", src, None)
    dtypes.require("x", src.dtype, FEATURE_TYPES)
    dtypes.require("indices", checks.instance("indices", indices, TensorInfo).dtype, INDEX_TYPES)
    if (indices.shape, indices.layout) != (src.shape, src.layout):
        raise BadValueError(
            f"indices has shape {indices.shape} as {indices.layout}; "
            f"it must match x, which has shape {src.shape} as {src.layout}"
        )
    info = in_rank(info, len(sides_of(src)))
    if info.op not in ("max", "min") or max(info.dilation) > 1:
        raise BadValueError(
            f"unpooling needs op 'max' or 'min' and no dilation, not op={info.op!r}, dilation={info.dilation}"
        )
    quant = output_quantization(src, dst, info.out_quant)
    if quant != src.quant:
        raise BadValueError(f"out_quant={quant} must equal quant={src.quant}: unpooling copies stored values")
    if dst is not None:
        require_image("out", dst, len(sides_of(src)))
    sides = sides_of(src)
    given = (None,) * len(sides) if dst is None else sizes_of(dst)[-len(sides) :]
    axes = tuple(_axis(info, axis, side, given[axis]) for axis, side in enumerate(sides))
    inferred = image_like(src, sizes_of(src).with_spatial([axis.size for axis in axes]), src.dtype, quant)
    outputs = (match_output("out", dst, inferred),)
    return Unpooling((src, indices), outputs, info.convention.indices, axes, options=info)


def _axis(info: PoolingInfo, axis: int, pooled: int, size: int | None) -> Axis:
    if info.kernel_size is None or info.stride is None:
        raise BadValueError("kernel_size=None must be the window of the pooling being undone")
    kernel, stride = info.kernel_size[axis], info.stride[axis]
    if size is None and isinstance(info.padding, str):
        size = pooled * stride
    pads = axis_padding(info.padding, axis, size or 0, kernel, stride)
    if size is None:
        size = (pooled - 1) * stride - sum(pads) + kernel
    if not 1 <= size <= MAX_SIDE:
        raise BadValueError(
            f"kernel_size={info.kernel_size}, stride={info.stride} and padding={info.padding!r} give an "
            f"output {side_names(len(info.stride))[axis]} of {size}; it must lie between 1 and 2**30"
        )
    return Axis(size, pooled, kernel, stride, 1, *pads)
