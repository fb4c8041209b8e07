"""GeoTIFF, through rasterio."""

import io
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
import tifffile
from rasterio.control import GroundControlPoint
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.rpc import RPC
from rasterio.windows import Window

from poolkit.cli.arrays import Array, is_lazy
from poolkit.cli.files.parts import cells_of, lazy, loaded
from poolkit.cli.files.place import Place
from poolkit.cli.files.raster import Channel, Raster
from poolkit.core.dtypes import DType, NDArray

#: GeoTIFF's tags, GDAL's metadata, polynomials; and the date, artist and copyright.
_WRITTEN_TAGS = (33550, 33922, 34264, 34735, 34736, 34737, 42112, 50844, 306, 315, 33432)
_KEPT_TIFF_TAGS = ("TIFFTAG_DATETIME", "TIFFTAG_ARTIST", "TIFFTAG_COPYRIGHT")
_NODATA = 42113

warnings.filterwarnings("ignore", category=rasterio.errors.NotGeoreferencedWarning)


def _open(path: Path, **options: str) -> Any:
    """Only as a TIFF, since other formats that GDAL knows can point it to a network."""
    return rasterio.open(path, driver="GTiff", **options)


@dataclass(frozen=True)
class _Bands:
    """The pixels or the mask, in the file's axes. Each read opens the file, which bounds GDAL's cache."""

    path: Path
    shape: tuple[int, ...]
    dtype: DType
    kinds: str
    is_mask: bool = False

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, index: Any) -> NDArray:
        cells = cells_of(index, self.shape)
        result = np.empty([*map(len, cells)], np.uint8 if self.is_mask else self.dtype)
        own = dict(zip(self.kinds, cells, strict=True))
        window = Window(own["X"].start, own["Y"].start, len(own["X"]), len(own["Y"]))
        bands = [band + 1 for band in own.get("S", [0])]
        planes = np.moveaxis(result, [*map(self.kinds.index, "YX")], [-2, -1])
        planes = planes.reshape(len(bands), *planes.shape[-2:])
        try:
            with _open(self.path, GEOREF_SOURCES="NONE") as file:
                (file.read_masks if self.is_mask else file.read)(bands, out=planes, window=window)
        except rasterio.RasterioIOError as error:
            raise OSError(f"{self.path.name} cannot be read: {error.__cause__ or error}") from None
        return result != 0 if self.is_mask else result


def pixels(path: Path, shape: tuple[int, ...], dtype: DType, kinds: str, pieces: Sequence[int]) -> Array:
    return loaded(_Bands(path, shape, dtype, kinds), kinds, pieces)


def described(raster: Raster, path: Path, page: Any, is_single: bool) -> Raster:
    """With what GDAL finds in the file and beside it. Of a stack, GDAL sees the first page."""
    if (sidecar := path.with_name(f"{path.name}.msk")).exists():
        tifffile.TiffFile(sidecar).close()  # GDAL would open it as any format, so it must be a TIFF.
    with _open(path) as file:
        tags = {k: v for k, v in file.tags().items() if k in _KEPT_TIFF_TAGS or not k.startswith("TIFFTAG_")}
        raster = replace(raster, place=_place(file), nodata=_nodata(file, page), tags=tags)
        if not is_single:
            return raster
        if file.count == raster.size("S") and not raster.channels:
            raster = replace(raster, channels=tuple(_channel(file, band) for band in range(file.count)))
        if file.count == raster.size("S") > 1 and file.colorinterp[-1] == ColorInterp.alpha:
            raster = replace(raster, alpha=raster.alpha or "straight")
        if file.mask_flag_enums[0] == [MaskFlags.per_dataset]:
            raster = replace(raster, valid=_mask(raster, path))
        return raster


def _place(file: Any) -> Place | None:
    points, points_crs = file.gcps
    crs = file.crs or points_crs
    place = Place(
        crs.to_wkt(version="WKT2_2019") if crs else None,
        None if file.transform.is_identity and (points or not crs) else tuple(file.transform)[:6],
        tuple((p.row, p.col, p.x, p.y, p.z) for p in points),
        file.rpcs and file.rpcs.to_dict(),
    )
    return None if place == Place(None, None) else place


def _nodata(file: Any, page: Any) -> float | None:
    text = str(page.tags.valueof(_NODATA, "")).strip()
    is_wide = page.dtype.kind in "iu" and page.dtype.itemsize == 8  # Too wide for rasterio's float.
    return int(text) if is_wide and text.lstrip("-").isdigit() else file.nodata


def _channel(file: Any, band: int) -> Channel:
    return Channel(
        file.descriptions[band],
        file.scales[band],
        file.offsets[band],
        file.units[band],
        role=file.colorinterp[band].name,
        tags={key: value for key, value in file.tags(band + 1).items() if not key.startswith("STATISTICS_")},
    )


def _mask(raster: Raster, path: Path) -> Array:
    shape = tuple(size if kind in "YX" else 1 for kind, size in zip(raster.kinds, raster.shape, strict=True))
    source = _Bands(path, shape, np.dtype(bool), raster.kinds, is_mask=True)
    return lazy(source, raster.data.chunksize) if is_lazy(raster.data) else source[...]


def tags(raster: Raster) -> list[Any]:
    """The tags that GDAL gives a raster of one pixel with the same meaning, as tifffile takes them."""
    place, count = raster.place or Place(None, None), raster.size("S")
    dtype = {"bool": "uint8", "float16": "float32"}.get(raster.data.dtype.name, raster.data.dtype.name)
    options = {
        "crs": place.crs,
        "transform": place.transform and rasterio.Affine(*place.transform),
        "gcps": [GroundControlPoint(*point) for point in place.control_points],
        "rpcs": place.polynomials and RPC(**place.polynomials),
        "photometric": "RGB" if raster.is_rgb else "MINISBLACK",
    }
    with rasterio.MemoryFile() as memory:
        given = {key: value for key, value in options.items() if value}
        with memory.open("GTiff", 1, 1, count, dtype=dtype, endianness="LITTLE", **given) as file:
            file.update_tags(
                **{key: value for key, value in raster.tags.items() if key not in ("bidx", "ns")}
            )
            if len(raster.channels) == count:
                _describe_bands(file, raster.channels)
        with tifffile.TiffFile(io.BytesIO(memory.read())) as tiff:
            return [tag.astuple() for tag in tiff.pages[0].tags if tag.code in _WRITTEN_TAGS]


def _describe_bands(file: Any, channels: Sequence[Channel]) -> None:
    file.descriptions = [channel.name or "" for channel in channels]
    file.scales = [channel.scale for channel in channels]
    file.offsets = [channel.offset for channel in channels]
    file.units = [channel.unit or "" for channel in channels]
    if len(channels) > 1 and all(channel.role for channel in channels):
        file.colorinterp = [ColorInterp[channel.role] for channel in channels]
    for band, channel in enumerate(channels, start=1):
        file.update_tags(band, **channel.tags)
