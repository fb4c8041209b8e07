"""What a schedule of pooling is asked to plan."""

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from poolkit.core.dtypes import short_name
from poolkit.core.errors import BadTypeError
from poolkit.core.integers import floor_power_of_two
from poolkit.core.sizes import gcd, where
from poolkit.core.tensor import ORIGIN, Dims, dense_image, sizes_of
from poolkit.core.window import Window, whole
from poolkit.gpu.common.planning import PACKET, Defines, Setting, has_channels_last
from poolkit.gpu.pooling.shared import axes
from poolkit.gpu.reducers.choose import Arithmetic, Holes, Reducer, choose_reducer
from poolkit.ops.pooling import blocks, canonical
from poolkit.ops.pooling.filters import SHORTEST_CUT
from poolkit.ops.pooling.geometry import Axis, adaptive_axis, sliding_axis
from poolkit.ops.pooling.problem import Pooling
from poolkit.ops.problem import Problem

#: The table of costs. Only an H100 has been measured, and it stands for all devices.
COSTS = "h100"
#: The arrays that schedules read and write. A reducer may have others.
_WALKED = ("SRC", "SKIPPED", "DST", "IDX")
#: The sides of a typical line, image and volume, beyond one window. They are odd, so no row is aligned.
_TYPICAL_SIDES = {1: 601, 2: 101, 3: 15}
#: The input for each compute unit in a typical call.
_TYPICAL_ELEMENTS = 200_000
#: Up to this side, a block that takes a whole axis is compiled in as any other.
_SMALL_BLOCK = 3
#: A kernel for any size has sums with room for windows of up to so many cells, if they follow the size.
_ROOMY_CELLS = 2**15


class Image(NamedTuple):
    """Windows on a batch of lines, images or volumes, with the axes in the order of memory."""

    layer: Pooling
    corner: Dims
    box: Dims
    channels_last: bool


@dataclass
class Task:
    problem: Problem
    operands: tuple[str, ...]
    """The kernel's names for the problem's arrays."""
    name: str
    """How the kernel's name starts."""
    layer: Pooling
    """The windows, and the tensors that they lie on."""
    region: Window
    setting: Setting
    """It has an alignment for each of the layer's tensors."""
    reducer: Reducer
    stated: Pooling = field(init=False)
    """The layer as the kernel is to see it."""
    follows_size: bool = field(init=False)
    """Whether the windows change with the size."""
    image: Image | None = field(init=False)
    """None if only a walk over any axes can do the work."""

    def __post_init__(self) -> None:
        self.stated = axes.for_any_size(self.layer) if self.setting.any_size else self.layer
        self.follows_size = _window_follows_size(self.layer)
        self.image = None
        if not self.layer.placement.blocks:
            layer, corner, box = canonical.as_images(self.stated, self.region)
            self.image = Image(layer, corner, box, has_channels_last(layer.src, layer.dst))
        elif len(self.layer.inputs) == 1 and not (self.layer.failure or self.follows_size):
            windows = canonical.blocks_as_windows(self.stated)
            if windows:
                self.image = Image(windows, ORIGIN, sizes_of(windows.dst), has_channels_last(windows.src))

    @classmethod
    def of(cls, problem: Pooling, region: Window, setting: Setting) -> "Task":
        if problem.dst.dtype == np.float64:
            raise BadTypeError("the result is float64, which a GPU does not give; pass dtype='float32'")
        layer = axes.with_global_windows(problem)
        if problem.placement.blocks:
            has_border = problem.placement.border is not None
            reduction = replace(
                problem.reduction, divides=problem.reduction.op == "avg", counts_padding=has_border
            )
            layer = replace(problem, reduction=reduction)
        operands = _WALKED[: len(problem.inputs)] + _WALKED[2 : 2 + len(problem.outputs)]
        reducer = choose_reducer(arithmetic_of(layer, setting), setting.traits)
        return cls(problem, operands, _name_of(problem), layer, region, setting, reducer)

    @property
    def nbytes(self) -> int:
        """What any schedule must read and write."""
        return sum(tensor.nbytes for tensor in self.layer.inputs + self.layer.outputs)

    def defines(self) -> Defines:
        return Defines(self.problem, self.setting, self.operands)

    def image_defines(self, lanes: int, short_places: bool, any_order: bool) -> Defines:
        """What a kernel for `image` needs of the reducer and of ``images.cl``."""
        assert self.image
        layer = self.image.layer
        defines = self.defines()
        self.reducer.define(defines, lanes, short_places, any_order)
        axes.define_image_axes(defines, layer)
        axes.define_divisor(defines, layer, self.follows_size)
        for name, axis in axes.named_axes(layer).items():
            defines.fixed(**{f"{name}_OVERHANG": 0 if defines.any_size else axis.overhang})
        if layer.has_indices:
            axes.define_numbering(defines, layer.numbering, layer.epilogue.indices, layer.outputs[1])
        return defines

    def at_any_size(self) -> "Task":
        """All of the layer, as it is planned once its size has changed."""
        return replace(self, region=whole(self.layer.dst), setting=replace(self.setting, any_size=True))

    def typical(self) -> "Task":
        """The same layer at a typical size, for its costs alone. It must have an `image`."""
        image = self.at_any_size().image
        assert image
        layer = _typical_layer(image, self.setting)
        setting = replace(self.setting, any_size=True, alignments=(PACKET,) * len(self.setting.alignments))
        return replace(self, layer=layer, region=whole(layer.dst), setting=setting)


def _name_of(problem: Pooling) -> str:
    dtype = short_name(problem.src.dtype)
    if problem.placement.blocks:
        return f"{'window' if problem.placement.padded else 'block'}_{problem.reduction.op}_{dtype}"
    window = ""
    if not problem.placement.adaptive:
        window = f"_{'x'.join(str(axis.kernel) for axis in problem.axes)}s{problem.columns.stride}"
    order = "nhwc" if has_channels_last(problem.src, problem.dst) else "nchw"
    return f"{'arg' * problem.has_indices}{problem.reduction.op}_pool_{dtype}_{order}{window}"


def _window_follows_size(layer: Pooling) -> bool:
    """An adaptive window does, and so does a block that has been cut down to its axis.

    A sliding window that is long enough to be cut is taken so at any size, and then shares their kernels.
    """
    if not layer.placement.blocks:
        return layer.placement.adaptive
    if layer.placement.padded:
        return bool(sum(axis.kernel > SHORTEST_CUT for axis in layer.axes))
    return bool(sum((axis.kernel >= axis.size) & (axis.kernel > _SMALL_BLOCK) for axis in layer.axes))


def arithmetic_of(layer: Pooling, setting: Setting, counts: bool = False) -> Arithmetic:
    """With ``counts``, totals count their own cells even if none are skipped."""
    reduction = layer.reduction
    holes = None
    counts |= reduction.min_count > 1 or reduction.is_spread or reduction.op == "count"
    if counts or blocks.skips(layer):
        holes = Holes(
            blocks.Marks.of(layer), len(layer.inputs) > 1, blocks.avoids_nodata(layer), layer.may_hit_mark
        )
    stated = axes.for_any_size(layer) if setting.any_size else layer
    cells = layer.taps
    divisor = 0
    if reduction.is_rank:
        cells = 2
    elif setting.any_size and _window_follows_size(layer):
        cells = where(cells <= _ROOMY_CELLS, _ROOMY_CELLS, 2**31)
    elif reduction.divides and not stated.divisor_varies:
        divisor = layer.divisor
    return Arithmetic(
        reduction,
        layer.epilogue,
        layer.src.dtype,
        layer.dst.dtype,
        cells,
        indexed=layer.has_indices,
        holes=holes,
        guards_range=layer.placement.blocks,
        divisor=divisor,
        may_overflow=layer.may_overflow,
    )


def _typical_layer(image: Image, setting: Setting) -> Pooling:
    """The same windows over dense tensors of a size that says nothing about the size at hand."""
    layer = image.layer
    typical = [_typical_axis(layer, axis) for axis in layer.axes]
    channels = _kind_of_count(sizes_of(layer.src).c) if image.channels_last else 2
    cells = channels * math.prod(axis.size for axis in typical)
    size = Dims(max(_TYPICAL_ELEMENTS * setting.traits.compute_units // cells, 1), channels, 1, 1, 1)
    layout = "NC" + (layer.src.layout or "").strip("NC")
    src_size = size.with_spatial([axis.size for axis in typical])
    dst_size = size.with_spatial([axis.out for axis in typical])
    return replace(
        layer,
        inputs=(dense_image(src_size, layer.src.dtype, layout, image.channels_last),),
        outputs=tuple(dense_image(dst_size, t.dtype, layout, image.channels_last) for t in layer.outputs),
        axes=tuple(typical),
        placement=layer.placement._replace(ceil_mode=False),
    )


def _typical_axis(layer: Pooling, axis: Axis) -> Axis:
    side = _TYPICAL_SIDES[len(layer.axes)]
    if layer.placement.adaptive:
        return adaptive_axis(side, side if not axis.uneven else 1 if axis.out == 1 else 6)
    pad = (axis.extent - 1) // 2 * layer.placement.padded
    return sliding_axis(
        side + axis.extent // 2 * 2, axis.kernel, axis.stride, axis.dilation, (pad, pad), False
    )


def _kind_of_count(channels: int) -> int:
    """One of a few counts, of about the same size and with the same alignment."""
    return int(
        where(channels <= PACKET, channels, floor_power_of_two(channels) + gcd(channels, PACKET) % PACKET)
    )
