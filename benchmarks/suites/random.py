"""Layers drawn from a seed."""

import itertools
from collections.abc import Iterator

from benchmarks import autograd, draws
from benchmarks.options import Options
from benchmarks.results import Result


def run(options: Options) -> Iterator[Result]:
    numbers = itertools.islice(draws.numbers(options.only or ["pooling", "roi"], options.rank), options.count)
    scale = draws.GPU if autograd.has_gpu(options) else draws.CPU
    scale = scale._replace(elements=scale.elements * options.times, reads=scale.reads * options.times)
    return autograd.results([draws.draw(options.seed, n, scale) for n in options.rows or numbers], options)
