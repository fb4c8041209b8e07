"""Checks on the arrays of one run, made before anything is written."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from poolkit.core.arrays import HOST, KINDS, NUMPY, Description, Kind, Place, adopt, describe
from poolkit.core.errors import BadTypeError, BadValueError
from poolkit.core.executable import Launch
from poolkit.core.tensor import TensorInfo, byte_span
from poolkit.core.tracing.replay import bound, deferred
from poolkit.ops.problem import Problem


def common_kind(names: Sequence[str], values: Sequence[Any]) -> tuple[Kind, Sequence[Any]]:
    """One adapter for all the arrays. Host arrays of several libraries become NumPy views."""
    kind = KINDS.get(type(values[0]))
    if kind is not None and len({*map(type, values)}) == 1:
        return kind, values
    kinds, arrays = zip(*(adopt(name, value) for name, value in zip(names, values, strict=True)), strict=True)
    if all(kind is kinds[0] for kind in kinds):
        return kinds[0], arrays
    for name, kind, array in zip(names, kinds, arrays, strict=True):
        if describe(name, kind, array).place != HOST:
            raise BadValueError(f"{', '.join(names)} must be on the same device, and from the same library")
    return NUMPY, [kind.to_numpy(array) for kind, array in zip(kinds, arrays, strict=True)]


def common_place(names: Sequence[str], described: Sequence[Description]) -> Place:
    for name, description in zip(names, described, strict=True):
        if description.place != described[0].place:
            raise BadValueError(f"{name} must be on the same device as {names[0]}")
    return described[0].place


def check_matches(name: str, description: Description, tensor: TensorInfo) -> None:
    shape, dtype, strides, _ = description
    if dtype != tensor.dtype:
        raise BadTypeError(f"{name} has dtype {dtype}; the kernel was configured for {tensor.dtype}")
    if shape != tensor.shape:
        raise BadValueError(f"{name} has shape {shape}; the kernel was configured for {tensor.shape}")
    if strides != tensor.strides and TensorInfo(shape, dtype, strides=strides).strides != tensor.strides:
        raise BadValueError(f"{name} has strides {strides}; the kernel was configured for {tensor.strides}")


def guarded(
    launch: Launch | None, names: Sequence[str], kind: Kind, place: Place, problem: Problem
) -> Launch:
    """``launch`` for a caller's own outputs, which must be writable and share no memory with other arrays."""
    tensors = problem.inputs + problem.outputs
    outputs, spans = range(len(problem.inputs), len(tensors)), [*map(byte_span, tensors)]
    # The spans of arrays i and j meet if the distance from j to i lies strictly between two bounds.
    pairs = [
        (i, j, spans[j][0] - spans[i][1], spans[j][1] - spans[i][0])
        for i in outputs
        for j in range(i)
        if tensors[i].size and tensors[j].size
    ]
    return bound(_checked, launch, names, kind, place, outputs, pairs, deferred(tensors))


def _checked(
    launch: Launch | None, names: Sequence[str], kind: Kind, place: Place, outputs: range,
    pairs: Sequence[tuple[int, int, int, int]], tensors: Callable[[], Sequence[TensorInfo]],
    arrays: tuple[Any, ...], stream: Any = None, workspace: Any = None,
) -> None:  # fmt: skip
    for i in outputs:
        if not kind.is_writable(arrays[i]):
            raise BadValueError(f"{names[i]} is read-only; an output must be writable")
    addresses = [*map(kind.address, arrays)]
    for i, j, least, most in pairs:
        if (
            least < addresses[i] - addresses[j] < most
            and (place.backend != "opencl" or arrays[i].base_data == arrays[j].base_data)
            and _share_elements(addresses[i], tensors()[i], addresses[j], tensors()[j])
        ):
            raise BadValueError(f"{names[i]} overlaps {names[j]} in memory; an output must have its own")
    if launch:
        for i in outputs:
            kind.mark_written(arrays[i])
        launch(arrays, stream, workspace)


class _Phantom:
    """Lets NumPy reason about an array's addresses. Nothing is read, so they may be a device's."""

    def __init__(self, address: int, tensor: TensorInfo) -> None:
        self.__array_interface__ = {
            "version": 3,
            "data": (address + (1 << 50), True),
            "shape": tensor.shape,
            "strides": tensor.strides,
            "typestr": f"|V{tensor.dtype.itemsize}",
        }


def _share_elements(address: int, tensor: TensorInfo, other_address: int, other: TensorInfo) -> bool:
    try:
        a, b = np.asarray(_Phantom(address, tensor)), np.asarray(_Phantom(other_address, other))
        return bool(np.shares_memory(a, b, max_work=10_000))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True
