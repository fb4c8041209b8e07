"""The defines that every pooling schedule needs."""

from poolkit.core.dtypes import is_float, short_name
from poolkit.core.tensor import Dims, is_channels_last
from poolkit.gpu.common.planning import PACKET, Defines, Setting, is_small
from poolkit.gpu.pooling import power
from poolkit.ops.pooling.problem import Pooling

_BORDERS = (None, "constant", "replicate", "reflect")


def layer_defines(
    problem: Pooling, corner: Dims, box: Dims, lanes: int, out_lanes: int, teams: bool
) -> Defines:
    """``out_lanes`` is how many adjacent outputs a work-item stores at once."""
    taps = problem.taps
    defines = Defines(problem, is_small(*(axis.size for axis in problem.axes)))
    defines.reducer(problem.reduction.op, problem.epilogue.rescale, problem.epilogue.ties, taps)
    reducer = power.reducer_files(defines, problem) if problem.reduction.power else ("pooling/reducer.cl",)
    defines.files += ["common/rounding.cl", *reducer, "pooling/windows.cl"]
    defines.box(corner, box)
    for name, tensor in zip(("SRC", "DST", "IDX"), problem.inputs + problem.outputs, strict=False):
        defines.tensor(name, tensor)
    defines.axes(problem, follow_size=teams and problem.placement.adaptive)
    defines.divisors(problem)
    halves = not teams and not problem.divisor_varies and taps & taps - 1 == 0
    defines.fixed(
        LANES=lanes,
        INDICES=0,
        ANY_ORDER=teams,
        CLIPS=problem.may_leave_input,
        BORDER=_BORDERS.index(problem.placement.border),
        CHANNELS_LAST=is_channels_last(problem.src),
        DIVIDES=problem.reduction.divides,
        POWER_OF_TWO_SHIFT=taps.bit_length() - 1 if halves else 0,
    )
    (defines.fixed if is_channels_last(problem.src) else defines.passed)(CELLS_ACROSS=box.c // lanes)
    if problem.has_indices:
        defines.numbering(problem.numbering, problem.epilogue.indices, problem.outputs[1])
        defines.fixed(INDEX_BYTES=min(out_lanes * problem.outputs[1].dtype.itemsize, PACKET))
    return defines


def total_bytes(problem: Pooling, lanes: int) -> int:
    """At least the size of a reducer's ``Total``."""
    dtype = problem.src.dtype
    if problem.has_indices or problem.reduction.power:
        return lanes * (12 if problem.has_indices else 8)
    if problem.reduction.is_extreme:
        return max(lanes * max(dtype.itemsize, 2), 8 if dtype.itemsize == 1 and lanes > 1 else 4)
    is_wide = not is_float(dtype) and problem.taps << 8 * dtype.itemsize > 2**31
    return lanes * (8 if is_wide else 4)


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
