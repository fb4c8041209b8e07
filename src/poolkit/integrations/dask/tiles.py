"""Cutting a problem into tiles, and computing one."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from poolkit.api.call import call
from poolkit.api.prepare import Given, Request
from poolkit.core.integers import ceil_div
from poolkit.core.tensor import image_like, is_channels_last, sides_of, sizes_of
from poolkit.ops.edges.sobel import Sobel
from poolkit.ops.pooling.geometry import Axis, adaptive_axis
from poolkit.ops.pooling.problem import Pooling
from poolkit.ops.problem import Problem


class Piece(NamedTuple):
    """One chunk of the output along one axis."""

    kept: range
    computed: range
    """The outputs of the tile's own call, which may be more."""
    cells: range
    """The inputs of that call."""


def unchanged(sizes: Sequence[int]) -> list[Piece]:
    ranges = [range(*ends) for ends in pairwise([0, *accumulate(sizes)]) if ends[0] < ends[1]]
    return [Piece(r, r, r) for r in ranges or [range(0)]]


def plan(problem: Pooling | Sobel, chunks: Sequence[Sequence[int]]) -> list[list[Piece]]:
    pieces = []
    for name, sizes in zip(problem.src.layout or "", chunks, strict=True):
        if name not in "NC" and isinstance(problem, Sobel):
            radius, size = problem.border[0], sum(sizes)
            halos = [
                (p.kept, range(max(p.kept.start - radius, 0), min(p.kept.stop + radius, size)))
                for p in unchanged(sizes)
            ]
            pieces.append([Piece(kept, cells, cells) for kept, cells in halos])
        elif name not in "NC" and isinstance(problem, Pooling):
            pieces.append(windows(problem.axes[(problem.src.layout or "").strip("NC").index(name)], sizes))
        else:
            # The number of interleaved channels bears on the order of a float sum.
            pieces.append(unchanged([sum(sizes)] if name == "C" and is_channels_last(problem.src) else sizes))
    return pieces


def windows(axis: Axis, sizes: Sequence[int]) -> list[Piece]:
    """An output goes with the chunk in which its stride starts.

    So that floats add in the order of the whole call, a tile starts where a group of overlapping windows
    does, or where adaptive windows repeat, and spans more than one window if the axis does. It also holds
    the cells that a border mirrors.
    """
    period = axis.out // math.gcd(axis.size, axis.out) if axis.uneven else ceil_div(axis.kernel, axis.stride)
    firsts = (
        ceil_div(at * axis.out, axis.size) if axis.uneven else ceil_div(at, axis.stride)
        for at in accumulate(sizes[:-1])
    )
    least, pieces = 1 + ceil_div(axis.extent, axis.stride), []
    for start, stop in pairwise(
        sorted({0, axis.out, *(min(first // period * period, axis.out) for first in firsts)})
    ):
        low = max(min(start, axis.out - least), 0) // period * period
        high = min(max(stop, ceil_div(low + least, period) * period), axis.out)
        end = max(axis.stop(high - 1) + (axis.out == 1), axis.before + 1)
        cells = range(max(axis.start(low), 0), min(end, axis.size))
        pieces.append(Piece(range(start, stop), range(low, high), cells))
    return pieces


class _Part(NamedTuple):
    """The request for one tile of a pooling problem. Indices count within the tile's own planes."""

    whole: Pooling
    axes: tuple[Axis, ...]

    @property
    def names(self) -> tuple[str, ...]:
        return ("x",)

    def resolve(self, given: Given) -> Pooling:
        whole, space = self.whole, "window" if self.whole.epilogue.indices == "window" else "plane"
        src = given.input(0, whole.src.layout, whole.src.quant)
        size = sizes_of(src).with_spatial([axis.out for axis in self.axes])
        outputs = tuple(image_like(src, size, tensor.dtype, tensor.quant) for tensor in whole.outputs)
        epilogue = replace(whole.epilogue, indices=space)
        tile = replace(whole, inputs=(src,), outputs=outputs, axes=self.axes, epilogue=epilogue)
        return replace(tile, part_of=whole.part_of or whole)


def cropped(axis: Axis, piece: Piece) -> Axis:
    outputs, cells = piece.computed, piece.cells
    if axis.uneven:
        return adaptive_axis(len(cells), len(outputs))
    before = cells.start - axis.start(outputs.start)
    after = min(max(axis.stop(outputs.stop - 1) - cells.stop, 0), axis.after)
    return replace(axis, size=len(cells), out=len(outputs), before=before, after=after)


def compute(
    request: Request, problem: Problem, device: Any, pieces: Sequence[Piece], *arrays: Any
) -> Sequence[Any]:
    """The results of one tile."""
    if not isinstance(problem, Pooling):
        results = call(request, arrays, device)
    else:
        named = dict(zip(problem.src.layout or "", pieces, strict=True))
        spatial = [piece for name, piece in named.items() if name not in "NC"]
        results = call(_Part(problem, tuple(map(cropped, problem.axes, spatial))), arrays, device)
        if problem.has_indices and problem.epilogue.indices != "window":
            results = results[0], _renumbered(problem, named, spatial, results[1])
    return [result[kept_part(pieces)] for result in (results if type(results) is tuple else [results])]


def kept_part(pieces: Sequence[Piece]) -> tuple[slice, ...]:
    """Of what a tile has computed."""
    return tuple(slice(p.kept.start - p.computed.start, p.kept.stop - p.computed.start) for p in pieces)


def _renumbered(problem: Pooling, pieces: dict[str, Piece], spatial: Sequence[Piece], indices: Any) -> Any:
    """From cells of the tile's planes to the indices of the whole tensor."""
    grid = dict(zip(pieces, np.ix_(*(np.asarray(p.computed) for p in pieces.values())), strict=True))
    within = np.unravel_index(indices, [len(piece.cells) for piece in spatial])
    moved = [at + piece.cells.start for at, piece in zip(within, spatial, strict=True)]
    cell, numbering = np.ravel_multi_index(moved, sides_of(problem.src)), problem.numbering
    index = grid.get("N", 0) * numbering.item + grid.get("C", 0) * numbering.channel + cell * numbering.pixel
    return index.astype(problem.outputs[1].dtype)
