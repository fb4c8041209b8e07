"""Running a function on parts of an array that overlap, in memory or as Dask's tasks."""

import uuid
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from poolkit.cli.arrays import Array, is_lazy
from poolkit.cli.files import parts
from poolkit.cpu.runtime.threads import single_threaded


class Span(NamedTuple):
    """One part along one axis."""

    cells: range
    """Of the input, which the function is given."""
    results: range
    """Of the output, which it gives."""


#: From a tile's span along each axis, and its cells, to its results.
Function: TypeAlias = Callable[[Sequence[Span], Any], Any]


def chunks_of(x: Array) -> list[list[range]]:
    chunks = x.chunks if is_lazy(x) else [[size] for size in x.shape]
    return [[range(*ends) for ends in pairwise([0, *accumulate(sizes)])] for sizes in chunks]


def around(function: Function, x: Array, reaches: Sequence[int], dtype: Any, layers: int = 0) -> Array:
    """Each chunk with the cells within reach of it. Those are read anew if ``x`` is just what a file holds.

    Taken from the neighbouring chunks, they would keep a whole row of chunks waiting in memory.
    """
    spans = [
        [Span(range(max(own.start - reach, 0), min(own.stop + reach, size)), own) for own in chunks]
        for chunks, reach, size in zip(chunks_of(x), reaches, x.shape, strict=True)
    ]
    return mapped(function, x, spans, dtype, layers, getattr(x, "source", None))


def mapped(
    function: Function,
    x: Array,
    spans: Sequence[Sequence[Span]],
    dtype: Any,
    layers: int = 0,
    source: Any = None,
) -> Array:
    """With ``layers``, the function gives that many results along a new first axis."""
    if not is_lazy(x):
        return function([only for (only,) in spans], x)
    from poolkit.integrations.dask import graph
    from poolkit.integrations.dask.tiles import Piece

    cells = [[span.cells for span in axis] for axis in spans]
    if source is None:
        pieces = [[Piece(own, own, own) for own in axis] for axis in cells]
        output = graph.Output(tuple(tuple(map(len, axis)) for axis in cells), x.dtype, np.ma.isMA(x._meta))
        (tiles,) = graph.build("tiles", [x], pieces, _unchanged, [output])
    else:
        tiles = parts.windows(source, cells)
    chunks = [(layers,)] * bool(layers) + [tuple(len(span.results) for span in axis) for axis in spans]
    meta = (np.ma if np.ma.isMA(x._meta) else np).empty((0,) * len(chunks), dtype)
    options = {"name": f"tile-{uuid.uuid4().hex}", "new_axis": 0 if layers else None}
    return tiles.map_blocks(partial(_task, function, spans), chunks=tuple(chunks), meta=meta, **options)


def _unchanged(tile: Any) -> list[Any]:
    return [tile]


def _task(function: Function, spans: Sequence[Sequence[Span]], tile: Any, block_id: Any = None) -> Any:
    with single_threaded():
        return function([axis[i] for axis, i in zip(spans, block_id[-len(spans) :], strict=True)], tile)


def kept(spans: Sequence[Span]) -> tuple[slice, ...]:
    """Where the results lie among the cells, if the function moves none."""
    return tuple(slice(s.results.start - s.cells.start, s.results.stop - s.cells.start) for s in spans)
