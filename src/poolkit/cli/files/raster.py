"""An image or volume with all that its file says of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from poolkit.cli.arrays import Array, along, each_chunk
from poolkit.cli.files.axes import Axis, Sampling
from poolkit.cli.files.place import Place
from poolkit.core.dtypes import NDArray


@dataclass(frozen=True)
class Channel:
    name: str | None = None
    scale: float = 1.0
    offset: float = 0.0
    unit: str | None = None
    colour: str | None = None
    """RRGGBB, in which a microscope's viewer draws it."""
    window: Mapping[str, float] | None = None
    """The range of values that the viewer shows."""
    role: str | None = None
    """GDAL's word for a band, such as "red"."""
    tags: Mapping[str, str] = field(default_factory=dict)


class Compression(NamedTuple):
    name: str
    predicts: bool = False
    is_chosen: bool = False
    """By the user, and not by the input."""


@dataclass(frozen=True)
class Raster:
    data: Array
    axes: tuple[Axis, ...]
    is_guessed: bool = False
    """The file does not say what its axes are."""
    nodata: float | None = None
    valid: Array | None = None
    """A mask of the cells that have data, with one entry for all the samples of a pixel."""
    place: Place | None = None
    channels: tuple[Channel, ...] = ()
    colours: str | None = None
    """One of "grey", "rgb" and "white is zero", if the file says."""
    alpha: str | None = None
    """The last sample is opacity, and the others are "straight" or "premultiplied"."""
    palette: NDArray | None = None
    """Rows of RGB or RGBA."""
    profile: bytes | None = None
    """ICC."""
    labels: Mapping[str, Any] | None = None
    """OME-Zarr's description of an image of labels."""
    tags: Mapping[str, Any] = field(default_factory=dict)
    compression: Compression | None = None
    dialect: str | None = None
    """The kind of file it comes from, where that bears on the output: "ome", "imagej" or "zarr"."""
    dropped: tuple[str, ...] = ()
    """What its file had, and no output will."""

    @property
    def kinds(self) -> str:
        return "".join(axis.kind for axis in self.axes)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.data.shape)

    @property
    def is_rgb(self) -> bool:
        """Three values a pixel pass for colours, unless the file says otherwise."""
        return self.colours == "rgb" if self.colours else self.kinds.endswith("S") and self.shape[-1] == 3

    def size(self, kind: str) -> int:
        return self.shape[self.kinds.index(kind)] if kind in self.kinds else 1

    def meanings(self) -> list[str]:
        """What an output must keep, or own up to."""
        present = {
            "georeferencing": self.place,
            "no-data value": self.nodata is not None,
            "mask": self.valid is not None,
            "axis names": any(axis.name and axis.kind in "TZQ" for axis in self.axes),
            "pixel sizes": any(axis.unit is not None for axis in self.axes),
            "origin": any(abs(axis.start) > abs(axis.step) for axis in self.axes),
            "channel names": any(channel.name for channel in self.channels),
            "channel colours": any(channel.colour for channel in self.channels),
            "scales and offsets": any((c.scale, c.offset) != (1, 0) or c.unit for c in self.channels),
            "palette": self.palette is not None,
            "mark that white is zero": self.colours == "white is zero",
            "mark of alpha": self.alpha,
            "label descriptions": self.labels,
            "colour profile": self.profile,
            "tags": {*self.tags} - {"AREA_OR_POINT"} or any(channel.tags for channel in self.channels),
        }
        return [name for name, found in present.items() if found]

    def with_kinds(self, kinds: str) -> "Raster":
        axes = tuple(replace(axis, kind=kind) for axis, kind in zip(self.axes, kinds, strict=True))
        return replace(self, axes=axes)

    def transposed(self, order: Sequence[int]) -> "Raster":
        if [*order] == sorted(order):
            return self
        valid = None if self.valid is None else self.valid.transpose(order)
        return replace(
            self, data=self.data.transpose(order), valid=valid, axes=tuple(self.axes[i] for i in order)
        )

    def ordered(self, kinds: str) -> "Raster":
        """With its axes in that order. Any that are not named come first."""
        return self.transposed(sorted(range(len(self.axes)), key=lambda i: kinds.find(self.kinds[i])))

    def resampled(self, by: Mapping[int, Sampling]) -> "Raster":
        """With the geometry that it has once those axes are pooled."""
        axes = tuple(axis.resampled(by.get(i, Sampling())) for i, axis in enumerate(self.axes))
        rows, columns = (by.get(self.kinds.index(kind), Sampling()) for kind in "YX")
        return replace(self, axes=axes, place=self.place and self.place.resampled(rows, columns))

    def validity(self) -> Array | None:
        """Where neither the mask nor the no-data value says that there is no data."""
        if self.nodata is None:
            return self.valid
        has_value = ~np.isnan(self.data) if self.nodata != self.nodata else self.data != self.nodata
        return has_value if self.valid is None else has_value & self.valid

    def without_alpha(self) -> "Raster":
        if not self.alpha:
            return self
        data = along(self.data, self.kinds.index("S"), slice(-1))
        return replace(self, data=data, alpha=None, channels=self.channels[:-1])

    def without_palette(self) -> "Raster":
        """Class numbers as the colours that they stand for."""
        if self.palette is None:
            return self
        classes, valid = self.data.astype(np.uint16), self.validity()
        planes = [each_chunk(column.take, classes, np.uint8) for column in self.palette.T]
        return replace(
            self,
            data=np.stack(planes, axis=-1),
            axes=(*self.axes, Axis("S")),
            valid=None if valid is None else valid[..., None],
            nodata=None,
            channels=(),
            colours="rgb",
            alpha="straight" if len(planes) == 4 else None,
            palette=None,
        )
