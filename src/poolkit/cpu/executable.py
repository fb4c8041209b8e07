"""A problem compiled for the CPU."""

from collections.abc import Callable, Sequence
from typing import Any

from poolkit.core.arrays import VIEWS, Kind, Place
from poolkit.core.errors import BadValueError, OutOfMemoryError
from poolkit.core.executable import Check, Executable, Launch
from poolkit.core.sizes import most
from poolkit.core.tensor import TensorInfo
from poolkit.core.tracing.replay import deferred, replayed
from poolkit.core.window import Window, whole
from poolkit.cpu.codegen.target import host_target
from poolkit.cpu.operators import OPERATORS, STAGED
from poolkit.cpu.pooling.blocks.pyramid import PyramidExecutable
from poolkit.cpu.runtime.entry import NO_MEMORY
from poolkit.cpu.runtime.job import Job, Plan, compiled_for, job_for, working_size
from poolkit.cpu.runtime.status import INVALID, IRREGULAR
from poolkit.ops.pooling.pyramid import Pyramid
from poolkit.ops.problem import Problem


class CpuExecutable(Executable):
    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._whole = whole(problem.dst)
        self._plans = self._plan(self._whole)
        self._compiled = compiled_for(self._plans[0])
        self.name = self._compiled.name

    def _plan(self, region: Window) -> list[Plan]:
        return OPERATORS[type(self._problem)](self._problem, region, host_target())

    def source(self) -> str:
        return self._compiled.ir

    def assembly(self) -> str:
        return self._compiled.assembly()

    def working_size(self, threads: int) -> int:
        return working_size(self._plans[0].scratch_bytes, threads)

    def bind(self, kind: Kind, place: Place, region: Window, check: Check) -> Launch:
        problem, plans = self._problem, self._plans if region == self._whole else self._plan(region)
        address = None if kind in VIEWS.values() else kind.address
        is_pair = len(problem.inputs + problem.outputs) == 2
        return _launcher(job_for(plans[0]), kind, address, is_pair, check, deferred((problem, plans)))


class StagedExecutable(Executable):
    """Of an operator that runs several kernels, and always on its whole output."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._stages = STAGED[type(problem)](problem, whole(problem.dst), host_target())
        self._compiled = [compiled_for(stage.plans[0]) for stage in self._stages]
        self.name = self._compiled[-1].name

    def source(self) -> str:
        return "\n\n".join(compiled.ir for compiled in self._compiled)

    def bind(self, kind: Kind, place: Place, region: Window, check: Check) -> Launch:
        launches = [
            (_launcher(job_for(plans[0]), kind, None, False, False, deferred((self._problem, plans))), arrays)
            for plans, arrays, _ in self._stages
        ]
        workspace = TensorInfo((most(*(stage.workspace for stage in self._stages)),), "uint8")
        address = None if kind in VIEWS.values() else kind.address
        return _in_turn(launches, address, kind.allocator(workspace, place))


def executable_for(problem: Problem) -> Executable:
    if isinstance(problem, Pyramid):
        return PyramidExecutable(problem)
    return StagedExecutable(problem) if type(problem) in STAGED else CpuExecutable(problem)


@replayed
def _in_turn(
    launches: list[tuple[Launch, tuple[int, ...]]],
    address: Callable[[Any], int] | None,
    allocate: Callable[[Any], Any],
) -> Launch:
    def launch(arrays: Sequence[Any], stream: Any = None, workspace: Any = None) -> None:
        every = *arrays, allocate(arrays[0])
        memory = every if address is None else [*map(address, every)]
        for launch_stage, places in launches:
            launch_stage([memory[place] for place in places])

    return launch


@replayed
def _launcher(
    job: Job,
    kind: Kind,
    address: Callable[[Any], int] | None,
    is_pair: bool,
    check: Check,
    planned: Callable[[], tuple[Problem, list[Plan]]],
) -> Launch:
    """A kernel takes NumPy arrays as they are, and others by their ``address``."""
    run = job.runner(kind)

    def recover(status: int, arrays: Sequence[Any], memory: Sequence[Any], workspace: Any) -> None:
        nonlocal job, run
        problem, plans = planned()
        if status != NO_MEMORY and status & INVALID:
            if problem.failure:
                raise BadValueError(problem.failure)
            if check is not False and problem.checked_input is not None:
                problem.check_values(kind.to_numpy(arrays[problem.checked_input]))
        if status != NO_MEMORY and status & IRREGULAR:
            successor = job_for(plans[1])
            if plans[1].lasts:
                job, run = successor, successor.runner(kind)
            status = successor.runner(kind, workspace)(*memory)
        if status == NO_MEMORY:
            raise OutOfMemoryError(f"no host memory for the scratch of {job.compiled.name}")

    def launch(arrays: Sequence[Any], stream: Any = None, workspace: Any = None) -> None:
        memory = arrays if address is None else (*map(address, arrays),)
        status = (run if workspace is None else job.runner(kind, workspace))(*memory)
        if status:
            recover(status, arrays, memory, workspace)

    def launch_pair(arrays: Sequence[Any], stream: Any = None, workspace: Any = None) -> None:
        """The commonest case, with no arguments to unpack."""
        if workspace is not None:
            return launch(arrays, stream, workspace)
        src, dst = arrays
        if address:
            src, dst = address(src), address(dst)
        status = run(src, dst)
        return recover(status, arrays, (src, dst), None) if status else None

    return launch_pair if is_pair else launch
