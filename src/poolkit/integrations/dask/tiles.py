"""Cutting a problem into tiles, and computing one."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

import poolkit as pk
from poolkit.core.integers import ceil_div
from poolkit.core.tensor import is_channels_last
from poolkit.ops.blocks import Blocks
from poolkit.ops.geometry import Axis
from poolkit.ops.gradient import Gradient
from poolkit.ops.pool2d import Pool2d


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


def plan(problem: Pool2d | Gradient, chunks: Sequence[Sequence[int]]) -> list[list[Piece]]:
    pieces = []
    for name, sizes in zip(problem.src.layout or "", chunks, strict=True):
        if name in "HW" and isinstance(problem, Gradient):
            radius, size = problem.border[0], sum(sizes)
            halos = [
                (p.kept, range(max(p.kept.start - radius, 0), min(p.kept.stop + radius, size)))
                for p in unchanged(sizes)
            ]
            pieces.append([Piece(kept, cells, cells) for kept, cells in halos])
        elif name in "HW" and isinstance(problem, Pool2d):
            pieces.append(_windows(problem.rows if name == "H" else problem.columns, sizes))
        else:
            # The number of interleaved channels bears on the order of a float sum.
            pieces.append(unchanged([sum(sizes)] if name == "C" and is_channels_last(problem.src) else sizes))
    return pieces


def _windows(axis: Axis, sizes: Sequence[int]) -> list[Piece]:
    """An output goes with the chunk in which its stride starts.

    So that floats add in the order of the whole call, a tile starts where a group of overlapping windows
    does, or where adaptive windows repeat, and spans more than one window.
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
        cells = range(max(_start(axis, low), 0), min(_stop(axis, high), axis.size))
        pieces.append(Piece(range(start, stop), range(low, high), cells))
    return pieces


def _start(axis: Axis, first: int) -> int:
    return first * axis.size // axis.out if axis.uneven else first * axis.stride - axis.before


def _stop(axis: Axis, last: int) -> int:
    return last * axis.size // axis.out if axis.uneven else _start(axis, last - 1) + axis.extent


def polar(
    info: pk.MagnitudePhaseInfo, device: Any, pieces: Sequence[Piece], gx: Any, gy: Any
) -> Sequence[Any]:
    if info.outputs == "magnitude":
        return [pk.magnitude(gx, gy, norm=info.norm, device=device)]
    if info.outputs == "phase":
        return [pk.phase(gx, gy, signed=info.signed, device=device)]
    return [*pk.magnitude_phase(gx, gy, norm=info.norm, signed=info.signed, device=device)]


def image(problem: Pool2d | Gradient, device: Any, pieces: Sequence[Piece], x: Any) -> Sequence[Any]:
    options = {"layout": problem.src.layout, "device": device}
    if isinstance(problem, Gradient):
        info = problem.info
        options |= {"operator": info.operator, "size": info.size, "border": info.border}
        results = (
            pk.gradient(x, norm=info.norm, signed=info.signed, **options)
            if problem.polar
            else pk.sobel(x, **options)
        )
    else:
        results = _pool(problem, dict(zip(problem.src.layout or "", pieces, strict=True)), x, options)
    crop = tuple(slice(p.kept.start - p.computed.start, p.kept.stop - p.computed.start) for p in pieces)
    return [result[crop] for result in results]


def _pool(problem: Pool2d, pieces: dict[str, Piece], x: Any, options: dict[str, Any]) -> Sequence[Any]:
    info, axes = problem.info, [(problem.rows, pieces["H"]), (problem.columns, pieces["W"])]
    space = "window" if info.convention.indices == "window" else "plane"
    options |= {
        "quant": problem.src.quant,
        "out_quant": info.out_quant,
        "convention": replace(info.convention, indices=space),
    }
    if isinstance(problem, Blocks):
        return [pk.block_reduce(x, info.kernel_size or 1, problem.op, nodata=problem.nodata, **options)]
    if info.op in ("max", "min"):
        options["return_indices"] = info.return_indices
    if info.kernel_size is None:
        result = getattr(pk, f"adaptive_{info.op}_pool2d")(
            x, [len(piece.computed) for _, piece in axes], **options
        )
    else:
        beyond = [
            (-_start(axis, piece.computed.start), _stop(axis, piece.computed.stop) - axis.size)
            for axis, piece in axes
        ]
        pads = [
            max(pad, 0)
            for (axis, _), (before, after) in zip(axes, beyond, strict=True)
            for pad in (before, min(after, axis.after))
        ]
        options |= {
            "dilation": info.dilation,
            "ceil_mode": info.ceil_mode and not isinstance(info.padding, str),
        }
        if info.op in ("avg", "l2"):
            options["count_include_pad"] = info.count_include_pad
        result = getattr(pk, f"{info.op}_pool2d")(x, info.kernel_size, info.stride, pads, **options)
    if not info.return_indices:
        return [result]
    return [result[0], result[1] if space == "window" else _renumbered(problem, pieces, result[1])]


def _renumbered(problem: Pool2d, pieces: dict[str, Piece], indices: Any) -> Any:
    """From cells of the tile's planes to the indices of the whole tensor."""
    grid = dict(
        zip(
            pieces,
            np.ix_(*(np.arange(p.computed.start, p.computed.stop) for p in pieces.values())),
            strict=True,
        )
    )
    h, w = np.divmod(indices, len(pieces["W"].cells))
    cell, numbering = (
        (h + pieces["H"].cells.start) * problem.columns.size + w + pieces["W"].cells.start,
        problem.numbering,
    )
    index = grid.get("N", 0) * numbering.item + grid.get("C", 0) * numbering.channel + cell * numbering.pixel
    return index.astype(problem.outputs[1].dtype)
