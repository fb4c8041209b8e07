"""A pooling problem of any rank and memory order, restated in the one form that the schedules know.

That form is NCDHW. The pooled axes go by their strides, with the closest cells along the width. The axes
outside them, which are only repeated over, merge where memory allows, and the innermost of them becomes the
depth if that is free. So lines, small images and the rows of ``(None, 1)`` all come as stacks of planes.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from poolkit.core.tensor import Dims, TensorInfo, sizes_of, strides_of
from poolkit.core.window import Window, image_box
from poolkit.ops.pooling.geometry import UNIT, Axis
from poolkit.ops.pooling.problem import MAX_INDEXED_CELLS, Pooling

#: Up to so many channels of a pixel are compiled in, so that shuffles can serve them.
FEW_CHANNELS = 4


def is_still(axis: Axis) -> bool:
    """Whether each window is the one cell at its own place."""
    return axis.kernel == axis.stride == 1 and not (axis.before or axis.after or axis.uneven)


def is_whole(axis: Axis) -> bool:
    """Whether the only window is the whole axis."""
    return axis.out == axis.dilation == 1 and axis.kernel == axis.size and not axis.before


@dataclass(frozen=True)
class Arranged(Pooling):
    corner: Dims
    box: Dims
    """The region of the output to compute."""
    index_steps: Dims
    """What a step along each axis of the input adds to an index."""
    index_unit: int
    """The step from a cell to the next in the original's row-major order."""

    @property
    def is_global(self) -> bool:
        return all(is_still(axis) or is_whole(axis) for axis in self.axes)

    @property
    def ranks(self) -> tuple[int, ...]:
        """What a step along each axis adds to a cell's position, by which ties are settled."""
        return tuple(step // self.index_unit for step in self.index_steps.spatial)

    @property
    def in_order(self) -> bool:
        """Whether the rows are runs of positions, and follow each other as in the original."""
        ranks = [rank for axis, rank in zip(self.axes[:2], self.ranks, strict=False) if not is_still(axis)]
        return self.ranks[2] == 1 and ranks == sorted(ranks, reverse=True)

    def positions(self, rows: int) -> int:
        """A bound on the positions in so many rows of one window's slices."""
        spans = self.slices.extent, 1 if is_still(self.rows) else rows, self.columns.size
        reach = zip(spans, self.axes, self.ranks, strict=True)
        return 1 + sum((min(span, axis.size) - 1) * rank for span, axis, rank in reach)


def dense_channels(problem: Arranged) -> int:
    """Those of a pixel, if all the tensors' rows are dense runs of them; else 0."""
    tensors, channels = problem.inputs + problem.outputs, sizes_of(problem.src).c
    if strides_of(problem.src).c != problem.src.dtype.itemsize:
        channels = 1
    elif problem.box.c < channels or any(strides_of(t).c != t.dtype.itemsize for t in tensors):
        return 0
    dense = all(strides_of(t).w == channels * t.dtype.itemsize or sizes_of(t).w == 1 for t in tensors)
    return channels if dense and channels <= FEW_CHANNELS else 0


class _Leg(NamedTuple):
    """One axis of all the problem's tensors."""

    axis: Axis
    wanted: range
    steps: tuple[int, ...]
    """The input's stride, those of the outputs, and the step of an index."""

    @property
    def distance(self) -> float:
        """Between its cells in the input's memory. An axis that does not move counts as outermost."""
        return abs(self.steps[0]) if self.axis.size > 1 and self.steps[0] else math.inf


def arrange(problem: Pooling, region: Window) -> Arranged:
    """Neither the region nor the length of an axis decides where a pooled axis goes, or the channels."""
    item, channel, *pooled = _legs(problem, region)
    if _may_reorder(problem):
        pooled.sort(key=lambda leg: -leg.distance)
    repeated = sorted((item, channel), key=lambda leg: -leg.distance)
    interleaved = [repeated.pop()] if repeated[-1].distance < pooled[-1].distance else []
    while len(pooled) > 1 and is_still(pooled[0].axis):
        repeated.append(pooled.pop(0))
    repeated = _merged(sorted(repeated, key=lambda leg: -leg.distance), _join_repeated)
    if not interleaved and len(whole := _merged(pooled, _join_whole)) == 1:
        pooled = whole

    legs = dict(zip("whd", reversed(pooled), strict=False)) | dict(zip("c", interleaved, strict=False))
    legs |= dict(zip((name for name in "dcnh" if name not in legs), reversed(repeated), strict=False))
    filler = _Leg(UNIT, range(1), (0,) * len(item.steps))
    return _restated(problem, [legs.get(name, filler) for name in Dims._fields])


def _legs(problem: Pooling, region: Window) -> list[_Leg]:
    size, numbering = sizes_of(problem.src), problem.numbering
    axes = (
        Axis(size.n, size.n, 1, 1),
        Axis(size.c, size.c, 1, 1),
        problem.slices,
        problem.rows,
        problem.columns,
    )
    cells = (cell * numbering.pixel for cell in (size.h * size.w, size.w, 1))
    index = (numbering.item, numbering.channel, *cells) if problem.has_indices else (0,) * len(axes)
    steps = zip(*map(strides_of, problem.inputs + problem.outputs), index, strict=True)
    wanted = (range(at, at + count) for at, count in zip(*image_box(region, problem.dst), strict=True))
    return list(map(_Leg, axes, wanted, steps))


def _may_reorder(problem: Pooling) -> bool:
    """Out of order, positions span the whole plane, and no longer tell a window's taps apart."""
    cells = math.prod(axis.size for axis in problem.axes)
    return not problem.has_indices or (problem.epilogue.indices != "window" and cells <= MAX_INDEXED_CELLS)


def _merged(legs: list[_Leg], join: Callable[[_Leg, _Leg], _Leg | None]) -> list[_Leg]:
    result = legs[:1]
    for leg in legs[1:]:
        joined = join(result[-1], leg)
        result[-1:] = [joined] if joined else [result[-1], leg]
    return result


def _join_repeated(outer: _Leg, inner: _Leg) -> _Leg | None:
    if outer.axis.size == 1:
        return inner
    count = inner.axis.size
    if len(inner.wanted) < count or outer.steps != tuple(step * count for step in inner.steps):
        return None
    size = outer.axis.size * count
    return _Leg(
        Axis(size, size, 1, 1), range(outer.wanted.start * count, outer.wanted.stop * count), inner.steps
    )


def _join_whole(outer: _Leg, inner: _Leg) -> _Leg | None:
    """The outputs have one cell along both, so their strides do not matter."""
    follows = all(outer.steps[i] == inner.steps[i] * inner.axis.size for i in (0, -1))
    if not (follows and is_whole(outer.axis) and is_whole(inner.axis)):
        return None
    size = outer.axis.size * inner.axis.size
    return inner._replace(axis=Axis(size, 1, size, size))


def _restated(problem: Pooling, legs: list[_Leg]) -> Arranged:
    axes, wanted, steps = zip(*legs, strict=True)
    *strides, index_steps = zip(*steps, strict=True)
    shapes = [axis.size for axis in axes], *[[axis.out for axis in axes]] * len(problem.outputs)
    src, *outputs = (
        TensorInfo(shape, tensor.dtype, "NCDHW", tensor.quant, stride)
        for shape, tensor, stride in zip(shapes, problem.inputs + problem.outputs, strides, strict=True)
    )
    return Arranged(
        (src,),
        tuple(outputs),
        axes[2:],
        problem.placement,
        problem.reduction,
        problem.epilogue,
        Dims._make(part.start for part in wanted),
        Dims._make(map(len, wanted)),
        Dims._make(index_steps),
        problem.numbering.pixel,
    )
