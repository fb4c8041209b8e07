"""Plans block reduction: ``pooling/tiled_fold.cl`` and ``pooling/tiled_select.cl``."""

import math

import numpy as np

from poolkit.core import dtypes
from poolkit.core.errors import BadTypeError, BadValueError
from poolkit.core.integers import ceil_div, floor_power_of_two
from poolkit.gpu.common.planning import Defines, Setting
from poolkit.gpu.runtime.step import Step
from poolkit.ops.pooling import blocks
from poolkit.ops.pooling.canonical import Grid, as_grid, blocks_as_windows
from poolkit.ops.pooling.problem import Pooling

#: A work-item passes over its block once for each value in it, so the time grows with the square.
MOST_SELECTED = 4096

_OPS = ("avg", "sum", "max", "min", "mode", "median")
_FILES = ("pooling/block_reducer.cl", "pooling/tiled.cl")
_MOST_FIXED_SIDE = 16
_MOST_HELD = 32
_LOADS_EACH = 16
_TOTAL_BYTES = 24


def as_image(problem: Pooling) -> Pooling | None:
    """The same memory as a batch of images, if their schedules can do the work."""
    return blocks_as_windows(problem) if blocks.is_plain(problem) else None


def step(problem: Pooling, setting: Setting) -> Step:
    if problem.dst.dtype == np.float64:
        raise BadTypeError("dtype=float64 is only for 'cpu' and 'reference'")
    grid, op = as_grid(problem.axes, problem.inputs + problem.outputs), problem.reduction.op
    defines, lanes = Defines(problem), _lanes(problem, grid, setting)
    _arithmetic(defines, problem)
    _geometry(defines, grid, len(problem.inputs))
    is_fixed = all(course.kernel <= _MOST_FIXED_SIDE for course in grid.courses)
    (defines.fixed if is_fixed else defines.passed)(LOADS=problem.taps // lanes)
    defines.fixed(LANES=lanes, CLIPS=problem.placement.ceil_mode)
    name, items = f"block_{op}_{dtypes.short_name(problem.src.dtype)}", problem.dst.size
    if op in ("mode", "median"):
        if problem.taps > MOST_SELECTED:
            raise BadValueError(
                f"block_size covers {problem.taps} cells; on a GPU, op={op!r} takes at most {MOST_SELECTED}"
            )
        defines.fixed(HELD=problem.taps if is_fixed and problem.taps <= _MOST_HELD else 0)
        return defines.step_over(
            f"{name}_select", (*_FILES, "pooling/tiled_select.cl"), items, setting.work_group()
        )
    room = floor_power_of_two(min(setting.work_group(), setting.traits.local_bytes // 2 // _TOTAL_BYTES))
    team = floor_power_of_two(
        setting.knob("team", min(problem.taps // lanes // _LOADS_EACH, setting.family.team), room)
    )
    defines.fixed(TEAM=team, CHANNELS_LAST=grid.channel.size > 1)
    defines.passed(ITEMS=items)
    return defines.step(
        f"{name}_fold", (*_FILES, "pooling/tiled_fold.cl"), ceil_div(items, room // team), room
    )


def _lanes(problem: Pooling, grid: Grid, setting: Setting) -> int:
    """The cells in the widest packet that every row of every block can be read in."""
    size, column = problem.src.dtype.itemsize, grid.column
    if column.steps[0] != size or len(problem.inputs) > 1:
        return 1
    others = [course.steps[0] for course in (*grid.outer, grid.channel)]
    return math.gcd(setting.alignments[0], column.kernel * size, column.size * size, *others) // size


def _arithmetic(defines: Defines, problem: Pooling) -> None:
    source, result, reduction = problem.src.dtype, problem.dst.dtype, problem.reduction
    defines.element(source, "IN_")
    defines.element(result if result.itemsize < 8 else np.dtype(np.uint32))
    signed, unsigned = ("i64", "u64") if source.itemsize == 8 else ("int", "uint")
    is_unsigned, is_short = source.kind in "ub", max(problem.taps, 2) << 8 * source.itemsize <= 2**31
    defines.types |= {"word": unsigned, "key": unsigned if is_unsigned else signed}
    defines.types |= {"sum": "uint", "signed_sum": "int"} if is_short else {"sum": "u64", "signed_sum": "i64"}
    masked = len(problem.inputs) > 1
    defines.fixed(
        **{op.upper(): number for number, op in enumerate(_OPS)},
        OP=_OPS.index(reduction.op),
        OUT_SIZE=result.itemsize,
        BOOLEAN=source.kind == "b",
        MASKED=masked,
        SKIPS_NAN=reduction.skips_nan and not masked,
        SKIPS_VALUE=reduction.nodata is not None and not masked,
        AVOIDS_NODATA=blocks.avoids_nodata(problem),
        TIES_EVEN=problem.epilogue.ties.startswith("even"),
    )
    defines.passed(**{name.upper(): bits for name, bits in blocks.Marks.of(problem).bits().items()})


def _geometry(defines: Defines, grid: Grid, inputs: int) -> None:
    """Each list names a value for every axis. Small blocks and steps are compiled in, and absent axes."""
    courses = grid.courses
    lists = {
        "OUTS": [course.out for course in courses],
        "SIZES": [course.size for course in courses],
        "KERNELS": [course.kernel for course in courses],
        "SRC_STEPS": [course.steps[0] for course in courses],
        "MASK_STEPS": [course.steps[1] * (inputs > 1) for course in courses],
        "DST_STEPS": [course.steps[-1] for course in courses],
    }
    defines.fixed(AXES=len(courses))
    for name, values in lists.items():
        defines.fixed(**{name: "{" + ", ".join(f"{name}_{axis}" for axis in range(len(values))) + "}"})
        most = 1 if name in ("OUTS", "SIZES") else _MOST_FIXED_SIDE
        for axis, value in enumerate(values):
            (defines.fixed if 0 <= value <= most else defines.passed)(**{f"{name}_{axis}": value})
