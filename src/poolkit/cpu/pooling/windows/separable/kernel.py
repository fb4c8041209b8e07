"""The separable schedule's kernel: the walk over its tiles, and the passes that each goes through."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from poolkit.cpu.codegen import tiles
from poolkit.cpu.codegen.builder import KernelBuilder, product
from poolkit.cpu.codegen.runs import Run
from poolkit.cpu.codegen.values import U8, Value
from poolkit.cpu.pooling.shared.frame import Frame
from poolkit.cpu.pooling.shared.layer import WindowKernel
from poolkit.cpu.pooling.windows.separable import depth, horizontal
from poolkit.cpu.pooling.windows.separable.band import Depth, Form, Horizontal, Tile, Vertical
from poolkit.cpu.pooling.windows.separable.vertical import Pass


@dataclass(frozen=True)
class Separable(WindowKernel):
    form: Form
    depth: Depth | None
    vertical: Vertical
    horizontal: Horizontal
    border: Run | None
    """Over the channels of a cell of a border."""

    @property
    def name(self) -> str:
        return self.layer.name("separable")

    def build(self, b: KernelBuilder) -> None:
        frame = Frame(b, self.layer, self.form.dst_packed)
        prepared = b.variable(-1)
        if self.layer.element.is_float:
            # Idle lanes take in what lies past the lines. A NaN or a subnormal there would cost time.
            for start in frame.buffer(0, self.layer.total).starts:
                start.fill(b.constant(U8, 0), b["counts"])
        for n, block, stack, band, strip in self._items(b):
            tile = self._tile(frame, n, block, stack, band, strip)
            with b.when(prepared.ne(strip)):
                prepared.set(strip)
                self._prepare_strip(tile)
            if self.depth:
                depth.reduce_slices(tile, self.depth)
            for filled in self._bands(tile):
                if self.border:
                    self._write_border(filled, self.border)
                horizontal.reduce_columns(filled, self.horizontal, self.vertical.types)
        frame.reducer.conclude(b)

    def _items(self, b: KernelBuilder) -> Iterator[list[Value]]:
        """Tiles go in the order of the input's memory, unless they share slices."""
        inner = ["bands", "strip_parts", "stacks"] if self.depth else ["stacks", "bands", "strip_parts"]
        order = ["blocks", *inner] if self.form.channels == 1 else [*inner, "blocks"]
        for n, *rest in b.items(*(b[name] for name in order)):
            yield [n, *(rest[order.index(name)] for name in ("blocks", "stacks", "bands", "strip_parts"))]

    def _tile(self, frame: Frame, n: Value, block: Value, stack: Value, band: Value, strip: Value) -> Tile:
        b = frame.b
        channels = self.form.channels or b["cell"]
        first_slice = b["first_slice"] + stack * b["stack"]
        anchor = (b["first_band"] + band) * b["tile_rows"]
        rows = anchor.max(b["first_row"]), (anchor + b["tile_rows"]).min(b["last_row"])
        columns = tiles.share(b, "strip", strip)
        return Tile(
            frame,
            self.form,
            n,
            (block * channels).min(b["channels"] - channels),
            first_slice,
            b["stack"].min(b["last_slice"] - first_slice),
            *rows,
            *columns,
            *frame.rows.reach(*rows),
            *frame.columns.reach(*columns),
        )

    def _bands(self, tile: Tile) -> Iterator[Tile]:
        """The vertical pass. Sliding totals are dear to start, so their tile is many bands tall."""
        if not self.vertical.slides:
            for down in self._passes(tile):
                down.reduce_rows()
            yield tile
            return
        for first in tile.b.range(tile.first_row, tile.last_row, tile.b["band_rows"]):
            band = replace(tile, first_row=first, last_row=(first + tile.b["band_rows"]).min(tile.last_row))
            for down in self._passes(band):
                down.slide_rows(first.eq(tile.first_row))
            yield band

    def _passes(self, tile: Tile) -> Iterator[Pass]:
        slab = self.depth.types if self.depth else None
        for run in tile.fitting(self.vertical.runs, tile.right - tile.left):
            for plane in tile.outer_planes():
                yield Pass(tile, self.vertical, run, slab, plane)

    def _prepare_strip(self, tile: Tile) -> None:
        """Write the band's padding and the tables, which hold until the strip changes."""
        b = tile.b
        frame = tile.frame
        types = self.vertical.types
        if self.layer.divisor == "counted" or self.layer.columns.uneven:
            horizontal.write_tables(tile)
        if not frame.columns.padded:
            return
        lanes = max(b.target.vector_bytes // types.widest, 1)
        height = product(frame.slices.kernel, frame.rows.kernel)
        padding = frame.reducer.padding(b, types, height).splat(lanes)
        # Stores may run on into cells that the vertical pass fills, or into the next line's padding.
        for line in b.range(0, b["band_rows"] * b["stack"]):
            start = frame.buffer(0, types).plus(b["lead"], line * b["pitch"])
            for at in b.range(0, (tile.left - tile.origin) * tile.channels, lanes):
                start.plus(at).store(padding)
            for at in b.range((tile.right - tile.origin) * tile.channels, b["pitch"], lanes):
                start.plus(at).store(padding)

    def _write_border(self, tile: Tile, run: Run) -> None:
        """Give the cells of the band that lie in the border their values."""
        b = tile.b
        columns = tile.frame.columns
        types = self.vertical.types
        low, high = columns.held
        start = columns.start(tile.first_column).max(low)
        stop = columns.stop(tile.last_column - 1).min(high)
        for cell in b.range_around(start, stop, start.max(0), stop.min(columns.size)):
            for c, mask in run.sweep(b, tile.channels):
                source, target = (
                    (at - tile.origin) * tile.channels + c for at in (columns.source(cell), cell)
                )
                for row in b.range(tile.first_row, tile.last_row):
                    for plane in tile.planes():
                        if columns.border == "constant":
                            value = tile.frame.zero(types, run.lanes)
                        else:
                            value = tile.band(row, plane, source, types).load(run.lanes)
                        tile.band(row, plane, target, types).store(value, mask=mask)
