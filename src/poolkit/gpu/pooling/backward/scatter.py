"""Plans ``scatter.cl``, for the gradient of a max and for unpooling in both directions."""

import math
from enum import Enum, auto
from typing import NamedTuple

from poolkit.core.integers import ceil_div
from poolkit.core.selection import Schedule, Terms
from poolkit.core.sizes import least, most
from poolkit.core.tensor import ORIGIN, Dims, sizes_of
from poolkit.gpu.common import staging, tiles
from poolkit.gpu.common.planning import PACKET, SECTOR, WAVE, Defines, Setting, even_share, has_channels_last
from poolkit.gpu.common.staging import CHANNEL, COLUMN, PLANE, ROW, PerAxis, with_entry
from poolkit.gpu.pooling.shared import axes
from poolkit.gpu.pooling.shared.task import Task
from poolkit.gpu.runtime.step import Step
from poolkit.ops.pooling.geometry import Axis
from poolkit.ops.pooling.problem import Pooling
from poolkit.ops.problem import Problem
from poolkit.ops.unpooling.problem import Unpooling

#: Finding a run takes as long as so many of its windows.
_RUN_OVERHEAD = 3
#: A kernel for any size takes runs of at most so many windows, since small tiles leave long ones empty.
_ANY_SIZE_RUN = 4
#: A window costs as much as moving so many bytes.
_WINDOW_COST = 10
#: The registers of a window count as so many bytes of a tile's budget.
_WINDOW_BYTES = 8
#: A tile takes so many times as long if its windows do not stay in registers.
_RELOADING = 3
#: So many work-items on one cell double the time.
_CLASHES = 8


class Action(Enum):
    SUM = auto()
    """Each cell takes the sum of its windows' values."""
    PLACE = auto()
    """Each cell takes the value of its last window."""
    FETCH = auto()
    """The last window of each cell takes its value."""
    CHECK = auto()
    """Nothing is written, but IRREGULAR is raised as by the last two."""


class _Runs(NamedTuple):
    cost: float
    neighbours: bool
    axis: int
    length: int
    shape: PerAxis
    work_group: int


def _reach(axis: Axis, any_size: bool = False) -> int:
    """The most windows on one cell: at this size, or as far as the layer tells."""
    if any_size and not axis.uneven:
        return axes.covering(axis, 1)
    return 1 if axis.out == 1 else least(axes.covering(axis, 1), axis.out)


class Scatter:
    def __init__(
        self,
        problem: Problem,
        windows: Pooling | Unpooling,
        action: Action,
        corner: Dims,
        box: Dims,
        setting: Setting,
    ) -> None:
        """The problem has values and their indices, and one output. The box is of cells."""
        stated = axes.for_any_size(windows) if isinstance(windows, Pooling) else windows
        self._problem = problem
        self._windows = stated if setting.any_size else windows
        self._action = action
        self._setting = setting
        #: The windows that a work-item has registers for.
        self._longest = max(setting.family.registers // 6, 1)
        self._axes = axes.tile_axes(self._windows)
        self._itemsize = problem.src.dtype.itemsize
        self._index_size = problem.inputs[1].dtype.itemsize
        tensors = problem.inputs + problem.outputs
        turn = -1 if action is Action.FETCH else 1
        self._operands = ("VALUES", "IDX", "CELLS")[::turn]
        channels_last = has_channels_last(*tensors[::-turn])
        self._region = tiles.Region(tensors, corner, box, len(windows.axes), channels_last, setting)
        self._values, self._indices, self._cells = self._region.operands[::turn]

        terms = math.prod(_reach(axis, setting.any_size) for axis in self._windows.axes)
        self._budgets = tiles.local_budgets(setting)
        if setting.any_size:
            self._budgets = [self._budgets[-1 if len(windows.axes) == 3 else 0]]
        # If even a small tile has too many windows for registers, they are loaded again for the second round.
        # A tile that no search has fitted is as wide as its halo, and takes whole sectors of its pixels.
        small_tile = 2 * self._region.channel_unit
        if setting.any_size:
            small_tile = 2 ** len(windows.axes) * (SECTOR // self._itemsize if channels_last else 1)
        is_kept = small_tile * terms * _WINDOW_BYTES <= self._budgets[-1]
        self._window_bytes = _WINDOW_BYTES * is_kept
        overlap = bool(terms > 1)
        self._sums = action is Action.SUM and overlap
        # The limbs round a sum, so they are the same whether the kernel is fitted or not.
        self._limb_bits = most(31 - math.prod(_reach(axis, True) for axis in stated.axes).bit_length(), 2)
        # A float32 term keeps all its bits, and a narrower one nine or more to spare.
        limbs = int(ceil_div(24 if self._itemsize == 4 else 20, self._limb_bits)) if self._sums else 0
        self._word_layers = limbs + (overlap and action is not Action.CHECK)
        self._holds_cells = action in (Action.SUM, Action.PLACE) and not self._sums
        #: The local memory, in sizes of the tile.
        self._layers = self._word_layers * 4 // self._itemsize + self._holds_cells

    def _covering(self, tile: PerAxis) -> PerAxis:
        sides = (least(axes.covering(axis, tile[number]), axis.out) for number, axis in self._axes.items())
        return tile[PLANE], *sides, tile[CHANNEL]

    def _price(self, tile: PerAxis) -> tiles.Price:
        cells = self._cells.staged(tile, False)
        covering = self._covering(tile)
        loads = sum(operand.staged(covering, True).cost for operand in (self._values, self._indices))
        room = most(cells.nbytes * max(self._layers, 1), self._window_bytes * math.prod(covering))
        return tiles.Price(room, cells.cost + loads + _WINDOW_COST * math.prod(covering))

    def _spacing(self) -> tuple[int, int]:
        """The cells for each window, and the bytes of a tile's budget for each cell."""
        apart = math.prod(axis.stride for axis in self._windows.axes)
        return apart, most(self._itemsize * max(self._layers, 1), ceil_div(self._window_bytes, apart))

    def _tile(self) -> PerAxis:
        if not self._setting.any_size:
            return self._region.search_tile(self._price, self._budgets)
        apart, cell_bytes = self._spacing()
        halos = (
            0,
            *(0 if axis.uneven else most(axis.extent - axis.stride, 0) for axis in self._axes.values()),
            0,
        )
        # A halo that takes no room still takes time, and without a share the tile would be all channels.
        demand = tiles.Demand(cell_bytes, halos, self._window_bytes / (apart * cell_bytes) or 0.5)
        return self._region.estimate_tile(self._price, demand, self._budgets[0])

    def _best_runs(self, covering: PerAxis) -> _Runs:
        if not self._setting.any_size:
            return min(self._runs(covering, axis, way) for axis in self._region.live for way in (False, True))
        # A full tile should give each work-item one run. Adaptive windows are mostly few.
        work_group = self._setting.work_group(2 * self._setting.family.work_group)
        is_uneven = any(axis.uneven for axis in self._windows.axes)
        windows = 1 if is_uneven else self._budgets[0] // math.prod(self._spacing())
        length = self._setting.knob("rows", min(ceil_div(windows, work_group), _ANY_SIZE_RUN), self._longest)
        axis = ROW if len(self._windows.axes) > 1 else COLUMN
        shape = with_entry(covering, axis, ceil_div(covering[axis], length))
        return _Runs(0, axis != self._region.live[0], axis, length, shape, work_group)

    def _runs(self, covering: PerAxis, axis: int, neighbours: bool) -> _Runs:
        """One way to share out the windows, if possible with one run for each work-item."""
        setting = self._setting
        extent = covering[axis]
        across = math.prod(covering) // extent
        usual_group = setting.family.work_group
        largest_group = 4 * usual_group
        longest = setting.knob("rows", self._longest, 16)
        in_usual, in_largest = (ceil_div(extent, max(n // across, 1)) for n in (usual_group, largest_group))
        length = even_share(extent, min(max(min(in_usual, longest * 3 // 4), in_largest), longest))
        shape = with_entry(covering, axis, ceil_div(extent, length))
        waves = ceil_div(math.prod(shape), WAVE)
        is_one_round = waves * WAVE <= largest_group + usual_group
        work_group = setting.work_group(
            max(waves * WAVE, usual_group) if is_one_round else largest_group // 2
        )

        cost = waves * (length + _RUN_OVERHEAD) * (_RELOADING if math.prod(shape) > work_group else 1)
        # Work-items wait for others that add to the same cell, and for loads that lie apart.
        clashes = min(_reach(self._axes[COLUMN]), WAVE / covering[CHANNEL]) if self._sums else 0
        if neighbours and axis in self._axes:
            clashes /= min(length, _reach(self._axes[axis]))
        in_step = math.prod(shape[axis + (neighbours and length > 1) :])
        delay = 1 + clashes / _CLASHES + min((self._itemsize + self._index_size) / 2 / in_step, 2)
        return _Runs(cost * delay, neighbours, axis, length, shape, work_group)

    def step(self, name: str, fill: int = 0) -> Step:
        windows = self._windows
        tile = self._tile()
        covering = self._covering(tile)
        cells = self._cells.staged(tile, False)
        runs = self._best_runs(covering)

        defines = Defines(self._problem, self._setting, self._operands)
        axes.define_image_axes(defines, windows)
        space = windows.epilogue.indices if isinstance(windows, Pooling) else windows.space
        axes.define_numbering(defines, windows.numbering, space, self._problem.inputs[1])
        self._region.define(defines, tile)
        self._values.define(defines, "VALUES")
        self._indices.define(defines, "IDX")
        self._cells.define(defines, "CELLS", cells)
        staging.define_extents(defines, "WINDOWS", covering, self._region.live)
        staging.define_shape(defines, "RUNS", runs.shape, self._region.live)
        defines.fixed(RUN=runs.length, RUN_AXIS=runs.axis, NEIGHBOURS=runs.neighbours)
        defines.sized(ONE_RUN=math.prod(runs.shape) <= runs.work_group, CAPACITY=cells.nbytes)
        defines.sized(LIMB_BITS=self._limb_bits)
        defines.fixed(WORD_LAYERS=self._word_layers, HOLDS_CELLS=self._holds_cells)
        defines.fixed(CHECKS=isinstance(windows, Unpooling), FETCHES=self._action is Action.FETCH)
        (defines.passed if fill else defines.fixed)(FILL=fill)
        files = (
            "pooling/backward/scatter.cl",
            f"pooling/backward/scatter_{'sum' if self._sums else 'last'}.cl",
        )
        local_bytes = (
            self._budgets[0] * bool(self._layers) if defines.any_size else int(cells.nbytes * self._layers)
        )
        return defines.step(name, files, self._region.groups(tile), runs.work_group, local_bytes)


def sees_every_index(problem: Unpooling) -> bool:
    """A window that lies wholly outside the output is not visited."""
    return not any(axis.has_empty_window() for axis in problem.axes)


def _terms(task: Task) -> Terms:
    layer = task.layer
    overlap = any(map(axes.overlaps, layer.axes))
    pixel_bytes = layer.src.dtype.itemsize * (sizes_of(layer.src).c if has_channels_last(layer.src) else 1)
    # Wide pixels leave a tile few cells for its halo.
    halo = sum(max(axis.extent - axis.stride, 0) for axis in layer.axes) * min(pixel_bytes / PACKET, 2)
    terms = {
        "bytes": task.nbytes,
        "summed_cells": overlap * layer.src.size,
        "windows": layer.dst.size,
        "summed_windows": overlap * layer.dst.size,
        "repeated_windows": halo * layer.dst.size,
    }
    return tiles.weighted(terms, task.setting)


def _steps(task: Task) -> list[Step]:
    scatter = Scatter(task.problem, task.layer, Action.SUM, ORIGIN, sizes_of(task.layer.src), task.setting)
    return [scatter.step(f"{task.name}_scatter")]


SCHEDULE = Schedule("scatter", lambda task: True, _terms, _steps)
