"""How a window's cells along a row are combined. Schedules that share this add floats in the same order."""

from dataclasses import dataclass
from functools import lru_cache
from typing import TypeAlias

from poolkit.cpu.reducers.base import Reducer
from poolkit.cpu.reducers.state import Types
from poolkit.ops.pooling.geometry import Axis

#: The level and the first tap of each.
Taps: TypeAlias = tuple[tuple[int, int], ...]

UNROLLED_TAPS = 7


@dataclass(frozen=True)
class Pieces:
    """Level ``i`` holds, at every cell, the total of ``radix ** i`` taps, so a wide window has few pieces."""

    groups: tuple[tuple[Types, Taps], ...] = ()
    """The pieces of a window, in groups that are each added in one type; or none to loop over its taps."""
    radix: int = 1
    levels: tuple[Types, ...] = ()
    """From level 1; the cells themselves are level 0."""
    in_pairs: bool = False
    """Whether windows are reduced as a tree instead, each step of which halves the row."""
    shuffles: bool = False
    """Whether it pays to pick the pieces of neighbouring windows out of vectors."""

    @classmethod
    def of(cls, columns: Axis, reducer: Reducer, height: int) -> "Pieces":
        """``height`` is the number of input cells that have gone into one cell of the row."""
        kernel = int(columns.kernel)
        stride = int(columns.stride)
        in_pairs = stride in (4, 8, 16) and kernel in (stride, 2 * stride) and columns.dilation == 1
        if kernel <= UNROLLED_TAPS or kernel < 3 * stride:
            radix = 1
            depth = 0
            taps = tuple((0, tap) for tap in range(kernel)) if kernel <= 16 or in_pairs else ()
        else:
            radix, depth, taps = _cheapest_levels(kernel, reducer, int(height))
        levels = tuple(reducer.types(height * radix ** (level + 1)) for level in range(depth))
        shuffles = in_pairs or (bool(taps) and (stride == 1 or (stride <= 5 and stride * len(taps) <= 32)))
        return cls(_grouped(taps, radix, height, reducer), radix, levels, in_pairs, shuffles)

    @classmethod
    def doubling(cls, kernel: int, types: Types) -> "Pieces":
        """The fewest operations for a maximum, where levels cost no loads or stores."""
        depth = max((kernel - 1).bit_length() - 1, 0)
        taps = tuple((depth, tap) for tap in sorted({0, kernel - 2**depth}))
        return cls(((types, taps),), 2, (types,) * depth, shuffles=True)


@lru_cache(maxsize=64)
def _cheapest_levels(kernel: int, reducer: Reducer, height: int) -> tuple[int, int, Taps]:
    def taps(radix: int, levels: int) -> Taps:
        top = radix**levels
        if reducer.idempotent:
            return tuple((levels, min(tap, kernel - top)) for tap in range(0, kernel, top))
        pieces = []
        done = 0
        for level in range(levels, -1, -1):
            while done + radix**level <= kernel:
                pieces.append((level, done))
                done += radix**level
        return tuple(pieces)

    def work(option: tuple[int, int]) -> int:
        """The bytes loaded and stored for each cell. Low levels of a sum may fit a narrower type."""
        sizes = [reducer.types(height * option[0] ** level).size for level in range(1, option[1] + 1)]
        return sum(sizes) * (option[0] + 2) + len(taps(*option)) * reducer.types(height * kernel).size

    options = [(r, n) for r in range(2, 8) for n in range(1, 13) if r**n <= kernel <= 8 * r**n]
    radix, levels = min(options, key=work)
    return radix, levels, taps(radix, levels)


def _grouped(taps: Taps, radix: int, height: int, reducer: Reducer) -> tuple[tuple[Types, Taps], ...]:
    """Widening costs more than adding, so pieces are first added in the row's type while they fit."""
    narrow = reducer.types(height)
    groups: list[tuple[Types, Taps]] = []
    for piece in taps:
        joined = (*groups[-1][1], piece) if groups else ()
        if joined and reducer.types(height * sum(radix**level for level, _ in joined)) == narrow:
            groups[-1] = narrow, joined
        else:
            groups.append((reducer.types(height * radix ** piece[0]), (piece,)))
    return tuple(groups)
