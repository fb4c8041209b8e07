"""What released versions wrote into exported programs and pickles.

Each of their operators is a composite of a present one, which brings its shapes and gradients. Their tensors
have four axes. A ``window`` is the kernel, the stride, four pads and the dilation, ten numbers in all, or for
adaptive pooling the two of the output's size. Indices that were not asked for are an empty tensor.
"""

import importlib
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

from poolkit.integrations.torch import functions, modules, pooling, roi
from poolkit.integrations.torch.acceleration import marks
from poolkit.integrations.torch.differentiable import Operator, Options, as_list, per_axis

_GRADIENT = "Tensor grad, SymInt[] shape, bool channels_last"
_POOLING = "str op, SymInt[] window, bool ceil_mode, bool count_include_pad"
_SAMPLING = "float scale, SymInt ratio, bool aligned"
_BOXES = "Tensor x, Tensor rois, SymInt[] size"


def _window(w: Sequence[int]) -> Options:
    return 2, w[:2], w[2:4], w[4:8], None


def _layer(op: str, w: Sequence[int], *flags: bool) -> tuple[Operator, Options]:
    if len(w) == 2:
        return {"max": pooling.ADAPTIVE_MAX, "avg": pooling.ADAPTIVE_AVERAGE}[op], (2, w)
    options = *_window(w), w[8:], *flags
    if op == "l2":
        return pooling.LP, (*options, 2.0)
    return {"max": pooling.MAX, "avg": pooling.AVERAGE}[op], options


def _pair(results: Any, index_type: torch.dtype) -> Any:
    return (results, results.new_empty(0, dtype=index_type)) if isinstance(results, Tensor) else results


def _pool2d(x: Tensor, *options: Any) -> Any:
    operator, layer = _layer(*options[:-1])
    return _pair(operator((x,), layer, options[-1]), torch.int64)


def _pool2d_backward(
    grad: Tensor, shape: Sequence[int], channels_last: bool, saved: Any, x: Any, op: str, *options: Any
) -> Any:
    operator, layer = _layer(op, *options)
    read = {"max": (saved,), "avg": (), "l2": (saved, x)}[op]
    return operator.backward(grad, read, (shape, channels_last, *layer))


def _max_unpool2d(x: Tensor, indices: Tensor, window: Sequence[int], size: Sequence[int], check: bool) -> Any:
    return pooling.UNPOOL((x, indices.long()), (*_window(window), size, False), check=check)


def _max_unpool2d_backward(
    grad: Tensor, shape: Sequence[int], channels_last: bool, indices: Tensor, window: Sequence[int]
) -> Any:
    options = *_window(window), grad.shape[2:], False
    return pooling.UNPOOL.backward(grad, (indices.long(),), (shape, channels_last, *options))


def _roi_pool(x: Tensor, rois: Tensor, size: Sequence[int], scale: float, indexed: bool, check: bool) -> Any:
    return _pair(roi.POOL((x, rois), (size, scale), indexed, check), torch.int32)


def _roi_pool_backward(
    grad: Tensor, shape: Sequence[int], channels_last: bool, rois: Tensor, indices: Tensor, scale: float
) -> Any:
    return roi.POOL.backward(grad, (rois, indices), (shape, channels_last, grad.shape[2:], scale))


def _roi_align(x: Tensor, rois: Tensor, *options: Any) -> Any:
    return roi.ALIGN((x, rois), options[:-1], check=options[-1])


def _roi_align_backward(
    grad: Tensor, shape: Sequence[int], channels_last: bool, rois: Tensor, *sampling: Any
) -> Any:
    return roi.ALIGN.backward(grad, (rois,), (shape, channels_last, grad.shape[2:], *sampling))


_SCHEMAS: dict[Any, str] = {
    _pool2d: f"(Tensor x, {_POOLING}, bool indexed) -> (Tensor, Tensor)",
    _pool2d_backward: f"({_GRADIENT}, Tensor? saved, Tensor? x, {_POOLING}) -> Tensor",
    _max_unpool2d: "(Tensor x, Tensor indices, SymInt[] window, SymInt[] size, bool check) -> Tensor",
    _max_unpool2d_backward: f"({_GRADIENT}, Tensor indices, SymInt[] window) -> Tensor",
    _roi_pool: f"({_BOXES}, float scale, bool indexed, bool check) -> (Tensor, Tensor)",
    _roi_pool_backward: f"({_GRADIENT}, Tensor rois, Tensor indices, float scale) -> Tensor",
    _roi_align: f"({_BOXES}, {_SAMPLING}, bool check) -> Tensor",
    _roi_align_backward: f"({_GRADIENT}, Tensor rois, {_SAMPLING}) -> Tensor",
}


#: The first release accelerated a module by giving it our class of the same name.
_SWAPPED = (
    modules.MaxPool2d, modules.AvgPool2d, modules.LPPool2d, modules.AdaptiveAvgPool2d,
    modules.AdaptiveMaxPool2d, modules.MaxUnpool2d, roi.RoIPool, roi.RoIAlign,
)  # fmt: skip
#: In the state of such a module, this says that it was built from our class.
_BUILT_AS_OURS = "_poolkit_module"


def unswap_when_loaded(cls: Any, library: str) -> None:
    """Let an older pickle of this class give the library's own, accelerated, if that takes its options."""

    def get_state(module: nn.Module) -> Any:
        return {**nn.Module.__getstate__(module), _BUILT_AS_OURS: True}  # type: ignore[no-untyped-call]

    def set_state(module: nn.Module, state: dict[str, Any]) -> None:
        plain = {key: value for key, value in state.items() if key != _BUILT_AS_OURS}
        nn.Module.__setstate__(module, plain)  # type: ignore[no-untyped-call]
        if type(module) is cls and _BUILT_AS_OURS not in state and _has_pytorchs_padding(state):
            with suppress(ImportError):  # Without torchvision, it can only have been built as ours.
                module.__class__ = getattr(importlib.import_module(library), cls.__name__)
                marks.mark(module)

    cls.__getstate__ = get_state
    cls.__setstate__ = set_state


def _has_pytorchs_padding(state: dict[str, Any]) -> bool:
    if isinstance(padding := state.get("padding", 0), str) or len(as_list(padding)) > 2:
        return False
    kernel = per_axis("kernel_size", state.get("kernel_size", 1), 2)
    return all(2 * cells <= side for cells, side in zip(per_axis("padding", padding, 2), kernel, strict=True))


def register() -> None:
    for cls in _SWAPPED:
        unswap_when_loaded(cls, "torchvision.ops" if "RoI" in cls.__name__ else "torch.nn")
    for function, schema in _SCHEMAS.items():
        name = f"poolkit::{function.__name__[1:]}"
        torch.library.define(name, schema)
        torch.library.impl(name, "CompositeImplicitAutograd", function)
    vars(functions).update(roi_pool=roi.roi_pool, roi_align=roi.roi_align)  # Where pickles look for them.
