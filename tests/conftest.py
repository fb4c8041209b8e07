import os
import tempfile
from collections import Counter

import pytest

import poolkit as pk
from poolkit.cpu.codegen.target import host_target
from support import needs

QUICK_SEEDS = 4


@pytest.fixture(params=["reference", "cpu", "opencl", "cuda"])
def device(request):
    return needs.backend(request.param)


@pytest.fixture(params=["cpu", "opencl", "cuda"])
def compiled(request):
    """Each back end that generates code."""
    return needs.backend(request.param)


@pytest.fixture(params=["opencl", "cuda"])
def gpu(request):
    return needs.backend(request.param)


@pytest.fixture(params=needs.X86_LEVELS)
def level(request):
    """Each x86 instruction set that this processor has."""
    if host_target().name not in needs.X86_LEVELS[: needs.X86_LEVELS.index(request.param) + 1]:
        pytest.skip(f"this processor cannot run {request.param}")
    return request.param


@pytest.fixture
def set_threads():
    before = pk.get_num_threads()
    yield pk.set_num_threads
    pk.set_num_threads(before)


@pytest.fixture(autouse=True)
def tuning_file(tmp_path, monkeypatch):
    """No test reads or writes the user's own tuning file."""
    path = tmp_path / "tuning" / "tuning.json"
    monkeypatch.setenv("POOLKIT_TUNING_FILE", str(path))
    return path


def pytest_configure(config):
    """No test touches the user's own cache. The workers of one run share one, which starts empty."""
    if not hasattr(config, "workerinput"):
        folder = tempfile.TemporaryDirectory(prefix="poolkit-cache-")
        config.add_cleanup(folder.cleanup)
        os.environ["POOLKIT_CACHE"] = folder.name


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """``make test`` takes only the start of each sweep, and less of it on OpenCL, where compiling is slow."""
    on_opencl = Counter()
    for item in items:
        parameters = getattr(getattr(item, "callspec", None), "params", {})
        is_opencl = any(parameters.get(fixture) == "opencl" for fixture in ("device", "compiled", "gpu"))
        if parameters.get("seed", 0) >= (1 if is_opencl else QUICK_SEEDS):
            item.add_marker(pytest.mark.heavy)
        elif is_opencl and "seed" not in parameters:
            on_opencl[item.function] += 1
            if on_opencl[item.function] > 1:
                item.add_marker(pytest.mark.heavy)


def pytest_terminal_summary(terminalreporter):
    """Each reason for a skip, once."""
    reasons = Counter(report.longrepr[2] for report in terminalreporter.stats.get("skipped", []))
    for reason, count in reasons.items():
        terminalreporter.write_line(f"{count} x {reason}")
