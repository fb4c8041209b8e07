"""Tables from the files that programs write: JSON, COCO and ImageJ's regions."""

import json
from pathlib import Path
from typing import Any

from poolkit.cli.boxes.table import Table

_COCO = ("file", "bboxx", "bboxy", "width", "height")


def from_json(text: str) -> Table:
    try:
        document = items = json.loads(text)
    except json.JSONDecodeError as error:
        raise ValueError(f"it is not valid JSON at {text[error.pos :]!r:.30}: {error}") from None
    if isinstance(document, dict):
        items = next((document[key] for key in ("annotations", "boxes", "rois") if key in document), None)
    if not isinstance(items, list):
        raise ValueError("it must be a list of boxes, or an object with one under 'boxes' or 'annotations'")
    if not items or not isinstance(items[0], dict):
        return Table(None, _lists(items))
    for number, item in enumerate(items):
        if not isinstance(item, dict):
            raise ValueError(f"box {number} is {item!r:.60}; it must be an object, as the first is")
    if "bbox" not in items[0]:
        return Table([*items[0]], [[item.get(key) for key in items[0]] for item in items])
    if "image_id" not in items[0]:
        raise ValueError("its objects have a 'bbox' but not COCO's 'image_id', so the order is unknown")
    return _coco(items, document.get("images", []) if isinstance(document, dict) else [])


def _lists(items: list[Any]) -> list[list[Any]]:
    for number, item in enumerate(items):
        if not isinstance(item, list) or len(item) != len(items[0]):
            raise ValueError(f"box {number} is {item!r:.60}; each must be a list of as many numbers")
    return items


def _coco(annotations: list[Any], images: list[Any]) -> Table:
    """A file of results lists no images, and COCO's own are named by their number."""
    names = {image.get("id"): image.get("file_name") for image in images}
    boxes = _lists([item.get("bbox") for item in annotations])
    if len(boxes[0]) != 4:
        raise ValueError(f"box 0 is {boxes[0]!r:.60}; COCO's is x, y, width, height")
    ids = [item.get("image_id") for item in annotations]
    rows = [[names.get(id_) or id_, *box] for id_, box in zip(ids, boxes, strict=True)]
    return Table(_COCO, rows, files=[name for name in names.values() if name])


def from_imagej(path: Path) -> Table:
    """The bounds of a ``.roi`` file, or of each region in the ROI Manager's ``.zip``."""
    import roifile

    found = roifile.roiread(path)
    regions = found if isinstance(found, list) else [found]
    rows = [[r.left, r.top, r.right, r.bottom, r.position or r.z_position or r.t_position] for r in regions]
    header = ["left", "top", "right", "bottom", "slice"]
    return Table(header if any(row[4] for row in rows) else header[:4], rows)
