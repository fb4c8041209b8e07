"""The footprints of ROI align: bins of samples, each between the cells around it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

from poolkit.core.sizes import least, most
from poolkit.cpu.codegen.builder import KernelBuilder, Pointer, Variable
from poolkit.cpu.codegen.elements import Element
from poolkit.cpu.codegen.values import F32, F64, I32, I64, U32, U64, Type, Value, join
from poolkit.cpu.roi.boxes import Box, Parameters, Point, scaled
from poolkit.cpu.roi.footprints import BIN_LANES, Cells, Footprint, Tap
from poolkit.ops.roi import angles
from poolkit.ops.roi.problem import RoiAlign, RoiProblem


class Grid(NamedTuple):
    """The samples of a box along one axis."""

    start: Value
    step: Value
    """From bin to bin."""
    samples: Value
    """In a bin."""

    def position(self, index: Value, sample: Value) -> Value:
        real = self.step.type
        into_bin = (sample.to(real) + 0.5) * self.step / self.samples.to(real)
        return self.start + index.to(real) * self.step + into_bin


class _Cursor(NamedTuple):
    """How far a table is written: its entries, and the first cell of the bin's previous sample."""

    written: Variable
    previous: Variable


def _is_on_map(b: KernelBuilder, axis: str, position: Value) -> Value:
    return (position >= -1) & (position <= b[f"size_{axis}"].to(position.type))


def _neighbours(b: KernelBuilder, axis: str, position: Value) -> list[tuple[Value, Value]]:
    """The two cells around a position, with their weights."""
    last = (b[f"size_{axis}"] - 1).to(I64 if position.lanes == 1 else I32)
    position = position.clamp(0, last.to(position.type))
    low = position.to(last.type)
    fraction = position - low.to(position.type)
    return [(low, 1 - fraction), ((low + 1).min(last), fraction)]


@dataclass(frozen=True)
class Samples(Footprint):
    """An entry is a sample on the map: two cells, their weights, and its number in the bin.

    Its taps come in the order that all devices share.
    """

    ratio: int
    aligned: bool

    entry_bytes = 32
    taps_in_entry = 2

    def capacity(self, parameters: Parameters, axis: str) -> int:
        """Adaptive samples are over half a cell apart, unless a bin has just one."""
        bins = parameters.bins(axis)
        return bins * self.ratio if self.ratio > 0 else 2 * bins + 4 * self._span(parameters, axis) + 8

    def _span(self, parameters: Parameters, axis: str) -> int:
        return parameters.size(axis)

    def has_short_bins(self, b: KernelBuilder, box: Box, taps: int) -> Value | bool:
        return self.ratio in (1, 2)

    def most_samples(self, parameters: Parameters) -> int:
        return sum(
            parameters.bins(axis) * (self.ratio if self.ratio > 0 else parameters[f"sample_limit_{axis}"])
            for axis in self.axes
        )

    def _extent(self, b: KernelBuilder, box: Box, axis: str) -> tuple[Value, Value]:
        """Where a box starts, and its length."""
        start, stop = (scaled(b, end) - 0.5 * self.aligned for end in box.ends(axis))
        return start, stop - start if self.aligned else (stop - start).max(1)

    def grid(self, b: KernelBuilder, box: Box, axis: str) -> Grid:
        start, length = self._extent(b, box, axis)
        step = length / b[f"bins_{axis}"].to(self.real)
        if self.ratio > 0:
            return Grid(start, step, b.word(self.ratio))
        bounded = step.clamp(0, b[f"sample_limit_{axis}"].to(self.real))
        return Grid(start, step, bounded.to(I64) + (bounded.to(I64).to(self.real) < bounded).to(I64))

    def count(self, b: KernelBuilder, box: Box, at: Point) -> Value:
        return math.prod((self.grid(b, box, axis).samples for axis in self.axes), start=b.word(1))

    def _entry(self, b: KernelBuilder, axis: str, number: Value) -> Pointer:
        return b.scratch + b[f"table_{axis}"] + number * self.entry_bytes

    def write_table(self, b: KernelBuilder, box: Box, axis: str, first: Value, last: Value) -> None:
        grid, written = self.grid(b, box, axis), b.variable(0)
        for index in b.range(first, last):
            start, stop = self._ends(b, axis, index)
            start.store(written.to(I32))
            cursor = _Cursor(written, b.variable(-2))
            for sample in b.repeat(self.ratio if self.ratio > 0 else grid.samples, unroll=2):
                position = grid.position(index, sample)
                with b.when(self._may_count(b, box, axis, position) & (written < b[f"capacity_{axis}"])):
                    self._enter(b, axis, position, sample, cursor)
            stop.store(written.to(I32))

    def _may_count(self, b: KernelBuilder, box: Box, axis: str, position: Value) -> Value:
        return _is_on_map(b, axis, position)

    def _enter(self, b: KernelBuilder, axis: str, position: Value, sample: Value, cursor: _Cursor) -> None:
        """Add a sample to the table."""
        written = cursor.written
        entry = self._entry(b, axis, written.get())
        for i, (cell, weight) in enumerate(_neighbours(b, axis, position)):
            (entry + 8 * i).store(weight)
            (entry + 16 + 4 * i).store(cell.to(I32))
        (entry + 24).store(sample)
        written.set(written + 1)

    def along(self, b: KernelBuilder, box: Box, axis: str, index: Value) -> Iterator[list[Tap]]:
        for number in b.range(*self.entries(b, axis, index)):
            entry = self._entry(b, axis, number)
            label = (entry + 24).load(I64) * 4
            labels = (label, label + 1) if axis == "w" else self._row_labels(b, box, label)
            cells = [(entry + 16 + 4 * i).load(I32).to(I64) for i in (0, 1)]
            yield [Tap({axis: cells[i]}, (entry + 8 * i).load(self.real), labels[i]) for i in (0, 1)]

    def _row_labels(self, b: KernelBuilder, box: Box, label: Value) -> tuple[Value, Value]:
        first = label * self.grid(b, box, "w").samples
        return first, first + 2

    def blank(self, b: KernelBuilder, box: Box, at: Point) -> tuple[Value, Value]:
        """A 2-D bin's first sample that is off the map is such a term. Those on it form a rectangle."""
        label = b.word(-1)
        labels_each = {"h": self.grid(b, box, "w").samples * 4, "w": b.word(4)}
        starts_on_map = b.word(1).ne(0)
        for axis, index in at.items():
            grid, (start, stop) = self.grid(b, box, axis), self.entries(b, axis, index)
            label = (stop - start < grid.samples).select((stop - start) * labels_each[axis], label)
            starts_on_map &= _is_on_map(b, axis, grid.position(index, b.word(0)))
        is_empty = self.count(b, box, at).eq(0)
        label = is_empty.select(-1, starts_on_map.select(label, 0))
        return is_empty | (label >= 0), label

    def labelled(self, b: KernelBuilder, box: Box, at: Point, label: Value) -> Iterator[Tap]:
        """The tap of a 2-D bin that has a label, if there is one on the map."""
        with b.when(label.within(self.count(b, box, at) * 4)):
            across = self.grid(b, box, "w").samples
            samples, taps = {"h": (label >> 2) // across, "w": (label >> 2) % across}, []
            valid = b.word(1).ne(0)
            for axis, corner in (("h", 2), ("w", 1)):
                position = self.grid(b, box, axis).position(at[axis], samples[axis])
                valid &= _is_on_map(b, axis, position)
                low, high = _neighbours(b, axis, position)
                cell, weight = ((label & corner).eq(0).select(x, y) for x, y in zip(low, high, strict=True))
                taps.append(Tap({axis: cell}, weight, label))
            with b.when(valid):
                yield taps[0].by(taps[1])


@dataclass(frozen=True)
class Merged(Samples):
    """For float sums, whose order is free. An entry is a cell, with its weight in all the bin's samples.

    So a bin reads a cell once, where adaptive sampling would read it four times.
    """

    entry_bytes = 0
    taps_in_entry = 1

    def capacity(self, parameters: Parameters, axis: str) -> int:
        """A sample adds at most two entries, and only if it has left the cell of the one before."""
        moves = 2 * parameters.bins(axis) + parameters.size(axis) + 8
        return 2 * least(super().capacity(parameters, axis), moves) + 1

    def reserve(self, parameters: Parameters) -> None:
        super().reserve(parameters)
        for axis in self.axes:
            entries = most(self.capacity(parameters, axis), 4 * parameters.bins(axis)) + 4 * BIN_LANES
            parameters.reserve(f"cells_{axis}", entries * I32.size)
            parameters.reserve(f"weights_{axis}", entries * self._weight_type.size)

    def has_short_bins(self, b: KernelBuilder, box: Box, taps: int) -> Value | bool:
        if self.ratio > 0:
            return bool((2 * self.ratio) ** (len(self.axes) - 1) <= taps)
        # Adaptive samples are at most a cell apart, but for rounding.
        *outer, across = (self.grid(b, box, axis).samples + 2 for axis in self.axes)
        return math.prod(outer, start=b.word(1)).max(across) <= taps

    @property
    def _weight_type(self) -> Type:
        """Many samples can fall on one cell only if their number is fixed. Float32 would then drift."""
        return F64 if self.ratio > 8 else self.real

    def _cell(self, b: KernelBuilder, axis: str, number: Value) -> Pointer:
        return b.scratch + b[f"cells_{axis}"] + number * I32.size

    def _weight(self, b: KernelBuilder, axis: str, number: Value) -> Pointer:
        return b.scratch + b[f"weights_{axis}"] + number * self._weight_type.size

    def write_table(self, b: KernelBuilder, box: Box, axis: str, first: Value, last: Value) -> None:
        """With few channels the tables take as long as the rest, unless vectors do the commonest bins."""
        samples = self.grid(b, box, axis).samples
        if self.ratio <= 2:
            with b.when(samples <= 2):
                for index in b.range(first, last, BIN_LANES):
                    self._write_pairs(b, box, axis, index)
        if self.ratio not in (1, 2):
            with b.when(samples > 2):
                super().write_table(b, box, axis, first, last)

    def _write_pairs(self, b: KernelBuilder, box: Box, axis: str, first: Value) -> None:
        """A vector of bins with up to two samples. Each has room for four entries."""
        grid, bins = self.grid(b, box, axis), b.iota(BIN_LANES) + first.to(I32)
        one, other = (grid.position(bins, b.word(sample)) for sample in (0, 1))
        has_one, has_other = (_is_on_map(b, axis, p) & (grid.samples > i) for i, p in enumerate((one, other)))
        (low, low_weight), (high, high_weight) = _neighbours(b, axis, has_one.select(one, other))
        (next_low, next_low_weight), (next_high, next_high_weight) = _neighbours(b, axis, other)
        moved = (next_low - low).to(U32).min(2).to(I32)
        stays, touches = (has_one & has_other & moved.eq(cells) for cells in (0, 1))
        weights = [
            low_weight + stays.select(next_low_weight, 0),
            high_weight + stays.select(next_high_weight, touches.select(next_low_weight, 0)),
            touches.select(next_high_weight, next_low_weight),
            next_high_weight,
        ]
        cells = [low, high, touches.select(next_high, next_low), next_high]
        by_bin = [entry * BIN_LANES + lane for lane in range(BIN_LANES) for entry in range(4)]
        self._weight(b, axis, first * 4).store(join(weights).pick(by_bin))
        self._cell(b, axis, first * 4).store(join(cells).pick(by_bin))
        count = (has_one | has_other).to(I32) * 2 + (has_one & has_other).select(moved, 0)
        for end, entry in zip(self._ends(b, axis, first), (bins * 4, bins * 4 + count), strict=True):
            end.store(entry)

    def _enter(self, b: KernelBuilder, axis: str, position: Value, sample: Value, cursor: _Cursor) -> None:
        written, previous = cursor
        neighbours = _neighbours(b, axis, position)
        for i in (0, 1):
            self._weight(b, axis, written + i).store(b.constant(self._weight_type, 0))
        written.set(written + (neighbours[0][0] - previous).to(U64).min(2).to(I64))
        previous.set(neighbours[0][0])
        for i, (cell, weight) in enumerate(neighbours):
            self._weight(b, axis, written + (i - 2)).accumulate(weight.to(self._weight_type))
            self._cell(b, axis, written + (i - 2)).store(cell.to(I32))

    def along(self, b: KernelBuilder, box: Box, axis: str, index: Value) -> Iterator[list[Tap]]:
        for number in b.range(*self.entries(b, axis, index)):
            cell = self._cell(b, axis, number).load(I32).to(I64)
            weight = self._weight(b, axis, number).load(self._weight_type)
            yield [Tap({axis: cell}, weight.to(self.real), number)]

    def columns(
        self, b: KernelBuilder, box: Box, first: Value, last: Value, gap: Value
    ) -> Iterator[tuple[Value, Value]]:
        grid = self.grid(b, box, "w")
        is_close = abs(grid.step) <= (grid.samples * gap).to(self.real)
        with b.when(is_close):
            ends = [grid.position(first, b.word(0)), grid.position(last - 1, grid.samples - 1)]
            (left, _), _ = _neighbours(b, "w", ends[0].min(ends[1]))
            _, (right, _) = _neighbours(b, "w", ends[0].max(ends[1]))
            yield left, right + 1
        with b.when(~is_close):
            yield from super().columns(b, box, first, last, gap)


@dataclass(frozen=True)
class Turned(Samples):
    """For rotated boxes. An entry is a position along the box's own axis that comes near the map."""

    clockwise: bool

    entry_bytes = 8
    is_upright = False

    def _span(self, parameters: Parameters, axis: str) -> int:
        return parameters.size("h") + parameters.size("w") + 64

    def _extent(self, b: KernelBuilder, box: Box, axis: str) -> tuple[Value, Value]:
        length = scaled(b, box.columns["height" if axis == "h" else "width"])
        length = length if self.aligned else length.max(1)
        return length * -0.5, length

    def _centre(self, b: KernelBuilder, box: Box) -> tuple[Value, Value]:
        y, x = (scaled(b, box.columns[name]) - 0.5 * self.aligned for name in ("cy", "cx"))
        return y, x

    def _rotation(self, b: KernelBuilder, box: Box) -> tuple[Value, Value]:
        """The steps of `angles.rotation`."""
        angle = -box.columns["radians"] if self.clockwise else box.columns["radians"]
        rounder = 1.5 * 2.0 ** (23 if self.real.size == 4 else 52)
        turns, rest = angle * (2 / math.pi) + rounder - rounder, angle
        for part in angles.QUARTER_TURN:
            rest -= turns * part
        cosine, sine = b.constant(self.real, 0), b.constant(self.real, 0)
        for even, odd in zip(*(angles.series(first, self.real.size) for first in (0, 1)), strict=True):
            cosine, sine = cosine * (rest * rest) + even, sine * (rest * rest) + odd
        sine *= rest
        quarter, half = ((turns.to(I64) & bit).ne(0) for bit in (1, 2))
        cosine, sine = quarter.select(-sine, cosine), quarter.select(cosine, sine)
        return half.select(-cosine, cosine), half.select(-sine, sine)

    def _may_count(self, b: KernelBuilder, box: Box, axis: str, position: Value) -> Value:
        """Whether the line of samples there passes near the map, so that a huge box takes little time."""
        (cy, cx), (cosine, sine) = self._centre(b, box), self._rotation(b, box)
        y, x = (b[f"size_{name}"].to(self.real) * 0.5 for name in "hw")
        middle = (y - cy) * cosine + (x - cx) * sine if axis == "h" else (x - cx) * cosine - (y - cy) * sine
        return abs(position - middle) <= (y + x) * 1.01 + (abs(cy) + abs(cx)) * 2.0**-19 + 2

    def _enter(self, b: KernelBuilder, axis: str, position: Value, sample: Value, cursor: _Cursor) -> None:
        written = cursor.written
        self._entry(b, axis, written.get()).store(position)
        written.set(written + 1)

    def along(self, b: KernelBuilder, box: Box, axis: str, index: Value) -> Iterator[list[Tap]]:
        for number in b.range(*self.entries(b, axis, index)):
            yield [Tap({axis: self._entry(b, axis, number).load(self.real)}, None, number)]

    def _line(self, b: KernelBuilder, box: Box, group: list[Tap], index: Value) -> Iterator[Tap]:
        (cy, cx), (cosine, sine) = self._centre(b, box), self._rotation(b, box)
        for sample in super()._line(b, box, group, index):
            y, x = sample.cell.values()
            point = {"h": y * cosine - x * sine + cy, "w": y * sine + x * cosine + cx}
            with b.when(_is_on_map(b, "h", point["h"]) & _is_on_map(b, "w", point["w"])):
                neighbours = (_neighbours(b, axis, position) for axis, position in point.items())
                for (row, down), (column, across) in product(*neighbours):
                    yield Tap({"h": row, "w": column}, down * across, sample.label)

    def reach(self, b: KernelBuilder, box: Box) -> tuple[Value, Value]:
        (cy, _), (height, width) = self._centre(b, box), (abs(self._extent(b, box, axis)[1]) for axis in "hw")
        radius = (height + width) * 0.51 + abs(cy) * 2.0**-20 + 3
        return cy - radius, cy + radius


def footprint_of(problem: RoiProblem) -> Footprint:
    if not isinstance(problem, RoiAlign):
        # As in torchvision, position-sensitive bins stop before the map's last row and column.
        by_position = problem.info.position_sensitive
        return Cells("hw", F32, problem.info.convention.roi_bins, not by_position, margin=by_position)
    info = problem.info
    element = Element(problem.src.dtype)
    fields = "dhw"[-len(info.output_size) :], element.real, info.sampling_ratio, info.aligned
    if info.rotated:
        return Turned(*fields, info.clockwise)
    # With so few samples, merging them would take longer than it saves.
    has_few = 0 < info.sampling_ratio * most(*info.output_size) <= 2
    return Merged(*fields) if element.is_float and info.mode == "avg" and not has_few else Samples(*fields)
