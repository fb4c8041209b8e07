"""The suites ``random`` and ``calls``."""

import itertools
from argparse import Namespace
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from benchmarks import autograd, draws, race
from benchmarks import calls as fixed
from benchmarks.layers import Layer
from benchmarks.results import Result


def _is_large(options: Namespace) -> bool:
    """OpenCL gets a GPU's layers beside CUDA, and a CPU's elsewhere."""
    return options.device != "cpu" and torch.cuda.is_available()


def _results(layers: Sequence[Any], options: Namespace) -> Iterator[Result]:
    if options.device == "opencl":
        from benchmarks import opencl

        return opencl.results([layer for layer in layers if isinstance(layer, Layer)])
    clock, rounds = race.wall_clock(options.device, options.threads), 5
    if options.kernels:
        clock, rounds = race.in_cuda_kernels, 1
    return autograd.Track(options.device, clock, rounds, options.modes, options.compile).results(
        layers, options.jobs
    )


def random(options: Namespace) -> Iterator[Result]:
    chosen = itertools.islice(draws.numbers(options.only or ["pooling", "roi"], options.rank), options.count)
    scale = draws.GPU if _is_large(options) else draws.CPU
    return _results([draws.draw(options.seed, number, scale) for number in options.rows or chosen], options)


def calls(options: Namespace) -> Iterator[Result]:
    layers = fixed.layers(_is_large(options))
    return _results([x for x in layers if not options.only or {x.name, x.kind} & {*options.only}], options)
