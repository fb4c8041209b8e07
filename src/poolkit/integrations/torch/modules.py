"""PyTorch's pooling and unpooling modules. Each derives from the one of its name, and has its attributes."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from poolkit.core import checks
from poolkit.integrations.torch import functions

_WINDOW = "kernel_size", "stride", "padding"
_MAX = *_WINDOW, "dilation", "ceil_mode", "return_indices"
_AVERAGE = *_WINDOW, "ceil_mode", "count_include_pad", "divisor_override"
_LP = "norm_type", "kernel_size", "stride", "ceil_mode"


class _Calling(nn.Module):
    """A module that passes its attributes to a function."""

    _function: ClassVar[Callable[..., Any]]
    _options: ClassVar[tuple[str, ...]]

    def forward(self, input: Tensor) -> Any:
        return type(self)._function(input, *[getattr(self, name) for name in self._options])


class _Averaging(_Calling):
    def __init__(
        self, kernel_size: Any, stride: Any = None, padding: Any = 0, ceil_mode: bool = False,
        count_include_pad: bool | None = None, divisor_override: int | None = None,
    ) -> None:  # fmt: skip
        counts = not isinstance(padding, str) if count_include_pad is None else count_include_pad
        super().__init__(kernel_size, stride, 0, ceil_mode, counts)
        self.padding = padding  # PyTorch would split a word into its letters.
        self.divisor_override = divisor_override


class _Unpooling(nn.Module):
    _function: ClassVar[Callable[..., Any]]

    def __init__(self, kernel_size: Any, stride: Any = None, padding: Any = 0) -> None:
        super().__init__(kernel_size, stride)
        self.padding = padding  # PyTorch would split a word into its letters.

    def forward(self, input: Tensor, indices: Tensor, output_size: Sequence[int] | None = None) -> Any:
        return type(self)._function(input, indices, self.kernel_size, self.stride, self.padding, output_size)


class MaxPool1d(_Calling, nn.MaxPool1d):
    _function, _options = functions.max_pool1d, _MAX


class MaxPool2d(_Calling, nn.MaxPool2d):
    _function, _options = functions.max_pool2d, _MAX


class MaxPool3d(_Calling, nn.MaxPool3d):
    _function, _options = functions.max_pool3d, _MAX


class AvgPool1d(_Averaging, nn.AvgPool1d):
    _function, _options = functions.avg_pool1d, _AVERAGE
    divisor_override = None  # Stored modules lack it, as PyTorch's do.


class AvgPool2d(_Averaging, nn.AvgPool2d):
    _function, _options = functions.avg_pool2d, _AVERAGE


class AvgPool3d(_Averaging, nn.AvgPool3d):
    _function, _options = functions.avg_pool3d, _AVERAGE


class LPPool1d(_Calling, nn.LPPool1d):
    _function, _options = functions.lp_pool1d, _LP


class LPPool2d(_Calling, nn.LPPool2d):
    _function, _options = functions.lp_pool2d, _LP


class LPPool3d(_Calling, nn.LPPool3d):
    _function, _options = functions.lp_pool3d, _LP


class AdaptiveAvgPool1d(_Calling, nn.AdaptiveAvgPool1d):
    _function, _options = functions.adaptive_avg_pool1d, ("output_size",)


class AdaptiveAvgPool2d(_Calling, nn.AdaptiveAvgPool2d):
    _function, _options = functions.adaptive_avg_pool2d, ("output_size",)


class AdaptiveAvgPool3d(_Calling, nn.AdaptiveAvgPool3d):
    _function, _options = functions.adaptive_avg_pool3d, ("output_size",)


class AdaptiveMaxPool1d(_Calling, nn.AdaptiveMaxPool1d):
    _function, _options = functions.adaptive_max_pool1d, ("output_size", "return_indices")


class AdaptiveMaxPool2d(_Calling, nn.AdaptiveMaxPool2d):
    _function, _options = functions.adaptive_max_pool2d, ("output_size", "return_indices")


class AdaptiveMaxPool3d(_Calling, nn.AdaptiveMaxPool3d):
    _function, _options = functions.adaptive_max_pool3d, ("output_size", "return_indices")


class MaxUnpool1d(_Unpooling, nn.MaxUnpool1d):
    _function = functions.max_unpool1d


class MaxUnpool2d(_Unpooling, nn.MaxUnpool2d):
    _function = functions.max_unpool2d


class MaxUnpool3d(_Unpooling, nn.MaxUnpool3d):
    _function = functions.max_unpool3d


class GeM(nn.Module):
    """As `gem`. Its power ``p`` is a parameter; ``requires_grad_(False)`` fixes it."""

    def __init__(self, p: float = 3.0, eps: float = 1e-6) -> None:
        super().__init__()
        checks.positive_float32("p", p)
        self.p, self.eps = nn.Parameter(torch.full((1,), float(p))), eps

    def forward(self, x: Tensor) -> Any:
        return functions.gem(x, self.p, self.eps)

    def extra_repr(self) -> str:
        return f"eps={self.eps}"
