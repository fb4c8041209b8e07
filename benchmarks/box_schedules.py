"""Time every schedule of boxes, unpooling or image gradients on random layers, for ``tools/fit_costs.py``.

python -m benchmarks.box_schedules boxes TIMINGS.jsonl --seed 1 --count 100 [--device cuda]
"""

import argparse
import json
import time
import timeit
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import count, islice
from pathlib import Path
from typing import Any

import numpy as np

import poolkit as pk
from benchmarks import draws, race
from benchmarks.layers import MAP_STRIDE, Layer
from poolkit.api.call import call
from poolkit.api.requests.backward import Backward
from poolkit.api.requests.roi import AlignBoxes, PoolBoxes
from poolkit.api.requests.unpooling import Unpool
from poolkit.api.size_classes import forget
from poolkit.core import selection

Pass = tuple[str, Callable[[], Any]]


def _passes(layer: Layer, request: Any, device: str) -> Iterator[Pass]:
    x, other = layer.tensors(device)
    y, *indices = race.as_tuple(call(request, (x, other)))
    is_last = layer.channels_last and layer.shape[1] > 1
    y = layer.in_order(y)  # An input of one pixel does not show its order.
    yield f"{layer} forward", partial(call, request, (x, other), check=False)
    yield f"{layer} backward", partial(call, Backward(request, tuple(x.shape), is_last), (y, other, *indices))


def _layers(kinds: list[str], seed: int, device: str) -> Iterator[Layer]:
    scale = draws.CPU if device == "cpu" else draws.GPU
    return (draws.draw(seed, number, scale) for number in draws.numbers(kinds, [2]))


def boxes(seed: int, device: str) -> Iterator[Iterator[Pass]]:
    for layer in _layers(["roi", "ps"], seed, device):
        record: Any = AlignBoxes if layer.op.endswith("align") else PoolBoxes
        options = {**layer.keywords, "position_sensitive": layer.op.startswith("ps")}
        yield _passes(layer, record(*layer.arguments, 1 / MAP_STRIDE, **options, trains=True), device)


def unpooling(seed: int, device: str) -> Iterator[Iterator[Pass]]:
    """Every second layer has its windows side by side, as most real ones do."""
    for number, layer in enumerate(_layers(["unpool"], seed, device)):
        side = layer.arguments[0]
        layer = replace(layer, arguments=(side, side, 0)) if number % 2 else layer
        yield _passes(layer, Unpool(*layer.arguments)._replace(output_size=layer.shape[2:]), device)


def gradients(seed: int, device: str) -> Iterator[Iterator[Pass]]:
    for number in count():
        rng = np.random.default_rng([seed, number])
        shape = *np.exp(rng.uniform(np.log(16), np.log(1400), 2)).astype(int), rng.choice([1, 3])
        image = rng.integers(256, size=shape).astype(rng.choice(["uint8", "float32"]))
        yield iter([(f"sobel {image.shape} {image.dtype}", partial(pk.sobel, image, layout="HWC"))])


def _seconds(work: Callable[[], Any], device: str) -> float:
    work()
    if device == "cuda":
        return race.in_a_busy_stream(work)
    return min(timeit.repeat(work, timer=time.thread_time, number=1, repeat=5))


def timings(work: Callable[[], Any], device: str) -> dict[str, Any]:
    """The times are left out if there is no choice."""
    forget()
    with selection.observed() as choices:
        work()
    selector, _, terms = choices[0] if choices else ("", "", {})
    seconds = {}
    for name in terms if len(terms) > 1 else ():
        forget()
        with selection.observed(force=name):
            seconds[name] = _seconds(work, device)
    return {"selector": selector, "terms": terms, "seconds": seconds}


def main() -> None:
    families = {family.__name__: family for family in (boxes, unpooling, gradients)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("family", choices=families)
    parser.add_argument("timings", type=Path)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--device", default="cpu", choices=("cpu", "cuda"), help="cuda is for boxes")
    options = parser.parse_args()
    race.age_heap()
    pk.set_num_threads(1)
    with options.timings.open("w") as file:
        for passes in islice(families[options.family](options.seed, options.device), options.count):
            for label, work in passes:
                if (row := timings(work, options.device))["seconds"]:
                    print(json.dumps({"label": label, **row}), file=file, flush=True)


if __name__ == "__main__":
    main()
