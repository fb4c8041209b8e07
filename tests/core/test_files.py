"""An output appears whole or not at all, and no draft outlives its run."""

import signal
import subprocess
import sys

import pytest

from poolkit.core.files import replacing

WRITER = """
import sys, time
from pathlib import Path
from poolkit.cli import signals
from poolkit.core.files import replacing
signals.exit_cleanly()
with replacing(Path(sys.argv[1])) as draft:
    draft.write_text("half")
    print(flush=True)
    time.sleep(60)
"""


def write(path, text):
    with replacing(path) as draft:
        draft.write_text(text)


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
@pytest.mark.parametrize(
    "name", ["SIGKILL", *(pytest.param(n, marks=pytest.mark.heavy) for n in ("SIGHUP", "SIGTERM", "SIGUSR1"))]
)
def test_a_signal_leaves_the_old_output_and_no_draft(tmp_path, name):
    write(tmp_path / "out", "old")
    with subprocess.Popen([sys.executable, "-c", WRITER, tmp_path / "out"], stdout=subprocess.PIPE) as run:
        run.stdout.readline()
        write(tmp_path / "other", "")
        assert len([*tmp_path.glob(".poolkit-*/out")]) == 1, "a live run's draft is left alone"
        run.send_signal(getattr(signal, name))
    if name == "SIGKILL":
        write(tmp_path / "other", "")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["other", "out"]
    assert (tmp_path / "out").read_text() == "old"


def test_a_folder_that_a_dead_run_had_moved_aside_returns(tmp_path):
    (tmp_path / f".poolkit-{'0' * 32}/replaced/old.zarr").mkdir(parents=True)
    write(tmp_path / "other", "")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["old.zarr", "other"]


def test_a_missing_folder_is_not_made(tmp_path):
    with pytest.raises(OSError, match="cannot be written"):
        write(tmp_path / "typo" / "out", "")
    assert not [*tmp_path.iterdir()]
