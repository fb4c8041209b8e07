"""The modules. Each keeps the attributes of the one it replaces, so a swap changes only its class."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from poolkit.integrations.torch import functions
from poolkit.integrations.torch.functions import Boxes, Size


class MaxPool2d(nn.MaxPool2d):
    def forward(self, input: Tensor) -> Any:
        return functions.max_pool2d(
            input,
            self.kernel_size,
            self.stride,
            self.padding,
            self.dilation,
            self.ceil_mode,
            self.return_indices,
        )


class AvgPool2d(nn.AvgPool2d):
    def forward(self, input: Tensor) -> Any:
        return functions.avg_pool2d(
            input,
            self.kernel_size,
            self.stride,
            self.padding,
            self.ceil_mode,
            self.count_include_pad,
            self.divisor_override,
        )


class LPPool2d(nn.LPPool2d):
    def forward(self, input: Tensor) -> Any:
        return functions.lp_pool2d(input, self.norm_type, self.kernel_size, self.stride, self.ceil_mode)


class AdaptiveAvgPool2d(nn.AdaptiveAvgPool2d):
    def forward(self, input: Tensor) -> Any:
        return functions.adaptive_avg_pool2d(input, self.output_size)  # type: ignore[arg-type]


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
