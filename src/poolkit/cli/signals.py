"""Ending by an exception on any signal that would end the process, so that drafts are removed."""

import signal
import sys

_NAMES = "SIGINT SIGTERM SIGHUP SIGQUIT SIGUSR1 SIGUSR2 SIGALRM SIGVTALRM SIGPROF SIGXCPU SIGPWR SIGBREAK"


def exit_cleanly() -> None:
    """A signal that the caller has us ignore, as ``nohup`` does, stays ignored."""
    known = [getattr(signal, name) for name in _NAMES.split() if hasattr(signal, name)]
    fatal = [
        number for number in known if signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler)
    ]

    def leave(received: int, frame: object) -> None:
        for number in fatal:  # A second one must not cut the clearing up short.
            signal.signal(number, signal.SIG_IGN)
        sys.exit(128 + received)

    for number in fatal:
        signal.signal(number, leave)
