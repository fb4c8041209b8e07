"""Exports on small Arm processors: dynamic against fixed, and fixed against a plain C loop.

The figures are counts of executed instructions under an emulator. They are not times.
"""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import geometric_mean

from benchmarks import workloads
from benchmarks.arm.programs import Programs
from benchmarks.options import matches
from benchmarks.results import cells, table
from benchmarks.workloads import Row

_MACHINES = ("neoverse-n1", "armv7", "cortex-m55", "cortex-m4")
_COLUMNS = ("Fixed", "Dynamic / fixed", "Fixed / plain C", "Code, fixed and dynamic", "Stack")
#: Of an input on the 32-bit machines. Larger rows have their sides halved until they fit.
_MOST_BYTES = 1 << 20


def _rows(machine: str) -> list[Row]:
    rows = [row for row in workloads.rows(batched=False) if row.family == "pooling"]
    if machine == _MACHINES[0]:
        return rows
    return [_shrunk(row) for row in rows if (row.dtype, row.layout) == ("uint8", "NHWC")]


def _shrunk(row: Row) -> Row:
    channels, height, width = row.size
    fits = channels * height * width <= _MOST_BYTES
    return row if fits else _shrunk(replace(row, size=(channels, height // 2, width // 2)))


def run(_: str, only: Sequence[str]) -> None:
    print(table(["Machine", "Row", *_COLUMNS]))
    summaries = []
    with tempfile.TemporaryDirectory() as folder:
        programs = Programs(Path(folder))
        for machine in _MACHINES:
            of_fixed, of_plain = [], []
            for row in (row for row in _rows(machine) if matches(only, f"{machine} {row}")):
                fixed, dynamic = (programs.ours(row, machine, each) for each in (False, True))
                of_fixed.append(dynamic.instructions / fixed.instructions)
                if machine != _MACHINES[0]:
                    of_plain.append(fixed.instructions / programs.plain(row, machine).instructions)
                figures = [
                    f"{fixed.instructions:,}",
                    *(f"{ratios[-1]:.2f}" if ratios else "" for ratios in (of_fixed, of_plain)),
                    f"{fixed.code_bytes:,} and {dynamic.code_bytes:,}",
                    f"{fixed.stack_bytes:,} and {dynamic.stack_bytes:,}",
                ]
                print(cells([machine, row, *figures]), flush=True)
            summaries.append(cells([machine, *map(_summary, (of_fixed, of_plain))]))
    print(f"\n{table(['Machine', *_COLUMNS[1:3]])}", *summaries, sep="\n")


def _summary(ratios: Sequence[float]) -> str:
    return (
        f"{geometric_mean(ratios):.2f} over {len(ratios)} rows, at most {max(ratios):.2f}" if ratios else ""
    )
