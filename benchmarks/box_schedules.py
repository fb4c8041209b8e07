"""Times every CPU schedule of the ROI operators on random layers, as input for ``tools/fit_costs.py``.

python -m benchmarks.box_schedules SEED FIRST LAST > timings.jsonl
"""

import json
import sys
import timeit
from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Any

import poolkit as pk
from benchmarks import draws
from benchmarks.layers import MAP_STRIDE, Layer
from poolkit.api.call import call
from poolkit.api.prepare import forget
from poolkit.api.requests.backward import Backward
from poolkit.api.requests.roi import AlignBoxes, PoolBoxes
from poolkit.core import selection


def passes(layer: Layer, trains: bool) -> list[Callable[[], Any]]:
    """The forward and the backward pass of a layer."""
    x, rois = layer.tensors("cpu")
    record = AlignBoxes if layer.op.endswith("align") else PoolBoxes
    options = {**layer.keywords, "position_sensitive": layer.op.startswith("ps")}
    request = record(*layer.arguments, 1 / MAP_STRIDE, **options, trains=True)
    results = call(request, (x, rois))
    y, *indices = results if isinstance(results, tuple) else (results,)
    backward = Backward(request, layer.shape, layer.channels_last)
    return [
        partial(call, request._replace(trains=trains), (x, rois)),
        partial(call, backward, (y, rois, *indices)),
    ]


def seconds(work: Callable[[], Any]) -> float:
    work()
    return min(timeit.repeat(work, number=1, repeat=4))


def timings(work: Callable[[], Any]) -> dict[str, Any]:
    forget()
    with selection.observed() as choices:
        work()
    row = {"selector": choices[0].selector, "terms": choices[0].terms, "seconds": {}}
    for name in choices[0].terms:
        forget()
        with selection.observed(force=name):
            row["seconds"][name] = seconds(work)
    return row


def main(seed: int, first: int, last: int) -> None:
    pk.set_num_threads(1)
    for number in islice(draws.numbers(["roi", "ps_roi_align"], [2]), first, last):
        layer = draws.draw(seed, number, draws.CPU)
        for work in passes(layer, trains=number % 2 == 0):
            print(json.dumps({"label": str(layer), **timings(work)}), flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
