"""An image or volume, with what its numbers mean and the record that its file keeps of it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from poolkit.cli.arrays import Array, along, is_masked
from poolkit.cli.files.axes import UNCHANGED, Axis, Sampling
from poolkit.core.dtypes import NDArray


@dataclass(frozen=True)
class Channel:
    name: str | None = None
    scale: float = 1.0
    offset: float = 0.0
    unit: str | None = None
    colour: str | None = None
    """RRGGBB, in which a microscope's viewer draws it."""
    role: str | None = None
    """GDAL's word for it, such as Red or NIR."""
    tags: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """By GDAL's domain."""
    classes: Sequence[Any] = ()
    """GDAL's XML elements for the names and the table of its classes."""


class Place(NamedTuple):
    """Where a raster lies on the map."""

    crs: str | None
    """As WKT."""
    transform: tuple[float, ...] | None
    """(a, b, c, d, e, f): a cell's corner is at ``a * column + b * row + c, d * column + e * row + f``."""

    def resampled(self, rows: Sampling, columns: Sampling) -> "Place":
        transform = self.transform and tuple(
            value
            for a, b, c in (self.transform[:3], self.transform[3:])
            for value in (a * columns.step, b * rows.step, c + a * columns.shift + b * rows.shift)
        )
        return Place(self.crs, transform)

    def gdal_text(self, separator: str) -> str | None:
        """The transform in GDAL's order."""
        return separator.join(str(self.transform[i]) for i in (2, 0, 1, 5, 3, 4)) if self.transform else None


class Compression(NamedTuple):
    name: str
    predicts: bool = False
    is_chosen: bool = False
    """By the user, and not by the input."""


@dataclass(frozen=True)
class Raster:
    """The fields hold what bears on the arithmetic, or can cross from one format to another.

    All else stays in ``record``, in its library's own model. The writer of the same dialect copies that
    record, and changes the sizes in it by each axis's ``sampling``.
    """

    data: Array
    axes: tuple[Axis, ...]
    name: str | None = None
    is_guessed: bool = False
    """The file does not say what its axes are."""
    nodata: float | None = None
    is_nodata_chosen: bool = False
    """By the user, who can therefore read it in a file that has no place for it."""
    background: float = 0
    """What Zarr gives for a chunk that was never written, if that is not the no-data value."""
    place: Place | None = None
    channels: tuple[Channel, ...] = ()
    colours: str | None = None
    """One of "grey", "rgb" and "white is zero", if the file says."""
    alpha: str | None = None
    """The last sample is opacity, and the others are "straight" or "premultiplied"."""
    bits: int | None = None
    """The depth of a sample, if it is less than its type's."""
    is_classes: bool = False
    """The values name classes, and measure nothing."""
    palette: NDArray | None = None
    """Rows of RGBA: the colours of classes, or else a ramp that only displays intensities."""
    profile: bytes | None = None
    """ICC."""
    tags: Mapping[str, Any] = field(default_factory=dict)
    compression: Compression | None = None
    dialect: str | None = None
    """Whose record it has: "gdal", "ome", "imagej", "ngff", "cf", or "array" for a bare Zarr array."""
    record: Any = None
    recorded: tuple[str, ...] = ()
    """Names for what only the record holds, and an output of another dialect loses."""
    dropped: tuple[str, ...] = ()
    """Names for what its file had, and no output will."""
    attached: dict[str, "Raster"] = field(default_factory=dict)
    """What is pooled along with it: an OME-Zarr's labels, or a data set's other variables."""
    files: tuple[Path, ...] = ()
    """The other files that it is read from."""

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

    @property
    def is_packed(self) -> bool:
        return any((channel.scale, channel.offset) != (1, 0) for channel in self.channels)

    @property
    def depth(self) -> int | None:
        """``bits``, unless a sum or a float has outgrown them."""
        return self.bits if self.data.dtype.name in ("uint8", "uint16") else None

    @property
    def skipped(self) -> float | None:
        """The value that marks a hole. As in GDAL, a mask overrules the file's. NaN is always a hole."""
        if self.nodata is not None and (not is_masked(self.data) or self.is_nodata_chosen):
            return self.nodata
        return math.nan if self.data.dtype.kind == "f" else None

    @property
    def has_holes(self) -> bool:
        """By what the file says."""
        return self.nodata is not None or is_masked(self.data)

    @property
    def has_translucent_palette(self) -> bool:
        """Apart from the colour of its holes."""
        colours = () if self.palette is None else self.palette
        return any(rgba[3] < 255 for number, rgba in enumerate(colours) if number != self.nodata)

    def channel(self, number: int) -> Channel:
        """A lone one stands for all."""
        return self.channels[number % len(self.channels)] if self.channels else Channel()

    def size(self, kind: str) -> int:
        return self.shape[self.kinds.index(kind)] if kind in self.kinds else 1

    def axis(self, kind: str) -> Axis:
        return self.axes[self.kinds.index(kind)] if kind in self.kinds else Axis(kind)

    def meanings(self) -> list[str]:
        """What an output must keep, or own up to."""
        present = {
            "georeferencing": self.place,
            "axis names": any(axis.name and axis.kind in "TZQ" for axis in self.axes),
            "pixel sizes": any(axis.unit is not None for axis in self.axes),
            "origin": any(abs(axis.start) > abs(axis.step) for axis in self.axes),
            "channel names": any(channel.name for channel in self.channels),
            "channel colours": any(channel.colour for channel in self.channels),
            "units": any(channel.unit for channel in self.channels),
            "palette": self.palette is not None,
            "transparency of the palette": self.has_translucent_palette,
            "band tags": any(channel.tags for channel in self.channels),
            "class names": any(channel.classes for channel in self.channels),
            "bit depth": self.depth,
            "mark that white is zero": self.colours == "white is zero",
            "mark of alpha": self.alpha,
            "colour profile": self.profile,
            "tags": {*self.tags} - {"AREA_OR_POINT", "TIFFTAG_SOFTWARE"},
            "labels": self.attached and self.dialect == "ngff",
        }
        return [*(name for name, found in present.items() if found), *self.recorded]

    def with_kinds(self, kinds: str) -> "Raster":
        axes = tuple(replace(axis, kind=kind) for axis, kind in zip(self.axes, kinds, strict=True))
        return replace(self, axes=axes)

    def ordered(self, kinds: str) -> "Raster":
        """With its axes in that order. Any that are not named come first."""
        order = sorted(range(len(self.axes)), key=lambda i: kinds.find(self.kinds[i]))
        if order == sorted(order):
            return self
        return replace(self, data=self.data.transpose(order), axes=tuple(self.axes[i] for i in order))

    def turned(self, orientation: int) -> "Raster":
        """Upright, by EXIF's or TIFF's number."""
        raster, rows = self, self.kinds.index("Y")
        if orientation in (5, 6, 7, 8):
            raster = self.with_kinds(self.kinds.replace("YX", "XY")).ordered(self.kinds[rows:])
        for axis, orientations in ((rows, (3, 4, 7, 8)), (rows + 1, (2, 3, 6, 7))):
            if orientation in orientations:
                raster = replace(raster, data=along(raster.data, axis, slice(None, None, -1)))
        return raster

    def resampled(self, by: Mapping[int, Sampling]) -> "Raster":
        """With the geometry that it has once those axes are pooled."""
        axes = tuple(axis.resampled(by.get(i, UNCHANGED)) for i, axis in enumerate(self.axes))
        rows, columns = (by.get(self.kinds.index(kind), UNCHANGED) for kind in "YX")
        return replace(self, axes=axes, place=self.place and self.place.resampled(rows, columns))

    def without_alpha(self) -> "Raster":
        if not self.alpha:
            return self
        data = along(self.data, self.kinds.index("S"), slice(-1))
        return replace(self, data=data, alpha=None, channels=self.channels[:-1])
