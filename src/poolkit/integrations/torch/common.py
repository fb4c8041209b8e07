"""What the operators ``torch.ops.poolkit.*`` share.

Their tensors have four axes, and their results the memory format of their first input. Indices that were not
asked for are an empty tensor.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C import (
    _are_functorch_transforms_active,
    _dispatch_tls_is_dispatch_key_included,
    _get_tracing_state,
    _len_torch_dispatch_stack,
)
from torch.autograd import forward_ad
from torch.compiler import is_compiling, is_dynamo_compiling

from poolkit.api.call import call as run_request
from poolkit.api.requests.backward import Backward, Differentiable
from poolkit.core.errors import PoolkitError

_PRE_DISPATCH = torch._C.DispatchKey.PreDispatch


def is_eager(x: Tensor) -> bool:
    """Whether nothing traces or intercepts a call on ``x``."""
    return not (
        is_dynamo_compiling()
        or type(x) is not Tensor
        or x.is_meta
        or _get_tracing_state()
        or _len_torch_dispatch_stack()
        or _dispatch_tls_is_dispatch_key_included(_PRE_DISPATCH)
        or _are_functorch_transforms_active()
        or forward_ad._current_level >= 0
    )


def is_plain(x: Tensor) -> bool:
    """Whether a call on ``x`` is no more than a call of poolkit's own function."""
    return is_eager(x) and not needs_gradient(x)


def register(
    run: Callable[..., Any],
    fake: Callable[..., Any],
    setup: Callable[..., None] | None = None,
    gradient: Callable[..., Any] | None = None,
) -> Callable[..., Any]:
    """Register ``run`` as an operator, and return a function that calls it.

    With nothing to trace or record, that function goes around the dispatcher, which is slow.
    """
    operator = torch.library.custom_op(f"poolkit::{run.__name__.lstrip('_')}", run, mutates_args=())
    operator.register_fake(fake)
    if gradient:
        operator.register_autograd(gradient, setup_context=setup)

    def call(*inputs: Any) -> Any:
        if not is_eager(inputs[0]):
            if not is_compiling() and forward_ad._current_level >= 0:
                # A custom operator would drop the tangent without a word.
                raise PoolkitError("poolkit.torch has no forward-mode gradients; use backward mode")
            return operator(*inputs)
        if not (torch.is_grad_enabled() and any(isinstance(x, Tensor) and x.requires_grad for x in inputs)):
            return run(*inputs)
        return operator(*inputs)

    return call


def is_recorded(x: Tensor, other: Tensor | None = None) -> bool:
    """Whether a call that is not plain can still be made by `eager.Recording`."""
    return is_eager(x) and x.numel() > 0 and (other is None or (type(other) is Tensor and other.numel() > 0))


def needs_gradient(x: Tensor) -> bool:
    return x.requires_grad and torch.is_grad_enabled()


def waits(x: Tensor, check: bool) -> bool:
    """Reporting a bad index or box waits for the GPU, which a graph that is being captured cannot."""
    return check and not (x.is_cuda and torch.cuda.is_current_stream_capturing())


def is_channels_last(x: Tensor) -> bool:
    return bool(x.shape[1] > 1 and x.stride(1) < x.stride(3 if x.shape[3] > 1 else 2))


def _format(channels_last: bool) -> torch.memory_format:
    return torch.channels_last if channels_last else torch.contiguous_format


def dense(tensor: Tensor, channels_last: bool) -> Tensor:
    return tensor.contiguous(memory_format=_format(channels_last))


def empty(model: Tensor, shape: Sequence[int], channels_last: bool) -> Tensor:
    return torch.empty(shape, dtype=model.dtype, device=model.device, memory_format=_format(channels_last))


def with_indices(x: Tensor, results: Any, index_type: torch.dtype) -> tuple[Tensor, Tensor]:
    order = is_channels_last(x)
    if isinstance(results, Tensor):
        return dense(results, order), x.new_empty(0, dtype=index_type)
    return dense(results[0], order), dense(results[1], order)


def fake_with_indices(
    x: Tensor, shape: Sequence[int], indexed: bool, index_type: torch.dtype
) -> tuple[Tensor, Tensor]:
    values = empty(x, shape, is_channels_last(x))
    return with_indices(
        x, (values, torch.empty_like(values, dtype=index_type)) if indexed else values, index_type
    )


def gradient(
    forward: Differentiable, arrays: Sequence[Tensor | None], shape: Sequence[int], channels_last: bool
) -> Tensor:
    given = tuple(dense(t, channels_last) if t.ndim == 4 else t for t in arrays if t is not None)
    if not given[0].numel():
        return empty(given[0], shape, channels_last).zero_()
    result: Tensor = run_request(Backward(forward, tuple(shape), channels_last), given, check=False)
    return result


def fake_gradient(grad: Tensor, shape: Sequence[int], channels_last: bool, *_: Any) -> Tensor:
    return empty(grad, shape, channels_last)


def description(x: Tensor) -> tuple[tuple[int, ...], bool]:
    """What every backward operator takes after the gradient."""
    return x.shape, is_channels_last(x)


def remember(ctx: Any, x: Tensor, options: Sequence[Any], *saved: Tensor | None) -> None:
    ctx.input, ctx.options = description(x), options
    ctx.save_for_backward(*saved)


def only_first(ctx: Any, grad: Tensor | None) -> tuple[Tensor | None, ...]:
    return grad, *[None] * (len(ctx.needs_input_grad) - 1)
