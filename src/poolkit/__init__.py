"""Fast, exact pooling, unpooling, ROI and gradient kernels for NumPy, PyTorch and CuPy arrays.

>>> max_pool2d(np.arange(16, dtype=np.uint8).reshape(4, 4), 2)
array([[ 5,  7],
       [13, 15]], dtype=uint8)
"""

from poolkit import _pickles, integrations
from poolkit.api.backends import devices
from poolkit.api.functions.blocks import block_reduce, pyramid, window_reduce
from poolkit.api.functions.edges import gradient, magnitude, magnitude_phase, phase, sobel
from poolkit.api.functions.pooling import (
    adaptive_avg_pool1d,
    adaptive_avg_pool2d,
    adaptive_avg_pool3d,
    adaptive_max_pool1d,
    adaptive_max_pool2d,
    adaptive_max_pool3d,
    avg_pool1d,
    avg_pool2d,
    avg_pool3d,
    l2_pool2d,
    lp_pool1d,
    lp_pool2d,
    lp_pool3d,
    max_pool1d,
    max_pool2d,
    max_pool3d,
    min_pool1d,
    min_pool2d,
    min_pool3d,
)
from poolkit.api.functions.roi import (
    ps_roi_align,
    ps_roi_pool,
    roi_align,
    roi_align3d,
    roi_align_rotated,
    roi_pool,
)
from poolkit.api.functions.unpooling import max_unpool1d, max_unpool2d, max_unpool3d
from poolkit.api.kernels.edges import GradientKernel, MagnitudePhaseKernel
from poolkit.api.kernels.pooling import Pool2dKernel
from poolkit.api.kernels.roi import RoiAlignKernel, RoiPoolKernel
from poolkit.api.kernels.unpooling import MaxUnpool2dKernel
from poolkit.core.convention import Convention
from poolkit.core.errors import DeviceError, PoolkitError, Status
from poolkit.core.quantization import Quantization
from poolkit.core.tensor import TensorInfo
from poolkit.core.window import Window
from poolkit.cpu.runtime.threads import get_num_threads, set_num_threads
from poolkit.ops.edges.polar import MagnitudePhaseInfo
from poolkit.ops.edges.sobel import GradientInfo
from poolkit.ops.pooling.info import PoolingInfo
from poolkit.ops.roi.problem import RoiAlignInfo, RoiPoolingInfo

__version__ = "0.2.0"

__all__ = [
    "Convention",
    "DeviceError",
    "GradientInfo",
    "GradientKernel",
    "MagnitudePhaseInfo",
    "MagnitudePhaseKernel",
    "MaxUnpool2dKernel",
    "Pool2dKernel",
    "PoolingInfo",
    "PoolkitError",
    "Quantization",
    "RoiAlignInfo",
    "RoiAlignKernel",
    "RoiPoolKernel",
    "RoiPoolingInfo",
    "Status",
    "TensorInfo",
    "Window",
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "adaptive_max_pool3d",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "block_reduce",
    "devices",
    "get_num_threads",
    "gradient",
    "l2_pool2d",
    "lp_pool1d",
    "lp_pool2d",
    "lp_pool3d",
    "magnitude",
    "magnitude_phase",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "max_unpool1d",
    "max_unpool2d",
    "max_unpool3d",
    "min_pool1d",
    "min_pool2d",
    "min_pool3d",
    "phase",
    "ps_roi_align",
    "ps_roi_pool",
    "pyramid",
    "roi_align",
    "roi_align3d",
    "roi_align_rotated",
    "roi_pool",
    "set_num_threads",
    "sobel",
    "window_reduce",
]

integrations.register()
_pickles.register()
