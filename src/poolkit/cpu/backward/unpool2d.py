"""The gradient of max unpooling."""

from dataclasses import dataclass, replace

from poolkit.core.integers import ceil_div
from poolkit.core.tensor import sizes_of
from poolkit.core.window import Window, whole
from poolkit.cpu import unpool2d
from poolkit.cpu.runtime.builder import KernelBuilder
from poolkit.cpu.runtime.job import Plan
from poolkit.cpu.runtime.target import Target
from poolkit.cpu.runtime.values import I64, U8, U16, Type
from poolkit.cpu.unpooling.tiled import Tiled
from poolkit.ops.backward import Unpool2dBackward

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


def plans(problem: Unpool2dBackward, window: Window, target: Target) -> list[Plan]:
    size, unpooled, pixel = sizes_of(problem.dst), sizes_of(problem.src), problem.pixel
    blocks, outputs = ceil_div(pixel, _BLOCK), unpooled.h * unpooled.w
    parameters = {"pixel": pixel, "blocks": blocks, "inputs": size.h * size.w, "outputs": outputs}
    variant = LastWins(Type("u", 8 * problem.src.dtype.itemsize), problem.channels_last)
    general = Plan(
        variant, parameters, size.n * size.c // pixel * blocks, 48 * problem.dst.size, outputs * U16.size
    )
    forward = unpool2d.plans(problem.forward, whole(problem.forward.dst), target)[0]
    if isinstance(forward.variant, Tiled):
        return [replace(forward, variant=replace(forward.variant, backward=True)), general]
    return [general]
