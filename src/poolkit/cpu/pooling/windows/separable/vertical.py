"""The vertical pass of the separable schedule: input rows to the band."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from poolkit.cpu.codegen import tiles
from poolkit.cpu.codegen.builder import Index
from poolkit.cpu.codegen.runs import Run
from poolkit.cpu.codegen.values import I64, Value
from poolkit.cpu.pooling.windows.separable import depth
from poolkit.cpu.pooling.windows.separable.band import Spot, Tile, Vertical
from poolkit.cpu.reducers.state import Running, State, Types


@dataclass(frozen=True)
class _Column:
    """One vector's width of one plane of the tile, from top to bottom."""

    tile: Tile
    spec: Vertical
    slab: Types | None
    spot: Spot
    plane: Value

    def cell(self, row: Value, prefetch: bool = False, is_tap: bool = False) -> State:
        """The lifted vector of any row. If it is no tap of the band, even an unpadded layer may lack it."""
        tile = self.tile
        rows = tile.frame.rows
        spot = self.spot
        inside = row if is_tap and not rows.padded else rows.mirrored(row).clamp(tile.top, tile.bottom - 1)
        if self.slab:
            line = depth.slab(tile, self.plane, inside, tile.left, spot.element, self.slab)
            lifted = line.load(self.spot.lanes, spot.mask).to(self.spec.types)
        else:
            lifted = self._lift(inside, prefetch)
        return tile.frame.or_outside(rows, row, lifted, tile.frame.slices.kernel)

    def _lift(self, row: Value, prefetch: bool) -> State:
        tile = self.tile
        b = tile.b
        spot = self.spot
        corner = tiles.address(b, "src", n=tile.n, c=tile.c, d=tile.first_slice, w=tile.left)
        column = corner.plus(spot.source, self.plane * b["src_d"]).pinned()
        offset = row * b["src_h"]
        if prefetch:  # The horizontal pass loads nothing from memory, so the next rows are asked for early.
            ((column + b["ahead"]).pinned() + offset).prefetch()

        def position() -> Value:
            return tile.frame.position(row, spot.columns(), tile.top)

        return tile.frame.read(
            column + offset, self.spot.lanes, self.spec.types, position, spot.step, spot.mask
        )

    @property
    def _element(self) -> Value:
        return (self.tile.left - self.tile.origin) * self.tile.channels + self.spot.element

    def get(self, row: Value) -> State:
        """From the band."""
        return self.tile.band(row, self.plane, self._element, self.spec.types).load(self.spot.lanes)

    def put(self, row: Value, total: State) -> None:
        self.tile.band(row, self.plane, self._element, self.spec.types).store(total, mask=self.spot.mask)

    def empty(self) -> State:
        return self.tile.frame.reducer.empty(self.tile.b, self.spec.types, self.spot.lanes)


@dataclass(frozen=True)
class Pass:
    tile: Tile
    spec: Vertical
    run: Run
    slab: Types | None
    """None to read the input itself."""
    plane: Value | None

    def columns(self) -> Iterator[_Column]:
        tile = self.tile
        for spot in tile.spots(self.run, tile.left, tile.right - tile.left):
            for plane in tile.inner_planes(self.plane):
                yield _Column(tile, self.spec, self.slab, spot, plane)

    def reduce_rows(self) -> None:
        tile = self.tile
        spec = self.spec
        b = tile.b
        if spec.rows:
            for row in b.range(tile.first_row, tile.last_row, spec.rows):
                for column in self.columns():
                    _unrolled(column, row)
        elif spec.scans:
            group = b["group"]
            for anchor in b.range(tile.first_row // group * group, tile.last_row, group):
                first = anchor.max(tile.first_row)
                last = (anchor + group).min(tile.last_row)
                if tile.form.narrow or not tile.form.flat:
                    for column in self.columns():
                        _scan(column, anchor, first, last)
                else:
                    _scan_rows(self, anchor, first, last)
        else:
            for row in b.range(tile.first_row, tile.last_row):
                for column in self.columns():
                    _looped(column, row)

    def slide_rows(self, is_first: Value) -> None:
        """Add the rows that enter a window, and take away those that leave. A band goes on from the last."""
        tile = self.tile
        b = tile.b
        rows = tile.frame.rows
        with b.when(is_first):
            for column in self.columns():
                _looped(column, tile.first_row)
        for row in b.range(tile.first_row + is_first.to(I64), tile.last_row):
            above = row.eq(tile.first_row).select(row + b["band_rows"], row) - 1
            for column in self.columns():
                total = Running(b, column.get(above))
                for i in b.repeat(rows.stride, unroll=2):
                    entering = column.cell(rows.stop(row - 1) + i, True)
                    leaving = column.cell(rows.start(row - 1) + i)
                    total.set(total.get().each(Value.__add__, entering).each(Value.__sub__, leaving))
                column.put(row, total.get())


def _unrolled(column: _Column, first: Value) -> None:
    """Several output rows at once, so that each input row is loaded once for all of them."""
    tile = column.tile
    steps = tile.layer.rows
    reducer = tile.frame.reducer
    top = tile.frame.rows.start(first)
    assert steps.kernel and steps.stride
    shared = steps.kernel - steps.stride

    @cache
    def total(rows: range) -> State:
        if len(rows) == 1:
            return column.cell(top + rows[0], prefetch=rows[0] >= shared)
        cut = len(rows) - 1
        if not reducer.order_matters:
            # Cutting at the roundest row gives neighbouring windows pieces in common.
            cut = max(range(1, len(rows)), key=lambda i: rows[i] // rows.step & -(rows[i] // rows.step))
        return reducer.combine(tile.b, total(rows[:cut]), total(rows[cut:]))

    for i in range(column.spec.rows):
        start = i * steps.stride
        column.put(first + i, total(range(start, start + steps.kernel * steps.dilation, steps.dilation)))


def _looped(column: _Column, row: Value) -> None:
    frame = column.tile.frame
    top = frame.rows.start(row)

    def term(tap: Value) -> State:
        return column.cell(top + tap * frame.rows.dilation, is_tap=True)

    column.put(row, frame.reducer.loop(frame.b, column.empty(), frame.rows.taps(row), term))


def _scan(column: _Column, anchor: Value, first: Value, last: Value) -> None:
    """Van Herk's method, at a cost independent of the window's height.

    All windows of a group meet at a pivot. Running totals go up from it and down from it, and each window
    is one of each. Nothing is subtracted, so it serves max as well as sums, and no error builds up.
    """
    b = column.tile.b
    rows = column.tile.frame.rows
    reducer = column.tile.frame.reducer
    empty = column.empty()
    pivot = rows.stop(anchor)
    total = Running(b, empty)

    def take(start: Value, count: Index, direction: int) -> None:
        for i in b.repeat(count, unroll=2):
            reducer.add(b, total, column.cell(start + i * direction))

    take(pivot - 1, pivot - rows.start(last - 1), -1)
    column.put(last - 1, total.get())
    for step in b.range(1, last - first):
        row = last - 1 - step
        take(rows.start(row + 1) - 1, rows.stride, -1)
        column.put(row, total.get())

    total.set(empty)
    take(pivot, rows.stop(first) - pivot, 1)
    for row in b.range(first, last):
        column.put(row, reducer.combine(b, column.get(row), total.get()))
        take(rows.stop(row), rows.stride, 1)


def _scan_rows(down: Pass, anchor: Value, first: Value, last: Value) -> None:
    """`_scan` with whole rows streaming past, as a column of a wide image would fall into one cache set.

    A row's last vector overlaps its neighbour, so nothing may be updated in place. Upper totals wait one
    band row down, and the lower total moves between two spare rows.
    """
    tile = down.tile
    b = tile.b
    rows = tile.frame.rows
    reducer = tile.frame.reducer
    pivot = rows.stop(anchor)

    def spare(row: Value) -> Value:
        return tile.first_row + b["band_rows"] + 1 + (row & 1)

    def extended(column: _Column, total: State, start: Value, count: Index, direction: int) -> State:
        running = Running(b, total)
        for i in b.repeat(count, unroll=2):
            reducer.add(b, running, column.cell(start + i * direction, direction > 0))
        return running.get()

    for column in down.columns():
        empty = column.empty()
        column.put(last, extended(column, empty, pivot - 1, pivot - rows.start(last - 1), -1))
        column.put(spare(first), extended(column, empty, pivot, rows.stop(first) - pivot, 1))
    for step in b.range(1, last - first):
        below = last - step
        for column in down.columns():
            column.put(below, extended(column, column.get(below + 1), rows.start(below) - 1, rows.stride, -1))
    for row in b.range(first, last):
        for column in down.columns():
            lower = column.get(spare(row))
            column.put(row, reducer.combine(b, column.get(row + 1), lower))
            column.put(spare(row + 1), extended(column, lower, rows.stop(row), rows.stride, 1))
