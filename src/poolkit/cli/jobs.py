"""What the commands from files to files share: their options, the input as those describe it, and the run."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import wraps
from inspect import signature
from pathlib import Path
from typing import Annotated, Any, TypeAlias

import numpy as np
from typer import Argument, Option

from poolkit.cli import options
from poolkit.cli.arrays import Array, is_lazy
from poolkit.cli.files import reading, values, writing
from poolkit.cli.files.raster import Compression, Raster
from poolkit.core import checks
from poolkit.core.errors import BadValueError
from poolkit.ops.pooling.blocks import as_nodata

#: From a raster and its operator to what each output holds of it.
Work: TypeAlias = Callable[[Raster, str], writing.Outputs]

_COMPRESSIONS = ("none", "deflate", "lzw", "zstd", "jpeg", "blosc")
_SAMPLE_REACH = 128
#: Labels lie in patches. Of measurements, fewer than this share equal the cell beside them.
_PATCHY = 0.25


@dataclass(frozen=True)
class Job:
    source: Annotated[Path, Argument(metavar="IN", help="A map, TIFF, picture, NetCDF, Zarr or .npy file.")]
    image: Annotated[str | None, Option(help="Which image or variable: its name, or number from 0.")] = None
    nodata: Annotated[str | None, Option(help="A value to skip, nan or none, in place of the file's.")] = None
    compression: Annotated[str | None, Option(help=f"{', '.join(_COMPRESSIONS)}; else the input's.")] = None
    layout: Annotated[str | None, Option(help="The input's axes, such as HWC, CHW or TZYX.")] = None
    device: options.Device = "cpu"
    scheduler: Annotated[str | None, Option(help="The address of a Dask cluster that sees the files.")] = None
    force: options.Force = False

    def read(self, targets: Sequence[Path], *other_inputs: Path, is_pyramid: bool = False) -> Raster:
        """The outputs are checked first, and again once it is known which files the input is made of."""
        codec = self.compression and checks.choice("--compression", self.compression, _COMPRESSIONS)
        writing.check_targets(targets, [self.source, *other_inputs], self.force, codec, is_pyramid)
        raster = reading.read(self.source, self.layout, self.image)
        writing.check_targets(targets, raster.files, self.force, codec, is_pyramid)
        nodata = None if raster.dialect == "ngff" else self.nodata  # It is not meant for an image's labels.
        attached = {name: self._as_asked(own, nodata) for name, own in raster.attached.items()}
        return replace(self._as_asked(raster, self.nodata), attached=attached)

    def _as_asked(self, raster: Raster, nodata: str | None) -> Raster:
        dtype = raster.data.dtype
        if self.scheduler and not is_lazy(raster.data):
            import dask.array as da

            raster = replace(raster, data=da.from_array(raster.data))
        if self.compression:
            predicts = raster.compression == (self.compression, True, False)
            raster = replace(raster, compression=Compression(self.compression, predicts, is_chosen=True))
        if nodata is not None:
            return replace(raster, nodata=as_nodata(_number(nodata), dtype), is_nodata_chosen=True)
        try:
            return replace(raster, nodata=as_nodata(raster.nodata, dtype))
        except BadValueError:  # No cell can hold the file's value.
            return replace(raster, nodata=None)

    def run(self, raster: Raster, op: str | None, work: Work, default: str = "", pools: bool = True) -> None:
        """Without ``op``, classes take the mode. So do labels, which stay unless the work ``pools``."""
        is_labelled = raster.dialect == "ngff"
        images = {"": _ready(raster, op, default)}
        for name, own in raster.attached.items():
            images[name] = _ready(own, "mode" if is_labelled else op, default)

        def outputs(change: Callable[[Array], Array]) -> writing.Outputs:
            found: dict[Path, list[Raster]] = {}
            for name, (own, op) in images.items():
                own = replace(own, data=change(own.data))
                stays = name and is_labelled and not pools
                for path, levels in (dict.fromkeys(found, (own,)) if stays else work(own, op)).items():
                    firsts = found.setdefault(path, [replace(level, attached={}) for level in levels])
                    for first, level in zip(firsts, levels, strict=True) if name else ():
                        first.attached[name] = level
            writing.require_room(found)
            return found

        if is_lazy(raster.data):  # A huge job's graph takes long to build, and that of one chunk does not.
            outputs(_one_chunk)
        writing.write(outputs(lambda x: x), self.scheduler)


def _one_chunk(x: Any) -> Any:
    import dask.array as da

    return da.empty(x.shape, dtype=x.dtype, chunks=-1).map_blocks(np.asarray, meta=getattr(x, "_meta", x))


def command(function: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the options of `Job`, which it gets as its first argument."""
    source, *shared = signature(Job).parameters.values()
    _, *own = signature(function).parameters.values()

    @wraps(function)
    def run(**given: Any) -> None:
        job = Job(**{parameter.name: given.pop(parameter.name) for parameter in (source, *shared)})
        with warnings.catch_warnings(action="ignore"):  # The libraries frown on much that they can read.
            function(job, **given)

    run.__signature__ = signature(function).replace(parameters=[source, *own, *shared])  # type: ignore[attr-defined]
    run.__annotations__ = Job.__annotations__ | function.__annotations__
    return run


def _number(text: str) -> float | None:
    try:
        return values.number(text)
    except ValueError:
        raise BadValueError(f"--nodata {text!r} must be a number, nan or none") from None


def _ready(raster: Raster, op: str | None, default: str) -> tuple[Raster, str]:
    if op is None and default == "mean" and not raster.is_classes and _may_be_labels(raster):
        raise BadValueError(
            f"{raster.name or 'the input'} holds {raster.data.dtype}, which is seldom a measurement; "
            "pass --op mode if its values are labels, or else another --op, such as mean"
        )
    op = op or ("mode" if raster.is_classes else default)
    return values.prepared(raster, op), op


def _may_be_labels(raster: Raster) -> bool:
    dtype = raster.data.dtype
    if dtype.kind not in "iu" or dtype.itemsize < 4 or raster.is_packed or "units" in raster.meanings():
        return False
    if dtype != np.int32:
        return True
    # Detectors and elevation models use this type too, so a part from the middle decides.
    reaches = [_SAMPLE_REACH * (kind in "YX") for kind in raster.kinds]
    middle = [slice(max(n // 2 - r, 0), n // 2 + r + 1) for n, r in zip(raster.shape, reaches, strict=True)]
    sample = np.asarray(raster.data[tuple(middle)]).ravel()
    sample = sample[sample != raster.nodata]
    return bool((sample[1:] == sample[:-1]).sum() >= _PATCHY * len(sample))


def pooled_axes(raster: Raster, option: str, sizes: Sequence[int]) -> tuple[Raster, dict[int, int]]:
    """The size for each axis that is pooled. An unknown axis before the height may be the depth."""
    sizes, kinds = spatial(raster, sizes), raster.kinds
    if len(sizes) > 3:
        raise BadValueError(f"--{option} has {len(sizes)} numbers; it takes height and width, or depth first")
    if len(sizes) == 3 and "Z" not in kinds:
        if "QY" not in kinds:
            raise BadValueError(
                f"--{option} has a depth, and the input's axes {kinds} have no Z; --layout can name one"
            )
        raster = raster.with_kinds(kinds.replace("QY", "ZY"))
    axes = [*map(raster.kinds.index, "ZYX" if len(sizes) == 3 else "YX")]
    return raster, dict(zip(axes, checks.per_axis(f"--{option}", sizes, 1, len(axes)), strict=True))


def spatial(raster: Raster, sizes: Sequence[int]) -> Sequence[int]:
    """Without the leading ones that stand for time, channels, or a depth that the raster lacks."""
    while len(sizes) > 2 + ("Z" in raster.kinds) and sizes[0] == 1:
        sizes = sizes[1:]
    return sizes


def block_of(raster: Raster, kernel: Sequence[int]) -> tuple[Raster, list[int]]:
    """An entry for each axis."""
    raster, sizes = pooled_axes(raster, "kernel", kernel)
    return raster, [sizes.get(axis, 1) for axis in range(len(raster.axes))]
