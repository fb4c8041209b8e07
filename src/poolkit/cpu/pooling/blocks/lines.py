"""Blocks of any size, in two steps: their rows are combined in a line of scratch, and then its columns."""

from dataclasses import dataclass

from poolkit.core.integers import ceil_div
from poolkit.cpu.codegen.builder import Pointer
from poolkit.cpu.codegen.values import I32, Value
from poolkit.cpu.pooling.blocks.boxes import CHANNEL, COLUMN, Box, Row, Stream, View
from poolkit.cpu.pooling.blocks.division import Division
from poolkit.cpu.pooling.blocks.tallies import Running, Tally

#: From this width, vectors run along the columns of a block. Under it, each lane takes a block of its own.
WIDE = 24

_BLOCKS_TOGETHER = 8
_ROWS_TOGETHER = 8
_LINE_BYTES = 64 << 10
_MOST_LANES = 64


@dataclass(frozen=True)
class Lines:
    """Each pass reads one of two lines and writes the other, so that its last vector can step back."""

    tally: Tally
    lanes: int
    wide: bool

    @property
    def least_blocks(self) -> int:
        return 1 if self.wide else _BLOCKS_TOGETHER

    @property
    def most_row(self) -> int:
        return _LINE_BYTES // self.tally.size

    def line_cells(self, division: Division) -> int:
        """With room for a vector to be read past the end."""
        column, channel = division.grid.column, division.grid.channel
        cells = min(division.largest[COLUMN] * column.kernel, column.size) * channel.size
        return 2 * (ceil_div(cells, _MOST_LANES) + 1) * _MOST_LANES

    def run(self, box: Box) -> None:
        b, column = box.b, box.column
        covered = (column.whole >= _BLOCKS_TOGETHER).select(column.whole, 0)
        for row in box.rows():
            lined = row._replace(source=self._filled(box, row))
            if self.wide:
                for block in box.singles(lined, b.word(0)):
                    with b.when(b.word(block.taps[-1]) >= WIDE):
                        self._along(box, block)
                    with b.when(b.word(block.taps[-1]) < WIDE):  # As it would add in a chunk of its own.
                        self._gathered(box, block, 1)
                continue
            with b.when(covered > 0):
                for first in b.sweep(covered, _BLOCKS_TOGETHER):
                    for channel in b.repeat(box.channels, unroll=1):
                        blocks = lined.entered(COLUMN, column, first, whole=True).along_channels(channel)
                        self._gathered(box, blocks, _BLOCKS_TOGETHER)
            for block in box.singles(lined, covered):
                self._gathered(box, block, 1)

    def _line(self, box: Box, which: Value) -> View:
        streams, at = [], box.b.scratch
        for type_ in self.tally.types:
            line: Pointer = at + which * (box.b["line_cells"] >> 1) * type_.size
            streams.append(Stream(line, type_, ((box.shape.channels or 1) * type_.size, type_.size)))
            at += box.b["line_cells"] * type_.size
        return View(box.b, streams)

    def _filled(self, box: Box, row: Row) -> View:
        b, tally, column, inner = box.b, self.tally, box.column, len(row.taps) - 1
        length, passes = (column.out * column.kernel).min(column.entries) * box.channels, b.variable(0)
        for plane in row.source.cells(row.taps[:inner]):
            for first in b.range(0, row.taps[inner], _ROWS_TOGETHER):
                rows = (b.word(row.taps[inner]) - first).min(_ROWS_TOGETHER)
                before = self._line(box, passes & 1)
                after = self._line(box, ~passes & 1)
                is_first = passes.eq(0)
                for lanes, applies in ((self.lanes, length >= self.lanes), (1, length < self.lanes)):
                    with b.when(applies):
                        for at in b.sweep(length, lanes):
                            held = zip(tally.identity(b), before.moved(CHANNEL, at).load(lanes), strict=True)
                            total = Running(b, tally, [is_first.select(*pair) for pair in held])
                            for number in b.range(first, first + rows):
                                cells = plane.moved(inner, number).moved(box.shape.along, at)
                                total.add(tally.lift(b, cells.load(lanes, box.shape.along)))
                            after.moved(CHANNEL, at).store(total.get())
                passes.set(passes + 1)
        return self._line(box, passes & 1)

    def _gathered(self, box: Box, blocks: Row, lanes: int) -> None:
        b, total = box.b, Running.empty(box.b, self.tally, lanes)
        for at in b.range(0, blocks.taps[-1]):
            total.add(blocks.source.moved(COLUMN, at).load(lanes, COLUMN, box.column.kernel))
        blocks.target.store(self.tally.finish(b, total.get(), blocks.cells), COLUMN)

    def _along(self, box: Box, block: Row) -> None:
        b, tally, width = box.b, self.tally, box.b.word(block.taps[-1])
        lanes = b.target.vector_bytes // max(type_.size for type_ in tally.types)
        running = Running.empty(b, tally, lanes)
        for at in b.range(0, width, lanes):
            inside = b.iota(lanes) < (width - at).min(lanes).to(I32)
            loaded = zip(block.source.moved(COLUMN, at).load(lanes), tally.identity(b), strict=True)
            running.add([inside.select(*pair) for pair in loaded])
        total = running.get()
        while (lanes := lanes // 2) > 0:
            total = tally.combine(
                b, *([field.pick(range(at, at + lanes)) for field in total] for at in (0, lanes))
            )
        block.target.store(tally.finish(b, total, block.cells))
