"""The selector, and the fitter that writes its tables."""

import json
import runpy

import numpy as np
import pytest

from poolkit.core import selection
from support import needs


@pytest.fixture
def selector(tmp_path, monkeypatch):
    """A task is a number of cells. One schedule is dear to start, and takes only even numbers."""
    package = tmp_path / tmp_path.name
    (package / "costs").mkdir(parents=True)
    (package / "__init__.py").touch()
    prices = {"plain": {"calls": 0, "cells": 2}, "paired": {"calls": 100, "cells": 1}}
    (package / "costs" / "toy.json").write_text(json.dumps({"sums": prices}))
    monkeypatch.syspath_prepend(tmp_path)

    def schedule(name, step):
        return selection.Schedule(
            name, lambda n: n % step == 0, lambda n: {"calls": 1, "cells": n}, lambda _: name
        )

    return selection.Selector("sums", package.name, (schedule("plain", 1), schedule("paired", 2)))


def test_the_cheapest_supported_schedule_wins(selector):
    assert [selector.plan(cells, "toy") for cells in (98, 100, 102, 103)] == [
        "plain",
        "plain",
        "paired",
        "plain",
    ]


def test_a_preferred_schedule_counts_only_where_it_is_supported(selector):
    assert selector.plan(2, "toy", "paired") == "paired"
    assert selector.plan(3, "toy", "paired") == selector.plan(2, "toy", "gone") == "plain"


def test_a_forced_schedule_runs_or_is_refused(selector):
    with selection.observed("paired") as choices:
        assert selector.plan(2, "toy", "plain") == "paired"
        with pytest.raises(selection.Unsupported, match="cannot use paired"):
            selector.plan(3, "toy")
    assert [(choice.schedule, list(choice.terms)) for choice in choices] == [("paired", ["paired"])]
    assert selector.plan(2, "toy") == "plain"


def test_the_fitter_finds_the_prices_behind_timings():
    needs.module("scipy")
    fit = runpy.run_path(str(needs.ROOT / "tools" / "fit_costs.py"))["fit"]
    rows = [
        {
            "terms": {name: {"calls": 1, "cells": cells} for name in ("plain", "paired")},
            "seconds": {"plain": 2e-9 * cells, "paired": 1e-9 * (cells + 1e4)},
        }
        for cells in np.geomspace(1e3, 1e5, 40)
    ]
    prices = fit(rows)
    for row in rows:
        chosen = min(prices, key=lambda name: selection.cost(row["terms"][name], prices[name]))
        assert row["seconds"][chosen] <= 1.05 * min(row["seconds"].values())
