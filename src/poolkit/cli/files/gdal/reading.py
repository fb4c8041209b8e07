"""Reading a map: its pixels and mask a part at a time, and all else that GDAL says of it at once."""

import base64
import math
import threading
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import numpy as np
import rasterio
import rasterio.shutil
from rasterio.enums import MaskFlags
from rasterio.windows import Window

from poolkit.cli.arrays import is_lazy
from poolkit.cli.files import axes, choosing, values
from poolkit.cli.files.gdal import opening
from poolkit.cli.files.parts import cells_of, lazy, loaded
from poolkit.cli.files.raster import Channel, Compression, Place, Raster
from poolkit.core.dtypes import DType, NDArray

_CACHE_BYTES = 32 << 20
#: These domains say how the input is stored, or have a field of their own.
_OWN_DOMAINS = (
    "IMAGE_STRUCTURE",
    "SUBDATASETS",
    "DERIVED_SUBDATASETS",
    "OVERVIEWS",
    "COLOR_PROFILE",
    "vrt_sources",
)
_BAND_RECORDS = ("ColorInterp", "CategoryNames", "GDALRasterAttributeTable")
_STALE_TAGS = ("TIFFTAG_XRESOLUTION", "TIFFTAG_YRESOLUTION", "TIFFTAG_RESOLUTIONUNIT", "NODATA_VALUES")
_BLACK_AND_WHITE = [[0, 0, 0, 255], [255, 255, 255, 255]]
_held = threading.local()


@dataclass(frozen=True)
class Bands:
    """The pixels or the mask, in any order of Y, X and S. Axes before those count the pages of a stack."""

    pages: Sequence[str]
    shape: tuple[int, ...]
    dtype: DType
    kinds: str
    is_mask: bool = False
    token: uuid.UUID = field(default_factory=uuid.uuid4)
    """Keeps a worker from taking a file of the same name for the one that it has open."""

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, index: Any) -> NDArray:
        cells = cells_of(index, self.shape)
        result = np.empty([*map(len, cells)], np.uint8 if self.is_mask else self.dtype)
        outer = self.ndim - len(self.kinds)
        own = dict(zip(self.kinds, cells[outer:], strict=True))
        window = Window(own["X"].start, own["Y"].start, len(own["X"]), len(own["Y"]))
        bands = [band + 1 for band in own.get("S", [0])]
        pages = np.reshape(self.pages, self.shape[:outer])
        try:
            with opening.settings():
                for at, page in zip(np.ndindex(result.shape[:outer]), product(*cells[:outer]), strict=True):
                    planes = np.moveaxis(result[at], [*map(self.kinds.index, "YX")], [-2, -1])
                    planes = planes.reshape(len(bands), *planes.shape[-2:])
                    self._read(self._dataset(str(pages[page])), bands, window, planes)
        except rasterio.RasterioIOError as error:
            raise OSError(f"{self.pages[0]} cannot be read: {error.__cause__ or error}") from None
        finally:
            if index is ...:
                vars(_held).clear()
        return result != 0 if self.is_mask else result

    def _read(self, dataset: Any, bands: list[int], window: Window, planes: NDArray) -> None:
        read = dataset.read_masks if self.is_mask else dataset.read
        if len({*dataset.dtypes}) == 1:
            read(bands, out=planes, window=window)
        else:
            planes[...] = [read(band, window=window) for band in bands]

    def _dataset(self, name: str) -> Any:
        """Each thread keeps its last one open, since a text or a PNG can only be read from its start."""
        if getattr(_held, "key", None) != (self.token, name):
            rasterio.env.set_gdal_config("GDAL_CACHEMAX", _CACHE_BYTES)
            _held.dataset = opening.opened(name)
            _held.key = self.token, name
        return _held.dataset


def read(path: Path, image: str | None, page: str | None = None) -> Raster:
    """``page`` is GDAL's name for a part of the file that the caller has chosen."""
    with opening.settings():
        files = opening.files_of(path)
        name = page or _chosen(path, image)
        with opening.opened(name) as dataset:
            raster = _described(_pixels(dataset), dataset)
            raster = replace(raster, files=(*files, *map(Path, dataset.files)))
            return _with_holes(raster, dataset)


def _chosen(path: Path, image: str | None) -> str:
    with opening.opened(str(path)) as dataset:
        parts = dataset.tags(ns="SUBDATASETS")
        if dataset.count:
            choosing.chosen([""], [dataset.shape], image)
            return str(path)
    names = [name for key, name in parts.items() if key.endswith("_NAME")]
    titles = [title for key, title in parts.items() if key.endswith("_DESC")]
    return str(names[choosing.chosen([name.rpartition(":")[2] for name in names], titles, image)])


def _pixels(dataset: Any) -> Raster:
    structure = dataset.tags(ns="IMAGE_STRUCTURE")
    roles = [role.name for role in dataset.colorinterp]
    is_rgb = roles[:3] == ["red", "green", "blue"]
    if is_rgb and structure.get("SOURCE_COLOR_SPACE"):  # GDAL adds an alpha band when it converts colours.
        roles = roles[:3]
    is_interleaved = is_rgb or structure.get("INTERLEAVE") == "PIXEL"
    kinds = "YX" if len(roles) == 1 else "YXS" if is_interleaved else "SYX"
    sizes = {"Y": dataset.height, "X": dataset.width, "S": len(roles)}
    block = dict(zip("YXS", (*dataset.block_shapes[0], len(roles) if is_interleaved else 1), strict=True))
    dtype = np.result_type(*(name.replace("complex_int16", "complex64") for name in dataset.dtypes))
    source = Bands([dataset.name], tuple(sizes[kind] for kind in kinds), dtype, kinds)
    codec = structure.get("COMPRESSION", "none").split()[-1].lower()
    bits = int(dataset.tags(1, ns="IMAGE_STRUCTURE").get("NBITS", 0))
    return Raster(
        loaded(source, kinds, [block[kind] for kind in kinds]),
        axes.plain(kinds),
        colours="rgb" if is_rgb else "white is zero" if structure.get("MINISWHITE") == "YES" else "grey",
        alpha="straight" if len(roles) > 1 and roles[-1] == "alpha" else None,
        bits=bits if 0 < bits < 8 * dtype.itemsize else None,
        compression=Compression(codec, structure.get("PREDICTOR", "1") != "1"),
    )


def _described(raster: Raster, dataset: Any) -> Raster:
    with rasterio.MemoryFile(ext="vrt") as memory:
        rasterio.shutil.copy(dataset, memory.name, "VRT", COPY_SRC_MDD="YES")
        root = ElementTree.fromstring(memory.read().decode(errors="replace"))
    bands = root.findall("VRTRasterBand")[: raster.size("S")]
    channels = tuple(_channel(dataset, number, band) for number, band in enumerate(bands))
    entries = [[int(e.get(f"c{i}", 255)) for i in (1, 2, 3, 4)] for e in bands[0].findall("ColorTable/Entry")]
    # GDAL makes up a palette for single bits, and for a picture in which white is zero.
    is_made_up = raster.colours == "white is zero" or entries == _BLACK_AND_WHITE
    has_palette = bool(entries) and len(bands) == 1 and not is_made_up
    thematic = ("CategoryNames", "*[@tableType='thematic']/FieldDefn[Type='2']")
    is_thematic = any(bands[0].find(path) is not None for path in thematic)
    is_thematic |= "thematic" in (dataset.tags(1).get("LAYER_TYPE"), dataset.tags().get("LAYER_TYPE"))

    domains = [e for e in root.findall("Metadata[@domain]") if e.get("domain") not in _OWN_DOMAINS]
    record = [*root.findall("GCPList"), *domains]
    recorded = [f"{e.get('domain')} metadata" if e.get("domain") else "control points" for e in record]
    details = {element.tag for channel in channels for element in channel.record}
    recorded += ["band tags"] * ("Metadata" in details) + ["class names"] * bool(
        details & {*_BAND_RECORDS[1:]}
    )
    profile = dataset.tags(ns="COLOR_PROFILE").get("SOURCE_ICC_PROFILE")
    transform = None if root.find("GeoTransform") is None else tuple(dataset.transform)[:6]
    crs = dataset.crs.to_wkt(version="WKT2_2019") if dataset.crs else None
    return replace(
        raster,
        place=Place(crs, transform) if crs or transform else None,
        channels=channels,
        is_classes=has_palette or is_thematic,
        palette=np.array(entries, np.uint8) if has_palette else None,
        profile=base64.b64decode(profile) if profile else None,
        nodata=_nodata(bands[0]),
        tags={key: value for key, value in dataset.tags().items() if key not in _STALE_TAGS},
        dialect="gdal",
        record=record,
        recorded=tuple(recorded),
    )


def _domains(dataset: Any, band: int) -> list[Element]:
    """A band's metadata, of which a VRT copies one domain. Statistics are left out, since they go stale."""
    found = []
    for domain in ("", *dataset.tag_namespaces(band)):
        if domain in _OWN_DOMAINS or domain.startswith(("xml:", "json:")):
            continue
        element = Element("Metadata", {"domain": domain} if domain else {})
        for key, value in dataset.tags(band, domain or None).items():
            if not key.startswith("STATISTICS_"):
                SubElement(element, "MDI", key=key).text = value
        if len(element):
            found.append(element)
    return found


def _channel(dataset: Any, number: int, band: Element) -> Channel:
    record = [element for element in band if element.tag in _BAND_RECORDS]
    return Channel(
        dataset.descriptions[number],
        dataset.scales[number],
        dataset.offsets[number],
        dataset.units[number] or None,
        record=[*record, *_domains(dataset, number + 1)],
    )


def _nodata(band: Element) -> float | None:
    """From GDAL's text, since a float cannot hold every integer of 64 bits."""
    text = band.findtext("NoDataValue")
    return None if text is None else int(text) if text.lstrip("-").isdigit() else float(text)


def _with_holes(raster: Raster, dataset: Any) -> Raster:
    """One no-data value or one mask for all bands, as other formats have. Failing that, NaN."""
    flags = {frozenset(own) for own in dataset.mask_flag_enums[: raster.size("S")]}
    is_shared = all(MaskFlags.per_dataset in own and MaskFlags.alpha not in own for own in flags)
    marks = {repr(value) for value in dataset.nodatavals}
    if not is_shared and len(marks) == 1 and frozenset() not in flags:
        return raster
    shape = tuple(1 if kind == "S" and is_shared else raster.size(kind) for kind in raster.kinds)
    source = Bands([dataset.name], shape, np.dtype(bool), raster.kinds, is_mask=True)
    valid = lazy(source, raster.data.chunksize) if is_lazy(raster.data) else source[...]
    raster = replace(raster, valid=valid)
    return raster if math.prod(shape) == dataset.height * dataset.width else values.with_nan_holes(raster)
