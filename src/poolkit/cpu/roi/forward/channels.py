"""The schedule for many channels, and for any reducer: boxes, then bins, with vectors along the channels.

A channels-first map is transposed into scratch one block of channels at a time, which all its boxes then
share; the results of a box are transposed back.
"""

import math
from dataclasses import dataclass, replace
from functools import partial

from poolkit.core.integers import ceil_div, floor_power_of_two, round_up
from poolkit.core.selection import Schedule, Terms
from poolkit.core.sizes import clamp, least, where
from poolkit.core.tensor import Dims, dense_strides
from poolkit.cpu.codegen import tiles
from poolkit.cpu.codegen.builder import KernelBuilder
from poolkit.cpu.codegen.runs import ceil_power_of_two
from poolkit.cpu.codegen.values import I64, Value
from poolkit.cpu.roi.boxes import Box, Point, Ranges, Reader, flatten, nest
from poolkit.cpu.roi.forward import work as shared
from poolkit.cpu.roi.forward.bins import Bins
from poolkit.cpu.roi.forward.work import BOXES_PER_ITEM, ENOUGH_ITEMS, OUTPUTS, Work
from poolkit.cpu.roi.transposes import LEAST_SQUARE, Matrix, best_lanes, copy_transposed, widest_square
from poolkit.cpu.runtime.job import Plan

#: A map is staged in the widest vectors if that takes no more than this, and else in narrow ones.
_WIDE_STAGE_BYTES = 8 << 20
_NARROW_BYTES = 128
_MOST_STAGED_BYTES = 32 << 20
_BAND_BYTES = 2 << 20
#: The cells that are staged for all channels before the next are.
_STRETCH = 128
_GATHERED = 8
#: Results are transposed once so many bins wait, unless fewer than that would be left.
_WAITING = 256


@dataclass(frozen=True)
class Channels:
    bins: Bins
    reader: Reader
    lanes: int
    """The channels that go together. If that is no power of two, vectors repeat the last."""
    source: str
    """``packed`` along the channels, ``staged`` through a transpose, or ``strided``."""
    target: str
    squares: tuple[int, int]
    """The sides of the two transposes."""

    @property
    def name(self) -> str:
        return f"{self.bins.name}_{self.source}"

    @property
    def whole_pixels(self) -> bool:
        """Whether a bin does all its channels before the next bin starts."""
        return self.source != "staged" and self.target == "packed"

    def build(self, b: KernelBuilder) -> None:
        b.name_operands("src", "rois", *OUTPUTS)
        ready = b.variable(-1)
        reduce_box = Channels._through_scratch if self.target == "staged" else Channels._directly
        items = shared.items(b, self.bins.footprint.axes, b["blocks"], b["bands"])
        for (group, block, band), run, ranges in items:
            c = (block * self.lanes).min(b["channels"] - self.lanes)
            for image, boxes in self.reader.by_image(b, group, *run):
                for box in boxes:
                    if self.source == "staged":
                        with b.when(ready.ne(image * b["blocks"] + block)):
                            self._stage(b, image, c)
                            ready.set(image * b["blocks"] + block)
                    with b.when(band.eq(self._band_of(b, box))):
                        self.bins.footprint.write_tables(b, box, ranges)
                        for bins in self.bins.for_box(b, box):
                            reduce_box(replace(self, bins=bins), b, box, c, ranges)
        self.bins.reducer.conclude(b)

    def _band_of(self, b: KernelBuilder, box: Box) -> Value:
        """The one in which a box starts."""
        top = self.bins.footprint.reach(b, box)[0]
        band = top * b.float32("bands_per_row").to(top.type)
        return band.clamp(0, (b["bands"] - 1).to(top.type)).to(I64)

    def _stage(self, b: KernelBuilder, image: Value, c: Value) -> None:
        """A plane is one run of cells if it is dense, and else a run for each row."""
        stored = self.bins.element.stored
        length = b["run_cells"].min(_STRETCH)
        cell_bytes = self.lanes * stored.size
        convert = partial(self.bins.prepare, b)
        for run in b.range(0, b["runs"]):
            for done in b.range(0, b["run_cells"], _STRETCH):
                first = done.min(b["run_cells"] - length)
                source = tiles.address(b, "src", n=image, c=c, h=run) + first * stored.size
                target = b.scratch + b["map"] + (run * b["run_cells"] + first) * cell_bytes
                matrices = Matrix(source, b["src_c"]), Matrix(target, cell_bytes)
                ahead = _STRETCH * stored.size
                copy_transposed(b, *matrices, (self.lanes, length), self.squares[0], stored, convert, ahead)

    def _bin(self, b: KernelBuilder, box: Box, c: Value, at: Point) -> list[Value]:
        stored = self.bins.element.stored
        lanes = ceil_power_of_two(self.lanes)
        origin = tiles.address(b, "src", n=box.image, c=c, bin=flatten(b, at, "bins"))
        steps = {axis: b[f"src_{axis}"] for axis in at}
        if self.source == "staged":
            origin = b.scratch + b["map"]
            steps = {axis: b[f"map_{axis}"] for axis in at if axis != "w"}
            steps["w"] = b.word(self.lanes * stored.size)

        def read(cell: Point) -> Value:
            place = origin
            for axis, index in cell.items():
                place += index * steps[axis]
            value = place.load(stored, self.lanes, b["src_c"] if self.source == "strided" else None)
            if lanes > self.lanes:
                value = value.pick([min(lane, self.lanes - 1) for lane in range(lanes)])
            return value if self.source == "staged" else self.bins.prepare(b, value)

        outputs = self.bins.finish(b, self.bins.reduce(b, box, at, lanes, read), box, at)
        return outputs if lanes == self.lanes else [output.pick(range(self.lanes)) for output in outputs]

    def _directly(self, b: KernelBuilder, box: Box, c: Value, ranges: Ranges) -> None:
        for at in nest(b, ranges):
            for first in b.sweep(b["channels"] if self.whole_pixels else self.lanes, self.lanes):
                for i, output in enumerate(self._bin(b, box, c + first, at)):
                    step = b[f"{OUTPUTS[i]}_c"] if self.target == "strided" else None
                    tiles.address(b, OUTPUTS[i], n=box.number, c=c + first, **at).store(output, step)

    def _through_scratch(self, b: KernelBuilder, box: Box, c: Value, ranges: Ranges) -> None:
        """For all the bins of a box, whose results are dense. They wait in scratch for a few lines."""
        stored = b.variable(0)
        for outer in nest(b, {axis: ends for axis, ends in ranges.items() if axis != "w"}):
            for index in b.range(*ranges["w"]):
                at = outer | {"w": index}
                number = flatten(b, at, "bins")
                for name, value in zip(OUTPUTS, self._bin(b, box, c, at), strict=False):
                    size = self.lanes * value.type.size
                    (b.scratch + b[f"{name}_results"] + (number - stored) * size).store(value)
                    # The transposed stores come all at once, so their lines are asked for in advance.
                    target = tiles.address(b, name, n=box.number, c=c) + number * size
                    for line in range(0, size, 64):
                        (target + line).prefetch(write=True)
            done = flatten(b, outer | {"w": b["bins_w"]}, "bins")
            left = b["bins"] - done
            with b.when(left.eq(0) | ((done - stored).min(left) >= _WAITING)):
                self._store_waiting(b, box, c, stored.get(), done)
                stored.set(done)

    def _store_waiting(self, b: KernelBuilder, box: Box, c: Value, first: Value, last: Value) -> None:
        for name, type_ in zip(OUTPUTS, self.bins.outputs, strict=False):
            results = Matrix(b.scratch + b[f"{name}_results"], self.lanes * type_.size)
            planes = Matrix(tiles.address(b, name, n=box.number, c=c) + first * type_.size, b[f"{name}_c"])
            copy_transposed(b, results, planes, (last - first, self.lanes), self.squares[1], type_)


def _is_dense(sides: tuple[int, ...], strides: Dims, size: int) -> bool:
    wanted = dense_strides(sides, size, range(len(sides)))
    steps = zip(sides, strides[-len(sides) :], wanted, strict=True)
    return bool(math.prod((side == 1) | (given == dense) for side, given, dense in steps))


def _vector_lanes(work: Work) -> int:
    """As many channels as the registers hold the states of."""
    if work.extent.c < _GATHERED:
        return int(work.extent.c)
    registers = min(work.target.registers // (2 + 2 * work.bins.by_lines), 8)
    return best_lanes(work.extent.c, registers * work.target.vector_bytes // work.bins.types.size)


def _terms(work: Work, lanes: int) -> dict[str, float]:
    vectors = work.extent.n * ceil_div(work.extent.c, lanes)
    bins = vectors * work.bin_count
    taps = vectors * math.prod(work.footprint.usual_taps(work.parameters))
    scattered = bins * lanes * (work.dst.c != work.bins.element.size)
    sizes = {"boxes": vectors, "bins": bins, "results": bins * lanes, "scattered": scattered}
    return sizes | {"taps": taps, "lanes": taps * lanes}


def _output(work: Work, lanes: int) -> str:
    """How the results get to their places."""
    size = work.bins.element.size
    bins = work.problem.info.output_size
    if work.dst.c == size:
        return "packed"
    can_transpose = lanes == floor_power_of_two(lanes) and min(lanes, work.bin_count) >= LEAST_SQUARE
    is_whole = _is_dense(bins, work.dst, size) and work.extent[-len(bins) :] == bins
    return "staged" if can_transpose and is_whole and work.bin_parts(lanes) == 1 else "strided"


def _variant(work: Work, source: str, lanes: int, source_square: int = 0) -> Channels:
    output = _output(work, lanes)
    if output == "strided":
        lanes = min(lanes, 2 * _GATHERED)
    square = least(floor_power_of_two(work.bin_count), lanes, widest_square(work.target))
    squares = min(source_square, lanes), square if output == "staged" else 0
    return Channels(work.bins, work.reader, lanes, source, output, squares)


def _plan(work: Work, variant: Channels) -> Plan:
    parameters, extent, lanes = work.parameters, work.extent, variant.lanes
    blocks = 1 if variant.whole_pixels else ceil_div(extent.c, lanes)
    if variant.source == "staged":
        bands, images = 1, work.size.n
        # Each thread stages for itself, so only ample work is shared further.
        ample = extent.n * work.bin_count // (images * work.cells)
        runs = least(extent.n // (BOXES_PER_ITEM * images), ceil_div(ENOUGH_ITEMS, images * blocks), ample)
    else:
        # Boxes from all over a large map would each come from memory. Band by band, they meet in the cache.
        image_bytes = work.cells * extent.c * work.bins.element.size
        bands = clamp(image_bytes // _BAND_BYTES, 1, extent.c * work.bin_count // 512)
        images = where(bands > 1, work.size.n, 1)
        runs = extent.n // (BOXES_PER_ITEM * images * bands)
    parts = 1 if "staged" in (variant.source, variant.target) else ENOUGH_ITEMS // (extent.n * blocks)
    if variant.target == "staged":
        waiting = least(work.bin_count, 2 * (_WAITING + extent.w))
        for name, type_ in zip(OUTPUTS, work.bins.outputs, strict=False):
            parameters.reserve(f"{name}_results", waiting * lanes * type_.size)
    parameters.update(blocks=blocks, bands=bands, bins=work.bin_count)
    parameters["bands_per_row"] = bands / parameters.size(work.axes[0])
    items = work.share(extent.c if variant.whole_pixels else lanes, runs, parts, work.axes)
    groups = parameters.group_images(parameters["n_share"] + 1, by_image=images > 1)
    return work.plan(variant, groups * blocks * bands * items)


def plan_general(work: Work) -> Plan:
    """The one kernel that is right for all sizes and strides."""
    return _plan(work, Channels(work.bins, work.reader, 1, "strided", "strided", (0, 0)))


def _is_packed(work: Work) -> bool:
    """Whether the channels lie side by side. One pixel counts as planes, unless the results are pixels."""
    size = work.bins.element.size
    return bool((work.parameters["src_c"] == size) & ((work.cells > 1) | (work.dst.c == size)))


def _in_place(source: str) -> Schedule[Work, Plan]:
    """It reads the map where it is: ``packed``, or ``strided`` with each lane from a plane of its own."""
    packs = source == "packed"

    def lanes(work: Work) -> int:
        return _vector_lanes(work) if packs else min(_vector_lanes(work), _GATHERED)

    return Schedule(
        source,
        lambda work: _is_packed(work) == packs,
        lambda work: _terms(work, lanes(work)),
        lambda work: _plan(work, _variant(work, source, lanes(work))),
    )


def _run_cells(work: Work) -> int:
    """How many cells of a plane can be staged as one run."""
    size = work.bins.element.size
    if _is_dense(work.size.spatial, work.src, size):
        return work.cells
    return work.size.w if work.src.w == size and work.size.d == 1 else 1


def _staged_lanes(work: Work) -> int:
    """A layer has two widths, so that maps of all sizes share two kernels."""
    size = work.bins.element.size
    wide = floor_power_of_two(_vector_lanes(work))
    return where(work.cells * (wide * size) <= _WIDE_STAGE_BYTES, wide, min(wide, _NARROW_BYTES // size))


def _stage_square(work: Work) -> int:
    return min(floor_power_of_two(_vector_lanes(work)), widest_square(work.target))


def _can_stage(work: Work) -> bool:
    """Whether a map of planes can be transposed, into scratch of a bounded size."""
    if work.problem.planes_each > 1 or _stage_square(work) < LEAST_SQUARE:
        return False
    fits = work.cells * _staged_lanes(work) * work.bins.element.size <= _MOST_STAGED_BYTES
    return bool(fits & (_run_cells(work) >= _stage_square(work)))


def _staged_terms(work: Work) -> Terms:
    """Only an image with a box is staged, and a large one leaves the cache."""
    lanes = _staged_lanes(work)
    cells = least(work.size.n, work.extent.n) * work.cells * round_up(work.extent.c, lanes)
    return _terms(work, lanes) | {"cells": cells, "far_cells": cells * least(work.cells * lanes, 1 << 20)}


def _plan_staged(work: Work) -> Plan:
    variant = _variant(work, "staged", int(_staged_lanes(work)), _stage_square(work))
    cell_bytes = variant.lanes * work.bins.element.size
    run_cells = _run_cells(work)
    work.parameters.update(run_cells=run_cells, runs=work.cells // run_cells)
    work.parameters.update(map_h=work.size.w * cell_bytes, map_d=work.size.h * work.size.w * cell_bytes)
    work.parameters.reserve("map", work.cells * cell_bytes)
    return _plan(work, variant)


SCHEDULES = (
    _in_place("packed"),
    _in_place("strided"),
    Schedule("staged", _can_stage, _staged_terms, _plan_staged),
)
