"""Compiled kernels on disk, so that only the first process to need one compiles it.

An entry is a file named by the hash of its key. It starts with a hash of the key and the contents, and
appears by a rename, so processes need no lock. Whatever goes wrong here costs only a compilation.
"""

import hashlib
import os
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import platformdirs

LIMIT_BYTES = 256 << 20
_SUFFIX = ".kernel"
_DIGEST_BYTES = 32
# Entries are spread over folders with an equal share of the limit, so that a write lists only a few of them.
_SHARDS = 64


def cached(key: bytes, make: Callable[[], bytes]) -> bytes:
    """What ``make`` returns, which must depend on nothing but the key."""
    root, digest = _folder(), hashlib.sha256(key).digest()
    if root is None:
        return make()
    path = root / f"{digest[0] % _SHARDS:02}" / f"{digest.hex()}{_SUFFIX}"
    with suppress(OSError):
        entry = path.read_bytes()
        if entry[:_DIGEST_BYTES] == _seal(digest, contents := entry[_DIGEST_BYTES:]):
            with suppress(OSError):
                path.touch()
            return contents
    contents = make()
    with suppress(OSError):
        _write(path, _seal(digest, contents) + contents)
    return contents


def _stamp_source() -> bytes:
    """Tells this copy of poolkit from any other, by its files' sizes and dates, which are quick to read."""
    package = Path(__file__).absolute().parents[1]
    files = []
    for folder, folders, names in os.walk(package):
        folders[:] = [name for name in folders if name != "__pycache__"]
        files += [os.path.join(folder, name) for name in names]
    # A package without a folder lies in an archive, or in a frozen program.
    files = files or [str(path) for path in package.parents if path.is_file()] or [sys.executable]
    stamps = []
    for file in sorted(files):
        with suppress(OSError):
            status = os.stat(file)
            stamps.append((file, status.st_size, status.st_mtime_ns))
    return hashlib.sha256(repr(stamps).encode()).digest()


#: Taken on import. Later, the files may be those of a newer release than the one that is running.
SOURCE_STAMP = _stamp_source()


def _seal(digest: bytes, contents: bytes) -> bytes:
    return hashlib.sha256(digest + contents).digest()


def _folder() -> Path | None:
    """None if the cache is off, or if another user could put code there."""
    named = os.environ.get("POOLKIT_CACHE", "").strip()
    if named.lower() in ("off", "0", "false", "no"):
        return None
    folder = Path(os.path.expanduser(named) or platformdirs.user_cache_dir("poolkit")) / "kernels"
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except OSError:
        return None
    is_shared = os.name == "posix" and (status.st_uid != os.geteuid() or status.st_mode & 0o077)
    return None if is_shared else folder


def _write(path: Path, entry: bytes) -> None:
    """A draft has the suffix too, so one that a dead process left behind ages out like an entry."""
    path.parent.mkdir(exist_ok=True)
    handle, draft = tempfile.mkstemp(_SUFFIX, dir=path.parent)
    try:
        with open(handle, "wb") as stream:
            stream.write(entry)
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)
    room, files = LIMIT_BYTES // _SHARDS, {file: file.stat() for file in path.parent.glob(f"*{_SUFFIX}")}
    for file in sorted(files, key=lambda file: -files[file].st_mtime_ns):
        room -= files[file].st_size
        if room < 0:
            file.unlink()
