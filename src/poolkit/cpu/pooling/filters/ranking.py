"""Medians and modes of large windows, one at a time, from counts that follow a window as it moves.

A step costs one face of the window, and the window moves along its longest side. To give cells of any type
small numbers that can be counted, those of a tile are sorted first. An image of bytes needs no sorting, and
its median costs the same for any window.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from poolkit.core.sizes import most
from poolkit.cpu.codegen.builder import KernelBuilder, Pointer
from poolkit.cpu.codegen.values import BOOL, I32, I64, U8, U16, Value
from poolkit.cpu.pooling.filters.counts import (
    BLOCK,
    Middle,
    MostFrequent,
    Words,
    from_lane,
    lanes_up_to,
)
from poolkit.cpu.pooling.filters.tiles import Along, Layout, Site, Task, Tiling, tile_at
from poolkit.cpu.reducers.base import Cells
from poolkit.cpu.reducers.rank import Rank
from poolkit.cpu.reducers.results import unsigned
from poolkit.cpu.runtime.job import Plan

_BYTE_VALUES = 256


@dataclass(frozen=True)
class _Kernel:
    """In scratch, a tile has a ``pitch`` along each axis. The window moves along the last."""

    layout: Layout
    rank: Rank

    def _keys(
        self, b: KernelBuilder, site: Site, axes: Sequence[Along], place: Value
    ) -> Iterator[tuple[Value, Value, Value]]:
        """Each cell of a tile: its place, its key, and whether it is valid."""
        if axes:
            for position in b.range(0, axes[0].span):
                yield from self._keys(
                    b, axes[0].read(site, position), axes[1:], place + position * axes[0]["pitch"]
                )
            return
        pairs = zip(self.layout.inputs, site.inputs, strict=True)
        stored, *mask = (site.is_inside.select(held.load(source), 0) for held, source in pairs)
        valid = b.constant(BOOL, 1) if self.layout.border else site.is_inside
        if self.rank.holes:
            valid &= self.rank.holes.valid(b, Cells(stored, hidden=mask[0] if mask else None))
        yield place, self.rank.key(stored), valid

    def _byte(self, key: Value, number: Value | int) -> Value:
        """Of a key, in which the lowest is all zeros."""
        shift = (key.code.constant(I64, 8) * number).to(unsigned(key).type)
        return (unsigned(key ^ key.type.lowest) >> shift).to(U8).to(I64)


@dataclass(frozen=True)
class Ranking(_Kernel):
    @property
    def name(self) -> str:
        return f"{self.rank.name}_ranking"

    def build(self, b: KernelBuilder) -> None:
        for tile in b.range(*b.arguments[2:4]):
            site, axes = tile_at(b, self.layout, tile)
            *across, lead = axes
            numbers = Words(b.scratch + b["numbers"], I32)
            keys, count = self._numbered(b, site, axes, numbers)
            for row, corner in _runs(b, site, across, b.word(0)):
                tally = (MostFrequent if self.rank.op == "mode" else Middle)(b, self.rank, keys, count)
                for position in b.range(0, lead.span):
                    window = position - (lead.kernel - 1)
                    face = [(axis.kernel, axis["pitch"]) for axis in across]
                    for place in _box(b, corner + position * lead["pitch"], face):
                        tally.count(numbers[place].to(I64), 1)
                    with b.when(window >= 0):
                        start = corner + window * lead["pitch"]
                        order = [(b[f"order{n}_kernel"], b[f"order{n}_pitch"]) for n in range(len(axes))]
                        in_order = (numbers[place].to(I64) for place in _box(b, start, order))
                        lead.written(row, window).output.store(tally.result(in_order))
                        for place in _box(b, start, face):
                            tally.count(numbers[place].to(I64), -1)

    def _numbered(
        self, b: KernelBuilder, site: Site, axes: Sequence[Along], numbers: Words
    ) -> tuple[Words, Value]:
        """Give each valid cell the index of its key, and return the sorted keys and their count.

        For a mode, equal keys get the index of the first. All other cells get a number past them all.
        """
        type_ = self.rank.type
        side = b.variable(0)

        def lists(offset: Value) -> tuple[Words, Words]:
            return Words(b.scratch + b["keys"] + offset * type_.size, type_), Words(
                b.scratch + b["places"] + offset * 4, I32
            )

        keys, places = lists(side.get())
        found = b.variable(0)
        for place, key, valid in self._keys(b, site, axes, b.word(0)):
            keys[found] = key
            places[found] = place
            numbers[place] = b["missing"]
            found.set(found + valid.to(I64))
        count = found.get()

        # A radix sort, from the lowest byte, between the two sides of each list.
        starts = Words(b.scratch + b["starts"], I32)
        for number in b.range(0, type_.size):
            keys, places = lists(side.get())
            starts.clear(b.word(_BYTE_VALUES))
            for index in b.range(0, count):
                starts[self._byte(keys[index], number)] += 1
            with b.when(starts[self._byte(keys[0], number)] < count.to(I32)):
                total = b.variable(b.constant(I32, 0))
                for byte in b.range(0, _BYTE_VALUES):
                    own = starts[byte]
                    starts[byte] = total.get()
                    total.set(total + own)
                side.set(b["missing"] - side)
                new_keys, new_places = lists(side.get())
                for index in b.range(0, count):
                    key = keys[index]
                    target = starts[self._byte(key, number)]
                    starts[self._byte(key, number)] = target + 1
                    new_keys[target.to(I64)] = key
                    new_places[target.to(I64)] = places[index]

        keys, places = lists(side.get())
        first = b.variable(0)
        for index in b.range(0, count):
            first.set(
                keys[index].eq(keys[first]).select(first.get(), index) if self.rank.op == "mode" else index
            )
            numbers[places[index].to(I64)] = first.get()
        return keys, count


def _runs(b: KernelBuilder, site: Site, axes: Sequence[Along], corner: Value) -> Iterator[tuple[Site, Value]]:
    """Where the results of each run of windows go, and the place of its first cell."""
    if not axes:
        yield site, corner
        return
    for window in b.range(0, axes[0].count):
        yield from _runs(b, axes[0].written(site, window), axes[1:], corner + window * axes[0]["pitch"])


def _box(b: KernelBuilder, place: Value, sides: Sequence[tuple[Value, Value]]) -> Iterator[Value]:
    """The places of a box that has these cells and pitches."""
    if not sides:
        yield place
        return
    cells, pitch = sides[0]
    for inner in b.range(place, place + cells * pitch, pitch):
        yield from _box(b, inner, sides[1:])


@dataclass(frozen=True)
class Histograms(_Kernel):
    """Each column counts the cells up to each value in the window's rows, and the window sums its columns."""

    @property
    def name(self) -> str:
        return f"{self.rank.name}_histograms"

    def build(self, b: KernelBuilder) -> None:
        for tile in b.range(*b.arguments[2:4]):
            site, (rows, columns) = tile_at(b, self.layout, tile)
            values = Words(b.scratch + b["numbers"], U16)
            for place, key, valid in self._keys(b, site, [rows, columns], b.word(0)):
                values[place] = valid.select(self._byte(key, 0), _BYTE_VALUES)
            # Empty columns stand before the first.
            counts = b.scratch + b["columns"]
            counts.fill(b.constant(U8, 0), (columns.kernel + columns.span) * _BYTE_VALUES)
            for row in b.range(0, rows.span):
                top = row - (rows.kernel - 1)
                window = b.variable(b.constant(U16, 0, _BYTE_VALUES))
                for column in b.range(0, columns.span):
                    own = counts + (columns.kernel + column) * _BYTE_VALUES
                    old = values[(top - 1).max(0) * rows["pitch"] + column * columns["pitch"]]
                    new = values[row * rows["pitch"] + column * columns["pitch"]]
                    change = from_lane(b, new.to(I64), U8, _BYTE_VALUES) - from_lane(
                        b, (top > 0).select(old, _BYTE_VALUES).to(I64), U8, _BYTE_VALUES
                    )
                    entering = own.load(U8, _BYTE_VALUES) + change
                    own.store(entering)
                    with b.when(top >= 0):
                        leaving = (counts + column * _BYTE_VALUES).load(U8, _BYTE_VALUES)
                        window.set(window + entering.to(U16) - leaving.to(U16))
                        left = column - (columns.kernel - 1)
                        with b.when(left >= 0):
                            self._write(
                                b, window.get(), columns.written(rows.written(site, top), left).output
                            )

    def _write(self, b: KernelBuilder, window: Value, target: Pointer) -> None:
        count = window.lane(_BYTE_VALUES - 1)
        low = lanes_up_to(b, window, (count - 1) >> 1)
        high = b.variable(low)
        with b.when((count & 1).eq(0)):
            high.set(lanes_up_to(b, window, count >> 1))
        keys = [value.to(self.rank.type) ^ self.rank.type.lowest for value in (low, high.get(), low)]
        target.store(self.rank.or_mark(b, self.rank.median(b, *keys), count.to(I64)))


def _tiled(task: Task, wanted: dict[int, int]) -> Tiling:
    """With the pitches of a tile whose cells lie in the order of memory."""
    tiling = task.tiling(wanted)
    spans = dict(zip(wanted, tiling.spans, strict=True))
    pitches = {place: math.prod(span for later, span in spans.items() if later > place) for place in wanted}
    for number, place in enumerate(wanted):
        tiling.parameters[f"axis{number}_pitch"] = pitches[place]
    for number, place in enumerate(sorted(wanted, key=lambda place: -task.courses[place].rank)):
        tiling.parameters[f"order{number}_pitch"] = pitches[place]
        tiling.parameters[f"order{number}_kernel"] = task.courses[place].kernel
    return tiling


def ranking_plan(task: Task) -> Plan:
    kernels = {place: task.courses[place].kernel for place in task.slid or [len(task.courses) - 1]}
    *across, lead = sorted(kernels, key=kernels.__getitem__)
    wanted = {place: most(kernels[place] // len(across), 16) for place in across}
    wanted[lead] = most(4 * kernels[lead] // most(len(across) ** 2, 1), 64 if across else 1024)
    tiling = _tiled(task, wanted)
    rank = Rank.of(task.problem)
    missing = math.prod(tiling.spans) + BLOCK & -BLOCK
    parameters, scratch = tiling.with_scratch(
        numbers=4 * missing,
        keys=2 * missing * rank.type.size,
        places=2 * missing * 4,
        starts=4 * _BYTE_VALUES,
        counts=4 * (missing + BLOCK),
        totals=8 * (task.problem.taps + 1) if rank.op == "mode" else missing // 8 + BLOCK,
    )
    parameters |= {"missing": missing, "taps": task.problem.taps}
    steps = tiling.tiles * tiling.spans[-1] * math.prod(tiling.sides[:-1])
    cost = steps * (256 + 32 * math.prod(kernels[place] for place in across))
    return Plan(Ranking(tiling.layout, rank), parameters, tiling.tiles, cost, scratch)


def has_histograms(task: Task) -> bool:
    """A byte must count the cells of a column, and two bytes those of a window."""
    problem = task.problem
    if problem.reduction.op != "median" or problem.src.dtype.itemsize > 1 or len(task.slid) != 2:
        return False
    return task.courses[task.slid[0]].kernel < 1 << 8 and problem.taps < 1 << 16


def histograms_plan(task: Task) -> Plan:
    rows, columns = (task.courses[place].kernel for place in task.slid)
    tiling = _tiled(task, dict(zip(task.slid, (most(8 * rows, 128), most(8 * columns, 128)), strict=True)))
    cells = math.prod(tiling.spans)
    parameters, scratch = tiling.with_scratch(
        numbers=2 * cells, columns=(columns + tiling.spans[1]) * _BYTE_VALUES
    )
    return Plan(
        Histograms(tiling.layout, Rank.of(task.problem)),
        parameters,
        tiling.tiles,
        tiling.tiles * cells * 256,
        scratch,
    )
