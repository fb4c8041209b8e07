"""The schedule for many channels, and for any method: boxes, then bins, with vectors along the channels.

A channels-first map is transposed into scratch one block of channels at a time, which all its boxes then
share; the results of a box are transposed back.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from poolkit.core.integers import ceil_div, floor_power_of_two
from poolkit.core.tensor import Dims, dense_strides
from poolkit.cpu.codegen import tiles
from poolkit.cpu.codegen.builder import KernelBuilder
from poolkit.cpu.codegen.runs import ceil_power_of_two
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.codegen.values import I64, Value
from poolkit.cpu.roi import work as shared
from poolkit.cpu.roi.boxes import Box, Point, Ranges, Reader, flatten, nest
from poolkit.cpu.roi.methods import Method
from poolkit.cpu.roi.transposes import LEAST_SQUARE, Matrix, copy_transposed, widest_square
from poolkit.cpu.roi.work import ENOUGH_ITEMS, Work
from poolkit.cpu.runtime.job import Plan

_STAGED_BYTES = 8 << 20
_BAND_BYTES = 2 << 20
_BOXES_PER_ITEM = 4
#: The cells that are staged for all channels before the next are.
_STRETCH = 128
_GATHERED = 8
#: Going through a bin's taps takes as long as so many lanes do.
_LOOP_LANES = 24
_OUTPUTS = ("dst", "idx")


@dataclass(frozen=True)
class Channels:
    method: Method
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
        return f"{self.method.name}_{self.source}"

    @property
    def whole_pixels(self) -> bool:
        """Whether a bin does all its channels before the next bin starts."""
        return self.source != "staged" and self.target == "packed"

    def build(self, b: KernelBuilder) -> None:
        footprint, ready = self.method.footprint, b.variable(-1)
        for (group, block, band), run, bins in shared.items(b, footprint.axes, b["blocks"], b["bands"]):
            c = (block * self.lanes).min(b["channels"] - self.lanes)
            for box in self._boxes(b, group, band, run):
                if self.source == "staged":
                    with b.when(ready.ne(box.image * b["blocks"] + block)):
                        self._stage(b, box.image, c)
                        ready.set(box.image * b["blocks"] + block)
                footprint.write_tables(b, box, bins)
                (self._through_scratch if self.target == "staged" else self._directly)(b, box, c, bins)
        self.method.conclude(b)

    def _boxes(self, b: KernelBuilder, group: Value, band: Value, run: tuple[Value, Value]) -> Iterator[Box]:
        """Those of a run that are on image ``group`` and start in ``band``; all of them if unsorted."""
        real = self.reader.real
        for box in self.reader.each(b, *run, b["unsorted"].ne(0).select(-1, group)):
            height = self.method.footprint.reach(b, box)[0] * b.float32("bands_per_row").to(real)
            with b.when(band.eq(height.clamp(0, (b["bands"] - 1).to(real)).to(I64))):
                yield box

    def _stage(self, b: KernelBuilder, image: Value, c: Value) -> None:
        """A plane is one run of cells if it is dense, and else a run for each row."""
        stored, length = self.method.element.stored, b["run_cells"].min(_STRETCH)
        for run in b.range(0, b["runs"]):
            for done in b.range(0, b["run_cells"], _STRETCH):
                first, cell_bytes = done.min(b["run_cells"] - length), self.lanes * stored.size
                source = Matrix(
                    tiles.address(b, "src", 0, n=image, c=c, h=run) + first * stored.size, b["src_c"]
                )
                target = Matrix(
                    b.scratch + b["map"] + (run * b["run_cells"] + first) * cell_bytes, cell_bytes
                )
                convert, shape = partial(self.method.prepare, b), (self.lanes, length)
                copy_transposed(
                    b, source, target, shape, self.squares[0], stored, convert, _STRETCH * stored.size
                )

    def _bin(self, b: KernelBuilder, box: Box, c: Value, at: Point) -> list[Value]:
        method, stored, lanes = self.method, self.method.element.stored, ceil_power_of_two(self.lanes)
        origin = tiles.address(b, "src", 0, n=box.image, c=c, bin=flatten(b, at, "bins"))
        steps = {axis: b[f"src_{axis}"] for axis in at}
        if self.source == "staged":
            origin = b.scratch + b["map"]
            steps = {axis: b[f"map_{axis}"] for axis in at if axis != "w"} | {
                "w": b.word(self.lanes * stored.size)
            }

        def read(cell: Point) -> Value:
            place = origin
            for axis, index in cell.items():
                place += index * steps[axis]
            value = place.load(stored, self.lanes, b["src_c"] if self.source == "strided" else None)
            if lanes > self.lanes:
                value = value.pick([min(lane, self.lanes - 1) for lane in range(lanes)])
            return value if self.source == "staged" else method.prepare(b, value)

        outputs = method.finish(b, method.reduce(b, box, at, lanes, read), box, at)
        return outputs if lanes == self.lanes else [output.pick(range(self.lanes)) for output in outputs]

    def _directly(self, b: KernelBuilder, box: Box, c: Value, bins: Ranges) -> None:
        for at in nest(b, bins):
            for first in b.sweep(b["channels"] if self.whole_pixels else self.lanes, self.lanes):
                for i, output in enumerate(self._bin(b, box, c + first, at)):
                    step = b[f"{_OUTPUTS[i]}_c"] if self.target == "strided" else None
                    tiles.address(b, _OUTPUTS[i], 2 + i, n=box.number, c=c + first, **at).store(output, step)

    def _through_scratch(self, b: KernelBuilder, box: Box, c: Value, bins: Ranges) -> None:
        """For all the bins of a box, whose results are dense."""
        outputs = [
            (type_, b.scratch + b[f"{name}_results"], tiles.address(b, name, array, n=box.number, c=c), name)
            for type_, name, array in zip(self.method.outputs, _OUTPUTS, (2, 3), strict=False)
        ]
        for at in nest(b, bins):
            for value, (type_, results, target, _) in zip(self._bin(b, box, c, at), outputs, strict=True):
                place = flatten(b, at, "bins") * (self.lanes * type_.size)
                (results + place).store(value)
                # The transposed stores come all at once, so their lines are asked for in advance.
                for line in range(0, self.lanes * type_.size, 64):
                    (target + place + line).prefetch(write=True)
        for type_, results, target, name in outputs:
            source = Matrix(results, self.lanes * type_.size)
            copy_transposed(
                b, source, Matrix(target, b[f"{name}_c"]), (b["bins"], self.lanes), self.squares[1], type_
            )


def _is_dense(sides: tuple[int, ...], strides: Dims, size: int) -> bool:
    wanted = dense_strides(sides, size, range(len(sides)))
    return all(side == 1 or x == y for side, x, y in zip(sides, strides[-len(sides) :], wanted, strict=True))


def _run_cells(work: Work) -> int:
    """How many cells of a plane can be staged as one run."""
    size = work.problem.src.dtype.itemsize
    if _is_dense(work.size.spatial, work.src, size):
        return work.cells
    return work.size.w if work.src.w == size and work.size.d == 1 else 1


def can_stage(work: Work) -> bool:
    """Whether a map of planes can be transposed, into scratch of a bounded size."""
    return (
        work.problem.planes_each == 1
        and min(work.extent.c, _run_cells(work)) >= LEAST_SQUARE
        and work.cells * work.problem.src.dtype.itemsize * LEAST_SQUARE <= _STAGED_BYTES
    )


def _can_stage_results(work: Work, lanes: int) -> bool:
    bins = work.problem.info.output_size
    return (
        _is_dense(bins, work.dst, work.problem.dst.dtype.itemsize)
        and work.extent[-len(bins) :] == bins
        and min(lanes, work.bins) >= LEAST_SQUARE
        and lanes == floor_power_of_two(lanes)
        and work.bins <= 4096
        and work.bin_parts(lanes) == 1
    )


def best_lanes(channels: int, most: int) -> int:
    """The last vector repeats some channels of the one before, so the widest is not always the quickest."""
    widest = floor_power_of_two(min(channels, most))
    return min(
        (widest, max(widest // 2, 1)), key=lambda lanes: ceil_div(channels, lanes) * (lanes + _LOOP_LANES)
    )


def plan(work: Work, method: Method, target: Target, staged: bool) -> Plan:
    parameters, extent, size, images = work.parameters, work.extent, method.element.size, work.size.n
    registers = min(target.registers // (2 + 2 * method.by_lines), 8)
    lane_bytes = sum(type_.size for type_ in method.types)
    lanes = best_lanes(extent.c, registers * target.vector_bytes // lane_bytes)
    source = "packed" if parameters["src_c"] == size else "staged" if staged else "strided"
    most = {
        "packed": lanes,
        "staged": floor_power_of_two(_STAGED_BYTES // (work.cells * size)),
        "strided": _GATHERED,
    }
    lanes = min(lanes, most[source])
    if extent.c < _GATHERED and source != "staged":
        lanes = extent.c
    output = "packed" if work.dst.c == size else "staged" if _can_stage_results(work, lanes) else "strided"
    if output == "strided":
        lanes = min(lanes, 2 * _GATHERED)
    source_square, output_square = (
        min(floor_power_of_two(length), lanes, widest_square(target)) * (way == "staged")
        for way, length in ((source, _run_cells(work)), (output, work.bins))
    )
    variant = Channels(method, work.reader, lanes, source, output, (source_square, output_square))

    blocks = 1 if variant.whole_pixels else ceil_div(extent.c, lanes)
    # Boxes from all over a large map would each come from memory. Band by band, they meet in the cache.
    bands = max(min(work.cells * extent.c * size // _BAND_BYTES, extent.c * work.bins // 512), 1)
    bands = 1 if source == "staged" else bands
    unsorted = source != "staged" and bands == 1
    groups = 1 if unsorted else images
    runs = extent.n // (_BOXES_PER_ITEM * groups * bands)
    parts = 1 if "staged" in (source, output) else ENOUGH_ITEMS // (extent.n * blocks)
    if source == "staged":  # Each thread stages for itself, so only ample work is shared further.
        runs = min(
            runs, ceil_div(ENOUGH_ITEMS, groups * blocks), extent.n * work.bins // (images * work.cells)
        )
        parameters.update(run_cells=_run_cells(work), runs=work.cells // _run_cells(work))
        parameters.reserve("map", work.cells * lanes * size)
        parameters.update(map_h=work.size.w * lanes * size, map_d=work.size.h * work.size.w * lanes * size)
    for name, tensor in zip(_OUTPUTS, work.problem.outputs if output == "staged" else (), strict=False):
        parameters.reserve(f"{name}_results", work.bins * lanes * tensor.dtype.itemsize)
    parameters.update(blocks=blocks, bands=bands, unsorted=unsorted, bins=work.bins)
    parameters["bands_per_row"] = bands / parameters[f"size_{work.axes[0]}"]
    items = work.share(extent.c if variant.whole_pixels else lanes, runs, parts, work.axes)
    return work.plan(variant, groups * blocks * bands * items)
