"""``torch.ops.poolkit.align_levels``: ROI align of each box on its own level of a feature pyramid.

A box's level is the number of ``areas`` that its own area reaches. As in torchvision, the result is
contiguous and has the first map's type. ``check`` is as for `roi_align`.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from poolkit.api.prepare import Given
from poolkit.api.requests.backward import foreseen
from poolkit.api.requests.roi import AlignBoxes, AlignLevels
from poolkit.core.arrays.torch_private import without_wrappers
from poolkit.core.executable import Check
from poolkit.integrations.torch import eager, roi, strides
from poolkit.integrations.torch.differentiable import per_axis
from poolkit.integrations.torch.tracing import is_eager, needs_gradient, profiled
from poolkit.ops.problem import Problem


def align(maps: Sequence[Tensor], rois: Tensor, size: Any, ratio: int, scales: Any, areas: Any) -> Any:
    others = rois, per_axis("output_size", size, 2), ratio, [*scales], [*areas], None
    if not all(map(is_eager, maps)):
        return _OPERATOR([*maps], *others)
    if any(map(needs_gradient, maps)):
        return profiled("align_levels", _record, others, *maps)
    return profiled("align_levels", _run, [*maps], *others)


def checked(x: Tensor, rois: Tensor, check: Check = None) -> Any:
    """A zero for each box, to add to a result that is put together from parts.

    Only a call on all the boxes knows the row of a bad one. It raises the error, or on CUDA gives NaN.
    """
    return roi.roi_align(x.new_zeros((x.shape[0], 1, 1, 1)), rois, 1, 1.0, 1, check=check)


def only_where(rois: Tensor, chosen: Tensor) -> Tensor:
    """The other rows get an image that does not exist, so they give zeros and take no gradient."""
    return torch.where(chosen[..., None], rois, -1)


def _levels(rois: Tensor, areas: Sequence[float]) -> Tensor:
    """As the kernel finds them."""
    near, far = rois.float()[:, 1:].chunk(2, 1)
    width, height = (far - near).chunk(2, 1)  # On CUDA, `prod` would compile a kernel for half a second.
    return (width * height >= eager.constant(tuple(areas), torch.float32, rois)).sum(1)


def _backward_passes(request: AlignLevels, given: Given, _: bool) -> Iterator[Problem]:
    *maps, rois = given.inputs
    for x, scale in zip(maps, request.scales, strict=True):
        level = AlignBoxes(request.output_size, scale, request.sampling_ratio)
        yield from foreseen(level, Given([x, rois]), strides.lies_channels_last(x.shape, x.strides))


_INFERENCE = eager.Pass(AlignLevels._fields, AlignLevels, is_dense=False)
_TRAINING = eager.Pass(AlignLevels._fields, AlignLevels, is_dense=False, then=_backward_passes)


def _run(
    maps: list[Tensor], rois: Tensor, size: list[int], ratio: int, scales: list[float], areas: list[float],
    check: Check = False,
) -> Tensor:  # fmt: skip
    first = maps[0]
    with torch.no_grad():
        if first.is_cuda and all(x.dtype == first.dtype for x in maps):
            options = tuple(size), ratio, tuple(scales), tuple(areas)
            kernels = _TRAINING if any(x.requires_grad for x in maps) else _INFERENCE
            return kernels((*maps, rois), check, False, options)  # type: ignore[no-any-return]
        pooled, levels = _fake(maps, rois, size), _levels(rois, areas)
        for level, (x, scale) in enumerate(zip(maps, scales, strict=True)):
            (chosen,) = torch.where(levels == level)
            pooled[chosen] = roi.roi_align(x, rois[chosen], size, scale, ratio, check=False).to(first.dtype)
        zeros = checked(first, rois, check)
        return pooled.add_(zeros) if pooled.is_cuda else pooled


def _fake(maps: list[Tensor], rois: Tensor, size: list[int], *_: Any) -> Tensor:
    return maps[0].new_empty((rois.shape[0], maps[0].shape[1], *size))


def _save(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
    maps, rois, *ctx.options = inputs
    ctx.maps = [(x.shape, strides.is_channels_last(x), x.dtype) if x.requires_grad else None for x in maps]
    ctx.save_for_backward(rois)


def _differentiate(ctx: Any, grad: Tensor) -> Any:
    """Each level's own backward pass, on the boxes of that level."""
    (rois,), (size, ratio, scales, areas, _) = ctx.saved_tensors, ctx.options
    numbers = eager.constant(tuple(range(len(scales))), torch.int64, rois)
    own_rois = only_where(rois, _levels(rois, areas) == numbers[:, None]).unbind()
    if all(described[1] for described in ctx.maps if described):
        grad = grad.contiguous(memory_format=torch.channels_last)
    gradients = []
    for rows, scale, described in zip(own_rois, scales, ctx.maps, strict=True):
        layer = described and (*described[:2], tuple(size), scale, ratio, False)
        gradients.append(layer and roi.ALIGN.backward(grad.to(described[2]), (rows,), layer))
    return gradients, *[None] * (len(ctx.needs_input_grad) - 1)


class _Recorded(torch.autograd.Function):
    """The operator without the dispatcher, which takes longer over lists of tensors than the kernels run."""

    @staticmethod
    def forward(ctx: Any, others: tuple[Any, ...], *maps: Tensor) -> Tensor:
        pooled = _run([*maps], *others)
        _save(ctx, (maps, *others), pooled)
        return pooled

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return None, *profiled("align_levels_backward", _differentiate, ctx, grad)[0]


_record = without_wrappers(_Recorded)
_OPERATOR = torch.library.custom_op(
    "poolkit::align_levels",
    _run,
    mutates_args=(),
    schema="(Tensor[] maps, Tensor rois, SymInt[] size, SymInt ratio, float[] scales, float[] areas, "
    "bool? check=False) -> Tensor",
)
_OPERATOR.register_fake(_fake)
_OPERATOR.register_autograd(_differentiate, setup_context=_save)
