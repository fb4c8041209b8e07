"""What the commands from files to files share: the input as the options describe it, and running a job."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeAlias

import numpy as np

from poolkit.cli import options
from poolkit.cli.arrays import Array, is_lazy
from poolkit.cli.files import formats, reading, values, writing
from poolkit.cli.files.raster import Compression, Raster
from poolkit.cli.notes import note
from poolkit.core import checks
from poolkit.core.errors import BadValueError
from poolkit.ops.pooling.blocks import as_nodata

#: From a raster and its operator to what each output holds of it.
Job: TypeAlias = Callable[[Raster, str], writing.Outputs]

_CODECS = {"tiff.writing": "none deflate lzw zstd jpeg", "netcdf": "none deflate"}
_CODECS |= dict.fromkeys(("zarr_store", "ome_zarr"), "none deflate zstd blosc")
#: These give values on the input's own scale, so the input's scale and offset hold for them.
_ON_SCALE = ("mean", "max", "min", "mode", "median", "align")
_SAMPLE_SIDE = 256
#: Labels lie in patches. Of measurements, fewer than this share equal the cell beside them.
_PATCHY = 0.25


@dataclass(frozen=True)
class Files:
    """A command's input and outputs, and the options that all commands have for them."""

    source: Path
    targets: Sequence[Path]
    image: str | None
    layout: str | None
    nodata: str | None
    compression: str | None
    force: bool
    scheduler: str | None = None

    def read(self, *other_inputs: Path, is_pyramid: bool = False) -> Raster:
        """The outputs are checked first, and again once it is known which files the input is made of."""
        self._check([self.source, *other_inputs], is_pyramid)
        raster = reading.read(self.source, self.layout, self.image)
        if raster.files:
            self._check(raster.files, is_pyramid)
        attached = {
            name: self._as_asked(own, None if raster.dialect == "ngff" else self.nodata)
            for name, own in raster.attached.items()
        }
        return replace(self._as_asked(raster, self.nodata), attached=attached)

    def _check(self, inputs: Sequence[Path], is_pyramid: bool) -> None:
        for number, target in enumerate(self.targets):
            writing.check_target(target, self.force, [*inputs, *self.targets[:number]], is_pyramid)
            known = _CODECS.get(formats.format_of(target), "none").split()
            name = self.compression and checks.choice("--compression", self.compression, options.COMPRESSIONS)
            if name and name not in known:
                raise BadValueError(
                    f"--compression {name} does not go with {target}, which takes {', '.join(known)}"
                )

    def _as_asked(self, raster: Raster, nodata: str | None) -> Raster:
        if self.scheduler and not is_lazy(raster.data):
            import dask.array as da

            raster = _with_arrays(raster, da.from_array)
        if self.compression:
            predicts = raster.compression == (self.compression, True, False)
            raster = replace(raster, compression=Compression(self.compression, predicts, is_chosen=True))
        if nodata is not None:
            return replace(
                raster, nodata=as_nodata(_number(nodata), raster.data.dtype), is_nodata_chosen=True
            )
        try:
            return replace(raster, nodata=as_nodata(raster.nodata, raster.data.dtype))
        except BadValueError:  # No cell can hold the file's value.
            return replace(raster, nodata=None)

    def run(self, raster: Raster, op: str | None, job: Job, default: str = "") -> None:
        """Without ``op``, classes take the mode and all else the default. Labels always take the mode."""
        images = {"": _ready(raster, op, default)}
        takes_labels = all(formats.format_of(own, "zarr" in own.suffix) == "ome_zarr" for own in self.targets)
        for name, own in raster.attached.items():
            if raster.dialect != "ngff":
                images[name] = _ready(own, op, default)
            elif takes_labels and op != "gradient":
                images[name] = _ready(own, "mode", default)
        # The graph of a huge job takes long to build, and that of one chunk does not.
        if any(is_lazy(own.data) for own, _ in images.values()):
            import dask.array as da

            def whole(x: Array) -> Array:
                return da.empty(x.shape, dtype=x.dtype, chunks=-1)

            writing.require_room(
                _joined(job, {k: (_with_arrays(r, whole), o) for k, (r, o) in images.items()})
            )
        outputs = _joined(job, images)
        writing.require_room(outputs)
        writing.write(outputs, self.scheduler)


def _number(text: str) -> float | None:
    for parse in (int, float):
        with suppress(ValueError):
            return parse(text)
    if text.lower() != "none":
        raise BadValueError(f"--nodata {text!r} must be a number, nan or none")
    return None


def _with_arrays(raster: Raster, change: Callable[[Array], Array]) -> Raster:
    return replace(
        raster, data=change(raster.data), valid=None if raster.valid is None else change(raster.valid)
    )


def _joined(job: Job, images: dict[str, tuple[Raster, str]]) -> writing.Outputs:
    """The results of the first image, with those of the others attached."""
    results = {name: job(*image) for name, image in images.items()}
    first = results.pop("")
    outputs = {}
    for path, levels in first.items():
        lost = ("labels",) * (len(results) < len(images[""][0].attached))
        outputs[path] = [
            replace(
                level, attached={k: own[path][i] for k, own in results.items()}, dropped=level.dropped + lost
            )
            for i, level in enumerate(levels)
        ]
    return outputs


def _ready(raster: Raster, op: str | None, default: str) -> tuple[Raster, str]:
    if op is None and not raster.is_classes and _may_be_labels(raster):
        raise BadValueError(
            f"{raster.name or 'the input'} holds {raster.data.dtype}, which is seldom a measurement; "
            "pass --op mode if its values are labels, or else another --op, such as mean"
        )
    op = op or ("mode" if raster.is_classes else default)
    return prepared(raster, op), op


def _may_be_labels(raster: Raster) -> bool:
    dtype = raster.data.dtype
    if dtype.kind not in "iu" or dtype.itemsize < 4 or raster.is_packed or "units" in raster.meanings():
        return False
    if dtype != np.int32:
        return True
    # Detectors and elevation models use this type too, so a part from the middle decides.
    reaches = [_SAMPLE_SIDE // 2 * (kind in "YX") for kind in raster.kinds]
    middle = [slice(max(n // 2 - r, 0), n // 2 + r + 1) for n, r in zip(raster.shape, reaches, strict=True)]
    sample = np.asarray(raster.data[tuple(middle)]).ravel()
    sample = sample[sample != raster.nodata]
    return bool((sample[1:] == sample[:-1]).sum() >= _PATCHY * len(sample))


def prepared(raster: Raster, op: str) -> Raster:
    """With values on which ``op`` means what it says. Only a mode keeps the class numbers of a palette."""
    if op == "mode":
        return replace(raster, is_classes=True)
    if raster.is_classes and raster.palette is not None:
        note("the palette's colours are used; --op mode would keep the class numbers and the palette")
        raster = values.as_colours(raster)
    elif op not in ("max", "min") and (raster.is_classes or op not in _ON_SCALE):
        raster = values.without_classes(raster)
    if op in ("gradient", "slope"):  # An offset cancels in a difference.
        raster = values.with_channels(raster, offset=0.0)
    has_offset = any(channel.offset for channel in raster.channels)
    is_reversed = any(channel.scale < 0 for channel in raster.channels)
    return values.unpacked(raster) if is_reversed or (has_offset and op not in _ON_SCALE) else raster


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
