"""Plans ``in_registers.cl`` for small planes, which a group takes whole through local memory."""

from poolkit.core.integers import ceil_div
from poolkit.core.selection import Schedule, Terms
from poolkit.core.tensor import sizes_of, strides_of
from poolkit.gpu.common import tiles
from poolkit.gpu.common.planning import WAVE, even_share
from poolkit.gpu.common.staging import Staged
from poolkit.gpu.pooling.shared.task import Task
from poolkit.gpu.pooling.windows import in_registers
from poolkit.gpu.runtime.step import Step

_LONGEST_SIDE = 64
#: An idle work-item with a block of so many windows would hold many registers.
_LARGE_BLOCK = 32


class _Planes:
    def __init__(self, task: Task) -> None:
        assert task.image
        layer, corner, self._box, _ = task.image
        self._task = task
        self._sides = sizes_of(layer.src).spatial
        self._region = tiles.Region(
            (layer.src, layer.dst), corner, self._box, len(layer.axes), False, task.setting
        )
        self._blocks = in_registers.Blocks(task)
        # Neighbouring work-items on neighbouring cells never clash in a bank; only wide windows repay more.
        width = even_share(self._box.w, 1 if layer.columns.extent <= 3 else 3)
        self._block = self._blocks.in_packets(staged=True) or self._blocks.tallest(width, staged=True)
        budget = tiles.local_budget(task.setting, max(task.setting.family.tile_kib, 8))
        self.fitting = self._region.fitting_planes(
            lambda n: sum(box.nbytes for box in self.staged(n)), budget
        )

    def staged(self, planes: int) -> tuple[Staged, Staged]:
        source, target = self._region.operands
        return source.staged((planes, *self._sides, 1), True), target.staged(
            (planes, *self._box.spatial, 1), False
        )

    def terms(self) -> Terms:
        return self._blocks.terms(self._block)

    def steps(self) -> list[Step]:
        setting = self._task.setting
        each = self._blocks.in_plane(self._block)
        work_group = setting.work_group()
        if self._block.rows * self._block.columns >= _LARGE_BLOCK:
            work_group = setting.work_group(min(work_group, max(self.fitting * each // WAVE, 1) * WAVE))
        # Whole rounds of the group's work-items leave few of them idle.
        choices = range(ceil_div(self.fitting, 2), self.fitting + 1)
        planes = max(choices, key=lambda n: n / ceil_div(n * each, work_group))

        tile = (planes, *self._box.spatial, 1)
        read, written = self.staged(planes)
        defines = self._blocks.defines(self._block, staged=True)
        self._region.define(defines, tile)
        for name, operand, box in zip(("SRC", "DST"), self._region.operands, (read, written), strict=True):
            operand.define(defines, name, box)
        defines.fixed(TARGET_AT=read.nbytes)
        name = f"{self._task.name}_whole_plane"
        groups = self._region.groups(tile)
        return [defines.step(name, in_registers.FILES, groups, work_group, read.nbytes + written.nbytes)]


def _supports(task: Task) -> bool:
    if task.setting.any_size or not task.image or task.image.channels_last or not in_registers.supports(task):
        return False
    layer = task.image.layer
    is_dense = all(strides_of(tensor).w == tensor.dtype.itemsize for tensor in (layer.src, layer.dst))
    if layer.has_indices or not is_dense or max(axis.size for axis in layer.axes) > _LONGEST_SIDE:
        return False
    planes = _Planes(task)
    return planes.fitting > 0 and all(box.piece_bytes == 16 for box in planes.staged(1))


SCHEDULE = Schedule(
    "whole_plane",
    _supports,
    lambda task: tiles.weighted(_Planes(task).terms(), task.setting),
    lambda task: _Planes(task).steps(),
)
