"""Plans ``pool.cl``."""

import math

from poolkit.core.integers import ceil_div
from poolkit.core.selection import Schedule
from poolkit.gpu.common.planning import PACKET
from poolkit.gpu.common.staging import CHANNEL, SLICE
from poolkit.gpu.pooling.shared.task import Task
from poolkit.gpu.pooling.windows.in_registers import adds_as_tile_passes
from poolkit.gpu.pooling.windows.tile_passes.passes import Passes, Runs
from poolkit.gpu.reducers.choose import SHORT_PLACES
from poolkit.gpu.runtime.step import Step
from poolkit.ops.pooling.geometry import Axis


class Pool(Passes):
    text = "pooling/windows/tile_passes/pool.cl"

    def __init__(self, task: Task, short_places: bool = True) -> None:
        assert task.image
        layer, corner, box, _ = task.image
        short_places &= not (task.follows_size and task.setting.any_size)
        super().__init__(
            task, layer.inputs + layer.outputs, corner, box, adds_as_tile_passes(task), short_places
        )

    def source_side(self, axis: Axis, side: int) -> int:
        return ceil_div(side * axis.size, axis.out) + 1 if axis.uneven else axis.span(side)

    def runs(self, axis: Axis, side: int) -> Runs:
        if not self.is_unrolled(axis):
            return Runs(0, side, axis.kernel)
        windows = self.run_length(side, axis.stride, axis.extent - axis.stride, 1)
        return Runs(windows, ceil_div(side, windows), axis.span(windows))


def _supports(task: Task) -> bool:
    """A border that wraps lies outside the tile."""
    if not task.image or task.layer.placement.border == "wrap" or task.reducer.total_bytes(1) > PACKET:
        return False
    has_few_places = (
        not task.layer.has_indices or math.prod(axis.extent for axis in task.layer.axes) < SHORT_PLACES
    )
    return has_few_places and Pool(task, short_places=False).fits


def _steps(task: Task) -> list[Step]:
    plan = Pool(task)
    tile = plan.choose_tile()
    layer = plan.layer
    if layer.has_indices and not (task.follows_size and task.setting.any_size):
        slices, rows, columns = plan.stages(tile)[0][SLICE:CHANNEL]
        if ((slices - 1) * layer.rows.extent + rows - 1) * layer.columns.extent + columns >= SHORT_PLACES:
            plan = Pool(task, short_places=False)
            tile = plan.choose_tile()
    return plan.steps(tile)


SCHEDULE = Schedule("tile_passes", _supports, lambda task: Pool(task).terms(), _steps)
