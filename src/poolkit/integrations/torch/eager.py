"""A request on tensors that hold data, around PyTorch's dispatcher.

With small batches a GPU waits for Python. So all that follows from a call's options and sizes, PyTorch's
rule for strides included, is part of a cached plan.
"""

import itertools
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, partial
from operator import attrgetter
from typing import Any, TypeAlias

import torch
from torch import Tensor

from poolkit.api import size_classes
from poolkit.api.backends import compile_ahead
from poolkit.api.call import call, hashable
from poolkit.api.prepare import Elsewhere, Given, Request, Run, allocating, planned
from poolkit.core.arrays.torch_kind import KIND, key_of, strided_allocator
from poolkit.core.executable import Check
from poolkit.core.tracing.replay import bound, mapped, memory
from poolkit.integrations.torch import strides
from poolkit.integrations.torch.tracing import is_capturing, is_eager
from poolkit.ops.problem import Problem

#: The function of a pass's tensors, whether its results' channels lie last, and a list for `repeats`.
Prepared: TypeAlias = tuple[Run, bool, list[Any]]


class Pass:
    """A forward or a backward pass. Results with as many axes as the first tensor get PyTorch's strides.

    Args:
        options: The names of the arguments of ``request``.
        is_dense: Whether its kernels need those of their tensors to be dense, in the results' memory order.
        then: The problems that will follow it, from its request, what that is given, and that order.
    """

    def __init__(
        self, options: Sequence[str], request: Callable[..., Request], is_dense: bool,
        then: Callable[..., Iterable[Problem]] | None = None,
    ) -> None:  # fmt: skip
        self._fields = tuple(options)
        self.request = request
        self.is_dense = is_dense
        self.then = then
        #: For dense copies of the tensors, which would else count as a second size of the layer.
        self.on_copies = Pass(options, request, False) if is_dense else self

    def prepare(
        self, tensors: tuple[Tensor, ...], check: Check, channels_last: bool | None, options: tuple[Any, ...]
    ) -> Prepared:
        """The results' order is by default the first tensor's."""
        if check and is_capturing(tensors[0]):
            check = None
        keys = (key_of(tensors[0]),) if len(tensors) == 1 else (*map(key_of, tensors),)
        try:
            return _plan(self, keys, check, channels_last, *options)  # type: ignore[no-any-return]
        except TypeError:  # A list cannot be hashed. Any real fault is raised again.
            return _plan(self, keys, check, channels_last, *map(hashable, options))  # type: ignore[no-any-return]

    def __call__(
        self, tensors: tuple[Tensor, ...], check: Check, channels_last: bool | None, options: tuple[Any, ...]
    ) -> Any:
        return self.prepare(tensors, check, channels_last, options)[0](tensors)


@size_classes.cached
def _plan(
    record: Pass, keys: Sequence[Any], check: Check, channels_last: bool | None, *options: Any, any_size: bool
) -> Prepared:
    rank = len(keys[0][0])
    order = strides.lies_channels_last(keys[0][0], keys[0][2]) if channels_last is None else channels_last
    for shape, _, own, _ in keys if record.is_dense else ():
        if len(shape) == rank and not strides.lie_alike(shape, own, strides.dense_strides(shape, order)):
            return bound(_on_dense, record, check, order, options), order, memory()
    _look_ahead(record, any_size, *mapped((keys, order, options), attrgetter("value")))
    try:
        problem, place, launch = planned(record.request(*options), KIND, keys, None, check, any_size)
    except Elsewhere:
        return bound(_in_order, bound(_moving, record, check, options), order), order, memory()
    allocators, must_copy = [], False
    for tensor in problem.outputs:
        own = tuple(stride // tensor.dtype.itemsize for stride in tensor.strides)
        wanted = strides.dense_strides(tensor.shape, order) if len(own) == rank else own
        fits = strides.lie_alike(tensor.shape, own, wanted)
        allocators.append(strided_allocator(tensor, wanted if fits else own, place))
        must_copy |= not fits
    run = allocating(launch, allocators)
    return bound(_in_order, run, order) if must_copy else run, order, memory()


_meetings = size_classes.forgetful(lru_cache(maxsize=256)(lambda *_: itertools.count()))


def _look_ahead(record: Pass, any_size: bool, keys: Sequence[Any], order: bool, options: Any) -> None:
    """Once for a layer's fitted kernels and once for its general ones, so that they compile side by side."""
    if record.then and not next(_meetings(record, any_size, keys[0][1], order, options)):
        request = record.request(*options)
        given = Given([*map(KIND.describe, request.names, keys)])
        compile_ahead(partial(record.then, request, given, order), given.inputs[0].place, any_size)


def _on_dense(record: Pass, check: Check, order: bool, options: Any, tensors: tuple[Tensor, ...]) -> Any:
    dense = [strides.dense(t, order) if t.ndim == tensors[0].ndim else t for t in tensors]
    return record.on_copies(tuple(dense), check, order, options)


def _moving(record: Pass, check: Check, options: Any, tensors: tuple[Tensor, ...]) -> Any:
    return call(record.request(*options), tensors, check=check)


def _in_order(run: Run, order: bool, tensors: tuple[Tensor, ...]) -> Any:
    def restrided(result: Tensor) -> Tensor:
        has_order = result.ndim == tensors[0].ndim
        return strides.empty(result, result.shape, order).copy_(result) if has_order else result

    results = run(tensors)
    return tuple(map(restrided, results)) if type(results) is tuple else restrided(results)


@lru_cache(maxsize=64)
def _constant(values: Any, dtype: torch.dtype, device: torch.device) -> Tensor:
    """The copy to a GPU waits, so any stream may read the result."""
    with torch.inference_mode(False):
        return torch.tensor(values, dtype=dtype, device="cpu").to(device)


def constant(values: float | tuple[float, ...], dtype: torch.dtype, beside: Tensor) -> Tensor:
    """A tensor that nobody may change. Making it anew would cost a launch for each value."""
    if is_eager(beside) and not is_capturing(beside):
        return _constant(values, dtype, beside.device)
    if isinstance(values, tuple):
        return torch.stack([constant(value, dtype, beside) for value in values])
    return beside.new_full((), values, dtype=dtype)
