"""The forward schedule for few channels, and for planes under few boxes: bundles of lines."""

from dataclasses import dataclass, replace
from functools import partial

from poolkit.core.integers import ceil_div
from poolkit.core.selection import Schedule, Terms
from poolkit.core.sizes import least, most
from poolkit.cpu.codegen import tiles
from poolkit.cpu.codegen.builder import KernelBuilder, Pointer
from poolkit.cpu.codegen.values import Type, Value
from poolkit.cpu.reducers.state import State
from poolkit.cpu.roi import bundles
from poolkit.cpu.roi.boxes import Box, Point, Reader
from poolkit.cpu.roi.bundles import Bundles, Shape
from poolkit.cpu.roi.forward import work as shared
from poolkit.cpu.roi.forward.bins import Bins
from poolkit.cpu.roi.forward.work import BOXES_PER_ITEM, ENOUGH_ITEMS, OUTPUTS, Work
from poolkit.cpu.roi.transposes import load_transposed, store_all
from poolkit.cpu.runtime.job import Plan

_PREFETCH_BYTES = 2048
_BLOCK_BYTES = 512 << 10
_LINES_PER_BLOCK = 64
#: Vectors along the channels are full from here on.
_MOST_CHANNELS = 32


@dataclass(frozen=True)
class Lines:
    bins: Bins
    reader: Reader
    bundles: Bundles

    @property
    def name(self) -> str:
        return f"{self.bins.name}_lines"

    def build(self, b: KernelBuilder) -> None:
        b.name_operands("src", "rois", *OUTPUTS)
        walk, footprint = self.bundles, self.bins.footprint
        # Lanes without a line are computed too, and must not hold slow subnormals or raise a flag.
        walk.clear(b, "rows0", "columns0")
        for (block,), run, bin_ranges in shared.items(b, footprint.axes):
            ranges = {"c": tiles.share(b, "c", block), **bin_ranges}
            first, last = map(b.word, ranges.pop("w"))
            for number in b.range(*run):
                box = self.reader.read(b, number)
                footprint.write_tables(b, box, bin_ranges)
                vectors = walk.list_vectors(b, box, first, last)
                for lines in walk.each(b, ranges, partial(_offset, b, box)):
                    for bins in self.bins.for_box(b, box):
                        suited = replace(self, bins=bins)
                        for vector, count in b.cover(vectors, 2):
                            suited._reduce_rows(b, box, vector, count, lines)
                        suited._reduce_columns(b, box, first, last)
                    self._store(b, lines, first, last)
        self.bins.reducer.conclude(b)

    def _reduce_rows(self, b: KernelBuilder, box: Box, first: Value, count: int, lines: Value) -> None:
        """For ``count`` of the listed vectors at once, so that each hides the latency of the others."""
        bins, walk = self.bins, self.bundles
        stored = bins.element.stored
        lanes = walk.down
        starts = [walk.vector(b, first + i) for i in range(count)]
        for line in b.range(0, lines):
            c, at = walk.line(b, line)
            totals = [bins.start(b, box, at, lanes) for _ in starts]
            for (tap,) in bins.steadily(b, bins.footprint.groups(b, box, at), *totals):
                for start, total in zip(starts, totals, strict=True):
                    cells = tiles.address(b, "src", n=box.image, c=c, **tap.cell) + start * stored.size
                    (cells + 2 * lanes * stored.size).prefetch()
                    bins.take(b, total, bins.prepare(b, cells.load(stored, lanes)), tap)
            for i, total in enumerate(totals):
                rows = walk.strips(b, "rows", bins.types, i * lanes)
                for row, field in zip(rows, total.get(), strict=True):
                    (row + line * (lanes * field.type.size)).store(field)
        for vector in b.repeat(count, unroll=1):
            rows = walk.strips(b, "rows", bins.types, vector * lanes)
            columns = walk.strips(b, "columns", bins.types, walk.vector(b, first + vector))
            for row, column, type_ in zip(rows, columns, bins.types, strict=True):
                store_all(column, load_transposed(row, type_, walk.size, lanes))

    def _reduce_columns(self, b: KernelBuilder, box: Box, first: Value, last: Value) -> None:
        bins, walk = self.bins, self.bundles
        pixel = walk.pixel(b)
        lanes = walk.across
        for index in b.range(first, last):
            for lane in b.sweep(pixel * walk.size if walk.interleaved else walk.size, lanes):
                total = bins.start(b, box, {"w": index}, lanes)
                for (tap,) in bins.steadily(b, bins.footprint.along(b, box, "w", index), total):
                    strips = walk.strips(b, "columns", bins.types, tap.cell["w"] * pixel)
                    fields = zip(strips, bins.types, strict=True)
                    column = State((place + lane * type_.size).load(type_, lanes) for place, type_ in fields)
                    bins.merge_column(b, total, column, tap)
                places = walk.strips(b, "results", bins.outputs, index * pixel)
                for i, value in enumerate(bins.finish(b, total.get(), box, {"w": index})):
                    (places[i] + lane * value.type.size).store(value)
                    # The lines are stored all at once, so what follows in a dense output is asked for early.
                    done = (index * pixel * walk.size + lane) * value.type.size
                    (self._output(b, i, value.type, b.word(0)) + done + _PREFETCH_BYTES).prefetch(write=True)

    def _output(self, b: KernelBuilder, number: int, type_: Type, line: Value) -> Pointer:
        """Indices are laid out as the results are."""
        offset, size = self.bundles.offset(b, line), self.bins.element.size
        return b.operand(OUTPUTS[number]) + (offset if type_.size == size else offset // size * type_.size)

    def _store(self, b: KernelBuilder, lines: Value, first: Value, last: Value) -> None:
        """A lane without a line goes where the last line does, and before it."""
        walk, outputs, pixel = self.bundles, self.bins.outputs, self.bundles.pixel(b)
        for done in b.sweep((last - first) * pixel, walk.out):
            start = first * pixel + done
            for i, place in enumerate(walk.strips(b, "results", outputs, start)):
                vectors = load_transposed(place, outputs[i], walk.out, walk.size)
                for line in reversed(range(walk.size)):
                    vector, lane = divmod(line * walk.out, vectors[0].lanes)
                    target = self._output(b, i, outputs[i], (lines - 1).min(line)) + start * outputs[i].size
                    target.store(vectors[vector].pick(range(lane, lane + walk.out)))


def _offset(b: KernelBuilder, box: Box, at: Point) -> Value:
    return sum(
        (b[f"dst_{axis}"] * index for axis, index in at.items()), b["dst_offset"] + b["dst_n"] * box.number
    )


def _has_dense_rows(work: Work, pixel: int) -> bool:
    """In the map and in the output, with so many channels in a pixel."""
    size = work.bins.element.size
    rows = (work.size.w, work.src), (work.parameters.bins("w"), work.dst)
    return all(
        (pixel == 1 or stride.c == size) and (width == 1) | (stride.w == pixel * size)
        for width, stride in rows
    )


def _pixel(work: Work) -> int:
    """The channels in a line."""
    return work.extent.c if work.extent.c < _MOST_CHANNELS and _has_dense_rows(work, work.extent.c) else 1


def _supports(work: Work) -> bool:
    if not work.bins.is_separable or work.problem.planes_each > 1:
        return False
    return _has_dense_rows(work, _pixel(work)) and bundles.fits(work.parameters, _pixel(work))


def _terms(work: Work) -> Terms:
    return {"boxes": work.extent.n} | bundles.terms(
        work.footprint, work.parameters, work.extent, _pixel(work)
    )


def _plan(work: Work) -> Plan:
    extent, pixel = work.extent, _pixel(work)
    planes = extent.c // pixel
    lines_each = work.bin_count // extent.w
    # A block of planes stays in the cache for all boxes, but must have enough lines to repay their tables.
    block = most(
        _BLOCK_BYTES // (work.cells * work.bins.element.size), ceil_div(_LINES_PER_BLOCK, lines_each)
    )
    for_threads = least(ENOUGH_ITEMS // extent.n, planes * lines_each // _LINES_PER_BLOCK, planes)
    blocks = most(planes // block, for_threads, 1)
    parts = least(ENOUGH_ITEMS // (extent.n * blocks), lines_each // _LINES_PER_BLOCK)
    work.parameters |= tiles.share_parameters("c", 0, planes, blocks)
    items = work.share(extent.c // blocks, extent.n // BOXES_PER_ITEM, parts, work.axes[:-1])
    shape = Shape(planes * lines_each, pixel, extent.w)
    walk = bundles.plan(work.footprint, work.parameters, shape, work.bins.types, work.target)
    return work.plan(Lines(work.bins, work.reader, walk), blocks * items)


SCHEDULE = Schedule("lines", _supports, _terms, _plan)
