"""Plans ``mean.cl``: the gradient of a mean, in passes over tiles."""

from poolkit.core.integers import ceil_div
from poolkit.core.selection import Schedule
from poolkit.core.sizes import where
from poolkit.core.tensor import ORIGIN, sizes_of
from poolkit.gpu.pooling.shared.axes import covering
from poolkit.gpu.pooling.shared.task import Task
from poolkit.gpu.pooling.windows.tile_passes.passes import Passes, Runs
from poolkit.gpu.runtime.step import Step
from poolkit.ops.pooling.geometry import Axis

#: The cells of a gradient that a work-item takes in a loop.
_LOOPED_CELLS = 31


class Spread(Passes):
    text = "pooling/backward/mean.cl"

    def __init__(self, task: Task) -> None:
        assert task.image
        layer = task.image.layer
        super().__init__(task, (layer.dst, layer.src), ORIGIN, sizes_of(layer.src), False, False)

    def source_side(self, axis: Axis, side: int) -> int:
        return covering(axis, side)

    def runs(self, axis: Axis, side: int) -> Runs:
        reach = covering(axis, 1)
        if not self.is_unrolled(axis):
            return Runs(
                0, ceil_div(side, _LOOPED_CELLS), _LOOPED_CELLS + reach * ceil_div(_LOOPED_CELLS, axis.stride)
            )
        phase = where(side == axis.size, axis.before % axis.stride, axis.stride - 1)
        steps = ceil_div(side + phase, axis.stride)
        length = self.run_length(steps, 1, reach - 1, axis.stride)
        return Runs(length, ceil_div(steps, length), length + reach - 1)


def _steps(task: Task) -> list[Step]:
    plan = Spread(task)
    return plan.steps(plan.choose_tile(), LOOPED_CELLS=_LOOPED_CELLS)


SCHEDULE = Schedule("tile_passes", lambda task: Spread(task).fits, lambda task: Spread(task).terms(), _steps)
