"""Fit a table of costs for `poolkit.core.selection` to timings, or check a table against them.

    python tools/fit_costs.py TABLE.json TIMINGS.jsonl ...
    python tools/fit_costs.py --check TABLE.json TIMINGS.jsonl ...

Each line of timings is one task, timed under every schedule that supports it:

    {"selector": "windows", "label": "...", "terms": {SCHEDULE: {TERM: 1.0}}, "seconds": {SCHEDULE: 1e-5}}

Only the selectors that the timings name are rewritten. Check on another seed than the fit's.
"""

import argparse
import json
from collections import defaultdict
from pathlib import Path

import numpy as np
from scipy.optimize import minimize, nnls

from poolkit.core.selection import cost

#: A choice is good if it takes at most so many times as long as the best.
TOLERANCE = 1.1
#: How much a true estimate of the time counts beside a good choice. It keeps the fit from chasing noise.
ACCURACY_WEIGHT = 0.03
#: The soft choice hardens in these steps. Each is the power to which the estimates are raised.
SHARPNESS = (4, 10, 25)
#: A term that is never this share of an estimate is dropped.
LEAST_SHARE = 0.01


def fit(rows):
    """Fit each schedule's time by least squares, and then move the prices to where they choose best."""
    columns = sorted({(name, term) for row in rows for name in row["seconds"] for term in row["terms"][name]})
    names = sorted({name for name, _ in columns})
    nanoseconds = np.array([[row["seconds"].get(name, np.inf) * 1e9 for name in names] for row in rows])
    timed = np.isfinite(nanoseconds)
    amounts = np.zeros((len(rows), len(names), len(columns)))
    for column, (name, term) in enumerate(columns):
        amounts[:, names.index(name), column] = [row["terms"].get(name, {}).get(term, 0) for row in rows]

    # In these units, a price is the largest share that its term has of any time.
    shares = amounts[timed] / nanoseconds[timed, None]
    units = np.where(shares.any(axis=0), shares.max(axis=0), 1)
    prices = nnls(shares / units, np.ones(len(shares)), maxiter=100 * len(columns))[0]
    for sharpness in SHARPNESS:
        arguments = (amounts / units, nanoseconds, sharpness)
        prices = minimize(_loss, prices, arguments, "L-BFGS-B", True, bounds=[(0, None)] * len(prices)).x

    table = {name: {} for name in names}
    for (name, term), price, unit in zip(columns, prices, units, strict=True):
        if price >= LEAST_SHARE:
            table[name][term] = float(f"{price / unit:.4g}")
    return table


def _loss(prices, amounts, nanoseconds, sharpness):
    """The time lost by a soft choice, plus the error of the estimates; and the gradient of that sum."""
    timed = np.isfinite(nanoseconds)
    estimates = amounts @ prices + 1
    times = np.where(timed, nanoseconds, 1)
    lost = np.where(timed, np.log(times / nanoseconds.min(axis=1, keepdims=True)), 0)
    scores = np.where(timed, -sharpness * np.log(estimates), -np.inf)
    chances = np.exp(scores - scores.max(axis=1, keepdims=True))
    chances /= chances.sum(axis=1, keepdims=True)
    expected = (chances * lost).sum(axis=1, keepdims=True)
    errors = np.where(timed, np.log(estimates / times), 0)
    loss = expected.sum() + ACCURACY_WEIGHT * (errors**2).sum()
    slopes = 2 * ACCURACY_WEIGHT * errors - sharpness * chances * (lost - expected)
    return loss, np.einsum("rs,rsc->c", slopes / estimates, amounts)


def report(selector, rows, prices):
    """Print how good the choices are, and how much slower the tasks would be without each schedule."""
    ratios = []
    for row in rows:
        seconds = row["seconds"]
        _, chosen = min((cost(row["terms"][name], prices[name]), name) for name in seconds)
        best = min(seconds, key=seconds.get)
        ratios.append(seconds[chosen] / seconds[best])
        if ratios[-1] > TOLERANCE:
            print(f"  {ratios[-1]:.2f}x: {chosen} for {best} on {row['label']}")
    good = np.mean(np.array(ratios) <= TOLERANCE)
    print(f"{selector}: {good:.1%} of {len(rows)} within {TOLERANCE}x of the best; mean {_mean(ratios):.3f}x")
    for name in prices:
        won = [sorted(s.values()) for row in rows if min(s := row["seconds"], key=s.get) == name]
        gains = [times[1] / times[0] for times in won if len(times) > 1] or [1]
        print(f"  {name} is the best on {len(won) / len(rows):.0%}, by {_mean(gains):.2f}x")


def _mean(ratios):
    return np.exp(np.mean(np.log(ratios)))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--check", action="store_true", help="only report on the table as it is")
    parser.add_argument("table", type=Path)
    parser.add_argument("timings", type=Path, nargs="+")
    options = parser.parse_args()
    by_selector = defaultdict(list)
    for path in options.timings:
        for row in map(json.loads, path.read_text().splitlines()):
            by_selector[row["selector"]].append(row)
    table = json.loads(options.table.read_text()) if options.table.exists() else {}
    for selector, rows in by_selector.items():
        if not options.check:
            table[selector] = fit(rows)
        report(selector, rows, table[selector])
    if not options.check:
        options.table.write_text(json.dumps(table, indent=2) + "\n")


if __name__ == "__main__":
    main()
