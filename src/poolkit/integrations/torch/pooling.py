"""The pooling and unpooling operators.

A ``window`` is the kernel, the stride, four pads and the dilation, ten numbers in all, or for adaptive
pooling the two of the output's size.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from poolkit.api.call import call, runner
from poolkit.api.requests.backward import Backward
from poolkit.api.requests.pooling import Adaptive, Sliding
from poolkit.api.requests.unpooling import Unpool
from poolkit.core.errors import PoolkitError
from poolkit.integrations.torch import common, eager
from poolkit.ops.pooling.geometry import sliding_axis


def _layer(
    op: str, window: Sequence[int], ceil_mode: bool, count_include_pad: bool, indexed: bool
) -> Sliding | Adaptive:
    w = tuple(window)
    if len(w) == 2:
        return Adaptive(op, w, indexed)
    return Sliding(
        op, w[:2], w[2:4], w[4:8], w[8:] if op == "max" else 1, ceil_mode, count_include_pad, indexed
    )


def run_pooling(x: Tensor, *options: Any) -> Any:
    return call(_layer(*options), (x,))


def _pool2d(
    x: Tensor, op: str, window: Sequence[int], ceil_mode: bool, count_include_pad: bool, indexed: bool
) -> tuple[Tensor, Tensor]:
    results = run_pooling(x, op, window, ceil_mode, count_include_pad, indexed)
    return common.with_indices(x, results, torch.int64)


def _fake_pool2d(x: Tensor, op: str, w: Sequence[int], ceil_mode: bool, _: bool, indexed: bool) -> Any:
    size = w
    if len(w) > 2:
        pads = (w[4], w[5]), (w[6], w[7])
        size = [
            sliding_axis(x.shape[2 + i], w[i], w[2 + i], w[8 + i], pads[i], ceil_mode).out for i in (0, 1)
        ]
    return common.fake_with_indices(x, (*x.shape[:2], *size), indexed, torch.int64)


def _pool2d_backward(
    grad: Tensor, shape: Sequence[int], channels_last: bool, saved: Tensor | None, x: Tensor | None,
    op: str, window: Sequence[int], ceil_mode: bool, count_include_pad: bool,
) -> Tensor:  # fmt: skip
    layer = _layer(op, window, ceil_mode, count_include_pad, op == "max")
    return common.gradient(layer, [grad, saved, x], shape, channels_last)


def _pool2d_setup(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    x, op, *_, indexed = inputs
    saved = output[1] if indexed else output[0] if op == "l2" else None
    common.remember(ctx, x, inputs[1:5], saved, None if indexed or op == "avg" else x)
    ctx.set_materialize_grads(False)  # Or autograd would fill a tensor of zeros for the indices.


def _pool2d_gradient(ctx: Any, grad: Tensor | None, _: Any) -> Any:
    saved, x = ctx.saved_tensors
    if saved is None and x is not None:
        saved, x = pool2d(x.detach(), *ctx.options, True)[1], None
    return common.only_first(
        ctx, None if grad is None else pool2d_backward(grad, *ctx.input, saved, x, *ctx.options)
    )


def record_pooling(x: Tensor, shows_indices: bool, *options: Any) -> eager.Recording:
    op, given = options[0], common.description(x)
    layer = _layer(*options, op == "max")  # type: ignore[call-arg]
    return eager.Recording(
        runner(layer, (x,)),
        {"max": (2,), "avg": (), "l2": (1, 0)}[op],
        lambda grad, saved=None, x=None: pool2d_backward(grad, *given, saved, x, *options),
        Backward(layer, *given),
        shows_indices,
    )


def _second_setup(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    common.remember(ctx, inputs[0], inputs[-4:], inputs[3])


def _pool2d_second(ctx: Any, grad: Tensor) -> Any:
    """A backward pass is linear, so its own gradient is the forward pass with the same choices."""
    (indices,) = ctx.saved_tensors
    if ctx.options[0] == "l2":
        raise PoolkitError("lp_pool2d has no second derivative")
    if indices is None:
        return common.only_first(ctx, pool2d(grad, *ctx.options, False)[0])
    return common.only_first(ctx, grad.flatten(2).gather(2, indices.flatten(2)).view(indices.shape))


def _unpool(window: Sequence[int], size: Sequence[int]) -> Unpool:
    w = tuple(window)
    return Unpool(w[:2], w[2:4], w[4:8], tuple(size))


def run_unpooling(x: Any, indices: Any, window: Sequence[int], size: Sequence[int], waits: bool) -> Any:
    return call(_unpool(window, size), (x, indices), check=waits)


def record_unpooling(
    x: Tensor, indices: Tensor, window: tuple[int, ...], size: Sequence[int], waits: bool
) -> eager.Recording:
    given = common.description(x)
    return eager.Recording(
        runner(_unpool(window, size)._replace(trains=True), (x, indices), waits),
        (1,),
        lambda grad, indices: max_unpool2d_backward(grad, *given, indices, window),
        Backward(_unpool(window, size), *given),
    )


def _max_unpool2d(
    x: Tensor, indices: Tensor, window: Sequence[int], size: Sequence[int], check: bool
) -> Tensor:
    result = run_unpooling(x, indices, window, size, common.waits(x, check))
    return common.dense(result, common.is_channels_last(x))


def _fake_unpool2d(x: Tensor, indices: Tensor, window: Sequence[int], size: Sequence[int], _: bool) -> Tensor:
    return common.empty(x, (*x.shape[:2], *size), common.is_channels_last(x))


def _max_unpool2d_backward(
    grad: Tensor, shape: Sequence[int], channels_last: bool, indices: Tensor, window: Sequence[int]
) -> Tensor:
    return common.gradient(_unpool(window, grad.shape[2:]), [grad, indices.long()], shape, channels_last)


def _unpool2d_setup(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    common.remember(ctx, inputs[0], inputs[2], inputs[1])


def _unpool2d_gradient(ctx: Any, grad: Tensor) -> Any:
    return common.only_first(ctx, max_unpool2d_backward(grad, *ctx.input, *ctx.saved_tensors, ctx.options))


def _unpool2d_second(ctx: Any, grad: Tensor) -> Any:
    return common.only_first(
        ctx, max_unpool2d(grad, *ctx.saved_tensors, ctx.options[-1], ctx.input[0][2:], False)
    )


pool2d = common.register(_pool2d, _fake_pool2d, _pool2d_setup, _pool2d_gradient)
pool2d_backward = common.register(_pool2d_backward, common.fake_gradient, _second_setup, _pool2d_second)
max_unpool2d = common.register(_max_unpool2d, _fake_unpool2d, _unpool2d_setup, _unpool2d_gradient)
max_unpool2d_backward = common.register(
    _max_unpool2d_backward, common.fake_gradient, _second_setup, _unpool2d_second
)
