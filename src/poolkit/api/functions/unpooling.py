"""The unpooling functions."""

from typing import Any

from poolkit.api.call import call_as
from poolkit.api.ranks import in_rank
from poolkit.api.requests.unpooling import Unpool
from poolkit.core.convention import Convention
from poolkit.core.quantization import Quantization
from poolkit.ops.pooling.info import Size


def max_unpool2d(
    x: Any,
    indices: Any,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size | str = 0,
    *,
    output_size: Size | None = None,
    layout: str | None = None,
    quant: Quantization | None = None,
    out_quant: Quantization | None = None,
    convention: Convention | str = "torch",
    device: str | None = None,
    out: Any = None,
    check: bool | None = True,
) -> Any:
    """Put each value where its index says, and real zero elsewhere. Of repeated indices the last wins.

    >>> max_unpool2d(np.array([[3.0, 9.0]]), np.array([[0, 3]]), (1, 2))
    array([[3., 0., 0., 9.]])
    """
    options = kernel_size, stride, padding, output_size, layout, quant, out_quant, convention
    return call_as(Unpool, options, (x, indices), device, out, check)


max_unpool1d = in_rank(max_unpool2d, 1)
max_unpool3d = in_rank(max_unpool2d, 3)
