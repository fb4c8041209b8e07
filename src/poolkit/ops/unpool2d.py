"""Max unpooling: parameters, validation and output shape."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from poolkit.core import checks, dtypes
from poolkit.core.dtypes import NDArray
from poolkit.core.errors import BadValueError
from poolkit.core.tensor import MAX_SIDE, TensorInfo, as_nchw, image_like, require_image, sizes_of
from poolkit.ops.geometry import Axis, axis_padding
from poolkit.ops.indices import INDEX_TYPES, Numbering
from poolkit.ops.pool2d import FEATURE_TYPES, PoolingInfo
from poolkit.ops.problem import Problem, match_output, output_quantization


@dataclass(frozen=True)
class Unpool2d(Problem):
    """The axes are those of the pooling being undone: ``size`` is our output and ``out`` our input."""

    space: str
    rows: Axis
    columns: Axis

    operator = "unpool2d"
    input_names = ("x", "indices")
    images = 2
    checked_input = 1

    @property
    def numbering(self) -> Numbering:
        taps = self.rows.kernel * self.columns.kernel
        return Numbering.of(self.space, self.dst.layout, sizes_of(self.dst), taps)

    @property
    def settings(self) -> str:
        return f"{self.rows}_{self.columns}"

    @property
    def fill(self) -> int:
        """The bits of real zero."""
        return self.src.quant.zero_point % 256 if self.src.quant else 0

    def check_values(self, values: NDArray) -> None:
        count = self.numbering.count
        bad = (values < 0) | (values.astype(np.int64) >= count)
        rule = f"must lie between 0 and {count - 1} for indices={self.space!r} and output {self.dst.shape}"
        if self.space == "window" and not bad.any():
            dy, dx = np.divmod(as_nchw(values, self.src).astype(np.int64), self.columns.kernel)
            as_nchw(bad, self.src)[...] = _outside(self.rows, dy.swapaxes(2, 3)).swapaxes(2, 3) | _outside(
                self.columns, dx
            )
            rule = f"points into the padding; it must name a cell of the output {self.dst.shape}"
        if bad.any():
            where = tuple(np.argwhere(bad)[0].tolist())
            raise BadValueError(f"indices{list(where)}={values[where]} {rule}")


def _outside(axis: Axis, tap: NDArray) -> NDArray:
    cell = np.arange(axis.out) * axis.stride - axis.before + tap
    outside: NDArray = (cell < 0) | (cell >= axis.size)
    return outside


def described_output(src: TensorInfo, output_size: Any) -> TensorInfo:
    """The output for an ``output_size`` of (height, width) or of a whole shape."""
    require_image("x", src)
    size, items = sizes_of(src), checks.sequence(output_size)
    if items is not None and len(items) == len(src.shape) > 2:
        wanted = sizes_of(TensorInfo(items, src.dtype, src.layout))
        if wanted[:2] != size[:2]:
            raise BadValueError(f"output_size={items} must keep the batch and channels of x {src.shape}")
        output_size = wanted[2:]
    height, width = checks.pair("output_size", output_size, 1)
    return image_like(src, size._replace(h=height, w=width), src.dtype)


def resolve(src: TensorInfo, indices: TensorInfo, dst: TensorInfo | None, info: PoolingInfo) -> Unpool2d:
    require_image("x", src)
    dtypes.require("x", src.dtype, FEATURE_TYPES)
    dtypes.require("indices", checks.instance("indices", indices, TensorInfo).dtype, INDEX_TYPES)
    if (indices.shape, indices.layout) != (src.shape, src.layout):
        raise BadValueError(
            f"indices has shape {indices.shape} as {indices.layout}; "
            f"it must match x, which has shape {src.shape} as {src.layout}"
        )
    checks.instance("info", info, PoolingInfo)
    if info.op not in ("max", "min") or info.dilation != (1, 1):
        raise BadValueError(
            f"unpooling needs op 'max' or 'min' and no dilation, not op={info.op!r}, dilation={info.dilation}"
        )
    quant = output_quantization(src, dst, info.out_quant)
    if quant != src.quant:
        raise BadValueError(f"out_quant={quant} must equal quant={src.quant}: unpooling copies stored values")
    size = sizes_of(src)
    given: tuple[int | None, ...] = (None, None)
    if dst is not None:
        require_image("out", dst)
        given = sizes_of(dst)[2:]
    rows, columns = _axis(info, 0, size.h, given[0]), _axis(info, 1, size.w, given[1])
    inferred = image_like(src, size._replace(h=rows.size, w=columns.size), src.dtype, quant)
    return Unpool2d(
        (src, indices), (match_output("out", dst, inferred),), info.convention.indices, rows, columns
    )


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
            f"output {('height', 'width')[axis]} of {size}; it must lie between 1 and 2**30"
        )
    return Axis(size, pooled, kernel, stride, 1, *pads)
