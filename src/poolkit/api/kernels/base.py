"""What all kernel classes share."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from os import PathLike
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np

from poolkit.api import backends, operands
from poolkit.core import checks
from poolkit.core.arrays import HOST, NUMPY, Kind, Place, adopt
from poolkit.core.errors import BadTypeError, BadValueError, PoolkitError, Status
from poolkit.core.executable import Check, Executable, Launch
from poolkit.core.tensor import TensorInfo
from poolkit.core.window import Window, check_inside, whole
from poolkit.cpu.runtime.threads import MAX_THREADS
from poolkit.ops.problem import Problem

P = TypeVar("P", bound=Problem)


def status_of(resolve: Callable[..., Problem], *arguments: Any) -> Status:
    try:
        resolve(*arguments)
    except PoolkitError as error:
        return Status(str(error))
    return Status()


class Kernel(Generic[P]):
    """An operator configured for given tensors on one device. It holds no arrays, so threads can share it.

    Make one with ``configure``, whose keywords are:

    - ``device``: ``"cpu"``, ``"opencl[:n]"``, ``"cuda[:n]"`` or ``"reference"``.
    - ``context``: your own ``pyopencl.Context`` or ``cuda.core.Context``.
    - ``work_group``: the work-items in a group, in place of the tuned or default number.
    - ``batch_size``: Arm's work-group batch size, used if the driver has ``cl_arm_scheduling_controls``.

    The keywords of ``run`` are:

    - ``window``: the part of the output to compute. The rest is left as it is.
    - ``stream`` or ``queue``: where to order the work on a GPU. The default is the arrays' current one.
    - ``workspace``: a buffer of ``working_size(threads)`` bytes for the CPU, in place of the kernel's own.
    - ``check``: False ignores bad indices and boxes. With None a GPU does not wait, and a later call raises.
    """

    def __init__(
        self,
        problem: P,
        device: str = "cpu",
        context: Any = None,
        work_group: int | None = None,
        batch_size: int | None = None,
    ) -> None:
        self._problem = problem
        self._executable = backends.build(
            problem, device, context, work_group=work_group, batch_size=batch_size
        )
        self._prepare = lru_cache(maxsize=MAX_THREADS)(partial(_prepare, problem, self._executable))

    @property
    def name(self) -> str:
        """The variant that was chosen."""
        return self._executable.name

    @property
    def config_id(self) -> str:
        """The operator, its window, its type and its size: the key under which tuning is stored."""
        return self._problem.config_id

    @property
    def dst(self) -> TensorInfo:
        """The (first) output."""
        return self._problem.dst

    @property
    def window(self) -> Window:
        """All the work: the whole of the output."""
        return whole(self.dst)

    @property
    def is_parallelisable(self) -> bool:
        """Whether parts of the window may run at the same time, which holds for every kernel."""
        return True

    @property
    def border_size(self) -> tuple[int, ...]:
        """How far windows reach past the input: before and after each axis. No memory is needed there."""
        return self._problem.border

    def working_size(self, threads: int = 1) -> int:
        """The bytes of scratch memory that a run on so many threads uses."""
        return self._executable.working_size(checks.integer("threads", threads, 1))

    def source(self) -> str:
        """The LLVM IR, OpenCL C or CUDA C++ that was compiled."""
        return self._executable.source()

    def export(
        self,
        folder: str | PathLike[str],
        name: str,
        *,
        target: str | None = None,
        cpu: str | None = None,
        dynamic: bool = False,
    ) -> tuple[Path, Path]:
        """Write ``name.o`` and ``name.h``, for a C program with no Python behind it, and return their paths.

        ``target`` is a system such as ``"aarch64-linux-gnu"``; the default is this machine's. The code runs
        on any of its processors, unless ``cpu`` names one, such as ``"cortex-a76"`` or ``"native"``.
        With ``dynamic``, the C function takes sizes, strides and quantisation as arguments.
        """
        from poolkit.cpu.export.files import export

        if self._executable.place != HOST:
            raise BadValueError(f"{self.name} runs on a GPU; to export it, configure it with device='cpu'")
        return export(self._problem, folder, name, target, cpu, dynamic)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"

    def _run(
        self,
        inputs: Sequence[Any],
        outputs: dict[str, Any],
        window: Window | None = None,
        stream: Any = None,
        queue: Any = None,
        workspace: Any = None,
        check: Check = True,
    ) -> None:
        problem = self._problem
        given = {name: array for name, array in outputs.items() if array is not None}
        if len(given) != len(problem.outputs):
            raise BadTypeError(
                f"the kernel was configured for {len(problem.outputs)} output(s), "
                f"but run was given {', '.join(given) or 'none'}"
            )
        if stream is not None and queue is not None:
            raise BadValueError("stream and queue are two names for one argument; pass one of them")
        stream = queue if stream is None else stream
        if stream is not None and self._executable.place == HOST and self.dst.size:
            raise BadValueError(f"stream={stream!r} applies to GPU devices, not to {self.name}")
        if window is not None:
            checks.instance("window", window, Window)
        names = (*problem.input_names, *given)
        kind, arrays = operands.common_kind(names, (*inputs, *given.values()))
        if check is not True and check is not None:
            check = checks.flag("check", check)
        launch, place = self._prepare(names, kind, tuple(map(kind.key, arrays)), window, check)
        if workspace is not None:
            workspace = _as_workspace(workspace, names, [kind.to_numpy(a) for a in arrays if place == HOST])
        launch(tuple(arrays), stream, workspace)


def _prepare(
    problem: Problem,
    executable: Executable,
    names: Sequence[str],
    kind: Kind,
    keys: Sequence[Any],
    window: Window | None,
    check: Check,
) -> tuple[Launch, Place]:
    """The checks that depend only on the arrays' descriptions, and the launch that makes the others."""
    window = whole(problem.dst) if window is None else window
    check_inside(window, problem.dst)
    described = [*map(kind.describe, names, keys)]
    place = operands.common_place(names, described)
    for operand in zip(names, described, problem.inputs + problem.outputs, strict=True):
        operands.check_matches(*operand)
    if place not in (HOST, executable.place) and problem.dst.size:
        raise BadValueError(
            f"{names[0]} is on another device or context than {executable.name} was configured for"
        )
    launch = executable.bind(kind, place, window, check) if all(window.shape) else None
    return operands.guarded(launch, names, kind, place, problem), place


def _as_workspace(value: Any, names: Sequence[str], arrays: Sequence[Any]) -> Any:
    kind, workspace = adopt("workspace", value)
    if (
        kind is not NUMPY
        or not (workspace.flags.c_contiguous and workspace.flags.writeable)
        or workspace.dtype.hasobject
    ):
        raise BadValueError("workspace must be a contiguous, writable buffer or NumPy array of numbers")
    for name, array in zip(names, arrays, strict=False):
        if np.may_share_memory(workspace, array):
            raise BadValueError(f"workspace overlaps {name} in memory; it must have its own")
    return workspace
