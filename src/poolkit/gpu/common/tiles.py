"""Plans ``common/tiles.cl``: how a region is cut into tiles, and how boxes lie in local memory."""

import math
from bisect import bisect_right
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple, TypeAlias

from poolkit.core.integers import ceil_div
from poolkit.core.tensor import Dims, TensorInfo, byte_span, is_channels_last, sizes_of, strides_of
from poolkit.gpu.common.planning import PACKET, Defines, Setting

#: A number for the planes, slices, rows, columns and channels.
PerAxis: TypeAlias = tuple[int, ...]
PLANE, SLICE, ROW, COLUMN, CHANNEL = range(5)

# What a piece, a run and a group cost, as bytes that could be moved in that time.
_PIECE_COST = 3
_RUN_COST = 32
_RAGGED_COST = 96  # Of a run that writes parts of sectors.
_GROUP_COST = 2048
_SECTOR = 32
#: Rows a multiple of so many bytes long start in an eighth of the banks.
BANK_CLASH = 32
_LONG_ROW = 1024  # The bytes of a row that keeps a wave busy by itself.
_CLEAR_LOSS = 1.12


class Price(NamedTuple):
    """Of one tile."""

    local_bytes: int
    cost: float


class Staged(NamedTuple):
    """A box of a tensor in local memory."""

    pieces: PerAxis
    pitches: PerAxis
    run_axis: int
    run_bytes: int
    piece_bytes: int
    nbytes: int
    cost: int


def with_entry(values: PerAxis, axis: int, value: int) -> PerAxis:
    return (*values[:axis], value, *values[axis + 1 :])


def even_share(total: int, most: int) -> int:
    """The size of the fewest equal parts, of at most ``most``, that cover ``total``."""
    return ceil_div(total, ceil_div(total, max(most, 1)))


def per_axis(define: Callable[..., None], name: str, values: Sequence[int]) -> None:
    define(**{f"{name}_{axis}": value for axis, value in enumerate(values)})


def define_shape(defines: Defines, name: str, extents: PerAxis, define: Callable[..., None]) -> None:
    """The planes follow the batch, so they are always passed. An axis of one place costs nothing."""
    long_axes = 1 << PLANE
    defines.fixed(**{f"{name}_INVERSE_{PLANE}": 0})
    defines.passed(**{f"{name}_EXTENT_{PLANE}": extents[PLANE], f"{name}_PLACES": math.prod(extents)})
    for axis, extent in enumerate(extents[SLICE:], SLICE):
        inverse = (2**32 // extent + 1 + 2**31) % 2**32 - 2**31  # As an int, which keeps the source the same.
        values = {f"{name}_EXTENT_{axis}": extent, f"{name}_INVERSE_{axis}": inverse}
        (define if extent > 1 else defines.fixed)(**values)
        long_axes |= (extent > 1) << axis
    defines.fixed(**{f"{name}_LONG_AXES": long_axes})


class Operand:
    """A tensor, along the axes of tiles."""

    def __init__(self, tensor: TensorInfo, strides: PerAxis, image_stride: int, grain: int) -> None:
        """Every run that a tile takes starts and ends on a multiple of ``grain`` bytes."""
        self.strides, self._image_stride, self._grain = strides, image_stride, grain
        self.tensor, self._itemsize = tensor, tensor.dtype.itemsize
        self._inside_out = sorted(range(len(strides)), key=lambda axis: abs(strides[axis]))

    def staged(self, extents: PerAxis, is_read: bool, by_rows: bool = False) -> Staged:
        """A run that ``is_read`` has room for the rest of its first and last pieces.

        If neighbouring work-items go ``by_rows``, rows that would start in the same banks are set apart.
        """
        row_bytes = extents[COLUMN] * self._itemsize
        is_apart = (
            by_rows and extents[CHANNEL] == 1 and row_bytes % BANK_CLASH == 0 and row_bytes <= _LONG_ROW
        )
        run, run_axis, outer = self._itemsize, -1, list[int]()
        pieces, pitches = [1] * len(extents), [0] * len(extents)
        for axis in self._inside_out:
            if (
                extents[axis] > 1
                and not outer
                and self.strides[axis] == run
                and not (is_apart and run_axis >= 0)
            ):
                pitches[axis], run, run_axis = run, run * extents[axis], axis
            elif extents[axis] > 1:
                outer.append(axis)
        piece = PACKET if run >= PACKET else self._itemsize
        slack = max(piece - self._grain, 0)
        reach = run + max(slack * is_read, is_apart * piece)
        for axis in outer:
            pitches[axis] = reach + (self.strides[axis] - reach) % piece
            pieces[axis], reach = extents[axis], pitches[axis] * extents[axis]
        is_ragged = not is_read and self._grain < PACKET
        cost = math.prod(pieces) * (
            ceil_div(run + 2 * slack, _SECTOR) * _SECTOR + _RUN_COST + is_ragged * _RAGGED_COST
        )
        if run_axis >= 0:
            pieces[run_axis] = ceil_div(run + slack, piece)
        cost += _PIECE_COST * math.prod(pieces)
        nbytes = (ceil_div(reach, PACKET) + 1) * PACKET
        return Staged(tuple(pieces), tuple(pitches), run_axis, run, piece, nbytes, cost)

    def define(self, defines: Defines, name: str, staged: Staged | None = None) -> None:
        self._define_steps(defines, f"{name}_STRIDE", self.strides)
        (defines.passed if self._image_stride else defines.fixed)(**{f"{name}_IMAGE": self._image_stride})
        if staged:
            low, high = byte_span(self.tensor)
            self._define_steps(defines, f"{name}_PITCH", staged.pitches)
            define_shape(defines, f"{name}_PIECES", staged.pieces, defines.passed)
            defines.fixed(**{f"{name}_RUN_AXIS": staged.run_axis, f"{name}_PIECE": staged.piece_bytes})
            defines.passed(**{f"{name}_RUN": staged.run_bytes, f"{name}_LOW": low, f"{name}_HIGH": high})

    def _define_steps(self, defines: Defines, name: str, steps: PerAxis) -> None:
        for axis, step in enumerate(steps):
            is_fixed = axis >= COLUMN or step in (0, self._itemsize)
            (defines.fixed if is_fixed else defines.sized)(**{f"{name}_{axis}": step})


class Region:
    """A box of the last of some tensors, which all have the same batch and channels."""

    def __init__(
        self, tensors: Sequence[TensorInfo], corner: Dims, box: Dims, alignments: Sequence[int]
    ) -> None:
        size = sizes_of(tensors[0])
        self._interleaved = size.c == 1 or is_channels_last(max(tensors, key=lambda tensor: tensor.size))
        self._channels, self._images = size.c, range(1)
        if self._interleaved:
            self.corner, self.box = (corner.n, *corner.spatial, corner.c), (box.n, *box.spatial, box.c)
        else:
            first, planes = corner.n * size.c + corner.c, box.n * box.c
            spaced = all(stride.n == size.c * stride.c for stride in map(strides_of, tensors))
            if not spaced or box.c < size.c or size.n * size.c >= 2**31:
                first, planes, self._images = corner.c, box.c, range(corner.n, corner.n + box.n)
            self.corner, self.box = (first, *corner.spatial, 0), (planes, *box.spatial, 1)
        #: Tiles take channels in multiples of this, which keeps them as aligned as the region is.
        self.channel_unit = math.gcd(
            PACKET // tensors[0].dtype.itemsize, self.corner[CHANNEL], self.box[CHANNEL]
        )
        self.operands = [*map(self._operand, tensors, alignments)]

    def _operand(self, tensor: TensorInfo, alignment: int) -> Operand:
        stride = Dims._make(
            step * (n > 1) for step, n in zip(strides_of(tensor), sizes_of(tensor), strict=True)
        )
        outer, inner = (stride.n, stride.c) if self._interleaved else (stride.c, 0)
        image = 0 if self._images == range(1) else stride.n
        channels = self.channel_unit * (inner or tensor.dtype.itemsize)
        grain = math.gcd(alignment, image, outer, *stride.spatial, channels)
        return Operand(tensor, (outer, *stride.spatial, inner), image, grain)

    def choose_tile(
        self, price: Callable[[PerAxis], Price], budgets: Sequence[int], setting: Setting
    ) -> PerAxis | None:
        """A cheap tile within the first budget of local memory, or a later one if that is clearly cheaper.

        None if even the least tile is too large.
        """

        @cache
        def priced(tile: PerAxis) -> Price:
            one = price(tile)
            return Price(one.local_bytes, self.cost(tile, one))

        fitting = [(tile, budget) for budget in budgets if (tile := self._cut_down(priced, budget))]
        if not fitting:
            return None
        least = min(priced(tile).cost for tile, _ in fitting)
        tile, budget = next(pair for pair in fitting if priced(pair[0]).cost <= _CLEAR_LOSS * least)
        planes = self.fitting_planes(lambda n: price(with_entry(tile, PLANE, n)).local_bytes, budget)
        # Every compute unit should still get a few groups.
        groups = len(self._images) * math.prod(self._grid(tile))
        planes = min(planes, ceil_div(groups, 2 * setting.traits.compute_units))
        return with_entry(tile, PLANE, even_share(self.box[PLANE], planes))

    def cost(self, tile: PerAxis, price: Price) -> float:
        """Of all the tiles."""
        return math.prod(self._grid(tile)) * (price.cost + _GROUP_COST)

    def fitting_planes(self, local_bytes: Callable[[int], int], budget: int) -> int:
        return bisect_right(range(1, min(self.box[PLANE], budget) + 1), budget, key=local_bytes)

    def _cut_down(self, price: Callable[[PerAxis], Price], budget: int) -> PerAxis | None:
        """Cut one plane, always where memory is freed at the least cost. Then use up what is left."""

        def cost_of_room(cut: PerAxis) -> float:
            before, after = price(tile), price(cut)
            return math.log(after.cost / before.cost) / max(
                math.log(before.local_bytes / after.local_bytes), 1e-9
            )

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
            total, side = self.box[axis] // unit, tile[axis] // unit
            if factor < 1:
                side = even_share(total, min(round(side * factor), side - 1))
            else:
                side = ceil_div(total, max(total // math.ceil(side * factor), 1))
            resized.append(with_entry(tile, axis, side * unit))
        return [other for other in resized if other != tile]

    def _grid(self, tile: PerAxis) -> PerAxis:
        return tuple(map(ceil_div, self.box, tile))

    def define(self, defines: Defines, tile: PerAxis) -> int:
        """Returns the number of groups."""
        defines.files.append("common/tiles.cl")
        define_shape(defines, "GRID", self._grid(tile), defines.passed)
        per_axis(defines.passed if any(self.corner) else defines.fixed, "CORNER", self.corner)
        per_axis(defines.passed, "REGION", self.box)
        define_extents(defines, "TILE", tile)
        defines.fixed(INTERLEAVED=self._interleaved, SEVERAL_IMAGES=len(self._images) > 1)
        defines.passed(FIRST_IMAGE=self._images.start, CHANNELS=self._channels)
        return len(self._images) * math.prod(self._grid(tile))


def define_extents(defines: Defines, name: str, extents: PerAxis) -> None:
    for axis, extent in enumerate(extents):
        define = defines.passed if axis == PLANE else defines.sized if extent > 1 else defines.fixed
        define(**{f"{name}_{axis}": extent})


def local_budget(setting: Setting, default_kib: int) -> int:
    most = setting.traits.local_bytes + setting.traits.spare_local_bytes - 1024
    return min(setting.knob("tile_kib", default_kib, 256) << 10, most)


def local_budgets(setting: Setting) -> list[int]:
    """The usual one, and one for tiles with a large halo."""
    usual = max(2 * setting.family.tile_kib, 8)
    return sorted({local_budget(setting, kib) for kib in (usual, usual * 3 // 2)})


def capacity(nbytes: int) -> int:
    """Rounded up, so that tiles of about one size share a kernel."""
    return ceil_div(nbytes, 1024) * 1024
