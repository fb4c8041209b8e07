"""The region-of-interest kernels."""

from typing import Any, Self, Unpack

from poolkit.api.kernels.base import Kernel, status_of
from poolkit.api.kernels.options import ConfigureOptions, RunOptions
from poolkit.core.errors import Status
from poolkit.core.tensor import TensorInfo
from poolkit.ops.roi import problem as roi
from poolkit.ops.roi.problem import RoiAlignInfo, RoiPoolingInfo


class _RoiKernel(Kernel[roi.RoiProblem]):
    def run(self, src: Any, rois: Any, dst: Any, **options: Unpack[RunOptions]) -> None:
        """Pool each box of ``src`` into one batch item of ``dst``."""
        self._run([src, rois], {"dst": dst}, **options)


class RoiPoolKernel(_RoiKernel):
    """ROI max pooling.

    >>> src, rois = TensorInfo((2, 16, 38, 50), "float32"), TensorInfo((300, 5), "uint16")
    >>> RoiPoolKernel.configure(src, rois, None, RoiPoolingInfo(7, 1 / 16)).dst.shape
    (300, 16, 7, 7)
    """

    @staticmethod
    def validate(src: TensorInfo, rois: TensorInfo, dst: TensorInfo | None, info: RoiPoolingInfo) -> Status:
        """Whether ``configure`` would accept these descriptions."""
        return status_of(roi.resolve_pool, src, rois, dst, info)

    @classmethod
    def configure(
        cls,
        src: TensorInfo,
        rois: TensorInfo,
        dst: TensorInfo | None,
        info: RoiPoolingInfo,
        **options: Unpack[ConfigureOptions],
    ) -> Self:
        """Choose a variant and compile it."""
        return cls(roi.resolve_pool(src, rois, dst, info), **options)


class RoiAlignKernel(_RoiKernel):
    """ROI align.

    >>> src, rois = TensorInfo((2, 16, 38, 50), "float16"), TensorInfo((300, 5), "float32")
    >>> RoiAlignKernel.configure(src, rois, None, RoiAlignInfo(7, 1 / 16, aligned=True)).dst.shape
    (300, 16, 7, 7)
    """

    @staticmethod
    def validate(src: TensorInfo, rois: TensorInfo, dst: TensorInfo | None, info: RoiAlignInfo) -> Status:
        """Whether ``configure`` would accept these descriptions."""
        return status_of(roi.resolve_align, src, rois, dst, info)

    @classmethod
    def configure(
        cls,
        src: TensorInfo,
        rois: TensorInfo,
        dst: TensorInfo | None,
        info: RoiAlignInfo,
        **options: Unpack[ConfigureOptions],
    ) -> Self:
        """Choose a variant and compile it."""
        return cls(roi.resolve_align(src, rois, dst, info), **options)
