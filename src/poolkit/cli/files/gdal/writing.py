"""What GDAL writes for a raster besides its pixels. It is asked with a VRT that has the raster's meaning."""

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import rasterio
import rasterio.shutil
import tifffile
from rasterio.dtypes import dtype_rev, typename_fwd

from poolkit.cli.files.axes import UNCHANGED, Sampling
from poolkit.cli.files.raster import Raster

_KEEPS = {"georeferencing", "channel names", "units", "tags", "band tags", "class names"}
#: These tags say how pixels are stored or what colour they have, which is for the TIFF writer to say.
_STRUCTURE = {*range(254, 260), 262, 273, *range(277, 280), *range(282, 285), 296, 320, 338, 339}
_TEXTS = {270: "description", 305: "software"}
_ASCII = 2
_PIXEL_COUNT = "1"


def options(raster: Raster, path: Path) -> tuple[dict[str, Any], set[str]]:
    """tifffile's keywords for GDAL's tags, and the meanings that they keep. Companions stay at ``path``."""
    with rasterio.Env():
        kind = {"PHOTOMETRIC": "RGB" if raster.is_rgb else "MINISBLACK"} if raster.size("S") > 1 else {}
        described = ElementTree.tostring(_vrt(raster), "unicode")
        rasterio.shutil.copy(described, path, "GTiff", COPY_SRC_MDD="YES", ENDIANNESS="LITTLE", **kind)
        with rasterio.open(path, "r+") as file:  # A copy would have only some domains of a band's tags.
            for number in range(file.count):
                for domain, tags in raster.channel(number).tags.items():
                    file.update_tags(number + 1, domain or None, **tags)
    found: dict[str, Any] = {"extratags": []}
    with tifffile.TiffFile(path) as tiff:
        for code, kind, count, value, _ in (tag.astuple() for tag in tiff.pages.first.tags):
            value = value.rstrip(b"\0") if kind == _ASCII else value
            if code in _TEXTS:
                found[_TEXTS[code]] = value
            elif code not in _STRUCTURE:
                found["extratags"].append((code, kind, count, value, True))
    return found, _KEEPS | {*(raster.recorded if raster.dialect == "gdal" else ())}


def _add(parent: Element, children: Mapping[str, object]) -> None:
    for tag, value in children.items():
        if value is not None:
            SubElement(parent, tag).text = str(value)


def _vrt(raster: Raster) -> Element:
    """Of one pixel."""
    root = Element("VRTDataset", rasterXSize="1", rasterYSize="1")
    if raster.place:
        _add(root, {"SRS": raster.place.crs, "GeoTransform": raster.place.gdal_text(",")})
    tags = SubElement(root, "Metadata")
    for key, value in raster.tags.items():
        SubElement(tags, "MDI", key=key).text = str(value)
    root.extend(copy.deepcopy(raster.record) if raster.dialect == "gdal" else ())
    dtype = typename_fwd[dtype_rev[raster.data.dtype.name.replace("float16", "float32")]]
    roles = dict(enumerate(("Red", "Green", "Blue") if raster.is_rgb else ("Gray",)))
    roles |= {raster.size("S") - 1: "Alpha"} if raster.alpha else {}
    for number in range(raster.size("S")):
        channel = raster.channel(number)
        band = SubElement(root, "VRTRasterBand", dataType=dtype, band=str(number + 1))
        _add(band, {"Description": channel.name, "UnitType": channel.unit, "NoDataValue": raster.nodata})
        _add(band, {"Scale": channel.scale, "Offset": channel.offset} if raster.is_packed else {})
        _add(band, {"ColorInterp": channel.role or roles.get(number)} if raster.palette is None else {})
        band.extend(copy.deepcopy(channel.classes))
    _resample(root, raster.axis("Y").sampling, raster.axis("X").sampling)
    return root


def _resample(root: Element, rows: Sampling, columns: Sampling) -> None:
    """Changes all in the record that counts in the input's cells."""
    if rows == columns == UNCHANGED:
        return
    for point in root.findall("GCPList/GCP"):
        point.set("Line", str(rows.moved(float(point.attrib["Line"]))))
        point.set("Pixel", str(columns.moved(float(point.attrib["Pixel"]))))
    for item in (own for name in ("RPC", "GEOLOCATION") for own in root.findall(f"*[@domain='{name}']/MDI")):
        axis, _, quantity = item.attrib["key"].partition("_")
        by = {"LINE": rows, "SAMP": columns, "PIXEL": columns}.get(axis)
        if by and quantity in ("OFF", "OFFSET", "SCALE", "STEP"):
            old = float((item.text or "").split()[0])
            centre = 0.5 if quantity == "OFF" else 0  # Polynomials count from the centre of the first cell.
            item.text = str(by.moved(old + centre) - centre if "OFF" in quantity else old / by.step)
    for table in root.iter("GDALRasterAttributeTable"):
        fields = table.findall("FieldDefn")
        for number in reversed([i for i, own in enumerate(fields) if own.findtext("Usage") == _PIXEL_COUNT]):
            table.remove(fields[number])
            for row in table.findall("Row"):
                del row[number]
