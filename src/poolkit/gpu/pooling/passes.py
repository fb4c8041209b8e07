"""Pooling, and the gradient of a mean, in passes over tiles.

A tile that is small beside its windows is mostly halo. The passes are then split between two launches, each
with a halo along fewer axes, and the totals between them go through the workspace.
"""

import math
from dataclasses import replace

from poolkit.core.tensor import ORIGIN, Dims, TensorInfo, dense_image, is_channels_last, sizes_of, strides_of
from poolkit.gpu.common.planning import PACKET, Setting, named_axes, packet_lanes
from poolkit.gpu.common.tiles import BANK_CLASH, CHANNEL, COLUMN, SLICE, Region
from poolkit.gpu.pooling import layer
from poolkit.gpu.pooling.stages import LOOPED_CELLS, Pool, Spread, Stages, Totals
from poolkit.gpu.runtime.step import Step
from poolkit.ops.pooling.problem import Pooling, PoolingBackward

_HEAVY_COST = 3  # Tiles that cost so many times their tensors' bytes may be worth splitting.
_SPLIT_LOSS = 1.45  # A halo comes from the cache, and the workspace from memory.
_BUSY_LANES = 16


class Passes:
    def __init__(
        self, kind: type[Stages], windows: Pooling, tensors: tuple[TensorInfo, ...], setting: Setting
    ) -> None:
        """The tensors are the source and then the results."""
        self._kind, self._windows, self._tensors, self._setting = kind, windows, tensors, setting
        self._axes, self._size = layer.tile_axes(windows), sizes_of(tensors[-1])
        self._order = [number for number, axis in self._axes.items() if not layer.is_unit(axis)] or [COLUMN]
        if not windows.has_fixed_window:
            # A loop costs much for each window, so the longest ones meet the most cells.
            self._order.sort(key=lambda number: self._axes[number].kernel, reverse=kind is Pool)
        self._split, self._whole = min(self._options().items(), key=lambda option: self._cost(option[1]))

    def _options(self) -> dict[int, list[Stages]]:
        """The launches for each split that is worth a look."""
        forced = self._setting.knob("split", -1, len(self._order) - 1, -1)
        first = self._launches(max(forced, 0), ORIGIN, self._size)
        is_heavy = self._cost(first) > _HEAVY_COST * sum(tensor.nbytes for tensor in self._tensors)
        others = (
            range(1, len(self._order)) if forced < 0 and is_heavy and self._windows.has_fixed_window else ()
        )
        return {max(forced, 0): first} | {
            split: self._launches(split, ORIGIN, self._size) for split in others
        }

    @property
    def fits(self) -> bool:
        return self._fit(self._whole)

    @property
    def has_busy_lanes(self) -> bool:
        """Whether a first pass that loops has enough lines, in different banks, and whole pixels in them."""
        launch, number = self._whole[0], self._order[0]
        axis, (source, first, *_) = self._axes[number], launch.extents
        if launch.runs(axis, first[number]).length:
            return True
        is_aligned = not axis.uneven and axis.stride * self._windows.src.dtype.itemsize % BANK_CLASH == 0
        clashes = is_aligned and number == COLUMN and source[CHANNEL] == 1
        return (
            math.prod(first) >= _BUSY_LANES and not clashes and source[CHANNEL] == launch.region.box[CHANNEL]
        )

    def steps(self, corner: Dims, box: Dims, name: str) -> list[Step]:
        """Empty if they do not fit. No sum's order depends on the tiles, so a region has its own."""
        launches = self._whole if box == self._size else self._launches(self._split, corner, box)
        if not self._fit(launches):
            return []
        workspace = launches[1].region.operands[0].tensor.nbytes if self._split else 0
        windows, lanes, steps = self._windows, launches[0].totals.lanes, []
        for launch in launches:
            defines = layer.window_defines(windows, lanes, follow_size=not windows.has_fixed_window)
            defines.reaches(workspace)
            defines.fixed(READS_TOTALS=launch is not launches[0], WRITES_TOTALS=launch is not launches[-1])
            defines.fixed(ANY_ORDER=len(self._order) > 1, SHORT_PLACES=not self._split)
            defines.fixed(DIVIDES=windows.reduction.divides and self._kind is Pool, LOOPED_CELLS=LOOPED_CELLS)
            for label, axis in named_axes(windows):
                is_looped = not launch.runs(axis, 1).length
                defines.fixed(**{f"{label}_OVERHANG": 0 if is_looped else axis.overhang})
            steps.append(replace(launch.step(defines, name), workspace=workspace))
        return steps

    def _totals(self, split: int, corner: Dims, box: Dims) -> Totals:
        setting, windows, itemsize = self._setting, self._windows, self._tensors[0].dtype.itemsize
        aligned = (setting.alignment(i, t, "c", corner.c, box.c) for i, t in enumerate(self._tensors[:2]))
        has_dense_pixels = all(strides_of(t).c == t.dtype.itemsize for t in self._tensors)
        lanes = min(packet_lanes(setting, itemsize, 8), *aligned) if has_dense_pixels else 1
        # A long line of wide totals would not fit in registers.
        room = PACKET if max(axis.extent for axis in windows.axes) <= 8 else PACKET // 2
        while lanes > 1 and layer.total_bytes(windows, lanes, short_places=not split) > room:
            lanes //= 2
        nbytes = layer.total_bytes(windows, lanes, short_places=not split)
        keeps_cells = windows.reduction.is_extreme and not windows.has_indices
        return Totals(lanes, nbytes, lanes * itemsize if keeps_cells else nbytes)

    def _launches(self, split: int, corner: Dims, box: Dims) -> list[Stages]:
        """``split`` is the number of passes that get a launch of their own, before the others."""
        totals, (source, *results) = self._totals(split, corner, box), self._tensors
        first_alignment, *alignments = self._setting.alignments

        def launch(order: list[int], region: Region) -> Stages:
            return self._kind(self._windows, order, region, totals, self._setting)

        if not split:
            return [launch(self._order, Region(self._tensors, corner, box, self._setting.alignments))]
        early, late = self._order[:split], self._order[split:]

        def mixed(done: Dims, waiting: Dims) -> Dims:
            """The axes of the second launch still have the source's cells."""
            sides = enumerate(zip(done.spatial, waiting.spatial, strict=True), SLICE)
            return done.with_spatial([pair[number in late] for number, pair in sides])

        dtype, last = f"u{totals.kept_bytes // totals.lanes}", is_channels_last(source) or totals.lanes > 1
        between = dense_image(mixed(self._size, sizes_of(source)), dtype, "NCDHW", last)
        before = Region(
            (source, between), mixed(corner, ORIGIN), mixed(box, sizes_of(source)), (first_alignment, PACKET)
        )
        return [
            launch(early, before),
            launch(late, Region((between, *results), corner, box, (PACKET, *alignments))),
        ]

    def _fit(self, launches: list[Stages]) -> bool:
        """Whether there are tiles, and an argmax can number their cells."""
        windows, is_split = self._windows, len(launches) > 1
        if not all(launch.tile for launch in launches):
            return False
        slices, rows, columns = (
            sizes_of(windows.src).spatial if is_split else launches[0].extents[0][SLICE:CHANNEL]
        )
        places = ((slices - 1) * windows.rows.extent + rows - 1) * windows.columns.extent + columns
        is_short = not is_split and windows.src.dtype.itemsize < 4
        return not windows.has_indices or places < (layer.SHORT_PLACES if is_short else 2**30)

    def _cost(self, launches: list[Stages]) -> float:
        loss = _SPLIT_LOSS if len(launches) > 1 else 1
        return loss * sum(launch.cost for launch in launches) if self._fit(launches) else math.inf


def pooling(problem: Pooling, setting: Setting) -> Passes:
    return Passes(Pool, problem, problem.inputs + problem.outputs, setting)


def spreading_steps(problem: PoolingBackward, name: str, setting: Setting) -> list[Step]:
    """Empty if they do not fit, or if each cell just takes the value of its line or plane."""
    forward = problem.forward
    if all(layer.takes_all(axis) or layer.is_unit(axis) for axis in forward.axes):
        return []
    passes = Passes(Spread, forward, (problem.src, problem.dst), setting)
    return passes.steps(ORIGIN, sizes_of(problem.dst), name)
