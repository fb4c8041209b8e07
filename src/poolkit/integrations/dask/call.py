"""A request on Dask arrays."""

from dataclasses import replace
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from poolkit.api.blocks import is_masked
from poolkit.api.prepare import Given, Request
from poolkit.api.pyramids import settled
from poolkit.api.ranks import Ranked
from poolkit.api.requests.blocks import Blocks, Windows, with_sides
from poolkit.core.arrays import HOST, Description, masked_error
from poolkit.core.device import parse_device
from poolkit.core.errors import BadTypeError, BadValueError
from poolkit.core.tensor import dense_strides, spatial_rank
from poolkit.integrations.dask import blocks, filters, graph, tiles
from poolkit.ops.edges.polar import Polar
from poolkit.ops.edges.sobel import Sobel
from poolkit.ops.pooling.filters import Filter
from poolkit.ops.pooling.problem import Pooling
from poolkit.ops.problem import Problem


def call(request: Request, values: tuple[Any, ...], device: Any, out: Any) -> Any:
    if request.names not in (("x",), ("image",), ("gx", "gy")):
        raise BadTypeError(
            f"x and {request.names[1]} cannot be Dask arrays, since {request.names[1]} may point "
            "anywhere; call compute() on the part that you need"
        )
    if out is not None:
        raise BadValueError("out cannot go with a Dask array; use dask.array.store on the result")
    if device is not None:
        parse_device(device)
    arrays = [_checked(name, value) for name, value in zip(request.names, values, strict=True)]
    described = [_described(array) for array in arrays]
    given = Given(described, order=None)
    problem = request.resolve(given)
    request = _with_axes_settled(request, problem, given)
    if isinstance(request, Blocks) and isinstance(problem, Pooling) and problem.placement.blocks:
        if request.levels is not None:
            return blocks.pyramid(*settled(request, described[0]), arrays[0], device)
        return blocks.block_reduce(request, problem, arrays[0], device)
    if isinstance(problem, Pooling) and problem.placement.border == "wrap":
        problem, arrays[0] = _unwrapped(problem, arrays[0])
    if isinstance(request, Windows) and isinstance(problem, Filter):
        return filters.window_reduce(request, problem, arrays[0], device)
    if any(is_masked(array._meta) for array in arrays):
        raise masked_error(request.names[0])

    if isinstance(problem, Sobel) and problem.info.border == "wrap":
        return _wrapped_gradients(request, problem, arrays[0], device)
    if isinstance(problem, Polar):
        arrays[1] = arrays[1].rechunk(arrays[0].chunks)
        pieces = [tiles.unchanged(sizes) for sizes in arrays[0].chunks]
    else:
        assert isinstance(problem, Pooling | Sobel)
        pieces = tiles.plan(problem, arrays[0].chunks)
    chunks = tuple(tuple(len(piece.kept) for piece in axis) for axis in pieces)
    outputs = [graph.Output(chunks, tensor.dtype) for tensor in problem.outputs]
    run = partial(tiles.compute, request, problem, device)
    results = graph.build(problem.operator, arrays, pieces, run, outputs, placed=True)
    return results[0] if len(results) == 1 else tuple(results)


def _with_axes_settled(request: Any, problem: Problem, given: Given) -> Any:
    """The request with nothing left to guess from a shape, since a tile's may look like a picture's."""
    if isinstance(request, Blocks | Windows):
        return with_sides(request, request.sides(given))
    if isinstance(problem, Polar):
        return request
    return request._replace(layout=Ranked(spatial_rank(problem.src.layout), problem.src.layout))


def _with_far_ends(x: Any, position: int, before: int, after: int) -> Any:
    """``x`` with the cells that a wrapping border shows along one axis. No tile could reach them."""
    size = x.shape[position]
    ends = [np.arange(-before, 0) % size, np.arange(after) % size]
    first, last = ([da.take(x, cells, position)] if len(cells) else [] for cells in ends)
    return da.concatenate([*first, x, *last], position)


def _spatial_axes(problem: Problem) -> list[int]:
    return [position for position, name in enumerate(problem.src.layout or "") if name not in "NC"]


def _unwrapped(problem: Pooling, x: Any) -> tuple[Pooling, Any]:
    """The same windows, on an array that holds its border."""
    positions = range(x.ndim) if problem.placement.blocks else _spatial_axes(problem)
    for position, axis in zip(positions, problem.axes, strict=True):
        x = _with_far_ends(x, position, axis.before, axis.after)
    axes = tuple(replace(a, size=a.before + a.size + a.after, before=0, after=0) for a in problem.axes)
    return replace(problem, axes=axes, part_of=problem), x


def _wrapped_gradients(request: Any, problem: Sobel, x: Any, device: Any) -> Any:
    radius = problem.border[0]
    inner = [slice(None)] * x.ndim
    for position in _spatial_axes(problem):
        x = _with_far_ends(x, position, radius, radius)
        inner[position] = slice(radius, -radius)
    results = call(request._replace(border="replicate"), (x,), device, None)
    return tuple(result[tuple(inner)] for result in results)


def _checked(name: str, value: Any) -> Any:
    if not isinstance(value, da.Array | np.ndarray):
        raise BadTypeError(f"{name} must be a Dask array or a NumPy array, not {type(value).__name__}")
    array = da.asanyarray(value)
    if np.isnan(array.shape).any():
        raise BadValueError(f"{name} has shape {array.shape}; call compute_chunk_sizes() so that it is known")
    return array


def _described(array: Any) -> Description:
    dtype = array.dtype if array.dtype.isnative else array.dtype.newbyteorder()
    return Description(
        array.shape, dtype, dense_strides(array.shape, dtype.itemsize, range(array.ndim)), HOST
    )
