"""What GDAL writes for a raster. It is asked with a VRT that has the raster's meaning."""

import base64
import copy
import sys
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
from poolkit.cli.files.gdal import opening
from poolkit.cli.files.parts import Draft, Uncompressed
from poolkit.cli.files.raster import Channel, Raster

_KEEPS = ("georeferencing", "channel names", "units", "tags")
#: These tags say how pixels are stored or what colour they have, which is for the TIFF writer to say.
_STRUCTURE = {*range(254, 260), 262, 273, *range(277, 280), *range(282, 285), 296, 320, 338, 339, 34675}
_ASCII = 2
_PIXEL_COUNT = "1"


def keeps(raster: Raster) -> set[str]:
    return {*_KEEPS, *(raster.recorded if raster.dialect == "gdal" else ())}


def tiff_tags(path: Path, raster: Raster) -> dict[int, Any]:
    """GDAL's tags for one pixel of the same meaning, as tifffile takes them. Companions stay at ``path``."""
    with opening.settings():
        described = ElementTree.tostring(_vrt(raster, 1, 1), "unicode")
        photometric = (
            {"PHOTOMETRIC": "RGB" if raster.is_rgb else "MINISBLACK"} if raster.size("S") > 1 else {}
        )
        rasterio.shutil.copy(described, path, "GTiff", COPY_SRC_MDD="YES", ENDIANNESS="LITTLE", **photometric)
        with rasterio.open(path, "r+") as file:  # Asked for all domains, GDAL leaves out a band's plain tags.
            for number, band in enumerate(ElementTree.fromstring(described).findall("VRTRasterBand"), 1):
                for element in band.findall("Metadata"):
                    if not element.get("domain"):
                        file.update_tags(number, **{item.attrib["key"]: item.text for item in element})
    with tifffile.TiffFile(path) as tiff:
        tags = [tag.astuple() for tag in tiff.pages.first.tags if tag.code not in _STRUCTURE]
    return {
        code: (code, kind, count, value.rstrip(b"\0") if kind == _ASCII else value, True)
        for code, kind, count, value, _ in tags
    }


def picture(path: Path, raster: Raster, driver: str) -> Draft:
    """Of a raster with the axes YX or YXS. The pixels wait in scratch files, which the VRT points to."""
    root = _vrt(raster, *raster.shape[:2])
    arrays = {"pixels": (raster.data, root.findall("VRTRasterBand"))}
    if raster.valid is not None:
        mask = SubElement(SubElement(root, "MaskBand"), "VRTRasterBand", dataType="Byte")
        arrays["mask"] = (raster.valid.astype("uint8") * 255, [mask])
    stores = []
    for name, (data, bands) in arrays.items():
        stores.append((data, Uncompressed(path.with_name(name), 0, data.shape, data.dtype).reserved()))
        for number, band in enumerate(bands):
            band.set("subClass", "VRTRawRasterBand")
            SubElement(band, "SourceFilename", relativeToVRT="1").text = name
            pitch = len(bands) * data.itemsize
            offsets = {"Image": number * data.itemsize, "Pixel": pitch, "Line": pitch * data.shape[1]}
            _add(band, {f"{key}Offset": offset for key, offset in offsets.items()})
            _add(band, {"ByteOrder": "LSB" if sys.byteorder == "little" else "MSB"})
    has_points = "control points" in raster.recorded or "RPC metadata" in raster.recorded
    is_map = bool(raster.place or raster.is_packed or has_points or raster.valid is not None)

    def finish() -> None:
        ElementTree.ElementTree(root).write(path.with_name("pixels.vrt"), "utf-8")
        options = {"QUALITY": 95} if driver == "JPEG" else {"NBITS": 1} if raster.bits == 1 else {}
        with opening.settings(), rasterio.Env(GDAL_PAM_ENABLED=is_map):
            rasterio.shutil.copy(path.with_name("pixels.vrt"), path, driver, **options)

    shown = {"mark that white is zero", "mark of alpha", "bit depth", "palette", "colour profile"}
    return Draft(stores, shown | keeps(raster) if is_map else shown, finish)


def _add(parent: Element, children: Mapping[str, object]) -> None:
    for tag, value in children.items():
        if value is not None:
            SubElement(parent, tag).text = str(value)


def _add_metadata(parent: Element, domain: str, items: Mapping[str, object]) -> None:
    element = SubElement(parent, "Metadata", domain=domain)
    for key, value in items.items():
        SubElement(element, "MDI", key=key).text = str(value)


def _vrt(raster: Raster, height: int, width: int) -> Element:
    root = Element("VRTDataset", rasterXSize=str(width), rasterYSize=str(height))
    if raster.place:
        _add(root, {"SRS": raster.place.crs})
    if raster.place and raster.place.transform:
        a, b, c, d, e, f = raster.place.transform
        _add(root, {"GeoTransform": ", ".join(map(str, (c, a, b, f, d, e)))})
    _add_metadata(root, "", raster.tags)
    if raster.profile:
        _add_metadata(
            root, "COLOR_PROFILE", {"SOURCE_ICC_PROFILE": base64.b64encode(raster.profile).decode()}
        )
    if raster.dialect == "gdal":
        root.extend(copy.deepcopy(raster.record))
    count = raster.size("S")
    channels = raster.channels if len(raster.channels) == count else (*raster.channels, Channel())[:1] * count
    root.extend([_band(raster, number, channel) for number, channel in enumerate(channels)])
    _resample(root, raster.axis("Y").sampling, raster.axis("X").sampling)
    return root


def _band(raster: Raster, number: int, channel: Channel) -> Element:
    dtype = {"bool": "uint8", "float16": "float32"}.get(raster.data.dtype.name, raster.data.dtype.name)
    band = Element("VRTRasterBand", dataType=typename_fwd[dtype_rev[dtype]], band=str(number + 1))
    _add(band, {"Description": channel.name, "UnitType": channel.unit, "NoDataValue": raster.nodata})
    if raster.is_packed:
        _add(band, {"Scale": channel.scale, "Offset": channel.offset})
    band.extend(copy.deepcopy(channel.record))
    if band.findtext("ColorInterp") == "Palette":
        band[:] = [element for element in band if element.tag != "ColorInterp"]
    if raster.palette is not None:
        _add(band, {"ColorInterp": "Palette"})
        table = SubElement(band, "ColorTable")
        for entry in raster.palette.tolist():
            SubElement(table, "Entry", {f"c{i}": str(value) for i, value in enumerate(entry, start=1)})
    elif band.find("ColorInterp") is None:
        roles = dict(enumerate(("Red", "Green", "Blue") if raster.is_rgb else ("Gray",)))
        is_alpha = raster.alpha and number == raster.size("S") - 1
        _add(band, {"ColorInterp": "Alpha" if is_alpha else roles.get(number)})
    return band


def _resample(root: Element, rows: Sampling, columns: Sampling) -> None:
    """Changes all in the record that counts in the input's cells."""
    if rows == columns == UNCHANGED:
        return
    for point in root.findall("GCPList/GCP"):
        point.set("Line", str(rows.moved(float(point.attrib["Line"]))))
        point.set("Pixel", str(columns.moved(float(point.attrib["Pixel"]))))
    for item in root.findall("Metadata[@domain='RPC']/MDI") + root.findall(
        "Metadata[@domain='GEOLOCATION']/MDI"
    ):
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
