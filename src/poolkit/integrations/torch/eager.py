"""Calls that nothing traces, which go around PyTorch's dispatcher and ours.

With small batches a GPU waits for Python. A layer sees tensors of one kind again and again, and PyTorch's own
guard recognises them in a fraction of the time that describing them takes.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch._C._dynamo.guards import TensorGuards

from poolkit.api.call import runner
from poolkit.api.prepare import Run
from poolkit.api.requests.backward import Backward
from poolkit.core.errors import PoolkitError
from poolkit.integrations.torch import common

#: A test of whether tensors are like some earlier ones, and what to run on those that are.
Guarded: TypeAlias = tuple[Callable[..., bool], Run]


class _Layer:
    last: Guarded | None = None


@lru_cache(maxsize=1024, typed=True)
def _layer(*_: Any) -> _Layer:
    return _Layer()


def call(prepare: Callable[..., Run], tensors: tuple[Tensor, ...], *options: Any) -> Any:
    """Run what ``prepare`` makes of the tensors and the options, or made of equal ones."""
    try:
        has_memory = tensors[0].data_ptr() if len(tensors) == 1 else all(map(Tensor.data_ptr, tensors))
        layer = _layer(prepare, tensors[0].shape, *options) if has_memory else None
    except (TypeError, RuntimeError):  # An option cannot be hashed, or a tensor is not dense.
        layer = None
    last = layer and layer.last
    if last and last[0](*tensors):
        return last[1](tensors)
    with torch.no_grad():
        run = prepare(*tensors, *options)
    if layer:
        guards = TensorGuards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None)
        layer.last = guards.check, run
    return run(tensors)


def guarded(prepare: Callable[..., Run], x: Tensor, *options: Any) -> Guarded | None:
    """What `call` would run at once for these arguments, if ``x`` needs no gradient in any mode."""
    if x.requires_grad or not common.is_eager(x):
        return None
    try:
        last = _layer(prepare, x.shape, *options).last
    except TypeError:
        return None
    return last if last and last[0](x) else None


@dataclass(frozen=True, eq=False)
class Recording:
    """A `Run` of a forward pass that autograd can differentiate."""

    forward: Run
    saved: tuple[int, ...]
    """Which of the inputs, followed by the results, the backward pass reads."""
    backward: Callable[..., Tensor]
    """The backward operator, from the gradient and those tensors."""
    request: Backward
    shows_indices: bool = False

    def __call__(self, tensors: tuple[Any, ...]) -> Any:
        return _Recorded.apply(self, *tensors)


def _prepare_backward(*arguments: Any) -> Run:
    *tensors, recording = arguments
    try:
        return runner(recording.request, tuple(tensors), False)
    except PoolkitError:  # The operator first copies its tensors into the form that the kernels take.
        return lambda tensors: recording.backward(*tensors)


class _Recorded(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, recording: Recording, *inputs: Tensor) -> Any:
        results = recording.forward(inputs)
        every = inputs + results if type(results) is tuple else (*inputs, results)
        ctx.recording, ctx.others = recording, (None,) * (len(inputs) - 1)
        ctx.save_for_backward(*[every[i] for i in recording.saved])
        if not recording.shows_indices:
            return every[len(inputs)]
        ctx.set_materialize_grads(False)  # Or autograd would fill a tensor of zeros for the indices.
        return results

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, *_: Any) -> Any:
        if grad is None:
            result = None
        elif torch.is_grad_enabled() or not common.is_eager(grad):
            result = ctx.recording.backward(grad, *ctx.saved_tensors)
        else:
            result = call(_prepare_backward, (grad, *ctx.saved_tensors), ctx.recording)
        return None, result, *ctx.others
