"""Medians of an image of bytes, at a cost that ignores the window: the method of Perreault and Hébert.

Each column counts its cells in the window's rows, and the window adds up its columns. Values come in
**bands**. One vector counts the cells up to each band, and one for each band those up to each of its values.
A band's vector of the window catches up with the columns only when the median lies in it.
"""

from dataclasses import dataclass

from poolkit.core.sizes import most
from poolkit.cpu.codegen.builder import KernelBuilder, Pointer
from poolkit.cpu.codegen.values import I64, U8, U16, Value
from poolkit.cpu.pooling.filters.ranking import key_at
from poolkit.cpu.pooling.filters.sorting import Words, from_zero
from poolkit.cpu.pooling.filters.tiles import Layout, Task, tile_at
from poolkit.cpu.reducers.rank import Rank
from poolkit.cpu.runtime.job import Plan

_BANDS = 16
#: A column's vector for each band, then one for its missing cells, and then that of the bands.
_COLUMN = (_BANDS + 2) * _BANDS
_OF_BANDS = _COLUMN - _BANDS


@dataclass(frozen=True)
class Histograms:
    layout: Layout
    rank: Rank

    @property
    def name(self) -> str:
        return f"{self.rank.name}_histograms"

    def build(self, b: KernelBuilder) -> None:
        steps = b.table(U8, [0] * _BANDS + [1] * _BANDS) + _BANDS
        counts = b.scratch + b["columns"]
        for tile in b.range(*b.arguments[2:4]):
            site, (rows, columns) = tile_at(b, self.layout, tile)
            # A window's worth of empty columns stands before the first.
            behind = columns.kernel * _COLUMN
            counts.fill(b.constant(U8, 0), behind + columns.span * _COLUMN)
            for row in b.range(0, rows.span):
                top = row - (rows.kernel - 1)
                values = Words.at(b, "values", U16, row % rows.kernel * columns.span)
                source = rows.read(site, row)
                for column in b.range(0, columns.span):
                    own = counts + behind + column * _COLUMN
                    key, valid = key_at(b, self.layout, self.rank, columns.read(source, column))
                    old = (top > 0).select(values[column].to(I64), _BANDS**2)
                    new = valid.select(from_zero(key).to(I64), _BANDS**2)
                    values[column] = new
                    (own + (old & -_BANDS)).accumulate(-(steps + -(old & _BANDS - 1)).load(U8, _BANDS))
                    (own + (new & -_BANDS)).accumulate((steps + -(new & _BANDS - 1)).load(U8, _BANDS))
                    entering, leaving = ((steps + -(value >> 4)).load(U8, _BANDS) for value in (new, old))
                    (own + _OF_BANDS).accumulate(entering - leaving)
                with b.when(top >= 0):
                    window = _Window(b, counts, behind)
                    for column in b.range(0, columns.span):
                        window.advance()
                        left = column - (columns.kernel - 1)
                        with b.when(left >= 0):
                            columns.written(rows.written(site, top), left).output.store(
                                window.median(self.rank)
                            )


class _Window:
    def __init__(self, b: KernelBuilder, counts: Pointer, behind: Value) -> None:
        self._b = b
        self._counts = counts
        self._behind = behind
        self._end = b.variable(0)
        self._of_bands = b.variable(b.constant(U16, 0, _BANDS))
        self._kept = Words.at(b, "window", U16)
        self._ends = Words.at(b, "ends", I64)
        self._kept.clear(b.word(_COLUMN))
        self._ends.clear(b.word(_BANDS))

    def _change(self, offset: Value) -> Value:
        entering, leaving = (
            (self._counts + at).load(U8, _BANDS).to(U16) for at in (offset + self._behind, offset)
        )
        return entering - leaving

    def advance(self) -> None:
        self._of_bands.set(self._of_bands + self._change(self._end + _OF_BANDS))
        self._end.set(self._end + _COLUMN)

    def _lanes_up_to(self, counts: Value, bound: Value) -> Value:
        return self._b.intrinsic("ctpop", (counts <= bound).view(U16)).to(I64)

    def _value(self, place: Value) -> Value:
        """That of the cell which has so many under it."""
        b, of_bands = self._b, self._of_bands.get()
        band = self._lanes_up_to(of_bands, place)
        under = band.eq(0).select(0, of_bands.lane(band - 1 & _BANDS - 1))
        kept = self._kept.start + band * (_BANDS * U16.size)
        counts = b.variable(kept.load(U16, _BANDS))
        for offset in b.range(self._ends[band], self._end.get(), _COLUMN):
            counts.set(counts + self._change(offset + band * _BANDS))
        kept.store(counts.get())
        self._ends[band] = self._end.get()
        return band * _BANDS + self._lanes_up_to(counts.get(), place - under)

    def median(self, rank: Rank) -> Value:
        b = self._b
        count = self._of_bands.lane(_BANDS - 1)
        result = b.variable(b.constant(rank.results.output.stored, 0))

        def key(place: Value) -> Value:
            return self._value(place).to(rank.type) ^ rank.type.lowest

        with b.when(count > 0):
            low = key((count - 1) >> 1)
            result.set(rank.median(b, low, low, low))
            with b.when((count & 1).eq(0)):
                result.set(rank.median(b, low, key(count >> 1), low))
        return rank.or_mark(b, result.get(), count)


def supports(task: Task) -> bool:
    """A byte must count the cells of a column, and two bytes those of a window."""
    problem = task.problem
    if problem.reduction.op != "median" or problem.src.dtype.itemsize > 1 or len(task.slid) != 2:
        return False
    return task.courses[task.slid[0]].kernel < 1 << 8 and problem.taps < 1 << 16


def plan(task: Task) -> Plan:
    rows, columns = (task.courses[place].kernel for place in task.slid)
    tiling = task.tiling(dict(zip(task.slid, (most(8 * rows, 128), most(8 * columns, 256)), strict=True)))
    parameters, scratch = tiling.with_scratch(
        values=2 * rows * tiling.spans[1],
        columns=(columns + tiling.spans[1]) * _COLUMN,
        window=_COLUMN * U16.size,
        ends=_BANDS * I64.size,
    )
    cost = tiling.tiles * tiling.spans[0] * tiling.spans[1] * 256
    return Plan(Histograms(tiling.layout, Rank.of(task.problem)), parameters, tiling.tiles, cost, scratch)
