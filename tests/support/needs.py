"""What a test needs from the machine. CI installs all but a GPU, so there a missing piece is a failure."""

import importlib
import os
import shutil
import subprocess
import sys
import textwrap
from functools import cache
from pathlib import Path

import pytest

from poolkit.api.backends import survey
from poolkit.gpu.runtime import open_device

TESTS = Path(__file__).parents[1]
ROOT = TESTS.parent
X86_LEVELS = ["avx512", "avx2", "sse4", "sse2"]


def missing(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def module(name):
    try:
        return importlib.import_module(name)
    except ImportError as error:
        return missing(f"needs {name} ({error}); `make test-all` installs it")


def program(name):
    return shutil.which(name) or missing(f"needs the program {name}")


@cache
def _absent():
    return survey()[1]


def backend(name):
    if name in ("opencl", "cuda") and name in _absent():
        (pytest.skip if name == "cuda" else missing)(_absent()[name])
    return name


def long_loops(device):
    if device == "opencl" and "llvmpipe" in open_device(device).traits.name:
        pytest.skip("llvmpipe ends a work-item's loops after 65,535 turns in all")


def python(script, *prefix, timeout=300, interpreter=sys.executable, **environment):
    """Run a script in a fresh process, and return what it printed. It must end cleanly."""
    path = os.pathsep.join([str(ROOT / "src"), str(TESTS), os.environ.get("PYTHONPATH", "")])
    done = subprocess.run(
        [*prefix, interpreter, "-c", "import numpy as np, poolkit as pk\n" + textwrap.dedent(script)],
        env=os.environ | {"PYTHONPATH": path} | environment,
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert done.returncode == 0, f"exit {done.returncode}\n{done.stdout[-2000:]}\n{done.stderr[-4000:]}"
    return (done.stdout + done.stderr).strip()


def queue():
    """On the first OpenCL device, in a context of its own."""
    cl, first = module("pyopencl"), open_device(backend("opencl")).place.handle.devices[:1]
    return cl.CommandQueue(cl.Context(first))
