"""Results as a Markdown table, a summary, JSON and a chart."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from statistics import geometric_mean

from benchmarks.suites import Result
from benchmarks.timing import Timing


def _time(timing: Timing) -> str:
    return f"{timing.seconds * 1e6:,.{timing.seconds < 1e-4:d}f} ±{timing.spread / 2:.0%}"


def fastest(result: Result) -> tuple[str, Timing] | None:
    return min(result.peers.items(), key=lambda peer: peer[1].seconds, default=None)


def ratio(result: Result) -> float | None:
    peer = fastest(result)
    return peer[1].seconds / result.ours.seconds if peer else None


def share(result: Result) -> float:
    return result.roof.seconds / result.ours.seconds


def header(opencl: bool) -> str:
    columns = [
        "Row",
        "poolkit µs",
        "Fastest peer",
        "Peer µs",
        "Ratio",
        "Share of roof",
        *["OpenCL µs"] * opencl,
    ]
    return f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|"


def line(result: Result) -> str:
    peer = fastest(result)
    cells = [peer[0], _time(peer[1]), f"{ratio(result):.2f}x"] if peer else ["none", "", ""]
    cells = [result.row, _time(result.ours), *cells, f"{share(result):.0%}"]
    return f"| {' | '.join(cells + ([_time(result.opencl)] if result.opencl else []))} |"


def summary(results: Sequence[Result]) -> str:
    lines = []
    for family in dict.fromkeys(result.family for result in results):
        chosen = [result for result in results if result.family == family]
        parts = [
            f"{geometric_mean(map(share, chosen)):.0%} of the roof (least {min(map(share, chosen)):.0%})"
        ]
        if ratios := [r for r in map(ratio, chosen) if r]:
            parts.append(f"{geometric_mean(ratios):.2f}x the fastest peer (least {min(ratios):.2f}x)")
        for peer in sorted({name for result in chosen for name in result.peers}):
            against = [r.peers[peer].seconds / r.ours.seconds for r in chosen if peer in r.peers]
            parts.append(f"{geometric_mean(against):.1f}x {peer}")
        lines.append(f"- {family}: {', '.join(parts)}")
    if slower := [result.opencl.seconds / result.ours.seconds for result in results if result.opencl]:
        lines.append(f"- OpenCL takes {geometric_mean(slower):.2f} times as long as CUDA")
    return "\n".join(["Geometric means:", "", *lines])


def write(results: Sequence[Result], title: str, stem: Path) -> None:
    stem.parent.mkdir(parents=True, exist_ok=True)
    table = "\n".join([header(bool(results[0].opencl)), *map(line, results)])
    stem.with_suffix(".md").write_text(f"{title}\n\n{summary(results)}\n\n{table}\n")
    stem.with_suffix(".json").write_text(json.dumps({"title": title, "rows": [asdict(r) for r in results]}))
    if any(map(ratio, results)):
        chart(results, title, stem.with_suffix(".png"))


def chart(results: Sequence[Result], title: str, path: Path) -> None:
    from matplotlib.figure import Figure

    rows = [(result, speed) for result in reversed(results) if (speed := ratio(result))]
    figure = Figure(figsize=(8, 1 + 0.17 * len(rows)), layout="constrained")
    axes = figure.subplots()
    colours = ["#2a7ab9" if speed >= 1 else "#c8453b" for _, speed in rows]
    axes.barh([r.row for r, _ in rows], [speed - 1 for _, speed in rows], left=1, color=colours)
    for place, (result, speed) in enumerate(rows):
        peer = min(result.peers, key=result.peers.__getitem__)
        axes.text(max(speed, 1), place, f" {speed:.1f}x {peer}", fontsize=7, va="center")
    axes.set(xscale="log", xlim=(0.7, 4 * max(s for _, s in rows)), ylim=(-1, len(rows)))
    axes.set_xlabel("Speed of poolkit over the fastest peer")
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.tick_params(labelsize=7)
    axes.axvline(1, color="black", linewidth=0.8)
    figure.suptitle(title, fontsize=9)
    figure.savefig(path, dpi=100)
