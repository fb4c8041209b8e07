"""The cache between the functions and the kernels.

A warm call builds one key from its arrays' descriptions and its options, allocates, and launches.
Everything else happens once for each key.
"""

import importlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from poolkit.core import checks
from poolkit.core.arrays import HOST, KINDS, NUMPY, Description, Kind, Place, adopt, describe, restore
from poolkit.core.device import parse_device
from poolkit.core.errors import BadTypeError, BadValueError
from poolkit.core.executable import EARLY, Launch
from poolkit.core.quantization import Quantization
from poolkit.core.tensor import TensorInfo, dense_like
from poolkit.core.window import whole
from poolkit.kernels import backends, operands
from poolkit.ops.problem import Problem

#: For each library of lazy arrays, the module whose ``call`` takes them. The package fills this in.
LAZY_LIBRARIES: dict[str, str] = {}

#: From a call's inputs, followed by any outputs, to its one result or a tuple of them.
Run: TypeAlias = Callable[[tuple[Any, ...]], Any]


class Given(NamedTuple):
    """The descriptions of a call's arrays."""

    inputs: Sequence[Description]
    outputs: Sequence[Description]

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


@dataclass(frozen=True, eq=False)
class Operator:
    names: tuple[str, ...]
    resolve: Callable[..., Problem]
    """From a `Given` and the call's options to the problem."""


@dataclass(frozen=True)
class Like:
    """Passed to a function in place of each array, this gets the `Run` for arrays with the same keys."""

    array: Any


class _Elsewhere(Exception):
    """The arrays must be moved or converted before a kernel can address them."""


@lru_cache(maxsize=1024, typed=True)
def _prepare(
    operator: Operator, kind: Kind, keys: tuple[Any, ...], device: Any, check: Any, *options: Any
) -> Run:
    names = [*operator.names, "out", "out"]
    described = [kind.describe(name, key) for name, key in zip(names, keys, strict=False)]
    place = described[0].place
    backend, number = (place.backend, None) if device is None else parse_device(device)
    in_place = backend == place.backend and (number is None or backends.is_device(place, number))
    if any(d.place != place or not d.dtype.isnative for d in described) or not (in_place or place == HOST):
        raise _Elsewhere
    count = len(operator.names)
    problem = operator.resolve(Given(described[:count], described[count:]), *options)
    if len(keys) - count not in (0, len(problem.outputs)):
        raise BadValueError(
            f"out has {len(keys) - count} array(s); this call has {len(problem.outputs)} result(s)"
        )
    executable = backends.build_at(problem, place) if in_place else backends.build(problem, device)
    check = check if check is EARLY else checks.flag("check", check)
    launch = executable.bind(kind, place, whole(problem.dst), check) if problem.dst.size else None
    if len(keys) == count:
        return _allocating(launch, [kind.allocator(tensor, place) for tensor in problem.outputs])
    names[count:] = ["out"] if len(problem.outputs) == 1 else ["out[0]", "out[1]"]
    return _writing(operands.guarded(launch, names, kind, place, problem), len(problem.outputs))


def _allocating(launch: Launch | None, allocators: Sequence[Callable[[Any], Any]]) -> Run:
    allocate = allocators[0]

    def run_for_one(arrays: tuple[Any, ...]) -> Any:
        result = allocate(arrays[0])
        if launch:
            launch((*arrays, result))
        return result

    def run(arrays: tuple[Any, ...]) -> Any:
        results = tuple([allocate(arrays[0]) for allocate in allocators])
        if launch:
            launch(arrays + results)
        return results

    return run_for_one if len(allocators) == 1 else run


def _writing(launch: Launch, outputs: int) -> Run:
    def run(arrays: tuple[Any, ...]) -> Any:
        launch(arrays)
        return arrays[-1] if outputs == 1 else arrays[-outputs:]

    return run


def call(
    operator: Operator, arrays: tuple[Any, ...], device: Any, out: Any, check: Any, *options: Any
) -> Any:
    """Run an operator, and return its one result or a tuple of them."""
    first, run = arrays[0], None
    try:
        kind = KINDS[type(first)]
        if out is None and len(arrays) == 1:
            every, run = arrays, _prepare(operator, kind, (kind.key(first),), device, check, *options)
        else:
            every = arrays if out is None else arrays + (out if type(out) is tuple else (out,))
            if len({*map(type, every)}) == 1:
                run = _prepare(operator, kind, tuple(map(kind.key, every)), device, check, *options)
    except (_Elsewhere, KeyError, TypeError):
        pass  # Options that cannot be hashed raise TypeError; any real fault is raised again below.
    if run:
        return run(every)
    if list in map(type, options):
        return call(operator, arrays, device, out, check, *[(*o,) if type(o) is list else o for o in options])
    return _call_slowly(operator, arrays, device, out, check, options)


def _call_slowly(
    operator: Operator, values: tuple[Any, ...], device: Any, out: Any, check: Any, options: tuple[Any, ...]
) -> Any:
    if type(values[0]) is Like:
        kind = adopt(operator.names[0], values[0].array)[0]
        keys = tuple(kind.key(value.array) for value in values)
        try:
            return _prepare(operator, kind, keys, device, _hashable(check), *map(_hashable, options))
        except _Elsewhere:
            return partial(_call_slowly, operator, device=device, out=out, check=check, options=options)
    for value in values:
        if module := LAZY_LIBRARIES.get(type(value).__module__.partition(".")[0]):
            return importlib.import_module(module).call(operator, values, device, out, options)
    adopted = [adopt(name, value) for name, value in zip(operator.names, values, strict=True)]
    kind, first = adopted[0]
    place = describe(operator.names[0], kind, first).place
    outs = [] if out is None else list(out) if isinstance(out, tuple | list) else [out]
    adopted_outs = [adopt("out", value) for value in outs]
    if any(describe("out", *o).place != place or (place != HOST and o[0] is not kind) for o in adopted_outs):
        raise BadValueError(
            f"out must be on the same device as {operator.names[0]}, and from the same library"
        )
    arguments = (_hashable(device), _hashable(check), *map(_hashable, options))

    inputs = [_move(name, *a, kind, place, first) for name, a in zip(operator.names, adopted, strict=True)]
    try:
        if any(o[0] is not kind for o in adopted_outs):
            raise _Elsewhere
        results = _run(operator, kind, inputs, [array for _, array in adopted_outs], arguments)
    except _Elsewhere:
        results = _run_from_host(operator, kind, place, inputs, adopted_outs, arguments)
    results = outs or [restore(result, values[0]) for result in results]
    return results[0] if len(results) == 1 else tuple(results)


def _run(
    operator: Operator, kind: Kind, inputs: list[Any], outs: list[Any], arguments: tuple[Any, ...]
) -> list[Any]:
    arrays = (*inputs, *outs)
    results = _prepare(operator, kind, tuple(map(kind.key, arrays)), *arguments)(arrays)
    return [*results] if type(results) is tuple else [results]


def _run_from_host(
    operator: Operator,
    kind: Kind,
    place: Place,
    inputs: list[Any],
    outs: list[tuple[Kind, Any]],
    arguments: tuple[Any, ...],
) -> list[Any]:
    """For device arrays sent to another device, and for outputs of another library or byte order."""
    views = [out_kind.to_numpy(array) for out_kind, array in outs]
    if not all(out_kind.is_writable(array) for out_kind, array in outs):
        raise BadValueError("out is read-only; an output must be writable")
    targets = [
        view if view.dtype.isnative else np.empty_like(view, view.dtype.newbyteorder()) for view in views
    ]
    results = _run(operator, NUMPY, [kind.to_numpy(array) for array in inputs], targets, arguments)
    for (out_kind, array), view, result in zip(outs, views, results, strict=False):
        out_kind.mark_written(array)
        if place != HOST or result is not view:
            out_kind.assign(array, result)
    return [] if outs else [_move("result", NUMPY, result, kind, place, inputs[0]) for result in results]


def _move(name: str, source: Kind, array: Any, kind: Kind, place: Place, model: Any) -> Any:
    """An array as one of ``kind`` at ``place``, in native byte order. Only host arrays are ever copied."""
    shape, dtype, strides, origin = describe(name, source, array)
    if source is kind and origin == place and dtype.isnative:
        return array
    if origin != HOST:
        raise BadValueError(
            f"{name} must be on the host, or on the first input's device and from its library"
        )
    values = source.to_numpy(array)
    if not dtype.isnative:
        values = values.astype(dtype.newbyteorder())
    if kind is NUMPY:
        return values
    if dtype.kind not in "biuf" and dtype.name != "bfloat16":
        raise BadTypeError(f"{name} has dtype {dtype}; it must hold numbers")
    moved = kind.allocator(dense_like(TensorInfo(shape, values.dtype, strides=strides)), place)(model)
    kind.assign(moved, values)
    return moved


def _hashable(option: Any) -> Any:
    """Lists and arrays of numbers as tuples."""
    items = checks.sequence(option)
    if items is not None:
        return tuple(map(_hashable, items))
    if isinstance(option, np.ndarray) and option.ndim == 0:
        return option.item()
    try:
        hash(option)
    except TypeError:
        raise BadTypeError(
            f"the option {option!r:.80} must be a number, a string or a sequence of numbers"
        ) from None
    return option
