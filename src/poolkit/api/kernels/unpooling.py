"""The unpooling kernel."""

from typing import Any, Self, Unpack

from poolkit.api.kernels.base import Kernel, status_of
from poolkit.api.kernels.options import ConfigureOptions, RunOptions
from poolkit.core.errors import Status
from poolkit.core.tensor import TensorInfo
from poolkit.ops.pooling.info import PoolingInfo
from poolkit.ops.unpooling import problem as unpooling


class MaxUnpool2dKernel(Kernel[unpooling.Unpooling]):
    """Max unpooling. ``info`` is the pooling being undone; a described ``dst`` sets the output size.

    >>> src, indices = TensorInfo((3, 4), "float32"), TensorInfo((3, 4), "int64")
    >>> MaxUnpool2dKernel.configure(src, indices, None, PoolingInfo("max", 2)).dst.shape
    (6, 8)
    """

    @staticmethod
    def validate(src: TensorInfo, indices: TensorInfo, dst: TensorInfo | None, info: PoolingInfo) -> Status:
        """Whether ``configure`` would accept these descriptions."""
        return status_of(unpooling.resolve, src, indices, dst, info)

    @classmethod
    def configure(
        cls,
        src: TensorInfo,
        indices: TensorInfo,
        dst: TensorInfo | None,
        info: PoolingInfo,
        **options: Unpack[ConfigureOptions],
    ) -> Self:
        """Choose a variant and compile it."""
        return cls(unpooling.resolve(src, indices, dst, info), **options)

    def run(self, src: Any, indices: Any, dst: Any, **options: Unpack[RunOptions]) -> None:
        """Fill ``dst`` with real zero, and put each value of ``src`` where its index says."""
        self._run([src, indices], {"dst": dst}, **options)
