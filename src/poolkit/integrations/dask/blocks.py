"""Block reductions and pyramids, whose tiles need no halo."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from poolkit.api import pyramids
from poolkit.api.blocks import is_masked, reduce_blocks
from poolkit.api.requests.blocks import Blocks
from poolkit.core import dtypes
from poolkit.core.integers import ceil_div
from poolkit.integrations.dask import graph
from poolkit.integrations.dask.tiles import Piece, unchanged
from poolkit.ops.pooling.problem import Pooling
from poolkit.ops.pooling.totals import Totals, total_type

#: A stage of a pyramid with this many levels leaves too little to be worth moving cells for more.
_ENOUGH_LEVELS = 4
#: Chunks are joined into tiles of about this many cells at least.
_SMALL_TILE = 1 << 16


def _aligned(sizes: Sequence[int], span: int, stop: int) -> list[Piece]:
    """The cells up to ``stop``, cut at the multiples of ``span`` that follow the ends of chunks."""
    ends = sorted({0, stop, *(min(ceil_div(end, span) * span, stop) for end in accumulate(sizes))})
    return unchanged([high - low for low, high in pairwise(ends)])


def _output(
    pieces: list[list[Piece]], spans: Sequence[int], dtype: Any, masked: bool = False
) -> graph.Output:
    chunks = (tuple(ceil_div(len(p.cells), n) for p in axis) for axis, n in zip(pieces, spans, strict=True))
    return graph.Output(tuple(chunks), dtype, masked)


def block_reduce(request: Blocks, problem: Pooling, x: Any, device: Any) -> Any:
    spans = [axis.kernel for axis in problem.axes]
    pieces = [
        _aligned(sizes, axis.kernel, min(axis.size, axis.out * axis.kernel))
        for sizes, axis in zip(x.chunks, problem.axes, strict=True)
    ]
    if dtypes.is_float(x.dtype) and request.op in ("mean", "sum", "var", "std") and max(spans) > 1:
        first = next(axis for axis, span in enumerate(spans) if span > 1)
        pieces[first:] = map(_without_slivers, pieces[first:])
    run = partial(_blocks, request._replace(edge="keep"), device)
    output = _output(pieces, spans, problem.dst.dtype, is_masked(x._meta))
    return graph.build("blocks", [x], pieces, run, [output])[0]


def _without_slivers(pieces: list[Piece]) -> list[Piece]:
    """A tile that is one cell thick would lose an axis, and so add its floats in another order."""
    sizes: list[int] = []
    for piece in pieces:
        sizes.append(len(piece.cells) + (sizes.pop() if sizes and 1 in (sizes[-1], len(piece.cells)) else 0))
    return unchanged(sizes)


def _blocks(request: Blocks, device: Any, x: Any) -> list[Any]:
    return [reduce_blocks(request, x, device)]


def pyramid(request: Blocks, problem: Pooling, x: Any, device: Any) -> list[Any]:
    """In stages. Each makes as many levels as its tiles can hold, and the next goes on from there."""
    levels: list[Any] = []
    sources, adds_up, block = [x], pyramids.adds_up(request) and x.size > 0, request.block_size
    while (left := (request.levels or 0) - len(levels)) > 0:
        depth = _depth(sources[0].chunks, block, left)
        stage, pieces = request._replace(levels=depth), _tiles(sources[0].chunks, block, depth)
        spans = [[side**level for side in block] for level in range(1, depth + 1)]
        outputs = [_output(pieces, span, request.dtype, is_masked(x._meta)) for span in spans]
        carries = adds_up and depth < left
        if carries:
            types = total_type(problem.src.dtype, x.size), np.dtype(np.int64)
            outputs += [_output(pieces, spans[-1], dtype) for dtype in types]
        if adds_up and levels:
            run = partial(_from_totals, stage, problem, x._meta, carries)
        else:
            run = partial(_from_cells, stage, device, carries)
        results = graph.build("pyramid", sources, pieces, run, outputs)
        levels, sources = levels + results[:depth], results[depth:] or results[-1:]
        request = request if adds_up else request.of_its_result()
    return levels


def _tiles(chunks: Sequence[Sequence[int]], block: Sequence[int], depth: int) -> list[list[Piece]]:
    return [_aligned(sizes, side**depth, sum(sizes)) for sizes, side in zip(chunks, block, strict=True)]


def _depth(chunks: Sequence[Sequence[int]], block: Sequence[int], most: int) -> int:
    """The levels of a stage: those that fit the chunks as they are, or else slightly larger tiles."""
    lengths = [
        [[len(piece.cells) for piece in axis] for axis in _tiles(chunks, block, depth)]
        for depth in range(most + 1)
    ]
    aligned = sum(tiles == lengths[0] for tiles in lengths[1:])
    largest = [math.prod(map(max, tiles)) for tiles in lengths]
    if aligned == most or (aligned >= _ENOUGH_LEVELS and largest[0] >= _SMALL_TILE):
        return aligned
    return max(sum(cells <= max(2 * largest[0], _SMALL_TILE) for cells in largest[1:]), 1)


def _from_cells(request: Blocks, device: Any, carries: bool, x: Any) -> list[Any]:
    if not carries:
        return pyramids.reduce_levels(request, x, device)
    levels, totals = pyramids.from_cells(request, x, True)
    assert totals
    return [*(levels if device in (None, "cpu") else pyramids.reduce_levels(request, x, device)), *totals]


def _from_totals(request: Blocks, problem: Pooling, model: Any, carries: bool, *carried: Any) -> list[Any]:
    levels, totals = pyramids.from_totals(request, problem, Totals(*carried), model)
    return [*levels, *totals] if carries else levels
