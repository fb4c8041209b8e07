"""Reading a map: its pixels and mask a part at a time, and all else that GDAL says of it at once."""

import base64
import threading
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np
import rasterio
import rasterio.shutil
from rasterio.enums import MaskFlags

from poolkit.cli.files import axes, choosing, values
from poolkit.cli.files.gdal import opening
from poolkit.cli.files.parts import Index, loaded
from poolkit.cli.files.raster import Channel, Compression, Place, Raster
from poolkit.core.dtypes import DType, NDArray
from poolkit.core.errors import BadValueError

#: These domains say how the input is stored, or have a field of their own.
_OWN_DOMAINS = ("IMAGE_STRUCTURE", "SUBDATASETS", "DERIVED_SUBDATASETS", "OVERVIEWS", "COLOR_PROFILE", "vrt_")
_STALE_TAGS = ("TIFFTAG_XRESOL", "TIFFTAG_YRESOL", "TIFFTAG_RESOLUTIONUNIT", "NODATA_VALUES", "STATISTICS_")
_BLACK_AND_WHITE = [[0, 0, 0, 255], [255, 255, 255, 255]]


@dataclass(frozen=True)
class Bands:
    """Pixels, in any order of Y, X and S. Axes before those count the pages of a stack."""

    pages: Any
    """An array of GDAL's name for each."""
    shape: tuple[int, ...]
    dtype: DType
    kinds: str
    has_mask: bool = False
    settings: Mapping[str, str] = field(default_factory=dict)
    """GDAL's, for this file."""
    token: uuid.UUID = field(default_factory=uuid.uuid4)
    """Keeps a worker from taking a file of the same name for the one that it has open."""

    def __getitem__(self, index: Index) -> NDArray:
        own = dict(zip(self.kinds, index[self.pages.ndim :], strict=True))
        window = tuple((own[kind].start, own[kind].stop) for kind in "YX")
        bands = range(1, 1 << 16)[own.get("S", slice(1))]
        cells = np.empty([part.stop - part.start for part in index], self.dtype)
        valid = np.empty_like(cells, np.uint8)
        outputs = {"read": cells} | ({"read_masks": valid} if self.has_mask else {})
        try:
            with opening.settings(**self.settings):
                for at, name in np.ndenumerate(self.pages[*index[: self.pages.ndim], ...]):
                    dataset = _dataset(str(name), self.token, threading.get_ident())
                    for method, out in outputs.items():
                        planes = np.moveaxis(out[at], [*map(self.kinds.index, "YX")], [-2, -1])
                        planes = planes.reshape(len(bands), *planes.shape[-2:])
                        step = len(bands) if len({*dataset.dtypes}) == 1 else 1  # A call takes one type.
                        for i in range(0, len(bands), step):
                            getattr(dataset, method)(
                                [*bands[i : i + step]], out=planes[i : i + step], window=window
                            )
        except rasterio.RasterioIOError as error:
            raise BadValueError(f"{self.pages.flat[0]} cannot be read: {error.__cause__ or error}") from None
        return np.ma.masked_array(cells, valid == 0) if self.has_mask else cells


@lru_cache(maxsize=32)
def _dataset(name: str, token: uuid.UUID, thread: int) -> Any:
    """Each thread keeps its own open, since a text or a PNG can only be read from its start."""
    return opening.opened(name)


def read(path: Path, image: str | None, page: str | None = None, **settings: str) -> Raster:
    """``page`` is GDAL's name for a part of the file that the caller has chosen."""
    with opening.settings(**settings):
        files = opening.files_of(path)
        with opening.opened(page or _chosen(path, image)) as dataset:
            files += map(Path, dataset.files)
            raster = replace(_described(_pixels(dataset, settings), dataset), files=(*{*files},))
            is_shared = MaskFlags.per_dataset in dataset.mask_flag_enums[0]
    # Other formats have one no-data value or one mask for all bands.
    return raster if is_shared or raster.size("S") == 1 else values.without_mask(raster)


def _chosen(path: Path, image: str | None) -> str:
    with opening.opened(str(path)) as dataset:
        names = [str(path)] if dataset.count else dataset.subdatasets
        shapes = [dataset.shape] if dataset.count else [""] * len(names)
    return str(names[choosing.chosen([name.rpartition(":")[2] for name in names], shapes, image)])


def _pixels(dataset: Any, settings: Mapping[str, str]) -> Raster:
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
    flags = [{*own} - {MaskFlags.all_valid, MaskFlags.nodata} for own in dataset.mask_flag_enums]
    has_mask = any(own and MaskFlags.alpha not in own for own in flags) or [] in dataset.mask_flag_enums
    has_mask |= len({*map(repr, dataset.nodatavals[: len(roles)])}) > 1
    shape = tuple(sizes[kind] for kind in kinds)
    source = Bands(np.array(dataset.name), shape, dtype, kinds, has_mask, settings)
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
    has_palette = len(bands) == 1 and raster.colours == "grey" and entries not in ([], _BLACK_AND_WHITE)
    thematic = ("CategoryNames", "*[@tableType='thematic']/FieldDefn[Type='2']")
    is_thematic = any(bands[0].find(path) is not None for path in thematic)
    is_thematic |= "thematic" in (dataset.tags(1).get("LAYER_TYPE"), dataset.tags().get("LAYER_TYPE"))
    domains = {own.attrib["domain"]: own for own in root.findall("Metadata[@domain]")}
    record = {f"{name} metadata": own for name, own in domains.items() if not name.startswith(_OWN_DOMAINS)}
    record |= dict(zip(["control points"], root.findall("GCPList"), strict=False))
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
        nodata=values.number(bands[0].findtext("NoDataValue", "none")),
        tags=_tags(dataset, 0, None),
        dialect="gdal",
        record=[*record.values()],
        recorded=(*record,),
    )


def _tags(dataset: Any, band: int, domain: str | None) -> dict[str, str]:
    return {key: text for key, text in dataset.tags(band, domain).items() if not key.startswith(_STALE_TAGS)}


def _channel(dataset: Any, number: int, band: Element) -> Channel:
    domains = [own for own in dataset.tag_namespaces(number + 1) if not own.startswith(_OWN_DOMAINS)]
    return Channel(
        dataset.descriptions[number],
        dataset.scales[number],
        dataset.offsets[number],
        dataset.units[number] or None,
        role=band.findtext("ColorInterp", "").replace("Palette", "") or None,
        tags={own: tags for own in ("", *domains) if (tags := _tags(dataset, number + 1, own or None))},
        classes=[element for element in band if element.tag in ("CategoryNames", "GDALRasterAttributeTable")],
    )
