"""A problem compiled for the CPU."""

from collections.abc import Sequence
from typing import Any

from poolkit.core.arrays import NUMPY, Kind, Place
from poolkit.core.errors import OutOfMemoryError
from poolkit.core.executable import Check, Executable, Launch
from poolkit.core.window import Window, whole
from poolkit.cpu.codegen.target import host_target
from poolkit.cpu.operators import OPERATORS
from poolkit.cpu.runtime.entry import NO_MEMORY
from poolkit.cpu.runtime.job import Job, Plan
from poolkit.cpu.runtime.status import INVALID, IRREGULAR
from poolkit.ops.problem import Problem


class CpuExecutable(Executable):
    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._whole = whole(problem.dst)
        self._plans = self._plan(self._whole)
        self._job = Job(self._plans[0])
        self.name = self._job.compiled.name

    def _plan(self, region: Window) -> list[Plan]:
        return OPERATORS[type(self._problem)](self._problem, region, host_target())

    def source(self) -> str:
        return self._job.compiled.ir

    def assembly(self) -> str:
        return self._job.compiled.assembly()

    def working_size(self, threads: int) -> int:
        return self._job.working_size(threads)

    def bind(self, kind: Kind, place: Place, region: Window, check: Check) -> Launch:
        plans = self._plans if region == self._whole else self._plan(region)
        job = self._job if region == self._whole else Job(plans[0])
        problem, address, run = self._problem, None if kind is NUMPY else kind.address, job.runner(kind)
        checked = None if check is False else problem.checked_input

        def recover(status: int, arrays: Sequence[Any], memory: Sequence[Any], workspace: Any) -> None:
            nonlocal job, run
            if status != NO_MEMORY and status & INVALID and checked is not None:
                problem.check_values(kind.to_numpy(arrays[checked]))
            if status != NO_MEMORY and status & IRREGULAR:
                successor = Job(plans[1])
                if plans[1].lasts:
                    job, run = successor, successor.runner(kind)
                status = successor.runner(kind, workspace)(*memory)
            if status == NO_MEMORY:
                raise OutOfMemoryError(f"no host memory for the scratch of {self.name}")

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

        return launch_pair if len(problem.inputs + problem.outputs) == 2 else launch
