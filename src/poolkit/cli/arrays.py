"""What NumPy's functions do not already do alike for a NumPy array and for a Dask one, masked or not."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

#: A NumPy array, or for a large file a Dask array. It is a masked array if the file has a mask.
Array: TypeAlias = Any


def is_lazy(x: Array) -> bool:
    return hasattr(x, "dask")


def is_masked(x: Array) -> bool:
    return isinstance(getattr(x, "_meta", x), np.ma.MaskedArray)


def each_chunk(function: Callable[..., Any], x: Array, *others: Array) -> Array:
    """A function that keeps the shape. If ``x`` can ``read`` any part anew from a file, so can the result."""
    if not is_lazy(x):
        return function(x, *others)
    result = x.map_blocks(function, *others, meta=function(*(own._meta for own in (x, *others))))
    if not others and (read := getattr(x, "read", None)):
        result.read = lambda index: function(read(index))
    return result


def along(x: Array, axis: int, part: slice) -> Array:
    return x[(slice(None),) * axis + (part,)]


def as_batch(function: Callable[[Array], Sequence[Array]], x: Array, axes: Sequence[int]) -> list[Array]:
    """Calls a function of the layout NCHW or NCDHW, with those axes for its sides."""
    last = range(-len(axes), 0)
    x = np.moveaxis(x, axes, last)
    outer, sides = x.shape[: -len(axes)], x.shape[-len(axes) :]
    results = function(x.reshape(-1, (1, *outer)[-1], *sides))
    return [np.moveaxis(y.reshape(*outer, *y.shape[2:]), last, axes) for y in results]
