"""From a request and the descriptions of its arrays to a function that only allocates and launches.

The functions, PyTorch and Dask all come this way.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, Protocol, TypeAlias

from poolkit.api import backends, operands
from poolkit.core import checks
from poolkit.core.arrays import HOST, Description, Kind
from poolkit.core.device import parse_device
from poolkit.core.errors import BadValueError
from poolkit.core.executable import Launch
from poolkit.core.quantization import Quantization
from poolkit.core.tensor import CHANNELS_FIRST, TensorInfo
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
    """The request comes as its type and its fields, so that the cache tells 2 from 2.0 and 1 from True."""
    request: Request = record(*fields)
    names, count = [*request.names, "out", "out"], len(request.names)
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
    executable = backends.build_at(problem, place) if in_place else backends.build(problem, device)
    check = None if check is None else checks.flag("check", check)
    launch = executable.bind(kind, place, whole(problem.dst), check) if problem.dst.size else None
    if len(keys) == count:
        return _allocating(launch, [kind.allocator(tensor, place) for tensor in problem.outputs])
    names[count:] = ["out"] if len(problem.outputs) == 1 else ["out[0]", "out[1]"]
    return _writing(operands.guarded(launch, names, kind, place, problem), len(problem.outputs))


def _allocating(launch: Launch | None, allocators: Sequence[Callable[[Any], Any]]) -> Run:
    allocate, allocate_last = allocators[0], allocators[-1]

    def run_for_one(arrays: tuple[Any, ...]) -> Any:
        result = allocate(arrays[0])
        if launch:
            launch((*arrays, result))
        return result

    def run_for_two(arrays: tuple[Any, ...]) -> Any:
        results = allocate(arrays[0]), allocate_last(arrays[0])
        if launch:
            launch(arrays + results)
        return results

    return (run_for_one, run_for_two)[len(allocators) - 1]


def _writing(launch: Launch, outputs: int) -> Run:
    def run(arrays: tuple[Any, ...]) -> Any:
        launch(arrays)
        return arrays[-1] if outputs == 1 else arrays[-outputs:]

    return run
