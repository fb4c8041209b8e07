"""From a request and the descriptions of its arrays to a function that only allocates and launches.

The functions, PyTorch and Dask all come this way.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, Protocol, TypeAlias

from poolkit.api import backends, operands, size_classes
from poolkit.core import checks
from poolkit.core.arrays import HOST, Description, Kind
from poolkit.core.device import parse_device
from poolkit.core.errors import BadValueError
from poolkit.core.executable import Launch
from poolkit.core.quantization import Quantization
from poolkit.core.tensor import CHANNELS_FIRST, TensorInfo
from poolkit.core.tracing.replay import replayed
from poolkit.core.window import whole
from poolkit.ops.problem import Problem

#: From a call's inputs, followed by any outputs, to its one result or a tuple of them.
Run: TypeAlias = Callable[[tuple[Any, ...]], Any]


class Given(NamedTuple):
    """The descriptions of a call's arrays."""

    inputs: Sequence[Description]
    outputs: Sequence[Description] = ()
    order: str | None = CHANNELS_FIRST
    """Where the first input's library keeps the channels, if it has a rule."""

    def input(self, index: int, layout: str | None = None, quant: Quantization | None = None) -> TensorInfo:
        shape, dtype, strides, _ = self.inputs[index]
        return TensorInfo(shape, dtype, layout, quant, strides)

    def output(self, index: int, layout: str | None = None) -> TensorInfo | None:
        if index >= len(self.outputs):
            return None
        shape, dtype, strides, _ = self.outputs[index]
        return TensorInfo(
            shape, dtype, layout if layout and len(layout) == len(shape) else None, None, strides
        )


class Request(Protocol):
    """A named tuple of a call's options as they were passed, which only `resolve` checks."""

    @property
    def names(self) -> tuple[str, ...]:
        """Of the input arrays."""

    def resolve(self, given: Given) -> Problem: ...

    def __iter__(self) -> Iterator[Any]: ...


class Elsewhere(Exception):
    """The arrays must be moved or converted before a kernel can address them."""


@lru_cache(maxsize=1024, typed=True)
def prepare(kind: Kind, keys: tuple[Any, ...], device: Any, check: Any, record: Any, *fields: Any) -> Run:
    """The request comes as its type and its fields, so that the caches tell 2 from 2.0 and 1 from True."""
    numbers: list[float] = []
    arrays = size_classes.split_keys(keys, numbers)
    options = size_classes.split_fields(record, fields, numbers)
    classes = _size_classes(kind, arrays, device, check, record, *options)
    if run := classes.replay(numbers):
        return run

    def plan(numbers: Sequence[float], any_size: bool) -> Run:
        rest = iter(numbers)
        keys = size_classes.joined_keys(arrays, rest)
        return _plan(kind, keys, device, check, size_classes.joined_request(record, options, rest), any_size)

    # The reference judges all the rest, so it owes nothing to tracing.
    return plan(numbers, False) if device == "reference" else classes.plan(numbers, plan)


@lru_cache(maxsize=256, typed=True)
def _size_classes(*form: Any) -> size_classes.SizeClasses[Run]:
    return size_classes.SizeClasses()


def forget() -> None:
    """Makes every later call plan anew, for tests and benchmarks that steer the planners."""
    prepare.cache_clear()
    _size_classes.cache_clear()


def _plan(kind: Kind, keys: Sequence[Any], device: Any, check: Any, request: Request, any_size: bool) -> Run:
    count = len(request.names)
    names = [*request.names, *["out"] * (len(keys) - count)]
    described = [kind.describe(name, key) for name, key in zip(names, keys, strict=False)]
    place = described[0].place
    backend, number = (place.backend, None) if device is None else parse_device(device)
    in_place = backend == place.backend and (number is None or backends.is_device(place, number))
    if any(d.place != place or not d.dtype.isnative for d in described) or not (in_place or place == HOST):
        raise Elsewhere
    problem = request.resolve(Given(described[:count], described[count:], kind.order))
    if len(keys) - count not in (0, len(problem.outputs)):
        raise BadValueError(
            f"out has {len(keys) - count} array(s); this call has {len(problem.outputs)} result(s)"
        )
    if in_place:
        executable = backends.build_at(problem, place, any_size)
    else:
        executable = backends.build(problem, device, None, any_size)
    check = None if check is None else checks.flag("check", check)
    launch = executable.bind(kind, place, whole(problem.dst), check) if problem.dst.size else None
    if len(keys) == count:
        return _allocating(launch, [kind.allocator(tensor, place) for tensor in problem.outputs])
    if len(problem.outputs) > 1:
        names[count:] = [f"out[{number}]" for number in range(len(problem.outputs))]
    return _writing(operands.guarded(launch, names, kind, place, problem), len(problem.outputs))


@replayed
def _allocating(launch: Launch | None, allocators: Sequence[Callable[[Any], Any]]) -> Run:
    allocate = allocators[0]

    def run_for_one(arrays: tuple[Any, ...]) -> Any:
        result = allocate(arrays[0])
        if launch:
            launch((*arrays, result))
        return result

    def run_for_several(arrays: tuple[Any, ...]) -> Any:
        results = tuple([each(arrays[0]) for each in allocators])
        if launch:
            launch(arrays + results)
        return results

    return run_for_one if len(allocators) == 1 else run_for_several


@replayed
def _writing(launch: Launch, outputs: int) -> Run:
    def run(arrays: tuple[Any, ...]) -> Any:
        launch(arrays)
        return arrays[-1] if outputs == 1 else arrays[-outputs:]

    return run
