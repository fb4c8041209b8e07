"""OME-XML, whose record is ome-types's model of the whole document, with the one image that was chosen."""

import io
import math
from dataclasses import replace
from typing import Any
from xml.etree import ElementTree

import ome_types
from ome_types import model

from poolkit.cli.files.axes import UNCHANGED, Sampling
from poolkit.cli.files.raster import Channel, Raster
from poolkit.cli.files.tiff import sizes

TYPES = {name: name for name in ("uint8", "uint16", "uint32", "int8", "int16", "int32")}
TYPES |= {"float32": "float", "float64": "double", "bool": "uint8"}
_STEPS = {"X": "physical_size_x", "Y": "physical_size_y", "Z": "physical_size_z", "T": "time_increment"}
#: What is left of a document that breaks the schema.
_ESSENTIALS = {"OME": (), "Image": ("ID", "Name"), "Pixels": None, "Channel": ("ID", "Name", "Color")}
_ORDINARY = {"id", "name", "color", "samples_per_pixel", "light_path", "pixels"}


def described(raster: Raster, tiff: Any, stack: Any) -> Raster:
    xml = tiff.ome_metadata.encode()
    try:
        record = ome_types.from_xml(io.BytesIO(xml))
    except Exception:  # The parser and the model each have their own errors.
        record = ome_types.from_xml(io.BytesIO(_essentials(xml)))
        raster = replace(raster, dropped=("OME-XML that breaks the schema",))
    if len(record.images) == len(tiff.series):
        image = record.images[tiff.series.index(stack)]
    else:
        image = next(image for image in record.images if (image.name or "") == stack.name)
    record.images = [image]
    for well in (well for plate in record.plates for well in plate.wells):
        for sample in well.well_samples:
            if sample.image_ref and sample.image_ref.id != image.id:
                sample.image_ref = None
    pixels = image.pixels
    steps = {
        kind: (
            getattr(pixels, key),
            getattr(pixels, f"{key}_unit").name.lower().replace("referenceframe", ""),
        )
        for kind, key in _STEPS.items()
        if getattr(pixels, key)
    }
    channels = tuple(
        Channel(own.name, colour=_hex(own.color) if "color" in own.model_fields_set else None)
        for own in pixels.channels
    )
    fits = len(channels) == raster.size("C") and ("C" in raster.kinds or "S" not in raster.kinds)
    details = [record.instruments, record.rois, len(record.structured_annotations or ()), pixels.planes]
    details += [own.model_fields_set - _ORDINARY for own in (image, *pixels.channels)]
    return replace(
        raster,
        name=image.name,
        axes=tuple(replace(axis, name=axis.label) for axis in sizes.measured(raster, steps).axes),
        channels=channels if fits else (),
        dialect="ome",
        record=record,
        recorded=("records of the acquisition",) if any(details) else (),
    )


def _hex(colour: Any) -> str:
    return bytes(colour.as_rgb_tuple(alpha=False)).hex().upper()


def _essentials(xml: bytes) -> bytes:
    root = ElementTree.fromstring(xml)
    for element in root.iter():
        element[:] = [child for child in element if child.tag.rpartition("}")[2] in _ESSENTIALS]
        if (keys := _ESSENTIALS[element.tag.rpartition("}")[2]]) is not None:
            element.attrib = {key: value for key, value in element.items() if key in keys}
    return bytes(ElementTree.tostring(root))


def options(raster: Raster) -> tuple[dict[str, Any], set[str]]:
    """tifffile's keywords for a raster whose samples are last, and the meanings that they keep."""
    layout = {f"size_{kind.lower()}": raster.size(kind) for kind in "XYZT"}
    outer = [kind for kind in reversed(raster.kinds) if kind in "ZCT"]
    layout |= {"size_c": raster.size("C") * raster.size("S")}
    order = "XY" + "".join(dict.fromkeys([*outer, *"ZCT"]))
    storage = {"dimension_order": order, "type": TYPES[raster.data.dtype.name], **layout}
    is_carried = raster.dialect == "ome"
    record = raster.record.model_copy(deep=True) if is_carried else _new(raster, storage)
    pixels = record.images[0].pixels
    if pixels.type.value != storage["type"]:
        pixels.significant_bits = None
    if len(pixels.channels) != raster.size("C"):
        pixels.channels = _channels(raster)
    for channel in pixels.channels:
        channel.samples_per_pixel = raster.size("S")
    for axis in raster.axes:
        if axis.unit is not None and axis.kind in _STEPS:
            known = model.UnitsTime.SECOND if axis.kind == "T" else model.UnitsLength.REFERENCEFRAME
            unit = type(known).__members__.get(axis.unit.upper(), known)
            storage |= {_STEPS[axis.kind]: abs(axis.step), f"{_STEPS[axis.kind]}_unit": unit}
    planes = model.TiffData(ifd=0, plane_count=math.prod(map(raster.size, "ZCT")))
    storage |= {"tiff_data_blocks": [planes], "big_endian": False, "interleaved": raster.size("S") > 1}
    for key, value in storage.items():
        setattr(pixels, key, value)
    record.uuid = None  # It named the input.
    depth, rows, columns = (raster.axis(kind).sampling for kind in "ZYX")
    _resample(record, depth, rows, columns, raster.size("Z"))
    text = f'<?xml version="1.0" encoding="UTF-8"?>{ome_types.to_xml(record, indent=0).strip()}'
    keeps = {"axis names", "pixel sizes", "channel names", "channel colours", "tags"}
    return {"description": text.encode()}, keeps | {*(raster.recorded if is_carried else ())}


def _channels(raster: Raster) -> list[Any]:
    channels = raster.channels if len(raster.channels) == raster.size("C") else [Channel()] * raster.size("C")
    shown = [{"name": own.name} | ({"color": f"#{own.colour}"} if own.colour else {}) for own in channels]
    return [model.Channel(id=f"Channel:0:{number}", **own) for number, own in enumerate(shown)]


def _new(raster: Raster, storage: dict[str, Any]) -> Any:
    image = model.Image(id="Image:0", name=raster.name, pixels=model.Pixels(id="Pixels:0", **storage))
    if not raster.tags:
        return model.OME(images=[image])
    pairs = [{"k": key, "value": str(value)} for key, value in raster.tags.items()]
    tags = model.MapAnnotation(id="Annotation:0", value={"ms": pairs})
    image.annotation_refs = [model.AnnotationRef(id=tags.id)]
    return model.OME(images=[image], structured_annotations={"map_annotations": [tags]})


def _resample(record: Any, depth: Sampling, rows: Sampling, columns: Sampling, planes: int) -> None:
    """Changes all in the record that counts in the input's cells. A new plane has its first one's record."""
    pixels = record.images[0].pixels

    def plane_of(z: int) -> int:
        return min(max(math.floor(depth.moved(z + 0.5)), 0), planes - 1)

    firsts: dict[tuple[int, ...], Any] = {}
    for plane in sorted(pixels.planes, key=lambda plane: plane.the_z) if depth != UNCHANGED else ():
        plane.the_z = plane_of(plane.the_z)
        firsts.setdefault((plane.the_t, plane.the_c, plane.the_z), plane)
    pixels.planes = [*firsts.values()] or pixels.planes
    for shape in (shape for region in record.rois for shape in region.union):
        shape.the_z = shape.the_z and plane_of(shape.the_z)
        if not rows == columns == UNCHANGED:
            old = shape.transform or model.AffineTransform(a00=1, a01=0, a02=0, a10=0, a11=1, a12=0)
            across = {"a00": old.a00 / columns.step, "a01": old.a01 / columns.step}
            down = {"a10": old.a10 / rows.step, "a11": old.a11 / rows.step}
            shifts = {"a02": columns.moved(old.a02), "a12": rows.moved(old.a12)}
            shape.transform = model.AffineTransform(**across, **down, **shifts)
