"""Another commit of poolkit, importable beside this one so that the two can take turns in one process."""

import atexit
import importlib
import shutil
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path
from types import ModuleType

#: It replaces the package's name everywhere, so the two share no module, custom operator or cache.
_NAME = "poolkit_before"


@cache
def torch_module(revision: str, threads: int) -> ModuleType:
    """``poolkit.torch`` of a commit, or of a folder that holds the package."""
    root = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, root)
    if Path(revision).is_dir():
        shutil.copytree(revision, root / _NAME)
    else:
        archive = root / "source.tar"
        command = ["git", "archive", "--output", str(archive), f"{revision}:src/poolkit"]
        subprocess.run(command, cwd=Path(__file__).parents[1], check=True)
        shutil.unpack_archive(archive, root / _NAME)
    for path in root.rglob("*.py"):
        path.write_text(path.read_text().replace("poolkit", _NAME))
    sys.path.append(str(root))
    importlib.import_module(_NAME).set_num_threads(threads)
    return importlib.import_module(f"{_NAME}.torch")
