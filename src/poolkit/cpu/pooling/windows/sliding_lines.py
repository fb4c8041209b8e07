"""Long windows one cell apart, on lines or large planes, go to the running totals of sliding statistics."""

from poolkit.core.selection import Schedule
from poolkit.cpu.pooling.filters import running_plan, tiles
from poolkit.cpu.pooling.shared.layer import Task
from poolkit.cpu.reducers.choose import reducer_for
from poolkit.cpu.runtime.job import Plan
from poolkit.ops.pooling.canonical import is_still
from poolkit.ops.pooling.filters import Filter

#: The other schedules load every cell of a shorter window as quickly.
_SHORTEST = 8
_SHORTEST_ON_PLANES = 15
#: A plane with room for fewer windows along a side is mostly edge.
_FEWEST_WINDOWS = 8


def _supports(task: Task) -> bool:
    problem = task.problem
    reduction = problem.reduction
    line = problem.columns
    if problem.placement.adaptive or problem.has_indices or problem.dilated or line.stride > 1:
        return False
    if reduction.power or reduction.divisor or problem.src.quant or line.kernel < _SHORTEST:
        return False
    if is_still(problem.rows):
        return is_still(problem.slices) and line.size > line.kernel and bool(task.dense_channels)
    sides = problem.rows, line
    if not is_still(problem.slices) or any(a.stride > 1 or a.kernel < _SHORTEST_ON_PLANES for a in sides):
        return False
    return all(a.size >= _FEWEST_WINDOWS * a.kernel for a in sides) and bool(task.dense_channels)


def _plan(task: Task) -> Plan:
    problem = task.problem
    pads_with_zeros = problem.reduction.op == "avg" and problem.reduction.counts_padding
    border = problem.placement.border or ("constant" if pads_with_zeros else None)
    placement = problem.placement._replace(border=border, blocks=True)
    grid = problem.grid(interleaved=task.dense_channels > 1)
    sliding = Filter(
        problem.inputs, problem.outputs, problem.axes, placement, problem.reduction, problem.epilogue
    )
    return running_plan.plan(tiles.Task(sliding, task.target, grid.courses))


def _terms(task: Task) -> dict[str, float]:
    problem = task.problem
    lines = problem.dst.size // (problem.columns.out * task.dense_channels)
    cells = problem.src.size + lines * problem.columns.kernel
    is_widened = reducer_for(problem, task.target).types(problem.taps).size > task.lane_bytes
    return task.terms(
        lines=lines,
        planar_cells=problem.src.size * (not is_still(problem.rows)),
        states=problem.src.size * task.lane_bytes,
        cells=cells,
        widened_cells=cells * is_widened,
    )


SCHEDULE = Schedule("sliding_lines", _supports, _terms, _plan)
