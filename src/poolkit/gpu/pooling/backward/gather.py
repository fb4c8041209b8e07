"""Plans ``gather.cl``, for the gradients of means, maxima, Lp norms and generalised means."""

import math
from collections.abc import Sequence
from dataclasses import replace

from poolkit.core.dtypes import short_name
from poolkit.core.integers import ceil_div
from poolkit.core.selection import Schedule, Terms
from poolkit.core.sizes import gcd
from poolkit.core.tensor import sizes_of
from poolkit.core.window import Window
from poolkit.gpu.common.planning import PACKET, Defines, Planner, Setting, has_channels_last
from poolkit.gpu.pooling.shared import axes
from poolkit.gpu.pooling.shared.task import Task
from poolkit.gpu.reducers.choose import NOTE_PLACES, define_power
from poolkit.gpu.runtime.step import Step
from poolkit.ops.pooling.canonical import is_still, is_whole
from poolkit.ops.pooling.gem import NOTES, GemBackward
from poolkit.ops.pooling.geometry import Axis
from poolkit.ops.pooling.info import PoolingInfo
from poolkit.ops.pooling.problem import Pooling, PowerBackward, resolve
from poolkit.ops.problem import Problem

#: The loop over the windows of a cell is unrolled up to so many: for a max, and for the others.
_MOST_UNROLLED = 27
_MOST_UNROLLED_SHARES = 4
#: A sum of more terms than this is compensated.
_SHORT_SUM = 9


class Gather:
    def __init__(self, layer: Pooling, setting: Setting) -> None:
        self._layer = layer
        self._setting = setting
        self._channels_last = has_channels_last(layer.src, layer.dst)
        self._pixel = sizes_of(layer.src).c if self._channels_last else 1
        self._lanes = setting.dense_lanes(layer.src.dtype.itemsize, PACKET)
        self._sharing = int(gcd(self._lanes, self._pixel))

    def _takes_all(self, axis: Axis) -> bool:
        if self._layer.placement.adaptive and axis.uneven:
            return bool(axis.out == 1)
        return not self._setting.any_size and bool(is_whole(axis))

    @property
    def reaches(self) -> list[int]:
        """The most windows on a cell along each of the three axes; 0 if that follows the size."""
        is_adaptive = self._layer.placement.adaptive
        return [
            1 if is_still(axis) or self._takes_all(axis) else 0 if is_adaptive else axes.covering(axis, 1)
            for axis in axes.named_axes(self._layer).values()
        ]

    def terms(self) -> Terms:
        layer = self._layer
        searched = [axis for axis in layer.axes if not (is_still(axis) or self._takes_all(axis))]
        visits = math.prod(
            axes.covering(axis, 1) if layer.has_indices else axis.kernel / axis.stride for axis in searched
        )
        cells = layer.src.size / self._sharing
        return {
            "bytes": layer.src.nbytes + layer.dst.nbytes,
            "cells": cells,
            "searches": cells * len(searched),
            "uneven_searches": cells * len(searched) * layer.placement.adaptive,
            "visits": cells * visits,
            "terms": layer.src.size * visits,
        }

    def defines(self, problem: Problem, operands: Sequence[str]) -> Defines:
        layer = self._layer
        defines = Defines(problem, self._setting, operands)
        axes.define_image_axes(defines, layer)
        axes.define_divisor(defines, layer, layer.placement.adaptive)
        with defines.compiled_in(not self._channels_last):
            defines.divisor(PIXEL=self._pixel)
        defines.fixed(LANES=self._lanes, SHARING=self._sharing, INDICES=0)
        defines.offsets(ELEMENTS=layer.src.size)
        if layer.placement.adaptive:
            defines.fixed(IS_LONG=any(axis.uneven and not self._takes_all(axis) for axis in layer.axes))
        else:
            defines.fixed(IS_LONG=math.prod(axes.covering(axis, 1) for axis in layer.axes) > _SHORT_SUM)
        unrolls = layer.has_indices or 0 < math.prod(self.reaches) <= _MOST_UNROLLED_SHARES
        for (name, axis), reach in zip(axes.named_axes(layer).items(), self.reaches, strict=True):
            defines.fixed(**{f"{name}_ALL": self._takes_all(axis), f"{name}_EACH": bool(is_still(axis))})
            defines.fixed(**{f"{name}_REACH": reach * unrolls})
        if layer.has_indices:
            axes.define_numbering(defines, layer.numbering, layer.epilogue.indices, layer.outputs[1])
        return defines

    def steps(self, defines: Defines, name: str) -> list[Step]:
        files = ("reducers/powers.cl", "pooling/backward/covering.cl", "pooling/backward/gather.cl")
        items = ceil_div(self._layer.src.size, self._lanes)
        return [defines.step_over(f"{name}_gather", files, items, self._setting.work_group())]


def _supports(task: Task) -> bool:
    """The indices of a max must be taps that are no wider than an element."""
    layer = task.layer
    if not layer.has_indices:
        return True
    has_taps = (
        layer.epilogue.indices == "window" and layer.outputs[1].dtype.itemsize <= layer.src.dtype.itemsize
    )
    if not has_taps or layer.dilated or layer.placement.adaptive:
        return False
    return math.prod(axes.covering(axis, 1) for axis in layer.axes) <= _MOST_UNROLLED


def _steps(task: Task) -> list[Step]:
    gather = Gather(task.layer, task.setting)
    return gather.steps(gather.defines(task.problem, task.operands), task.name)


def _lp_steps(problem: PowerBackward, region: Window, setting: Setting) -> list[Step]:
    gather = Gather(replace(problem.forward, inputs=problem.outputs, outputs=problem.inputs[:1]), setting)
    defines = gather.defines(problem, ("SRC", "NORMS", "CELLS", "DST"))
    define_power(defines, problem.power)
    return gather.steps(defines, f"lp_pool_{short_name(problem.src.dtype)}_backward")


def _gem_steps(problem: GemBackward, region: Window, setting: Setting) -> list[Step]:
    """A plane is one line to it, which spares it the coordinates of each cell."""
    cells = problem.forward.cells
    layer = resolve(problem.dst, None, PoolingInfo("avg"))
    gather = Gather(replace(layer, axes=(Axis(cells, 1, cells, cells, uneven=True),)), setting)
    defines = gather.defines(problem, ("SRC", "NOTES", "CELLS", "DST"))
    defines.fixed(NOTES=len(NOTES), **NOTE_PLACES)
    defines.passed(FLOOR=problem.forward.floor)
    return gather.steps(defines, f"gem_{short_name(problem.src.dtype)}_backward")


SCHEDULE = Schedule(
    "gather", _supports, lambda task: Gather(axes.for_any_size(task.layer), task.setting).terms(), _steps
)
LP_PLANNER = Planner(_lp_steps)
GEM_PLANNER = Planner(_gem_steps)
