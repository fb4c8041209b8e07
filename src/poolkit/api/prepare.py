"""From a request and the descriptions of its arrays to a function that only allocates and launches.

The functions, PyTorch and Dask all come this way.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

from poolkit.api import backends, operands, size_classes
from poolkit.core import checks
from poolkit.core.arrays import HOST, Allocator, Description, Kind, Place
from poolkit.core.device import parse_device
from poolkit.core.errors import BadValueError
from poolkit.core.executable import Launch
from poolkit.core.quantization import Quantization
from poolkit.core.tensor import CHANNELS_FIRST, TensorInfo
from poolkit.core.tracing.replay import bound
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


@size_classes.cached
def prepare(
    record: Any, kind: Kind, keys: tuple[Any, ...], device: Any, check: Any, *fields: Any, any_size: bool
) -> Run:
    """Of the request ``record(*fields)``, on arrays with these keys. Any after its inputs are the outputs."""
    request = record(*fields)
    problem, place, launch = planned(request, kind, keys, device, check, any_size)
    if len(keys) == len(request.names):
        return allocating(launch, [kind.allocator(tensor, place) for tensor in problem.outputs])
    count = len(problem.outputs)
    names = [*request.names, *([f"out[{number}]" for number in range(count)] if count > 1 else ["out"])]
    return bound(_run_into, operands.guarded(launch, names, kind, place, problem), count)


def planned(
    request: Request, kind: Kind, keys: Sequence[Any], device: Any, check: Any, any_size: bool
) -> tuple[Problem, Place, Launch | None]:
    """There is no launch if the result is empty."""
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
    return problem, place, launch


def allocating(launch: Launch | None, allocators: Sequence[Allocator]) -> Run:
    if len(allocators) == 1:
        return bound(_run_for_one, launch, allocators[0])
    return bound(_run_for_several, launch, allocators)


def _run_for_one(launch: Launch | None, allocate: Allocator, arrays: tuple[Any, ...]) -> Any:
    result = allocate(arrays[0])
    if launch:
        launch((*arrays, result))
    return result


def _run_for_several(launch: Launch | None, allocators: Sequence[Allocator], arrays: tuple[Any, ...]) -> Any:
    every = arrays
    for allocate in allocators:
        every += (allocate(arrays[0]),)
    if launch:
        launch(every)
    return every[len(arrays) :]


def _run_into(launch: Launch, outputs: int, arrays: tuple[Any, ...]) -> Any:
    launch(arrays)
    return arrays[-1] if outputs == 1 else arrays[-outputs:]
