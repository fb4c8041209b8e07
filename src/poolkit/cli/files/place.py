"""Where a raster lies on the map."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from poolkit.cli.files.axes import Sampling


@dataclass(frozen=True)
class Place:
    crs: str | None
    """As WKT."""
    transform: tuple[float, ...] | None
    """(a, b, c, d, e, f): a cell's corner is at ``a * column + b * row + c, d * column + e * row + f``."""
    control_points: tuple[tuple[float, ...], ...] = ()
    """Each is (row, column, x, y, z)."""
    polynomials: Mapping[str, Any] | None = None
    """A satellite's rational polynomial coefficients, under rasterio's names."""

    def resampled(self, rows: Sampling, columns: Sampling) -> "Place":
        transform = self.transform and tuple(
            value
            for a, b, c in (self.transform[:3], self.transform[3:])
            for value in (a * columns.step, b * rows.step, c + a * columns.shift + b * rows.shift)
        )
        points = tuple(
            ((row - rows.shift) / rows.step, (column - columns.shift) / columns.step, *where)
            for row, column, *where in self.control_points
        )
        polynomials = dict(self.polynomials or {})
        for name, by in (("line", rows), ("samp", columns)) if polynomials else ():
            # These count from the centre of the first cell.
            polynomials[f"{name}_off"] = (polynomials[f"{name}_off"] + 0.5 - by.shift) / by.step - 0.5
            polynomials[f"{name}_scale"] /= by.step
        return Place(self.crs, transform, points, polynomials or None)
