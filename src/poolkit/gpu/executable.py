"""A problem compiled for a GPU."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np

from poolkit.core import checks
from poolkit.core.arrays import HOST, NUMPY, Kind, Place
from poolkit.core.dtypes import NDArray
from poolkit.core.errors import BadTypeError, BadValueError
from poolkit.core.executable import Check, Executable, Launch
from poolkit.core.tensor import TensorInfo, dense_like, memory_order
from poolkit.core.window import Window, whole
from poolkit.gpu import store
from poolkit.gpu.common.planning import PACKET, Setting
from poolkit.gpu.operators import OPERATORS
from poolkit.gpu.receipts import late_error
from poolkit.gpu.runtime.device import Device, GroupTooLarge, Launcher, Memory
from poolkit.gpu.runtime.step import ARRAYS, Step
from poolkit.ops.problem import Problem


class GpuExecutable(Executable):
    def __init__(
        self,
        problem: Problem,
        device: Device,
        work_group: int | None = None,
        batch_size: int | None = None,
        knobs: Mapping[str, int] | None = None,
    ) -> None:
        """Without ``knobs``, those that were tuned for this device and problem apply."""
        _check_supported(problem)
        self._problem, self._device, self.place = problem, device, device.place
        self._knobs = dict(
            store.tuned_knobs(device.traits.name, problem.config_id) if knobs is None else knobs
        )
        if work_group is not None:
            self._knobs["work_group"] = checks.integer(
                "work_group", work_group, 1, device.traits.max_work_group
            )
        self._dense, self._traits = densely(problem), device.traits
        self._batch_size = None if batch_size is None else checks.integer("batch_size", batch_size, 1)
        self._aligned = (PACKET,) * len(problem.inputs + problem.outputs)
        self._whole, self._launchers = whole(problem.dst), lru_cache(maxsize=256)(self._compile)
        self.steps = self._plan(problem, self._whole, self._aligned)
        self.name = self.steps[0].name
        self._launchers(problem, self._whole, self._aligned)

    def _plan(self, problem: Problem, region: Window, alignments: tuple[int, ...]) -> list[Step]:
        for tensor, alignment in zip(problem.inputs + problem.outputs, alignments, strict=True):
            if math.gcd(alignment, *tensor.strides) % tensor.dtype.itemsize:
                raise BadValueError(
                    f"a {tensor.dtype.name} array on a GPU must be aligned to its element size"
                )
        setting = Setting(self._traits, self._knobs, alignments)
        return with_arrays(problem, OPERATORS[type(problem)].steps(problem, region, setting))

    def _compile(
        self, problem: Problem, region: Window, alignments: tuple[int, ...], kind: Kind | None = None
    ) -> Launcher:
        """The launches on arrays of a kind, or on memory of our own."""
        is_usual = (problem, region, alignments) == (self._problem, self._whole, self._aligned)
        steps = self.steps if is_usual else self._plan(problem, region, alignments)
        nbytes = max(step.workspace for step in steps)
        address = kind.address if kind and not nbytes else partial(_address, kind)
        try:
            launcher = self._device.launcher(steps, address, alignments, self._batch_size)
        except GroupTooLarge as error:
            if error.most >= self._traits.max_work_group:
                raise
            self._traits = replace(self._traits, max_work_group=error.most)
            self.steps = self._plan(self._problem, self._whole, self._aligned)
            return self._compile(problem, region, alignments, kind)
        return _with_workspace(launcher, nbytes, self._device, kind) if nbytes else launcher

    def source(self) -> str:
        return self.steps[0].source(self._device.traits.dialect)

    def launch_on(
        self, memories: Sequence[Memory], region: Window | None = None, stream: Any = None, receipt: Any = 0
    ) -> None:
        """Run on memory of our own, which holds the tensors without gaps."""
        launcher = self._launchers(self._dense, region or self._whole, self._aligned)
        launcher(tuple(memories), stream or 0, self._device.next_epoch(), receipt)

    def bind(self, kind: Kind, place: Place, region: Window, check: Check) -> Launch:
        if place == HOST:
            return self._bind_host(kind, region, check is not False)
        problem, device, current_stream = self._problem, self._device, kind.stream
        compiled = cache(partial(self._launchers, problem, region, kind=kind))
        usual, unread = compiled(self._aligned), device.unread
        checked = None if check is False else problem.checked_input
        failure = problem.failure
        raises_flags = len(self.steps) > 1

        def run(arrays: tuple[Any, ...], queue: Any, receipt: Any) -> None:
            epoch = device.next_epoch() if raises_flags else 0
            if usual(arrays, queue, epoch, receipt):
                alignments = tuple([math.gcd(kind.address(array), PACKET) for array in arrays])
                compiled(alignments)(arrays, queue, epoch, receipt)

        def launch(arrays: Sequence[Any], stream: Any = None, workspace: Any = None) -> None:
            if unread and (receipt := device.take_late_receipt()):
                raise late_error(receipt, device.traits.name)
            queue = current_stream(arrays[0]) if stream is None else device.as_stream(stream)
            if failure:
                if device.run_and_wait(partial(run, tuple(arrays), queue), queue):
                    raise BadValueError(failure)
            elif checked is None:
                run(tuple(arrays), queue, 0)
            elif check is None:
                device.run_and_leave(partial(run, tuple(arrays), queue), queue)
            elif device.run_and_wait(partial(run, tuple(arrays), queue), queue):
                problem.check_values(kind.to_numpy(arrays[checked]))

        return launch

    def _bind_host(self, kind: Kind, region: Window, check: bool) -> Launch:
        """Host arrays travel as dense copies, which needs no more than their own size on the device."""
        problem, device, count = self._dense, self._device, len(self._problem.inputs)

        def launch(arrays: Sequence[Any], stream: Any = None, workspace: Any = None) -> None:
            views = [kind.to_numpy(array) for array in arrays]
            if check and problem.checked_input is not None:
                problem.check_values(views[problem.checked_input])
            stream = None if stream is None else device.as_stream(stream)
            memories = [
                upload(device, view, tensor, stream)
                for view, tensor in zip(views, problem.inputs, strict=False)
            ]
            memories += [device.allocate(tensor.nbytes) for tensor in problem.outputs]
            if not problem.failure:
                self.launch_on(memories, region, stream)
            elif device.run_and_wait(partial(self.launch_on, memories, region, stream), stream):
                raise BadValueError(problem.failure)
            for view, tensor, memory in zip(views[count:], problem.outputs, memories[count:], strict=True):
                if view.strides == tensor.strides and region.shape == tensor.shape:
                    device.read(_flat(view, tensor), memory, stream)
                else:
                    view[region.slices] = download(device, memory, tensor, stream)[region.slices]

        return launch


def with_arrays(problem: Problem, steps: list[Step]) -> list[Step]:
    """A planner's steps, each taking the problem's arrays and any workspace."""
    more = any(step.workspace for step in steps)
    numbered = tuple(map(str, range(max(len(problem.inputs + problem.outputs) + more, ARRAYS))))

    def operands(step: Step) -> tuple[str, ...]:
        return numbered if step.operands[0] == "0" else step.operands + ("WORKSPACE",) * more

    return [replace(step, operands=operands(step), outputs=step.outputs + more) for step in steps]


def _with_workspace(launcher: Launcher, nbytes: int, device: Device, kind: Kind | None) -> Launcher:
    """The arrays' library lends the workspace from its cache where it can, and else the driver does."""
    lend = kind.allocator(TensorInfo((nbytes,), "uint8"), device.place) if kind else None

    def launch(arrays: tuple[Any, ...], stream: Any, epoch: int, receipt: Any) -> bool:
        if kind and lend and kind.can_lend(arrays[0], stream):
            return launcher((*arrays, lend(arrays[0])), stream, epoch, receipt)
        with device.scratch(nbytes, stream) as memory:
            return launcher((*arrays, memory), stream, epoch, receipt)

    return launch


def _address(kind: Kind | None, array: Any) -> int:
    return kind.address(array) if kind and not isinstance(array, Memory) else int(array.address)


def densely(problem: Problem) -> Problem:
    return replace(
        problem,
        inputs=tuple(map(dense_like, problem.inputs)),
        outputs=tuple(map(dense_like, problem.outputs)),
    )


def upload(device: Device, values: NDArray, tensor: TensorInfo, stream: Any = None) -> Memory:
    memory = device.allocate(tensor.nbytes)
    device.write(memory, _flat(values, tensor), stream)
    return memory


def download(device: Device, memory: Memory, tensor: TensorInfo, stream: Any = None) -> NDArray:
    values: NDArray = NUMPY.allocator(tensor, HOST)(None)
    device.read(_flat(values, tensor), memory, stream)
    return values


def _flat(values: NDArray, tensor: TensorInfo) -> NDArray:
    """In the memory order of a dense tensor: a view if ``values`` is laid out so, else a copy."""
    return np.ascontiguousarray(values.transpose(memory_order(tensor))).reshape(-1)


def _check_supported(problem: Problem) -> None:
    if problem.src.dtype == np.float64:
        raise BadTypeError(
            f"{problem.input_names[0]} has dtype float64, which only 'cpu' and 'reference' take"
        )
    if problem.images and max(*problem.src.shape, *problem.dst.shape) >= 2**31:
        raise BadValueError(f"x has shape {problem.src.shape}; on a GPU each axis must be under 2**31")
