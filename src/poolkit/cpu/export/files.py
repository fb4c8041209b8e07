"""Writing an export."""

import os
from pathlib import Path
from typing import Any

from poolkit.core import checks
from poolkit.core.errors import BadTypeError, BadValueError
from poolkit.core.files import replacing
from poolkit.cpu.export import header, module, routes, targets
from poolkit.cpu.export.compiler import object_file
from poolkit.ops.problem import Problem


def export(
    problem: Problem, folder: Any, name: Any, target: Any = None, cpu: Any = None, dynamic: Any = False
) -> tuple[Path, Path]:
    """The paths of the object file and the header."""
    name = header.checked_name(name)
    machine = targets.named(target, cpu)
    if not isinstance(folder, str | os.PathLike):
        raise BadTypeError(f"folder={folder!r} must be a path")
    fixed: routes.Route | None = routes.fixed(problem, machine)
    if checks.flag("dynamic", dynamic):
        fixed = None
        for tensor in problem.inputs:
            if not tensor.shape or 0 in tensor.strides:
                raise BadValueError(f"dynamic=True needs inputs with axes and no stride of 0, not {tensor}")
    code = object_file(module.text(name, problem, machine, fixed), machine)
    paths = Path(folder, f"{name}.o"), Path(folder, f"{name}.h")
    try:
        Path(folder).mkdir(parents=True, exist_ok=True)
        with replacing(paths[0]) as first, replacing(paths[1]) as second:
            first.write_bytes(code)
            second.write_text(header.text(name, problem, machine, fixed), "ascii")
    except OSError as error:
        raise BadValueError(f"folder={os.fspath(folder)!r} cannot be written: {error}") from None
    return paths
