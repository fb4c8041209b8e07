"""The region-of-interest functions."""

from typing import Any

import numpy as np

from poolkit.api.call import call, call_as
from poolkit.api.requests.roi import AlignBoxes, PoolBoxes
from poolkit.core.arrays import adopt, describe
from poolkit.core.convention import Convention
from poolkit.core.errors import BadValueError
from poolkit.core.quantization import Quantization
from poolkit.ops.pooling.info import Size
from poolkit.ops.roi import problem as roi


def _as_rows(rois: Any, columns: tuple[str, ...] = roi.UPRIGHT) -> Any:
    """Lists become one host array. They hold whole rows, or for each image an array without the batch."""
    if not isinstance(rois, list | tuple):
        return rois
    if all(isinstance(row, list | tuple) or getattr(row, "ndim", 0) == 1 for row in rois):
        try:
            return np.array(rois, np.float64).reshape(len(rois), len(columns))
        except (TypeError, ValueError):
            raise BadValueError(
                f"rois={rois!r:.80} must have {len(columns)} numbers in each row: {', '.join(columns)}"
            ) from None
    parts = []
    for image, value in enumerate(rois):
        name = f"rois[{image}]"
        kind, boxes = adopt(name, value)
        shape, dtype, _, _ = describe(name, kind, boxes)
        if len(shape) != 2 or shape[1] != len(columns) - 1:
            raise BadValueError(
                f"{name} has shape {shape}; one image's boxes must be (K, {len(columns) - 1}): "
                + ", ".join(columns[1:])
            )
        roi.require_box_type(name, dtype)
        parts.append(np.insert(kind.to_numpy(boxes).astype(np.float64), 0, image, axis=1))
    return np.concatenate(parts)


def roi_pool(
    x: Any,
    rois: Any,
    output_size: Size,
    spatial_scale: float = 1.0,
    *,
    layout: str | None = None,
    quant: Quantization | None = None,
    out_quant: Quantization | None = None,
    convention: Convention | str = "torch",
    device: str | None = None,
    out: Any = None,
    check: bool | None = True,
) -> Any:
    """Cut each box, a row of (batch, x1, y1, x2, y2), into bins and take the maximum of each.

    >>> roi_pool(np.arange(16.0).reshape(4, 4), [[0, 0, 0, 3, 3]], 2)[0, 0]
    array([[ 5.,  7.],
           [13., 15.]])
    """
    options = output_size, spatial_scale, layout, quant, out_quant, convention
    return call_as(PoolBoxes, options, (x, _as_rows(rois)), device, out, check)


def roi_align(
    x: Any,
    rois: Any,
    output_size: Size,
    spatial_scale: float = 1.0,
    *,
    sampling_ratio: int = -1,
    aligned: bool = False,
    mode: str = "avg",
    layout: str | None = None,
    quant: Quantization | None = None,
    out_quant: Quantization | None = None,
    convention: Convention | str = "torch",
    device: str | None = None,
    out: Any = None,
    check: bool | None = True,
) -> Any:
    """Cut each box into bins and average bilinear samples in each. ``aligned`` shifts boxes by half a pixel.

    >>> roi_align(np.arange(16.0).reshape(4, 4), [[0, 1, 1, 3, 3]], 2, aligned=True)[0, 0]
    array([[ 5.,  6.],
           [ 9., 10.]])

    ``mode="max"`` follows ONNX: the largest of the samples' weighted corners.
    """
    request = AlignBoxes(
        output_size, spatial_scale, sampling_ratio, aligned, layout, quant, out_quant, convention, mode
    )
    return call(request, (x, _as_rows(rois)), device, out, check)


def ps_roi_pool(
    x: Any,
    rois: Any,
    output_size: Size,
    spatial_scale: float = 1.0,
    *,
    layout: str | None = None,
    quant: Quantization | None = None,
    out_quant: Quantization | None = None,
    convention: Convention | str = "torch",
    device: str | None = None,
    out: Any = None,
    check: bool | None = True,
) -> Any:
    """Position-sensitive pooling: each bin is the mean of its cells, in a channel of its own.

    >>> ps_roi_pool(np.arange(4.0).repeat(25).reshape(4, 5, 5), [[0, 0, 0, 4, 4]], 2)[0, 0]
    array([[0., 1.],
           [2., 3.]])
    """
    options = output_size, spatial_scale, layout, quant, out_quant, convention, True
    return call_as(PoolBoxes, options, (x, _as_rows(rois)), device, out, check)


def ps_roi_align(
    x: Any,
    rois: Any,
    output_size: Size,
    spatial_scale: float = 1.0,
    *,
    sampling_ratio: int = -1,
    layout: str | None = None,
    quant: Quantization | None = None,
    out_quant: Quantization | None = None,
    convention: Convention | str = "torch",
    device: str | None = None,
    out: Any = None,
    check: bool | None = True,
) -> Any:
    """Position-sensitive `roi_align`: each bin samples a channel of its own. Boxes are always aligned.

    >>> ps_roi_align(np.arange(4.0).repeat(25).reshape(4, 5, 5), [[0, 1, 1, 4, 4]], 2)[0, 0]
    array([[0., 1.],
           [2., 3.]])
    """
    options = layout, quant, out_quant, convention
    request = AlignBoxes(output_size, spatial_scale, sampling_ratio, True, *options, position_sensitive=True)
    return call(request, (x, _as_rows(rois)), device, out, check)


def roi_align_rotated(
    x: Any,
    rois: Any,
    output_size: Size,
    spatial_scale: float = 1.0,
    *,
    sampling_ratio: int = -1,
    aligned: bool = True,
    clockwise: bool = False,
    layout: str | None = None,
    quant: Quantization | None = None,
    out_quant: Quantization | None = None,
    convention: Convention | str = "torch",
    device: str | None = None,
    out: Any = None,
    check: bool | None = True,
) -> Any:
    """`roi_align` of rows (batch, cx, cy, width, height, radians), as in mmcv.

    >>> roi_align_rotated(np.arange(16.0).reshape(4, 4), [[0, 2, 2, 2, 2, np.pi / 2]], 2)[0, 0].round(9)
    array([[ 9.,  5.],
           [10.,  6.]])
    """
    options = sampling_ratio, aligned, layout, quant, out_quant, convention
    request = AlignBoxes(output_size, spatial_scale, *options, rotated=True, clockwise=clockwise)
    return call(request, (x, _as_rows(rois, roi.ROTATED)), device, out, check)


def roi_align3d(
    x: Any,
    rois: Any,
    output_size: Size,
    spatial_scale: float = 1.0,
    *,
    sampling_ratio: int = -1,
    aligned: bool = False,
    layout: str | None = None,
    quant: Quantization | None = None,
    out_quant: Quantization | None = None,
    convention: Convention | str = "torch",
    device: str | None = None,
    out: Any = None,
    check: bool | None = True,
) -> Any:
    """`roi_align` of a volume, with rows (batch, x1, y1, z1, x2, y2, z2) and (depth, height, width) bins.

    >>> roi_align3d(np.arange(27.0).reshape(3, 3, 3), [[0, 0, 0, 0, 2, 2, 2]], (2, 1, 1)).ravel()
    array([ 8.5, 17.5])
    """
    options = sampling_ratio, aligned, layout, quant, out_quant, convention
    request = AlignBoxes(output_size, spatial_scale, *options, rank=3)
    return call(request, (x, _as_rows(rois, roi.CUBOID)), device, out, check)
