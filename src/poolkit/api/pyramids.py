"""Pyramids: the levels of a sum or mean from carried totals, and the others each from the level before."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from poolkit.api.blocks import is_masked, masked_like, of_mask, reduce_blocks, skipped_cells
from poolkit.api.call import WRAPPERS
from poolkit.api.prepare import Given
from poolkit.api.requests.blocks import Blocks
from poolkit.core.arrays import NUMPY, Description, adopt, describe
from poolkit.core.device import parse_device
from poolkit.cpu.pooling.blocks.pyramid import Pyramid, most_levels
from poolkit.ops.pooling import blocks
from poolkit.ops.pooling.problem import Pooling
from poolkit.ops.pooling.totals import Totals, stored, total_type


def reduce_levels(request: Blocks, x: Any, device: Any) -> list[Any]:
    if wrapper := WRAPPERS.get(type(x).__module__.partition(".")[0]):
        return list(wrapper(request, (x,), device, None))
    kind, array = adopt("x", x.data if is_masked(x) else x, may_copy=True)
    if not hasattr(x, "__dlpack__"):
        x = array
    described = describe("x", kind, array)
    try:
        request, problem = _settled_before(described, kind.order, *request)
    except TypeError:  # Options that cannot be hashed; any real fault is raised again.
        request, problem = settled(request, described, kind.order)
    if not request.levels:
        return []
    if not adds_up(request):
        return _cascade(request, x, device)
    if isinstance(x, np.ndarray) and x.size and is_cpu(device):
        return from_cells(request, problem, x, False)[0]
    return _each_from_the_input(request, x, device)


@lru_cache(maxsize=256, typed=True)
def _settled_before(x: Description, order: str | None, *fields: Any) -> tuple[Blocks, Pooling]:
    return settled(Blocks(*fields), x, order)


def settled(request: Blocks, x: Description, order: str | None = None) -> tuple[Blocks, Pooling]:
    """The checked request, with a side for each axis and a definite type, and its first level."""
    given = Given([x._replace(dtype=x.dtype.newbyteorder("="))], order=order)
    problem = request.resolve(given)
    block = request.sides(given)
    cells = math.prod(coarsened(block, request.levels or 1, x.shape))
    dtype = blocks.result_type(problem.src.dtype, request.op, request.dtype, cells)
    return request._replace(block_size=block, nodata=problem.reduction.nodata, dtype=dtype), problem


def coarsened(block: Sequence[int], level: int, shape: Sequence[int]) -> tuple[int, ...]:
    """The cells of the input that a block of some level covers."""
    return tuple(min(side**level, max(size, 1)) for side, size in zip(block, shape, strict=True))


def adds_up(request: Blocks) -> bool:
    """Whether a level needs the totals of the one before, since its values are rounded or ambiguous."""
    return request.op in ("mean", "sum")


def is_cpu(device: Any) -> bool:
    return device is None or parse_device(device)[0] == "cpu"


def _cascade(request: Blocks, x: Any, device: Any) -> list[Any]:
    levels = [x]
    for _ in range(request.levels or 0):
        levels.append(reduce_blocks(request._replace(levels=None), levels[-1], device))
        request = request.of_its_result()
    return levels[1:]


def _each_from_the_input(request: Blocks, x: Any, device: Any) -> list[Any]:
    sizes = (coarsened(request.block_size, level + 1, x.shape) for level in range(request.levels or 0))
    return [reduce_blocks(request._replace(block_size=size, levels=None), x, device) for size in sizes]


@lru_cache(maxsize=256)
def _kernel(request: Blocks, keys: tuple[Any, ...], carries: bool) -> Pyramid:
    problem = request.resolve(Given([NUMPY.describe("x", key) for key in keys]))
    return Pyramid(problem, request.levels or 0, carries)


def from_cells(request: Blocks, problem: Pooling, x: Any, carries: bool) -> tuple[list[Any], Totals | None]:
    """The levels of a NumPy array from one read, and if asked the last one's totals.

    ``problem`` is the first level of the array that ``x`` is a part of.
    """
    values, count = np.asarray(x, x.dtype.newbyteorder("=")), request.levels or 0
    inputs = (values, skipped_cells(request, x)) if is_masked(x) else (values,)
    first = request._replace(levels=(depth := min(count, most_levels(problem))))
    levels, carried = _kernel(first, tuple(map(NUMPY.key, inputs)), carries or count > depth)(*inputs)
    if is_masked(x):
        masks = _cascade(of_mask(first), inputs[-1], None)
        levels = [masked_like(x, *pair) for pair in zip(levels, masks, strict=True)]
    if carried is None:
        return levels, None
    later, carried = from_totals(request._replace(levels=count - depth), problem, carried, x)
    return levels + later, carried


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
