"""Block reduction: pooling of windows that lie side by side along any axes, with cells to skip."""

import math
import numbers
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from poolkit.core import checks, dtypes
from poolkit.core.convention import Convention, as_convention
from poolkit.core.dtypes import DType, NDArray
from poolkit.core.errors import BadTypeError, BadValueError
from poolkit.core.integers import ceil_div
from poolkit.core.quantization import Quantization, Rescale
from poolkit.core.sizes import least
from poolkit.core.tensor import TensorInfo, dense_strides, spatial_rank
from poolkit.ops.pooling import problem as pooling
from poolkit.ops.pooling.canonical import stored_order
from poolkit.ops.pooling.geometry import UNIT, Axis
from poolkit.ops.pooling.info import PoolingInfo
from poolkit.ops.pooling.problem import MAX_TAPS, POOLING_TYPES, Placement, Pooling
from poolkit.ops.pooling.reduction import Epilogue, Reduction
from poolkit.ops.problem import match_output

OPS = ("mean", "max", "min", "sum", "mode", "median")
#: A pyramid takes only the `OPS`.
STATISTICS = (*OPS, "count", "var", "std")
BLOCK_TYPES = (*POOLING_TYPES, "uint32", "int64", "uint64")

#: Blocks up to this side are not cut down to a smaller array, so the last chunk of a raster shares a kernel.
_UNCUT_SIDE = 4
_MOST_NARROW_CELLS = 256
#: A block's rows are added one after the other, and then its columns. Float32 drifts over more than this.
_LONGEST_CHAIN = 48


def block_shape(block_size: Any, rank: int, layout: str | None, name: str = "block_size") -> tuple[int, ...]:
    """An entry for each axis. Fewer stand for the layout's spatial axes, or else for the last two."""
    if not rank:
        raise BadValueError("x has shape (); it must have at least one axis")
    spatial = [axis for axis, name in enumerate(layout or "") if name not in "NC"] or range(rank)[-2:]
    items = checks.sequence(block_size)
    if items is None:
        sides = [checks.integer(name, block_size, 1, MAX_TAPS)]
    else:
        sides = [checks.integer(f"{name}[{i}]", item, 1, MAX_TAPS) for i, item in enumerate(items)]
    if len(sides) == rank:
        return tuple(sides)
    if len(sides) not in (1, len(spatial)):
        raise BadValueError(
            f"{name}={block_size!r} must be an integer, or have an entry for each of the "
            f"{len(spatial)} spatial axes or for each of all {rank}"
        )
    given = dict(zip(spatial, sides * len(spatial), strict=False))
    return tuple(given.get(axis, 1) for axis in range(rank))


def result_type(source: DType, op: str, dtype: Any, cells: int) -> DType:
    """A given type must hold every possible result."""
    usual = _usual_type(source, op)
    if dtype is None:
        return usual
    asked = TensorInfo((), dtype).dtype
    if asked.name not in BLOCK_TYPES:
        raise BadTypeError(f"dtype={asked.name} must be one of {', '.join(BLOCK_TYPES)}")
    if asked == usual or dtypes.is_float(asked):
        return asked
    if not dtypes.is_float(usual):
        ends = (0, 1) if op == "count" else dtypes.integer_range(source)
        low, high = (end * (cells if op in ("sum", "count") else 1) for end in ends)
        if dtypes.integer_range(asked)[0] <= low and high <= dtypes.integer_range(asked)[1]:
            return asked
    raise BadTypeError(
        f"dtype={asked.name} cannot hold every {op} of {source.name}; use {usual.name} or a float"
    )


def _usual_type(source: DType, op: str) -> DType:
    """Sums widen as in NumPy, and from 16-bit floats too. A spread is a float that holds the cells."""
    if op == "count":
        return np.dtype(np.int64)
    if op not in ("sum", "var", "std"):
        return source
    if op == "sum" and not dtypes.is_float(source):
        return np.dtype(np.uint64 if source.kind == "u" else np.int64)
    return np.dtype(np.float32 if source.itemsize <= 2 or source == np.float32 else np.float64)


def as_nodata(value: Any, dtype: DType) -> float | None:
    """The value as the array would hold it. Integers hold no NaN, so they have none to skip."""
    if value is None:
        return None
    if not isinstance(value, numbers.Real | np.bool_):
        raise BadTypeError(f"nodata={value!r} must be a number or None")
    number: Any = value.item() if isinstance(value, np.generic) else value
    if number != number:
        return math.nan if dtypes.is_float(dtype) else None
    if dtypes.is_float(dtype):
        with np.errstate(all="ignore"), suppress(OverflowError):
            held = float(np.array(float(number)).astype(dtype))
            if held == number or math.isfinite(held):
                return held
    elif dtypes.integer_range(dtype)[0] <= number <= dtypes.integer_range(dtype)[1] and number == int(number):
        return int(number)
    raise BadValueError(f"nodata={value!r} must be a value that {dtype.name} can hold")


def sum_mark(dtype: DType) -> float:
    """A mark for missing sums that no sum of narrower cells can be."""
    if dtypes.is_float(dtype):
        return math.nan
    lowest, highest = dtypes.integer_range(dtype)
    return lowest or highest


def is_data(values: NDArray, nodata: float | None) -> NDArray:
    if nodata is None:
        return np.ones_like(values, bool)
    return np.asarray(values == values if nodata != nodata else values != values.dtype.type(nodata))


class Marks(NamedTuple):
    """The special values of a problem, each an array without axes."""

    nodata: NDArray
    empty: NDArray
    """The result of a block without data."""
    below: NDArray
    """What a valid result becomes if it is under the no-data value and rounds to it."""
    above: NDArray
    """The same for one that is over the no-data value, or equal to it."""

    @classmethod
    def of(cls, problem: Pooling) -> "Marks":
        nodata, dtype = np.array(problem.reduction.nodata or 0, problem.src.dtype), problem.dst.dtype
        empty = np.array(problem.reduction.mark or 0, dtype)
        if dtypes.is_float(dtype):
            with np.errstate(all="ignore"):
                below, above = (np.nextafter(empty, np.array(end, dtype)) for end in (-np.inf, np.inf))
        else:
            low, high = dtypes.integer_range(dtype)
            below, above = max(int(empty) - 1, low), min(int(empty) + 1, high)
        return cls(nodata, empty, np.array(below, dtype), np.array(above, dtype))

    def bits(self) -> dict[str, int]:
        """Each as a signed integer."""
        return {name: int(value.view(f"i{value.itemsize}")) for name, value in self._asdict().items()}


def avoids_nodata(problem: Pooling) -> bool:
    """Whether a valid result could round to the no-data value, and so must be moved off it."""
    reduction = problem.reduction
    rounds = reduction.op in ("avg", "median", "var", "std") or problem.dst.dtype != problem.src.dtype
    mark = reduction.mark
    return rounds and reduction.op not in ("sum", "count") and mark is not None and math.isfinite(mark)


def reduced(src: TensorInfo, shape: Sequence[int], dtype: DType) -> TensorInfo:
    """A dense result, its axes in the order that the input's have in memory."""
    return TensorInfo(shape, dtype, src.layout, None, dense_strides(shape, dtype.itemsize, stored_order(src)))


class Statistic(NamedTuple):
    """The options that say what the cells of a block or a sliding window become, as they were passed."""

    op: Any
    nodata: Any = None
    dtype: Any = None
    convention: Any = "torch"
    fill: Any = None
    """What a window without data gives, if that is not ``nodata``."""
    min_count: Any = 1
    ddof: Any = 0

    def least_cells(self) -> int:
        """The valid cells that a window needs for a result. A count needs none, and is never missing."""
        min_count = checks.integer("min_count", self.min_count, 1, MAX_TAPS)
        ddof = checks.integer("ddof", self.ddof, 0, MAX_TAPS - 1)
        op = checks.choice("op", self.op, STATISTICS)
        return 1 if op == "count" else max(min_count, ddof + 1) if op in ("var", "std") else min_count

    def check_fits(self, name: str, sides: Sequence[int]) -> None:
        if self.least_cells() > math.prod(sides):
            raise BadValueError(
                f"min_count={self.min_count} and ddof={self.ddof} need {self.least_cells()} cells, "
                f"but {name}={sides} has {math.prod(sides)}"
            )

    def resolve(
        self, inputs: Sequence[TensorInfo], sides: Sequence[int], fewest: Callable[[], int]
    ) -> tuple[Reduction, DType]:
        """The reduction and the type of its result. ``fewest`` gives the cells of the shortest window."""
        source = inputs[0].dtype
        min_count = self.least_cells()
        dtypes.require("x", source, BLOCK_TYPES)
        nodata = as_nodata(self.nodata, source)
        output = result_type(source, self.op, self.dtype, math.prod(sides))
        fill = 0 if self.op == "count" else as_nodata(self.fill, output)
        if fill is None:
            as_nodata(nodata, output)
        if min_count > 1 and nodata is None and fill is None and len(inputs) == 1:
            if dtypes.is_float(output):
                fill = math.nan
            elif min_count <= fewest():
                min_count = 1
            else:
                raise BadValueError(
                    f"min_count={min_count} leaves results missing at the edges, which {output.name} cannot "
                    "show; pass a float dtype, nodata or a masked array"
                )
        reduction = Reduction(
            "avg" if self.op == "mean" else self.op,
            nodata=nodata,
            fill=fill,
            min_count=min_count,
            ddof=int(self.ddof) if self.op in ("var", "std") else 0,
        )
        return reduction, output

    def epilogue(self) -> Epilogue:
        return Epilogue(Rescale.between(None, None), as_convention(self.convention).ties, "plane")


def _axes(shape: tuple[int, ...], block: tuple[int, ...], edge: Any) -> tuple[Axis, ...]:
    keeps, axes = checks.choice("edge", edge, ("keep", "trim")) == "keep", []
    for size, side in zip(shape, block, strict=True):
        if side > 1 and not size:
            raise BadValueError(
                f"x has shape {shape}; an axis that block_size={block} reduces cannot be empty"
            )
        if side > max(size, 1) and not keeps:
            raise BadValueError(f"block_size={block} with edge='trim' must fit x, which has shape {shape}")
        kernel = min(side, max(size, _UNCUT_SIDE))
        axes.append(
            UNIT
            if side > 1 and size == 1
            else Axis(size, ceil_div(size, side) if keeps else size // side, kernel, kernel)
        )
    if math.prod(axis.kernel for axis in axes) > MAX_TAPS:
        raise BadValueError(f"block_size={block} must cover under 2**31 cells")
    return tuple(axes)


def resolve(
    inputs: tuple[TensorInfo, ...],
    dst: TensorInfo | None,
    block: tuple[int, ...],
    op: Any,
    nodata: Any,
    edge: Any,
    dtype: Any,
    convention: Convention | str,
    fill: Any = None,
    min_count: Any = 1,
    ddof: Any = 0,
) -> Pooling:
    """A second input is a mask, true for the cells to skip."""
    src = inputs[0]
    statistic = Statistic(op, nodata, dtype, convention, fill, min_count, ddof)
    statistic.check_fits("block_size", block)
    axes = _axes(src.shape, block, edge)
    sides = [least(axis.kernel, axis.size) for axis in axes]
    reduction, output = statistic.resolve(
        inputs, sides, lambda: math.prod(axis.kernel - axis.overhang for axis in axes)
    )
    width = min([side for side in block if side > 1], default=1)
    is_short = math.prod(block) <= _MOST_NARROW_CELLS and math.prod(block) // width + width <= _LONGEST_CHAIN
    is_narrow = is_short and np.float64 not in (src.dtype, output)
    return Pooling(
        inputs,
        (match_output("out", dst, reduced(src, [axis.out for axis in axes], output)),),
        axes,
        Placement(False, False, sum(axis.overhang for axis in axes) > 0, blocks=True),
        replace(reduction, narrow_sums=is_narrow),
        statistic.epilogue(),
        options=(block, op, nodata, edge, dtype, convention, fill, min_count, ddof),
    )


def as_image_pooling(
    problem: Pooling, src: TensorInfo, dst: TensorInfo | None, out_quant: Quantization | None
) -> Pooling:
    """The same windows of a quantised tensor, which only the pooling of images knows how to rescale."""
    reduction, rank = problem.reduction, spatial_rank(src.layout)
    spatial = [axis for name, axis in zip(src.layout or "", problem.axes, strict=False) if name not in "NC"]
    is_plain = reduction.is_plain and problem.dst.dtype == src.dtype
    if not is_plain or math.prod(axis.kernel for axis in spatial) != problem.taps or not rank:
        raise BadValueError(
            f"quant={src.quant} goes only with the mean, max or min of a layout's spatial axes, "
            "and not with nodata, min_count or dtype"
        )
    slides = problem.placement.padded
    info = PoolingInfo(
        reduction.op,
        [axis.kernel if slides else min(axis.kernel, axis.size) for axis in spatial],
        1 if slides else None,
        [cells for axis in spatial for cells in (axis.before, axis.after)],
        ceil_mode=bool(problem.placement.ceil_mode),
        count_include_pad=not slides or problem.placement.border is not None,
        border=problem.placement.border,
        out_quant=out_quant,
        convention=Convention(ties=problem.epilogue.ties),
        rank=rank,
    )
    return pooling.resolve(src, dst, info)


def skips(problem: Pooling) -> bool:
    """Whether the data decides how many cells of a block count."""
    return problem.reduction.nodata is not None or len(problem.inputs) > 1
