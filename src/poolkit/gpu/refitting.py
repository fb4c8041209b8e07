"""A size that keeps coming back gets kernels of its own, which another thread compiles meanwhile.

They give the same bits as the kernels for any size, so a caller can tell the change only by its speed.
"""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from poolkit.core.errors import DeviceError
from poolkit.core.tracing.replay import replayed
from poolkit.gpu.runtime.device import Launcher

#: A size is hot after so many calls.
HOT_CALLS = 32
#: CUDA never unloads a kernel, so a process refits only so many sizes.
MOST_SIZES = 256

#: Held while a size is being compiled. With one at a time, the interpreter's exit never waits long.
_compiling = threading.Lock()
_sizes = 0


@replayed
def refitting(general: Launcher, fit: Callable[[], Callable[[], Launcher]]) -> Launcher:
    """``fit`` plans and compiles, and returns a function that loads the code.

    The caller's thread loads it, since a driver may refuse another thread that during a graph capture.
    """
    launcher = general
    countdown = HOT_CALLS
    ready: list[Callable[[], Launcher]] = []

    def compile_aside() -> None:
        try:
            with suppress(DeviceError):  # The kernels for any size remain right.
                ready.append(fit())
        finally:
            _compiling.release()

    def launch(arrays: tuple[Any, ...], stream: Any, epoch: int, receipt: Any) -> bool:
        nonlocal launcher, countdown
        countdown -= 1
        if not countdown and not _start(compile_aside):
            countdown = HOT_CALLS
        if ready:
            with suppress(IndexError):  # Another thread was quicker.
                launcher = ready.pop()()
        return launcher(arrays, stream, epoch, receipt)

    return launch


def _start(work: Callable[[], None]) -> bool:
    global _sizes
    if _sizes >= MOST_SIZES or not _compiling.acquire(blocking=False):
        return False
    _sizes += 1
    try:
        threading.Thread(target=work, name="poolkit-refitting").start()
    except RuntimeError:  # The system has no more threads, or the interpreter is exiting.
        _compiling.release()
    return True


def wait() -> None:
    """Returns once nothing is being compiled, so that a benchmark can time in peace."""
    with _compiling:
        pass
