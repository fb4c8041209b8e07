"""Plans ``pooling/scatter.cl``, for a max's gradient and for unpooling in both directions."""

import math
from enum import Enum, auto
from typing import NamedTuple

from poolkit.core.integers import ceil_div
from poolkit.core.tensor import Dims
from poolkit.gpu.common import tiles
from poolkit.gpu.common.planning import WAVE, Defines, Setting
from poolkit.gpu.common.tiles import CHANNEL, COLUMN, PLANE, PerAxis, Price, Region, with_entry
from poolkit.gpu.pooling import layer
from poolkit.gpu.runtime.step import Step
from poolkit.ops.pooling.geometry import Axis
from poolkit.ops.pooling.problem import Pooling
from poolkit.ops.problem import Problem
from poolkit.ops.unpooling.problem import Unpooling

_RUN_OVERHEAD = 3  # Finding a run takes as long as so many of its windows.
_WINDOW_COST = 10  # As bytes that could be moved in the time of one.
_WINDOW_BYTES = 8  # The registers of a window count as so much of a tile's budget.
_RELOADING = 3  # How many times as long a tile takes if its windows do not stay in registers.
_CLASHES = 8  # So many work-items on one cell double the time.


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


def _reach(axis: Axis) -> int:
    return min(layer.covering(axis, 1), axis.out)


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
        self._problem, self._windows, self._action, self._setting = problem, windows, action, setting
        self._region = Region(problem.inputs + problem.outputs, corner, box, setting.alignments)
        first, self._indices, last = self._region.operands
        self._values, self._cells = (last, first) if action is Action.FETCH else (first, last)
        self._axes = layer.tile_axes(windows)
        self._itemsize, terms = problem.src.dtype.itemsize, math.prod(map(_reach, windows.axes))
        self._index_size, self._budgets = problem.inputs[1].dtype.itemsize, tiles.local_budgets(setting)
        # If even a small tile has too many windows for registers, they are loaded again for the second round.
        is_kept = 2 * terms * self._region.channel_unit * _WINDOW_BYTES <= self._budgets[-1]
        self._window_bytes = _WINDOW_BYTES if is_kept else 0
        self._sums = action is Action.SUM and terms > 1
        self._limb_bits = max(31 - terms.bit_length(), 2)
        # A float32 term keeps all its bits, and a narrower one nine or more to spare.
        limbs = ceil_div(24 if self._itemsize == 4 else 20, self._limb_bits) if self._sums else 0
        self._word_layers = limbs + (terms > 1 and action is not Action.CHECK)
        self._holds_cells = action in (Action.SUM, Action.PLACE) and not self._sums
        #: The local memory, in sizes of the tile.
        self._layers = self._word_layers * 4 // self._itemsize + self._holds_cells

    def _covering(self, tile: PerAxis) -> PerAxis:
        sides = (min(layer.covering(axis, tile[number]), axis.out) for number, axis in self._axes.items())
        return tile[PLANE], *sides, tile[CHANNEL]

    def _price(self, tile: PerAxis) -> Price:
        cells, covering = self._cells.staged(tile, False), self._covering(tile)
        loads = sum(operand.staged(covering, True).cost for operand in (self._values, self._indices))
        room = max(
            tiles.capacity(cells.nbytes) * max(self._layers, 1), self._window_bytes * math.prod(covering)
        )
        return Price(room, cells.cost + loads + _WINDOW_COST * math.prod(covering))

    def _runs(self, covering: PerAxis, axis: int, neighbours: bool) -> _Runs:
        """One way to share out the windows, if possible with one run for each work-item."""
        setting, extent, usual_group = self._setting, covering[axis], self._setting.family.work_group
        across, largest_group = math.prod(covering) // extent, 4 * usual_group
        longest = setting.knob("rows", max(setting.family.registers // 6, 1), 16)
        in_usual, in_largest = (ceil_div(extent, max(n // across, 1)) for n in (usual_group, largest_group))
        length = tiles.even_share(extent, min(max(min(in_usual, longest * 3 // 4), in_largest), longest))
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
        windows, least = self._windows, self._price((1, 1, 1, 1, self._region.channel_unit)).local_bytes
        budgets = [max(budget, least) for budget in self._budgets]
        tile = self._region.choose_tile(self._price, budgets, self._setting)
        assert tile
        covering, cells = self._covering(tile), self._cells.staged(tile, False)
        runs = min(self._runs(covering, axis, way) for axis in range(len(tile)) for way in (False, True))

        defines = Defines(self._problem)
        defines.axes(windows, follow_size=isinstance(windows, Pooling) and not windows.has_fixed_window)
        space = windows.epilogue.indices if isinstance(windows, Pooling) else windows.space
        defines.numbering(windows.numbering, space, self._problem.inputs[1])
        defines.files.append("pooling/windows.cl")
        groups = self._region.define(defines, tile)
        self._values.define(defines, "VALUES")
        self._indices.define(defines, "IDX")
        self._cells.define(defines, "CELLS", cells)
        tiles.define_extents(defines, "WINDOWS", covering)
        tiles.define_shape(defines, "RUNS", runs.shape, defines.sized)
        defines.fixed(RUN=runs.length, RUN_AXIS=runs.axis, NEIGHBOURS=runs.neighbours)
        defines.fixed(ONE_RUN=math.prod(runs.shape) <= runs.work_group, CAPACITY=tiles.capacity(cells.nbytes))
        defines.fixed(WORD_LAYERS=self._word_layers, HOLDS_CELLS=self._holds_cells, LIMB_BITS=self._limb_bits)
        defines.fixed(CHECKS=isinstance(windows, Unpooling), FETCHES=self._action is Action.FETCH)
        (defines.passed if fill else defines.fixed)(FILL=fill)
        rounds = "pooling/scatter_sum.cl" if self._sums else "pooling/scatter_last.cl"
        local_bytes = tiles.capacity(cells.nbytes) * self._layers
        return defines.step(name, ("pooling/scatter.cl", rounds), groups, runs.work_group, local_bytes)


def sees_every_index(problem: Unpooling) -> bool:
    """A window that lies wholly outside the output is not visited."""
    return not any(axis.has_empty_window() for axis in problem.axes)
