"""The forward schedule for few channels, and for planes under few boxes: bundles of lines."""

from dataclasses import dataclass
from functools import partial

from poolkit.core.integers import ceil_div
from poolkit.cpu.codegen import tiles
from poolkit.cpu.codegen.builder import KernelBuilder, Pointer
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.codegen.values import Type, Value
from poolkit.cpu.roi import bundles
from poolkit.cpu.roi import work as shared
from poolkit.cpu.roi.boxes import Box, Point, Reader
from poolkit.cpu.roi.bundles import LONGEST_ROW, Bundles, Shape
from poolkit.cpu.roi.methods import Method, Running
from poolkit.cpu.roi.transposes import load_transposed, store_all
from poolkit.cpu.roi.work import ENOUGH_ITEMS, Work
from poolkit.cpu.runtime.job import Plan

_PREFETCH_BYTES = 2048
_BLOCK_BYTES = 512 << 10
_LINES_PER_BLOCK = 64
_BOXES_PER_ITEM = 4


@dataclass(frozen=True)
class Lines:
    method: Method
    reader: Reader
    bundles: Bundles

    @property
    def name(self) -> str:
        return f"{self.method.name}_lines"

    def build(self, b: KernelBuilder) -> None:
        walk, footprint = self.bundles, self.method.footprint
        # Lanes without a line are computed too, and must not hold slow subnormals or raise a flag.
        walk.clear(b, "rows0", "columns0")
        for (block,), run, bins in shared.items(b, footprint.axes):
            ranges = {"c": tiles.share(b, "c", block), **bins}
            first, last = map(b.word, ranges.pop("w"))
            for number in b.range(*run):
                box = self.reader.read(b, number)
                footprint.write_tables(b, box, bins)
                vectors = walk.list_vectors(b, box, first, last)
                for lines in walk.each(b, ranges, partial(_offset, b, box)):
                    for vector, count in b.cover(vectors, 2):
                        self._reduce_rows(b, box, vector, count, lines)
                    self._reduce_columns(b, box, first, last)
                    self._store(b, lines, first, last)
        self.method.conclude(b)

    def _reduce_rows(self, b: KernelBuilder, box: Box, first: Value, count: int, lines: Value) -> None:
        """For ``count`` of the listed vectors at once, so that each hides the latency of the others."""
        method, walk, stored, lanes = self.method, self.bundles, self.method.element.stored, self.bundles.down
        starts = [walk.vector(b, first + i) for i in range(count)]
        for line in b.range(0, lines):
            c, at = walk.line(b, line)
            states = [Running(b, method.start(b, box, at), lanes) for _ in starts]
            for (tap,) in method.footprint.groups(b, box, at):
                for start, state in zip(starts, states, strict=True):
                    cells = tiles.address(b, "src", 0, n=box.image, c=c, **tap.cell) + start * stored.size
                    (cells + 2 * lanes * stored.size).prefetch()
                    state.set(method.take(b, state.get(), method.prepare(b, cells.load(stored, lanes)), tap))
            for i, state in enumerate(states):
                for row, part in zip(
                    walk.strips(b, "rows", method.types, i * lanes), state.get(), strict=True
                ):
                    (row + line * (lanes * part.type.size)).store(part)
        for vector in b.repeat(count, unroll=1):
            rows = walk.strips(b, "rows", method.types, vector * lanes)
            columns = walk.strips(b, "columns", method.types, walk.vector(b, first + vector))
            for row, column, type_ in zip(rows, columns, method.types, strict=True):
                store_all(column, load_transposed(row, type_, walk.size, lanes))

    def _reduce_columns(self, b: KernelBuilder, box: Box, first: Value, last: Value) -> None:
        method, walk, pixel, lanes = self.method, self.bundles, self.bundles.pixel(b), self.bundles.across
        for index in b.range(first, last):
            for lane in b.sweep(pixel * walk.size if walk.interleaved else walk.size, lanes):
                state = Running(b, method.start(b, box, {"w": index}), lanes)
                for (tap,) in method.footprint.along(b, box, "w", index):
                    places = walk.strips(b, "columns", method.types, tap.cell["w"] * pixel)
                    column = [
                        (p + lane * t.size).load(t, lanes) for p, t in zip(places, method.types, strict=True)
                    ]
                    state.set(method.merge(b, state.get(), column, tap))
                places = walk.strips(b, "results", method.outputs, index * pixel)
                for i, value in enumerate(method.finish(b, state.get(), box, {"w": index})):
                    (places[i] + lane * value.type.size).store(value)
                    # The lines are stored all at once, so what follows in a dense output is asked for early.
                    done = (index * pixel * walk.size + lane) * value.type.size
                    (self._output(b, i, value.type, b.word(0)) + done + _PREFETCH_BYTES).prefetch(write=True)

    def _output(self, b: KernelBuilder, number: int, type_: Type, line: Value) -> Pointer:
        """Indices are laid out as the results are."""
        offset, size = self.bundles.offset(b, line), self.method.element.size
        return b.arrays[2 + number] + (offset if type_.size == size else offset // size * type_.size)

    def _store(self, b: KernelBuilder, lines: Value, first: Value, last: Value) -> None:
        """A lane without a line goes where the last line does, and before it."""
        walk, outputs, pixel = self.bundles, self.method.outputs, self.bundles.pixel(b)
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
    size = work.problem.src.dtype.itemsize
    return all(
        (width == 1 or stride.w == pixel * size) and (pixel == 1 or stride.c == size)
        for width, stride in ((work.size.w, work.src), (work.problem.info.output_size[-1], work.dst))
    )


def pixel(work: Work, method: Method) -> int:
    """The channels in a line, or 0 if this schedule cannot do the work."""
    if not method.is_separable or work.problem.planes_each > 1:
        return 0
    fitting = (n for n in (work.extent.c, 1) if _has_dense_rows(work, n) and work.size.w * n <= LONGEST_ROW)
    return next(fitting, 0)


def plan(work: Work, method: Method, target: Target) -> Plan:
    extent, channels = work.extent, pixel(work, method)
    planes, lines_each = extent.c // channels, work.bins // extent.w
    # A block of planes stays in the cache for all boxes, but must have enough lines to repay their tables.
    block = max(_BLOCK_BYTES // (work.cells * method.element.size), ceil_div(_LINES_PER_BLOCK, lines_each))
    for_threads = min(ENOUGH_ITEMS // extent.n, planes * lines_each // _LINES_PER_BLOCK, planes)
    blocks = max(planes // block, for_threads, 1)
    parts = min(ENOUGH_ITEMS // (extent.n * blocks), lines_each // _LINES_PER_BLOCK)
    work.parameters |= tiles.share_parameters("c", 0, planes, blocks)
    items = work.share(extent.c // blocks, extent.n // _BOXES_PER_ITEM, parts, work.axes[:-1])
    shape = Shape(planes // blocks * lines_each, channels, extent.w)
    walk = bundles.plan(method.footprint, work.parameters, shape, method.types, target)
    return work.plan(Lines(method, work.reader, walk), blocks * items)
