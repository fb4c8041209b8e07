"""A box of blocks in generated code, and the walk over its rows."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from poolkit.core.integers import floor_power_of_two
from poolkit.core.sizes import least, most
from poolkit.core.tensor import TensorInfo
from poolkit.cpu.codegen.builder import Index, KernelBuilder, Pointer, product
from poolkit.cpu.codegen.elements import Element
from poolkit.cpu.codegen.runs import widest_within
from poolkit.cpu.codegen.values import Type, Value
from poolkit.cpu.codegen.views import ChannelView
from poolkit.cpu.reducers.base import Cells
from poolkit.cpu.reducers.state import State
from poolkit.ops.pooling.canonical import Grid

COLUMN, CHANNEL = -2, -1

#: Blocks of these widths are taken apart by shuffles. All others share a kernel.
_WIDTHS, _BYTE_WIDTHS = (2, 3, 4, 8), (2, 3, 4, 8, 16)
_MOST_SHUFFLED = 24
_AHEAD_BYTES = 2048
_MOST_PREFETCHED_ROWS = 3
_MOST_UNROLLED_CELLS = 27
#: In blocks. No vector is longer.
_LONG_ROW = 65


@dataclass(frozen=True)
class Shape:
    """What is compiled in of a grid. A side of None is read at run time."""

    outer: tuple[int | None, ...]
    width: int | None
    channels: int | None
    """With None, vectors run along the channels. Otherwise they run along the row."""
    packed: tuple[bool, ...]
    """For each array, whether the lanes of a vector are adjacent."""
    ragged: bool
    """Whether a vector of blocks that are compiled in can be cut short."""
    view: ChannelView | None = None

    @classmethod
    def of(
        cls,
        grid: Grid,
        tensors: Sequence[TensorInfo],
        most_side: int = 4,
        most_channels: int = 7,
        ragged: bool | None = None,
        view: ChannelView | None = None,
    ) -> "Shape":
        """Small blocks with sides up to ``most_side`` are unrolled. More channels fill vectors alone."""
        column = grid.column
        channel = grid.channel
        sizes = [tensor.dtype.itemsize for tensor in tensors]
        in_row = [step == size * channel.size for step, size in zip(column.steps, sizes, strict=True)]
        in_row[-1] |= column.out == 1
        in_column = [step == size for step, size in zip(channel.steps, sizes, strict=True)]
        is_dense = all(in_row[bool(view) :] + in_column[bool(view) :])
        along_row = column.kernel > 1 and (channel.size == 1 or (channel.size <= most_channels and is_dense))
        sides = [course.kernel for course in (*grid.outer, column)]
        unrolled = bool(math.prod(sides) <= _MOST_UNROLLED_CELLS and most(1, *sides) <= most_side)
        widths = _BYTE_WIDTHS if sizes[0] == 1 else _WIDTHS
        shuffles = along_row and column.kernel in widths and column.kernel * channel.size <= _MOST_SHUFFLED
        if ragged is None:
            # Only long rows are worth a kernel without the short blocks, which is quicker to compile.
            clipped = grid.outer if along_row else grid.courses
            short = sum(course.out - course.whole for course in clipped)
            ragged = any(course.kernel > 1 for course in clipped) and (short > 0) | (column.out < _LONG_ROW)
        packed = in_row if along_row else in_column
        return cls(
            tuple(int(side) if unrolled or side == 1 else None for side in sides[:-1]),
            int(column.kernel) if unrolled or shuffles else None,
            int(channel.size) if along_row else None,
            (bool(packed[0] and not view), *map(bool, packed[1:])),
            unrolled and bool(ragged),
            view if along_row else None,
        )

    @classmethod
    def at_run_time(cls, grid: Grid) -> "Shape":
        """For a schedule that takes cells one by one, and gains nothing from knowing more."""
        return cls((None,) * len(grid.outer), None, None, (False,) * len(grid.column.steps), False)

    @property
    def sides(self) -> tuple[int | None, ...]:
        return *self.outer, self.width, 1

    @property
    def row(self) -> tuple[int, int]:
        """The width and channels of blocks that shuffles take apart."""
        assert self.width and self.channels
        return self.width, self.channels

    @property
    def along(self) -> int:
        """The axis whose step leads from a cell of a row to the next."""
        return COLUMN if self.channels == 1 else CHANNEL

    @property
    def is_unrolled(self) -> bool:
        return None not in self.sides

    def __str__(self) -> str:
        return "x".join(str(side or "n") for side in self.sides if side != 1) or "1"

    def lanes(self, grid: Grid, room: int) -> int:
        """The outputs in a vector. Short rows share one narrow kernel, and scattered lanes are dear."""
        wide = floor_power_of_two(room if all(self.packed[bool(self.view) :]) else min(room, 8))
        if not self.channels:
            return widest_within(grid.channel.length, wide, *(n for n in (16, 4) if n < wide))
        is_long = least(grid.column.whole, grid.column.length) >= wide
        return wide if is_long else min(max(wide // 4, 4), 8, wide)


def cells_of(element: Element, loaded: Sequence[Value]) -> Cells:
    """From a vector of the input, and one of the mask if there is any."""
    return Cells(element.normalised(loaded[0]), hidden=loaded[1] if loaded[1:] else None)


class Stream(NamedTuple):
    """An array in generated code. A step that is a Python number is compiled in."""

    pointer: Pointer
    type: Type
    steps: Sequence[Index]

    @classmethod
    def of(
        cls, pointer: Pointer, type_: Type, steps: Sequence[Index], shape: Shape, packed: bool
    ) -> "Stream":
        """The same, with the steps compiled in that the shape fixes."""
        if packed:
            column = shape.channels * type_.size if shape.channels else steps[COLUMN]
            steps = (*steps[:COLUMN], column, type_.size)
        return cls(pointer, type_, steps)

    def gap(self, b: KernelBuilder, axis: int, every: Index = 1) -> Value | None:
        """The bytes between lanes, unless they are adjacent."""
        step = product(self.steps[axis], every)
        return None if isinstance(step, int) and step == self.type.size else b.word(step)


@dataclass(frozen=True)
class View:
    """Arrays that move together."""

    b: KernelBuilder
    streams: Sequence[Stream]

    def moved(self, axis: int, count: Index) -> "View":
        streams = [s._replace(pointer=s.pointer + product(s.steps[axis], count)) for s in self.streams]
        return replace(self, streams=streams)

    def load(self, lanes: int = 1, axis: int = CHANNEL, every: Index = 1) -> list[Value]:
        return [s.pointer.load(s.type, lanes, s.gap(self.b, axis, every)) for s in self.streams]

    def store(self, values: Sequence[Value], axis: int = CHANNEL) -> None:
        for stream, value in zip(self.streams, values, strict=True):
            stream.pointer.store(value, stream.gap(self.b, axis))

    def prefetch(self, offset: Index, cells: int) -> None:
        """Cells of the first array, from so many bytes on."""
        pointer, type_, _ = self.streams[0]
        for at in range(0, cells * type_.size, 64):
            (pointer + offset + at).prefetch()

    def cells(self, counts: Sequence[Index], order: Sequence[int] | None = None) -> Iterator["View"]:
        """At each cell of a box. ``order`` names the axes from the outermost loop in."""
        order = range(len(counts)) if order is None else order
        if not order:
            yield self
            return
        count = counts[order[0]]
        for index in range(count) if isinstance(count, int) else self.b.range(0, count):
            yield from self.moved(order[0], index).cells(counts, order[1:])


class Extent(NamedTuple):
    """One axis of a box. In a pyramid an entry stands for several cells of the input."""

    out: Value
    kernel: Index
    entries: Value
    """From the start of the box to the end of the array."""
    span: Index
    """The cells of a whole block."""
    cells: Value

    @property
    def is_reduced(self) -> bool:
        return isinstance(self.kernel, Value) or self.kernel > 1

    @property
    def whole(self) -> Value:
        return (self.cells // self.span).min(self.out)

    def taps(self, block: Value) -> Index:
        return (self.entries - block * self.kernel).min(self.kernel) if self.is_reduced else 1

    def cells_of(self, block: Value) -> Index:
        return (self.cells - block * self.span).min(self.span) if self.is_reduced else 1


class Row(NamedTuple):
    """Blocks that differ only in their column and channel."""

    source: View
    target: View
    taps: tuple[Index, ...] = ()
    """Along each axis that has been entered."""
    cells: Index = 1

    def entered(self, axis: int, extent: Extent, block: Value, whole: bool = False) -> "Row":
        taps, cells = (extent.kernel, extent.span) if whole else (extent.taps(block), extent.cells_of(block))
        source, target = self.source.moved(axis, block * extent.kernel), self.target.moved(axis, block)
        return Row(source, target, (*self.taps, taps), product(self.cells, cells))

    def along_channels(self, count: Index) -> "Row":
        return self._replace(
            source=self.source.moved(CHANNEL, count), target=self.target.moved(CHANNEL, count)
        )


@dataclass(frozen=True)
class Box:
    """A part of a grid, as a problem of its own."""

    b: KernelBuilder
    shape: Shape
    extents: Sequence[Extent]
    source: View
    target: View
    is_cached: bool = False

    @property
    def column(self) -> Extent:
        return self.extents[COLUMN]

    @property
    def channels(self) -> Index:
        return self.shape.channels or self.extents[CHANNEL].out

    def rows(self, axes: int | None = None) -> Iterator[Row]:
        """Entered along so many axes; by default, all the outer ones."""
        axes = len(self.shape.outer) if axes is None else axes
        if not axes:
            yield Row(self.source, self.target)
            return
        extent = self.extents[axes - 1]
        for row in self.rows(axes - 1):
            yield from (row.entered(axes - 1, extent, block) for block in self.b.range(0, extent.out))

    def _whole_then_short(self, row: Row) -> Iterator[Row]:
        """Enter the next axis. Whole blocks get a loop of their own, with their sides compiled in."""
        b, axis = self.b, len(row.taps)
        extent, entered, count = self.extents[axis], self.extents[:axis], b.word(0)
        if self.shape.is_unrolled:
            whole = row._replace(
                taps=tuple(e.kernel for e in entered), cells=product(*(e.span for e in entered))
            )
            count = (
                b.word(row.cells).eq(whole.cells).select(extent.whole, 0) if self.shape.ragged else extent.out
            )
            yield from (whole.entered(axis, extent, block, whole=True) for block in b.range(0, count))
        if self.shape.ragged or not self.shape.is_unrolled:
            yield from (row.entered(axis, extent, block) for block in b.range(count, extent.out))

    def vectors(self, lanes: int, only: bool = False) -> Iterator[tuple[Row, bool]]:
        """The first block of each vector, with True.

        Short last blocks, and rows that are narrower than a vector, come one at a time, with False.
        ``only`` promises that there are none.
        """
        b, column = self.b, self.column
        if not self.shape.channels:
            for pixel in (pixel for row in self.rows() for pixel in self._whole_then_short(row)):
                yield from ((pixel.along_channels(at), True) for at in b.sweep(self.channels, lanes))
            return
        covered = (column.whole >= lanes).select(column.whole, 0)
        with b.when(covered > 0):
            for plane in self.rows(len(self.shape.outer) - 1):
                for row in self._whole_then_short(plane):
                    yield from ((first, True) for first in self._whole_vectors(row, covered, lanes))
        if only:
            return
        with b.when(covered < column.out):
            for row in self.rows():
                yield from ((block, False) for block in self.singles(row, covered))

    def _prefetch(self, row: Row, first: Value, cells: int) -> None:
        """While some cells of each of a group of rows are read, fetch a like share of the next group.

        If its rows are one run of memory, the group is fetched from start to end, since memory serves one
        stream faster than two or three. Otherwise each row is fetched along itself. With more rows, the
        processor's own prefetcher does better alone.
        """
        b, rows, (_, type_, steps) = self.b, row.taps[-1], row.source.streams[0]
        if self.is_cached or self.shape.view or not isinstance(rows, int) or rows > _MOST_PREFETCHED_ROWS:
            return
        is_one_run, pitch, size = b["is_one_run"].ne(0), b.word(steps[COLUMN - 1]), type_.size
        start = is_one_run.select(pitch * rows, 0) + _AHEAD_BYTES
        along, down = is_one_run.select(b.word(rows * size), size), is_one_run.select(cells * size, pitch)
        for plane in row.source.cells(row.taps[:-1]):
            for number in range(rows):
                plane.prefetch(start + down * number + along * first, cells)

    def _whole_vectors(self, row: Row, count: Value, lanes: int) -> Iterator[Row]:
        cells = math.prod(self.shape.row)
        for at in self.b.sweep(count, lanes):
            self._prefetch(row, at * cells, lanes * cells)
            yield row.entered(COLUMN, self.column, at, whole=True)

    def singles(self, row: Row, first: Value) -> Iterator[Row]:
        for block in self.b.range(first, self.column.out):
            for channel in self.b.repeat(self.channels, unroll=1):
                yield row.entered(COLUMN, self.column, block).along_channels(channel)


def apart(parts: Sequence[State], ways: int, channels: int) -> list[list[State]]:
    """Deal the columns of a row out in turn. A row comes in parts, so that no vector has an odd length."""
    lanes = parts[0].lanes
    together = ways * channels
    dealt: list[list[State]] = [[] for _ in range(ways)]
    for start in range(0, len(parts), together):
        joined = State.joined(parts[start : start + together])
        for way, row in enumerate(dealt):
            own = [i for i in range(together * lanes) if i // channels % ways == way]
            row += [joined.pick(own[at : at + lanes]) for at in range(0, len(own), lanes)]
    return dealt
