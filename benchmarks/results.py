"""What a race found, and the one way to report it: a line for each row, a summary, and JSON."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from benchmarks.race import Timing

OURS, ROOF = "poolkit", "roof"
#: Training is a forward and a backward pass; backward is the second alone.
MODES = ("forward", "training", "backward")
LOST = 0.9


@contextmanager
def noting(name: str, notes: list[str]) -> Iterator[None]:
    """A contender that fails is listed, and the run goes on. Each library has its own exceptions."""
    try:
        yield
    except Exception as error:
        notes.append(f"{name}: {type(error).__name__}: {' '.join(str(error).split()):.120}")


@dataclass
class Result:
    row: str
    kind: str
    mode: str = "forward"
    dtype: str = "float32"
    times: dict[str, Timing] = field(default_factory=dict)
    """Ours, the roof and the peers. A row that failed has none."""
    notes: list[str] = field(default_factory=list)
    """Why it failed, and which peers failed or disagreed."""
    goal: float = LOST
    """The row is lost under this ratio."""

    def noting(self, name: str) -> AbstractContextManager[None]:
        return noting(name, self.notes)

    @property
    def peers(self) -> list[str]:
        """The fastest first."""
        return sorted(self.times.keys() - {OURS, ROOF}, key=self.times.__getitem__)

    def over_ours(self, name: str) -> float:
        return self.times[name].seconds / self.times[OURS].seconds

    @property
    def ratio(self) -> float:
        return self.over_ours(self.peers[0])


def table(columns: Sequence[str]) -> str:
    return f"{cells(columns)}\n{'|---' * len(columns)}|"


def cells(values: Iterable[Any]) -> str:
    return f"| {' | '.join(map(str, values))} |"


def _microseconds(timing: Timing) -> str:
    return f"{timing.seconds * 1e6:,.{timing.seconds < 1e-4:d}f} ±{timing.spread / 2:.0%}"


def _line(result: Result) -> str:
    notes = "; ".join(result.notes)
    if not result.times:
        return cells([result.row, result.mode, "FAILED", "", "", "", "", notes])
    peer = ["none", "", ""]
    if result.peers:
        ratio = f"{result.ratio:.2f}x{' LOST' * (result.ratio < result.goal)}"
        peer = [result.peers[0], _microseconds(result.times[result.peers[0]]), ratio]
    share = f"{result.over_ours(ROOF):.0%}" if ROOF in result.times else ""
    return cells([result.row, result.mode, _microseconds(result.times[OURS]), *peer, share, notes])


def _summary_line(label: str, mode: str, results: Sequence[Result]) -> str:
    raced, shares = [r for r in results if r.peers], [r.over_ours(ROOF) for r in results if ROOF in r.times]
    against = ["", "", ""]
    if raced:
        worst = min(raced, key=lambda r: r.ratio)
        against = [
            f"{geometric_mean(r.ratio for r in raced):.2f}x",
            str(sum(r.ratio < r.goal for r in raced)),
            f"{worst.ratio:.2f}x {worst.row.split()[0]}",
        ]
    roof = f"{geometric_mean(shares):.0%} ({min(shares):.0%} to {max(shares):.0%})" if shares else ""
    return cells([label, mode, len(results), *against, roof, sum(not r.times for r in results) or ""])


def summary(results: Sequence[Result]) -> str:
    """Geometric means against the fastest peer: by operator, for float32 alone, and over all."""
    modes = [*dict.fromkeys(r.mode for r in results)]
    parts = {kind: [r for r in results if r.kind == kind] for kind in dict.fromkeys(r.kind for r in results)}
    totals = {"all": results} if len(parts) > 1 else {}
    if len({r.dtype for r in results}) > 1:
        totals = {"float32": [r for r in results if r.dtype == "float32"], "all": results}
    lines = [table(["Rows", "Mode", "Count", "Ratio", "Lost", "Worst", "Share of roof", "Failed"])]
    for label, part in (parts | totals).items():
        by_mode = {mode: [r for r in part if r.mode == mode] for mode in modes}
        if label in totals and len(modes) > 1:
            by_mode["every"] = [*part]
        lines += [_summary_line(label, mode, chosen) for mode, chosen in by_mode.items() if chosen]
    return "\n".join(lines)


def report(title: str, races: Iterable[Result], path: Path | None) -> bool:
    """Show and save each row as it comes, for a run may be cut short. True if none failed."""
    columns = ["Row", "Mode", "poolkit µs", "Fastest peer", "Peer µs", "Ratio", "Share of roof", "Notes"]
    print(f"{title}\n\n{table(columns)}")
    results = []
    for result in races:
        results.append(result)
        print(_line(result), flush=True)
        if path:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps({"title": title, "rows": [*map(asdict, results)]}))
    print(f"\n{title}\n\n{summary(results)}")
    return all(result.times for result in results)


def load(path: Path) -> tuple[str, list[Result]]:
    """The title and rows that `report` saved."""
    saved = json.loads(path.read_text())
    for row in saved["rows"]:
        row["times"] = {name: Timing(*timing) for name, timing in row["times"].items()}
    return saved["title"], [Result(**row) for row in saved["rows"]]
