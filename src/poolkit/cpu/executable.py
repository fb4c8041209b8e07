"""A problem compiled for the CPU."""

import importlib
from collections.abc import Sequence
from typing import Any

from poolkit.core.arrays import Kind, Place
from poolkit.core.executable import Executable, Launch
from poolkit.core.window import Window, whole
from poolkit.cpu.runtime.job import Job, Plan
from poolkit.cpu.runtime.target import host_target
from poolkit.cpu.status import INVALID
from poolkit.ops.problem import Problem


class CpuExecutable(Executable):
    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._whole = whole(problem.dst)
        self._plans = self._plan(self._whole)
        self._job = Job(self._plans[0])
        self.name = self._job.compiled.name

    def _plan(self, window: Window) -> list[Plan]:
        module = importlib.import_module(f"poolkit.cpu.{self._problem.operator}")
        plans: list[Plan] = module.plans(self._problem, window, host_target())
        return plans

    def source(self) -> str:
        return self._job.compiled.ir

    def assembly(self) -> str:
        return self._job.compiled.assembly()

    def working_size(self, threads: int) -> int:
        return self._job.working_size(threads)

    def bind(self, kind: Kind, place: Place, window: Window, check: bool) -> Launch:
        plans = self._plans if window == self._whole else self._plan(window)
        job = self._job if window == self._whole else Job(plans[0])
        problem, address = self._problem, kind.address

        def launch(arrays: Sequence[Any], stream: Any = None, workspace: Any = None) -> None:
            status = job(workspace, *map(address, arrays))
            if not status:
                return
            if status & INVALID and check:
                assert problem.checked_input is not None
                problem.check_values(kind.to_numpy(arrays[problem.checked_input]))
            if status & ~INVALID:
                Job(plans[1])(workspace, *map(address, arrays))

        return launch
