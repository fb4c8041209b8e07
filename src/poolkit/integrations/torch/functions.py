"""PyTorch's and torchvision's functions, under their own signatures.

``padding`` may also be (top, bottom, left, right), ``"valid"``, ``"same"`` or ``"same_lower"``.
With ``check=False`` a bad box gives zeros and a bad index is ignored, so that a GPU never has to wait.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from poolkit.api.call import runner
from poolkit.api.requests.pooling import Adaptive, Sliding
from poolkit.core import checks
from poolkit.core.errors import BadTypeError, BadValueError
from poolkit.integrations.torch import eager, pooling, provenance, roi
from poolkit.integrations.torch.common import is_plain, is_recorded, needs_gradient, waits
from poolkit.ops.pooling.geometry import as_padding, axis_padding, sliding_axis

Size: TypeAlias = int | Sequence[int]
Padding: TypeAlias = int | Sequence[int] | str
Boxes: TypeAlias = Tensor | Sequence[Tensor]


def _pair(name: str, value: Any) -> tuple[Any, Any]:
    """The operator checks the numbers, which may be symbolic here."""
    if not isinstance(value, tuple | list):
        return value, value
    if len(value) not in (1, 2):
        raise BadValueError(f"{name}={value!r} must be an integer or a (height, width) pair")
    return value[0], value[-1]


def _sides(x: Tensor) -> Sequence[int]:
    if not isinstance(x, Tensor):
        raise BadTypeError(f"input must be a tensor, not {type(x).__name__}")
    if x.ndim not in (3, 4):
        raise BadValueError(f"input has shape {tuple(x.shape)}; it must be (C, H, W) or (N, C, H, W)")
    return x.shape[-2:]


def _window(
    sides: Sequence[int], kernel_size: Size, stride: Size | None, padding: Padding, dilation: Size = 1
) -> list[int]:
    kernel, spread = _pair("kernel_size", kernel_size), _pair("dilation", dilation)
    step = kernel if stride is None or stride in ((), []) else _pair("stride", stride)
    if isinstance(padding, str):
        extents = [
            (checks.integer("kernel_size", k, 1) - 1) * d + 1 for k, d in zip(kernel, spread, strict=True)
        ]
        pads = [
            p
            for i in (0, 1)
            for p in axis_padding(
                as_padding(padding), i, sides[i], extents[i], checks.integer("stride", step[i], 1)
            )
        ]
    elif isinstance(padding, tuple | list) and len(padding) == 4:
        pads = [*padding]
    else:
        rows, columns = _pair("padding", padding)
        pads = [rows, rows, columns, columns]
    return [*kernel, *step, *pads, *spread]


def _pool(
    x: Tensor,
    op: str,
    window: list[int],
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    return_indices: bool = False,
) -> Any:
    if is_plain(x):
        return pooling.run_pooling(x, op, window, ceil_mode, count_include_pad, return_indices)
    if x.ndim == 3:
        results = _pool(x[None], op, window, ceil_mode, count_include_pad, return_indices)
        return (results[0][0], results[1][0]) if return_indices else results[0]
    options = op, tuple(window), ceil_mode, count_include_pad
    if is_recorded(x):
        return eager.call(pooling.record_pooling, (x,), return_indices, *options)
    results = pooling.pool2d(x, *options, return_indices or (op == "max" and needs_gradient(x)))
    return results if return_indices else results[0]


def plain_max(
    x: Any, kernel: Any, stride: Any, padding: Any, dilation: Any, ceil: bool, indexed: bool
) -> Any:
    return runner(Sliding("max", kernel, stride, padding, dilation, ceil, True, indexed), (x,))


def plain_average(
    x: Any, kernel: Any, stride: Any, padding: Any, ceil: bool, counts_padding: bool, _: None
) -> Any:
    return runner(Sliding("avg", kernel, stride, padding, 1, ceil, counts_padding), (x,))


def plain_adaptive(x: Any, output_size: Any) -> Any:
    return runner(Adaptive("avg", output_size), (x,))


def max_pool2d(
    input: Tensor, kernel_size: Size, stride: Size | None = None, padding: Padding = 0, dilation: Size = 1,
    ceil_mode: bool = False, return_indices: bool = False,
) -> Any:  # fmt: skip
    """As ``torch.nn.functional.max_pool2d``."""
    if is_plain(input) and stride not in ((), []):
        results = eager.call(
            plain_max, (input,), kernel_size, stride, padding, dilation, ceil_mode, return_indices
        )
    else:
        window = _window(_sides(input), kernel_size, stride, padding, dilation)
        results = _pool(
            input, "max", window, ceil_mode and not isinstance(padding, str), True, return_indices
        )
    return provenance.noted(input, results) if return_indices else results


def avg_pool2d(
    input: Tensor, kernel_size: Size, stride: Size | None = None, padding: Padding = 0,
    ceil_mode: bool = False, count_include_pad: bool = True, divisor_override: int | None = None,
) -> Any:  # fmt: skip
    """As ``torch.nn.functional.avg_pool2d``."""
    if is_plain(input) and stride not in ((), []) and divisor_override is None:
        return eager.call(
            plain_average, (input,), kernel_size, stride, padding, ceil_mode, count_include_pad, None
        )
    w, ceil_mode = (
        _window(_sides(input), kernel_size, stride, padding),
        ceil_mode and not isinstance(padding, str),
    )
    if divisor_override is None:
        return _pool(input, "avg", w, ceil_mode, count_include_pad)
    if not divisor_override:
        raise BadValueError(f"divisor_override={divisor_override} must not be zero")
    # With the overhang as counted padding, every window has the same divisor, which can be traded.
    for i, size in enumerate(_sides(input)):
        axis = sliding_axis(size, w[i], w[2 + i], 1, (w[4 + 2 * i], w[5 + 2 * i]), ceil_mode)
        w[5 + 2 * i] = axis.overhang
    return _pool(input, "avg", w) * (w[0] * w[1] / divisor_override)


def lp_pool2d(
    input: Tensor, norm_type: float, kernel_size: Size, stride: Size | None = None, ceil_mode: bool = False
) -> Any:
    """As ``torch.nn.functional.lp_pool2d``, for ``norm_type=2``."""
    if norm_type != 2:
        raise BadValueError(f"norm_type={norm_type!r} must be 2")
    w = _window(_sides(input), kernel_size, stride, 0)
    y = _pool(input, "l2", w, ceil_mode)
    if ceil_mode:  # PyTorch scales a clipped window up to the whole one.
        for i, size in enumerate(_sides(input)):
            cells = (size - w[2 + i] * torch.arange(y.shape[i - 2], device=y.device)).clamp(max=w[i])
            y = y * (w[i] / cells.double()).sqrt().to(y.dtype).view(-1, *[1] * (1 - i))
    return y


def _adaptive(x: Tensor, output_size: Any) -> list[int]:
    wanted = _pair("output_size", output_size)
    return [side if size is None else size for side, size in zip(_sides(x), wanted, strict=True)]


def adaptive_avg_pool2d(input: Tensor, output_size: int | Sequence[int | None]) -> Any:
    """As ``torch.nn.functional.adaptive_avg_pool2d``."""
    if is_plain(input):
        return eager.call(plain_adaptive, (input,), output_size)
    return _pool(input, "avg", _adaptive(input, output_size))


def adaptive_max_pool2d(
    input: Tensor, output_size: int | Sequence[int | None], return_indices: bool = False
) -> Any:
    """As ``torch.nn.functional.adaptive_max_pool2d``."""
    return _pool(input, "max", _adaptive(input, output_size), return_indices=return_indices)


def max_unpool2d(
    input: Tensor, indices: Tensor, kernel_size: Size, stride: Size | None = None, padding: Padding = 0,
    output_size: Sequence[int] | None = None, *, check: bool = True,
) -> Any:  # fmt: skip
    """As ``torch.nn.functional.max_unpool2d``. Of repeated indices only the last counts."""
    sides, named = _sides(input), isinstance(padding, str) and padding != "valid"
    w = _window(sides, kernel_size, stride, 0 if named else padding)
    size = [
        n * w[2 + i] if named else (n - 1) * w[2 + i] + w[i] - w[4 + 2 * i] - w[5 + 2 * i]
        for i, n in enumerate(sides)
    ]
    if output_size is not None:
        size = [*_pair("output_size", [*output_size][-2:])]
    w = _window(size, kernel_size, stride, padding)
    check = check and not provenance.vouches_for(indices, size)
    return _unpool(input, indices, tuple(w), tuple(size), check)


def _unpool(x: Tensor, indices: Tensor, window: tuple[int, ...], size: tuple[int, ...], check: bool) -> Any:
    if is_plain(x):
        return pooling.run_unpooling(x, indices, window, size, waits(x, check))
    if x.ndim == 3:
        return _unpool(x[None], indices[None], window, size, check)[0]
    if is_recorded(x, indices):
        return eager.call(pooling.record_unpooling, (x, indices), window, size, waits(x, check))
    return pooling.max_unpool2d(x, indices, window, size, check)


def rows_of(boxes: Boxes) -> Tensor:
    """Boxes as (K, 5). From a list they are at least float32, which holds any batch number."""
    if isinstance(boxes, Tensor):
        return boxes.detach()
    if not boxes or any(not isinstance(b, Tensor) or b.ndim != 2 or b.shape[1] != 4 for b in boxes):
        raise BadValueError("boxes must be a (K, 5) tensor, or a list with one (K, 4) tensor for each image")
    wide = [b.detach().to(torch.promote_types(b.dtype, torch.float32)) for b in boxes]
    return torch.cat([torch.nn.functional.pad(b, (1, 0), value=image) for image, b in enumerate(wide)])


def _batched(x: Tensor) -> Tensor:
    _sides(x)
    return x if x.ndim == 4 else x[None]


def roi_pool(
    input: Tensor, boxes: Boxes, output_size: Size, spatial_scale: float = 1.0, *, check: bool = True
) -> Any:
    """As ``torchvision.ops.roi_pool``."""
    x, rois, size = _batched(input), rows_of(boxes), _pair("output_size", output_size)
    if is_plain(x):
        return roi.run_pool(x, rois, size, spatial_scale, False, check)
    if is_recorded(x, rois):
        return eager.call(roi.record_pool, (x, rois), size, spatial_scale, waits(x, check))
    return roi.roi_pool(x, rois, size, spatial_scale, needs_gradient(x), check)[0]


def roi_align(
    input: Tensor, boxes: Boxes, output_size: Size, spatial_scale: float = 1.0, sampling_ratio: int = -1,
    aligned: bool = False, *, check: bool = True,
) -> Any:  # fmt: skip
    """As ``torchvision.ops.roi_align``."""
    x, rois = _batched(input), rows_of(boxes)
    options = _pair("output_size", output_size), spatial_scale, sampling_ratio, aligned
    if is_plain(x):
        return roi.run_align(x, rois, *options, waits(x, check))
    if is_recorded(x, rois):
        return eager.call(roi.record_align, (x, rois), *options, waits(x, check))
    return roi.roi_align(x, rois, *options, check)
