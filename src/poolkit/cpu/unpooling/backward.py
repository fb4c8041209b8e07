"""The gradient of max unpooling."""

from dataclasses import dataclass, replace
from functools import reduce

from poolkit.core.integers import ceil_div, floor_power_of_two
from poolkit.core.tensor import sizes_of
from poolkit.core.window import Window, whole
from poolkit.cpu.codegen.builder import KernelBuilder
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.codegen.values import I32, I64, U8, U16, Type, Value, join
from poolkit.cpu.runtime.job import Plan
from poolkit.cpu.runtime.status import IRREGULAR
from poolkit.cpu.unpooling import forward as unpooling
from poolkit.cpu.unpooling.rows import row_vectors
from poolkit.cpu.unpooling.tiled import Tiled
from poolkit.ops.unpooling.problem import UnpoolingBackward

_BLOCK = U16.bits


@dataclass(frozen=True)
class LastWins:
    """The inputs go in reverse. Each output cell has a word, with a bit for each channel that claimed it."""

    cell: Type
    channels_last: bool

    @property
    def name(self) -> str:
        return f"max_unpool_b{self.cell.bits}_backward"

    def build(self, b: KernelBuilder) -> None:
        pixel, cell = b["pixel"] if self.channels_last else b.word(1), self.cell
        for plane, block in b.items(b["blocks"]):
            b.scratch.fill(b.constant(U8, 0), b["outputs"] * U16.size)
            for step in b.range(0, b["inputs"]):
                first = (plane * b["inputs"] + b["inputs"] - 1 - step) * pixel + block * _BLOCK
                for lane in b.repeat((pixel - block * _BLOCK).min(_BLOCK) if self.channels_last else 1):
                    index = (b.arrays[1] + (first + lane) * 8).load(I64)
                    valid = index.within(b["outputs"])
                    index = valid.select(index, 0)
                    claims, bit = b.scratch + index * U16.size, valid.to(U16) << lane.to(U16)
                    earlier = claims.load(U16)
                    claims.store(earlier | bit)
                    grad = (
                        b.arrays[0]
                        + ((plane * b["outputs"] + index) * pixel + block * _BLOCK + lane) * cell.size
                    ).load(cell)
                    (b.arrays[2] + (first + lane) * cell.size).store((bit & ~earlier).ne(0).select(grad, 0))


@dataclass(frozen=True)
class Neighbours:
    """For indices that point into their own windows, which only a few later neighbours can repeat.

    A work item is a row of inputs. Its indices, and those of the rows below, go to scratch with a margin.
    """

    cell: Type
    channels_last: bool
    lanes: int
    window_rows: int
    reach: tuple[int, int]
    """How many windows can cover one cell, down and across."""

    @property
    def name(self) -> str:
        return f"max_unpool_b{self.cell.bits}_backward_neighbours"

    def build(self, b: KernelBuilder) -> None:
        pixel, size, lanes = b["size_c"] if self.channels_last else b.word(1), self.cell.size, self.lanes
        run, margin = b["columns_out"] * pixel, pixel * (self.reach[1] - 1)
        pitch, nothing = (run + margin) * I32.size, b.constant(U8, -1)
        lines = [b.scratch + margin * I32.size + pitch * dy for dy in range(self.reach[0])]
        rivals = [
            line + pixel * (dx * I32.size)
            for dy, line in enumerate(lines)
            for dx in range(1 - self.reach[1] if dy else 1, self.reach[1])
        ]
        b.scratch.fill(nothing, pitch * len(lines) + margin * I32.size)
        strays = b.variable(b.constant(I32, 0, lanes))
        for plane, h in b.items(b["rows_out"]):
            first, grads = (
                (plane * b["rows_out"] + h) * run,
                b.arrays[0] + plane * b["outputs"] * pixel * size,
            )
            for dy, line in enumerate(lines if rivals else []):
                with b.when(h + dy >= b["rows_out"]):
                    line.fill(nothing, run * I32.size)
                with b.when(h + dy < b["rows_out"]):
                    for at in b.sweep(run, lanes):
                        indices = (b.arrays[1] + (first + run * dy + at) * 8).load(I64, lanes)
                        (line + at * I32.size).store(indices.to(I32))
            for c, w in row_vectors(b, b.word(0), self.channels_last, lanes):
                at = w * pixel + c
                wide = (b.arrays[1] + (first + at) * 8).load(I64, lanes)
                index = wide.within(b["outputs"]).select(wide, -1).to(I32)
                kept = self._in_window(b, index, h, w) & (index >= 0)
                strays.set(kept.select(strays, 1))
                for rival in rivals:
                    kept &= (rival + at * I32.size).load(I32, lanes).ne(index)
                cells = [
                    index.max(0).lane(i).to(I64) * pixel + c + i * self.channels_last for i in range(lanes)
                ]
                grad = join([(grads + cell * size).load(self.cell) for cell in cells])
                (b.arrays[2] + (first + at) * size).store(kept.select(grad, 0))
        b.result.set(strays.ne(0).any().select(b.word(IRREGULAR), 0))

    def _in_window(self, b: KernelBuilder, index: Value, h: Value, w: Value) -> Value:
        width, top = b["columns_size"].to(I32), (h * b["rows_stride"] - b["rows_before"]).to(I32)
        columns = w.to(I32) if self.channels_last else b.iota(self.lanes) + w.to(I32)
        start = columns * b["columns_stride"].to(I32) - b["columns_before"].to(I32)
        left, right = start.max(0), (start + b["columns_kernel"].to(I32)).min(width)
        inside = [
            (index - left - (top + dy) * width).within((right - left).max(0))
            for dy in range(self.window_rows)
        ]
        return reduce(Value.__or__, inside)


def plans(problem: UnpoolingBackward, region: Window, target: Target) -> list[Plan]:
    size, unpooled, pixel = sizes_of(problem.dst), sizes_of(problem.src), problem.pixel
    blocks, outputs = ceil_div(pixel, _BLOCK), unpooled.h * unpooled.w
    parameters = {"pixel": pixel, "blocks": blocks, "inputs": size.h * size.w, "outputs": outputs}
    variant = LastWins(Type("u", 8 * problem.src.dtype.itemsize), problem.channels_last)
    general = Plan(
        variant, parameters, size.n * size.c // pixel * blocks, 48 * problem.dst.size, outputs * U16.size
    )
    forward = unpooling.plans(problem.forward, whole(problem.forward.dst), target)[0]
    if isinstance(forward.variant, Tiled):
        return [replace(forward, variant=replace(forward.variant, backward=True)), general]
    rows, columns = problem.forward.rows, problem.forward.columns
    reach = ceil_div(rows.kernel, rows.stride), ceil_div(columns.kernel, columns.stride)
    # The windows' corners, padding included, must be numbered in 32 bits.
    corners = (rows.span(rows.out) + rows.size) * (columns.span(columns.out) + columns.size)
    if max(reach) > 3 or rows.kernel > 8 or corners >= 2**31:
        return [general]
    lanes = min(floor_power_of_two(pixel if problem.channels_last else size.w), 8)
    quick = Neighbours(variant.cell, problem.channels_last, lanes, rows.kernel, reach)
    scratch = (reach[0] + 1) * (size.w + reach[1]) * pixel * I32.size
    items = size.n * size.c // pixel * size.h
    return [Plan(quick, {**forward.parameters, **parameters}, items, general.cost // 2, scratch), general]
