"""Layers of deployed models, drawn from a seed, against every runtime that takes them."""

import math
from collections.abc import Iterator

import numpy as np

from benchmarks.options import Options
from benchmarks.results import Result
from benchmarks.suites import named
from benchmarks.workloads import Row

_FORMS = (("float32", "NCHW"), ("float32", "NHWC"), ("uint8", "NHWC"))


def draw(seed: int, number: int) -> Row:
    """One image of 16 to 832 channels and 40 thousand to 3 million elements. Only odd windows are padded."""
    rng = np.random.default_rng([seed, number])

    def log_uniform(least: float, most: float) -> float:
        return math.exp(rng.uniform(math.log(least), math.log(most)))

    channels = round(log_uniform(16, 832) / 8) * 8
    cells = log_uniform(40e3, 3e6) / channels
    height = max(round(math.sqrt(cells * log_uniform(2 / 3, 3 / 2))), 7)
    size = channels, height, max(round(cells / height), 7)
    op = ("max", "max", "avg", "avg", "global")[rng.integers(5)]
    kernel = int(rng.integers(2, 6))
    window = kernel, int(rng.integers(1, kernel + 1)), kernel // 2 * int(rng.integers(2)) * (kernel % 2)
    window_name = "" if op == "global" else " " + "/".join(map(str, window))
    name = f"#{number} {op}{window_name} {'x'.join(map(str, size))}"
    return Row(name, op, size, () if op == "global" else window, 1, *_FORMS[number % len(_FORMS)])


def run(options: Options) -> Iterator[Result]:
    rows = [draw(options.seed, number) for number in options.rows or range(options.count)]
    return named.results(rows, lambda row: f"{row.dtype} {row.layout}", options)
