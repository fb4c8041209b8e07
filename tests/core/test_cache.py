"""The cache of compiled kernels."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest

import poolkit as pk
from poolkit.core import cache
from support import needs

COUNT_COMPILATIONS = """
from poolkit.cpu.runtime import jit
compiled, emit = [], jit._emit
jit._emit = lambda *arguments: compiled.append(1) or emit(*arguments)
pk.set_num_threads(2)
x = np.arange(2**20, dtype=np.int32).reshape(1024, 1024)
assert np.array_equal(pk.max_pool2d(x, 2), x[1::2, 1::2])
print(len(compiled) > 0)
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("POOLKIT_CACHE", str(tmp_path))
    return tmp_path / "kernels"


def entries(folder):
    return sorted(folder.glob("*/*"))


def test_a_second_process_compiles_nothing_unless_the_code_would_differ(folder):
    assert [needs.python(COUNT_COMPILATIONS) for _ in range(2)] == ["True", "False"]
    newer = "import llvmlite; llvmlite.__version__ += '.1'"
    assert needs.python(newer + COUNT_COMPILATIONS) == "True"


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-1], lambda b: b[:40] + b"?" + b[41:]])
def test_a_damaged_entry_is_made_again(folder, damage):
    cache.cached(b"key", lambda: b"machine code")
    (entry,) = entries(folder)
    entry.write_bytes(damage(entry.read_bytes()))
    assert cache.cached(b"key", lambda: b"made again") == b"made again"
    assert cache.cached(b"key", pytest.fail) == b"made again"


def test_an_entry_under_another_name_is_not_used(folder):
    cache.cached(b"a", lambda: b"a"), cache.cached(b"b", lambda: b"b")
    first, second = entries(folder)
    first.write_bytes(second.read_bytes())
    assert [cache.cached(key, lambda key=key: key) for key in (b"a", b"b")] == [b"a", b"b"]


def test_the_oldest_entries_go_when_it_is_full(folder, monkeypatch):
    monkeypatch.setattr(cache, "LIMIT_BYTES", 64 * 3000)
    for number in range(600):
        cache.cached(b"%d" % number, lambda: bytes(900))
    assert 100_000 < sum(entry.stat().st_size for entry in entries(folder)) <= cache.LIMIT_BYTES


@pytest.mark.parametrize("setting", ["off", "0", "a file/below it"])
def test_without_a_usable_folder_everything_is_made(tmp_path, monkeypatch, setting):
    monkeypatch.chdir(tmp_path), monkeypatch.setenv("POOLKIT_CACHE", setting)
    (tmp_path / "a file").touch()
    assert [cache.cached(b"key", lambda made=made: made) for made in (b"1", b"2")] == [b"1", b"2"]
    assert os.listdir(tmp_path) == ["a file"]


@pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX permissions")
def test_it_is_private_and_a_folder_that_others_can_write_is_ignored(folder):
    cache.cached(b"key", lambda: b"ours")
    assert folder.stat().st_mode & 0o777 == 0o700
    folder.chmod(0o777)
    assert cache.cached(b"key", lambda: b"made again") == b"made again"


def test_writers_at_once_never_show_half_an_entry(folder):
    def fetch(turn):
        return cache.cached(b"%d" % (turn // 8), lambda: bytes([turn // 8]) * 200_000)

    assert [set(code) for code in ThreadPoolExecutor(8).map(fetch, range(64))] == [
        {t // 8} for t in range(64)
    ]


def test_a_write_that_fails_leaves_no_draft(folder):
    with mock.patch.object(os, "replace", side_effect=OSError):
        assert cache.cached(b"key", lambda: b"code") == b"code"
    assert not entries(folder)


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, value in {"HOME": tmp_path, "USERPROFILE": tmp_path, "POOLKIT_CACHE": "~/x"}.items():
        monkeypatch.setenv(name, str(value))
    cache.cached(b"key", lambda: b"code")
    assert os.listdir(tmp_path) == ["x"]


def run_from(place, script):
    """Runs a script with the copy of poolkit that is in a folder or an archive."""
    start = f"import sys; sys.path.insert(0, {str(place)!r}); import numpy as np, poolkit as pk\n"
    start += "assert pk.__file__.startswith(sys.path[0])\n"
    return subprocess.check_output([sys.executable, "-c", start + script], text=True).strip()


@pytest.mark.heavy
def test_old_code_is_never_stored_under_an_upgrades_key(folder, tmp_path):
    shutil.copytree(pk.__path__[0], tmp_path / "site" / "poolkit")
    upgrade = "import os; os.utime(pk.cpu.codegen.builder.__file__)"
    assert run_from(tmp_path / "site", upgrade + COUNT_COMPILATIONS) == "True"
    assert [run_from(tmp_path / "site", COUNT_COMPILATIONS) for _ in range(2)] == ["True", "False"]


@pytest.mark.heavy
def test_poolkit_runs_from_a_zip_file(folder, tmp_path):
    archive = shutil.make_archive(tmp_path / "site", "zip", os.path.dirname(pk.__path__[0]), "poolkit")
    assert [run_from(archive, COUNT_COMPILATIONS) for _ in range(2)] == ["True", "False"]
    os.utime(archive)
    assert run_from(archive, COUNT_COMPILATIONS) == "True"
