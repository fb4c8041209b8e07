"""What NumPy's functions do not already do alike for a NumPy array and for a Dask one."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from poolkit.core.errors import BadValueError

#: A NumPy array, or for a large file a Dask array.
Array: TypeAlias = Any


def is_lazy(x: Array) -> bool:
    return hasattr(x, "dask")


def each_chunk(function: Callable[..., Any], x: Array, dtype: Any = None) -> Array:
    """An elementwise function that Dask does not know."""
    if not is_lazy(x):
        return function(x)
    return x.map_blocks(function, meta=np.empty((0,) * x.ndim, dtype or x.dtype))


def exactly(x: Array) -> Array:
    """As the narrowest floats that hold every value."""
    if x.dtype.kind == "f":
        return x
    return each_chunk(_as_floats, x, np.result_type(x.dtype, np.float32))


def _as_floats(x: Any) -> Any:
    if x.itemsize == 8 and x.size and max(-int(x.min()), int(x.max())) > 2**53:
        raise BadValueError(
            "integers past 2**53 can be reduced only in blocks, and keep holes only in a format with a "
            "no-data value; use no stride, padding or boxes, and write .tif or .zarr"
        )
    return x.astype(np.result_type(x.dtype, np.float32))


def masked(x: Array, valid: Array) -> Array:
    if not is_lazy(x):
        return np.ma.masked_array(x, np.broadcast_to(~valid, x.shape))
    import dask.array as da

    return da.ma.masked_array(x, da.broadcast_to(~valid, x.shape))


def along(x: Array, axis: int, part: slice) -> Array:
    return x[(slice(None),) * axis + (part,)]


def upright(x: Array, orientation: int, rows: int = 0) -> Array:
    """Apply an EXIF or TIFF orientation to the axis ``rows`` and the next."""
    x = x.swapaxes(rows, rows + 1) if orientation in (5, 6, 7, 8) else x
    x = along(x, rows, slice(None, None, -1)) if orientation in (3, 4, 7, 8) else x
    return along(x, rows + 1, slice(None, None, -1)) if orientation in (2, 3, 6, 7) else x


def at_once(function: Callable[..., Any], xs: Sequence[Array], shape: Sequence[int], dtype: Any) -> Array:
    """A function of whole arrays, which gives that shape and type."""
    if not is_lazy(xs[0]):
        return function(*xs)
    import dask
    import dask.array as da

    return da.from_delayed(dask.delayed(function)(*xs), tuple(shape), dtype)
