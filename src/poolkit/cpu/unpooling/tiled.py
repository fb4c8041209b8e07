"""Unpooling of small windows that lie side by side, in vectors, writing each output once.

Each tap of the window takes the values whose indices name it, and real zero in the other lanes.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import chain

from poolkit.core.integers import floor_power_of_two
from poolkit.core.tensor import is_channels_last, sizes_of, strides_of
from poolkit.cpu.codegen import tiles
from poolkit.cpu.codegen.builder import KernelBuilder, Pointer
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.codegen.values import I32, U8, U32, Type, Value, join
from poolkit.cpu.runtime.job import Plan
from poolkit.cpu.runtime.status import INVALID, IRREGULAR
from poolkit.cpu.unpooling import indices
from poolkit.ops.unpooling.problem import Unpooling

_PREFETCH_BYTES = 1024


@dataclass(frozen=True)
class Tiled:
    cell: Type
    index: Type
    within_window: bool
    channels_last: bool
    """Whether lanes are channels, or neighbours in a row."""
    kernel: tuple[int, int]
    lanes: int
    backward: bool
    """Whether to go the other way: from the gradient of the output to that of the input."""

    @property
    def name(self) -> str:
        return (
            f"max_unpool_b{self.cell.bits}_{'nhwc' if self.channels_last else 'nchw'}_tiled"
            + "_backward" * self.backward
        )

    def build(self, b: KernelBuilder) -> None:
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
        (height, width), lanes, source = self.kernel, self.lanes, tiles.address(b, "idx", 1, **at)
        (source + _PREFETCH_BYTES).prefetch()
        low, high = source.load(self.index, lanes).view(U32), b.constant(U32, 0)
        if self.index.size == 8:
            low, high = (low.pick(range(first, 2 * lanes, 2)) for first in (0, 1))
        down, across = b.word(width), b.word(1)
        if not self.within_window:
            down, across = b["size_w"] * b["index_pixel"], b["index_pixel"]
            first = (
                at["n"] * b["index_item"]
                + at["c"] * b["index_channel"]
                + at["h"] * height * down
                + at["w"] * width * across
            )
            step = b["index_channel"] if self.channels_last else across * width
            low = low - first.to(U32) - (b.iota(lanes) * step.to(I32)).to(U32)
        matches = [[low.eq((down * dy + across * dx).to(U32)) for dx in range(width)] for dy in range(height)]
        if b.target.name == "neon":  # LLVM would narrow the masks to bytes in order to OR them.
            return matches, high | reduce(
                Value.__sub__, (m.to(U32) for m in chain(*matches)), b.constant(U32, 1)
            )
        return matches, reduce(Value.__or__, chain(*matches)).select(high, 1)

    def _tap(self, b: KernelBuilder, at: dict[str, Value], dy: int, dx: int) -> Pointer:
        cell = at | {"h": at["h"] * self.kernel[0] + dy, "w": at["w"] * self.kernel[1] + dx}
        pointer = tiles.address(b, "dst", 0 if self.backward else 2, **cell)
        (pointer + _PREFETCH_BYTES).prefetch(write=not self.backward)
        return pointer

    def _spread(self, b: KernelBuilder, at: dict[str, Value], matches: list[list[Value]]) -> None:
        source, width = tiles.address(b, "src", 0, **at), self.kernel[1]
        (source + _PREFETCH_BYTES).prefetch()
        values = source.load(self.cell, self.lanes)
        for dy, row in enumerate(matches):
            taps = [match.select(values, b["fill"].to(self.cell)) for match in row]
            if not self.channels_last:
                taps = [
                    join(taps).pick([i % width * self.lanes + i // width for i in range(width * self.lanes)])
                ]
            for dx, tap in enumerate(taps):
                self._tap(b, at, dy, dx).store(tap)

    def _collect(self, b: KernelBuilder, at: dict[str, Value], matches: list[list[Value]]) -> None:
        result, width = b.constant(self.cell, 0), self.kernel[1]
        for dy, row in enumerate(matches):
            for dx, match in enumerate(row):
                if self.channels_last:
                    tap = self._tap(b, at, dy, dx).load(self.cell, self.lanes)
                else:
                    tap = (
                        self._tap(b, at, dy, 0)
                        .load(self.cell, width * self.lanes)
                        .pick(range(dx, width * self.lanes, width))
                    )
                result = match.select(tap, result)
        tiles.address(b, "src", 2, **at).store(result)

    def _fill_margins(self, b: KernelBuilder, n: Value, plane: Value, h: Value) -> None:
        """An output of an odd size has columns and rows that no window covers."""
        (height, width), zero = self.kernel, b["fill"].to(U8)
        pixel = b["size_c"] * self.cell.size if self.channels_last else b.word(self.cell.size)
        covered = b["out_w"] * width
        last = (h + 1).eq(b["out_h"]).select(b["size_h"], (h + 1) * height)
        for row in b.range((covered < b["size_w"]).select(h, h + 1) * height, last):
            first = (row < (h + 1) * height).select(covered, 0)
            tiles.address(b, "dst", 2, n=n, c=plane, h=row, w=first).fill(zero, (b["size_w"] - first) * pixel)


def _packed_run(problem: Unpooling) -> int:
    """How many values, and their indices, lie next to each other along the output's innermost axis."""
    inner = indices.memory_axes(problem)[-1]
    is_packed = all(getattr(strides_of(t), inner) == t.dtype.itemsize for t in problem.inputs)
    return int(getattr(sizes_of(problem.src), inner)) if is_packed else 1


def applies(problem: Unpooling) -> bool:
    """For a dense output. Bands are quicker for short vectors, and for larger windows."""
    return (
        len(problem.axes) <= 2
        and all(
            2 <= a.kernel == a.stride <= 3 and not a.before and a.out * a.kernel <= a.size
            for a in problem.axes
        )
        and _packed_run(problem) >= 16
        and (is_channels_last(problem.dst) or problem.columns.kernel == 2)
        and problem.numbering.count <= 2**32
    )


def plan(problem: Unpooling, target: Target, backward: bool = False) -> Plan:
    cell, index = indices.types(problem)
    size = sizes_of(problem.src)
    channels_last = is_channels_last(problem.dst)
    # NEON loads and stores registers in pairs, and has enough of them for a cache line of indices.
    most = 16 if target.name == "neon" else max(target.vector_bytes // 2, 8) // (1 + (cell.size > 2))
    lanes = min(most, floor_power_of_two(_packed_run(problem)))
    kernel, planes = (problem.rows.kernel, problem.columns.kernel), 1 if channels_last else size.c
    variant = Tiled(cell, index, problem.space == "window", channels_last, kernel, lanes, backward)
    parameters = indices.parameters(problem) | {"planes": planes}
    return Plan(variant, parameters, size.n * planes * size.h, indices.cost(problem))
