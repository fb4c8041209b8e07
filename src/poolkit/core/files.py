"""Writing a file or folder so that it appears whole or not at all."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock

_PREFIX = ".poolkit-"
_ASIDE = "replaced"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to write to, of the same name, which takes the place of ``path`` on success.

    It lies in a hidden folder, which has room for scratch files too, and which is removed either way.
    """
    remove_dead_drafts(path.parent)
    folder = path.parent / f"{_PREFIX}{uuid.uuid4().hex}"
    with ExitStack() as stack:
        try:
            path.parent.stat()  # The lock would make a missing folder.
            stack.enter_context(_owning(folder))
            folder.mkdir()
        except OSError as error:
            raise OSError(f"{path} cannot be written: {error.strerror}") from None
        draft = folder / path.name
        yield draft
        if draft.is_file():
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
            if path.is_file():
                shutil.copymode(path, draft)
        elif os.path.lexists(path):  # A folder cannot be renamed over another, so the old one steps aside.
            (folder / _ASIDE).mkdir()
            path.rename(folder / _ASIDE / path.name)
        draft.replace(path)


@contextmanager
def _owning(folder: Path) -> Iterator[None]:
    """Holds a draft folder's lock, and clears up after it. The system frees a dead process's lock."""
    lock = folder.with_name(f"{folder.name}.lock")
    with FileLock(lock, timeout=0):
        try:
            yield
        finally:
            for old in folder.glob(f"{_ASIDE}/*"):
                if not os.path.lexists(folder.parent / old.name):
                    old.rename(folder.parent / old.name)
            shutil.rmtree(folder, ignore_errors=True)
            with suppress(OSError):  # Windows removes it on release.
                lock.unlink()


def remove_dead_drafts(parent: Path) -> None:
    user = os.getuid() if hasattr(os, "getuid") else 0
    for folder in parent.glob(_PREFIX + "[0-9a-f]" * 32):
        with suppress(OSError):  # Such as the timeout on the lock of a live run.
            if folder.lstat().st_uid == user and not folder.is_symlink():
                with _owning(folder):
                    pass
