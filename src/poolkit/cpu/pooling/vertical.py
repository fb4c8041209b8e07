"""The vertical pass of the separable schedule: input rows to the band."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache

from poolkit.cpu.codegen import tiles
from poolkit.cpu.codegen.builder import Index, Pointer
from poolkit.cpu.codegen.values import I32, I64, Value
from poolkit.cpu.pooling.band import Tile, Vertical


@dataclass(frozen=True)
class _Column:
    """One vector's width of the tile, from top to bottom."""

    tile: Tile
    spec: Vertical
    source: Pointer
    band_offset: Value
    columns: Callable[[], Value]
    clamps: bool = True

    def cell(self, row: Value, prefetch: bool = False) -> Value:
        """The lifted vector of any row, in the input or not."""
        tile, frame, b = self.tile, self.tile.frame, self.tile.b
        # An unrolled step can run past the band's last row, so even an unpadded layer clamps.
        inside = row.clamp(0, frame.rows.size - 1) if self.clamps else row
        step = None if tile.form.src_packed else b["src_w"]
        line = self.source + inside * b["src_h"]
        if prefetch:  # The horizontal pass loads nothing from memory, so the next rows are asked for early.
            (line + b["ahead"]).prefetch()
        stored = line.load(tile.layer.element.stored, self.spec.lanes, step)
        lifted = frame.reducer.lift(
            b, stored, self.spec.type, lambda: frame.position(inside, self.columns(), tile.top)
        )
        # Undilated, the edge row is already in the window, so repeating it keeps a max.
        if not (tile.layer.padded and self.clamps) or (frame.reducer.idempotent and frame.rows.dilation == 1):
            return lifted
        return row.eq(inside).select(lifted, frame.reducer.padding(b, self.spec.type, 1))

    def slot(self, row: Value) -> Pointer:
        return self.tile.band_row(row, self.spec.type) + self.band_offset * self.spec.type.size


def reduce_rows(tile: Tile, spec: Vertical) -> None:
    b = tile.b
    if spec.rows and tile.form.narrow:
        for column in _columns(tile, spec):
            _descend(column)
    elif spec.rows:
        for row in b.range(tile.first_row, tile.last_row, spec.rows):
            for column in _columns(tile, spec):
                _unrolled(column, row, spec.rows, {})
    elif spec.scans:
        group = b["group"]
        for anchor in b.range(tile.first_row // group * group, tile.last_row, group):
            first, last = anchor.max(tile.first_row), (anchor + group).min(tile.last_row)
            if tile.form.narrow or not tile.form.flat:
                for column in _columns(tile, spec):
                    _scan(column, anchor, first, last)
            else:
                _scan_rows(tile, spec, anchor, first, last)
    else:
        for row in b.range(tile.first_row, tile.last_row):
            for column in _columns(tile, spec):
                _looped(column, row)


def slide_rows(tile: Tile, spec: Vertical, is_first: Value) -> None:
    """Add the rows that enter a window, and take away those that leave. A band goes on from the last one."""
    b, rows = tile.b, tile.frame.rows
    with b.when(is_first):
        for column in _columns(tile, spec):
            _looped(column, tile.first_row)
    for row in b.range(tile.first_row + is_first.to(I64), tile.last_row):
        above = row.eq(tile.first_row).select(row + b["band_rows"], row) - 1
        for column in _columns(tile, spec):
            total = b.variable(column.slot(above).load(spec.type, spec.lanes))
            for i in b.repeat(rows.stride, unroll=2):
                total.set(
                    total + column.cell(rows.stop(row - 1) + i, True) - column.cell(rows.start(row - 1) + i)
                )
            column.slot(row).store(total.get())


def _columns(tile: Tile, spec: Vertical) -> Iterator[_Column]:
    b, form, size = tile.b, tile.form, tile.layer.element.size
    first = tile.left.max(0)
    count = tile.frame.columns.stop(tile.last_column - 1).min(tile.frame.columns.size) - first
    origin = tiles.address(b, "src", 0, n=tile.n, c=tile.c, w=first)
    skipped = (first - tile.left) * form.channels
    if form.flat:
        for at in b.sweep(count * form.channels, spec.lanes):
            source = origin + at * (size if form.src_packed else b["src_w"])
            lane = b.iota(spec.lanes) + at.to(I32)
            yield _Column(tile, spec, source, skipped + at, lambda: lane // form.channels + first.to(I32))  # noqa: B023
    else:
        for pixel in b.range(0, count):
            for c in b.sweep(form.channels, spec.lanes):
                source = origin + pixel * b["src_w"] + c * size
                yield _Column(tile, spec, source, skipped + pixel * form.channels + c, lambda: first + pixel)  # noqa: B023


def _descend(column: _Column) -> None:
    """From top to bottom, keeping in registers the rows that one step shares with the next.

    Steps that lie within the input need no clamp. The others go one row at a time.
    """
    tile, b, rows, steps = column.tile, column.tile.b, column.tile.frame.rows, column.tile.layer.rows
    assert steps.kernel and steps.stride
    shared, stride = (steps.kernel - steps.stride if steps.dilation == 1 else 0), steps.stride
    kept = [b.variable(column.cell(rows.start(tile.first_row) + row)) for row in range(shared)]
    position = b.variable(tile.first_row)

    def advance(source: _Column, count: int) -> None:
        cells = {row: variable.get() for row, variable in enumerate(kept)}
        _unrolled(source, position.get(), count, cells)
        for row, variable in enumerate(kept):
            variable.set(cells[count * stride + row])
        position.set(position + count)

    stop = tile.last_row.min(rows.interior("stop")) - (column.spec.rows - 1)
    with b.loop() as done:
        with b.when(rows.start(position.get()) + len(kept) >= 0):
            for _ in b.range(position.get(), stop, column.spec.rows):
                advance(replace(column, clamps=False), column.spec.rows)
        b.leave(done, position >= tile.last_row)
        advance(column, 1)


def _unrolled(column: _Column, first: Value, count: int, cells: dict[int, Value]) -> None:
    """Several output rows at once, so that each input row is loaded into ``cells`` once for all of them."""
    tile, steps = column.tile, column.tile.layer.rows
    reducer, top = tile.frame.reducer, tile.frame.rows.start(first)
    assert steps.kernel and steps.stride
    shared = steps.kernel - steps.stride

    @cache
    def total(rows: range) -> Value:
        if len(rows) == 1:
            if rows[0] not in cells:
                cells[rows[0]] = column.cell(top + rows[0], prefetch=rows[0] >= shared)
            return cells[rows[0]]
        cut = len(rows) - 1
        if not reducer.order_matters:
            # Cutting at the roundest row gives neighbouring windows pieces in common.
            cut = max(range(1, len(rows)), key=lambda i: rows[i] // rows.step & -(rows[i] // rows.step))
        return reducer.combine(tile.b, total(rows[:cut]), total(rows[cut:]))

    for i in range(count):
        start = i * steps.stride
        column.slot(first + i).store(
            total(range(start, start + steps.kernel * steps.dilation, steps.dilation))
        )


def _looped(column: _Column, row: Value) -> None:
    b, rows, reducer = column.tile.b, column.tile.frame.rows, column.tile.frame.reducer
    total = b.variable(reducer.identity(b, column.spec.type).splat(column.spec.lanes))
    for source in b.range(rows.start(row), rows.stop(row), rows.dilation):
        total.set(reducer.combine(b, total.get(), column.cell(source)))
    column.slot(row).store(total.get())


def _scan(column: _Column, anchor: Value, first: Value, last: Value) -> None:
    """Van Herk's method, at a cost independent of the window's height.

    All windows of a group meet at a pivot. Running totals go up from it and down from it, and each window
    is one of each. Nothing is subtracted, so it serves max as well as sums, and no error builds up.
    """
    b, rows, reducer = column.tile.b, column.tile.frame.rows, column.tile.frame.reducer
    empty = reducer.identity(b, column.spec.type).splat(column.spec.lanes)
    pivot, total = rows.stop(anchor), b.variable(empty)

    def take(start: Value, count: Index, direction: int) -> None:
        for i in b.repeat(count, unroll=2):
            total.set(reducer.combine(b, total.get(), column.cell(start + i * direction)))

    take(pivot - 1, pivot - rows.start(last - 1), -1)
    column.slot(last - 1).store(total.get())
    for step in b.range(1, last - first):
        row = last - 1 - step
        take(rows.start(row + 1) - 1, rows.stride, -1)
        column.slot(row).store(total.get())

    total.set(empty)
    take(pivot, rows.stop(first) - pivot, 1)
    for row in b.range(first, last):
        slot = column.slot(row)
        slot.store(reducer.combine(b, slot.load(total.type, total.lanes), total.get()))
        take(rows.stop(row), rows.stride, 1)


def _scan_rows(tile: Tile, spec: Vertical, anchor: Value, first: Value, last: Value) -> None:
    """`_scan` with whole rows streaming past, as a column of a wide image would fall into one cache set.

    A row's last vector overlaps its neighbour, so nothing may be updated in place. Upper totals wait one
    band row down, and the lower total moves between two spare rows.
    """
    b, rows, reducer = tile.b, tile.frame.rows, tile.frame.reducer
    pivot = rows.stop(anchor)

    def spare(row: Value) -> Value:
        return tile.first_row + b["band_rows"] + 1 + (row & 1)

    def held(column: _Column, row: Value) -> Value:
        return column.slot(row).load(spec.type, spec.lanes)

    def extended(column: _Column, total: Value, start: Value, count: Index, direction: int) -> Value:
        running = b.variable(total)
        for i in b.repeat(count, unroll=2):
            running.set(reducer.combine(b, running.get(), column.cell(start + i * direction, direction > 0)))
        return running.get()

    empty = reducer.identity(b, spec.type).splat(spec.lanes)
    for column in _columns(tile, spec):
        column.slot(last).store(extended(column, empty, pivot - 1, pivot - rows.start(last - 1), -1))
        column.slot(spare(first)).store(extended(column, empty, pivot, rows.stop(first) - pivot, 1))
    for step in b.range(1, last - first):
        below = last - step
        for column in _columns(tile, spec):
            column.slot(below).store(
                extended(column, held(column, below + 1), rows.start(below) - 1, rows.stride, -1)
            )
    for row in b.range(first, last):
        for column in _columns(tile, spec):
            lower = held(column, spare(row))
            column.slot(row).store(reducer.combine(b, held(column, row + 1), lower))
            column.slot(spare(row + 1)).store(extended(column, lower, rows.stop(row), rows.stride, 1))
