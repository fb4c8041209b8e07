"""Pyramids: the levels of a sum or mean from carried totals, and the others each from the level before."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from poolkit.api.blocks import is_masked, masked_like, of_mask, reduce_blocks, skipped_cells
from poolkit.api.call import WRAPPERS, call
from poolkit.api.prepare import Given
from poolkit.api.requests.blocks import Blocks
from poolkit.core.arrays import HOST, Description, adopt, describe
from poolkit.core.device import parse_device
from poolkit.cpu.pooling.blocks.pyramid import most_levels
from poolkit.ops.pooling import pyramid
from poolkit.ops.pooling.problem import Pooling
from poolkit.ops.pooling.totals import Totals, field_types, stored, total_type


class Levels(NamedTuple):
    """The request for a pyramid of sums or means. If it ``carries``, the last level's totals follow."""

    blocks: Blocks
    carries: bool = False

    @property
    def names(self) -> tuple[str, ...]:
        return self.blocks.names

    def resolve(self, given: Given) -> pyramid.Pyramid:
        first, levels = self.blocks.resolve(given), self.blocks.levels or 1
        pyramid.level_type(first, self.blocks.op, self.blocks.dtype, levels)
        return pyramid.resolve(first, levels, field_types(first) if self.carries else ())


def reduce_levels(request: Blocks, x: Any, device: Any) -> list[Any]:
    if wrapper := WRAPPERS.get(type(x).__module__.partition(".")[0]):
        return list(wrapper(request, (x,), device, None))
    kind, array = adopt("x", x.data if is_masked(x) else x, may_copy=True)
    if not hasattr(x, "__dlpack__"):
        x = array
    described = describe("x", kind, array)
    # The shape of a later level must not decide again which axes are meant.
    request = request._replace(block_size=request.sides(Given([described], order=kind.order)))
    if not request.levels:
        settled(request, described)
        return []
    if not adds_up(request):
        return _cascade(request, x, device)
    backend = described.place.backend if device is None else parse_device(device)[0]
    if backend == HOST.backend and isinstance(x, np.ndarray) and x.size:
        return from_cells(request, x, False)[0]
    if backend != HOST.backend and all(described.shape):
        return _levels(request, x, device)
    return _each_from_the_input(settled(request, described)[0], x, device)


def settled(request: Blocks, x: Description) -> tuple[Blocks, Pooling]:
    """The checked request, with a definite type, and its first level."""
    problem = request.resolve(Given([x._replace(dtype=x.dtype.newbyteorder("="))]))
    dtype = pyramid.level_type(problem, request.op, request.dtype, request.levels or 1)
    return request._replace(nodata=problem.reduction.nodata, dtype=dtype), problem


def adds_up(request: Blocks) -> bool:
    """Whether a level needs the totals of the one before, since its values are rounded or ambiguous."""
    return request.op in ("mean", "sum")


def _cascade(request: Blocks, x: Any, device: Any) -> list[Any]:
    levels = [x]
    for _ in range(request.levels or 0):
        levels.append(reduce_blocks(request._replace(levels=None), levels[-1], device))
        request = request.of_its_result()
    return levels[1:]


def _each_from_the_input(request: Blocks, x: Any, device: Any) -> list[Any]:
    sizes = (
        pyramid.coarsened(request.block_size, level + 1, x.shape) for level in range(request.levels or 0)
    )
    return [reduce_blocks(request._replace(block_size=size, levels=None), x, device) for size in sizes]


def _levels(request: Blocks, x: Any, device: Any, carries: bool = False) -> list[Any]:
    """The results of `Levels`, for an array that may be masked."""
    masks = [skipped_cells(request, x)] if is_masked(x) else []
    inputs = (x.data, *masks) if masks else (x,)
    found = call(Levels(request._replace(masked=bool(masks)), carries), inputs, device)
    results = [*found] if type(found) is tuple else [found]
    for level, mask in enumerate(_cascade(of_mask(request), masks[0], device) if masks else ()):
        results[level] = masked_like(x, results[level], mask)
    return results


def from_cells(request: Blocks, x: Any, carries: bool) -> tuple[list[Any], Totals | None]:
    """The levels of a NumPy array from one read on the CPU, and if asked the last one's totals."""
    count = request.levels or 0
    depth = min(count, most_levels(math.prod(request.block_size)))
    if count == depth and not carries:
        return _levels(request, x, None), None
    request, problem = settled(request, describe("x", *adopt("x", np.asarray(x))))
    results = _levels(request._replace(levels=depth), x, None, True)
    carried = Totals.of(problem, depth, results[depth:])
    later, carried = from_totals(request._replace(levels=count - depth), problem, carried, x)
    return results[:depth] + later, carried


def from_totals(request: Blocks, problem: Pooling, carried: Totals, model: Any) -> tuple[list[Any], Totals]:
    """The levels after the one that has these totals. ``model`` is an array of the input's kind."""
    levels, counts = [], carried.counts
    if is_masked(model):  # A second input says that a mask, and no mark, tells the holes apart.
        problem = replace(problem, inputs=(problem.src, problem.src))
    cells = int(counts.max()) * math.prod(request.block_size) ** (request.levels or 0)
    sums = carried.sums.astype(total_type(problem.src.dtype, min(cells, problem.src.size)))
    for _ in range(request.levels or 0):
        for axis, side in enumerate(request.block_size):
            starts = np.arange(0, sums.shape[axis], side)
            with np.errstate(all="ignore"):
                sums, counts = np.add.reduceat(sums, starts, axis), np.add.reduceat(counts, starts, axis)
        level = stored(problem, sums, counts if request.op == "mean" else np.ones_like(counts), counts > 0)
        levels.append(masked_like(model, level, counts == 0) if is_masked(model) else level)
    return levels, Totals(sums, counts)
