"""Timing contenders in turn, so that a drift of the machine falls on all of them."""

import statistics
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

Call: TypeAlias = Callable[[], Any]
#: Takes one sample of a call's seconds.
Clock: TypeAlias = Callable[[Call], float]

ROUNDS = 5
_BURST_SECONDS = 0.003
_QUEUED = 32
_OTHER_WORK_BYTES = 256 << 20


class Timing(NamedTuple):
    seconds: float
    spread: float
    """The range between the quartiles of the rounds, over their median."""

    @classmethod
    def of(cls, samples: list[float]) -> "Timing":
        if len(samples) == 1:
            return cls(samples[0], 0)
        low, median, high = statistics.quantiles(samples, method="inclusive")
        return cls(median, (high - low) / median)


def race(
    calls: Mapping[str, Call], clock: Clock, rounds: int = ROUNDS, patience: float = 0.1
) -> dict[str, Timing]:
    """The calls must be warm. One whose samples add up to ``patience`` seconds sits out the later rounds."""
    samples: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            if sum(samples[name]) < patience:
                samples[name].append(clock(call))
    return {name: Timing.of(taken) for name, taken in samples.items()}


def as_tuple(result: Any) -> tuple[Any, ...]:
    return tuple(result) if isinstance(result, tuple | list) else (result,)


def warmed(call: Call) -> Call:
    call()
    return call


def settled(call: Call) -> Call:
    """Our call on a GPU, once its size has the kernels that a size gets when it keeps coming back."""
    from poolkit.gpu import refitting

    for _ in range(refitting.HOT_CALLS + 1):
        for thread in threading.enumerate():  # By name, since the call may be another commit's.
            if thread.name.endswith("-refitting"):
                thread.join()
        call()
    return call


def seconds_of(call: Call) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _burst(call: Call) -> list[float]:
    times, end = list[float](), time.perf_counter() + _BURST_SECONDS
    while len(times) < 2 or time.perf_counter() < end:
        times.append(seconds_of(call))
    return times


def on_one_thread(call: Call) -> float:
    """The median of a burst, after another: a large cache takes several passes to keep new data.

    A long call is its own sample.
    """
    first = seconds_of(call)
    if first > 3 * _BURST_SECONDS:
        return first
    _burst(call)
    return statistics.median(_burst(call))


def on_threads(call: Call) -> float:
    """The same, once the previous library's threads have stopped spinning."""
    for _ in range(200):
        before = time.process_time()
        time.sleep(0.004)
        if time.process_time() - before < 0.001:
            break
    return on_one_thread(call)


def on_cuda(call: Call) -> float:
    """Wall time: the mean of a burst that starts and ends with an idle GPU."""
    import torch

    def burst(count: int) -> float:
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(count):
            call()
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / count

    first = burst(1)
    # A lone call does not overlap with the next, which only a long one can ignore.
    return first if first > 10 * _BURST_SECONDS else burst(max(int(_BURST_SECONDS / first), 2))


def in_a_busy_stream(call: Call) -> float:
    """The median time between two events around a call that is queued behind other work, as in a model.

    That work clears the GPU's cache. A call that makes the host wait, or is slow to launch, pays for it.
    """
    import torch

    other = torch.empty(_OTHER_WORK_BYTES, dtype=torch.uint8, device="cuda")

    def spans(count: int) -> list[float]:
        events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(count)]
        for start, end in events:
            other.zero_()
            start.record()
            call()
            end.record()
        torch.cuda.synchronize()
        return [start.elapsed_time(end) * 1e-3 for start, end in events]

    (first,) = spans(1)
    if first > 10 * _BURST_SECONDS:
        return first
    return statistics.median(spans(min(max(int(_BURST_SECONDS / first), 3), _QUEUED)))


def in_cuda_kernels(call: Call) -> float:
    """The time that a call's kernels, fills and copies take. The profiler slows the host from then on."""
    import torch
    from torch.profiler import ProfilerActivity, profile

    torch.cuda.synchronize()
    is_quick = seconds_of(lambda: (call(), torch.cuda.synchronize())) < _BURST_SECONDS
    for count in (4, 4, 1) if is_quick else (1, 1, 1):
        with profile(activities=[ProfilerActivity.CUDA]) as recording:
            # The profiler drops what seems to lie outside its span, and the two clocks differ a little.
            time.sleep(0.002)
            for _ in range(count):
                call()
            torch.cuda.synchronize()
            time.sleep(0.002)
        events = [e for e in recording.events() if e.device_type == torch.autograd.DeviceType.CUDA]
        if events and len(events) % count == 0:
            return sum(e.time_range.elapsed_us() for e in events) * 1e-6 / count
    raise RuntimeError("the profiler lost kernels three times in a row")


def in_a_full_queue(hold: Call, finish: Call, call: Call) -> float:
    """A device's time for a call, with the host out of the way: ``hold`` stalls it while the calls queue up.

    Profilers do not compare across APIs, since each adds its own microseconds to a kernel.
    """

    def drain(count: int) -> float:
        finish()
        start = time.perf_counter()
        hold()
        for _ in range(count):
            call()
        finish()
        return time.perf_counter() - start

    return (drain(1 + _QUEUED) - drain(1)) / _QUEUED


def age_heap() -> None:
    """Put glibc's allocator in the state of a process that has run for a while.

    It maps and faults in large blocks afresh until it has seen one freed. Without this, a row's time would
    depend on the rows before it.
    """
    bytes(31 << 20)
