"""Unpooling of any rank and window, one value at a time, in bands that stay in the cache.

A plane is cut into bands along its outermost axis, and within a band the inputs are one flat list. Vectors
turn a chunk of their indices into offsets, and a scalar loop without branches then moves the values. An index
that lies outside the band gets the offset of a spare cell in scratch.

Bands are independent if every index lies under the windows of its own stretch of inputs, as those of a
pooling layer do. The kernel reports one that does not. A plane that is one band takes any index.
Small planes are stacked, and the stack is cut into bands instead.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from poolkit.core.integers import ceil_div, floor_power_of_two
from poolkit.core.tensor import is_channels_last, sizes_of, strides_of
from poolkit.cpu.codegen import tiles
from poolkit.cpu.codegen.builder import Index, KernelBuilder, Pointer
from poolkit.cpu.codegen.values import I64, U64, Type, Value
from poolkit.cpu.runtime.status import INVALID, IRREGULAR
from poolkit.cpu.unpooling import indices
from poolkit.ops.backward import dense
from poolkit.ops.pooling.geometry import Axis
from poolkit.ops.unpooling.problem import Unpooling

#: The values that are moved in one turn of the scalar loop, and the most indices in a vector.
GROUP = 8
CHUNK = 256
_BAND_BYTES = 32 << 10
#: Planes with fewer inputs are stacked.
_STACK = 2 * CHUNK
#: Neighbouring bands read some inputs twice. A band has at least so many times more of its own.
_HALOS_IN_BAND = 8
# Scratch holds the spare cell, a chunk's offsets with room for a vector to step back, and a table of homes:
# the bytes from the start of a band to the first pixel of each input's own plane and channel.
_OFFSETS = 64 + 8 * GROUP
_HOMES = _OFFSETS + 8 * CHUNK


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

    @property
    def name(self) -> str:
        return f"max_unpool_b{self.cell.bits}_{'nhwc' if self.channels_last else 'nchw'}_bands"

    def channels(self, b: KernelBuilder) -> Value:
        return b["size_c"] if self.channels_last else b.word(1)

    def pixel_bytes(self, b: KernelBuilder) -> Value:
        return self.channels(b) * self.cell.size

    def value_step(self, b: KernelBuilder) -> Value:
        return b.word(self.cell.size) if self.lanes > 1 else b["src_step"]

    def each(self, b: KernelBuilder) -> Iterator[Band]:
        if self.channels_last or self.stacked:
            for first in b.range(0, b["homes"], GROUP):
                pixel, home = indices.divide(first + b.iota(GROUP).to(I64), self.channels(b))
                if self.stacked:
                    home += indices.divide(pixel, b["pixels_in"])[0] * b["pixels_out"] * self.channels(b)
                (b.scratch + _HOMES + first * 8).store(home * self.cell.size)
        for n, c, band in b.items(b["planes"], b["band_parts"]):
            yield Band(n, c, *tiles.share(b, "band", band))

    def start(self, b: KernelBuilder, window: Value) -> Value:
        """The first output pixel of the band that would start with a window."""
        row = (window * b["band_stride"] - b["band_before"]).clamp(0, b["band_size"])
        return window.eq(b["band_stop"]).select(b["band_size"], row) * b["pixels_out"]

    def reach(self, b: KernelBuilder, window: Value) -> Value:
        """The end of the output pixels that lie under the windows before this one, or between them."""
        if not self.overlap:
            return self.start(b, window)
        row = (window - 1) * b["band_stride"] - b["band_before"] + b["band_kernel"]
        return self.start(b, window).max(row.min(b["band_size"]) * b["pixels_out"])

    def chunks(
        self,
        b: KernelBuilder,
        stretch: Band,
        pixels: tuple[Value, Value],
        spare: Index,
        backward: bool = False,
    ) -> Iterator[Chunk]:
        """The inputs of some windows, with offsets into a range of output pixels, or else ``spare``."""
        allowed = self.start(b, stretch.first), self.reach(b, stretch.last)
        if self.stacked:
            allowed = pixels = b.word(0), b["pixels_out"]
        index_step = self.index.size if self.lanes > 1 else b["idx_step"]
        farthest = b.variable(b.constant(U64, 0, self.lanes))
        for pixel, at, count in self._runs(b, stretch, backward):
            values = tiles.address(b, "src", 2 if backward else 0, n=stretch.n, c=stretch.c, **at)
            source = tiles.address(b, "idx", 1, n=stretch.n, c=stretch.c, **at)
            for done in b.range(0, count, CHUNK):
                length = (count - done).min(CHUNK)
                first = count - done - length if backward else done
                homes = self._homes(b, first)
                # A short chunk takes a vector that reaches into its neighbour.
                back = (self.lanes - length).clamp(0, first)
                for position in b.sweep(length.max(self.lanes), self.lanes):
                    i = position - back
                    home = b.word(0) if homes is None else (homes + i * 8).load(I64, self.lanes)
                    index = (source + (first + i) * index_step).load(self.index, self.lanes).to(I64)
                    named = self._pixel(
                        b, index, stretch.n, stretch.c + home // self.cell.size, pixel, first + i
                    )
                    farthest.set(farthest.max((named - allowed[0]).to(U64)))
                    place = named - pixels[0]
                    offset = place.within(pixels[1] - pixels[0]).select(
                        place * self.pixel_bytes(b) + home, spare
                    )
                    (b.scratch + _OFFSETS + i * 8).store(offset)
                yield Chunk(values + first * self.value_step(b), source + first * index_step, length)
        strayed = (farthest >= (allowed[1] - allowed[0]).to(U64)).any() & (stretch.first < stretch.last)
        b.result.set(b.result | strayed.select(b["complaint"], 0))

    def _homes(self, b: KernelBuilder, first: Value) -> Pointer | None:
        """Where the table has the inputs of a run from ``first`` on, and also a few before."""
        if self.stacked:
            return b.scratch + _HOMES + first * 8
        if self.channels_last:
            return b.scratch + _HOMES + ((first + (b["size_c"] - 1) * GROUP) % b["size_c"] + GROUP) * 8
        return None

    def _runs(
        self, b: KernelBuilder, stretch: Band, backward: bool
    ) -> Iterator[tuple[Value, dict[str, Value], Value]]:
        """The number and coordinates of each run's first input pixel, and its count of values."""
        first, last = stretch.first * b["pixels_in"], stretch.last * b["pixels_in"]
        if self.flat:
            yield first, {"pixel": first}, (last - first) * self.channels(b)
            return
        for turn in b.range(first, last, b["run_pixels"]):
            pixel = first + last - b["run_pixels"] - turn if backward else turn
            yield pixel, indices.unravel(b, pixel, "dhw", "out"), b["run_pixels"] * self.channels(b)

    def _pixel(self, b: KernelBuilder, index: Value, n: Value, c: Value, run: Value, within: Value) -> Value:
        """The pixel of its own plane that an index names; out of range if it names none."""
        if self.space == "plane":
            return index
        if self.space == "window":
            own, axes = within + b.iota(self.lanes).to(I64), "dhw"[-self.rank :]
            own = run + (indices.divide(own, b["size_c"])[0] if self.channels_last else own)
            cell, valid = indices.window_cell(b, index, indices.unravel(b, own, axes, "out"), axes)
            pixel = cell[axes[0]]
            for axis in axes[1:]:
                pixel = pixel * b[f"size_{axis}"] + cell[axis]
            return valid.select(pixel, -1)
        offset = index - n * b["index_item"] - c * b["index_channel"]
        if self.space == "tensor":
            return offset
        pixel, rest = indices.divide(offset.clamp(0, b["count"]), b["index_pixel"])
        return (rest.eq(0) & (offset >= 0)).select(pixel, -1)

    def moves(self, b: KernelBuilder, chunk: Chunk, backward: bool = False) -> Iterator[tuple[Value, Value]]:
        """Each input's offset in a chunk and that of its cell, in order or in reverse."""
        whole, way = chunk.length & -GROUP, -1 if backward else 1

        def move(turn: Value, lane: int = 0) -> tuple[Value, Value]:
            i = (chunk.length - 1 - turn if backward else turn) + way * lane
            return i * self.value_step(b), (b.scratch + _OFFSETS + i * 8).load(I64)

        for group in b.range(0, whole, GROUP):
            (chunk.indices + (group + way * CHUNK) * self.index.size).prefetch()
            (chunk.values + (group + way * CHUNK) * self.cell.size).prefetch()
            yield from (move(group, lane) for lane in range(GROUP))
        yield from (move(turn) for turn in b.range(whole, chunk.length))


def spare_offset(b: KernelBuilder, origin: Pointer) -> Value:
    """Of the spare cell in scratch."""
    first, spare = (Value(b, b.compute(f"ptrtoint ptr {p.name} to i64"), I64) for p in (origin, b.scratch))
    return spare - first


def stretches(b: KernelBuilder, band: Band, cuts: list[Value]) -> Iterator[tuple[Value, Band]]:
    """The number and the windows of each stretch between two cuts, which may rise or fall."""
    for number in b.repeat(len(cuts) - 1, unroll=1):
        one, other = cuts[:2]
        for i in range(1, len(cuts) - 1):
            one, other = number.eq(i).select(cuts[i], one), number.eq(i).select(cuts[i + 1], other)
        yield number, band._replace(first=one.min(other), last=one.max(other))


class Schedule(NamedTuple):
    bands: Bands
    parameters: dict[str, float]
    items: int
    scratch_bytes: int
    band_bytes: int
    """The most output under the windows of one band."""


def schedule(problem: Unpooling, whole_planes: bool = False) -> Schedule:
    """For a dense output."""
    size = sizes_of(problem.dst)
    channels_last = is_channels_last(problem.dst)
    run, steps = _even_run(problem)
    channels, planes = (size.c, 1) if channels_last else (1, size.c)
    inputs, count = problem.src.size // (size.n * planes), size.n * planes
    flat, stacked = run == inputs, run == inputs < _STACK and problem.space == "plane" and _can_stack(problem)
    axis, *inner = (Axis(count, count, 1, 1), *problem.axes) if stacked else problem.axes
    pixels_in, pixels_out = math.prod(a.out for a in inner), math.prod(a.size for a in inner)
    row_bytes = pixels_out * channels * problem.dst.dtype.itemsize

    # A halo may be taller than it must, so that it fills a vector.
    least = ceil_div(GROUP, pixels_in * channels)
    halo = max(ceil_div(axis.kernel, axis.stride) - 1, least) if axis.kernel > axis.stride else 0
    windows = max(_BAND_BYTES // (row_bytes * axis.stride), _HALOS_IN_BAND * halo, least)
    if stacked:
        windows, run, planes = max(min(windows, _STACK // inputs), least), problem.src.size, 1
    parts = 1 if whole_planes and not stacked else max(axis.out // windows, 1)
    last = axis.out // parts * (parts - 1)
    rows = max(axis.span(axis.out - last + 1), axis.size - axis.start(last)) if last else axis.size
    homes = (axis.out - last) * inputs if stacked else channels + CHUNK + GROUP

    packed = steps == [tensor.dtype.itemsize for tensor in problem.inputs]
    lanes = min(floor_power_of_two(run), GROUP) if packed else 1
    rank, overlap = len(problem.axes) * (problem.space == "window"), parts > 1 and halo > 0
    bands = Bands(*indices.types(problem), problem.space, rank, channels_last, lanes, flat, overlap, stacked)
    parameters = indices.parameters(problem) | tiles.share_parameters("band", 0, axis.out, parts)
    parameters |= {f"band_{key}": getattr(axis, key) for key in ("size", "kernel", "stride", "before")}
    parameters |= {"planes": planes, "pixels_in": pixels_in, "pixels_out": pixels_out, "halo": halo}
    parameters |= {"run_pixels": run // channels, "complaint": INVALID | IRREGULAR * (not whole_planes)}
    parameters["homes"] = homes
    for name, step in zip(("src", "idx"), steps, strict=True):
        parameters |= {f"{name}_step": step, f"{name}_pixel": step * channels}
    items = parts if stacked else count * parts
    return Schedule(bands, parameters, items, _HOMES + 8 * (homes + GROUP), min(rows, axis.size) * row_bytes)


def _can_stack(problem: Unpooling) -> bool:
    """Whether in every tensor each plane starts where the one before ends."""
    order = is_channels_last(problem.dst)
    return all(t.strides == dense(t, t.dtype, order).strides for t in (*problem.inputs, problem.dst))


def _even_run(problem: Unpooling) -> tuple[int, list[int]]:
    """How many values and indices lie at even steps in the output's memory order; and the two steps."""
    size, run, steps = sizes_of(problem.src), 1, [tensor.dtype.itemsize for tensor in problem.inputs]
    for axis in reversed(indices.memory_axes(problem)):
        if getattr(size, axis) > 1:
            strides = [getattr(strides_of(tensor), axis) for tensor in problem.inputs]
            steps = strides if run == 1 else steps
            if strides != [step * run for step in steps]:
                break
            run *= getattr(size, axis)
    return run, steps
