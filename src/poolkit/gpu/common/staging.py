"""How a box of a tensor lies in local memory, for ``common/tiles.cl``."""

import math
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple, TypeAlias

from poolkit.core.integers import ceil_div, round_up
from poolkit.core.sizes import most, where
from poolkit.core.tensor import TensorInfo, byte_span
from poolkit.gpu.common.planning import PACKET, SECTOR, Defines, inverse_of

#: A number for the planes, slices, rows, columns and channels.
PerAxis: TypeAlias = tuple[int, ...]
PLANE, SLICE, ROW, COLUMN, CHANNEL = AXES = range(5)

#: Rows that are a multiple of so many bytes long start in an eighth of the banks.
BANK_CLASH = 32
#: A row of so many bytes keeps a wave busy by itself.
_LONG_ROW = 1024

# These are what a piece, a run and a run that writes parts of sectors cost, in bytes moved in that time.
_PIECE_COST = 3
_RUN_COST = 32
_RAGGED_COST = 96


def with_entry(values: PerAxis, axis: int, value: int) -> PerAxis:
    return (*values[:axis], value, *values[axis + 1 :])


def define_extents(defines: Defines, name: str, extents: PerAxis, live: Collection[int]) -> None:
    """Only the ``live`` axes can have more than one place."""
    for axis, extent in enumerate(extents):
        (defines.sized if axis in live else defines.fixed)(**{f"{name}_{axis}": extent})


def define_shape(defines: Defines, name: str, extents: PerAxis, live: Sequence[int]) -> None:
    """For a ``Shape``, whose places can be numbered."""
    long_axes = live if defines.any_size else [axis for axis in live if extents[axis] > 1]
    define_extents(defines, f"{name}_EXTENT", extents, live)
    define_extents(defines, f"{name}_INVERSE", tuple(map(inverse_of, extents)), set(live) - {PLANE})
    defines.fixed(**{f"{name}_LONG_AXES": sum(1 << axis for axis in long_axes), f"{name}_INVERSE_{PLANE}": 0})
    defines.sized(**{f"{name}_PLACES": math.prod(extents)})


class Staged(NamedTuple):
    """A box of a tensor in local memory. It is made of runs of adjacent bytes, which move in pieces."""

    runs: PerAxis
    pitches: PerAxis
    run_bytes: int
    piece_bytes: int
    pieces_in_run: int
    nbytes: int
    cost: int


class Operand:
    """A tensor, along the axes of tiles."""

    def __init__(
        self,
        tensor: TensorInfo,
        strides: PerAxis,
        image_stride: int,
        grain: int,
        live: Sequence[int],
        any_size: bool,
    ) -> None:
        """Every run starts and ends on a multiple of ``grain`` bytes. ``live`` goes from the inside out."""
        self.tensor = tensor
        self.strides = strides
        self._image_stride = image_stride
        self._grain = grain
        self._live = live
        self._any_size = any_size
        self._itemsize = tensor.dtype.itemsize
        self._is_dense = bool(strides[live[0]] == self._itemsize)

    def staged(self, extents: PerAxis, is_read: bool, by_rows: bool = False) -> Staged:
        """A run that ``is_read`` has room for the rest of its first and last pieces.

        If neighbouring work-items go ``by_rows``, rows that would start in the same banks are set apart.
        """
        inner, *outer = self._live
        row_bytes = extents[COLUMN] * self._itemsize
        is_apart = by_rows and inner == COLUMN and (row_bytes % BANK_CLASH == 0) & (row_bytes <= _LONG_ROW)

        # A run takes in one axis after the other, for as long as they follow each other in memory.
        joins = {inner: self._is_dense}
        pitches = {inner: self._itemsize}
        run = extents[inner] * self._itemsize if self._is_dense else self._itemsize
        is_open = self._is_dense
        for axis in outer:
            follows = (self.strides[axis] == run) & (is_apart == 0)
            is_open = is_open & (follows | (extents[axis] == 1))
            joins[axis] = is_open
            pitches[axis] = run
            run = run * where(is_open, extents[axis], 1)

        has_packets = self._is_dense and (self._any_size or run >= PACKET)
        piece = PACKET if has_packets else self._itemsize
        slack = max(piece - self._grain, 0)
        reach = run + most(slack * is_read, is_apart * piece)
        runs = {}
        for axis in self._live:
            # Each run keeps the offset within a piece that it has in global memory.
            pitch = reach + (self.strides[axis] - reach) % piece
            pitches[axis] = where(joins[axis], pitches[axis], pitch)
            runs[axis] = where(joins[axis], 1, extents[axis])
            reach = where(runs[axis] == 1, reach, pitch * extents[axis])

        pieces = ceil_div(run + slack, piece)
        is_ragged = not is_read and self._grain < PACKET
        run_cost = round_up(run + 2 * slack, SECTOR) + _RUN_COST + is_ragged * _RAGGED_COST
        return Staged(
            runs=tuple(runs.get(axis, 1) for axis in AXES),
            pitches=tuple(pitches.get(axis, 0) for axis in AXES),
            run_bytes=run,
            piece_bytes=piece,
            pieces_in_run=pieces,
            nbytes=round_up(reach, PACKET) + PACKET,
            cost=math.prod(runs.values()) * (run_cost + _PIECE_COST * pieces),
        )

    def define(self, defines: Defines, name: str, staged: Staged | None = None) -> None:
        inner = self._live[0]
        self._define_steps(defines.offsets, defines, f"{name}_STRIDE", self.strides)
        (defines.offsets if self._image_stride else defines.fixed)(**{f"{name}_IMAGE": self._image_stride})
        if not staged:
            return
        pieces = with_entry(staged.runs, inner, staged.pieces_in_run) if self._is_dense else staged.runs
        low, high = byte_span(self.tensor)
        self._define_steps(defines.sized, defines, f"{name}_PITCH", staged.pitches)
        define_shape(defines, f"{name}_PIECES", pieces, self._live)
        defines.fixed(**{f"{name}_RUN_AXIS": inner if self._is_dense else -1})
        defines.fixed(**{f"{name}_PIECE": staged.piece_bytes})
        defines.sized(**{f"{name}_RUN": staged.run_bytes})
        defines.offsets(**{f"{name}_LOW": low, f"{name}_HIGH": high})

    def _define_steps(self, sized: Callable[..., None], defines: Defines, name: str, steps: PerAxis) -> None:
        """The step between the adjacent elements of a dense tensor is the same at any size."""
        for axis, step in enumerate(steps):
            if axis == self._live[0] and self._is_dense:
                defines.fixed(**{f"{name}_{axis}": self._itemsize})
            else:
                (sized if axis in self._live else defines.fixed)(**{f"{name}_{axis}": step})
