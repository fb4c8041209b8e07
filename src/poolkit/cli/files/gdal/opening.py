"""Opening a map with GDAL, which would otherwise follow a file wherever it points.

A VRT or a companion can name a URL, Python code, or any file to be shown as raw pixels, and GDAL opens
what it names with every driver. So each file that GDAL may reach is looked at before GDAL sees the first.
"""

import os
import re
from collections.abc import Callable, Iterator
from functools import cache, partial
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
#: For any use of a map. They also guard a cluster's workers.
settings = partial(
    rasterio.Env,
    GDAL_VRT_ENABLE_PYTHON="NO",
    CPL_VSIL_CURL_ALLOWED_FILENAME="none",
    GDAL_CACHEMAX=32 << 20,
    GDAL_ERROR_ON_LIBJPEG_WARNING="YES",  # These two make a truncated picture an error.
    GDAL_PNG_WHOLE_IMAGE_OPTIM="NO",
)
_VRT = b"<VRTDataset"
_HEADER_BYTES = 1024
_FILE_KEYS = re.compile(r"sourcefilename|sourcedataset|dempath|overview_file|.*dataset_?filename.*|._dataset")
_SAFE_CLASSES = re.compile(
    r"vrt((sourced|derived|warped|pansharpened)rasterband|(warped|pansharpened)dataset)"
)
_SYSTEM_KEYS = re.compile(r".*srs|projection|coordinateoperation")
_SUBDATASET = re.compile(r'(?:netcdf|hdf5|gpkg):"?([^":]+)"?:[^":]+', re.IGNORECASE)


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
            start = file.read(_HEADER_BYTES)
        if _VRT in start.partition(b"\0")[0]:
            return [*named, *_named_in_vrt(path)]
        if b"\x89HDF" in start or path.suffix.lower() in (".h5", ".hdf5", ".nc"):
            require_own_arrays(path)
    try:
        with rasterio.io.DatasetReader(str(path), driver=_DRIVERS) as dataset:
            overviews = {key.lower(): value for key, value in dataset.tags(ns="OVERVIEWS").items()}
    except rasterio.RasterioIOError as error:
        raise ValueError(
            f"{error} Of GDAL's formats, only those that hold their own pixels are read, and VRT; "
            "gdal_translate converts the others"
        ) from None
    if overview := overviews.get("overview_file"):
        named += _local(overview.replace(":::BASE:::", ""), path)
    return named


def require_own_arrays(path: Path) -> None:
    """HDF5, and so NetCDF, can link to another file, or take any file's bytes for an array."""
    import h5py

    def foreign(name: str, link: Any) -> str | None:
        item = file[name] if isinstance(link, h5py.HardLink) else None
        is_outside = isinstance(item, h5py.Dataset) and (item.external or item.is_virtual)
        return name if is_outside or isinstance(link, h5py.ExternalLink) else None

    if h5py.is_hdf5(path):
        with h5py.File(path, locking=False) as file:
            if found := file.visititems_links(foreign):
                raise ValueError(f"{path.name} has {found} in another file; if you trust it, use nccopy")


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
        for key, value in [*attributes, (tag, element.text or ""), (label, element.text or "")]:
            if key == "subclass" and not _SAFE_CLASSES.fullmatch(value.lower()):
                raise ValueError(
                    f"{path.name} has a {value}, which could show any file's bytes as pixels; "
                    "if you trust it, convert it with gdal_translate"
                )
            if key == "pixelfunctionlanguage" and value.strip().lower() != "c":
                raise ValueError(f"{path.name} holds {value} code, which is never run")
            if key == "root_path" or (_SYSTEM_KEYS.fullmatch(key) and re.match(r"[^\[]*(://|/vsi)", value)):
                raise ValueError(f"{path.name} points to {value!r:.200} for its {key}, which is not followed")
            if _FILE_KEYS.fullmatch(key):
                yield from _local(value, path)


def _local(name: str, naming: Path) -> list[Path]:
    """A name may count from the working folder or from its file's, so both are looked at."""
    part = _SUBDATASET.fullmatch(name)
    own = part[1] if part else name
    # GDAL reads a prefix, XML or JSON in a name as an instruction, even if a file has that name.
    is_plain = not re.search(r"[:<{]|^\s|/vsi", os.path.splitdrive(own)[1])
    files = {folder / own for folder in (naming.parent, naming.resolve().parent, Path.cwd()) if is_plain}
    if found := [file.parent.resolve() / file.name for file in files if file.exists()]:
        return found
    raise ValueError(f"{naming.name} points to {name!r:.200}, which is no local file; nothing is fetched")
