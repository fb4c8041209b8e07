"""Other ways to hold what a raster's numbers mean, for an operator or a format that lacks the file's way."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from poolkit.cli.arrays import Array, along, each_chunk, is_lazy, is_masked
from poolkit.cli.files.axes import Axis
from poolkit.cli.files.raster import Channel, Raster
from poolkit.cli.notes import note
from poolkit.core.dtypes import NDArray
from poolkit.core.errors import BadValueError

#: A float type's lowest value is often written with six digits, and stored with a few more.
_SIX_DIGITS = 1e-5
#: These give values on the input's own scale, so its scale and offset hold for them.
_ON_SCALE = ("mean", "max", "min", "mode", "median")
_VALUE_TAGS = ("valid_range", "valid_min", "valid_max", "flag_values", "flag_masks", "flag_meanings")


def number(text: str) -> float | None:
    """A no-data value. A float cannot hold every integer of 64 bits."""
    return None if text.lower() == "none" else int(text) if text.lstrip("+-").isdigit() else float(text)


def holes(nodata: float | None, x: Any) -> NDArray:
    """Where a chunk is masked, NaN or no data. A value near a float type's end stands for all such."""
    cells = np.ma.getdata(x)
    if x.dtype.kind != "f":
        found = np.zeros_like(cells, bool) if nodata is None else cells == nodata
    elif nodata and x.itemsize > 2 and math.isclose(abs(nodata), np.finfo(x.dtype).max, rel_tol=_SIX_DIGITS):
        found = ~((cells if nodata > 0 else -cells) < np.finfo(x.dtype).max * (1 - _SIX_DIGITS))
    else:
        found = np.isnan(cells) | (cells == (math.nan if nodata is None else nodata))
    return np.asarray(found | x.mask if is_masked(x) else found)


def masked(nodata: float | None, x: Any) -> Any:
    return np.ma.masked_array(np.ma.getdata(x), holes(nodata, x))


def as_floats(nodata: float | None, fill: float, x: Any, dtype: Any = None) -> NDArray:
    """A chunk with ``fill`` in its holes, by default as the narrowest floats that hold every value."""
    result = np.ma.getdata(x).astype(dtype or np.result_type(x.dtype, np.float32))
    skipped = holes(nodata, x)
    if not dtype and x.itemsize == 8 and x.dtype.kind != "f" and (abs(result[~skipped]) >= 2**53).any():
        raise BadValueError(
            "integers past 2**53 do not fit the floats that this needs; use plain blocks or windows, and "
            "keep holes in .tif or .zarr"
        )
    result[skipped] = fill
    return np.asarray(result)


def with_one_mark(raster: Raster) -> Array:
    """The data, in which every hole that a value marks has just the value ``raster.skipped``."""
    mark = raster.skipped

    def marked(x: Any) -> Any:
        if (others := holes(mark, np.ma.getdata(x)) & (np.ma.getdata(x) != mark)).any():
            x = x.copy()
            np.ma.getdata(x)[others] = mark
        return x

    has_others = raster.data.dtype.kind == "f" and mark is not None and not math.isnan(mark)
    return each_chunk(marked, raster.data) if has_others else raster.data


def with_nan_holes(raster: Raster) -> Raster:
    """Without a mask or another no-data value. Integers that have one become floats that hold them."""
    if not raster.has_holes:
        return raster
    data = each_chunk(partial(as_floats, raster.skipped, math.nan), raster.data)
    return replace(raster, data=data, nodata=math.nan, palette=None)


def without_mask(raster: Raster) -> Raster:
    return with_nan_holes(raster) if is_masked(raster.data) else raster


def with_masked_holes(raster: Raster) -> Raster:
    """For a lossy codec, which would not give the no-data value back."""
    if not raster.has_holes:
        return raster
    return replace(raster, data=each_chunk(partial(masked, raster.skipped), raster.data), nodata=None)


def unpacked(raster: Raster) -> Raster:
    """The real values, in place of those that a scale and an offset stand for."""
    if not raster.is_packed:
        return raster
    raster = with_nan_holes(raster)
    scales, offsets = np.array([(channel.scale, channel.offset) for channel in raster.channels]).T
    if np.ptp(scales) == np.ptp(offsets) == 0:
        data = each_chunk(lambda x: x.astype(np.float64) * scales[0] + offsets[0], raster.data)
    else:
        shape = [n if kind in "CS" else 1 for kind, n in zip(raster.kinds, raster.shape, strict=True)]
        data = raster.data * scales.reshape(shape) + offsets.reshape(shape)
    return _without_classes(_with_channels(replace(raster, data=data), scale=1.0, offset=0.0))


def at_full_depth(raster: Raster) -> Raster:
    """With white at the top of the type, if its samples have fewer bits."""
    if not (depth := raster.depth):
        return raster
    raster = with_masked_holes(raster)
    white, top = 2**depth - 1, np.iinfo(raster.data.dtype).max
    data = ((raster.data.astype(np.uint32) * top + white // 2) // white).astype(raster.data.dtype)
    return replace(raster, data=data, bits=None)


def prepared(raster: Raster, op: str) -> Raster:
    """With values on which ``op`` means what it says. Only a mode keeps the class numbers of a palette."""
    if op == "mode":
        return replace(raster, is_classes=True)
    if raster.is_classes and raster.palette is not None and op != "count":
        note("the palette's colours are used; --op mode would keep the class numbers and the palette")
        raster = as_colours(raster)
    elif op not in ("max", "min") and (raster.is_classes or op not in _ON_SCALE):
        raster = _without_classes(raster)
    if op in ("count", "var", "std", "slope") and raster.alpha:
        clear = along(raster.data, raster.kinds.index("S"), slice(-1, None)) == 0
        raster = with_nan_holes(raster.without_alpha())
        raster = replace(raster, data=np.where(clear, np.float32("nan"), raster.data), nodata=math.nan)
    if op == "count":
        return derived(raster, raster.data)
    if op in ("gradient", "slope", "var", "std"):  # An offset cancels in a difference.
        raster = _with_channels(raster, offset=0.0)
    if op == "var":
        squared = (replace(c, scale=c.scale**2, unit=c.unit and f"({c.unit})^2") for c in raster.channels)
        raster = replace(raster, channels=(*squared,))
    has_offset = any(channel.offset for channel in raster.channels)
    is_reversed = any(channel.scale < 0 for channel in raster.channels)
    return unpacked(raster) if is_reversed or (has_offset and op not in _ON_SCALE) else raster


def _with_channels(raster: Raster, **changes: Any) -> Raster:
    return replace(raster, channels=tuple(replace(channel, **changes) for channel in raster.channels))


def _without_classes(raster: Raster) -> Raster:
    """Without all that describes single stored values, for results that are on another scale."""
    tags = {key: value for key, value in raster.tags.items() if key not in (*_VALUE_TAGS, "LAYER_TYPE")}
    raster = _with_channels(raster, classes=())
    if any("LAYER_TYPE" in channel.tags.get("", ()) for channel in raster.channels):
        raster = _with_channels(raster, tags={})
    return replace(raster, tags=tags, is_classes=False, palette=None, bits=None)


def derived(raster: Raster, data: Array, unit: str | None = None) -> Raster:
    """Another quantity on the same grid, such as an angle or a count."""
    tags = {key: value for key, value in raster.tags.items() if key not in ("long_name", "standard_name")}
    channels = tuple(Channel(channel.name, unit=unit) for channel in raster.channels)
    colours = "rgb" if raster.is_rgb else "grey"
    raster = replace(raster, data=data, tags=tags, channels=channels, colours=colours, profile=None)
    return _without_classes(raster)


def as_colours(raster: Raster) -> Raster:
    """Class numbers as the colours that their palette gives them."""
    if raster.palette is None:
        return raster
    has_alpha, nodata = raster.has_translucent_palette, raster.skipped

    def looked_up(column: NDArray, x: Any) -> Any:
        found = column.take(np.ma.getdata(x).astype(np.uint16), mode="clip")
        return np.ma.masked_array(found, holes(nodata, x)) if has_holes else found

    has_holes = raster.has_holes
    planes = [each_chunk(partial(looked_up, own), raster.data) for own in raster.palette.T[: 3 + has_alpha]]
    return replace(
        _without_classes(raster),
        data=(np.ma if has_holes and not is_lazy(raster.data) else np).stack(planes, axis=-1),
        axes=(*raster.axes, Axis("S")),
        nodata=None,
        channels=(),
        colours="rgb",
        alpha="straight" if has_alpha else None,
    )
