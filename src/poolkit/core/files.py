"""Writing a file or folder so that it appears whole or not at all."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to write to, of the same name, which takes the place of ``path`` on success."""
    try:
        folder = Path(tempfile.mkdtemp(prefix=".poolkit-", dir=path.parent))
    except OSError as error:
        raise OSError(f"{path} cannot be written: {error.strerror}") from None
    try:
        draft = folder / path.name
        yield draft
        if draft.is_file():
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
            if path.is_file():
                shutil.copymode(path, draft)
            draft.replace(path)
        else:
            _replace_folder(draft, path, folder / f"{path.name}.old")
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _replace_folder(draft: Path, path: Path, aside: Path) -> None:
    """A folder cannot be renamed over another, so the old one steps aside, and returns if that fails."""
    try:
        if os.path.lexists(path):
            path.rename(aside)
        draft.rename(path)
    except BaseException:
        if os.path.lexists(aside) and not os.path.lexists(path):
            aside.rename(path)
        raise
