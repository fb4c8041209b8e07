"""A vector of neighbouring windows, from cells that are each loaded once.

With vectors as wide as a cache line, a load at any tap straddles two lines, and a shuffle is cheaper.
"""

from collections.abc import Callable
from functools import cache

from poolkit.core.integers import ceil_div
from poolkit.cpu.codegen.builder import Pointer
from poolkit.cpu.codegen.values import Type, Value, join
from poolkit.cpu.pooling.band import Horizontal, Tile


def gather(register: Callable[[int], Value], size: int, lanes: list[int]) -> Value:
    """The given lanes of a row of registers, which have ``size`` each, by shuffles of two at a time."""
    parts = []
    for start in range(0, len(lanes), size):
        wanted = (lanes[start : start + size] + lanes[-1:] * size)[:size]
        first, *others = sorted({lane // size for lane in wanted})
        part, places = register(first), [lane % size for lane in wanted]
        for other in others:
            picks = [
                size + lane % size if lane // size == other else at
                for lane, at in zip(wanted, places, strict=True)
            ]
            part, places = part.pick(picks, register(other)), list(range(size))
        parts.append(part.pick(places))
    return join(parts).pick(range(len(lanes)))


def windows(tile: Tile, spec: Horizontal, start: Pointer, type_: Type) -> Value:
    """The totals of the windows from the cell at ``start``. All levels have the type of the band."""
    b, reducer, steps, width = tile.b, tile.frame.reducer, tile.layer.columns, tile.form.channels
    assert steps.kernel and steps.stride and width
    stride = 1 if spec.way == "flat" else steps.stride
    count = spec.run.lanes * (1 if spec.way == "flat" else width)
    firsts = [lane // width * stride * width + lane % width for lane in range(count)]
    size = b.target.vector_bytes // type_.size
    last = ceil_div(firsts[-1] + (steps.kernel - 1) * steps.dilation * width + 1, size) - 1

    def shifted(level: int, lanes: list[int], taps: int) -> Value:
        # No window needs the lanes that would come from past the last register.
        moved = [min(lane + taps * steps.dilation * width, (last + 1) * size - 1) for lane in lanes]
        return gather(lambda number: register(level, number), size, moved)

    @cache
    def register(level: int, number: int) -> Value:
        if not level:
            return (start + number * size * type_.size).load(type_, size)
        lanes = list(range(number * size, (number + 1) * size))
        return reducer.fold(
            b, [shifted(level - 1, lanes, i * spec.radix ** (level - 1)) for i in range(spec.radix)]
        )

    return reducer.fold(b, [shifted(level, firsts, tap) for _, taps in spec.taps for level, tap in taps])
