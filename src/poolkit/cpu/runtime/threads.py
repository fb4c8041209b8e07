"""How many threads a call may use."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache, lru_cache
from itertools import accumulate
from pathlib import Path

from poolkit.core import checks

MAX_THREADS = 256

_chosen: int | None = None
_alone = ContextVar("alone", default=False)


def set_num_threads(n: int) -> None:
    """Let each later CPU call use up to ``n`` threads, the caller's included.

    >>> before = get_num_threads()
    >>> set_num_threads(1)
    >>> get_num_threads()
    1
    >>> set_num_threads(before)
    """
    global _chosen
    _chosen = checks.integer("n", n, 1, MAX_THREADS)


def get_num_threads() -> int:
    """The most threads that a CPU call will use.

    Without `set_num_threads` it is ``POOLKIT_NUM_THREADS``, or else the processors that this process
    may run on, within its container's quota.
    """
    if _alone.get():
        return 1
    return (
        _chosen or _from_environment() or min(_processors(int(time.monotonic() * 50)), _quota(), MAX_THREADS)
    )


@contextmanager
def single_threaded() -> Iterator[None]:
    """For a task whose scheduler already runs one on every core. Other threads are not affected."""
    token = _alone.set(True)
    try:
        yield
    finally:
        _alone.reset(token)


@cache
def _from_environment() -> int | None:
    text = os.environ.get("POOLKIT_NUM_THREADS", "").strip()
    if not text:
        return None
    return checks.integer("POOLKIT_NUM_THREADS", int(text) if text.isdecimal() else text, 1, MAX_THREADS)


@lru_cache(maxsize=1)
def _processors(*_: int) -> int:
    """The key changes 50 times a second, since asking the system on every call would slow small ones."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _quota(root: Path = Path("/")) -> int:
    """The tightest CPU quota of this process's control groups and their ancestors, in whole processors."""
    folders = {""}
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            folders |= {*accumulate(f"/{name}" for name in line.split(":", 2)[-1].split("/") if name)}
    versions = (("", ["cpu.max"]), ("cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]))
    limits = [MAX_THREADS]
    for folder in folders:
        for controller, files in versions:
            with suppress(OSError, ValueError):
                base = root / f"sys/fs/cgroup/{controller}{folder}"
                quota, period = map(int, " ".join((base / name).read_text() for name in files).split())
                if quota > 0:
                    limits.append(max(quota // period, 1))
    return min(limits)
