"""Plans ``pyramid.cl``. The input is read once, and each launch hands its totals on to the next."""

import math
from dataclasses import replace

from poolkit.core.errors import BadValueError
from poolkit.core.integers import ceil_div, round_up
from poolkit.core.sizes import least
from poolkit.core.tensor import dense_strides
from poolkit.core.window import Window, whole
from poolkit.gpu.common.planning import PACKET, Planner, Setting
from poolkit.gpu.pooling.shared.task import Task, arithmetic_of
from poolkit.gpu.pooling.shared.walk import Walk
from poolkit.gpu.reducers.choose import choose_reducer
from poolkit.gpu.runtime.step import Step
from poolkit.ops.pooling import canonical
from poolkit.ops.pooling.geometry import Axis
from poolkit.ops.pooling.problem import MAX_TAPS
from poolkit.ops.pooling.pyramid import Pyramid

#: The kernel's names for the levels of one launch.
_LEVELS = ("FINEST", "MIDDLE", "COARSEST")
#: A work-item unrolls its loads of up to so many cells.
_UNROLLED_CELLS = 64


def _task(problem: Pyramid, setting: Setting) -> Task:
    first = replace(problem.first, inputs=problem.inputs, outputs=problem.outputs[:1])
    if (cells := problem.level(problem.levels - 1).taps) > MAX_TAPS:
        raise BadValueError(f"levels={problem.levels} gives blocks of {cells} cells; a GPU takes under 2**31")
    task = Task.of(
        first, whole(first.dst), replace(setting, alignments=setting.alignments[: len(first.inputs) + 1])
    )
    arithmetic = arithmetic_of(task.layer, setting, counts=True)
    most_cells = least(first.taps**problem.levels, MAX_TAPS)
    return replace(
        task,
        problem=problem,
        operands=(*task.operands, *(f"LEVEL{level}" for level in range(1, problem.levels))),
        name=f"{task.name}_pyramid",
        reducer=choose_reducer(replace(arithmetic, most_cells=most_cells, divisor=0), setting.traits),
    )


def _steps(problem: Pyramid, region: Window, setting: Setting) -> list[Step]:
    task = _task(problem, setting)
    inputs = len(problem.inputs)
    walk = Walk.over(task, canonical.as_grid(task.layer.axes, problem.inputs + problem.outputs))
    cells = task.layer.taps
    is_unrolled = not task.follows_size and cells <= _UNROLLED_CELLS
    deepest = sum(cells**depth <= _UNROLLED_CELLS for depth in (1, 2, 3)) if is_unrolled else 1
    total_bytes = task.reducer.total_bytes(1)
    sizes = [course.size for course in walk.courses]
    read = [course.steps[:inputs] for course in walk.courses]
    read_at = write_at = 0
    launches = []
    for first in range(0, problem.levels, deepest):
        depth = min(deepest, problem.levels - first)
        sides = [course.kernel**depth for course in walk.courses]
        outs = [*map(ceil_div, sizes, sides)]
        written = dense_strides(outs, total_bytes, range(len(outs)))
        courses = [
            canonical.Course(Axis(size, out, side, side), (*steps, step), 0, out)
            for size, out, side, steps, step in zip(sizes, outs, sides, read, written, strict=True)
        ]
        own = replace(walk, courses=courses)
        defines = own.defines(1, fixed_window=not task.follows_size)
        has_packets = is_unrolled and not (first or setting.any_size) and own.across == own.reduced[-1]
        defines.fixed(
            DEPTH=depth, IS_UNROLLED=is_unrolled, PACKET_CELLS=own.aligned_cells() if has_packets else 1
        )
        defines.fixed(
            CLIPS=setting.any_size or any(size % side for size, side in zip(sizes, sides, strict=True))
        )
        defines.fixed(READS_TOTALS=first > 0, WRITES_TOTALS=first + depth < problem.levels)
        defines.offsets(READ_AT=read_at, WRITE_AT=write_at)
        with defines.compiled_in(not task.follows_size):
            defines.sized(
                BLOCK_CELLS=cells, **{f"AXIS{a}_SIDE": c.kernel for a, c in enumerate(walk.courses)}
            )
        for number, name in enumerate(_LEVELS):
            level = first + min(number, depth - 1)
            defines.fixed(**{f"TO_{name}": f"ARRAY({task.operands[inputs + level]})"})
            defines.offsets(
                **{f"AXIS{a}_{name}": c.steps[inputs + level] for a, c in enumerate(walk.courses)}
            )
        launches.append((defines, own.items(1)))
        sizes = outs
        read = [(step,) * inputs for step in written]
        read_at = write_at
        write_at += round_up(math.prod(outs) * total_bytes, PACKET)

    steps = []
    for defines, items in launches:
        defines.reaches(read_at)
        step = defines.step_over(task.name, ("pooling/blocks/pyramid.cl",), items, setting.work_group())
        steps.append(replace(step, workspace=read_at))
    return steps


PLANNER = Planner(_steps)
