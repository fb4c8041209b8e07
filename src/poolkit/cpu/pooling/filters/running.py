"""Any reducer over any window, as running totals along each axis in turn.

A row streams through the registers. Each vector of its totals is a term of the totals down the rows, and
each of those a term of the totals through the slices. So a cell is read once, and all happens in one loop.

A short side is compiled in, and its totals come by doubling. A long one takes van Herk's method. Along a row
that needs terms which fill whole vectors, so each is the total of a **step** of columns, found by doubling.
"""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import accumulate, count
from operator import mul
from typing import NamedTuple

from poolkit.core.integers import round_up
from poolkit.core.sizes import least, most
from poolkit.cpu.codegen.builder import Index, KernelBuilder, Pointer
from poolkit.cpu.codegen.values import I32, Value
from poolkit.cpu.pooling.filters.rows import Row
from poolkit.cpu.pooling.filters.tiles import Along, Layout, Site, Task, course_parameters, tile_at
from poolkit.cpu.pooling.filters.totals import Groups, Kept, Recent, doubled
from poolkit.cpu.reducers.base import Cells, Reducer
from poolkit.cpu.reducers.choose import reducer_for
from poolkit.cpu.reducers.state import State, Types
from poolkit.cpu.runtime.job import Plan

#: Up to so many interleaved channels are compiled in. More fill vectors by themselves, and so are the row.
_FEW_CHANNELS = 8
#: Up to these sides doubling is the quicker: along an outer axis, and in steps along a row.
_SHORT_SIDE = 5
_SHORT_STEPS = 4
_MOST_SORTED = 49
#: The states that a tile keeps should fit the second cache.
_TILE_BYTES = 256 << 10
_LONGEST_ROW = 16 << 10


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
    rest: int
    """The columns of a long side that its whole steps leave over."""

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

    position: Value
    window: Value
    """The one that ends there. The first few positions end none, and it is negative."""
    groups: Groups | None


class _Tile:
    def __init__(self, kernel: RunningTotals, b: KernelBuilder, axes: Sequence[Along]) -> None:
        self._kernel = kernel
        self._b = b
        self._reducer = kernel.reducer
        self._lanes = kernel.lanes
        *self._outer, self._column = axes
        self._elements = self._column.count * kernel.channels
        self._step = kernel.lanes // math.gcd(kernel.lanes, kernel.channels)
        self._pitch = (self._elements + kernel.lanes - 1) & -kernel.lanes

    def _width(self, level: int) -> Value:
        """The elements of a term of an outer axis."""
        return math.prod((axis.count for axis in self._outer[level + 1 :]), start=self._pitch)

    def _kept(self, level: int, offset: Index = 0, types: Types | None = None) -> Kept:
        start = self._b.scratch + self._b[f"totals{level}"] + offset
        return Kept(start, types or self._kernel.types[level], self._lanes)

    def walk(self, site: Site, levels: list[_Level]) -> None:
        b = self._b
        level = len(levels)
        if level == len(self._outer):
            return self._row(site, levels)
        axis = self._outer[level]
        width = self._width(level)
        groups = None
        if not self._kernel.sides[level]:
            ring = self._kept(level, width * self._kernel.types[level].size)
            groups = Groups(b, self._reducer, ring, self._kept(level), axis.kernel, width)
        for position in b.range(0, axis.span):
            window = position - (axis.kernel - 1)
            self.walk(
                axis.written(axis.read(site, position), window), [*levels, _Level(position, window, groups)]
            )
            if groups:
                groups.advance(width)
        return None

    def _row(self, site: Site, levels: list[_Level]) -> None:
        """A vector of results ends with the vector of cells that lies ``lag`` elements further on."""
        b, kernel, column, lanes = self._b, self._kernel, self._column, self._lanes
        row = Row(b, kernel.layout, column, kernel.channels, lanes, site)
        lag = (column.kernel - 1) * kernel.channels
        groups = None
        if not kernel.sides[-1]:
            width = self._step * kernel.channels
            head = Recent(b, "head", kernel.types[-1], lanes, width)
            groups = Groups(
                b, self._reducer, self._kept(len(levels)), head, column.kernel // self._step, width
            )
        pairs = zip(self._outer, levels, strict=True)
        outer_cells = math.prod((axis.cells(level.window.max(0)) for axis, level in pairs), start=b.word(1))

        # The interior is the whole vectors of windows that lie inside the row.
        first = (row.inside[0] + lanes - 1) & -lanes
        last = (row.inside[1] - lag).min(self._elements - lanes) & -lanes
        has_interior = first < last
        cells: Index = outer_cells * column.kernel
        if all(kernel.sides):
            taps = math.prod(filter(None, kernel.sides))
            has_interior &= b.word(cells).eq(taps)
            cells = taps
        first, last = (has_interior.select(end, 0) for end in (first, last))

        place = b.variable(-lag & -lanes)
        with b.loop() as end:
            with b.when(place.eq(first)):
                for at in b.range(first, last, lanes):
                    term = self._reducer.lift(b, self._cells(row.sources, at + lag), kernel.types[-1])
                    with ExitStack() as ready:
                        total = self._outer_total(self._row_total(term, groups), at, levels, ready)
                        self._store(row.target, at, total, cells)
                place.set(last)
            at = place.get()
            total = self._row_total(self._edge_term(row, at + lag), groups)
            with b.when(at >= 0), ExitStack() as ready:
                self._store_edge(row, at, self._outer_total(total, at, levels, ready), outer_cells)
            place.set(at + lanes)
            b.leave(end, place >= self._elements)
        with ExitStack() as ready:
            for level in levels:
                ready.enter_context(b.when(level.window >= 0))
            row.flush(first, last)

    def _cells(self, sources: Sequence[Pointer], element: Value) -> Cells:
        pairs = zip(self._kernel.layout.inputs, sources, strict=True)
        stored, *mask = (held.load(source + element * held.size, self._lanes) for held, source in pairs)
        return Cells(stored, hidden=mask[0] if mask else None)

    def _edge_term(self, row: Row, element: Value) -> State:
        b, types = self._b, self._kernel.types[-1]
        low, high = row.inside
        is_whole = (element >= low) & (element + self._lanes <= high)
        cells = self._cells(
            [x.where(is_whole, y) for x, y in zip(row.sources, row.copies, strict=True)], element
        )
        term = self._reducer.lift(b, cells, types)
        if self._kernel.layout.border:
            return term
        return term.where(
            self._lanes_under(high - element) & ~self._lanes_under(low - element),
            self._reducer.identity(b, types),
        )

    def _lanes_under(self, bound: Value) -> Value:
        type_ = self._kernel.layout.inputs[0].stored
        return self._b.vector(type_, range(self._lanes)) < bound.clamp(0, self._lanes).to(type_)

    def _row_total(self, term: State, groups: Groups | None) -> State:
        b, kernel = self._b, self._kernel
        names = count()

        def delayed(state: State, columns: int) -> State:
            recent = Recent(b, f"delay{next(names)}", state.types, self._lanes, columns * kernel.channels)
            return recent.delayed(state)

        if groups is None:
            return doubled(b, self._reducer, term, [kernel.sides[-1] or 1], delayed)[0]
        step, rest = doubled(b, self._reducer, term, [self._step, kernel.rest or 1], delayed)
        total = groups.push(0, step)
        groups.advance(self._lanes)
        return self._reducer.combine(b, rest, delayed(total, kernel.rest)) if kernel.rest else total

    def _outer_total(self, total: State, place: Value, levels: list[_Level], ready: ExitStack) -> State:
        """What follows, until ``ready`` closes, runs only if a window ends here along every axis."""
        for number, level in reversed([*enumerate(levels)]):
            total = total.to(self._kernel.types[number])
            total = (
                level.groups.push(place, total)
                if level.groups
                else self._doubled(number, level, place, total)
            )
            ready.enter_context(self._b.when(level.window >= 0))
            place += level.window * self._width(number)
        return total

    def _doubled(self, number: int, level: _Level, place: Value, term: State) -> State:
        width = self._width(number)
        used = 0

        def delayed(state: State, terms: int) -> State:
            nonlocal used
            slots = 1 << (terms - 1).bit_length()
            kept = self._kept(number, width * used, state.types)
            used += slots * state.types.size
            oldest = kept.at((level.position - terms & slots - 1) * width, place).load(self._lanes)
            kept.at((level.position & slots - 1) * width, place).store(state)
            return oldest

        return doubled(self._b, self._reducer, term, [self._kernel.sides[number] or 1], delayed)[0]

    def _store(self, target: Pointer, place: Value, total: State, cells: Index) -> None:
        (result,) = self._reducer.finish(self._b, total, cells, cells)
        (target + place * result.type.size).store(result)

    def _store_edge(self, row: Row, place: Value, total: State, outer_cells: Value) -> None:
        b, channels, column = self._b, self._kernel.channels, self._column
        if self._reducer.op == "sum":  # The lanes past the row must hold no sum that could be refused.
            total = total.where(
                self._lanes_under(self._elements - place), self._reducer.identity(b, total.types)
            )
        cells = outer_cells * column.kernel
        if not self._kernel.layout.border:
            # Distances to the ends of the row are cut down, so that 32 bits hold them.
            start = column.start + place // channels
            low, high = (
                end.clamp(-1, column.kernel + self._lanes).to(I32) for end in (-start, column.size - start)
            )
            own = (b.iota(self._lanes) + (place % channels).to(I32)) // channels
            cells = ((own + column.kernel.to(I32)).min(high) - own.max(low)).max(1) * outer_cells.to(I32)
        self._store(row.spare, place, total, cells)


def supports(task: Task) -> bool:
    """A median's state is all its cells in order, and its window is compiled in."""
    problem = task.problem
    if problem.reduction.op != "median":
        return not problem.reduction.is_rank
    return not any(task.is_cut(task.courses[place]) for place in task.slid) and problem.taps <= _MOST_SORTED


def plan(task: Task) -> Plan:
    problem, target, (*courses, channel) = task
    tiled = task.slid
    if channel.size > _FEW_CHANNELS or not tiled:
        tiled.append(len(courses))
        courses.append(channel)
    channels = 1 if len(courses) == len(task.courses) else int(channel.size)
    *outer, column = (courses[place] for place in tiled)

    reducer = reducer_for(problem, target)
    is_sorted = problem.reduction.is_rank
    # A sorted state grows by itself. Any other must first have room for the cells along its axis.
    cells = [*accumulate((course.kernel for course in (column, *outer[::-1])), mul, initial=1)][::-1]
    types = tuple(map(reducer.types, cells[1:] if is_sorted else cells[:-1]))
    lanes = target.vector_bytes // types[-1].widest
    step = lanes // math.gcd(lanes, channels)
    sides = [
        int(c.kernel) if is_sorted or (not task.is_cut(c) and c.kernel <= _SHORT_SIDE) else None
        for c in outer
    ]
    rest = 0
    if (
        tiled[-1] not in task.slid
        or is_sorted
        or (not task.is_cut(column) and column.kernel < _SHORT_STEPS * step)
    ):
        sides.append(int(column.kernel))
    else:
        sides.append(None)
        if task.is_cut(column):  # More missing cells change nothing, so all such windows get whole steps.
            kernel = most(round_up(column.kernel, step), 2 * step)
            axis = replace(column.axis, kernel=kernel, before=column.axis.before + kernel - column.kernel)
            column = courses[tiled[-1]] = column._replace(axis=axis)
        else:
            rest = int(column.kernel % step)

    # Doubling keeps at most two terms for each of a side's.
    depths = [
        (2 * side if side else course.kernel) * reducer.types(total).size
        for side, course, total in zip(sides, outer, cells, strict=False)
    ]
    wanted = [most(8 * course.kernel, 64) for course in outer[:1]] + [
        most(2 * c.kernel, 32) for c in outer[1:]
    ]
    column_bytes = (depths[0] * math.prod(wanted[1:]) if outer else 1) * channels
    reach = (2 if outer[1:] else 8) * column.kernel
    wanted.append(most(least(_TILE_BYTES // column_bytes, _LONGEST_ROW // channels), reach, 8 * lanes))
    tiling = task._replace(courses=courses).tiling(dict(zip(tiled, wanted, strict=True)))

    row = tiling.spans[-1] * channels + 2 * lanes
    sizes = {f"copy{number}": row * tensor.dtype.itemsize for number, tensor in enumerate(problem.inputs)}
    sizes[f"totals{len(outer)}"] = 0 if sides[-1] else column.kernel * channels * types[-1].size
    for level, depth in enumerate(depths):
        sizes[f"totals{level}"] = (
            depth * math.prod(tiling.sides[level + 1 : -1]) * (tiling.sides[-1] * channels + lanes)
        )
    parameters, scratch = tiling.with_scratch(**sizes, spare=row * problem.dst.dtype.itemsize)
    variant = RunningTotals(tiling.layout, reducer, lanes, channels, tuple(sides), types, rest)
    cost = tiling.tiles * math.prod(tiling.spans) * channels * reducer.types(cells[0]).size * 2
    return Plan(variant, parameters | course_parameters("channel", channel), tiling.tiles, cost, scratch)
