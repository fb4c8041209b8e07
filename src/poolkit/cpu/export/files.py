"""Writing an export."""

import os
from pathlib import Path
from typing import Any

from poolkit.core.errors import BadTypeError, BadValueError
from poolkit.core.files import replacing
from poolkit.cpu.export import header, module, targets
from poolkit.cpu.export.compiler import object_file
from poolkit.cpu.export.program import fixed
from poolkit.ops.problem import Problem


def export(
    problem: Problem, folder: Any, name: Any, target: Any = None, cpu: Any = None
) -> tuple[Path, Path]:
    """The paths of the object file and the header."""
    name, machine = header.checked_name(name), targets.named(target, cpu)
    if not isinstance(folder, str | os.PathLike):
        raise BadTypeError(f"folder={folder!r} must be a path")
    program = fixed(problem, machine)
    code = object_file(module.text(name, program), machine)
    declarations = header.text(name, program)
    paths = Path(folder, f"{name}.o"), Path(folder, f"{name}.h")
    try:
        Path(folder).mkdir(parents=True, exist_ok=True)
        with replacing(paths[0]) as first, replacing(paths[1]) as second:
            first.write_bytes(code)
            second.write_text(declarations, "ascii")
    except OSError as error:
        raise BadValueError(f"folder={os.fspath(folder)!r} cannot be written: {error}") from None
    return paths
