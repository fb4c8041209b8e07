"""The tuner's file: the best knobs for each device and ``config_id``.

Format 1 is ``{"format": 1, "devices": {device: {config_id: {knob: integer}}}}``.
"""

import json
import math
import os
import re
import warnings
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeAlias

import platformdirs

from poolkit.core.errors import BadValueError
from poolkit.core.sizes import operation

FORMAT = 1
_LARGEST_FILE = 64 << 20

Winners: TypeAlias = dict[str, dict[str, dict[str, int]]]


def default_path() -> Path:
    return _path(os.environ.get("POOLKIT_TUNING_FILE"))


@lru_cache(maxsize=4)
def _path(named: str | None) -> Path:
    return Path(os.path.expanduser(named or platformdirs.user_data_path("poolkit") / "tuning.json"))


def read(path: Path) -> dict[str, Any]:
    """The whole document, checked. A missing file is an empty one."""
    try:
        if path.stat().st_size > _LARGEST_FILE or not path.is_file():
            raise ValueError("it is not a regular file under 64 MiB")
        document = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return {"format": FORMAT, "devices": {}}
    except (OSError, ValueError, RecursionError) as error:
        raise BadValueError(f"the tuning file {path} is damaged: {error}") from None
    version = document.get("format") if isinstance(document, dict) else None
    if type(version) is int and version > FORMAT:
        raise BadValueError(
            f"the tuning file {path} has format {version}, newer than this poolkit's {FORMAT}"
        )
    if version != FORMAT or not _is_nested(document.get("devices"), 3):
        raise BadValueError(f"the tuning file {path} is damaged: it does not follow format {FORMAT}")
    return dict(document)


def _is_nested(value: Any, depth: int) -> bool:
    if not depth:
        return type(value) is int
    return isinstance(value, dict) and all(_is_nested(inner, depth - 1) for inner in value.values())


def tuned_knobs(device: str, config_id: str) -> Mapping[str, int]:
    return _current_winners(device).get(config_id, {})


def may_be_tuned(device: str, elements: int) -> bool:
    """Whether any layer with an input of so many elements was. Unlike a `config_id`, this pins no size."""
    shapes = (re.search(r"_(\d{1,15}(x\d{1,15})*)$", config_id) for config_id in _current_winners(device))
    tuned = {math.prod(map(int, shape[1].split("x"))) for shape in shapes if shape}
    return bool(tuned and operation(tuned.__contains__)(elements))


def _current_winners(device: str) -> dict[str, dict[str, int]]:
    path = default_path()
    try:
        status = path.stat()
    except OSError:
        return {}
    return _winners(path, status.st_mtime_ns, status.st_size).get(device, {})


@lru_cache(maxsize=4)
def _winners(path: Path, *version: int) -> Winners:
    try:
        return dict(read(path)["devices"])
    except BadValueError as error:
        warnings.warn(f"{error}; using the defaults", RuntimeWarning, stacklevel=2)
        return {}


def save(path: Path, device: str, config_id: str, knobs: Mapping[str, int]) -> None:
    """Merge one winner into the file. A damaged or newer file is refused, and left as it is."""
    # Every first call reads the file, and these take longer to import than it may.
    from filelock import FileLock

    from poolkit.core.files import replacing

    path = path.resolve()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_name(f".{path.name}.lock")):
            document = read(path)
            document["devices"].setdefault(device, {})[config_id] = dict(knobs)
            with replacing(path) as draft:
                draft.write_text(json.dumps(document, indent=1, sort_keys=True) + "\n")
    except OSError as error:
        raise BadValueError(f"the tuning file {path} cannot be written: {error}") from None
