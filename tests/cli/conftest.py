import sys

import pytest

from support import needs


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command in an empty folder. Returns what it printed, or raises SystemExit with its error."""
    app = needs.module("poolkit.cli.app")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(app.signals, "exit_cleanly", lambda: None)

    def command(line):
        monkeypatch.setattr(sys, "argv", ["poolkit", *line.split()])
        try:
            app.run()
        except SystemExit as end:
            if end.code:
                raise
        return "".join(capsys.readouterr())

    return command


@pytest.fixture(params=["whole", pytest.param("streamed", marks=pytest.mark.heavy)])
def any_size(request, monkeypatch):
    if request.param == "streamed":
        parts = needs.module("poolkit.cli.files.parts")
        monkeypatch.setattr(parts, "STREAMED_BYTES", 0)
        monkeypatch.setattr(parts, "CHUNK_BYTES", 1100)
        monkeypatch.setattr(needs.module("poolkit.cli.files.tiff.writing"), "TILE", 16)
