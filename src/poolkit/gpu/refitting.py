"""A size that keeps coming back gets kernels of its own, which another thread compiles meanwhile.

They give the same bits as the kernels for any size, so a caller can tell the change only by its speed.
"""

import itertools
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from poolkit.core.errors import DeviceError
from poolkit.core.tracing.replay import bound, memory, replayed
from poolkit.gpu.runtime.device import Launcher

#: A size is hot after so many calls.
HOT_CALLS = 32
#: CUDA never unloads a kernel, so a process refits only so many sizes.
MOST_SIZES = 256

#: Held while a size is being compiled. With one at a time, the interpreter's exit never waits long.
_compiling = threading.Lock()
_sizes = 0


def refitting(general: Launcher, fit: Callable[[], Callable[[], Launcher]]) -> Launcher:
    """``fit`` plans and compiles, and returns a function that loads the code.

    The caller's thread loads it, since a driver may refuse another thread that during a graph capture.
    """
    return bound(_launch, memory([general]), memory(), replayed(itertools.count)(1), fit)


def _launch(
    launchers: list[Launcher], ready: list[Callable[[], Launcher]], calls: Iterator[int],
    fit: Callable[[], Callable[[], Launcher]], *arguments: Any,
) -> bool:  # fmt: skip
    """``launchers`` holds the general one, and in time the fitted one after it."""
    if len(launchers) == 1 and not next(calls) % HOT_CALLS and not ready:
        _start(launchers, ready, fit)
    if ready:
        with suppress(IndexError):  # Another thread was quicker.
            launchers.append(ready.pop()())
    return launchers[-1](*arguments)


def _start(
    launchers: list[Launcher], ready: list[Callable[[], Launcher]], fit: Callable[[], Callable[[], Launcher]]
) -> None:
    global _sizes

    def compile_aside() -> None:
        try:
            ready.append(fit())
        except DeviceError:  # The kernels for any size remain right.
            launchers.append(launchers[0])
        finally:
            _compiling.release()

    if _sizes >= MOST_SIZES or not _compiling.acquire(blocking=False):
        return
    _sizes += 1
    try:
        threading.Thread(target=compile_aside, name="poolkit-refitting").start()
    except RuntimeError:  # The system has no more threads, or the interpreter is exiting.
        _compiling.release()


def wait() -> None:
    """Returns once nothing is being compiled, so that a benchmark can time in peace."""
    with _compiling:
        pass
