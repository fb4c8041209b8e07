"""Opening a map with GDAL, which would otherwise follow a file wherever it points.

A VRT or a companion can name a URL, Python code, or any file to be shown as raw pixels, and GDAL opens
what it names with every driver. So each file that GDAL may reach is looked at before GDAL sees the first.
"""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import rasterio

#: The drivers whose pixels lie in the file itself, or in one that is named after it.
_DRIVERS = """
    GTiff PNG JPEG GIF BMP WEBP PNM TGA JP2OpenJPEG HFA NITF GPKG MBTiles netCDF HDF5 HDF5Image BAG GRIB
    AAIGrid GRASSASCIIGrid AIG XYZ ISG ZMap GXF GSAG GSBG GS7BG DTED SRTMHGT USGSDEM JDEM BT HF2 SIGDEM
    Terragen Leveller ENVI EHdr RST SAGA RRASTER PCRaster LAN LCP GTX NTv2 BYN NWT_GRD NWT_GRC BSB RMF KRO
""".split()  # noqa: SIM905
_SETTINGS = {
    "GDAL_VRT_ENABLE_PYTHON": "NO",
    "CPL_VSIL_CURL_ALLOWED_FILENAME": "none",
    "GDAL_ERROR_ON_LIBJPEG_WARNING": "YES",  # Such as that of a truncated file.
}
_VRT = b"<VRTDataset"
_HEADER_BYTES = 1024
_FILE_KEYS = re.compile(r"sourcefilename|sourcedataset|dempath|overview_file|.*dataset_?filename.*|._dataset")
_SAFE_CLASSES = re.compile(
    r"vrt((sourced|derived|warped|pansharpened)rasterband|(warped|pansharpened)dataset)"
)
_SUBDATASET = re.compile(r'(?:netcdf|hdf5|gpkg):"?([^":]+)"?:[^":]+', re.IGNORECASE)


@contextmanager
def settings() -> Iterator[None]:
    """For any use of a map. They also guard a cluster's workers."""
    with rasterio.Env(**_SETTINGS):
        yield


def opened(name: str, **options: str) -> Any:
    """``name`` is a file that ``files_of`` has passed, or a part of one."""
    return rasterio.io.DatasetReader(name, driver=["VRT", *_DRIVERS], **options)


def files_of(path: Path) -> list[Path]:
    """Every file that GDAL may read for this one. Raises if any of them is not plain and local."""
    found: dict[Path, None] = {}

    @cache
    def listing(folder: Path) -> dict[str, Path]:
        return {file.name.lower(): file for file in folder.iterdir()}

    waiting = [path]
    while waiting:
        if (file := waiting.pop()) not in found:
            found[file] = None
            waiting += _named_by(file, listing)
    return [*found]


def _named_by(path: Path, listing: Callable[[Path], dict[str, Path]]) -> list[Path]:
    siblings = listing(path.parent)
    named = [siblings[name] for end in (".ovr", ".msk") if (name := path.name.lower() + end) in siblings]
    if path.is_file():
        with path.open("rb") as file:
            if _VRT in file.read(_HEADER_BYTES).partition(b"\0")[0]:
                return [*named, *_named_in_vrt(path)]
    try:
        with rasterio.io.DatasetReader(str(path), driver=_DRIVERS) as dataset:
            overviews = {key.lower(): value for key, value in dataset.tags(ns="OVERVIEWS").items()}
    except rasterio.RasterioIOError as error:
        raise ValueError(
            f"{error} Of GDAL's formats, only those that hold their own pixels are read, and VRT; "
            "gdal_translate converts the others"
        ) from None
    if name := overviews.get("overview_file"):
        named.append(_local(name.replace(":::BASE:::", f"{path.parent}/"), Path.cwd(), path))
    return named


def _named_in_vrt(path: Path) -> Iterator[Path]:
    """GDAL ignores case, takes an attribute for an element of that name, and expands no entities."""
    text = path.read_bytes()
    if b"<!" in text.replace(b"<!--", b"").replace(b"<![CDATA[", b""):
        raise ValueError(f"{path.name} declares a document type, which a VRT has not")
    for element in ElementTree.fromstring(text).iter():
        attributes = [(key.lower(), value) for key, value in element.items()]
        own = dict(attributes)
        if len(own) < len(attributes):
            raise ValueError(f"{path.name} gives an attribute of {element.tag} twice")
        tag = element.tag.rpartition("}")[2].lower()
        label = own.get("key", own.get("name", "")).lower()
        is_relative = own.get("relativetovrt") == "1"
        for key, value in [*attributes, (tag, element.text or ""), (label, element.text or "")]:
            if key == "subclass" and not _SAFE_CLASSES.fullmatch(value.lower()):
                raise ValueError(
                    f"{path.name} has a {value}, which could show any file's bytes as pixels; "
                    "if you trust it, convert it with gdal_translate"
                )
            if key == "pixelfunctionlanguage" and value.strip().lower() != "c":
                raise ValueError(f"{path.name} holds {value} code, which is never run")
            if _FILE_KEYS.fullmatch(key):
                yield _local(value, path.resolve().parent if is_relative else Path.cwd(), path)


def _local(name: str, folder: Path, naming: Path) -> Path:
    part = _SUBDATASET.fullmatch(name)
    own = part[1] if part else name
    # GDAL reads a prefix, XML or JSON in a name as an instruction, even if a file has that name.
    is_plain = not re.search(r"[:<{]|^\s|/vsi", os.path.splitdrive(own)[1])
    if not is_plain or not (folder / own).exists():
        raise ValueError(
            f"{naming.name} points to {name!r:.200}, which is no local file; "
            "nothing is fetched from a network"
        )
    return (folder / own).parent.resolve() / Path(own).name
