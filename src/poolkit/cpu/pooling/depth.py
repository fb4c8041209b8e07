"""The depth pass of the separable schedule: input slices to the slab, which is dense."""

from poolkit.cpu.codegen import tiles
from poolkit.cpu.codegen.builder import Pointer
from poolkit.cpu.codegen.values import Type, Value
from poolkit.cpu.pooling.band import Depth, Spot, Tile

_UNROLLED_TAPS = 5


def _columns(tile: Tile) -> tuple[Value, Value]:
    """The slab's first column and its width. Rows that follow each other in memory are taken whole."""
    joined = tile.b["joins_rows"].ne(0)
    return joined.select(0, tile.left), joined.select(tile.frame.columns.size, tile.right - tile.left)


def slab(tile: Tile, plane: Value, row: Value, column: Value, element: Value, type_: Type) -> Pointer:
    """So many elements on from an input row and column."""
    first, width = _columns(tile)
    pitch = width * tile.channels
    offsets = (column - first) * tile.channels, (row - tile.top) * pitch, element
    planes = plane * ((tile.bottom - tile.top) * pitch * type_.size)
    return tile.b.scratch.plus(tile.b["slab"], planes, *(offset * type_.size for offset in offsets))


def reduce_slices(tile: Tile, spec: Depth) -> None:
    b, (first, width), joined = tile.b, _columns(tile), tile.b["joins_rows"].ne(0)
    cells = joined.select(tile.bottom - tile.top, 1) * width
    for plane in tile.planes():
        for row in b.range(tile.top, joined.select(tile.top + 1, tile.bottom)):
            for spot in tile.spots(spec.run, first, cells):
                total = _window(tile, spec, tile.first_slice + plane, row, first, spot)
                slab(tile, plane, row, first, spot.element, spec.type).store(total, mask=spot.mask)


def _window(tile: Tile, spec: Depth, out: Value, row: Value, column: Value, spot: Spot) -> Value:
    b, frame, slices, reducer = tile.b, tile.frame, tile.frame.slices, tile.frame.reducer
    front, count = slices.cells(out)

    def take(cell: Value, prefetch: bool) -> Value:
        source = slices.source(cell) if slices.padded else cell
        address = tiles.address(b, "src", 0, n=tile.n, c=tile.c, h=row, w=column, d=source) + spot.source
        if prefetch:
            (address + b["ahead"]).prefetch()
        step = None if tile.form.src_packed else b["src_w"]
        stored = tile.layer.element.load(address, spec.run.lanes, step, spot.mask)
        lifted = reducer.lift(
            b, stored, spec.type, lambda: frame.position(row, spot.columns(), tile.top, source - front)
        )
        return tile.frame.or_outside(slices, cell, lifted, 1)

    kernel, stride = tile.layer.slices.kernel, tile.layer.slices.stride
    if kernel and stride and kernel <= _UNROLLED_TAPS:
        taps = [take(slices.start(out) + i * slices.dilation, i >= kernel - stride) for i in range(kernel)]
        return reducer.fold(b, taps)
    total = b.variable(
        reducer.padding(b, spec.type, 0 if slices.uneven else slices.kernel - count).splat(spec.run.lanes)
    )
    for tap in b.range(0, count):
        total.set(reducer.combine(b, total.get(), take(front + tap * slices.dilation, True)))
    return total.get()
