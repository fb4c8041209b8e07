"""Unpooling of small windows that lie side by side, in vectors, writing each output once.

Each tap of the window takes the values whose indices name it, and real zero in the other lanes.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import chain
from operator import and_

from poolkit.core.integers import ceil_div, floor_power_of_two
from poolkit.core.selection import Schedule, Terms
from poolkit.core.sizes import least
from poolkit.core.tensor import sizes_of, strides_of
from poolkit.cpu.codegen import tiles
from poolkit.cpu.codegen.builder import KernelBuilder, Pointer
from poolkit.cpu.codegen.values import I32, U8, U32, Type, Value, join
from poolkit.cpu.runtime.job import Plan
from poolkit.cpu.runtime.status import INVALID, IRREGULAR
from poolkit.cpu.unpooling.task import Task, kernel_name, name_operands

_PREFETCH_BYTES = 1024
#: Each tap has code of its own.
_LONGEST_SIDE = 3
#: Shorter vectors would each need a kernel.
_FEWEST_LANES = 16


@dataclass(frozen=True)
class SideBySide:
    cell: Type
    index: Type
    within_window: bool
    channels_last: bool
    """Whether lanes are channels, or neighbours in a row."""
    kernel: tuple[int, int]
    lanes: int
    backward: bool

    @property
    def name(self) -> str:
        return kernel_name(self.cell, self.channels_last, "side_by_side", self.backward)

    def build(self, b: KernelBuilder) -> None:
        name_operands(b, self.backward)
        strays = b.variable(b.constant(U32, 0, self.lanes))
        for n, plane, h in b.items(b["planes"], b["out_h"]):
            for c, w in self._vectors(b, plane):
                at = {"n": n, "c": c, "h": h, "w": w}
                matches, unmatched = self._matches(b, at)
                strays.set(strays | unmatched)
                (self._collect if self.backward else self._spread)(b, at, matches)
            if not self.backward:
                self._fill_margins(b, n, plane, h)
        b.result.set(strays.ne(0).any().select(b.word(INVALID | IRREGULAR), 0))

    def _vectors(self, b: KernelBuilder, plane: Value) -> Iterator[tuple[Value, Value]]:
        """The first channel and column of each vector in a row of inputs."""
        if self.channels_last:
            return ((c, w) for w in b.range(0, b["out_w"]) for c in b.sweep(b["size_c"], self.lanes))
        return ((plane, w) for w in b.sweep(b["out_w"], self.lanes))

    def _matches(self, b: KernelBuilder, at: dict[str, Value]) -> tuple[list[list[Value]], Value]:
        """For each tap, the lanes whose index names it; and a vector that is not 0 where none does."""
        (height, width), lanes, source = self.kernel, self.lanes, tiles.address(b, "idx", **at)
        (source + _PREFETCH_BYTES).prefetch()
        low, high = source.load(self.index, lanes).view(U32), b.constant(U32, 0)
        if self.index.size == 8:
            low, high = (low.pick(range(first, 2 * lanes, 2)) for first in (0, 1))
        down, across = b.word(width), b.word(1)
        if not self.within_window:
            down, across = b["size_w"] * b["index_pixel"], b["index_pixel"]
            plane = at["n"] * b["index_item"] + at["c"] * b["index_channel"]
            first = plane + at["h"] * height * down + at["w"] * width * across
            step = b["index_channel"] if self.channels_last else across * width
            low = low - first.to(U32) - (b.iota(lanes) * step.to(I32)).to(U32)
        matches = [[low.eq((down * dy + across * dx).to(U32)) for dx in range(width)] for dy in range(height)]
        if b.target.name == "neon":  # LLVM would narrow the masks to bytes in order to OR them.
            ones = (match.to(U32) for match in chain(*matches))
            return matches, high | reduce(Value.__sub__, ones, b.constant(U32, 1))
        return matches, reduce(Value.__or__, chain(*matches)).select(high, 1)

    def _tap(self, b: KernelBuilder, at: dict[str, Value], dy: int, dx: int) -> Pointer:
        cell = at | {"h": at["h"] * self.kernel[0] + dy, "w": at["w"] * self.kernel[1] + dx}
        pointer = tiles.address(b, "dst", **cell)
        (pointer + _PREFETCH_BYTES).prefetch(write=not self.backward)
        return pointer

    def _spread(self, b: KernelBuilder, at: dict[str, Value], matches: list[list[Value]]) -> None:
        source, width = tiles.address(b, "src", **at), self.kernel[1]
        (source + _PREFETCH_BYTES).prefetch()
        values = source.load(self.cell, self.lanes)
        for dy, row in enumerate(matches):
            taps = [match.select(values, b["fill"].to(self.cell)) for match in row]
            if not self.channels_last:
                interleaved = [i % width * self.lanes + i // width for i in range(width * self.lanes)]
                taps = [join(taps).pick(interleaved)]
            for dx, tap in enumerate(taps):
                self._tap(b, at, dy, dx).store(tap)

    def _collect(self, b: KernelBuilder, at: dict[str, Value], matches: list[list[Value]]) -> None:
        result, width = b.constant(self.cell, 0), self.kernel[1]
        for dy, row in enumerate(matches):
            for dx, match in enumerate(row):
                if self.channels_last:
                    tap = self._tap(b, at, dy, dx).load(self.cell, self.lanes)
                else:
                    cells = self._tap(b, at, dy, 0).load(self.cell, width * self.lanes)
                    tap = cells.pick(range(dx, width * self.lanes, width))
                result = match.select(tap, result)
        tiles.address(b, "src", **at).store(result)

    def _fill_margins(self, b: KernelBuilder, n: Value, plane: Value, h: Value) -> None:
        """An output of an odd size has columns and rows that no window covers."""
        (height, width), zero = self.kernel, b["fill"].to(U8)
        pixel = b["size_c"] * self.cell.size if self.channels_last else b.word(self.cell.size)
        covered = b["out_w"] * width
        last = (h + 1).eq(b["out_h"]).select(b["size_h"], (h + 1) * height)
        for row in b.range((covered < b["size_w"]).select(h, h + 1) * height, last):
            first = (row < (h + 1) * height).select(covered, 0)
            tiles.address(b, "dst", n=n, c=plane, h=row, w=first).fill(zero, (b["size_w"] - first) * pixel)


def _run(task: Task) -> int:
    """The values along the output's innermost axis."""
    return sizes_of(task.layer.src).c if task.channels_last else sizes_of(task.layer.src).w


def _supports(task: Task) -> bool:
    layer = task.layer
    if len(layer.axes) > 2 or any(
        a.before or not 2 <= a.kernel == a.stride <= _LONGEST_SIDE for a in layer.axes
    ):
        return False
    conditions = [_run(task) >= _FEWEST_LANES, layer.numbering.count <= 2**32]
    conditions += [axis.out * axis.kernel <= axis.size for axis in layer.axes]
    conditions += [getattr(strides_of(t), task.plane_axes[0]) == t.dtype.itemsize for t in layer.inputs]
    return bool(reduce(and_, conditions))


def _lanes(task: Task) -> int:
    # NEON loads and stores registers in pairs, and has enough of them for a cache line of indices.
    target, size = task.target, task.types[0].size
    widest = 16 if target.name == "neon" else max(target.vector_bytes // 2, 8) // (1 + (size > 2))
    return floor_power_of_two(least(_run(task), widest))


def _terms(task: Task) -> Terms:
    layer = task.layer
    runs = layer.src.size // _run(task)
    vectors = runs * ceil_div(_run(task), _lanes(task))
    shuffled = 0 if task.channels_last else vectors * layer.taps * (layer.columns.kernel - 1)
    return {"runs": runs, "taps": vectors * layer.taps, "shuffled": shuffled, "outputs": layer.dst.size}


def _plan(task: Task) -> Plan:
    layer, size = task.layer, sizes_of(task.layer.src)
    kernel = layer.rows.kernel, layer.columns.kernel
    planes = 1 if task.channels_last else size.c
    within_window = layer.space == "window"
    variant = SideBySide(*task.types, within_window, task.channels_last, kernel, _lanes(task), task.backward)
    return Plan(variant, task.parameters() | {"planes": planes}, size.n * planes * size.h, task.cost)


SCHEDULE = Schedule("side_by_side", _supports, _terms, _plan)
