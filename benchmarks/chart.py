"""Every row's ratio in one picture: ``python -m benchmarks.chart PICTURE RESULTS.json ...``."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from benchmarks import results
from benchmarks.results import MODES, Result

_COLOURS = dict(zip(MODES, ("#2a7ab9", "#e08a1e", "#5a9e4b"), strict=True))
_LINE_INCHES = 0.34


def _panel(axes: Any, title: str, rows: Sequence[Result]) -> None:
    """A line for each kind, with a dot for each row, and a bar at each mode's geometric mean."""
    kinds, modes = ([*dict.fromkeys(values)] for values in ((r.kind for r in rows), (r.mode for r in rows)))
    rng = np.random.default_rng(0)
    for place, kind in enumerate(kinds):
        for turn, mode in enumerate(modes):
            if ratios := [r.ratio for r in rows if (r.kind, r.mode) == (kind, mode)]:
                y = place + 0.7 * ((turn + 0.5) / len(modes) - 0.5)
                heights = y + rng.uniform(-0.07, 0.07, len(ratios))
                axes.scatter(ratios, heights, 14, _COLOURS[mode], alpha=0.7, linewidths=0)
                axes.plot([geometric_mean(ratios)] * 2, [y - 0.17, y + 0.17], color="black", linewidth=1.5)
    for mode in modes:
        mean = geometric_mean(r.ratio for r in rows if r.mode == mode)
        axes.scatter([], [], 14, _COLOURS[mode], label=f"{mode}, {mean:.1f}x")
    axes.axvline(1, color="#c8453b", linewidth=1)
    axes.set(xscale="log", yticks=range(len(kinds)), yticklabels=kinds, ylim=(len(kinds) - 0.5, -0.5))
    axes.set_title(title, fontsize=9, loc="left")
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.tick_params(labelsize=8, labelbottom=True)
    axes.grid(axis="x", which="both", linewidth=0.3, alpha=0.5)
    axes.legend(fontsize=8, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.chart", description="Also prints each summary.")
    parser.add_argument("picture", type=Path)
    parser.add_argument("results", type=Path, nargs="+", help="files that --json wrote, one for each panel")
    arguments = parser.parse_args()
    runs = [*map(results.load, arguments.results)]
    lines = [len({row.kind for row in rows}) + 1 for _, rows in runs]
    figure = Figure(figsize=(9, 0.6 + _LINE_INCHES * (sum(lines) + len(runs))), layout="constrained")
    panels = figure.subplots(len(runs), sharex=True, squeeze=False, height_ratios=lines)[:, 0]
    for axes, (title, rows) in zip(panels, runs, strict=True):
        _panel(axes, title, [row for row in rows if row.peers])
        print(f"{title}\n\n{results.summary(rows)}\n")
    panels[-1].set_xlabel(
        "Speed of poolkit over the fastest peer. A dot is a row, a bar a geometric mean.", size=9
    )
    figure.savefig(arguments.picture, dpi=110)


if __name__ == "__main__":
    main()
