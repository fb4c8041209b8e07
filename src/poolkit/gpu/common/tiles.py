"""Plans ``common/tiles.cl``: how a region is cut into tiles.

A kernel for any size gets its tile from a formula. One that is fitted to its size gets it from a search.
"""

import math
from bisect import bisect_right
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

from poolkit.core.integers import ceil_div
from poolkit.core.selection import Terms
from poolkit.core.sizes import clamp, gcd, least, most, where
from poolkit.core.tensor import Dims, TensorInfo, sizes_of, strides_of
from poolkit.gpu.common.planning import PACKET, SECTOR, Defines, Setting, even_share
from poolkit.gpu.common.staging import (
    AXES,
    CHANNEL,
    COLUMN,
    PLANE,
    SLICE,
    Operand,
    PerAxis,
    define_extents,
    define_shape,
    with_entry,
)

#: What a group costs, in bytes that could be moved in that time.
_GROUP_COST = 2048
#: A larger budget of local memory is taken only if the smaller one costs so many times as much.
_CLEAR_LOSS = 1.12
#: Cutting a row in two costs about as much as moving so many more bytes.
_CUT_BYTES = 96
#: A tile takes at most so many bytes of each pixel.
_PIXEL_BYTES = 256
_EMULATED = 4


class Price(NamedTuple):
    """Of one tile."""

    local_bytes: int
    cost: float


class Demand(NamedTuple):
    """Roughly what a kernel asks of its tile."""

    cell_bytes: int
    """The local memory for each cell of a large tile."""
    halos: PerAxis
    """How many more cells it holds along each axis."""
    halo_share: float
    """The part of a cell's memory that a cell of the halo takes too."""


class Region:
    """A box of the last of some tensors, which all have the same batch and channels."""

    def __init__(
        self,
        tensors: Sequence[TensorInfo],
        corner: Dims,
        box: Dims,
        rank: int,
        channels_last: bool,
        setting: Setting,
    ) -> None:
        size = sizes_of(tensors[0])
        self._setting = setting
        self._channels = size.c
        self._interleaved = channels_last or bool(size.c == 1)
        self._sides = range(CHANNEL - rank, CHANNEL)
        #: The axes that can have more than one place, from the innermost in memory to the outermost.
        self.live = (*[CHANNEL] * channels_last, *reversed(self._sides), PLANE)

        # A plane is an image if the channels are interleaved. Otherwise it is a channel, and the planes of
        # all images are counted through, unless they are unevenly spaced.
        self._is_by_image = not self._interleaved and not _are_spaced(tensors, box)
        self._first_image = corner.n if self._is_by_image else 0
        self._images = box.n if self._is_by_image else 1
        if self._interleaved:
            self.corner = (corner.n, *corner.spatial, corner.c)
            self.box = (box.n, *box.spatial, box.c if channels_last else 1)
        elif self._is_by_image:
            self.corner = (corner.c, *corner.spatial, 0)
            self.box = (box.c, *box.spatial, 1)
        else:
            self.corner = (corner.n * size.c, *corner.spatial, 0)
            self.box = (box.n * box.c, *box.spatial, 1)

        self._itemsize = tensors[0].dtype.itemsize
        #: Tiles take channels in multiples of this, which keeps them as aligned as the region is.
        self.channel_unit = int(gcd(PACKET // self._itemsize, self.corner[CHANNEL], self.box[CHANNEL]))
        self.operands = [*map(self._operand, tensors, setting.alignments)]

    def _operand(self, tensor: TensorInfo, alignment: int) -> Operand:
        size = sizes_of(tensor)
        stride = strides_of(tensor)
        itemsize = tensor.dtype.itemsize
        sizes = (size.n if self._interleaved else size.c, *size.spatial, size.c)
        steps = (stride.n if self._interleaved else stride.c, *stride.spatial, stride.c)
        steps = tuple(steps[axis] if axis in self.live else 0 for axis in AXES)
        inner = self.live[0]
        grain = itemsize
        if inner == CHANNEL:
            moving = (step * (count > 1) for step, count in zip(steps[:CHANNEL], sizes, strict=False))
            grain = int(gcd(alignment, self.channel_unit * steps[CHANNEL], *moving))
        steps = with_entry(steps, inner, where(sizes[inner] == 1, itemsize, steps[inner]))
        image_stride = stride.n if self._is_by_image else 0
        return Operand(tensor, steps, image_stride, grain, self.live, self._setting.any_size)

    def groups(self, tile: PerAxis) -> int:
        return self._images * math.prod(self._grid(tile))

    def _grid(self, tile: PerAxis) -> PerAxis:
        return tuple(map(ceil_div, self.box, tile))

    @property
    def least_tile(self) -> PerAxis:
        return 1, 1, 1, 1, self.channel_unit

    def _with_planes(self, tile: PerAxis, fitting: int) -> PerAxis:
        """Every compute unit should still get a few groups."""
        spare = ceil_div(self.groups(tile), 2 * self._setting.traits.compute_units)
        return with_entry(tile, PLANE, even_share(self.box[PLANE], least(fitting, spare)))

    def estimate_tile(self, price: Callable[[PerAxis], Price], demand: Demand, budget: int) -> PerAxis:
        """A tile from a formula, within a budget of local memory that holds the `least_tile`."""
        # A fifth is left for the padding between runs.
        tile = self._share_out(demand, budget * 4 // 5 // demand.cell_bytes)
        while (nbytes := price(tile).local_bytes) > budget:
            assert math.prod(tile) > self.channel_unit
            tile = self._smaller(tile)
        return self._with_planes(tile, budget // nbytes)

    def _smaller(self, tile: PerAxis) -> PerAxis:
        """The tile with its longest side halved. The channels go last."""
        longest = most(*tile[:CHANNEL])
        sides, is_cut = [], longest == 1
        for side in tile[:CHANNEL]:
            sides.append(where((side == longest) & (is_cut == 0), ceil_div(side, 2), side))
            is_cut = is_cut | (side == longest)
        fewer = ceil_div(tile[CHANNEL] // self.channel_unit, 2) * self.channel_unit
        return *sides, where(longest == 1, fewer, tile[CHANNEL])

    def _share_out(self, demand: Demand, cells: int) -> PerAxis:
        """One plane of about so many cells. The least work is repeated if sides are as their halos."""
        weights = {axis: demand.halos[axis] + 1 for axis in self._sides}
        halos = [math.floor(halo * demand.halo_share) for halo in demand.halos]
        tile = [1] * len(AXES)
        if CHANNEL in self.live:
            # The channels get what a tile leaves that has short, but not wasteful, sides.
            short = math.prod(least(self.box[a], 2 * halos[a] + 2) + halos[a] for a in self._sides)
            wanted = clamp(cells // short, SECTOR // self._itemsize, _PIXEL_BYTES // self._itemsize)
            unit = self.channel_unit
            tile[CHANNEL] = even_share(self.box[CHANNEL] // unit, least(wanted, cells) // unit) * unit
            cells = cells // tile[CHANNEL]
        weights[COLUMN] += _CUT_BYTES // (tile[CHANNEL] * self._itemsize)
        scale = math.floor((cells / math.prod(weights.values())) ** (1 / len(weights)))
        for axis in reversed(self._sides):
            outer = range(self._sides.start, axis)
            claimed = math.prod(clamp(scale * weights[a], 1, self.box[a]) + halos[a] for a in outer)
            tile[axis] = even_share(self.box[axis], cells // claimed - halos[axis])
            cells = cells // (tile[axis] + halos[axis])
        return tuple(tile)

    def search_tile(self, price: Callable[[PerAxis], Price], budgets: Sequence[int]) -> PerAxis:
        """A cheap tile within the first budget of local memory, or a later one if that is clearly cheaper."""

        @cache
        def priced(tile: PerAxis) -> Price:
            one = price(tile)
            return Price(one.local_bytes, self.groups(tile) * (one.cost + _GROUP_COST))

        fitting = [(tile, budget) for budget in budgets if (tile := self._cut_down(priced, budget))]
        cheapest = min(priced(tile).cost for tile, _ in fitting)
        tile, budget = next(pair for pair in fitting if priced(pair[0]).cost <= _CLEAR_LOSS * cheapest)
        counts = range(1, min(self.box[PLANE], budget) + 1)
        planes = bisect_right(counts, budget, key=lambda n: price(with_entry(tile, PLANE, n)).local_bytes)
        return self._with_planes(tile, planes)

    def _cut_down(self, price: Callable[[PerAxis], Price], budget: int) -> PerAxis | None:
        """Cut one plane, always where memory is freed at the least cost. Then use up what is left."""

        def cost_of_room(cut: PerAxis) -> float:
            freed = math.log(price(tile).local_bytes / price(cut).local_bytes)
            return math.log(price(cut).cost / price(tile).cost) / max(freed, 1e-9)

        tile = with_entry(self.box, PLANE, 1)
        while price(tile).local_bytes > budget:
            cuts = self._resized(tile, 0.5 if price(tile).local_bytes > 3 * budget else 0.75)
            if not cuts:
                return None
            tile = min(cuts, key=cost_of_room)
        while True:
            larger = [other for other in self._resized(tile, 1.15) if price(other).local_bytes <= budget]
            if (best := min([tile, *larger], key=lambda other: price(other).cost)) == tile:
                return tile
            tile = best

    def _resized(self, tile: PerAxis, factor: float) -> list[PerAxis]:
        """For each side that can change, the tile with that side about so many times as long."""
        resized = []
        for axis, unit in enumerate((1, 1, 1, self.channel_unit), SLICE):
            total = self.box[axis] // unit
            side = tile[axis] // unit
            if factor < 1:
                side = even_share(total, min(round(side * factor), side - 1))
            else:
                side = ceil_div(total, max(total // math.ceil(side * factor), 1))
            resized.append(with_entry(tile, axis, side * unit))
        return [other for other in resized if other != tile]

    def define(self, defines: Defines, tile: PerAxis) -> None:
        defines.files.append("common/tiles.cl")
        define_shape(defines, "GRID", self._grid(tile), self.live)
        define_extents(defines, "CORNER", self.corner, self.live if any(self.corner) else ())
        define_extents(defines, "REGION", self.box, self.live)
        define_extents(defines, "TILE", tile, self.live)
        defines.fixed(INTERLEAVED=self._interleaved, SEVERAL_IMAGES=self._is_by_image)
        defines.sized(FIRST_IMAGE=self._first_image, CHANNELS=self._channels)


def _are_spaced(tensors: Sequence[TensorInfo], box: Dims) -> bool:
    """Whether the planes of one image continue in the next, in every tensor."""
    size = sizes_of(tensors[0])
    is_spaced = (box.c == size.c) & (size.n * size.c < 2**31)
    for stride in map(strides_of, tensors):
        is_spaced &= (stride.n == size.c * stride.c) | (size.n == 1)
    return bool(is_spaced)


def weighted(terms: Terms, setting: Setting) -> Terms:
    """The work of a kernel with tiles. It counts for more where local memory is only more global memory."""
    return terms if setting.family.tile_kib else {name: _EMULATED * n for name, n in terms.items()}


def local_budgets(setting: Setting) -> list[int]:
    """The usual one, and one for tiles with a large halo."""
    available = setting.traits.local_bytes + setting.traits.spare_local_bytes - 1024
    usual = max(2 * setting.family.tile_kib, 8)
    wanted = (setting.knob("tile_kib", kib, 256, 2) << 10 for kib in (usual, usual * 3 // 2))
    return sorted({min(nbytes, available) for nbytes in wanted})
