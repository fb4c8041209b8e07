"""The depth pass of the separable schedule: input slices to the slab, which is dense."""

from poolkit.cpu.codegen import tiles
from poolkit.cpu.codegen.values import Value
from poolkit.cpu.pooling.windows.separable.band import Depth, Spot, Tile
from poolkit.cpu.reducers.state import Buffer, State, Types

_UNROLLED_TAPS = 5


def _columns(tile: Tile) -> tuple[Value, Value]:
    """The slab's first column and its width. Rows that follow each other in memory are taken whole."""
    joined = tile.b["joins_rows"].ne(0)
    return joined.select(0, tile.left), joined.select(tile.frame.columns.size, tile.right - tile.left)


def slab(tile: Tile, plane: Value, row: Value, column: Value, element: Value, types: Types) -> Buffer:
    """So many elements on from an input row and column."""
    first, width = _columns(tile)
    pitch = width * tile.channels
    offsets = (column - first) * tile.channels, (row - tile.top) * pitch, element
    planes = plane * ((tile.bottom - tile.top) * pitch)
    return tile.frame.buffer(tile.b["slab"], types).plus(planes, *offsets)


def reduce_slices(tile: Tile, spec: Depth) -> None:
    b = tile.b
    first, width = _columns(tile)
    joined = b["joins_rows"].ne(0)
    cells = joined.select(tile.bottom - tile.top, 1) * width
    for run in tile.fitting(spec.runs, cells):
        for plane in tile.planes():
            for row in b.range(tile.top, joined.select(tile.top + 1, tile.bottom)):
                for spot in tile.spots(run, first, cells):
                    total = _window(tile, spec, tile.first_slice + plane, row, first, spot)
                    slab(tile, plane, row, first, spot.element, spec.types).store(total, mask=spot.mask)


def _window(tile: Tile, spec: Depth, out: Value, row: Value, column: Value, spot: Spot) -> State:
    b = tile.b
    frame = tile.frame
    slices = frame.slices
    front, count = slices.cells(out)

    def take(cell: Value, prefetch: bool) -> State:
        source = slices.source(cell) if slices.padded else cell
        address = tiles.address(b, "src", n=tile.n, c=tile.c, h=row, w=column, d=source) + spot.source
        if prefetch:
            (address + b["ahead"]).prefetch()

        def position() -> Value:
            return frame.position(row, spot.columns(), tile.top, source - front)

        state = frame.read(address, spot.lanes, spec.types, position, spot.step, spot.mask)
        return frame.or_outside(slices, cell, state, 1)

    steps = tile.layer.slices
    if steps.kernel and steps.stride and steps.kernel <= _UNROLLED_TAPS:
        shared = steps.kernel - steps.stride
        taps = [take(slices.start(out) + i * slices.dilation, i >= shared) for i in range(steps.kernel)]
        return frame.reducer.fold(b, taps)
    padding = frame.reducer.padding(b, spec.types, 0 if slices.uneven else slices.kernel - count)
    first = padding.splat(spot.lanes)
    return frame.reducer.loop(
        b, first, count, lambda i: take(front + i * slices.dilation, True), slices.kernel
    )
