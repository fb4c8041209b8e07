"""Fast, exact pooling, unpooling, ROI and gradient kernels for NumPy, PyTorch and CuPy arrays.

>>> max_pool2d(np.arange(16, dtype=np.uint8).reshape(4, 4), 2)
array([[ 5,  7],
       [13, 15]], dtype=uint8)
"""

from poolkit.core.convention import Convention
from poolkit.core.errors import DeviceError, PoolkitError, Status
from poolkit.core.quantization import Quantization
from poolkit.core.tensor import TensorInfo
from poolkit.core.window import Window
from poolkit.cpu.runtime.threads import get_num_threads, set_num_threads
from poolkit.functional import dispatch as _dispatch
from poolkit.functional.blocks import block_reduce
from poolkit.functional.gradient import gradient, sobel
from poolkit.functional.polar import magnitude, magnitude_phase, phase
from poolkit.functional.pooling import (
    adaptive_avg_pool2d,
    adaptive_max_pool2d,
    avg_pool2d,
    l2_pool2d,
    max_pool2d,
    max_unpool2d,
    min_pool2d,
)
from poolkit.functional.roi import roi_align, roi_pool
from poolkit.kernels.backends import devices
from poolkit.kernels.gradient import GradientKernel
from poolkit.kernels.polar import MagnitudePhaseKernel
from poolkit.kernels.pooling import MaxUnpool2dKernel, Pool2dKernel
from poolkit.kernels.roi import RoiAlignKernel, RoiPoolKernel
from poolkit.ops.gradient import GradientInfo
from poolkit.ops.polar import MagnitudePhaseInfo
from poolkit.ops.pool2d import PoolingInfo
from poolkit.ops.roi import RoiAlignInfo, RoiPoolingInfo

__version__ = "0.1.0"

_dispatch.LAZY_LIBRARIES["dask"] = "poolkit.integrations.dask"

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
    "adaptive_avg_pool2d",
    "adaptive_max_pool2d",
    "avg_pool2d",
    "block_reduce",
    "devices",
    "get_num_threads",
    "gradient",
    "l2_pool2d",
    "magnitude",
    "magnitude_phase",
    "max_pool2d",
    "max_unpool2d",
    "min_pool2d",
    "phase",
    "roi_align",
    "roi_pool",
    "set_num_threads",
    "sobel",
]
