"""The defines that say where windows lie, for ``axes.cl`` and ``images.cl``."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from poolkit.core.integers import ceil_div
from poolkit.core.sizes import most
from poolkit.core.tensor import TensorInfo
from poolkit.gpu.common.planning import Defines, inverse_of
from poolkit.gpu.common.staging import SLICE
from poolkit.ops.pooling.geometry import Axis, Windowed, adaptive_axis
from poolkit.ops.pooling.indices import Numbering
from poolkit.ops.pooling.info import PoolingInfo
from poolkit.ops.pooling.problem import Placement, Pooling

#: What the kernel texts call the depth, the height and the width.
AXIS_NAMES = ("SLICE", "ROW", "COLUMN")
_BORDERS = (None, "constant", "replicate", "reflect", "symmetric", "wrap")
_SMALL_WINDOW = 16


def tile_axes(problem: Windowed) -> dict[int, Axis]:
    """By their numbers in a tile."""
    return dict(enumerate((problem.slices, problem.rows, problem.columns), SLICE))


def named_axes(problem: Windowed) -> dict[str, Axis]:
    return dict(zip(AXIS_NAMES, tile_axes(problem).values(), strict=True))


def overlaps(axis: Axis) -> bool:
    return bool(axis.extent > axis.stride)


def covering(axis: Axis, cells: int) -> int:
    """The most windows that reach so many neighbouring cells."""
    if axis.uneven:
        return ceil_div(cells * axis.out, axis.size) + 1
    return ceil_div(cells + axis.extent - 1, axis.stride)


def with_global_windows(problem: Pooling) -> Pooling:
    """A large window that is all of its input is planned as an adaptive one, whose costs follow the size."""
    if (
        problem.placement.adaptive
        or problem.placement.blocks
        or problem.taps <= _SMALL_WINDOW
        or not problem.is_global
    ):
        return problem
    axes = tuple(adaptive_axis(axis.size, 1) for axis in problem.axes)
    return replace(
        problem,
        axes=axes,
        placement=Placement(True, False, False),
        options=PoolingInfo("avg", rank=len(axes)),
    )


def for_any_size(problem: Pooling) -> Pooling:
    """The same work, stated in the way that holds for all sizes of its layer.

    The formula of uneven windows gives the even ones too, and the last block of an axis may be cut short.
    """
    if problem.placement.adaptive:
        axes = (
            Axis(axis.size, axis.out, 1, 1) if wanted is None else replace(axis, uneven=True)
            for axis, wanted in zip(problem.axes, problem.options.output_size, strict=True)
        )
        return replace(problem, axes=tuple(axes))
    if problem.placement.blocks and not problem.placement.padded:
        return replace(problem, placement=problem.placement._replace(ceil_mode=True))
    return problem


def _prefixed(prefix: str, values: Mapping[str, int]) -> dict[str, int]:
    return {f"{prefix}_{name}": value for name, value in values.items()}


def define_axis(defines: Defines, prefix: str, axis: Axis, counts_padding: bool, fixed_window: bool) -> None:
    window = {"KERNEL": axis.kernel, "KERNEL_INVERSE": inverse_of(axis.kernel), "STRIDE": axis.stride}
    start = {"BEFORE": axis.before, "COUNT_FROM": -axis.before * counts_padding}
    # The padding of "same" follows the size, and so is a traced number. A padding that was given is plain.
    is_given = type(axis.before) is int and (fixed_window or not axis.before)
    (defines.fixed if fixed_window else defines.sized)(**_prefixed(prefix, window))
    (defines.fixed if is_given else defines.sized)(**_prefixed(prefix, start))
    defines.fixed(**_prefixed(prefix, {"DILATION": axis.dilation, "UNEVEN": axis.uneven}))
    defines.sized(**_prefixed(prefix, {"COUNT_TO": axis.size + axis.after * counts_padding}))
    defines.divisor(**_prefixed(prefix, {"SIZE": axis.size, "OUT": axis.out}))


def define_edges(defines: Defines, problem: Windowed, axes: Sequence[Axis]) -> None:
    """What holds for all the axes."""
    defines.files.append("pooling/shared/axes.cl")
    largest = most(0, *((axis.size + 1) * (axis.out + 1) for axis in axes if axis.uneven))
    is_wide = defines.types["offset"] == "i64" or largest >= 2**31
    defines.types["product"] = "u64" if is_wide else "uint"
    if isinstance(problem, Pooling):
        defines.fixed(BORDER=_BORDERS.index(problem.placement.border), CLIPS=bool(problem.may_leave_input))
    else:
        defines.fixed(BORDER=0)


def define_image_axes(defines: Defines, problem: Windowed) -> None:
    """For ``images.cl``. An axis that the tensors lack costs nothing."""
    is_adaptive = isinstance(problem, Pooling) and problem.placement.adaptive
    counts_padding = isinstance(problem, Pooling) and problem.reduction.counts_padding
    absent = len(AXIS_NAMES) - len(problem.axes)
    for number, (name, axis) in enumerate(named_axes(problem).items()):
        with defines.compiled_in(number < absent):
            define_axis(defines, name, axis, counts_padding, not is_adaptive)
    define_edges(defines, problem, problem.axes)
    defines.fixed(RANK=len(problem.axes))
    defines.files.append("pooling/shared/images.cl")


def define_divisor(defines: Defines, problem: Pooling, follows_size: bool) -> None:
    varies = bool(problem.divisor_varies)
    defines.fixed(DIVISOR_VARIES=varies)
    (defines.sized if follows_size else defines.fixed)(DIVISOR=0 if varies else problem.divisor)


def define_numbering(defines: Defines, numbering: Numbering, space: str, indices: TensorInfo) -> None:
    defines.fixed(INDICES=indices.dtype.itemsize, WINDOW_INDICES=space == "window")
    with defines.compiled_in(space not in ("item", "tensor")):
        defines.offsets(INDEX_ITEM=numbering.item, INDEX_CHANNEL=numbering.channel)
        defines.sized(INDEX_PIXEL=numbering.pixel)
