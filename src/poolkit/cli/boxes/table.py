"""A table of boxes as a file has it, and what the names of its columns mean."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import cycle
from typing import Any

import numpy as np

from poolkit.core.dtypes import NDArray

NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.IGNORECASE | re.ASCII)
#: Groups that cannot be taken for decimals: set off by a space, or followed by the other mark.
_GROUPED = re.compile(r"[+-]?\d{1,3}(?:([\s'])\d{3}(?:[.,]\d+)?|(,)\d{3}\.\d+|(\.)\d{3},\d+)")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")

#: Where a header has two names for one role, the earlier wins: beside ImageJ's BX, X is the centroid.
_NAMES = {
    "file": "filename file imagename imagefile imagepath path",
    "batch": "batch batchindex batchid batchidx imageindex page frame image b index n",
    "slice": "slice",
    "x1": "x1 xmin minx left bx bboxx bbox-1 mincol x",
    "y1": "y1 ymin miny top by bboxy bbox-0 minrow y",
    "x2": "x2 xmax maxx right bbox-3 maxcol",
    "y2": "y2 ymax maxy bottom bbox-2 maxrow",
    "cx": "cx xc xcenter xcentre centerx centrex",
    "cy": "cy yc ycenter ycentre centery centrey",
    "width": "bboxwidth bboxw width w",
    "height": "bboxheight bboxh height h",
    "z": "bbox-4",
}


def plain(label: str) -> str:
    """A column's name without case, units or punctuation. The hyphen of scikit-image's stays."""
    label = label.strip().lower()
    return label if label.startswith("bbox-") else re.sub(r"\(.*\)|\[.*\]|[\W_]", "", label)


def roles(header: Sequence[str]) -> dict[str, int]:
    """The column of each role that the header names."""
    names = [*map(plain, header)]
    found = {role: [name for name in known.split() if name in names] for role, known in _NAMES.items()}
    return {role: names.index(present[0]) for role, present in found.items() if present}


def _ungrouped(cell: str) -> str:
    match = _GROUPED.fullmatch(cell)
    return cell.replace("".join(match.groups("")), "") if match else cell


@dataclass(frozen=True)
class Table:
    header: Sequence[str] | None
    rows: Any
    """A 2-D array, or lists of one length that hold text or numbers."""
    lines: Sequence[int] | None = None
    """Where each row stands in a text file."""
    groups_with_points: bool = False
    """The file comes from a locale that may write a thousand as 1.000."""
    files: Sequence[str] = ()
    """The images that it describes, if it lists them apart from their boxes."""

    def place(self, row: int) -> str:
        return f"line {self.lines[row]}" if self.lines else f"box {row}"

    def only(self, rows: Sequence[int]) -> "Table":
        lines = self.lines and [self.lines[row] for row in rows]
        return replace(self, rows=[self.rows[row] for row in rows], lines=lines)

    def numbers(self, columns: Sequence[int]) -> NDArray:
        if isinstance(self.rows, np.ndarray):
            return self.rows[:, columns].astype(np.float64, casting="same_kind")
        cells = [(i, _ungrouped(str(row[column]))) for i, row in enumerate(self.rows) for column in columns]
        for (row, cell), column in zip(cells, cycle(columns)):
            if not NUMBER.fullmatch(cell):
                name = repr(self.header[column]) if self.header else column + 1
                raise ValueError(f"{self.place(row)} has {cell!r:.40} in column {name}, which needs a number")
        self._require_one_reading(cells)
        return np.array([float(cell.replace(",", ".")) for _, cell in cells]).reshape(-1, len(columns))

    def _require_one_reading(self, cells: Sequence[tuple[int, str]]) -> None:
        """A mark must be a decimal one beyond doubt. If only 1,200 and its like have one, it may not be."""
        commas, points = ([item for item in cells if mark in item[1]] for mark in ",.")
        marked = commas or points * self.groups_with_points
        groups = all(_THOUSANDS.fullmatch(cell) for _, cell in marked) and len(marked) < len(cells)
        if marked and (groups or (commas and points)):
            row, cell = marked[0]
            raise ValueError(
                f"{self.place(row)} has {cell!r}, whose mark may be a decimal one or not; "
                "drop thousands separators, and write decimals in one way"
            )
