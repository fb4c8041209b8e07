"""The named rows against the Arm Compute Library (ACL) on one thread, under an emulator.

The figures are counts of executed instructions and estimates of their cycles. They are not times.
"""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import geometric_mean

from benchmarks import workloads
from benchmarks.arm.emulator import Cost, cost
from benchmarks.arm.programs import Programs
from benchmarks.options import matches
from benchmarks.results import OURS, cells, noting, table
from benchmarks.workloads import Row

_N1, _A53 = "neoverse-n1", "cortex-a53"
#: The Cortex-A53 has no float16 arithmetic, without which ACL refuses that type.
_FIGURES = {
    "Instructions": (_N1, "instructions"),
    "Neoverse N1 cycles": (_N1, "cycles"),
    "Cortex-A53 cycles": (_A53, "cycles"),
}


@dataclass
class _Counted:
    row: Row
    costs: dict[tuple[str, str], Cost] = field(default_factory=dict)
    """By library and core."""
    notes: list[str] = field(default_factory=list)

    @property
    def group(self) -> str:
        return f"pooling {self.row.layout}" if self.row.family == "pooling" else self.row.family

    def pair(self, core: str, figure: str) -> tuple[float, float] | None:
        """Ours and ACL's."""
        ours, theirs = (self.costs.get((library, core)) for library in (OURS, "ACL"))
        return ours and theirs and (getattr(ours, figure), getattr(theirs, figure))


def _count(row: Row, programs: Programs) -> _Counted:
    counted = _Counted(row)
    for core in (_N1,) if row.dtype == "float16" else (_N1, _A53):
        for library, runner in ((OURS, programs.ours), ("ACL", programs.acl)):
            with noting(f"{library} on {core}", counted.notes):
                counted.costs[library, core] = cost(runner(row, core).blocks, core)
    return counted


def _line(counted: _Counted) -> str:
    pairs = (counted.pair(*figure) for figure in _FIGURES.values())
    figures = [f"{p[0] / 1e3:,.0f} / {p[1] / 1e3:,.0f} = {p[0] / p[1]:.2f}" if p else "" for p in pairs]
    return cells([counted.row, *figures, "; ".join(counted.notes)])


def _summary_line(group: str, rows: Sequence[_Counted]) -> str:
    means = []
    for figure in _FIGURES.values():
        ratios = [pair[0] / pair[1] for counted in rows if (pair := counted.pair(*figure))]
        means.append(
            f"{geometric_mean(ratios):.2f} over {len(ratios)} rows, at most {max(ratios):.2f}"
            if ratios
            else ""
        )
    return cells([group, *means])


def run(_: str, only: Sequence[str]) -> None:
    """ACL pools boxes only in NCHW."""
    rows = [
        row
        for row in workloads.rows(batched=False)
        if row.family in ("pooling", "unpool") or (row.op, row.layout) == ("roi_pool", "NCHW")
    ]
    print(f"Thousands, as poolkit's / ACL's. Lower is better.\n\n{table(['Row', *_FIGURES, 'Notes'])}")
    groups: dict[str, list[_Counted]] = {}
    with tempfile.TemporaryDirectory() as folder:
        programs = Programs(Path(folder))
        for row in (row for row in rows if matches(only, str(row), row.family)):
            counted = _count(row, programs)
            groups.setdefault(counted.group, []).append(counted)
            print(_line(counted), flush=True)
    print(f"\n{table(['Rows', *_FIGURES])}", *map(_summary_line, groups, groups.values()), sep="\n")
