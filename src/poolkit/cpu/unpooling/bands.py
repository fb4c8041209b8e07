"""Unpooling of any rank and window, one value at a time, in bands that stay in the cache.

A plane is cut into bands along its outermost axis, and within a band the inputs are one flat list. Vectors
turn a chunk of their indices into offsets, and a scalar loop without branches then moves the values. An index
that lies outside the band gets the offset of a spare cell in scratch.

Bands are independent if every index lies under the windows of its own stretch of inputs, as those of a
pooling layer do. The kernel reports one that does not. A plane that is one band takes any index.
Small planes are stacked, and the stack is cut into bands instead.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from poolkit.cpu.codegen import tiles
from poolkit.cpu.codegen.builder import Index, KernelBuilder, Pointer
from poolkit.cpu.codegen.values import I64, U8, U64, Type, Value
from poolkit.cpu.unpooling.task import divide, kernel_name, name_operands, unravel, window_cell

#: The values that are moved in one turn of the scalar loop, and the most indices in a vector.
GROUP = 8
CHUNK = 256
# Scratch holds the spare cell, a chunk's offsets with room for a vector to step back, and a table of homes:
# the cells from the start of a band to the first pixel of each input's own plane and channel.
_SPARE = 8
_OFFSETS = 64 + 8 * GROUP
HOMES = _OFFSETS + 8 * CHUNK


class Band(NamedTuple):
    n: Value
    c: Value
    first: Value
    last: Value
    """Its own windows along the outermost axis."""


class Chunk(NamedTuple):
    """Inputs that follow each other, whose offsets are ready."""

    values: Pointer
    indices: Pointer
    length: Value


@dataclass(frozen=True)
class Bands:
    cell: Type
    index: Type
    space: str
    rank: int
    """Only indices within windows need to know it; otherwise it is 0."""
    channels_last: bool
    lanes: int
    """With one lane, inputs may lie any step apart."""
    flat: bool
    """Whether a plane of inputs is one run of even steps, rather than a run for each row or pixel."""
    overlap: bool
    """Whether a band needs a halo of its neighbour's inputs."""
    stacked: bool
    backward: bool
    sparse: bool
    """Whether a backward pass copies only the cells that indices name."""

    @property
    def name(self) -> str:
        return kernel_name(
            self.cell, self.channels_last, "stacked" if self.stacked else "bands", self.backward
        )

    def build(self, b: KernelBuilder) -> None:
        name_operands(b, self.backward)
        if self.channels_last or self.stacked:
            self._write_homes(b)
        for n, c, part in b.items(b["planes"], b["band_parts"]):
            (self._collect if self.backward else self._place)(b, Band(n, c, *tiles.share(b, "band", part)))

    def _place(self, b: KernelBuilder, band: Band) -> None:
        """A band is filled, and then takes the values of the halo before it and its own, in order."""
        size, pixel = self.cell.size, self._channels(b)
        top, bottom = self._start(b, band.first), self._start(b, band.last)
        target = tiles.address(b, "dst", n=band.n, c=band.c) + top * pixel * size
        target.fill(b["fill"].to(U8), (bottom - top) * pixel * size)
        first, scratch = (
            Value(b, b.compute(f"ptrtoint ptr {p.name} to i64"), I64) for p in (target, b.scratch)
        )
        spare = (scratch + _SPARE - first) >> size.bit_length() - 1
        cuts = [band.first, band.last]
        if self.overlap:
            cuts = [(band.first - b["halo"]).max(0), band.first, band.last - b["halo"], band.last]
        for _, stretch in _stretches(b, band, cuts):
            for chunk in self._chunks(b, stretch, (top, bottom), spare):
                for own, cell in self._moves(b, chunk):
                    (target + cell * size).store(own.load(self.cell))

    def _collect(self, b: KernelBuilder, band: Band) -> None:
        """A band of the gradient goes to scratch. In reverse, each input takes its cell and leaves a zero.

        So the last of repeated indices has the gradient. The halo after the band goes first, and gets none.
        """
        size = self.cell.size
        top, bottom = self._start(b, band.first), self._reach(b, band.last)
        copy, zero = b.scratch + b["copy"], b.constant(self.cell, 0)
        self._copy(b, band, top, bottom, copy)
        (copy + -size).store(zero)
        cuts = [band.last, band.first]
        if self.overlap:
            cuts = [
                (band.last + b["halo"]).min(b["band_stop"]),
                band.last,
                band.first + b["halo"],
                band.first,
            ]
        for number, stretch in _stretches(b, band, cuts):
            for chunk in self._chunks(b, stretch, (top, bottom), -1):
                if self.overlap:
                    with b.when(number.eq(0)):
                        for _, cell in self._moves(b, chunk):
                            (copy + cell * size).store(zero)
                with b.when(number >= self.overlap):
                    for own, cell in self._moves(b, chunk):
                        own.store((copy + cell * size).load(self.cell))
                        (copy + cell * size).store(zero)

    def _copy(self, b: KernelBuilder, band: Band, top: Value, bottom: Value, copy: Pointer) -> None:
        size, pixel = self.cell.size, self._channels(b)
        source = tiles.address(b, "dst", n=band.n, c=band.c) + top * pixel * size
        if not self.sparse:
            for at, lanes in b.cover((bottom - top) * pixel, 64 // size):
                (copy + at * size).store((source + at * size).load(self.cell, lanes))
            return
        with b.when(top < bottom):  # An index outside the band copies its first cell.
            for chunk in self._chunks(b, band, (top, bottom), 0):
                for _, cell in self._moves(b, chunk):
                    (copy + cell * size).store((source + cell * size).load(self.cell))

    def _channels(self, b: KernelBuilder) -> Value:
        return b["size_c"] if self.channels_last else b.word(1)

    def _value_step(self, b: KernelBuilder) -> Value:
        return b.word(self.cell.size) if self.lanes > 1 else b["src_step"]

    def _write_homes(self, b: KernelBuilder) -> None:
        for first in b.range(0, b["homes"], GROUP):
            pixel, home = divide(first + b.iota(GROUP).to(I64), self._channels(b))
            if self.stacked:
                home += divide(pixel, b["pixels_in"])[0] * b["pixels_out"] * self._channels(b)
            (b.scratch + HOMES + first * 8).store(home)

    def _start(self, b: KernelBuilder, window: Value) -> Value:
        """The first output pixel of the band that would start with a window."""
        row = (window * b["band_stride"] - b["band_before"]).clamp(0, b["band_size"])
        return window.eq(b["band_stop"]).select(b["band_size"], row) * b["pixels_out"]

    def _reach(self, b: KernelBuilder, window: Value) -> Value:
        """The end of the output pixels that lie under the windows before this one, or between them."""
        if not self.overlap:
            return self._start(b, window)
        row = (window - 1) * b["band_stride"] - b["band_before"] + b["band_kernel"]
        return self._start(b, window).max(row.min(b["band_size"]) * b["pixels_out"])

    def _chunks(
        self, b: KernelBuilder, stretch: Band, pixels: tuple[Value, Value], spare: Index
    ) -> Iterator[Chunk]:
        """The inputs of some windows, with offsets into a range of output pixels, or else ``spare``."""
        allowed = self._start(b, stretch.first), self._reach(b, stretch.last)
        if self.stacked:
            allowed = pixels = b.word(0), b["pixels_out"]
        index_step = self.index.size if self.lanes > 1 else b["idx_step"]
        farthest = b.variable(b.constant(U64, 0, self.lanes))
        for pixel, at, count in self._runs(b, stretch):
            values = tiles.address(b, "src", n=stretch.n, c=stretch.c, **at)
            source = tiles.address(b, "idx", n=stretch.n, c=stretch.c, **at)
            for done in b.range(0, count, CHUNK):
                length = (count - done).min(CHUNK)
                first = count - done - length if self.backward else done
                homes = self._homes(b, first)
                # A short chunk takes a vector that reaches into its neighbour.
                back = (self.lanes - length).clamp(0, first)
                for position in b.sweep(length.max(self.lanes), self.lanes):
                    i = position - back
                    home = b.word(0) if homes is None else (homes + i * 8).load(I64, self.lanes)
                    index = (source + (first + i) * index_step).load(self.index, self.lanes).to(I64)
                    named = self._pixel(b, index, stretch.n, stretch.c + home, pixel, first + i)
                    farthest.set(farthest.max((named - allowed[0]).to(U64)))
                    place = named - pixels[0]
                    offset = place.within(pixels[1] - pixels[0]).select(
                        place * self._channels(b) + home, spare
                    )
                    (b.scratch + _OFFSETS + i * 8).store(offset)
                yield Chunk(values + first * self._value_step(b), source + first * index_step, length)
        strayed = (farthest >= (allowed[1] - allowed[0]).to(U64)).any() & (stretch.first < stretch.last)
        b.result.set(b.result | strayed.select(b["complaint"], 0))

    def _homes(self, b: KernelBuilder, first: Value) -> Pointer | None:
        """Where the table has the inputs of a run from ``first`` on, and also a few before."""
        if self.stacked:
            return b.scratch + HOMES + first * 8
        if self.channels_last:
            return b.scratch + HOMES + ((first + (b["size_c"] - 1) * GROUP) % b["size_c"] + GROUP) * 8
        return None

    def _runs(self, b: KernelBuilder, stretch: Band) -> Iterator[tuple[Value, dict[str, Value], Value]]:
        """The number and coordinates of each run's first input pixel, and its count of values."""
        first, last = stretch.first * b["pixels_in"], stretch.last * b["pixels_in"]
        if self.flat:
            yield first, {"pixel": first}, (last - first) * self._channels(b)
            return
        for turn in b.range(first, last, b["run_pixels"]):
            pixel = first + last - b["run_pixels"] - turn if self.backward else turn
            yield pixel, unravel(b, pixel, "dhw", "out"), b["run_pixels"] * self._channels(b)

    def _pixel(self, b: KernelBuilder, index: Value, n: Value, c: Value, run: Value, within: Value) -> Value:
        """The pixel of its own plane that an index names; out of range if it names none."""
        if self.space == "plane":
            return index
        if self.space == "window":
            own, axes = within + b.iota(self.lanes).to(I64), "dhw"[-self.rank :]
            own = run + (divide(own, b["size_c"])[0] if self.channels_last else own)
            cell, valid = window_cell(b, index, unravel(b, own, axes, "out"), axes)
            pixel = cell[axes[0]]
            for axis in axes[1:]:
                pixel = pixel * b[f"size_{axis}"] + cell[axis]
            return valid.select(pixel, -1)
        offset = index - n * b["index_item"] - c * b["index_channel"]
        if self.space == "tensor":
            return offset
        pixel, rest = divide(offset.clamp(0, b["count"]), b["index_pixel"])
        return (rest.eq(0) & (offset >= 0)).select(pixel, -1)

    def _moves(self, b: KernelBuilder, chunk: Chunk) -> Iterator[tuple[Pointer, Value]]:
        """Each input of a chunk and the offset of its cell. A backward pass takes them in reverse."""
        whole, way = chunk.length & -GROUP, -1 if self.backward else 1

        def move(turn: Value, lane: int = 0) -> tuple[Pointer, Value]:
            i = (chunk.length - 1 - turn if self.backward else turn) + way * lane
            return chunk.values + i * self._value_step(b), (b.scratch + _OFFSETS + i * 8).load(I64)

        for group in b.range(0, whole, GROUP):
            (chunk.indices + (group + way * CHUNK) * self.index.size).prefetch()
            (chunk.values + (group + way * CHUNK) * self.cell.size).prefetch()
            yield from (move(group, lane) for lane in range(GROUP))
        yield from (move(turn) for turn in b.range(whole, chunk.length))


def _stretches(b: KernelBuilder, band: Band, cuts: list[Value]) -> Iterator[tuple[Value, Band]]:
    """The number and the windows of each stretch between two cuts, which may rise or fall."""
    for number in b.repeat(len(cuts) - 1, unroll=1):
        one, other = cuts[:2]
        for i in range(1, len(cuts) - 1):
            one, other = number.eq(i).select(cuts[i], one), number.eq(i).select(cuts[i + 1], other)
        yield number, band._replace(first=one.min(other), last=one.max(other))
