"""Unpooling of small windows that lie side by side, in vectors, writing each output once.

Each tap of the window takes the values whose indices name it, and real zero in the other lanes.
"""

from dataclasses import dataclass
from functools import reduce

from poolkit.core.integers import floor_power_of_two
from poolkit.core.tensor import is_channels_last, sizes_of, strides_of
from poolkit.cpu import tiles
from poolkit.cpu.runtime.builder import KernelBuilder
from poolkit.cpu.runtime.target import Target
from poolkit.cpu.runtime.values import I32, U8, U32, Type, Value, join
from poolkit.cpu.status import INVALID, IRREGULAR
from poolkit.ops.unpool2d import Unpool2d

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

    @property
    def name(self) -> str:
        return f"max_unpool_b{self.cell.bits}_{'nhwc' if self.channels_last else 'nchw'}_tiled"

    def build(self, b: KernelBuilder) -> None:
        strays = b.variable(b.constant(U32, 0, self.lanes))
        for n, plane, h in b.items(b["planes"], b["rows_out"]):
            if self.channels_last:
                places = (
                    (c, w) for w in b.range(0, b["columns_out"]) for c in b.sweep(b["size_c"], self.lanes)
                )
            else:
                places = ((plane, w) for w in b.sweep(b["columns_out"], self.lanes))
            for c, w in places:
                strays.set(strays | self._spread(b, {"n": n, "c": c, "h": h, "w": w}))
            self._fill_margins(b, n, plane, h)
        b.result.set(strays.ne(0).any().select(b.word(INVALID | IRREGULAR), 0))

    def _spread(self, b: KernelBuilder, at: dict[str, Value]) -> Value:
        """Write the windows of one vector. The result is not 0 in lanes whose index is outside its window."""
        (height, width), lanes = self.kernel, self.lanes
        sources = tiles.address(b, "src", 0, **at), tiles.address(b, "idx", 1, **at)
        for source in sources:
            (source + _PREFETCH_BYTES).prefetch()
        values, words = sources[0].load(self.cell, lanes), sources[1].load(self.index, lanes).view(U32)
        low, high = words, b.constant(U32, 0)
        if self.index.size == 8:
            low, high = (words.pick(range(first, 2 * lanes, 2)) for first in (0, 1))
        corner = at | {"h": at["h"] * height, "w": at["w"] * width}
        down, across = b.word(width), b.word(1)
        if not self.within_window:
            down, across = b["columns_size"] * b["index_pixel"], b["index_pixel"]
            first = (
                at["n"] * b["index_item"]
                + at["c"] * b["index_channel"]
                + corner["h"] * down
                + corner["w"] * across
            )
            step = b["index_channel"] if self.channels_last else across * width
            low = low - first.to(U32) - (b.iota(lanes) * step.to(I32)).to(U32)

        matches, target = [], tiles.address(b, "dst", 2, **corner)
        for dy in range(height):
            matches += [low.eq((down * dy + across * dx).to(U32)) for dx in range(width)]
            taps = [match.select(values, b["fill"].to(self.cell)) for match in matches[-width:]]
            if not self.channels_last:
                taps = [join(taps).pick([i % width * lanes + i // width for i in range(width * lanes)])]
            for dx, tap in enumerate(taps):
                cells = target + b["dst_h"] * dy + b["dst_w"] * dx
                (cells + _PREFETCH_BYTES).prefetch(write=True)
                cells.store(tap)
        return reduce(Value.__or__, matches).select(high, 1)

    def _fill_margins(self, b: KernelBuilder, n: Value, plane: Value, h: Value) -> None:
        """An output of an odd size has columns and rows that no window covers."""
        (height, width), zero = self.kernel, b["fill"].to(U8)
        pixel = b["size_c"] * self.cell.size if self.channels_last else b.word(self.cell.size)
        covered = b["columns_out"] * width
        last = (h + 1).eq(b["rows_out"]).select(b["rows_size"], (h + 1) * height)
        for row in b.range((covered < b["columns_size"]).select(h, h + 1) * height, last):
            first = (row < (h + 1) * height).select(covered, 0)
            tiles.address(b, "dst", 2, n=n, c=plane, h=row, w=first).fill(
                zero, (b["columns_size"] - first) * pixel
            )


def _inner(problem: Unpool2d) -> str:
    return "c" if is_channels_last(problem.dst) else "w"


def applies(problem: Unpool2d) -> bool:
    """For a dense output."""
    return (
        all(
            2 <= a.kernel == a.stride <= 4 and not a.before and a.out * a.kernel <= a.size
            for a in (problem.rows, problem.columns)
        )
        and all(getattr(strides_of(t), _inner(problem)) == t.dtype.itemsize for t in problem.inputs)
        and getattr(sizes_of(problem.src), _inner(problem)) >= 4
        and problem.numbering.count <= 2**32
    )


def variant(problem: Unpool2d, cell: Type, index: Type, target: Target) -> Tiled:
    lanes = min(
        max(target.vector_bytes // 2, 8) // (1 + (cell.size > 2)),
        floor_power_of_two(getattr(sizes_of(problem.src), _inner(problem))),
    )
    kernel = problem.rows.kernel, problem.columns.kernel
    return Tiled(cell, index, problem.space == "window", _inner(problem) == "c", kernel, lanes)
