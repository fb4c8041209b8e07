"""The pooling functions. The manual's API page describes the keywords that they share."""

from typing import Any

from poolkit.api.call import call_as
from poolkit.api.ranks import in_rank
from poolkit.api.requests.pooling import Adaptive, Sliding
from poolkit.core.convention import Convention
from poolkit.core.quantization import Quantization
from poolkit.ops.pooling.info import AdaptiveSize, Clamp, Size


def max_pool2d(
    x: Any,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size | str = 0,
    *,
    dilation: Size = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    border: str | None = None,
    clamp: Clamp = None,
    layout: str | None = None,
    quant: Quantization | None = None,
    out_quant: Quantization | None = None,
    convention: Convention | str = "torch",
    device: str | None = None,
    out: Any = None,
) -> Any:
    """The maximum of each window and, with ``return_indices``, where the first one is.

    >>> max_pool2d(np.array([[3.0, 1, 4, 1, 5, 9]]), (1, 2), return_indices=True)
    (array([[3., 4., 9.]]), array([[0, 2, 5]]))
    """
    options = (
        "max", kernel_size, stride, padding, dilation, ceil_mode, True, return_indices,
        layout, quant, out_quant, convention, clamp, border,
    )  # fmt: skip
    return call_as(Sliding, options, (x,), device, out)


def min_pool2d(
    x: Any,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size | str = 0,
    *,
    dilation: Size = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    border: str | None = None,
    clamp: Clamp = None,
    layout: str | None = None,
    quant: Quantization | None = None,
    out_quant: Quantization | None = None,
    convention: Convention | str = "torch",
    device: str | None = None,
    out: Any = None,
) -> Any:
    """The minimum of each window and, with ``return_indices``, where the first one is.

    >>> min_pool2d(np.array([[3.0, 1, 4, 1, 5, 9]]), (1, 2))
    array([[1., 1., 5.]])
    """
    options = (
        "min", kernel_size, stride, padding, dilation, ceil_mode, True, return_indices,
        layout, quant, out_quant, convention, clamp, border,
    )  # fmt: skip
    return call_as(Sliding, options, (x,), device, out)


def avg_pool2d(
    x: Any,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size | str = 0,
    *,
    dilation: Size = 1,
    ceil_mode: bool = False,
    count_include_pad: bool | None = None,
    border: str | None = None,
    clamp: Clamp = None,
    layout: str | None = None,
    quant: Quantization | None = None,
    out_quant: Quantization | None = None,
    convention: Convention | str = "torch",
    device: str | None = None,
    out: Any = None,
) -> Any:
    """The mean of each window. Integer means are exactly rounded, with the convention's ties.

    >>> avg_pool2d(np.array([[1, 2, 2, 3]], np.uint8), (1, 2))
    array([[2, 2]], dtype=uint8)
    """
    options = (
        "avg", kernel_size, stride, padding, dilation, ceil_mode, count_include_pad, False,
        layout, quant, out_quant, convention, clamp, border,
    )  # fmt: skip
    return call_as(Sliding, options, (x,), device, out)


def lp_pool2d(
    x: Any,
    norm_type: float,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size | str = 0,
    *,
    dilation: Size = 1,
    ceil_mode: bool = False,
    count_include_pad: bool | None = None,
    clamp: Clamp = None,
    layout: str | None = None,
    quant: Quantization | None = None,
    out_quant: Quantization | None = None,
    convention: Convention | str = "torch",
    device: str | None = None,
    out: Any = None,
) -> Any:
    """The ``norm_type``-norm of each window, or its power mean if the convention says so. Floats only.

    >>> lp_pool2d(np.array([[3e30, -4e30]], np.float32), 2, (1, 2))
    array([[5.e+30]], dtype=float32)
    """
    options = (
        "lp", kernel_size, stride, padding, dilation, ceil_mode, count_include_pad, False,
        layout, quant, out_quant, convention, clamp, None, norm_type,
    )  # fmt: skip
    return call_as(Sliding, options, (x,), device, out)


def l2_pool2d(
    x: Any,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size | str = 0,
    *,
    dilation: Size = 1,
    ceil_mode: bool = False,
    count_include_pad: bool | None = None,
    clamp: Clamp = None,
    layout: str | None = None,
    quant: Quantization | None = None,
    out_quant: Quantization | None = None,
    convention: Convention | str = "torch",
    device: str | None = None,
    out: Any = None,
) -> Any:
    """`lp_pool2d` with a ``norm_type`` of 2.

    >>> l2_pool2d(np.array([[3.0, 4.0]]), (1, 2))
    array([[5.]])
    """
    options = (
        "l2", kernel_size, stride, padding, dilation, ceil_mode, count_include_pad, False,
        layout, quant, out_quant, convention, clamp,
    )  # fmt: skip
    return call_as(Sliding, options, (x,), device, out)


def adaptive_avg_pool2d(
    x: Any,
    output_size: AdaptiveSize,
    *,
    clamp: Clamp = None,
    layout: str | None = None,
    quant: Quantization | None = None,
    out_quant: Quantization | None = None,
    convention: Convention | str = "torch",
    device: str | None = None,
    out: Any = None,
) -> Any:
    """The mean of each of ``output_size`` windows that cover the image. A size of 1 pools globally.

    >>> adaptive_avg_pool2d(np.array([[1.0, 2], [3, 6]]), 1)
    array([[3.]])
    """
    options = "avg", output_size, False, layout, quant, out_quant, convention, clamp
    return call_as(Adaptive, options, (x,), device, out)


def adaptive_max_pool2d(
    x: Any,
    output_size: AdaptiveSize,
    *,
    return_indices: bool = False,
    clamp: Clamp = None,
    layout: str | None = None,
    quant: Quantization | None = None,
    out_quant: Quantization | None = None,
    convention: Convention | str = "torch",
    device: str | None = None,
    out: Any = None,
) -> Any:
    """The maximum of each of ``output_size`` windows that cover the image. A size of 1 pools globally.

    >>> adaptive_max_pool2d(np.array([[1.0, 2, 9, 4, 5]]), (1, 2))
    array([[9., 9.]])
    """
    options = "max", output_size, return_indices, layout, quant, out_quant, convention, clamp
    return call_as(Adaptive, options, (x,), device, out)


max_pool1d = in_rank(max_pool2d, 1)
max_pool3d = in_rank(max_pool2d, 3)
min_pool1d = in_rank(min_pool2d, 1)
min_pool3d = in_rank(min_pool2d, 3)
avg_pool1d = in_rank(avg_pool2d, 1)
avg_pool3d = in_rank(avg_pool2d, 3)
adaptive_avg_pool1d = in_rank(adaptive_avg_pool2d, 1)
adaptive_avg_pool3d = in_rank(adaptive_avg_pool2d, 3)
adaptive_max_pool1d = in_rank(adaptive_max_pool2d, 1)
adaptive_max_pool3d = in_rank(adaptive_max_pool2d, 3)
lp_pool1d = in_rank(lp_pool2d, 1)
lp_pool3d = in_rank(lp_pool2d, 3)
