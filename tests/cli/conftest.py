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


@pytest.fixture(params=["whole", "streamed"])
def any_size(request, monkeypatch):
    if request.param == "streamed":
        reading = needs.module("poolkit.cli.files.reading")
        monkeypatch.setattr(reading, "STREAMED_BYTES", 0)
        monkeypatch.setattr(reading, "_CHUNK_BYTES", 1100)
