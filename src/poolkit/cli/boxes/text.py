"""Tables in text, as people, scripts and spreadsheets save them."""

import csv
import math
import operator
import re
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import TypeAlias

from poolkit.cli.boxes.table import NUMBER, Table, roles
from poolkit.cli.notes import note

_DELIMITERS = ";\t|, "
_SAMPLE_LINES = 1000
_SUMMARY = re.compile(r"((?P<total>(grand |sub-?)?totals?|gesamt)|sum|summe|mean|average)\W*", re.IGNORECASE)
#: A spreadsheet's mark of a failed formula, which looks like a comment.
_ERROR = re.compile(r"#(N/A|NV|[A-Z/0]+[!?]|#{2,})")
_AFTER_MEAN = ("SD", "Min", "Max")  # The rest of ImageJ's summary.

Row: TypeAlias = tuple[int, list[str]]


def read(text: str) -> Table:
    lines = text.splitlines()
    delimiter = max(
        _DELIMITERS, key=lambda mark: sum(_is_data(cells) for _, cells in _rows(lines[:_SAMPLE_LINES], mark))
    )
    rows = [*_rows(lines, delimiter)]
    first = next((i for i, (_, row) in enumerate(rows) if _is_data(row) and not _is_marked(row)), len(rows))
    header, start = _header(rows[:first], delimiter)
    body = [*_boxes(rows[start if header else first :], header)]
    columns = [*zip_longest(header or (), *(cells for _, cells in body), fillvalue="")]
    names, *cells = [*map(list, zip(*filter(any, columns), strict=True))] or [[]]
    if header and "" in names[len(header) :]:
        number, row = max(body, key=lambda item: len(item[1]))
        raise ValueError(f"line {number} has {len(row)} cells under a header of {len(header)}")
    return Table(header and names, cells, [number for number, _ in body], delimiter == ";")


def _rows(lines: Sequence[str], delimiter: str) -> Iterator[Row]:
    """Each row that is not empty, with the number of its last line."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    for row in reader:
        if any(cells := [cell.strip() for cell in row]):
            yield reader.line_num, cells


def _is_data(cells: Sequence[str]) -> bool:
    return sum(bool(NUMBER.fullmatch(cell)) for cell in cells) >= 3


def _is_marked(cells: Sequence[str]) -> bool:
    is_error = _ERROR.fullmatch(cells[0]) and (cells[0].strip("#") or _is_data(cells))
    return cells[0].startswith("#") and not is_error


def _header(above: Sequence[Row], delimiter: str) -> tuple[list[str] | None, int]:
    """The header among the titles and comments above the data, and the index of the row after it."""
    for index in reversed(range(len(above))):
        first, *rest = cells = above[index][1]
        names = rest if first == "#" and delimiter == " " else [first.lstrip("# "), *rest]
        if len(roles(names)) >= (4 if _is_marked(cells) else 2):
            return names, index + 1
    # A row of four words is a header that we do not know, and no title to be passed over.
    unmarked = [cells for _, cells in above if not _is_marked(cells)]
    is_header = unmarked and sum(map(bool, unmarked[-1])) >= 4
    return (unmarked[-1] if is_header else None), len(above)


def _boxes(rows: Sequence[Row], header: Sequence[str] | None) -> Iterator[Row]:
    """The rows that are neither comments nor summaries."""
    starts_with_label = header is not None and 0 not in roles(header).values()
    summaries = _summaries(rows)
    for number, cells in rows:
        if number in summaries:
            note(f"line {number} of the boxes sums up the others, so it is skipped")
        elif not _is_marked(cells):
            yield number, cells
        elif starts_with_label and _is_data(cells):
            if not cells[0][1:2].isdigit():
                raise ValueError(
                    f"line {number} starts with {cells[0]!r:.40}, so it may be a comment or a box; "
                    "remove the line or its #"
                )
            yield number, cells


def _summaries(rows: Sequence[Row]) -> set[int]:
    """The lines of totals. A box may be labelled "mean" too, so the word alone does not make one."""
    found: set[int] = set()
    above: list[list[float]] = []
    group = 0
    for index, (number, cells) in enumerate(rows):
        values = [float(c.replace(",", ".")) if NUMBER.fullmatch(c) else math.nan for c in cells]
        below = [own for _, own in rows[index + 1 : index + 1 + len(_AFTER_MEAN)]]
        if "Mean" in cells and [*map(operator.contains, below, _AFTER_MEAN)] == [True] * len(_AFTER_MEAN):
            found |= {line for line, _ in rows[index : index + 1 + len(_AFTER_MEAN)]}
        elif (word := next(filter(None, map(_SUMMARY.fullmatch, cells)), None)) and (
            word["total"] or not _is_data(cells) or _sums_up(values, above) or _sums_up(values, above[group:])
        ):
            found.add(number)
            group = len(above)
        elif not _is_marked(cells) or _is_data(cells):
            above.append(values)
    return found


def _sums_up(values: Sequence[float], above: Sequence[Sequence[float]]) -> bool:
    """Three or more of the numbers are the sums of their columns, or the means, to a rounding."""
    totals = [*map(sum, zip_longest(*above, fillvalue=math.nan))]
    return len(above) > 1 and any(
        sum(abs(value - total / count) <= 0.5 for value, total in zip(values, totals, strict=False)) >= 3
        for count in (1, len(above))
    )
