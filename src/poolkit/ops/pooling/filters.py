"""Sliding statistics: a window about every cell, along any axes, with cells to skip."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from poolkit.core import checks
from poolkit.core.errors import BadValueError
from poolkit.core.sizes import least, most
from poolkit.core.tensor import TensorInfo
from poolkit.ops.pooling import blocks
from poolkit.ops.pooling.geometry import Axis, as_border
from poolkit.ops.pooling.problem import MAX_TAPS, Placement, Pooling
from poolkit.ops.problem import match_output

MOST_AXES = 3
#: The cells in the window of a median or mode. A cube of side 101 has fewer.
MOST_RANKED = 2**20
#: A border repeats a short axis as often as a window of this side needs. A longer window may span it twice.
MOST_REPEATED = 255
#: A window's reach is never cut to less, so small arrays share the kernels of large ones.
SHORTEST_CUT = 32


@dataclass(frozen=True)
class Filter(Pooling):
    """As for blocks, there is an axis for each of the tensor's. The windows are one cell apart."""

    operator = "window_reduce"

    @property
    def config_id(self) -> str:
        return super(Pooling, self).config_id


def resolve(
    inputs: tuple[TensorInfo, ...],
    dst: TensorInfo | None,
    sides: tuple[int, ...],
    border: Any,
    align: Any,
    statistic: blocks.Statistic,
    pads: Sequence[tuple[int, int]] | None = None,
) -> Filter:
    """A second input is a mask, true for the cells to skip.

    ``pads`` is for a tile of a larger array: how far the windows reach before and after each of its axes.
    """
    src = inputs[0]
    border = as_border(border)
    align = checks.choice("align", align, ("center", "end"))
    if pads is None:
        _check_window(src.shape, sides, border, statistic)
        pads = [_reach(size, side, align, border) for size, side in zip(src.shape, sides, strict=True)]
        sides = tuple(before + 1 + after for before, after in pads)
    axes = tuple(
        Axis(size, before + size + after - side + 1, side, 1, 1, before, after)
        for size, side, (before, after) in zip(src.shape, sides, pads, strict=True)
    )

    def fewest() -> int:
        inside = (least(axis.kernel - most(axis.before, axis.after), axis.size) for axis in axes)
        return math.prod(sides if border else inside)

    reduction, dtype = statistic.resolve(inputs, sides, fewest)
    if border == "constant" and reduction.nodata == 0:
        border = None
    return Filter(
        inputs,
        (match_output("out", dst, blocks.reduced(src, [axis.out for axis in axes], dtype)),),
        axes,
        Placement(False, True, False, border, blocks=True),
        reduction,
        statistic.epilogue(),
    )


def _reach(size: int, side: int, align: str, border: str | None) -> tuple[int, int]:
    """The cells of a window before and after its own. An even window has the odd one before, as in SciPy."""
    before = side // 2 if align == "center" else side - 1
    after = side - 1 - before
    if border or side <= most(size, SHORTEST_CUT * (size > 1)):
        return before, after
    # Missing cells change nothing, so a window need not reach further than the far end of the array.
    longest = most(size - 1, SHORTEST_CUT) if size > 1 else 0
    return least(before, longest), least(after, longest)


def _check_window(
    shape: Sequence[int], sides: Sequence[int], border: Any, statistic: blocks.Statistic
) -> None:
    if sum(side > 1 for side in sides) > MOST_AXES:
        raise BadValueError(f"size={sides} must be over 1 along at most {MOST_AXES} axes")
    if max(sides) > checks.MAX_PARAMETER or math.prod(sides) > MAX_TAPS:
        raise BadValueError(f"size={sides} must have sides of at most 2**24, and cover under 2**31 cells")
    if statistic.op in ("median", "mode") and math.prod(sides) > MOST_RANKED:
        raise BadValueError(f"size={sides} must cover at most 2**20 cells for op={statistic.op!r}")
    statistic.check_fits("size", sides)
    for size, side in zip(shape, sides, strict=True):
        if side > 1 and not size:
            raise BadValueError(
                f"x has shape {shape}; an axis that size={sides} slides along cannot be empty"
            )
        if border and side > MOST_REPEATED and side > 2 * size + 1:
            raise BadValueError(
                f"size={sides} is too large for border={border!r} on shape {shape}; "
                f"a side over {MOST_REPEATED} may be at most one more than twice its axis"
            )
