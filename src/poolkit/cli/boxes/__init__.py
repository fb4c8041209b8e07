"""Reading boxes. Whatever could be read in two ways is refused, with the option that settles it."""

from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

import numpy as np

from poolkit.cli.boxes import records, text
from poolkit.cli.boxes.table import NUMBER, Table, plain, roles
from poolkit.core.dtypes import NDArray
from poolkit.core.errors import BadValueError

_LARGEST_FILE = 256 << 20
_CORNERS = ("x1", "y1", "x2", "y2")
_SIZES = ("x1", "y1", "width", "height")
_CENTRES = ("cx", "cy", "width", "height")
FORMATS = {"xyxy": _CORNERS, "xywh": _SIZES, "coco": _SIZES, "yolo": _CENTRES}


@dataclass(frozen=True)
class Subject:
    """The image, or stack of ``count`` images, that the boxes lie on."""

    name: str
    count: int
    height: int
    width: int
    spatial_scale: float = 1.0


def read(path: Path, subject: Subject, box_format: str | None = None) -> NDArray:
    """Rows of (batch, x1, y1, x2, y2)."""
    try:
        table = _table(path)
        if not len(table.rows):
            raise ValueError("it must have at least one row of x1, y1, x2, y2")
        if table.header is None:
            columns = _by_place(len(table.rows[0]), box_format)
        else:
            table, columns = _by_name(table, subject, box_format)
        return _boxes(table, columns, subject, box_format)
    except ModuleNotFoundError:
        raise
    except Exception as error:  # NumPy's reader alone has half a dozen errors for a damaged header.
        raise BadValueError(f"the boxes in {path} cannot be read: {error}") from None


def _table(path: Path) -> Table:
    import charset_normalizer

    suffix = path.suffix.lower()
    if path.stat().st_size > _LARGEST_FILE:
        raise ValueError("it is past the limit of 256 MiB")
    if suffix == ".npy":
        rows = np.atleast_2d(np.load(path, mmap_mode="r", allow_pickle=False))
        return Table(None, rows if rows.ndim == 2 else [])
    if suffix in (".roi", ".zip"):
        return records.from_imagej(path)
    decoded = charset_normalizer.from_bytes(path.read_bytes()).best()
    if decoded is None:
        raise ValueError("it is not text; save it as CSV")
    return (records.from_json if suffix == ".json" else text.read)(str(decoded))


def _by_place(count: int, box_format: str | None) -> dict[str, int]:
    names = FORMATS[box_format or "xyxy"]
    if box_format == "yolo":
        if count not in (4, 5, 6):
            raise ValueError(f"it has {count} columns; YOLO's are class, x, y, width, height[, confidence]")
        return {name: i for i, name in enumerate(names, start=count > 4)}
    if count not in (4, 5):
        raise ValueError(
            f"it has {count} columns; without a header or --box-format yolo they must be "
            f"[batch,] {', '.join(names)}"
        )
    return {name: i for i, name in enumerate(("batch", *names)[-count:])}


def _by_name(table: Table, subject: Subject, box_format: str | None) -> tuple[Table, dict[str, int]]:
    """The rows that concern the subject, and the columns to read."""
    header = table.header or ()
    found, names = roles(header), [*map(plain, header)]
    if twice := [header[i] for i in found.values() if names.count(names[i]) > 1]:
        raise ValueError(f"its header names the column {twice[0]!r} twice")
    if "z" in found:
        raise ValueError("its boxes have three dimensions, and the command takes two")
    if box_format == "yolo" and "x" in names and "y" in names:
        found = {"cx": names.index("x"), "cy": names.index("y")} | found
    named = [form for form in (_CORNERS, _SIZES, _CENTRES) if all(role in found for role in form)]
    if not named:
        raise ValueError(f"its header must name x1, y1, x2 and y2, or x, y, width and height, not {header}")
    if box_format and FORMATS[box_format] not in named:
        raise ValueError(f"its header names {', '.join(named[0])}, which is not --box-format {box_format}")

    cells = [str(row[found["batch"]]) for row in table.rows] if "batch" in found else []
    if cells and names[found["batch"]] == "image" and not any(map(NUMBER.fullmatch, cells)):
        found["file"] = found.pop("batch")
    elif cells and names[found["batch"]] in ("index", "n") and subject.count == 1 and _counts_rows(cells):
        del found["batch"]
    if "file" in found:
        table = _rows_of(subject.name, table, found["file"])
    batch = [role for role in ("batch", "slice") if role in found][:1]
    return table, {role: found[role] for role in (*batch, *(FORMATS[box_format] if box_format else named[0]))}


def _counts_rows(cells: list[str]) -> bool:
    return any(cells == [*map(str, range(first, first + len(cells)))] for first in (0, 1))


def _rows_of(name: str, table: Table, column: int) -> Table:
    """Of a table that covers several images, the rows of this one, whatever its folder and extension."""

    def stem(file: object) -> str:
        found = PureWindowsPath(str(file)).stem.lower()
        return found.lstrip("0") if found.isdigit() else found

    files = [str(row[column]) for row in table.rows]
    known = {*files, *table.files}
    if len(known) == 1:
        return table
    wanted = stem(name)
    matches = sorted(file for file in known if stem(file) == wanted)
    matches = [file for file in matches if PureWindowsPath(file).name == name] or matches
    if len(matches) != 1:
        raise ValueError(
            f"it covers {len(known)} images, such as {min(matches or known)!r}, "
            f"and {len(matches) or 'none'} of them are named as {name} is"
        )
    if matches[0] not in files:
        raise ValueError(f"it has no box on {name}")
    return table.only([i for i, file in enumerate(files) if file == matches[0]])


def _boxes(table: Table, columns: dict[str, int], subject: Subject, box_format: str | None) -> NDArray:
    values = table.numbers([*columns.values()])
    box = values[:, -4:]
    if box_format == "yolo":
        box = _in_pixels(table, box, subject)
    elif box_format is None:
        _require_plain_pixels(table, box, subject)
    if "cx" in columns:
        box[:, :2] -= box[:, 2:] / 2
    if "width" in columns:
        box[:, 2:] += box[:, :2]
    if values.shape[1] == 4 and subject.count > 1:
        raise ValueError(f"it has no batch column to say which of the {subject.count} images each box is on")
    _require_on_image(table, box * subject.spatial_scale, subject)
    # ImageJ counts slices from 1.
    batch = values[:, 0] - ("slice" in columns) if values.shape[1] > 4 else np.zeros(len(box))
    return np.column_stack([batch, box])


def _require_on_image(table: Table, box: NDArray, subject: Subject) -> None:
    """A box that misses the image would give a crop of zeros."""
    corners = box.reshape(-1, 2, 2)
    is_past = corners.min(axis=1) >= (subject.width, subject.height)
    is_before = (corners.max(axis=1) <= 0) & (corners.min(axis=1) < 0)
    if (misses := (is_past | is_before).any(axis=1)).any():
        row = int(misses.argmax())
        raise ValueError(
            f"{table.place(row)} spans {box[row].tolist()}, which lies wholly off the image of "
            f"{subject.width} x {subject.height} pixels; check --box-format and --spatial-scale"
        )


def _in_pixels(table: Table, box: NDArray, subject: Subject) -> NDArray:
    if subject.spatial_scale != 1:
        raise ValueError("YOLO's boxes are fractions of the image, so they take no --spatial-scale")
    if (outside := (abs(box - 0.5) > 0.55).any(axis=1)).any():  # Labelling tools overshoot a little.
        row = int(outside.argmax())
        raise ValueError(f"{table.place(row)} has {box[row].tolist()}; YOLO's numbers lie from 0 to 1")
    return np.asarray(box * ([subject.width, subject.height] * 2))


def _require_plain_pixels(table: Table, box: NDArray, subject: Subject) -> None:
    """Without --box-format, refuse what looks like another tool's numbers."""
    has_fractions = (box != box.round()).any()
    if has_fractions and box.max() <= 1 and subject.spatial_scale <= 1:
        raise ValueError(
            "no number is over 1, so they seem to be fractions of the image; pass --box-format yolo "
            "if they are YOLO's, or xyxy or xywh if they are pixels"
        )
    if has_fractions and "BX" in (table.header or ()) and subject.spatial_scale == 1:
        raise ValueError(
            "BX and BY are not whole, so ImageJ seems to have measured in calibrated units; "
            "pass the pixels in a unit as --spatial-scale, or --box-format xywh if they are pixels"
        )
    if table.header is None and (inverted := (box[:, 2:] < box[:, :2]).any(axis=1)).any():
        raise ValueError(
            f"{table.place(int(inverted.argmax()))} ends before it starts; pass --box-format xywh "
            "if the last two numbers are sizes, or xyxy if they are a corner"
        )
