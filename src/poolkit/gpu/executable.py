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
from poolkit.core.executable import Executable, Launch
from poolkit.core.tensor import TensorInfo, dense_like, memory_order
from poolkit.core.window import Window, whole
from poolkit.gpu import store
from poolkit.gpu.common.planning import PACKET, Setting
from poolkit.gpu.operators import OPERATORS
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
        self._launchers(problem, self._whole, self._aligned, None)

    def _plan(self, problem: Problem, region: Window, alignments: tuple[int, ...]) -> list[Step]:
        for tensor, alignment in zip(problem.inputs + problem.outputs, alignments, strict=True):
            if math.gcd(alignment, *tensor.strides) % tensor.dtype.itemsize:
                raise BadValueError(
                    f"a {tensor.dtype.name} array on a GPU must be aligned to its element size"
                )
        setting = Setting(self._traits, self._knobs, alignments)
        return with_arrays(problem, OPERATORS[type(problem)].steps(problem, region, setting))

    def _compile(
        self, problem: Problem, region: Window, alignments: tuple[int, ...], kind: Kind | None
    ) -> Launcher:
        """All the steps. ``kind`` lends any workspace, which is sound only on its current stream."""
        is_usual = (problem, region, alignments) == (self._problem, self._whole, self._aligned)
        steps, device = self.steps if is_usual else self._plan(problem, region, alignments), self._device
        try:
            launchers = [device.launcher(step, self._batch_size) for step in steps]
        except GroupTooLarge as error:
            if error.most >= self._traits.max_work_group:
                raise
            self._traits = replace(self._traits, max_work_group=error.most)
            self.steps = self._plan(self._problem, self._whole, self._aligned)
            return self._compile(problem, region, alignments, kind)
        nbytes = max(step.workspace for step in steps)
        if len(steps) == 1 and not nbytes:
            return launchers[0]
        lend = kind.allocator(TensorInfo((nbytes,), "uint8"), self.place) if kind and nbytes else None

        def launch(arrays: Sequence[Any], addresses: Sequence[int], stream: Any, epoch: int) -> None:
            if nbytes:
                workspace = lend(arrays[0]) if lend else device.allocate(nbytes)
                address = kind.address(workspace) if kind else workspace.address
                arrays, addresses = (*arrays, workspace), (*addresses, address)
            for launcher in launchers:
                launcher(arrays, addresses, stream, epoch)

        return launch

    def source(self) -> str:
        return self.steps[0].source(self._device.traits.dialect)

    def launch_on(self, memories: Sequence[Memory], region: Window | None = None, stream: Any = None) -> None:
        """Run on memory of our own, which holds the tensors without gaps."""
        launcher = self._launchers(self._dense, region or self._whole, self._aligned, None)
        launcher(memories, [memory.address for memory in memories], stream, self._device.next_epoch())

    def bind(self, kind: Kind, place: Place, region: Window, check: bool) -> Launch:
        if place == HOST:
            return self._bind_host(kind, region, check)
        problem, device, address, current_stream = self._problem, self._device, kind.address, kind.stream
        screens, launchers = self.steps[0].screens, cache(partial(self._launchers, problem, region))
        if check and problem.checked_input is not None and not screens:
            return self._bind_checked(kind, region)
        usual = launchers(self._aligned, kind)
        uses_epoch = check if screens else problem.checked_input is not None or len(self.steps) > 1

        def launch(arrays: Sequence[Any], stream: Any = None, workspace: Any = None) -> None:
            addresses, launcher = [*map(address, arrays)], usual
            if stream is not None or math.gcd(PACKET, *addresses) < PACKET:
                launcher = launchers(_alignments(addresses), kind if stream is None else None)
            stream = current_stream(arrays[0]) if stream is None else device.as_stream(stream)
            epoch = device.next_epoch() if uses_epoch else 0
            launcher(arrays, addresses, stream, epoch)
            if screens and check and not device.has_receipt(epoch, screens, stream):
                self._report(kind, arrays)

        def launch_pair(arrays: Sequence[Any], stream: Any = None, workspace: Any = None) -> None:
            """The commonest case, in half the time."""
            src, dst = arrays
            addresses = address(src), address(dst)
            if stream is not None or (addresses[0] | addresses[1]) % PACKET:
                return launch(arrays, stream)
            return usual(arrays, addresses, current_stream(src), 0)

        return launch_pair if len(self._aligned) == 2 and not uses_epoch else launch

    def _report(self, kind: Kind, arrays: Sequence[Any]) -> None:
        assert self._problem.checked_input is not None
        self._problem.check_values(kind.to_numpy(arrays[self._problem.checked_input]))

    def _bind_checked(self, kind: Kind, region: Window) -> Launch:
        problem, device, screen = self._problem, self._device, OPERATORS[type(self._problem)].screen

        @lru_cache(maxsize=16)
        def compiled(alignments: tuple[int, ...], lends: bool) -> tuple[Launcher, Launcher | None, int]:
            launcher = self._launchers(problem, region, alignments, kind if lends else None)
            setting = Setting(self._traits, {}, alignments)
            if screen and device.runs_ahead and (step := screen(problem, setting)):
                return launcher, device.launcher(step, None), step.screens
            return launcher, None, 0

        def launch(arrays: Sequence[Any], stream: Any = None, workspace: Any = None) -> None:
            addresses, epoch = [*map(kind.address, arrays)], device.next_epoch()
            launcher, screener, screens = compiled(_alignments(addresses), stream is None)
            stream = kind.stream(arrays[0]) if stream is None else device.as_stream(stream)
            if screener:
                screener(arrays, addresses, stream, epoch)
            launcher(arrays, addresses, stream, epoch)
            if screens:
                is_valid = device.has_receipt(epoch, screens, stream)
            else:
                is_valid = not device.may_be_invalid(epoch, stream)
            if not is_valid:
                self._report(kind, arrays)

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
            self.launch_on(memories, region, stream)
            for view, tensor, memory in zip(views[count:], problem.outputs, memories[count:], strict=True):
                if view.strides == tensor.strides and region.shape == tensor.shape:
                    device.read(_flat(view, tensor), memory, stream)
                else:
                    view[region.slices] = download(device, memory, tensor, stream)[region.slices]

        return launch


def with_arrays(problem: Problem, steps: list[Step]) -> list[Step]:
    """A planner's steps, each taking the problem's arrays and any workspace."""
    more = any(step.workspace for step in steps)
    arrays = max(len(problem.inputs + problem.outputs) + more, ARRAYS)
    return [replace(step, arrays=arrays, outputs=step.outputs + more) for step in steps]


def _alignments(addresses: Sequence[int]) -> tuple[int, ...]:
    return tuple([math.gcd(address, PACKET) for address in addresses])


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
