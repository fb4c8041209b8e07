"""The schedule for few channels, and for planes under few boxes: two passes, with no gathers.

A line is a row of bins: of one channel if the map is planar, and else of all. Several lines go together.

1. Each line reduces its rows of cells, in vectors along the row.
2. Those are transposed, so that a column has one lane for each line.
3. Each bin reduces its columns, in vectors across the lines.
4. The results are transposed back.
"""

from dataclasses import dataclass

from poolkit.core.integers import ceil_div, floor_power_of_two
from poolkit.cpu.codegen import tiles
from poolkit.cpu.codegen.builder import KernelBuilder, Pointer
from poolkit.cpu.codegen.runs import ceil_power_of_two
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.codegen.values import I64, U8, Type, Value
from poolkit.cpu.roi import work as shared
from poolkit.cpu.roi.boxes import Box, Reader, nest
from poolkit.cpu.roi.methods import Method, Running
from poolkit.cpu.roi.transposes import load_transposed
from poolkit.cpu.roi.work import ENOUGH_ITEMS, Work
from poolkit.cpu.runtime.job import Plan

_MOST_LANES = 16
_PREFETCH_BYTES = 2048
#: The longest row, in elements. Scratch holds one for each of the lines that go together.
_LONGEST_ROW = 1 << 16
_BLOCK_BYTES = 512 << 10
_LINES_PER_BLOCK = 64
_BOXES_PER_ITEM = 4
#: A pending line is noted as its offset in the output, its channel, and its bin along each outer axis.
_NOTE_BYTES = 32


@dataclass(frozen=True)
class Lines:
    method: Method
    reader: Reader
    interleaved: bool
    together: int
    """How many lines."""
    down: int
    across: int
    out: int
    """The lanes in steps 1, 3 and 4."""

    @property
    def name(self) -> str:
        return f"{self.method.name}_lines"

    def _pixel(self, b: KernelBuilder) -> Value:
        return b["channels"] if self.interleaved else b.word(1)

    def _strips(self, b: KernelBuilder, name: str, types: list[Type], element: Value) -> list[Pointer]:
        """Where all lines have an element of their rows, in scratch for each of some types."""
        return [b.scratch + b[f"{name}{i}"] + element * (self.together * t.size) for i, t in enumerate(types)]

    def build(self, b: KernelBuilder) -> None:
        footprint = self.method.footprint
        # Lanes without a line are computed too, and must not hold slow subnormals or raise a flag.
        (b.scratch + b["rows0"]).fill(b.constant(U8, 0), b["columns0"] - b["rows0"])
        for (block,), run, bins in shared.items(b, footprint.axes):
            ranges = {"c": tiles.share(b, "c", block), **bins}
            first, last = map(b.word, ranges.pop("w"))
            total = b.word(1)
            for start, stop in ranges.values():
                total *= b.word(stop) - start
            for number in b.range(*run):
                box = self.reader.read(b, number)
                footprint.write_tables(b, box, bins)
                vectors, pending, left = (
                    self._list_vectors(b, box, first, last),
                    b.variable(0),
                    b.variable(total),
                )
                for at in nest(b, ranges):
                    offset = sum(
                        (b[f"dst_{axis}"] * index for axis, index in at.items()), b["dst_n"] * number
                    )
                    for i, word in enumerate((offset + b["dst_offset"], *at.values())):
                        self._note(b, pending.get(), i).store(word)
                    pending.set(pending + 1)
                    left.set(left - 1)
                    with b.when(pending.eq(self.together) | left.eq(0)):
                        for vector, count in b.cover(vectors, 2):
                            self._reduce_rows(b, box, vector, count, pending.get())
                        self._reduce_columns(b, box, first, last)
                        self._store(b, pending.get(), first, last)
                        pending.set(0)
        self.method.conclude(b)

    def _note(self, b: KernelBuilder, line: Value, word: int) -> Pointer:
        return b.scratch + b["notes"] + line * _NOTE_BYTES + 8 * word

    def _list_vectors(self, b: KernelBuilder, box: Box, first: Value, last: Value) -> Value:
        """List where vectors must start to cover the columns that bins read. Samples may lie far apart."""
        pixel, count, begin, end = self._pixel(b), b.variable(0), b.variable(0), b.variable(0)
        for left, right in self.method.footprint.columns(b, box, first, last, b["gap"]):
            has_left = (left * pixel >= begin) & (left * pixel <= end)
            begin.set(has_left.select(begin, left * pixel))
            end.set(has_left.select(end, left * pixel))
            for start in b.range(end.get(), right * pixel, self.down):
                (b.scratch + b["vectors"] + count * 8).store(start.min(b["size_w"] * pixel - self.down))
                count.set(count + 1)
                end.set(start + self.down)
        return count.get()

    def _reduce_rows(self, b: KernelBuilder, box: Box, first: Value, count: int, lines: Value) -> None:
        """For ``count`` of the listed vectors at once, so that each hides the latency of the others."""
        method, stored, outer = self.method, self.method.element.stored, self.method.footprint.axes[:-1]
        starts = [(b.scratch + b["vectors"] + (first + i) * 8).load(I64) for i in range(count)]
        rows = [self._strips(b, "rows", method.types, b.word(i * self.down)) for i in range(count)]
        for line in b.range(0, lines):
            c, *indices = (self._note(b, line, 1 + i).load(I64) for i in range(1 + len(outer)))
            at = dict(zip(outer, indices, strict=True))
            states = [Running(b, method.start(b, box, at), self.down) for _ in starts]
            for (tap,) in method.footprint.groups(b, box, at):
                for start, state in zip(starts, states, strict=True):
                    cells = tiles.address(b, "src", 0, n=box.image, c=c, **tap.cell) + start * stored.size
                    (cells + 2 * self.down * stored.size).prefetch()
                    cell = method.prepare(b, cells.load(stored, self.down))
                    state.set(method.take(b, state.get(), cell, tap))
            for places, state in zip(rows, states, strict=True):
                for place, part in zip(places, state.get(), strict=True):
                    (place + line * (self.down * part.type.size)).store(part)
        for i in b.repeat(count, unroll=1):
            start = (b.scratch + b["vectors"] + (first + i) * 8).load(I64)
            sources = self._strips(b, "rows", method.types, i * self.down)
            targets = self._strips(b, "columns", method.types, start)
            for source, target, type_ in zip(sources, targets, method.types, strict=True):
                for k, value in enumerate(load_transposed(source, type_, self.together, self.down)):
                    (target + k * value.lanes * type_.size).store(value)

    def _reduce_columns(self, b: KernelBuilder, box: Box, first: Value, last: Value) -> None:
        method, pixel = self.method, self._pixel(b)
        for index in b.range(first, last):
            for lane in b.sweep(pixel * self.together if self.interleaved else self.together, self.across):
                state = Running(b, method.start(b, box, {"w": index}), self.across)
                for (tap,) in method.footprint.along(b, box, "w", index):
                    places = zip(
                        self._strips(b, "columns", method.types, tap.cell["w"] * pixel),
                        method.types,
                        strict=True,
                    )
                    column = [(place + lane * type_.size).load(type_, self.across) for place, type_ in places]
                    state.set(method.merge(b, state.get(), column, tap))
                self._prefetch_output(b, index * pixel * self.together + lane)
                results = method.finish(b, state.get(), box, {"w": index})
                for place, value in zip(
                    self._strips(b, "results", self.method.outputs, index * pixel), results, strict=True
                ):
                    (place + lane * value.type.size).store(value)

    def _prefetch_output(self, b: KernelBuilder, done: Value) -> None:
        """The lines are stored all at once, so what follows in a dense output is asked for early."""
        for array, type_ in enumerate(self.method.outputs, start=2):
            (self._output(b, array, type_, b.word(0)) + done * type_.size + _PREFETCH_BYTES).prefetch(
                write=True
            )

    def _output(self, b: KernelBuilder, array: int, type_: Type, line: Value) -> Pointer:
        """Indices are laid out as the results are."""
        offset, size = self._note(b, line, 0).load(I64), self.method.element.size
        return b.arrays[array] + (offset if type_.size == size else offset // size * type_.size)

    def _store(self, b: KernelBuilder, lines: Value, first: Value, last: Value) -> None:
        """A lane without a line goes where the last line does, and before it."""
        pixel = self._pixel(b)
        for done in b.sweep((last - first) * pixel, self.out):
            start = first * pixel + done
            places = self._strips(b, "results", self.method.outputs, start)
            for array, (place, type_) in enumerate(zip(places, self.method.outputs, strict=True), start=2):
                vectors = load_transposed(place, type_, self.out, self.together)
                for line in reversed(range(self.together)):
                    vector, lane = divmod(line * self.out, vectors[0].lanes)
                    target = self._output(b, array, type_, (lines - 1).min(line)) + start * type_.size
                    target.store(vectors[vector].pick(range(lane, lane + self.out)))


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
    fitting = (n for n in (work.extent.c, 1) if _has_dense_rows(work, n) and work.size.w * n <= _LONGEST_ROW)
    return next(fitting, 0)


def plan(work: Work, method: Method, target: Target) -> Plan:
    parameters, extent, channels = work.parameters, work.extent, pixel(work, method)
    planes, row, lines_each = extent.c // channels, work.size.w * channels, work.bins // extent.w
    # A block of planes stays in the cache for all boxes, but must have enough lines to repay their tables.
    block = max(_BLOCK_BYTES // (work.cells * method.element.size), ceil_div(_LINES_PER_BLOCK, lines_each))
    blocks = max(
        planes // block, min(ENOUGH_ITEMS // extent.n, planes * lines_each // _LINES_PER_BLOCK, planes), 1
    )
    parts = min(ENOUGH_ITEMS // (extent.n * blocks), lines_each // _LINES_PER_BLOCK)
    parameters |= tiles.share_parameters("c", 0, planes, blocks)
    items = work.share(extent.c // blocks, extent.n // _BOXES_PER_ITEM, parts, work.axes[:-1])

    widest = max(type_.size for type_ in method.types)
    most = min(max(target.vector_bytes // widest, 8), _MOST_LANES)
    # Many channels fill the vectors of step 3 with few lines, which take few shuffles.
    together = min(
        ceil_power_of_two(planes // blocks * lines_each),
        most,
        max(2 * most // floor_power_of_two(channels), 1),
    )
    down, out = (min(floor_power_of_two(length), most) for length in (row, extent.w * channels))
    across = min(floor_power_of_two(channels * together), 2 * most)
    parameters["gap"] = down // channels
    parameters.reserve("notes", together * _NOTE_BYTES)
    parameters.reserve(
        "vectors", 8 * (int(parameters["capacity_w"]) * ceil_div(channels, down) + ceil_div(row, down))
    )
    results = work.problem.info.output_size[-1] * channels
    for name, length in (("rows", 2 * down), ("columns", row), ("results", results)):
        for i in range(len(method.types)):
            parameters.reserve(f"{name}{i}", length * together * widest)
    return work.plan(Lines(method, work.reader, channels > 1, together, down, across, out), blocks * items)
