"""Sliding statistics, whose tiles take a halo."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from poolkit.api.blocks import is_masked, reduce_cells
from poolkit.api.requests.blocks import Windows
from poolkit.integrations.dask import graph, tiles
from poolkit.ops.pooling.canonical import is_still
from poolkit.ops.pooling.geometry import Axis
from poolkit.ops.pooling.problem import Pooling


def window_reduce(request: Windows, problem: Pooling, x: Any, device: Any) -> Any:
    pieces = [
        tiles.unchanged(sizes) if is_still(axis) else tiles.windows(axis, sizes)
        for axis, sizes in zip(problem.axes, x.chunks, strict=True)
    ]
    chunks = tuple(tuple(len(piece.kept) for piece in axis) for axis in pieces)
    output = graph.Output(chunks, problem.dst.dtype, is_masked(x._meta))
    run = partial(_tile, request, problem.axes, device)
    return graph.build("windows", [x], pieces, run, [output], placed=True)[0]


def _tile(
    request: Windows, axes: Sequence[Axis], device: Any, pieces: Sequence[tiles.Piece], x: Any
) -> list[Any]:
    own = [*map(tiles.cropped, axes, pieces)]
    sides = tuple(axis.kernel for axis in own)
    pads = tuple((axis.before, axis.after) for axis in own)
    result = reduce_cells(Windows, request._replace(size=sides, pads=pads), x, device)
    return [result[tiles.kept_part(pieces)]]
