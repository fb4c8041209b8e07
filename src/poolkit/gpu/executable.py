"""A problem compiled for a GPU."""

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from poolkit.core import checks
from poolkit.core.arrays import HOST, Kind, Place
from poolkit.core.errors import BadTypeError, BadValueError, PoolkitError
from poolkit.core.executable import Check, Executable, Launch
from poolkit.core.sizes import gcd, most
from poolkit.core.tensor import TensorInfo
from poolkit.core.tracing.replay import bound, deferred
from poolkit.core.window import Window, whole
from poolkit.gpu import binding, store
from poolkit.gpu.common.planning import PACKET, Setting
from poolkit.gpu.operators import OPERATORS
from poolkit.gpu.refitting import refitting
from poolkit.gpu.runtime.device import Device, GroupTooLarge, Launcher, Memory
from poolkit.gpu.runtime.step import Step
from poolkit.gpu.transfers import densely
from poolkit.ops.problem import Problem


@dataclass(frozen=True)
class _Compiler:
    """Plans and compiles for one setting. It holds no size, so a replayed launch may keep it."""

    device: Device
    setting: Setting
    batch_size: int | None

    def steps(self, problem: Problem, region: Window) -> list[Step]:
        """Compiled, but not yet loaded."""
        setting = self.setting
        for tensor, alignment in zip(problem.inputs + problem.outputs, setting.alignments, strict=True):
            if gcd(alignment, *tensor.strides) % tensor.dtype.itemsize:
                raise BadValueError(
                    f"a {tensor.dtype.name} array on a GPU must be aligned to its element size"
                )
        steps = with_arrays(problem, OPERATORS[type(problem)].steps(problem, region, setting))
        try:
            self.device.compile(steps, self.batch_size)
        except GroupTooLarge as error:
            if error.most >= setting.traits.max_work_group:
                raise
            return self.changed(traits=replace(setting.traits, max_work_group=error.most)).steps(
                problem, region
            )
        return steps

    def launcher(self, steps: Sequence[Step], kind: Kind | None) -> Launcher:
        """For arrays of a kind, or for memory of our own."""
        device, nbytes = self.device, most(*(step.workspace for step in steps))
        address = kind.address if kind and not nbytes else partial(_address, kind)
        relaxed = dict(pair for step in steps for pair in step.by_element)
        alignments = [*map(relaxed.get, steps[0].operands, self.setting.alignments)]
        launcher = device.launcher(steps, address, alignments, self.batch_size)
        if not nbytes:
            return launcher
        lend = kind.allocator(TensorInfo((nbytes,), "uint8"), device.place) if kind else None
        return bound(binding.with_workspace, launcher, nbytes, device, kind, lend)

    def changed(self, **fields: Any) -> "_Compiler":
        return replace(self, setting=replace(self.setting, **fields))

    def misaligned(
        self, kind: Kind, work: Callable[[], tuple[Problem, Window]], alignments: tuple[int, ...]
    ) -> Launcher:
        compiler = self.changed(alignments=alignments)
        return compiler.launcher(compiler.steps(*work()), kind)

    def fitted(self, kind: Kind | None, work: Callable[[], tuple[Problem, Window]]) -> Callable[[], Launcher]:
        return partial(self.launcher, self.changed(any_size=False).steps(*work()), kind)


def _compiler_for(
    problem: Problem, device: Device, any_size: bool, work_group: int | None = None,
    batch_size: int | None = None, knobs: Mapping[str, int] | None = None,
) -> _Compiler:  # fmt: skip
    _check_supported(problem)
    traits = device.traits
    any_size = any_size and not store.may_be_tuned(traits.name, problem.src.size)
    if knobs is None:
        knobs = {} if any_size else store.tuned_knobs(traits.name, problem.config_id)
    if work_group is not None:
        knobs = {**knobs, "work_group": checks.integer("work_group", work_group, 1, traits.max_work_group)}
    if batch_size is not None:
        batch_size = checks.integer("batch_size", batch_size, 1)
    aligned = (PACKET,) * len(problem.inputs + problem.outputs)
    return _Compiler(device, Setting(traits, knobs, aligned, any_size), batch_size)


def compile_ahead(problems: Callable[[], Iterable[Problem]], device: Device, any_size: bool) -> None:
    """On another thread. Whatever fails here fails again in the call that needs the kernel."""

    def work() -> None:
        with suppress(PoolkitError):
            for problem in problems():
                if problem.src.size and problem.dst.size:
                    _compiler_for(problem, device, any_size).steps(problem, whole(problem.dst))

    with suppress(RuntimeError):  # The system has no more threads, or the interpreter is exiting.
        threading.Thread(target=work, name="poolkit-ahead").start()


class GpuExecutable(Executable):
    def __init__(
        self,
        problem: Problem,
        device: Device,
        work_group: int | None = None,
        batch_size: int | None = None,
        knobs: Mapping[str, int] | None = None,
        any_size: bool = False,
    ) -> None:
        """Without ``knobs``, those that were tuned for this device and problem apply.

        With ``any_size``, the kernels serve the layer's other sizes too, until this one proves hot.
        """
        self._problem, self._device, self.place = problem, device, device.place
        self._compiler = _compiler_for(problem, device, any_size, work_group, batch_size, knobs)
        self.steps = self._compiler.steps(problem, whole(problem.dst))
        self.name = self.steps[0].name
        self._on_own_memory = self._compiler.launcher(self.steps, None)

    def source(self) -> str:
        return self.steps[0].source(self._device.traits.dialect)

    def launch_on(self, memories: Sequence[Memory]) -> None:
        """Run a dense problem on memory of our own."""
        self._on_own_memory(tuple(memories), 0, self._device.next_epoch(), 0)

    def bind(self, kind: Kind, place: Place, region: Window, check: Check) -> Launch:
        compiler, device = self._compiler, self._device
        problem = densely(self._problem) if place == HOST else self._problem
        is_planned = problem == self._problem and region == whole(problem.dst)
        steps = self.steps if is_planned else compiler.steps(problem, region)
        arrays, work = None if place == HOST else kind, deferred((problem, region))
        launcher = compiler.launcher(steps, arrays)
        if compiler.setting.any_size:
            launcher = refitting(launcher, bound(compiler.fitted, arrays, work))
        if place == HOST:
            return binding.from_host(device, kind, launcher, check, work)
        misaligned = bound(compiler.misaligned, kind, work)
        check = False if problem.checked_input is None else check
        return binding.in_place(
            device, kind, launcher, misaligned, len(steps) > 1, check, problem.failure, work
        )


def with_arrays(problem: Problem, steps: list[Step]) -> list[Step]:
    """A planner's steps, each taking the problem's arrays and any workspace."""
    more = any(step.workspace for step in steps)

    def operands(step: Step) -> tuple[str, ...]:
        lacks_name = more and "WORKSPACE" not in step.operands
        return step.operands + ("WORKSPACE",) * lacks_name

    return [replace(step, operands=operands(step), outputs=step.outputs + more) for step in steps]


def _address(kind: Kind | None, array: Any) -> int:
    return kind.address(array) if kind and not isinstance(array, Memory) else int(array.address)


def _check_supported(problem: Problem) -> None:
    if problem.src.dtype == np.float64:
        raise BadTypeError(
            f"{problem.input_names[0]} has dtype float64, which only 'cpu' and 'reference' take"
        )
    if problem.images and most(*problem.src.shape, *problem.dst.shape) >= 2**31:
        raise BadValueError(f"x has shape {problem.src.shape}; on a GPU each axis must be under 2**31")
