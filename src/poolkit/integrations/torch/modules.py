"""The modules. Each keeps the attributes of the one it replaces, so a swap changes only its class."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor, nn
from torch._C import _len_torch_dispatch_stack
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

from poolkit.integrations.torch import eager, functions
from poolkit.integrations.torch.functions import Boxes, Size


class _Repeating(nn.Module):
    """A module that keeps its last kernel, until its input or an attribute changes.

    Between a model's other layers, all code has left the processor's caches. Even a few more Python calls
    then take longer than PyTorch's whole operator.
    """

    _last: eager.Guarded | None = None

    @abstractmethod
    def _call(self) -> tuple[Callable[..., Any], Callable[..., Any], tuple[Any, ...]]:
        """The module's function, the one that this hands to `eager.call`, and the options of both."""

    def forward(self, input: Tensor) -> Any:
        # The guard compares the thread's dispatch keys too, which leaves little of `is_eager` to ask.
        last = not is_dynamo_compiling() and self._last
        if (
            last
            and last[0](input)
            and not _len_torch_dispatch_stack()
            and forward_ad._current_level < 0
            and input.data_ptr()
        ):
            return last[1]((input,))
        function, plain, options = self._call()
        result = function(input, *options)
        if (
            not is_dynamo_compiling()
            and type(result) is Tensor
            and (kept := eager.guarded(plain, input, *options))
        ):
            self.__dict__["_last"] = kept
        return result

    def __setattr__(self, name: str, value: Any) -> None:
        self.__dict__.pop("_last", None)
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_last"}  # type: ignore[no-untyped-call]


class MaxPool2d(nn.MaxPool2d, _Repeating):
    forward = _Repeating.forward

    def _call(self) -> Any:
        window = self.kernel_size, self.stride, self.padding, self.dilation
        return functions.max_pool2d, functions.plain_max, (*window, self.ceil_mode, self.return_indices)


class AvgPool2d(nn.AvgPool2d, _Repeating):
    forward = _Repeating.forward

    def _call(self) -> Any:
        window = self.kernel_size, self.stride, self.padding, self.ceil_mode
        return (
            functions.avg_pool2d,
            functions.plain_average,
            (*window, self.count_include_pad, self.divisor_override),
        )


class LPPool2d(nn.LPPool2d):
    def forward(self, input: Tensor) -> Any:
        return functions.lp_pool2d(input, self.norm_type, self.kernel_size, self.stride, self.ceil_mode)


class AdaptiveAvgPool2d(nn.AdaptiveAvgPool2d, _Repeating):
    forward = _Repeating.forward

    def _call(self) -> Any:
        return functions.adaptive_avg_pool2d, functions.plain_adaptive, (self.output_size,)


class AdaptiveMaxPool2d(nn.AdaptiveMaxPool2d):
    def forward(self, input: Tensor) -> Any:
        return functions.adaptive_max_pool2d(input, self.output_size, self.return_indices)  # type: ignore[arg-type]


class MaxUnpool2d(nn.MaxUnpool2d):
    def __init__(self, kernel_size: Any, stride: Any = None, padding: Any = 0) -> None:
        super().__init__(kernel_size, stride)
        self.padding = padding

    def forward(self, input: Tensor, indices: Tensor, output_size: Sequence[int] | None = None) -> Any:
        return functions.max_unpool2d(
            input, indices, self.kernel_size, self.stride, self.padding, output_size
        )


class RoIPool(nn.Module):
    def __init__(self, output_size: Size, spatial_scale: float) -> None:
        super().__init__()
        self.output_size, self.spatial_scale = output_size, spatial_scale

    def forward(self, input: Tensor, rois: Boxes) -> Any:
        return functions.roi_pool(input, rois, self.output_size, self.spatial_scale)

    def extra_repr(self) -> str:
        return f"output_size={self.output_size}, spatial_scale={self.spatial_scale}"


class RoIAlign(RoIPool):
    def __init__(
        self, output_size: Size, spatial_scale: float, sampling_ratio: int, aligned: bool = False
    ) -> None:
        super().__init__(output_size, spatial_scale)
        self.sampling_ratio, self.aligned = sampling_ratio, aligned

    def forward(self, input: Tensor, rois: Boxes) -> Any:
        return functions.roi_align(
            input, rois, self.output_size, self.spatial_scale, self.sampling_ratio, self.aligned
        )

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, sampling_ratio={self.sampling_ratio}, aligned={self.aligned}"
