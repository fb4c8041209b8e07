"""Windows that lie side by side in dense rows are blocks, and go to the block engine."""

from dataclasses import replace

from poolkit.core.integers import ceil_div
from poolkit.core.selection import Schedule
from poolkit.cpu.pooling.blocks import fold
from poolkit.cpu.pooling.blocks.walk import Shape
from poolkit.cpu.pooling.shared.layer import Layer, Task
from poolkit.cpu.runtime.job import Plan
from poolkit.ops.pooling.canonical import Grid, is_still

#: A taller window of floats would add in another order than in the other schedules.
_MOST_ROWS = 16


def _channels(task: Task) -> int:
    view = task.view
    return view.channels if view else task.dense_channels


def _fold(task: Task) -> tuple[Grid, Shape, fold.InRegisters] | None:
    problem = task.problem
    if problem.placement.adaptive or problem.may_leave_input or problem.has_indices or problem.dilated:
        return None
    if any(axis.kernel != axis.stride or axis.kernel > _MOST_ROWS for axis in problem.axes):
        return None
    if problem.reduction.divisor or problem.columns.kernel == 1 or not (channels := _channels(task)):
        return None
    layer = Layer.of(task, 1)
    grid = problem.grid(interleaved=channels > 1)
    shape = fold.shape_for(grid, task.tensors, ragged=False)
    if not (shape.width and shape.channels) or (layer.reducer.order_matters and not is_still(problem.slices)):
        return None
    registers = fold.InRegisters.of(fold.Level(layer.reducer, layer.total), grid, shape, task.target)
    return (grid, shape, replace(registers, fills_vectors=True)) if problem.box.w >= registers.lanes else None


def _plan(task: Task) -> Plan:
    parts = _fold(task)
    assert parts
    return replace(fold.plan(task.problem, *parts), cost=task.work())


def _terms(task: Task) -> dict[str, float]:
    """A row's last vector steps back, so it costs a whole one."""
    problem = task.problem
    parts = _fold(task)
    assert parts
    channels = _channels(task)
    lines = problem.dst.size // (problem.columns.out * channels)
    vectors = lines * ceil_div(problem.columns.out, parts[2].lanes) * channels
    loads = vectors * ceil_div(parts[2].lanes * task.lane_bytes, task.target.vector_bytes)
    shuffles = loads * problem.columns.kernel * (channels > 1 or problem.columns.kernel == 3)
    return task.terms(loads=loads * problem.taps, shuffles=shuffles, results=loads, lines=lines)


SCHEDULE = Schedule("side_by_side", lambda task: bool(_fold(task)), _terms, _plan)
