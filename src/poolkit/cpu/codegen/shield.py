"""The one way into LLVM, which neither Ctrl-C nor a fork can leave half done."""

import _thread
import atexit
import os
import threading
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")

_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


@atexit.register
def _wait_for_abandoned_work() -> None:
    with _lock:
        pass


def shielded(work: Callable[[], T]) -> T:
    """Run code that uses llvmlite. It must not let a live llvmlite object be freed elsewhere.

    An exception in the wrong place would leave llvmlite's lock held, or free a context before its module.
    Only the main thread gets those from signals, so it hands the work to another thread and waits.
    """
    outcome: list[Any] = []
    done = _thread.allocate_lock()

    def run() -> None:
        try:
            with _lock:
                outcome[:] = work(), None
        except BaseException as error:
            outcome[:] = None, error
        done.release()

    done.acquire()
    try:
        if threading.current_thread() is threading.main_thread():
            _thread.start_new_thread(run, ())
        else:
            run()
    except RuntimeError:  # The interpreter is shutting down, or the system has no more threads.
        run()
    done.acquire()
    result, error = outcome
    if error:
        raise error
    return result  # type: ignore[no-any-return]
