"""Ctrl-C, during a compilation and during a long call."""

from dataclasses import replace

import numpy as np
import pytest

import poolkit as pk
from poolkit.api.size_classes import forget
from poolkit.cpu import executable
from poolkit.cpu.runtime import job
from support import cases, needs

INTERRUPT_EVERYWHERE = """
import itertools, sys, threading
from poolkit.api.size_classes import forget
from poolkit.cpu.runtime.job import compile_variant
x = np.arange(4, dtype=np.uint8).reshape(2, 2)
pk.max_pool2d(x, 1)
sys.unraisablehook = lambda _: None

def interrupted(at):
    "Whether the first call was stopped, as a signal would stop it, at so many calls into the runtime."
    calls = itertools.count()
    def profile(frame, event, _):
        name = frame.f_globals["__name__"]
        if any(part in name for part in ("llvmlite", "runtime", "shield", "cache")) and next(calls) == at:
            raise KeyboardInterrupt
    forget(), compile_variant.cache_clear()
    sys.setprofile(profile)
    try:
        pk.max_pool2d(x, 2)
    except KeyboardInterrupt:
        pass
    sys.setprofile(None)
    return next(calls) > at

def works():
    results.append(pk.max_pool2d(x, 2).item())

for at in itertools.takewhile(interrupted, itertools.count(0, STEP)):
    results = []
    (other := threading.Thread(target=works, daemon=True)).start(), other.join(20)
    assert results == [3], at
print(at > 50)
"""


@pytest.mark.parametrize("step", [13, pytest.param(1, marks=pytest.mark.heavy)])
def test_an_interrupt_at_any_call_of_a_compilation_leaves_the_process_working(step):
    assert needs.python(f"STEP = {step}" + INTERRUPT_EVERYWHERE, POOLKIT_CACHE="off") == "True"


@pytest.mark.parametrize("threads", [1, 2])
def test_a_call_that_would_take_an_hour_ends_on_ctrl_c(threads):
    script = f"""
    import signal, threading
    signal.signal(signal.SIGINT, signal.default_int_handler)
    pk.set_num_threads({threads})
    x = np.broadcast_to(np.ones(10**7, np.uint8), (10**7, 1, 10**7))
    pk.adaptive_max_pool2d(x[:8], 1)
    threading.Timer(0.3, signal.raise_signal, [signal.SIGINT]).start()
    try:
        pk.adaptive_max_pool2d(x, 1)
    except KeyboardInterrupt:
        print(pk.adaptive_max_pool2d(x[:2], 1).sum())
    """
    assert needs.python(script, timeout=60) == "2"


@pytest.mark.parametrize("operator", ["pool2d", "unpool2d", "roi_pool", "polar"])
def test_a_job_in_slices_gives_the_same_result(monkeypatch, operator):
    """A job that seems endless starts with a slice of one item."""
    monkeypatch.setattr(
        executable, "job_for", lambda plan, kind: job.job_for(replace(plan, cost=2**60), kind)
    )
    forget()
    assert sum(cases.check(cases.draw(operator, seed), "cpu") for seed in range(3))
    with pytest.raises(ValueError, match="row 40"):
        pk.roi_pool(np.ones((9, 9)), [[0, 0, 0, 5, 5]] * 40 + [[1, 0, 0, 5, 5]], 2)
    forget()
