"""The region-of-interest functions."""

from typing import Any

import numpy as np

from poolkit.api.call import call
from poolkit.api.requests.roi import AlignBoxes, PoolBoxes
from poolkit.core.arrays import adopt, describe
from poolkit.core.convention import Convention
from poolkit.core.errors import BadValueError
from poolkit.core.quantization import Quantization
from poolkit.ops.pooling.info import Size
from poolkit.ops.roi import problem as roi


def _as_rows(rois: Any) -> Any:
    """Lists become one host array: of rows of five numbers, or of one (K, 4) array for each image."""
    if not isinstance(rois, list | tuple):
        return rois
    if all(isinstance(row, list | tuple) or getattr(row, "ndim", 0) == 1 for row in rois):
        try:
            return np.array(rois, np.float64).reshape(len(rois), 5)
        except (TypeError, ValueError):
            raise BadValueError(
                f"rois={rois!r:.80} must have five numbers in each row: batch, x1, y1, x2, y2"
            ) from None
    parts = []
    for image, value in enumerate(rois):
        name = f"rois[{image}]"
        kind, boxes = adopt(name, value)
        shape, dtype, _, _ = describe(name, kind, boxes)
        if len(shape) != 2 or shape[1] != 4:
            raise BadValueError(f"{name} has shape {shape}; one image's boxes must be (K, 4): x1, y1, x2, y2")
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
    check: bool = True,
) -> Any:
    """Cut each box, a row of (batch, x1, y1, x2, y2), into bins and take the maximum of each.

    >>> roi_pool(np.arange(16.0).reshape(4, 4), [[0, 0, 0, 3, 3]], 2)[0, 0]
    array([[ 5.,  7.],
           [13., 15.]])
    """
    request = PoolBoxes(output_size, spatial_scale, layout, quant, out_quant, convention)
    return call(request, (x, _as_rows(rois)), device, out, check)


def roi_align(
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
    check: bool = True,
) -> Any:
    """Cut each box into bins and average bilinear samples in each. ``aligned`` shifts boxes by half a pixel.

    >>> roi_align(np.arange(16.0).reshape(4, 4), [[0, 1, 1, 3, 3]], 2, aligned=True)[0, 0]
    array([[ 5.,  6.],
           [ 9., 10.]])
    """
    request = AlignBoxes(
        output_size, spatial_scale, sampling_ratio, aligned, layout, quant, out_quant, convention
    )
    return call(request, (x, _as_rows(rois)), device, out, check)
