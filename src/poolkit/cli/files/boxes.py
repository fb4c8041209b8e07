"""Reading boxes from CSV, JSON and ``.npy`` files."""

import csv
import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from poolkit.core.dtypes import NDArray
from poolkit.core.errors import BadValueError

_LARGEST_FILE = 256 << 20
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.IGNORECASE | re.ASCII)
_ALIASES = {
    "batch": "batch batchindex batchid batchidx b n image imageindex index page frame",
    "x1": "x1 xmin minx left x",
    "y1": "y1 ymin miny top y",
    "x2": "x2 xmax maxx right",
    "y2": "y2 ymax maxy bottom",
    "width": "width w",
    "height": "height h",
}
_COLUMNS = {alias: name for name, aliases in _ALIASES.items() for alias in aliases.split()}


def read(path: Path, images: int = 1) -> NDArray:
    """Rows of (batch, x1, y1, x2, y2). Only for a single image may the batch column be left out."""
    try:
        if path.stat().st_size > _LARGEST_FILE:
            raise ValueError("it is past the limit of 256 MiB")
        if path.suffix.lower() == ".npy":
            header, rows = None, np.load(path, mmap_mode="r", allow_pickle=False)
        else:
            content = path.read_bytes()
            text = content.decode(json.detect_encoding(content), errors="replace")
            header, rows = _json(text) if path.suffix.lower() == ".json" else _csv(text)
        return _boxes(header, rows, images)
    except Exception as error:  # NumPy's reader alone has half a dozen errors for a damaged header.
        raise BadValueError(f"the boxes in {path} cannot be read: {error}") from None


def _name(label: str) -> str | None:
    return _COLUMNS.get(re.sub(r"\(.*\)|\[.*\]|[\W_]", "", label.lower()))


def _json(text: str) -> tuple[list[str | None] | None, list[Any]]:
    rows = json.loads(text)
    if isinstance(rows, dict):
        rows = rows.get("boxes", rows.get("rois"))
    if not isinstance(rows, list):
        raise ValueError("it must be a list of boxes, or an object with one under 'boxes'")
    header = None
    if rows and isinstance(rows[0], dict):
        keys = [key for key in rows[0] if _name(key)]
        header, rows = (
            [*map(_name, keys)],
            [[row.get(key) if isinstance(row, dict) else None for key in keys] for row in rows],
        )
    for number, row in enumerate(rows):
        if (
            not isinstance(row, list)
            or len(row) != len(rows[0])
            or any(type(cell) not in (int, float) for cell in row)
        ):
            raise ValueError(f"box {number} is {row!r:.60}; each must be the same list of numbers")
    return header, rows


def _csv(text: str) -> tuple[list[str | None] | None, list[Any]]:
    lines = text.splitlines()
    tables = [
        [[cell.strip() for cell in row] for row in csv.reader(lines, delimiter=d, skipinitialspace=True)]
        for d in ";\t|, "
    ]
    table = max(tables, key=lambda rows: sum(map(_is_data, rows)))
    filled = [
        (number, row) for number, row in enumerate(table, start=1) if any(row) and not row[0].startswith("#")
    ]
    first = next((i for i, (_, row) in enumerate(filled) if _is_data(row)), len(filled))
    # Above the data stand titles, and then perhaps a header.
    header = [*map(_name, filled[first - 1][1])] if first else None
    if header and (sum(map(bool, header)) >= 2 or sum(map(bool, filled[first - 1][1])) >= 4):
        used = [i for i, name in enumerate(header) if name]
        header = [header[i] for i in used]
    else:
        header, used = None, sorted({i for _, row in filled[first:] for i, cell in enumerate(row) if cell})
    rows = [(number, [row[i] if i < len(row) else "" for i in used]) for number, row in filled[first:]]
    for number, row in rows:
        if not all(map(_NUMBER.fullmatch, row)):
            raise ValueError(f"line {number} is {lines[number - 1]!r:.60}; it must hold {len(used)} numbers")
    if any("." in "".join(row) for _, row in rows) and (
        mixed := [n for n, row in rows if "," in "".join(row)]
    ):
        raise ValueError(
            f"line {mixed[0]} has a comma in a number, and others have points; drop thousands separators"
        )
    return header, [[float(cell.replace(",", ".")) for cell in row] for _, row in rows]


def _is_data(row: list[str]) -> bool:
    return sum(bool(_NUMBER.fullmatch(cell)) for cell in row) >= 3


def _boxes(header: list[str | None] | None, rows: Any, images: int) -> NDArray:
    table = np.atleast_2d(np.asarray(rows).astype(np.float64, casting="same_kind"))
    if not len(rows) or table.ndim != 2:
        raise ValueError("it must have at least one row of x1, y1, x2, y2")
    if header is None and table.shape[1] not in (4, 5):
        raise ValueError(
            f"it has {table.shape[1]} columns; without a header they must be [batch,] x1, y1, x2, y2"
        )
    names = ["batch", "x1", "y1", "x2", "y2"][-table.shape[1] :] if header is None else header
    column = dict(zip(names, table.T, strict=True))
    if len(column) < len(names):
        raise ValueError(f"its header names a column twice: {names}")
    for near, far, size in (("x1", "x2", "width"), ("y1", "y2", "height")):
        if near not in column or not (far in column or size in column):
            raise ValueError("its header must name x1, y1, x2 and y2, or x, y, width and height")
        column[far] = column[far] if far in column else column[near] + column[size]
    if "batch" not in column and images > 1:
        raise ValueError(f"it has no batch column to say which of the {images} images each box is on")
    return np.column_stack(
        [column.get("batch", np.zeros(len(table))), *(column[name] for name in ("x1", "y1", "x2", "y2"))]
    )
