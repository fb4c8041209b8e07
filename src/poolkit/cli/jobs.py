"""What the commands from files to files share: the input as the options describe it, and running a job."""

import math
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from poolkit.cli import options
from poolkit.cli.arrays import is_lazy
from poolkit.cli.files import formats, reading, writing
from poolkit.cli.files.raster import Compression, Raster
from poolkit.cli.notes import note
from poolkit.core import checks
from poolkit.core.errors import BadValueError
from poolkit.ops.pooling.blocks import as_nodata

_CODECS = {"tiff": "none deflate lzw zstd jpeg", "zarr_array": "none deflate zstd blosc"}
_CODECS["ome_zarr"] = _CODECS["zarr_array"]
#: A float type's lowest value is often written with six digits, and stored with a few more.
_SIX_DIGITS = 1e-5


def read(
    source: Path, op: str | None, layout: str | None, nodata: str | None, scheduler: str | None = None
) -> Raster:
    """Ready for ``op``. Only a mode keeps class numbers, as does a command that has yet to choose."""
    raster = reading.read(source, layout)
    if scheduler and not is_lazy(raster.data):
        import dask.array as da

        valid = None if raster.valid is None else da.from_array(raster.valid)
        raster = replace(raster, data=da.from_array(raster.data), valid=valid)
    try:
        raster = _skipping(raster, raster.nodata if nodata is None else None)
    except BadValueError:  # No cell can hold the file's value.
        raster = replace(raster, nodata=None)
    if raster.palette is not None and op not in ("mode", None):
        note("the palette's colours are used; --op mode would keep the class numbers and the palette")
        raster = raster.without_palette()
    raster = raster if nodata is None else _skipping(raster, _number(nodata))
    return _added_up(raster, op) if op in ("sum", "l2", "lp", "gradient") else raster


def _number(text: str) -> float | None:
    for parse in (int, float):
        with suppress(ValueError):
            return parse(text)
    if text.lower() != "none":
        raise BadValueError(f"--nodata {text!r} must be a number, nan or none")
    return None


def _skipping(raster: Raster, value: float | None) -> Raster:
    data, dtype = raster.data, raster.data.dtype
    if value is not None and dtype.kind == "f" and dtype.itemsize >= 4:
        end = math.copysign(float(np.finfo(dtype).max), value)
        if value != end and math.isclose(value, end, rel_tol=_SIX_DIGITS):
            is_hole = (abs(data / dtype.type(end) - 1) < _SIX_DIGITS) & np.isfinite(data)
            data, value = np.where(is_hole, dtype.type(end), data), end
    return replace(raster, data=data, nodata=as_nodata(value, dtype))


def compressed(raster: Raster, name: str | None, *targets: Path) -> Raster:
    """With the compression that the user has chosen, which each of the targets must take."""
    if name is None:
        return raster
    checks.choice("--compression", name, options.COMPRESSIONS)
    for target in targets:
        if name not in (known := _CODECS.get(formats.format_of(target), "none").split()):
            raise BadValueError(
                f"--compression {name} does not go with {target}, which takes {', '.join(known)}"
            )
    is_same = raster.compression is not None and raster.compression.name == name
    predicts = is_same and raster.compression is not None and raster.compression.predicts
    return replace(raster, compression=Compression(name, predicts, is_chosen=True))


def _added_up(raster: Raster, op: str) -> Raster:
    """A sum, a norm or a gradient of offset values has no one offset."""
    if any(channel.offset for channel in raster.channels):
        channels = tuple(replace(channel, offset=0.0) for channel in raster.channels)
        raster = replace(raster, channels=channels, dropped=(*raster.dropped, "offsets"))
    nodata = raster.nodata
    if op == "sum" and nodata is not None and nodata == nodata and (nodata or raster.data.dtype.kind in "if"):
        note(f"sums are exact, so one that comes to {nodata} reads as no data")
        warnings.filterwarnings("ignore", "some sums")  # The library's, which a cluster would not pass on.
    return raster


def pooled_axes(raster: Raster, option: str, sizes: Sequence[int]) -> tuple[Raster, tuple[int, ...]]:
    """The axes that two numbers are for, or three. An unknown axis before the height may be the depth."""
    if len(sizes) > 3:
        raise BadValueError(f"--{option} has {len(sizes)} numbers; it takes height and width, or depth first")
    kinds = raster.kinds
    if len(sizes) == 3 and "Z" not in kinds:
        at = kinds.index("Y") - 1
        if at < 0 or kinds[at] != "Q":
            raise BadValueError(
                f"--{option} has a depth, and the input's axes {kinds} have no Z; --layout can name one"
            )
        raster = raster.with_kinds(f"{kinds[:at]}Z{kinds[at + 1 :]}")
    return raster, tuple(map(raster.kinds.index, "ZYX" if len(sizes) == 3 else "YX"))


def spatial(raster: Raster, sizes: tuple[int, ...]) -> tuple[int, ...]:
    """Without the leading ones that stand for time, channels, or a depth that the raster lacks."""
    while len(sizes) > 2 + ("Z" in raster.kinds) and sizes[0] == 1:
        sizes = sizes[1:]
    return sizes


def block_of(raster: Raster, kernel: tuple[int, ...]) -> tuple[Raster, list[int]]:
    """An entry for each axis."""
    kernel = spatial(raster, kernel)
    raster, axes = pooled_axes(raster, "kernel", kernel)
    sizes = dict(zip(axes, checks.per_axis("--kernel", kernel, 1, len(axes)), strict=True))
    return raster, [sizes.get(axis, 1) for axis in range(len(raster.axes))]


def run(raster: Raster, job: Callable[[Raster], writing.Outputs], scheduler: str | None = None) -> None:
    if is_lazy(raster.data):  # The graph of a huge job takes long to build, and that of one chunk does not.
        import dask.array as da

        data, valid = (
            x if x is None else da.empty(x.shape, dtype=x.dtype, chunks=-1)
            for x in (raster.data, raster.valid)
        )
        writing.require_room(job(replace(raster, data=data, valid=valid)))
    outputs = job(raster)
    writing.require_room(outputs)
    writing.write(outputs, scheduler)
