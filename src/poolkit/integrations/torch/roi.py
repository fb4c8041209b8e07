"""torchvision's ROI functions and modules, under their own signatures. Boxes have no gradient, as there.

With ``check=False`` a bad box gives zeros, so that a GPU never has to wait.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn

from poolkit.api.requests.roi import AlignBoxes, PoolBoxes
from poolkit.core.errors import BadTypeError, BadValueError
from poolkit.integrations.torch.differentiable import Operator, per_axis

Size: TypeAlias = int | Sequence[int]
Boxes: TypeAlias = Tensor | Sequence[Tensor]


def _shape(x: Tensor, rois: Tensor, output_size: Sequence[int], *_: Any) -> Sequence[int]:
    return rois.shape[0], x.shape[1], *per_axis("output_size", output_size, x.ndim - 2)


POOL = Operator(
    "pool_boxes",
    ("x", "rois"),
    "SymInt[] output_size, float spatial_scale",
    lambda indexed, *options: PoolBoxes(*options)._replace(trains=indexed),
    _shape,
    torch.int32,
)
ALIGN = Operator(
    "align_boxes",
    ("x", "rois"),
    "SymInt[] output_size, float spatial_scale, SymInt sampling_ratio, bool aligned",
    lambda _, *options: AlignBoxes(*options),
    _shape,
)


def rows_of(boxes: Boxes) -> Tensor:
    """Boxes as (K, 5). From a list they are at least float32, which holds any batch number."""
    if isinstance(boxes, Tensor):
        return boxes.detach()
    if not boxes or any(not isinstance(b, Tensor) or b.ndim != 2 or b.shape[1] != 4 for b in boxes):
        raise BadValueError("boxes must be a (K, 5) tensor, or a list with one (K, 4) tensor for each image")
    wide = [b.detach().to(torch.promote_types(b.dtype, torch.float32)) for b in boxes]
    return torch.cat([torch.nn.functional.pad(b, (1, 0), value=image) for image, b in enumerate(wide)])


def _batched(x: Tensor) -> Tensor:
    if not isinstance(x, Tensor):
        raise BadTypeError(f"input must be a tensor, not {type(x).__name__}")
    if x.ndim not in (3, 4):
        raise BadValueError(f"input has shape {tuple(x.shape)}; it must be (C, H, W) or (N, C, H, W)")
    return x if x.ndim == 4 else x[None]


def roi_pool(
    input: Tensor, boxes: Boxes, output_size: Size, spatial_scale: float = 1.0, *, check: bool = True
) -> Any:
    """As ``torchvision.ops.roi_pool``."""
    return POOL((_batched(input), rows_of(boxes)), (output_size, spatial_scale), check=check)


def roi_align(
    input: Tensor, boxes: Boxes, output_size: Size, spatial_scale: float = 1.0, sampling_ratio: int = -1,
    aligned: bool = False, *, check: bool = True,
) -> Any:  # fmt: skip
    """As ``torchvision.ops.roi_align``."""
    options = output_size, spatial_scale, sampling_ratio, aligned
    return ALIGN((_batched(input), rows_of(boxes)), options, check=check)


class RoIPool(nn.Module):
    def __init__(self, output_size: Size, spatial_scale: float) -> None:
        super().__init__()
        self.output_size, self.spatial_scale = output_size, spatial_scale

    def forward(self, input: Tensor, rois: Boxes) -> Any:
        return roi_pool(input, rois, self.output_size, self.spatial_scale)

    def extra_repr(self) -> str:
        return f"output_size={self.output_size}, spatial_scale={self.spatial_scale}"


class RoIAlign(RoIPool):
    def __init__(
        self, output_size: Size, spatial_scale: float, sampling_ratio: int, aligned: bool = False
    ) -> None:
        super().__init__(output_size, spatial_scale)
        self.sampling_ratio, self.aligned = sampling_ratio, aligned

    def forward(self, input: Tensor, rois: Boxes) -> Any:
        return roi_align(input, rois, self.output_size, self.spatial_scale, self.sampling_ratio, self.aligned)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, sampling_ratio={self.sampling_ratio}, aligned={self.aligned}"
