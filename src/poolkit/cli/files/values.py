"""Other ways to hold what a raster's numbers mean, for an operator or a format that lacks the file's way."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from poolkit.cli.arrays import Array, each_chunk, exactly
from poolkit.cli.files.axes import Axis
from poolkit.cli.files.raster import Channel, Raster
from poolkit.core.dtypes import NDArray

#: A float type's lowest value is often written with six digits, and stored with a few more.
_SIX_DIGITS = 1e-5
_CLASS_RECORDS = ("CategoryNames", "GDALRasterAttributeTable")
_VALUE_TAGS = ("valid_range", "valid_min", "valid_max", "flag_values", "flag_masks", "flag_meanings")


def is_data(nodata: float, x: NDArray) -> NDArray:
    """Where ``x`` is neither NaN nor the no-data value. One near a float type's end stands for all such."""
    if x.dtype.kind != "f":
        return np.asarray(x != nodata)
    end = float(np.finfo(x.dtype).max)
    if x.itemsize >= 4 and math.isclose(abs(nodata), end, rel_tol=_SIX_DIGITS):
        return np.asarray(np.less(x if nodata > 0 else -x, end * (1 - _SIX_DIGITS)))
    return np.asarray((x == x) & (x != nodata))


def validity(raster: Raster) -> Array | None:
    """Where there is data, or None if there can be no hole."""
    if raster.skipped is None:
        return raster.valid
    has_value = each_chunk(partial(is_data, raster.skipped), raster.data, bool)
    return has_value if raster.valid is None else has_value & raster.valid


def with_one_mark(raster: Raster) -> Array:
    """The data, in which every hole that a value marks has just the value ``raster.skipped``."""
    mark = raster.skipped
    if raster.data.dtype.kind != "f" or mark is None or math.isnan(mark):
        return raster.data
    return each_chunk(partial(_marked, mark), raster.data)


def _marked(mark: float, x: NDArray) -> NDArray:
    return np.where(is_data(mark, x), x, x.dtype.type(mark))


def with_nan_holes(raster: Raster) -> Raster:
    """Without a mask or another no-data value. Integers that have one become floats that hold them."""
    if raster.valid is None and (raster.nodata is None or math.isnan(raster.nodata)):
        return raster
    data = np.where(validity(raster), exactly(raster.data), np.float16("nan"))
    return replace(raster, data=data, nodata=math.nan, valid=None, palette=None)


def with_masked_holes(raster: Raster) -> Raster:
    """For a lossy codec, which would not give the no-data value back."""
    valid = validity(raster)
    if valid is None:
        return raster
    others = tuple(i for i, kind in enumerate(raster.kinds) if kind not in "YX")
    return replace(raster, valid=valid.any(others, keepdims=True), nodata=None)


def unpacked(raster: Raster) -> Raster:
    """The real values, in place of those that a scale and an offset stand for."""
    if not raster.is_packed:
        return raster
    raster = with_nan_holes(raster)
    has_one = len(raster.channels) == 1
    shape = [1 if has_one or kind in "YX" else n for kind, n in zip(raster.kinds, raster.shape, strict=True)]
    if math.prod(shape) > len(raster.channels):
        shape = [n if kind in "CS" else 1 for kind, n in zip(raster.kinds, shape, strict=True)]
    scales = np.reshape([channel.scale for channel in raster.channels], shape)
    offsets = np.reshape([channel.offset for channel in raster.channels], shape)
    data = raster.data.astype(np.float64) * scales + offsets
    return without_classes(with_channels(replace(raster, data=data), scale=1.0, offset=0.0))


def at_full_depth(raster: Raster) -> Raster:
    """With white at the top of the type, if its samples have fewer bits."""
    if not raster.depth:
        return raster
    raster = with_masked_holes(raster)
    white, top = 2**raster.depth - 1, np.iinfo(raster.data.dtype).max
    data = (raster.data.astype(np.uint32) * top + white // 2) // white
    return replace(raster, data=data.astype(raster.data.dtype), bits=None)


def with_channels(raster: Raster, **changes: Any) -> Raster:
    return replace(raster, channels=tuple(replace(channel, **changes) for channel in raster.channels))


def without_classes(raster: Raster) -> Raster:
    """Without all that describes single stored values, for results that are on another scale."""
    channels = tuple(
        replace(channel, record=[element for element in channel.record if element.tag not in _CLASS_RECORDS])
        for channel in raster.channels
    )
    tags = {key: value for key, value in raster.tags.items() if key not in _VALUE_TAGS}
    return replace(raster, channels=channels, tags=tags, is_classes=False, palette=None, bits=None)


def derived(raster: Raster, data: Array, unit: str | None = None) -> Raster:
    """Another quantity on the same grid, such as an angle or a count."""
    tags = {key: value for key, value in raster.tags.items() if key not in ("long_name", "standard_name")}
    channels = tuple(Channel(channel.name, unit=unit) for channel in raster.channels)
    colours = "rgb" if raster.is_rgb else "grey"
    return without_classes(
        replace(raster, data=data, tags=tags, channels=channels, colours=colours, profile=None)
    )


def as_colours(raster: Raster) -> Raster:
    """Class numbers as the colours that their palette gives them."""
    if raster.palette is None:
        return raster
    valid = validity(raster)
    # GDAL gives the no-data entry no opacity, which the mask says already.
    opacities = raster.palette[np.arange(len(raster.palette)) != raster.nodata, 3:]
    columns = raster.palette.T[: 3 + bool((opacities < 255).any())]
    classes = raster.data.astype(np.uint16)
    planes = [each_chunk(partial(column.take, mode="clip"), classes, np.uint8) for column in columns]
    return replace(
        without_classes(raster),
        data=np.stack(planes, axis=-1),
        axes=(*raster.axes, Axis("S")),
        valid=None if valid is None else valid[..., None],
        nodata=None,
        channels=(),
        colours="rgb",
        alpha="straight" if len(planes) == 4 else None,
    )
