"""Any reducer over any window, as running totals along each axis in turn.

A row streams through the registers. Each vector of its totals is a term of the totals down the rows, and
each of those a term of the totals through the slices. So a cell is read once, and all happens in one loop.

A short side is compiled in, and a long one takes van Herk's method. Along a row that needs terms which fill
whole vectors, so each is the total of a **step** of columns.
"""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import NamedTuple

from poolkit.cpu.codegen.builder import Index, KernelBuilder, Pointer
from poolkit.cpu.codegen.values import I32, Value
from poolkit.cpu.codegen.views import ChannelView
from poolkit.cpu.pooling.filters.rows import Row
from poolkit.cpu.pooling.filters.tiles import Along, Layout, Site, tile_at
from poolkit.cpu.pooling.filters.totals import Doubling, Groups, Kept, Latest, Recent
from poolkit.cpu.reducers.base import Cells, Reducer
from poolkit.cpu.reducers.state import State, Types


@dataclass(frozen=True)
class RunningTotals:
    layout: Layout
    reducer: Reducer
    lanes: int
    channels: int
    sides: tuple[int | None, ...]
    """Of the window along each tiled axis, or None for a long one."""
    types: tuple[Types, ...]
    """Of the terms of each."""
    step: int
    rest: int
    """The columns of a long side that its whole steps leave over."""
    view: ChannelView | None

    @property
    def name(self) -> str:
        return f"{self.reducer.name}_{'x'.join(str(side or 'n') for side in self.sides)}_running"

    def build(self, b: KernelBuilder) -> None:
        for tile in b.range(*b.arguments[2:4]):
            site, axes = tile_at(b, self.layout, tile)
            _Tile(self, b, axes).walk(site, [])
        self.reducer.conclude(b)


class _Level(NamedTuple):
    """How far the walk has come along an outer axis."""

    totals: Latest | Groups
    width: Value
    """The elements of one of its terms."""
    window: Value
    """The one that ends here. It is negative at the first few cells, which end none."""


class _Tile:
    def __init__(self, kernel: RunningTotals, b: KernelBuilder, axes: Sequence[Along]) -> None:
        self._kernel = kernel
        self._b = b
        self._reducer = kernel.reducer
        self._lanes = kernel.lanes
        *self._outer, self._column = axes
        self._elements = self._column.count * kernel.channels

    def _kept(self, level: int, offset: Index = 0) -> Kept:
        types = self._kernel.types[level]
        return Kept(self._b.scratch + self._b[f"totals{level}"] + offset * types.size, types, self._lanes)

    def walk(self, site: Site, levels: list[_Level]) -> None:
        b = self._b
        level = len(levels)
        if level == len(self._outer):
            self._row(site, levels)
            return
        axis, *inner = self._outer[level:]
        width = math.prod(
            (other.count for other in inner), start=self._elements + self._lanes - 1 & -self._lanes
        )
        totals: Latest | Groups
        if side := self._kernel.sides[level]:
            totals = Latest(b, self._reducer, self._kept(level), side, width)
        else:
            totals = Groups(b, self._reducer, self._kept(level, width), self._kept(level), axis.kernel, width)
        for position in b.range(0, axis.span):
            window = position - (axis.kernel - 1)
            self.walk(
                axis.written(axis.read(site, position), window), [*levels, _Level(totals, width, window)]
            )
            totals.advance(width)

    def _row(self, site: Site, levels: list[_Level]) -> None:
        """A vector of results ends with the vector of cells that lies ``lag`` elements further on."""
        b, kernel, column, lanes = self._b, self._kernel, self._column, self._lanes
        row = Row(b, kernel.layout, column, kernel.channels, lanes, site, kernel.view)
        lag = (column.kernel - 1) * kernel.channels
        steps = None
        if not kernel.sides[-1]:
            width = kernel.step * kernel.channels
            head = Recent(b, "head", kernel.types[-1], lanes, width)
            steps = Groups(
                b, self._reducer, self._kept(len(levels)), head, column.kernel // kernel.step, width
            )
        pairs = zip(self._outer, levels, strict=True)
        outer_cells = math.prod((axis.cells(level.window.max(0)) for axis, level in pairs), start=b.word(1))

        # The interior is the whole vectors of windows that lie inside the row.
        first = row.inside[0] + lanes - 1 & -lanes
        last = row.inside[1] - lag & -lanes
        has_interior = first < last
        cells: Index = outer_cells * column.kernel
        if all(kernel.sides):
            cells = math.prod(filter(None, kernel.sides))
            has_interior &= (outer_cells * column.kernel).eq(cells)
        first, last = (has_interior.select(end, 0) for end in (first, last))

        place = b.variable(-lag & -lanes)
        with b.loop() as end:
            with b.when(place.eq(first)):
                for at in b.range(first, last, lanes):
                    self._prefetch(row, at, lag)
                    term = self._reducer.lift(b, self._cells(row.sources, at + lag), kernel.types[-1])
                    with ExitStack() as ready:
                        total = self._outer_total(self._row_total(term, steps), at, levels, ready)
                        self._store(row.target, at, total, cells)
                place.set(last)
            b.leave(end, place >= self._elements)
            at = place.get()
            self._prefetch(row, at, lag)
            total = self._row_total(self._edge_term(row, at + lag), steps)
            with b.when(at >= 0), ExitStack() as ready:
                self._store_edge(row, at, self._outer_total(total, at, levels, ready), outer_cells)
            place.set(at + lanes)
        with ExitStack() as ready:
            for level in levels:
                ready.enter_context(b.when(level.window >= 0))
            row.flush(first, last)

    def _prefetch(self, row: Row, place: Value, lag: Value) -> None:
        """The same place of the next row. A tile's rows are short, and no processor foresees the jump."""
        if self._outer:
            layout, steps = self._kernel.layout, self._outer[-1].steps
            (row.sources[0] + steps[0] + (place + lag) * layout.inputs[0].size).prefetch()
            (row.target + steps[-1] + place * layout.output.size).prefetch(write=True)

    def _cells(self, sources: Sequence[Pointer], element: Value) -> Cells:
        pairs = zip(self._kernel.layout.inputs, sources, strict=True)
        stored, *mask = (held.load(source + element * held.size, self._lanes) for held, source in pairs)
        return Cells(stored, hidden=mask[0] if mask else None)

    def _edge_term(self, row: Row, element: Value) -> State:
        types = self._kernel.types[-1]
        low, high = row.inside
        is_whole = (element >= low) & (element + self._lanes <= high)
        sources = [source.where(is_whole, copy) for source, copy in zip(row.sources, row.copies, strict=True)]
        cells = self._cells(sources, element)
        if self._kernel.layout.border:
            return self._reducer.lift(self._b, cells, types)
        is_inside = self._lanes_under(high - element) & ~self._lanes_under(low - element)
        return self._reducer.lift_valid(self._b, cells, is_inside, types)

    def _lanes_under(self, bound: Value) -> Value:
        type_ = self._kernel.layout.inputs[0].stored
        return self._b.vector(type_, range(self._lanes)) < bound.clamp(0, self._lanes).to(type_)

    def _row_total(self, term: State, steps: Groups | None) -> State:
        kernel = self._kernel
        columns = Doubling(self._b, self._reducer, term, kernel.channels)
        if steps is None:
            return columns.total(kernel.sides[-1] or 1)
        total = steps.push(0, columns.total(kernel.step))
        steps.advance(self._lanes)
        if not kernel.rest:
            return total
        return self._reducer.combine(self._b, columns.total(kernel.rest), columns.delayed(total, kernel.rest))

    def _outer_total(self, total: State, place: Value, levels: list[_Level], ready: ExitStack) -> State:
        """What follows, until ``ready`` closes, runs only if a window ends here along every axis."""
        for level, types in reversed([*zip(levels, self._kernel.types, strict=False)]):
            total = level.totals.push(place, total.to(types))
            ready.enter_context(self._b.when(level.window >= 0))
            place += level.window * level.width
        return total

    def _store(self, target: Pointer, place: Value, total: State, cells: Index) -> None:
        (result,) = self._reducer.finish(self._b, total, cells, cells)
        (target + place * result.type.size).store(self._reducer.results.bounded(self._b, result))

    def _store_edge(self, row: Row, place: Value, total: State, outer_cells: Value) -> None:
        b, channels, column = self._b, self._kernel.channels, self._column
        if self._reducer.op == "sum":  # The lanes past the row must hold no sum that could be refused.
            is_result = self._lanes_under(self._elements - place)
            total = total.where(is_result, self._reducer.identity(b, total.types))
        cells = outer_cells * column.kernel
        if not self._kernel.layout.border:
            # The distances to the ends of the row are cut down, so that 32 bits hold them.
            start = column.start + place // channels
            low = (-start).max(0).to(I32)
            high = (column.size - start).min(column.kernel + self._lanes).to(I32)
            own = (b.iota(self._lanes) + (place % channels).to(I32)) // channels
            cells = ((own + column.kernel.to(I32)).min(high) - own.max(low)).max(1) * outer_cells.to(I32)
        self._store(row.spare, place, total, cells)
