"""A problem compiled for the CPU."""

from collections.abc import Callable, Sequence
from typing import Any

from poolkit.core.arrays import Allocator, Kind, Place
from poolkit.core.errors import BadValueError, OutOfMemoryError
from poolkit.core.executable import Check, Executable, Launch
from poolkit.core.sizes import most
from poolkit.core.tensor import TensorInfo
from poolkit.core.tracing.replay import bound, deferred, memory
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
        plans = self._plans if region == self._whole else self._plan(region)
        return _launcher(self._problem, plans, kind, check)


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
        stages = [(_launcher(self._problem, plans, kind, False), arrays) for plans, arrays, _ in self._stages]
        workspace = TensorInfo((most(*(stage.workspace for stage in self._stages)),), "uint8")
        return bound(_in_turn, stages, kind.allocator(workspace, place))


def executable_for(problem: Problem) -> Executable:
    if isinstance(problem, Pyramid):
        return PyramidExecutable(problem)
    return StagedExecutable(problem) if type(problem) in STAGED else CpuExecutable(problem)


def _in_turn(
    stages: Sequence[tuple[Launch, tuple[int, ...]]], allocate: Allocator, arrays: tuple[Any, ...], *_: Any
) -> None:
    every = *arrays, allocate(arrays[0])
    for launch, places in stages:
        launch(tuple([every[place] for place in places]))


def _launcher(problem: Problem, plans: list[Plan], kind: Kind, check: Check) -> Launch:
    return bound(_launch, memory([job_for(plans[0], kind)]), kind, check, deferred((problem, plans)))


def _launch(
    jobs: list[Job], kind: Kind, check: Check, planned: Callable[[], tuple[Problem, list[Plan]]],
    arrays: tuple[Any, ...], stream: Any = None, workspace: Any = None,
) -> None:  # fmt: skip
    """``jobs`` holds the one that calls start with."""
    if not (status := jobs[0](arrays, workspace)):
        return
    problem, plans = planned()
    if status != NO_MEMORY and status & INVALID:
        if problem.failure:
            raise BadValueError(problem.failure)
        if check is not False and problem.checked_input is not None:
            problem.check_values(kind.to_numpy(arrays[problem.checked_input]))
    if status != NO_MEMORY and status & IRREGULAR:
        successor = job_for(plans[1], kind)
        if plans[1].lasts:
            jobs[0] = successor
        status = successor(arrays, workspace)
    if status == NO_MEMORY:
        raise OutOfMemoryError(f"no host memory for the scratch of {compiled_for(plans[0]).name}")
