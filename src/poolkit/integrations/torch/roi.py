"""torchvision's ROI functions and modules, under their own signatures. Boxes have no gradient, as there.

A bad box raises an error that names its row: at once on the CPU, and on CUDA at a later call, with NaN in its
bins meanwhile. With ``check=True`` a call waits for the GPU, and with ``check=False`` a bad box gives zeros.
"""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn

from poolkit.api.requests.roi import AlignBoxes, PoolBoxes
from poolkit.core import checks
from poolkit.core.errors import BadTypeError, BadValueError
from poolkit.core.executable import Check
from poolkit.core.tensor import SPATIAL
from poolkit.integrations.torch.differentiable import Operator, per_axis
from poolkit.ops.roi.problem import CUBOID, ROTATED, UPRIGHT

Size: TypeAlias = int | Sequence[int]
Boxes: TypeAlias = Tensor | Sequence[Tensor]


def _shape(x: Tensor, rois: Tensor, output_size: Sequence[int], *_: Any) -> Sequence[int]:
    return rois.shape[0], x.shape[1], *per_axis("output_size", output_size, x.ndim - 2)


def _shape_by_position(x: Tensor, rois: Tensor, output_size: Sequence[int], *_: Any) -> Sequence[int]:
    boxes, channels, *bins = _shape(x, rois, output_size)
    return boxes, channels // math.prod(bins), *bins


_INPUTS = ("x", "rois")
_BINS = "SymInt[] output_size, float spatial_scale"
_SAMPLES = f"{_BINS}, SymInt sampling_ratio, bool aligned"

POOL = Operator(
    "pool_boxes", _INPUTS, _BINS, lambda indexed, *options: PoolBoxes(*options)._replace(trains=indexed),
    _shape, torch.int32,
)  # fmt: skip
ALIGN = Operator("align_boxes", _INPUTS, _SAMPLES, lambda _, *options: AlignBoxes(*options), _shape)
_MAX_ALIGN = Operator(
    "max_align_boxes", _INPUTS, _SAMPLES,
    lambda indexed, *options: AlignBoxes(*options)._replace(mode="max", trains=indexed), _shape, torch.int32,
)  # fmt: skip
_PS_POOL = Operator(
    "ps_pool_boxes", _INPUTS, _BINS,
    lambda _, *options: PoolBoxes(*options)._replace(position_sensitive=True), _shape_by_position,
)  # fmt: skip
_PS_ALIGN = Operator(
    "ps_align_boxes", _INPUTS, _SAMPLES,
    lambda _, *options: AlignBoxes(*options)._replace(position_sensitive=True), _shape_by_position,
)  # fmt: skip
_ROTATED_ALIGN = Operator(
    "align_rotated_boxes", _INPUTS, f"{_SAMPLES}, bool clockwise",
    lambda _, *options: AlignBoxes(*options[:-1])._replace(rotated=True, clockwise=options[-1]), _shape,
)  # fmt: skip
_CUBOID_ALIGN = Operator(
    "align_cuboids", _INPUTS, _SAMPLES, lambda _, *options: AlignBoxes(*options)._replace(rank=3), _shape
)


def rows_of(boxes: Boxes, columns: tuple[str, ...] = UPRIGHT) -> Tensor:
    """Boxes as one tensor. From a list they are at least float32, which holds any batch number."""
    if isinstance(boxes, Tensor):
        return boxes.detach() if boxes.requires_grad else boxes
    width = len(columns) - 1
    if not boxes or any(not isinstance(b, Tensor) or b.ndim != 2 or b.shape[1] != width for b in boxes):
        raise BadValueError(
            f"boxes must be a (K, {width + 1}) tensor, or a list with one (K, {width}) tensor for each image"
        )
    wide = [
        b if b.dtype == torch.float32 else b.to(torch.promote_types(b.dtype, torch.float32)) for b in boxes
    ]
    return rows_of(torch.cat([torch.constant_pad_nd(b, (1, 0), image) for image, b in enumerate(wide)]))


def _batched(x: Tensor, rank: int = 2) -> Tensor:
    if not isinstance(x, Tensor):
        raise BadTypeError(f"input must be a tensor, not {type(x).__name__}")
    missing = rank + 2 - x.ndim
    if missing not in (0, 1):
        axes = ", ".join(SPATIAL[rank])
        raise BadValueError(f"input has shape {tuple(x.shape)}; it must be (C, {axes}) or (N, C, {axes})")
    return x[None] if missing else x


def roi_pool(
    input: Tensor, boxes: Boxes, output_size: Size, spatial_scale: float = 1.0, *, check: Check = None
) -> Any:
    """As ``torchvision.ops.roi_pool``."""
    return POOL((_batched(input), rows_of(boxes)), (output_size, spatial_scale), check=check)


def roi_align(
    input: Tensor, boxes: Boxes, output_size: Size, spatial_scale: float = 1.0, sampling_ratio: int = -1,
    aligned: bool = False, *, check: Check = None, mode: str = "avg",
) -> Any:  # fmt: skip
    """As ``torchvision.ops.roi_align``, or with ``mode="max"`` as ONNX's."""
    if mode != "avg":
        checks.choice("mode", mode, ("avg", "max"))
    options = output_size, spatial_scale, sampling_ratio, aligned
    return (ALIGN if mode == "avg" else _MAX_ALIGN)((_batched(input), rows_of(boxes)), options, check=check)


def ps_roi_pool(
    input: Tensor, boxes: Boxes, output_size: Size, spatial_scale: float = 1.0, *, check: Check = None
) -> Any:
    """As ``torchvision.ops.ps_roi_pool``."""
    return _PS_POOL((_batched(input), rows_of(boxes)), (output_size, spatial_scale), check=check)


def ps_roi_align(
    input: Tensor, boxes: Boxes, output_size: Size, spatial_scale: float = 1.0, sampling_ratio: int = -1,
    *, check: Check = None,
) -> Any:  # fmt: skip
    """As ``torchvision.ops.ps_roi_align``."""
    options = output_size, spatial_scale, sampling_ratio, True
    return _PS_ALIGN((_batched(input), rows_of(boxes)), options, check=check)


def roi_align_rotated(
    input: Tensor, boxes: Boxes, output_size: Size, spatial_scale: float = 1.0, sampling_ratio: int = -1,
    aligned: bool = True, clockwise: bool = False, *, check: Check = None,
) -> Any:  # fmt: skip
    """`roi_align` of rows (batch, cx, cy, width, height, radians), as in mmcv."""
    options = output_size, spatial_scale, sampling_ratio, aligned, clockwise
    return _ROTATED_ALIGN((_batched(input), rows_of(boxes, ROTATED)), options, check=check)


def roi_align3d(
    input: Tensor, boxes: Boxes, output_size: Size, spatial_scale: float = 1.0, sampling_ratio: int = -1,
    aligned: bool = False, *, check: Check = None,
) -> Any:  # fmt: skip
    """`roi_align` of a volume, with rows (batch, x1, y1, z1, x2, y2, z2) and (depth, height, width) bins."""
    options = output_size, spatial_scale, sampling_ratio, aligned
    return _CUBOID_ALIGN((_batched(input, 3), rows_of(boxes, CUBOID)), options, check=check)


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


class PSRoIPool(RoIPool):
    def forward(self, input: Tensor, rois: Boxes) -> Any:
        return ps_roi_pool(input, rois, self.output_size, self.spatial_scale)


class PSRoIAlign(RoIPool):
    def __init__(self, output_size: Size, spatial_scale: float, sampling_ratio: int) -> None:
        super().__init__(output_size, spatial_scale)
        self.sampling_ratio = sampling_ratio

    def forward(self, input: Tensor, rois: Boxes) -> Any:
        return ps_roi_align(input, rois, self.output_size, self.spatial_scale, self.sampling_ratio)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, sampling_ratio={self.sampling_ratio}"
