"""The ROI operators. Boxes have no gradient, as in torchvision."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from poolkit.api.call import call, runner
from poolkit.api.requests.backward import Backward
from poolkit.api.requests.roi import AlignBoxes, PoolBoxes
from poolkit.integrations.torch import common, eager


def run_pool(x: Tensor, rois: Tensor, size: Sequence[int], scale: float, indexed: bool, check: bool) -> Any:
    return call(PoolBoxes(tuple(size), scale, trains=indexed), (x, rois), check=common.waits(x, check))


def _roi_pool(
    x: Tensor, rois: Tensor, size: Sequence[int], scale: float, indexed: bool, check: bool
) -> tuple[Tensor, Tensor]:
    return common.with_indices(x, run_pool(x, rois, size, scale, indexed, check), torch.int32)


def _fake_pool(x: Tensor, rois: Tensor, size: Sequence[int], scale: float, indexed: bool, _: bool) -> Any:
    return common.fake_with_indices(x, (rois.shape[0], x.shape[1], *size), indexed, torch.int32)


def _roi_pool_backward(
    grad: Tensor, shape: Sequence[int], channels_last: bool, rois: Tensor, indices: Tensor, scale: float
) -> Tensor:
    return common.gradient(
        PoolBoxes(grad.shape[2:], scale, trains=True), [grad, rois, indices], shape, channels_last
    )


def _pool_setup(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    x, rois, _, scale, indexed, _ = inputs
    common.remember(ctx, x, (scale, indexed), rois, output[1] if indexed else x)
    ctx.set_materialize_grads(False)


def _pool_gradient(ctx: Any, grad: Tensor | None, _: Any) -> Any:
    (rois, saved), (scale, indexed) = ctx.saved_tensors, ctx.options
    if grad is not None:
        indices = saved if indexed else roi_pool(saved.detach(), rois, grad.shape[2:], scale, True, False)[1]
        grad = roi_pool_backward(grad, *ctx.input, rois, indices, scale)
    return common.only_first(ctx, grad)


def record_pool(x: Tensor, rois: Tensor, size: tuple[int, int], scale: float, waits: bool) -> eager.Recording:
    given, layer = common.description(x), PoolBoxes(size, scale, trains=True)
    return eager.Recording(
        runner(layer, (x, rois), waits),
        (1, 3),
        lambda grad, rois, indices: roi_pool_backward(grad, *given, rois, indices, scale),
        Backward(layer, *given),
    )


def run_align(
    x: Any, rois: Any, size: Sequence[int], scale: float, ratio: int, aligned: bool, waits: bool
) -> Any:
    return call(AlignBoxes(tuple(size), scale, ratio, aligned), (x, rois), check=waits)


def record_align(
    x: Tensor, rois: Tensor, size: tuple[int, int], scale: float, ratio: int, aligned: bool, waits: bool
) -> eager.Recording:
    given, layer = common.description(x), AlignBoxes(size, scale, ratio, aligned)
    return eager.Recording(
        runner(layer, (x, rois), waits),
        (1,),
        lambda grad, rois: roi_align_backward(grad, *given, rois, scale, ratio, aligned),
        Backward(layer, *given),
    )


def _roi_align(
    x: Tensor, rois: Tensor, size: Sequence[int], scale: float, ratio: int, aligned: bool, check: bool
) -> Tensor:
    result = run_align(x, rois, size, scale, ratio, aligned, common.waits(x, check))
    return common.dense(result, common.is_channels_last(x))


def _fake_align(x: Tensor, rois: Tensor, size: Sequence[int], *_: Any) -> Tensor:
    return common.empty(x, (rois.shape[0], x.shape[1], *size), common.is_channels_last(x))


def _roi_align_backward(
    grad: Tensor,
    shape: Sequence[int],
    channels_last: bool,
    rois: Tensor,
    scale: float,
    ratio: int,
    aligned: bool,
) -> Tensor:
    return common.gradient(
        AlignBoxes(grad.shape[2:], scale, ratio, aligned), [grad, rois], shape, channels_last
    )


def _align_setup(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    common.remember(ctx, inputs[0], inputs[3:6], inputs[1])


def _align_gradient(ctx: Any, grad: Tensor) -> Any:
    return common.only_first(ctx, roi_align_backward(grad, *ctx.input, *ctx.saved_tensors, *ctx.options))


roi_pool = common.register(_roi_pool, _fake_pool, _pool_setup, _pool_gradient)
roi_pool_backward = common.register(_roi_pool_backward, common.fake_gradient)
roi_align = common.register(_roi_align, _fake_align, _align_setup, _align_gradient)
roi_align_backward = common.register(_roi_align_backward, common.fake_gradient)
