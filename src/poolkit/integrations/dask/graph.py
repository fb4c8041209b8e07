"""The task graph: one task for each tile, fed with just the parts of the chunks that it needs."""

import math
from bisect import bisect_right
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate, product
from operator import getitem
from typing import Any

import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph

from poolkit.core.errors import BadValueError
from poolkit.cpu.runtime.threads import single_threaded
from poolkit.integrations.dask.tiles import Piece
from poolkit.ops.problem import Problem

#: A tile may be this large, or a few of the input's own chunks if that is more.
LARGEST_TILE_BYTES = 1 << 30


def _parts(cells: range, edges: Sequence[int]) -> list[tuple[int, slice | None]]:
    """Each chunk that holds some of the cells, and which of its own; None for all."""
    parts: list[tuple[int, slice | None]] = []
    chunk = min(bisect_right(edges, cells.start), len(edges) - 1) - 1
    while not parts or edges[chunk] < cells.stop:
        start, size = edges[chunk], edges[chunk + 1] - edges[chunk]
        own = slice(max(cells.start - start, 0), min(cells.stop - start, size))
        parts.append((chunk, None if own == slice(0, size) else own))
        chunk += 1
    return parts


def _cut(slices: tuple[slice, ...], chunk: Any) -> Any:
    """A copy, since a view would keep the whole chunk in memory."""
    return chunk[slices].copy()


def _joined(parts: Sequence[Any], counts: Sequence[int], axis: int = 0) -> Any:
    if len(parts) == 1:
        return parts[0]
    each = len(parts) // counts[axis]
    rows = [_joined(parts[i : i + each], counts, axis + 1) for i in range(0, len(parts), each)]
    masked = any(hasattr(row, "mask") for row in rows)
    return rows[0] if len(rows) == 1 else (np.ma if masked else np).concatenate(rows, axis)


def _task(
    run: Callable[..., Sequence[Any]], pieces: Sequence[Piece], counts: Sequence[int], *inputs: Any
) -> Any:
    with single_threaded():
        results = run(pieces, *(_joined(parts, counts) for parts in inputs))
    return results[0] if len(results) == 1 else results


def build(
    problem: Problem,
    arrays: list[Any],
    pieces: list[list[Piece]],
    run: Callable[..., Sequence[Any]],
    masked: bool,
) -> list[Any]:
    """The inputs all have the same chunks."""
    x = arrays[0]
    tile = [max(len(piece.cells) for piece in axis) for axis in pieces]
    if math.prod(tile) * x.itemsize > max(LARGEST_TILE_BYTES, 9 * math.prod(x.chunksize) * x.itemsize):
        raise BadValueError(
            f"the windows need tiles of shape {tuple(tile)} in memory at once, over 1 GiB; "
            "shrink the array with block_reduce first, or choose an output_size that divides it"
        )
    name = f"poolkit-{problem.operator}-{tokenize(repr(run), [array.name for array in arrays])}"
    edges = [[0, *accumulate(sizes)] for sizes in x.chunks]
    tasks: dict[Any, Any] = {}
    for index in product(*(range(len(axis)) for axis in pieces)):
        own = [axis[i] for axis, i in zip(pieces, index, strict=True)]
        parts = [_parts(piece.cells, ends) for piece, ends in zip(own, edges, strict=True)]
        keys: list[list[Any]] = [[] for _ in arrays]
        for (i, array), (j, chunk) in product(enumerate(arrays), enumerate(product(*parts))):
            keys[i].append((array.name, *(number for number, _ in chunk)))
            if any(cells for _, cells in chunk):
                key = (f"part-{name}", i, j, *index)
                tasks[key] = (partial(_cut, tuple(cells or slice(None) for _, cells in chunk)), keys[i][-1])
                keys[i][-1] = key
        tasks[name, *index] = (partial(_task, run, own, [*map(len, parts)]), *keys)

    chunks = [tuple(len(piece.kept) for piece in axis) for axis in pieces]
    metas = [(np.ma if masked else np).empty((0,) * x.ndim, tensor.dtype) for tensor in problem.outputs]
    tiles = da.Array(HighLevelGraph.from_collections(name, tasks, arrays), name, chunks, meta=metas[0])
    return (
        [tiles]
        if len(metas) == 1
        else [tiles.map_blocks(getitem, i, meta=meta) for i, meta in enumerate(metas)]
    )
