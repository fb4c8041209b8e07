"""Medians and modes of any window, one at a time, from counts that follow the window as it moves.

A step costs one face of the window, which moves along its longest side. To give cells of any type small
numbers that can be counted, those of a tile are sorted first.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from poolkit.core.sizes import isqrt, least, most
from poolkit.cpu.codegen.builder import KernelBuilder
from poolkit.cpu.codegen.values import BOOL, I32, I64, Value
from poolkit.cpu.pooling.filters.counts import Middle, MostFrequent
from poolkit.cpu.pooling.filters.sorting import BYTE_VALUES, Entries, Words
from poolkit.cpu.pooling.filters.tiles import Along, Layout, Site, Task, tile_at
from poolkit.cpu.reducers.base import Cells
from poolkit.cpu.reducers.rank import Rank
from poolkit.cpu.runtime.job import Plan

#: About so many cells enter the windows of a tile at most, so that a work item ends within a second.
_MOST_STEPS = 100_000_000


def key_at(b: KernelBuilder, layout: Layout, rank: Rank, site: Site) -> tuple[Value, Value]:
    """A cell's key, and whether it is valid."""
    pairs = zip(layout.inputs, site.inputs, strict=True)
    stored, *mask = (held.load(source) for held, source in pairs)
    if layout.border == "constant":
        stored, *mask = (site.is_inside.select(value, 0) for value in (stored, *mask))
    valid = b.constant(BOOL, 1) if layout.border else site.is_inside
    if rank.holes:
        valid &= rank.holes.valid(b, Cells(stored, hidden=mask[0] if mask else None))
    return rank.key(stored), valid


@dataclass(frozen=True)
class Ranking:
    """In scratch, a tile has a ``pitch`` along each axis. The window moves along the last."""

    layout: Layout
    rank: Rank

    @property
    def name(self) -> str:
        return f"{self.rank.name}_ranking"

    def build(self, b: KernelBuilder) -> None:
        numbers = Words.at(b, "numbers", I32)
        counter = MostFrequent if self.rank.op == "mode" else Middle
        for tile in b.range(*b.arguments[2:4]):
            site, axes = tile_at(b, self.layout, tile)
            *across, lead = axes
            face = [(axis.kernel, axis["pitch"]) for axis in across]
            whole = [(b[f"order{n}_kernel"], b[f"order{n}_pitch"]) for n in range(len(axes))]
            keys, count = self._numbered(b, site, axes, numbers)
            for row, corner in _walk(b, site, across, b.word(0), cells=False):
                tally = counter(b, self.rank, keys, count, not across)
                for position in b.range(0, lead.span):
                    window = position - (lead.kernel - 1)
                    for place in _box(b, corner + position * lead["pitch"], face):
                        tally.count(numbers[place].to(I64), 1)
                    with b.when(window >= 0):
                        start = corner + window * lead["pitch"]
                        in_order = (numbers[place].to(I64) for place in _box(b, start, whole))
                        lead.written(row, window).output.store(tally.result(in_order))
                        for place in _box(b, start, face):
                            tally.count(numbers[place].to(I64), -1)

    def _numbered(
        self, b: KernelBuilder, site: Site, axes: Sequence[Along], numbers: Words
    ) -> tuple[Words, Value]:
        """Give each valid cell the index of its key, and return the sorted keys and their count.

        For a mode, equal keys get the index of the first. All other cells get the number ``missing``.
        """
        entries = Entries(b, self.rank.type)
        keys, places = entries.lists()
        for cell, place in _walk(b, site, axes, b.word(0), cells=True):
            keys[entries.count], valid = key_at(b, self.layout, self.rank, cell)
            places[entries.count] = place
            numbers[place] = b["missing"]
            entries.count.set(entries.count + valid.to(I64))
        entries.sort()
        keys, places = entries.lists()
        first = b.variable(0)
        for index in b.range(0, entries.count):
            first.set(keys[index].eq(keys[first]).select(first, index) if self.rank.op == "mode" else index)
            numbers[places[index].to(I64)] = first.get()
        return keys, entries.count.get()


def _walk(
    b: KernelBuilder, site: Site, axes: Sequence[Along], place: Value, cells: bool
) -> Iterator[tuple[Site, Value]]:
    """The site and the place of each of a tile's cells along some axes, or else of each window."""
    if not axes:
        yield site, place
        return
    axis = axes[0]
    for at in b.range(0, axis.span if cells else axis.count):
        inner = axis.read(site, at) if cells else axis.written(site, at)
        yield from _walk(b, inner, axes[1:], place + at * axis["pitch"], cells)


def _box(b: KernelBuilder, place: Value, sides: Sequence[tuple[Value, Value]]) -> Iterator[Value]:
    """The places of a box that has these cells and pitches."""
    if not sides:
        yield place
        return
    cells, pitch = sides[0]
    for inner in b.range(place, place + cells * pitch, pitch):
        yield from _box(b, inner, sides[1:])


def plan(task: Task) -> Plan:
    problem = task.problem
    kernels = {place: task.courses[place].kernel for place in task.slid or [len(task.courses) - 1]}
    *across, lead = sorted(kernels, key=kernels.__getitem__)
    runs = _MOST_STEPS // (5 * problem.taps)
    widest = isqrt(runs) if across[1:] else runs
    wanted = {place: least(most(kernels[place] // len(across), 16), widest) for place in across}
    wanted[lead] = most(4 * kernels[lead] // max(len(across) ** 2, 1), 64 if across else 1024)
    tiling = task.tiling(wanted)
    rank = Rank.of(problem)
    # The number of the missing cells lies in a word and a block of its own.
    missing = math.prod(tiling.spans) + 4096 & -4096
    parameters, scratch = tiling.with_scratch(
        numbers=4 * missing,
        keys=2 * missing * rank.type.size,
        places=2 * missing * 4,
        starts=4 * BYTE_VALUES,
        counts=4 * missing + 4,
        totals=8 * (problem.taps + 1) + missing // 1024,
    )
    parameters |= {"missing": missing, "taps": problem.taps}

    # The moving axis is outermost in scratch, so a face is a few runs of numbers.
    spans = dict(zip(wanted, tiling.spans, strict=True))
    pitches = {lead: math.prod(tiling.spans[:-1])}
    pitches |= {place: math.prod(spans[later] for later in across[n + 1 :]) for n, place in enumerate(across)}
    parameters |= {f"axis{number}_pitch": pitches[place] for number, place in enumerate(wanted)}
    for number, place in enumerate(sorted(wanted, key=lambda place: -task.courses[place].rank)):
        parameters |= {f"order{number}_pitch": pitches[place], f"order{number}_kernel": kernels[place]}
    steps = tiling.tiles * tiling.spans[-1] * math.prod(tiling.sides[:-1])
    cost = steps * (512 + 64 * problem.taps // kernels[lead])
    return Plan(Ranking(tiling.layout, rank), parameters, tiling.tiles, cost, scratch)
