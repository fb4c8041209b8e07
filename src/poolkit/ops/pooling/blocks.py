"""Block reduction: pooling of windows that lie side by side, with sums and cells to skip."""

import math
import numbers
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from poolkit.core import checks, dtypes
from poolkit.core.convention import Convention
from poolkit.core.dtypes import DType
from poolkit.core.errors import BadTypeError, BadValueError
from poolkit.core.quantization import Quantization
from poolkit.core.tensor import TensorInfo, image_like, require_image, sides_of, sizes_of
from poolkit.ops.pooling import problem as pooling
from poolkit.ops.pooling.info import PoolingInfo
from poolkit.ops.pooling.problem import Pooling
from poolkit.ops.pooling.reduction import Reduction
from poolkit.ops.problem import match_output

OPS = ("mean", "max", "min", "sum")


def sum_type(dtype: DType) -> DType:
    """As in NumPy, but 16-bit floats widen too."""
    if dtypes.is_float(dtype):
        return dtype if dtype.itemsize > 2 else np.dtype(np.float32)
    return np.dtype(np.uint64 if dtype.kind == "u" else np.int64)


def as_nodata(value: Any, dtype: DType) -> float | None:
    """The value as the array would hold it. Integers hold no NaN, so they have none to skip."""
    if value is None:
        return None
    if not isinstance(value, numbers.Real | np.bool_):
        raise BadTypeError(f"nodata={value!r} must be a number or None")
    number, floats = value.item() if isinstance(value, np.generic) else value, dtypes.is_float(dtype)
    if number != number:
        return math.nan if floats else None
    with np.errstate(all="ignore"), suppress(OverflowError):
        held = float(np.array(float(number)).astype(dtype))
        if held == number or (floats and math.isfinite(held)):
            return held if floats else int(held)
    raise BadValueError(f"nodata={value!r} must be a value that {dtype.name} can hold")


def resolve(
    src: TensorInfo,
    dst: TensorInfo | None,
    block_size: Any,
    op: Any,
    nodata: Any,
    edge: Any,
    out_quant: Quantization | None,
    convention: Convention | str,
) -> Pooling:
    require_image("x", src)
    op, keeps = checks.choice("op", op, OPS), checks.choice("edge", edge, ("keep", "trim")) == "keep"
    block, sides = checks.per_axis("block_size", block_size, 1), sides_of(src)
    if not keeps and any(side < size for side, size in zip(sides, block, strict=True)):
        raise BadValueError(f"block_size={block} with edge='trim' must fit the image, which is {sides}")
    kernel = [min(side, size) for side, size in zip(sides, block, strict=True)]
    ragged = keeps and any(side % size for side, size in zip(sides, kernel, strict=True))
    plain = op if op in ("max", "min") else "avg"
    info = PoolingInfo(plain, kernel, ceil_mode=ragged, out_quant=out_quant, convention=convention)
    problem, skipped = pooling.resolve(src, None, info), as_nodata(nodata, src.dtype)
    reduction = Reduction("sum" if op == "sum" else plain, op == "mean" and skipped is None, nodata=skipped)
    if src.quant and not reduction.is_plain:
        raise BadValueError(f"quant={src.quant} cannot go with op='sum' or with nodata")
    inferred = image_like(src, sizes_of(problem.dst), sum_type(src.dtype)) if op == "sum" else problem.dst
    return replace(problem, outputs=(match_output("out", dst, inferred),), reduction=reduction)
