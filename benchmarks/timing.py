"""Timing contenders in turn, so that a drift of the machine falls on all of them."""

import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

Call: TypeAlias = Callable[[], Any]
#: Takes one sample of a call's seconds.
Sampler: TypeAlias = Callable[[], float]

ROUNDS = 7
_SAMPLE_SECONDS = 0.008


class Timing(NamedTuple):
    seconds: float
    spread: float
    """The range between the quartiles of the rounds, over their median."""


def race(samplers: Mapping[str, Sampler], rounds: int = ROUNDS, drops_slow: bool = True) -> dict[str, Timing]:
    """Contenders that are three times behind the best peer after two rounds stop there."""
    samples: dict[str, list[float]] = {name: [] for name in samplers}
    for turn in range(rounds):
        peers = [min(taken) for name, taken in samples.items() if taken and name not in ("poolkit", "roof")]
        for name, sampler in samplers.items():
            if (
                turn < 2
                or not drops_slow
                or name in ("poolkit", "roof")
                or min(samples[name]) < 3 * min(peers)
            ):
                samples[name].append(sampler())
    timings = {}
    for name, taken in samples.items():
        low, median, high = statistics.quantiles(taken, method="inclusive")
        timings[name] = Timing(median, (high - low) / median)
    return timings


def settle() -> None:
    """Wait until the previous library's threads have stopped spinning."""
    for _ in range(200):
        before = time.process_time()
        time.sleep(0.004)
        if time.process_time() - before < 0.001:
            return


def on_host(call: Call) -> Sampler:
    """The median of a burst of calls, after one that warms the caches and wakes the threads."""

    def sample() -> float:
        settle()
        call()
        times, end = list[float](), time.perf_counter() + _SAMPLE_SECONDS
        while not times or (time.perf_counter() < end + (len(times) < 3) * 0.05):
            start = time.perf_counter()
            call()
            times.append(time.perf_counter() - start)
        return statistics.median(times)

    return sample


def on_device(call: Call, elapsed: Callable[[Call], float], calls: int = 10) -> Sampler:
    """The mean of a burst between two device events, after a call that warms up."""

    def burst() -> None:
        for _ in range(calls):
            call()

    def sample() -> float:
        call()
        return elapsed(burst) / calls

    return sample
