"""The ways in which the commands gather cells: blocks, pyramids, windows and boxes."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from inspect import signature
from typing import Any

import numpy as np

import poolkit as pk
from poolkit.api.blocks import reduce_cells
from poolkit.api.requests.blocks import Windows, statistic_of
from poolkit.cli import tiles
from poolkit.cli.arrays import Array, as_batch, each_chunk, is_masked
from poolkit.cli.files import values
from poolkit.cli.files.axes import Sampling
from poolkit.cli.reducing import Method, Result
from poolkit.core.errors import BadValueError
from poolkit.ops.pooling import filters
from poolkit.ops.pooling.geometry import Axis
from poolkit.ops.pooling.problem import POOLING_TYPES


def blocks(block: Sequence[int], **options: Any) -> Method:
    """``block`` has an entry for each axis."""
    samplings = [dict(enumerate(map(Sampling, block)))]
    return Method(lambda x, **settings: [pk.block_reduce(x, (*block,), **settings, **options)], samplings)


def pyramid(block: Sequence[int], levels: int, **options: Any) -> Method:
    samplings = [{i: Sampling(size**level) for i, size in enumerate(block)} for level in range(1, levels + 1)]
    return Method(partial(pk.pyramid, levels=levels, block_size=tuple(block), **options), samplings)


def windows(sides: Sequence[int], axes: Mapping[int, Axis], device: str, **options: Any) -> Method:
    """``pk.window_reduce`` with those options: only the windows of ``axes``, or if it is empty, all."""

    def tile(request: Windows, spans: Sequence[tiles.Span], x: Any) -> list[Any]:
        request = request._replace(size=(*(s.axis.kernel for s in spans),), pads=(*(s.pads for s in spans),))
        found = reduce_cells(Windows, request, x, device)
        return [found[*(slice(None, None, span.axis.stride) for span in spans)]]

    def reduce(x: Array, **settings: Any) -> list[Array]:
        request = Windows(tuple(sides), **settings, **options)
        if request.border == "wrap":  # A tile does not hold the far side.
            return [reduce_cells(Windows, request, x, device)]
        inputs = (pk.TensorInfo(x.shape, x.dtype),) * (1 + is_masked(x))
        whole = filters.resolve(inputs, None, request.size, request.border, "center", statistic_of(request))
        return tiles.mapped(partial(tile, request), x, axes or dict(enumerate(whole.axes)), [whole.dst.dtype])

    return Method(reduce, [_sampling(axes)])


def _sampling(axes: Mapping[int, Axis]) -> dict[int, Sampling]:
    """A cell lies at the centre of its window."""
    return {i: Sampling(own.stride, (own.extent - own.stride) / 2 - own.before) for i, own in axes.items()}


def pooling(axes: Mapping[int, Axis], op: str, **keywords: Any) -> Method:
    """A pooling function, for what ``windows`` lacks: norms, dilation, counted padding and adaptive sizes."""
    is_adaptive = "output_size" in keywords

    def function(op: str) -> Any:
        name = f"{'adaptive_' * is_adaptive}{op.replace('mean', 'avg')}_pool{len(axes)}d"
        if not hasattr(pk, name):
            raise BadValueError(
                f"--op {op} does not go with --output-size, --dilation, --border, counted padding or this "
                "many axes; classes take the mode, as do labels unless --image leaves them out"
            )
        return getattr(pk, name)

    def gather(x: Array, op: str) -> Array:
        known = {key: value for key, value in keywords.items() if key in signature(function(op)).parameters}
        layout = "NC" + "DHW"[-len(axes) :]
        return as_batch(lambda batch: [function(op)(batch, **known, layout=layout)], x, [*axes])[0]

    if unknown := sorted(keywords.keys() - signature(function(op)).parameters):
        raise BadValueError(f"--{unknown[0].replace('_', '-')} does not go with --op {op}")
    stretched = {i: Sampling(axis.size / axis.out) for i, axis in axes.items()}
    return weighing(gather, POOLING_TYPES, keywords["device"], stretched if is_adaptive else _sampling(axes))


def weighing(
    gather: Callable[[Array, str], Array], types: Sequence[str], device: str, by: Mapping[int, Sampling]
) -> Method:
    """Of ``gather(x, op)``, which takes only those types and skips nothing: a hole is given no weight."""
    widest = np.float64 if device.startswith(("cpu", "reference")) else np.float32

    def reduce(x: Array, op: str, nodata: float | None = None, dtype: Any = None) -> list[Array]:
        result = Result(dtype or x.dtype, nodata, is_masked(x))
        if op == "sum":  # Only the quotient of two sums is wanted, so means will do.
            return [gather(x.astype(widest), "mean")]
        if nodata is None and not result.has_mask and result.dtype.name in types:
            return [gather(x.astype(result.dtype), op)]
        floats = np.result_type(widest, x.dtype)
        neutral = {"max": -np.inf, "min": np.inf}.get(op, 0)
        totals = gather(each_chunk(partial(values.as_floats, nodata, neutral), x).astype(floats), op)
        holes, counting = each_chunk(partial(values.holes, nodata), x), "mean" if op == "mean" else "max"
        shares = gather((~holes).astype(floats), counting)
        if not result.has_mask and (nodata is None or math.isnan(nodata)):
            # Nothing says that there are holes, so away from any the function's own rule for edges holds.
            shares = np.where(gather(holes.astype(floats), counting) > 0, shares, 1)
        means = totals / np.where(shares > 0, shares if op == "mean" else 1, np.nan)
        # A quotient of two averages misses a tie by a few bits, which this rounding takes off.
        return [each_chunk(result.of, means if result.dtype.kind == "f" else means.round(9))]

    return Method(reduce, [by])
