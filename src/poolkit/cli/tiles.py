"""Running a function on parts of an array that overlap, in memory or as Dask's tasks."""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from poolkit.cli.arrays import Array, is_lazy, is_masked
from poolkit.cli.files import parts
from poolkit.ops.pooling.geometry import Axis

_FEWEST_ROWS = 8


class Span(NamedTuple):
    """Some of the windows along an axis."""

    axis: Axis
    results: range

    @property
    def cells(self) -> range:
        first, last = self.results[0], self.results[-1]
        return range(max(self.axis.start(first), 0), min(self.axis.stop(last), self.axis.size))

    @property
    def pads(self) -> tuple[int, int]:
        """How far the windows reach past the array."""
        first, last = self.results[0], self.results[-1]
        return self.cells.start - self.axis.start(first), self.axis.stop(last) - self.cells.stop

    def place(self, part: range) -> slice:
        """Where some cells of the array lie among its own."""
        return slice(part.start - self.cells.start, part.stop - self.cells.start)


#: From a tile's span along each axis, and its cells, to its part of each output.
Function: TypeAlias = Callable[[Sequence[Span], Any], Sequence[Any]]


def mapped(
    function: Function, x: Array, windows: Mapping[int, Axis], dtypes: Sequence[Any], rereads: bool = True
) -> list[Array]:
    """``windows`` has the axes that are pooled. The outputs have a mask if ``x`` has.

    If it can, a tile reads its cells anew. To take them from its neighbours keeps a row of chunks waiting.
    """
    axes = [windows.get(number, Axis(size, size, 1, 1)) for number, size in enumerate(x.shape)]
    if not is_lazy(x):
        return [*function([Span(axis, range(axis.out)) for axis in axes], x)]
    from poolkit.integrations.dask import graph, tiles

    # Or each coarser level would have as many tasks as the finest, and their graph would outgrow the data.
    joins = 2 ** len(windows) * math.prod(x.chunksize) * x.itemsize <= parts.CHUNK_BYTES
    spans = [
        _spans(axis, own, 1 + (joins and not rereads and axis.out < axis.size))
        for axis, own in zip(axes, x.chunks, strict=True)
    ]
    cells = [[span.cells for span in own] for own in spans]
    if rereads and hasattr(x, "read"):
        x = parts.lazy(x.read, cells, x._meta)
        cells = [[piece.cells for piece in tiles.unchanged(sizes)] for sizes in x.chunks]
    pieces = [
        [tiles.Piece(span.results, span.results, part) for span, part in zip(*pair, strict=True)]
        for pair in zip(spans, cells, strict=True)
    ]

    def run(own: Sequence[tiles.Piece], tile: Any) -> Sequence[Any]:
        return function([Span(axis, piece.kept) for axis, piece in zip(axes, own, strict=True)], tile)

    chunks = tuple(tuple(len(span.results) for span in own) for own in spans)
    outputs = [graph.Output(chunks, np.dtype(dtype), is_masked(x)) for dtype in dtypes]
    return graph.build("tiles", [x], pieces, run, outputs, placed=True)


def _spans(axis: Axis, chunks: Sequence[int], each: int) -> list[Span]:
    """One for ``each`` so many chunks.

    An uneven window goes with the chunk of its last cell, so it never waits for one that is read later.
    """
    starts = [*accumulate(chunks[:-1])][each - 1 :: each]
    ends = (at * axis.out // axis.size if axis.uneven else at // axis.stride for at in starts)
    edges = sorted({0, axis.out, *(min(end, axis.out) for end in ends)})
    return [Span(axis, range(*pair)) for pair in pairwise(edges)]


def in_bands(function: Function, results: int, spans: Sequence[Span], x: Any) -> list[Any]:
    """Runs a function on about so many results at a time, which stay in the cache through NumPy's steps."""
    shape = [len(span.results) for span in spans]
    steps = [max(results // math.prod(shape[i + 1 :]), _FEWEST_ROWS) for i in range(len(shape))]
    outputs: list[Any] = []
    for _, place in parts.split([*map(range, shape)], steps):
        band = [Span(span.axis, span.results[part]) for span, part in zip(spans, place, strict=True)]
        found = function(band, x[*(span.place(own.cells) for span, own in zip(spans, band, strict=True))])
        outputs = outputs or [np.empty_like(y, shape=shape, order="C") for y in found]
        for output, y in zip(outputs, found, strict=True):
            output[place] = y
    return outputs
