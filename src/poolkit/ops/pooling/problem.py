"""Pooling as the back ends see it, and the validation that leads there."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from poolkit.core import checks, dtypes
from poolkit.core.errors import BadValueError
from poolkit.core.quantization import Rescale
from poolkit.core.tensor import (
    TensorInfo,
    dense_like,
    ordered_like,
    require_image,
    side_names,
    sides_of,
    sizes_of,
)
from poolkit.ops.backward import Backward
from poolkit.ops.pooling.clamping import stored_bounds
from poolkit.ops.pooling.geometry import Axis, Windowed, adaptive_axis, axis_padding, sliding_axis
from poolkit.ops.pooling.indices import INDEX_TYPES, Numbering, index_dtype
from poolkit.ops.pooling.info import PoolingInfo, in_rank
from poolkit.ops.pooling.reduction import Epilogue, Power, Reduction
from poolkit.ops.problem import Problem, match_output, output_quantization

FEATURE_TYPES = (*dtypes.FLOATS, *dtypes.QUANTISED)
POOLING_TYPES = (*FEATURE_TYPES, "uint16", "int16", "int32", "bool")
MAX_TAPS = 2**31 - 1
#: Kernels keep an argmax as a 31-bit offset from the first row of its window.
MAX_INDEXED_CELLS = 2**30


class Placement(NamedTuple):
    """What holds for a layer's windows whatever the image size, and so can be compiled in."""

    adaptive: bool
    padded: bool
    ceil_mode: bool
    border: str | None = None
    """What the padding holds: one of `BORDERS`, where the constant is real zero. With None, a max skips it.
    Cells of a ceil-mode window past the padding are always skipped."""
    blocks: bool = False
    """Whether windows lie side by side, with an axis for each of the tensor's, whatever its rank.
    A second input is then a mask, true for the cells to skip."""


@dataclass(frozen=True)
class Pooling(Problem, Windowed):
    """The outputs are the pooled values and, if asked for, their indices."""

    axes: tuple[Axis, ...]
    placement: Placement
    reduction: Reduction
    epilogue: Epilogue
    part_of: "Pooling | None" = field(default=None, kw_only=True, repr=False)
    """The problem that this is a tile of, if any. The CPU then adds floats in that one's order."""

    operator = "pool2d"

    @property
    def images(self) -> int:  # type: ignore[override]
        return 0 if self.placement.blocks else 1

    @property
    def config_id(self) -> str:
        layout = self.src.layout if self.placement.blocks else None
        spatial = [axis for name, axis in zip(layout or "", self.axes, strict=False) if name not in "NC"]
        is_image = spatial and math.prod(axis.kernel for axis in spatial) == self.taps
        return self.over_images(spatial).config_id if is_image else super().config_id

    def over_images(self, spatial: Sequence[Axis]) -> "Pooling":
        """Blocks that reduce no axes but those of their tensors' layout, as windows of images."""
        sides = [min(axis.kernel, axis.size) for axis in spatial]
        return replace(
            self,
            axes=tuple(
                Axis(axis.size, axis.out, side, side) for axis, side in zip(spatial, sides, strict=True)
            ),
            placement=self.placement._replace(blocks=False),
            reduction=replace(self.reduction, divides=self.reduction.op == "avg"),
        )

    @property
    def border(self) -> tuple[int, ...]:
        return tuple(reach for axis in self.axes for reach in (axis.before, axis.overhang))

    @property
    def settings(self) -> str:
        return f"{'arg' * self.has_indices}{self.reduction.name}_{self.geometry}"

    @property
    def may_overflow(self) -> bool:
        """Whether an exact sum can lie outside the range of the result's type."""
        is_widest = self.src.dtype.name in ("int64", "uint64") and not dtypes.is_float(self.dst.dtype)
        return self.reduction.op == "sum" and is_widest

    @property
    def may_hit_mark(self) -> bool:
        """Whether a sum of valid cells can equal the mark of a block without any, and so look like one."""
        mark = self.reduction.mark
        if self.reduction.op != "sum" or mark is None or math.isnan(mark) or len(self.inputs) > 1:
            return False
        if dtypes.is_float(self.src.dtype) or dtypes.is_float(self.dst.dtype):
            return True
        if self.src.dtype.kind in "ub" and mark == self.reduction.nodata == 0:
            return False
        return self.may_overflow or abs(mark) < 2**63

    @property
    def failure(self) -> str:
        causes = []
        if self.may_overflow:
            causes.append(f"does not fit {self.dst.dtype.name}; pass a float dtype to have it rounded")
        if self.may_hit_mark:
            causes.append(
                f"equals nodata={self.reduction.mark}, and would read as a hole; pass x as a masked array, "
                "or as floats with NaN for its holes"
            )
        return f"a sum of valid cells {'. Or it '.join(causes)}" if causes else ""

    @property
    def has_indices(self) -> bool:
        return len(self.outputs) > 1

    @property
    def uneven(self) -> bool:
        return any(axis.uneven for axis in self.axes)

    @property
    def dilated(self) -> bool:
        return any(axis.dilation > 1 for axis in self.axes)

    @property
    def is_global(self) -> bool:
        return all(axis.out == 1 and axis.kernel == axis.size for axis in self.axes) and not any(self.border)

    @property
    def may_leave_input(self) -> bool:
        return self.placement.padded or self.placement.ceil_mode

    @property
    def divisor(self) -> int:
        """What the sum of a whole window is divided by."""
        return self.reduction.divisor or self.taps

    @property
    def divisor_varies(self) -> bool:
        """Whether some window has another divisor than `divisor`."""
        clipped = self.placement.ceil_mode or (self.placement.padded and not self.reduction.counts_padding)
        return self.reduction.divides and not self.reduction.divisor and (clipped or self.uneven)

    def counted(self, axis: Axis) -> tuple[int, int]:
        """The half-open range of cells that count towards a divisor."""
        return (-axis.before, axis.size + axis.after) if self.reduction.counts_padding else (0, axis.size)

    @property
    def numbering(self) -> Numbering:
        return Numbering.of(self.epilogue.indices, self.src.layout, sizes_of(self.src), self.taps)


@dataclass(frozen=True)
class PoolingBackward(Backward):
    """Of a mean, or of a max, which also takes its indices. Only a max may be dilated."""

    forward: Pooling

    operator = "pool2d_backward"


@dataclass(frozen=True)
class PowerBackward(Backward):
    """Of Lp pooling, whose output and input it also takes.

    A cell's share of a window is ``(x / y) ** (p - 1)``, which stays in range whatever their size.
    """

    forward: Pooling

    operator = "power_backward"

    def __post_init__(self) -> None:
        layer = self.forward
        if layer.dilated or layer.uneven or layer.reduction.divides or self.power.is_infinite:
            raise BadValueError(
                "Lp pooling has a backward pass only for plain windows and a finite norm_type"
            )

    @property
    def power(self) -> Power:
        assert self.forward.reduction.power
        return self.forward.reduction.power


def resolve(
    src: TensorInfo, dst: TensorInfo | None, info: PoolingInfo, indices: TensorInfo | None = None
) -> Pooling:
    require_image("x", src, None)
    info = in_rank(info, len(sides_of(src)))
    power = Power(info.norm_type or 2.0) if info.op in ("l2", "lp") else None
    dtypes.require("x", src.dtype, dtypes.FLOATS if power else POOLING_TYPES)
    axes = tuple(_axis(info, number, size) for number, size in enumerate(sides_of(src)))
    if math.prod(kernel := tuple(axis.kernel for axis in axes)) > MAX_TAPS:
        raise BadValueError(f"kernel_size={kernel} must cover under 2**31 cells")
    pooled = sizes_of(src).with_spatial([axis.out for axis in axes])
    quant, rules = output_quantization(src, dst, info.out_quant), info.convention
    outputs = [match_output("out", dst, ordered_like(src, pooled, src.dtype, quant))]
    if info.return_indices:
        index_type = index_dtype(rules.indices)
        if indices is not None:
            dtypes.require("indices", checks.instance("indices", indices, TensorInfo).dtype, INDEX_TYPES)
            index_type = indices.dtype
        outputs.append(match_output("indices", indices, ordered_like(src, pooled, index_type)))
    elif indices is not None:
        raise BadValueError("indices is described, but info has return_indices=False")
    slides = info.kernel_size is not None
    divides = info.op == "avg" or (power is not None and rules.l2 == "mean")
    problem = Pooling(
        (src,),
        tuple(outputs),
        axes,
        Placement(not slides, any(info.padding), slides and info.ceil_mode, _border(info, axes)),
        Reduction("lp" if power else info.op, divides, info.count_include_pad, power=power),
        Epilogue(
            Rescale.between(src.quant, quant),
            rules.ties,
            rules.indices,
            stored_bounds(info.clamp, outputs[0]),
        ),
        options=info,
    )
    if info.return_indices:
        _check_index_range(problem)
    return problem


def with_narrow_indices(problem: Pooling) -> Pooling:
    indices = dense_like(problem.outputs[1], np.min_scalar_type(problem.taps - 1))
    return replace(
        problem, outputs=(problem.dst, indices), epilogue=replace(problem.epilogue, indices="window")
    )


def with_divisor(problem: Pooling, divisor: Any) -> Pooling:
    """A mean of floats that divides every window's sum by the same number."""
    dtypes.require("x", problem.src.dtype, dtypes.FLOATS)
    number = checks.integer("divisor_override", divisor, -MAX_TAPS, MAX_TAPS)
    if not number:
        raise BadValueError("divisor_override=0 must not be zero")
    return replace(problem, reduction=replace(problem.reduction, divisor=number))


def _border(info: PoolingInfo, axes: tuple[Axis, ...]) -> str | None:
    """None wherever that gives the same result, since it is the quickest."""
    if not any(info.padding) or (info.op, info.border) == ("avg", "constant"):
        return None
    mirrors_own_cells = not info.ceil_mode and all(2 * max(a.before, a.after) < a.kernel for a in axes)
    repeats = info.border == "replicate" or (info.border in ("reflect", "symmetric") and mirrors_own_cells)
    return None if repeats and info.op != "avg" and max(info.dilation) == 1 else info.border


def _axis(info: PoolingInfo, axis: int, size: int) -> Axis:
    if info.kernel_size is None or info.stride is None:
        assert info.output_size is not None
        return adaptive_axis(size, info.output_size[axis] or size)
    kernel, stride, dilation = info.kernel_size[axis], info.stride[axis], info.dilation[axis]
    extent = (kernel - 1) * dilation + 1
    described = f"kernel_size={info.kernel_size}"
    if max(info.dilation) > 1:
        described += f" with dilation={info.dilation}"
    if extent > 2 * checks.MAX_PARAMETER:
        raise BadValueError(f"{described} must span at most 2**25 cells")
    pads = axis_padding(info.padding, axis, size, extent, stride)
    ceil_mode = info.ceil_mode and not isinstance(info.padding, str)
    result = sliding_axis(size, kernel, stride, dilation, pads, ceil_mode)
    side = side_names(len(info.dilation))[axis]
    if result.out < 1:
        raise BadValueError(
            f"{described} does not fit the padded input {side} of {size + sum(pads)}; "
            "shrink the window or add padding"
        )
    if result.has_empty_window():
        raise BadValueError(
            f"padding={info.padding!r} leaves a window of {described} without an input cell along the "
            f"{side} of {size}; every window must cover one"
        )
    return result


def _check_index_range(problem: Pooling) -> None:
    (first, *inner), (outermost, *names) = problem.axes, side_names(len(problem.axes))
    across = math.prod(max(axis.size, axis.extent) for axis in inner)
    if first.extent * across > MAX_INDEXED_CELLS:
        raise BadValueError(
            f"return_indices=True needs the window's {outermost} ({first.extent}) times the input's "
            f"{' and '.join(names)} ({across}) to be at most 2**30"
        )
    if problem.uneven and problem.epilogue.indices == "window":
        raise BadValueError(
            f"indices='window' needs windows of one size; output_size={sides_of(problem.dst)} "
            f"does not divide the input's {sides_of(problem.src)}"
        )
    if problem.outputs[1].dtype.itemsize == 4 and problem.numbering.count > 2**32:
        raise BadValueError(
            f"indices up to {problem.numbering.count - 1} do not fit uint32; use indices='plane' or 'tensor'"
        )
