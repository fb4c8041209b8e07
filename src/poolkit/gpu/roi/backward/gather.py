"""Plans ``gather.cl``."""

from poolkit.core.integers import ceil_div, floor_power_of_two
from poolkit.core.sizes import clamp, least, most, where
from poolkit.gpu.roi.backward.tiles import Task, Tiling
from poolkit.gpu.roi.boxes import choose_lanes
from poolkit.gpu.runtime.step import Step

_STRIP = 8
_TEAMS = 1, 2, 4, 8, 32
#: For each work-item: the weights in local memory, and all the bytes there.
_WEIGHTS = 24
_LOCAL_BYTES = 320
#: A team adds at most so many units in plain float32.
_UNITS_IN_A_ROW = 16
#: A smaller gradient does not repay a launch that clears it.
_CLEARED_ELEMENTS = 1 << 21
#: The cells on a side of a usual box, as far as they make it cross the edges of tiles.
_USUAL_SIDE = 4.5


def _rounded_up(number: int) -> int:
    return floor_power_of_two(2 * number - 1)


class _Gather:
    def __init__(self, task: Task) -> None:
        problem, setting, bins = task.problem, task.setting, task.bins
        self._task = task
        largest_group = min(setting.traits.local_bytes // _LOCAL_BYTES, 128)
        self._work_group = floor_power_of_two(clamp(setting.work_group(), 8, largest_group))
        self._by_position = problem.forward.planes_each > 1
        itemsize = problem.src.dtype.itemsize
        are_adjacent = problem.channels_last and not self._by_position
        self._packet = setting.dense_lanes(itemsize, bins.c) if are_adjacent else 1
        widest = 4 if setting.family.registers >= 48 else 2
        self._lanes = choose_lanes(bins.c, widest, self._packet, itemsize, problem.channels_last)
        #: The rows and columns of bins in a unit, and the units down and across a box that count for a tile.
        self._unit = self._units = 1, 1
        if not self._by_position:
            self._unit = min(bins.h, 4), min(bins.w, 8)
            self._units = bins.d * ceil_div(bins.h, self._unit[0]), ceil_div(bins.w, self._unit[1])

    def _teams(self, tiling: Tiling) -> int:
        return self._work_group // (tiling.height // _STRIP * tiling.width * tiling.block)

    def _tiling_for(self, teams: int) -> Tiling:
        """Channels share the weights, so a tile grows wide and tall only once it has them all."""
        task, size, cells = self._task, self._task.size, self._lanes.cells
        # The narrowest tiles write the planes of a large map in pieces that are too short.
        narrowest = 4 if task.problem.channels_last else where(task.problem.dst.size < 1 << 22, 4, 8)
        team = most(self._work_group // teams, narrowest)
        block = least(_rounded_up(cells), team // narrowest)
        pixels = team // block
        width = clamp(_rounded_up(size.w), 4, least(pixels, most(pixels // 4, 16)))
        strips = least(pixels // width, _rounded_up(ceil_div(size.h, _STRIP)))
        blocks = ceil_div(cells, block) * task.problem.forward.planes_each
        tiling = Tiling(_STRIP * strips, width, block, blocks, 1)
        return task.shared(tiling, task.pile * self._units[0] * self._units[1] // self._teams(tiling))

    def _microseconds(self, tiling: Tiling) -> float:
        """The prices were fitted to rank the tilings of random layers on Hopper."""
        task, size, boxes = self._task, self._task.size, self._task.bins.n
        teams = self._teams(tiling)
        # A unit is visited by every tile that it reaches.
        down = self._units[0] + clamp(size.h - tiling.height, 0, _USUAL_SIDE) / tiling.height
        across = self._units[1] + clamp(size.w - tiling.width, 0, _USUAL_SIDE) / tiling.width
        visit = (0.28 if task.problem.channels_last else 0.057) + 0.003 * self._work_group / teams
        work = boxes * down * across * tiling.blocks * visit
        listing = task.groups(tiling) * (0.39 + 0.0053 * boxes / tiling.shares)
        adding = where(tiling.shares > 1, 4 + tiling.shares * (0.03 + 4e-6 * task.problem.dst.size), 0.0)
        piled = 1.4 * ceil_div(task.pile, tiling.shares) * self._units[0] * self._units[1] / teams
        return (work + listing) / task.setting.traits.compute_units + adding + piled

    def _cheapest(self) -> Tiling:
        """Small tiles with many teams cost time for certain, and save it where boxes pile up."""
        tuned = self._task.setting.knobs.get("teams")
        best, *others = map(self._tiling_for, [floor_power_of_two(tuned)] if tuned else _TEAMS)
        lowest = self._microseconds(best)
        for tiling in others:
            time = self._microseconds(tiling)
            best = Tiling._make(where(time < lowest, new, old) for new, old in zip(tiling, best, strict=True))
            lowest = least(time, lowest)
        return best

    def steps(self) -> list[Step]:
        task, problem, work_group = self._task, self._task.problem, self._work_group
        tiling = self._cheapest()
        teams = self._teams(tiling)
        rows, columns = self._unit
        most_batch = max(work_group // 2, 16)
        fitting = _WEIGHTS * work_group // (rows * tiling.height + columns * tiling.width)
        # Most of a gradient is zeros, which tiles write slowly if each has every so many channels of a pixel.
        is_piecemeal = problem.channels_last and self._by_position and problem.dst.size >= _CLEARED_ELEMENTS
        clears = bool(is_piecemeal and tiling.shares == 1)

        defines = task.defines(tiling)
        self._lanes.define(defines, self._packet, self._packet)
        defines.fixed(STRIP=_STRIP, UNIT_ROWS=rows, UNIT_COLUMNS=columns, WEIGHTS=_WEIGHTS * work_group)
        defines.fixed(PLANES_EACH=problem.forward.planes_each, MOST_BATCH=most_batch)
        defines.divisor(STRIPS=tiling.height // _STRIP)
        defines.passed(TEAM=work_group // teams, TEAMS=teams, IS_CLEARED=int(clears))
        defines.passed(BATCH=least(fitting, _UNITS_IN_A_ROW * teams, most_batch))
        found = task.steps("gather", defines, tiling, work_group)
        return [task.adding(0), *found] if clears else found


def steps(task: Task) -> list[Step]:
    return _Gather(task).steps()
