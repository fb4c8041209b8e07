"""The defines that every pooling schedule needs."""

from poolkit.core.dtypes import is_float, short_name
from poolkit.core.integers import ceil_div
from poolkit.core.tensor import Dims, is_channels_last
from poolkit.gpu.common.planning import PACKET, Defines, Setting, is_small
from poolkit.gpu.common.tiles import SLICE
from poolkit.gpu.pooling import power
from poolkit.ops.pooling.geometry import Axis, Windowed
from poolkit.ops.pooling.problem import Pooling

#: Under so many places, an argmax of narrow elements takes one word.
SHORT_PLACES = 2**15 - 1
_BORDERS = (None, "constant", "replicate", "reflect")


def has_fixed_sizes(problem: Windowed) -> bool:
    """Whether to compile the sizes in. Two sizes of volume would seldom share a kernel anyway."""
    return is_small(*(axis.size for axis in problem.axes)) or not is_unit(problem.slices)


def window_defines(problem: Pooling, lanes: int, follow_size: bool = False) -> Defines:
    """For the reducer and ``windows.cl``. Windows that ``follow_size`` are compiled in only with it."""
    taps, defines = problem.taps, Defines(problem)
    defines.reducer(problem.reduction.op, problem.epilogue.rescale, problem.epilogue.ties, taps)
    reducer = power.reducer_files(defines, problem) if problem.reduction.power else ("pooling/reducer.cl",)
    defines.files += ["common/rounding.cl", *reducer, "pooling/windows.cl"]
    defines.axes(problem, follow_size)
    defines.divisors(problem)
    halves = not follow_size and not problem.divisor_varies and taps & taps - 1 == 0
    defines.fixed(
        LANES=lanes,
        INDICES=0,
        CLIPS=problem.may_leave_input,
        BORDER=_BORDERS.index(problem.placement.border),
        DIVIDES=problem.reduction.divides,
        POWER_OF_TWO_SHIFT=taps.bit_length() - 1 if halves else 0,
    )
    if problem.has_indices:
        defines.numbering(problem.numbering, problem.epilogue.indices, problem.outputs[1])
    return defines


def layer_defines(
    problem: Pooling, corner: Dims, box: Dims, lanes: int, out_lanes: int, teams: bool
) -> Defines:
    """For a kernel that addresses its tensors itself, and stores ``out_lanes`` adjacent outputs at once."""
    defines = window_defines(problem, lanes, follow_size=teams and problem.placement.adaptive)
    defines.box(corner, box)
    for name, tensor in zip(("SRC", "DST", "IDX"), problem.inputs + problem.outputs, strict=False):
        defines.tensor(name, tensor)
    defines.fixed(ANY_ORDER=teams, CHANNELS_LAST=is_channels_last(problem.src))
    (defines.fixed if is_channels_last(problem.src) else defines.passed)(CELLS_ACROSS=box.c // lanes)
    if problem.has_indices:
        defines.fixed(INDEX_BYTES=min(out_lanes * problem.outputs[1].dtype.itemsize, PACKET))
    return defines


def total_bytes(problem: Pooling, lanes: int, short_places: bool = False) -> int:
    """The size of a reducer's ``Total``, or for integer means at least that."""
    dtype = problem.src.dtype
    if problem.has_indices or problem.reduction.power:
        return lanes * (4 if problem.has_indices and short_places and dtype.itemsize < 4 else 8)
    if problem.reduction.is_extreme:
        return max(lanes * max(dtype.itemsize, 2), 8 if dtype.itemsize == 1 and lanes > 1 else 4)
    is_wide = not is_float(dtype) and problem.taps << 8 * dtype.itemsize > 2**31
    return lanes * (8 if is_wide else 4)


def tile_axes(problem: Windowed) -> dict[int, Axis]:
    """By their numbers in a tile."""
    return dict(enumerate((problem.slices, problem.rows, problem.columns), SLICE))


def is_unit(axis: Axis) -> bool:
    """Whether each cell is a window of its own."""
    return (axis.kernel, axis.stride, axis.uneven) == (1, 1, False)


def takes_all(axis: Axis) -> bool:
    """Whether the one window is all of the axis."""
    return (axis.out, axis.kernel, axis.dilation, axis.before) == (1, axis.size, 1, 0)


def covering(axis: Axis, cells: int) -> int:
    """The most windows that reach so many neighbouring cells."""
    if axis.uneven:
        return ceil_div(cells * axis.out, axis.size) + 1
    return ceil_div(cells + axis.extent - 1, axis.stride)


def output_alignment(problem: Pooling, setting: Setting, along: str, *elements: int) -> int:
    """The most adjacent outputs that can be stored at once. Their indices may take several packets."""
    lanes = setting.alignment(1, problem.dst, along, *elements)
    if problem.has_indices:
        indices = problem.outputs[1]
        aligned = setting.alignment(2, indices, along, *elements)
        lanes = min(lanes, 4 if aligned * indices.dtype.itemsize == PACKET else aligned)
    return lanes


def channel_lanes(problem: Pooling, setting: Setting, corner: Dims, box: Dims) -> int:
    source = setting.alignment(0, problem.src, "c", corner.c, box.c)
    return min(source, output_alignment(problem, setting, "c", corner.c, box.c))


def kernel_name(problem: Pooling, schedule: str) -> str:
    kernel = "x".join(str(axis.kernel) for axis in problem.axes)
    window = "" if problem.placement.adaptive else f"_{kernel}s{problem.columns.stride}"
    order = "nhwc" if is_channels_last(problem.src) else "nchw"
    op = "arg" * problem.has_indices + problem.reduction.op
    return f"{op}_pool_{short_name(problem.src.dtype)}_{order}{window}_{schedule}"
