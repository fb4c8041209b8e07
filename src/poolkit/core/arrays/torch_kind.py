"""PyTorch tensors, on the CPU or on CUDA. Imported only once a tensor has been seen."""

import ctypes
import mmap
import os
import sys
from collections.abc import Callable, Hashable
from functools import cache
from typing import Any

import numpy as np
import torch

from poolkit.core.arrays import torch_private as private
from poolkit.core.arrays.kind import HOST, Allocator, Description, Kind, OpenMp, Place
from poolkit.core.dtypes import NDArray, named
from poolkit.core.errors import BadTypeError, BadValueError
from poolkit.core.integers import round_up
from poolkit.core.tensor import CHANNELS_FIRST, TensorInfo
from poolkit.core.tracing.replay import bound

#: From this size on, glibc maps new pages for every allocation.
_FRESH_BYTES = 32 << 20


def _openmp_functions() -> list[int]:
    """As PyTorch's own extension resolves them; none if it was built with other threads."""
    try:
        library = private.extension()
        functions = [library.GOMP_parallel, library.omp_get_thread_num]
    except (OSError, AttributeError):
        return []
    uses_openmp = "parallel backend: OpenMP" in torch.__config__.parallel_info()
    return [ctypes.cast(function, ctypes.c_void_p).value or 0 for function in functions if uses_openmp]


_OPENMP = _openmp_functions()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_OPENMP.clear)  # libgomp would wait for threads that the child lacks.


@cache
def _openmp(threads: int) -> OpenMp:
    return OpenMp(_OPENMP[0], _OPENMP[1], threads)


_allocator_on = cache(private.allocator_on)


def key_of(tensor: torch.Tensor) -> Hashable:
    """`Kind.key`, for a caller that sees to the gradient."""
    try:
        if tensor.is_neg() or not (tensor.data_ptr() or tensor.numel() == 0):
            raise BadTypeError("a tensor is lazily negated or has no memory; pass a plain tensor")
        # A torch.device is slow to make, to hash and to compare.
        where = None if tensor.is_cpu else tensor.get_device() if tensor.is_cuda else tensor.device
        return tensor.shape, tensor.dtype, tensor.stride(), where
    except RuntimeError as error:
        raise BadTypeError(f"a tensor must be dense and hold its own data ({error})") from None


class TorchKind(Kind):
    order = CHANNELS_FIRST

    def key(self, array: Any) -> Hashable:
        if array.requires_grad and torch.is_grad_enabled():
            raise BadValueError(
                "a tensor has requires_grad=True, and this function would lose its gradient; "
                "use poolkit.torch, or pass tensor.detach()"
            )
        return key_of(array)

    def describe(self, name: str, key: Any) -> Description:
        shape, dtype, strides, device = key
        if isinstance(device, torch.device):
            raise BadTypeError(f"{name} is on {device}; a tensor must be on the CPU or on CUDA")
        if device is not None and torch.version.hip:  # ROCm's tensors say that they are on CUDA.
            raise BadTypeError(
                f"{name} is on an AMD GPU, through ROCm; a tensor must be on the CPU or on NVIDIA's CUDA"
            )
        try:
            element = named(str(dtype).removeprefix("torch."))
        except TypeError:
            raise BadTypeError(
                f"{name} has dtype {dtype}, which is not supported; "
                "for a quantised tensor pass its int_repr() and quant="
            ) from None
        place = HOST if device is None else Place("cuda", int(device))
        return Description(tuple(shape), element, tuple(s * element.itemsize for s in strides), place)

    address = staticmethod(torch.Tensor.data_ptr)  # type: ignore[assignment]

    def allocator(self, tensor: TensorInfo, place: Place) -> Allocator:
        return strided_allocator(tensor, tuple(s // tensor.dtype.itemsize for s in tensor.strides), place)

    def to_numpy(self, array: Any) -> NDArray:
        host = array.detach().cpu()
        values: NDArray = (
            host.view(torch.int16).numpy().view(named("bfloat16"))
            if host.dtype == torch.bfloat16
            else host.numpy()
        )
        return values

    def assign(self, array: Any, values: NDArray) -> None:
        bits = np.array(values).view(f"i{values.itemsize}")
        array.copy_(torch.from_numpy(bits).view(array.dtype))

    def stream(self, array: Any) -> Any:
        return private.current_stream(array.get_device())

    def can_lend(self, model: Any, stream: Any) -> bool:
        return bool(stream == self.stream(model))

    def openmp(self) -> OpenMp | None:
        return _openmp(torch.get_num_threads()) if _OPENMP else None

    def mark_written(self, array: Any) -> None:
        torch.autograd.graph.increment_version(array)


def strided_allocator(tensor: TensorInfo, strides: tuple[int, ...], place: Place) -> Allocator:
    """With exactly these strides, in elements."""
    device = torch.device("cpu") if place == HOST else torch.device("cuda", place.handle)
    dtype, host_bytes = getattr(torch, tensor.dtype.name), tensor.nbytes if place == HOST else 0
    return bound(_allocate, _allocator_on(device), tensor.shape, strides, dtype, host_bytes)


def _allocate(
    empty: Callable[..., Any], shape: Any, strides: Any, dtype: torch.dtype, host_bytes: int, _: Any
) -> Any:
    """PyTorch's own error for a lack of memory passes, since programs catch it to choose a batch size."""
    tensor = empty(shape, strides, dtype)
    if host_bytes >= _FRESH_BYTES and sys.platform == "linux":
        # As NumPy does. Faulting in small pages takes several times as long as a kernel that fills them.
        start = round_up(tensor.data_ptr(), mmap.PAGESIZE)
        _madvise()(ctypes.c_void_p(start), ctypes.c_size_t(host_bytes - mmap.PAGESIZE), mmap.MADV_HUGEPAGE)
    return tensor


@cache
def _madvise() -> Any:
    return ctypes.CDLL(None).madvise


KIND = TorchKind()
