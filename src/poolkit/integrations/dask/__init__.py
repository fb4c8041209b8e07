"""Dask arrays in, lazy Dask arrays out, with the bytes that the call on the whole array would give."""

from collections.abc import Callable
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from poolkit.core.arrays import HOST, Description
from poolkit.core.device import parse_device
from poolkit.core.errors import BadTypeError, BadValueError
from poolkit.core.tensor import dense_strides
from poolkit.functional.dispatch import Given, Operator
from poolkit.integrations.dask import graph, tiles
from poolkit.ops.blocks import Blocks
from poolkit.ops.gradient import Gradient
from poolkit.ops.polar import Polar
from poolkit.ops.pool2d import Pool2d


def call(operator: Operator, values: tuple[Any, ...], device: Any, out: Any, options: tuple[Any, ...]) -> Any:
    if operator.names not in (("x",), ("image",), ("gx", "gy")):
        raise BadTypeError(
            f"x and {operator.names[1]} cannot be Dask arrays, since {operator.names[1]} may point "
            "anywhere; call compute() on the part that you need"
        )
    if out is not None:
        raise BadValueError("out cannot go with a Dask array; use dask.array.store on the result")
    if device is not None:
        parse_device(device)
    arrays = [_checked(name, value) for name, value in zip(operator.names, values, strict=True)]
    described = [_described(array) for array in arrays]
    problem = operator.resolve(Given(described, []), *options)
    masked = any(hasattr(array._meta, "mask") for array in arrays)
    if masked and not isinstance(problem, Blocks):
        raise BadTypeError(
            f"{operator.names[0]} is a masked array, whose mask would be ignored; fill it first"
        )

    run: Callable[..., Any]
    if isinstance(problem, Polar):
        arrays[1] = arrays[1].rechunk(arrays[0].chunks)
        run, pieces = (
            partial(tiles.polar, problem.info),
            [tiles.unchanged(sizes) for sizes in arrays[0].chunks],
        )
    else:
        assert isinstance(problem, Pool2d | Gradient)
        run, pieces = partial(tiles.image, problem), tiles.plan(problem, arrays[0].chunks)
    results = graph.build(problem, arrays, pieces, partial(run, device), masked)
    return results[0] if len(results) == 1 else tuple(results)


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
