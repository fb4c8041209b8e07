"""Means that weigh each cell by the part of it that a coarser cell covers, as a map's overviews take them."""

import math
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np

from poolkit.core.dtypes import NDArray
from poolkit.cpu.codegen.builder import KernelBuilder, Pointer
from poolkit.cpu.codegen.elements import Element
from poolkit.cpu.codegen.values import F64, I64, Value
from poolkit.cpu.runtime.job import Plan, job_for

#: One cell of a window along one axis. A window that is short has taps of no weight.
TAP = np.dtype([("cell", np.int64), ("weight", np.float64)])
_LANES = 8


def area_means(x: NDArray, rows: NDArray, columns: NDArray, nodata: float | None) -> NDArray:
    """Of (planes, height, width, samples), in float64. NaN and ``nodata`` are skipped; no data gives NaN.

    ``rows`` and ``columns`` have the taps of each result, whose cells must lie within ``x``.
    """
    planes, height, width, samples = x.shape
    means = np.empty((planes, len(rows), len(columns), samples))
    sizes = {"height": height, "line": width * samples, "samples": samples}
    sizes |= {"rows": len(rows), "columns": len(columns)}
    variant = _AreaMeans(Element(x.dtype), rows.shape[1], columns.shape[1])
    parameters = {**sizes, "nodata": math.nan if nodata is None else float(nodata)}
    plan = Plan(variant, parameters, planes * len(rows), x.size * F64.size, 2 * sizes["line"] * F64.size)
    job_for(plan)((*map(np.ascontiguousarray, (x, rows, columns)), means))
    return means


@dataclass(frozen=True)
class _AreaMeans:
    """For a row of results, adds up the values and the valid area of each column, and then of each window."""

    element: Element
    row_taps: int
    column_taps: int

    @property
    def name(self) -> str:
        return f"area_means_{self.row_taps}x{self.column_taps}_{self.element.name}"

    def build(self, b: KernelBuilder) -> None:
        src, rows, columns, dst = b.arrays[:4]
        sums = b.scratch, b.scratch + b["line"] * F64.size
        for plane, row in b.items(b["rows"]):
            cells = src + plane * b["height"] * b["line"] * self.element.size
            for at, lanes in b.cover(b["line"], _LANES):
                total, area = (b.variable(b.constant(F64, 0, lanes)) for _ in sums)
                for cell, weight in self._taps(b, rows, row, self.row_taps):
                    value = self._load(b, cells + (cell * b["line"] + at) * self.element.size, lanes)
                    is_data = value.ordered(value) & ~value.eq(b["nodata"].view(F64))
                    total.set(total + is_data.select(value * weight, 0))
                    area.set(area + is_data.select(weight, 0))
                for scratch, running in zip(sums, (total, area), strict=True):
                    (scratch + at * F64.size).store(running.get())
            means = dst + (plane * b["rows"] + row) * b["columns"] * b["samples"] * F64.size
            for sample in b.range(0, b["samples"]):
                for column in b.range(0, b["columns"]):
                    total, area = (b.variable(b.constant(F64, 0)) for _ in sums)
                    for cell, weight in self._taps(b, columns, column, self.column_taps):
                        offset = (cell * b["samples"] + sample) * F64.size
                        for scratch, running in zip(sums, (total, area), strict=True):
                            running.set(running + (scratch + offset).load(F64) * weight)
                    (means + (column * b["samples"] + sample) * F64.size).store(total / area)

    def _load(self, b: KernelBuilder, at: Pointer, lanes: int) -> Value:
        stored = self.element.load(at, lanes)
        return (self.element.widen(b, stored) if self.element.is_float else stored).to(F64)

    def _taps(
        self, b: KernelBuilder, table: Pointer, result: Value, count: int
    ) -> Iterator[tuple[Value, Value]]:
        """Among floats, those of no weight are passed over, since an infinity times 0 is NaN."""
        for tap in b.repeat(count):
            at = table + (result * count + tap) * TAP.itemsize
            weight = (at + I64.size).load(F64)
            with b.when(weight > 0) if self.element.is_float else nullcontext():
                yield at.load(I64), weight
