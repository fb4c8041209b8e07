"""Checks on the arrays of one run, made before anything is written."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from poolkit.core.arrays import HOST, NUMPY, Kind, Place, adopt, describe
from poolkit.core.errors import BadTypeError, BadValueError
from poolkit.core.tensor import TensorInfo, byte_span


def common_kind(names: Sequence[str], values: Sequence[Any]) -> tuple[Kind, Place, list[Any]]:
    """One adapter for all the arrays. Host arrays of several libraries become NumPy views."""
    kinds, arrays = zip(*(adopt(name, value) for name, value in zip(names, values, strict=True)), strict=True)
    places = [describe(*operand).place for operand in zip(names, kinds, arrays, strict=True)]
    for name, kind, place in zip(names, kinds, places, strict=True):
        if place != places[0] or (place != HOST and kind is not kinds[0]):
            raise BadValueError(f"{name} must be on the same device as {names[0]}, and from the same library")
    if all(kind is kinds[0] for kind in kinds):
        return kinds[0], places[0], list(arrays)
    return NUMPY, HOST, [kind.to_numpy(array) for kind, array in zip(kinds, arrays, strict=True)]


def check_matches(name: str, kind: Kind, array: Any, tensor: TensorInfo) -> None:
    shape, dtype, strides, _ = describe(name, kind, array)
    if dtype != tensor.dtype:
        raise BadTypeError(f"{name} has dtype {dtype}; the kernel was configured for {tensor.dtype}")
    if shape != tensor.shape:
        raise BadValueError(f"{name} has shape {shape}; the kernel was configured for {tensor.shape}")
    if strides != tensor.strides and TensorInfo(shape, dtype, strides=strides).strides != tensor.strides:
        raise BadValueError(f"{name} has strides {strides}; the kernel was configured for {tensor.strides}")


def check_outputs(
    names: Sequence[str],
    kind: Kind,
    place: Place,
    arrays: Sequence[Any],
    tensors: Sequence[TensorInfo],
    first: int,
) -> None:
    """The arrays from ``first`` on must be writable, and share no memory with any before them."""
    spans = [[kind.address(a) + end for end in byte_span(t)] for a, t in zip(arrays, tensors, strict=True)]
    for i in range(first, len(arrays)):
        if not kind.is_writable(arrays[i]):
            raise BadValueError(f"{names[i]} is read-only; an output must be writable")
        for j in range(i):
            if max(spans[i][0], spans[j][0]) >= min(spans[i][1], spans[j][1]):
                continue
            if place.backend == "opencl" and arrays[i].base_data != arrays[j].base_data:
                continue
            if _share_elements(kind.address(arrays[i]), tensors[i], kind.address(arrays[j]), tensors[j]):
                raise BadValueError(f"{names[i]} overlaps {names[j]} in memory; an output must have its own")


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
