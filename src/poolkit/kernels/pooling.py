"""The pooling and unpooling kernels."""

from typing import Any, Self, Unpack

from poolkit.core.errors import Status
from poolkit.core.tensor import TensorInfo
from poolkit.kernels.base import Kernel, status_of
from poolkit.kernels.options import ConfigureOptions, RunOptions
from poolkit.ops import pool2d, unpool2d
from poolkit.ops.pool2d import PoolingInfo


class Pool2dKernel(Kernel[pool2d.Pool2d]):
    """Max, min, average and L2 pooling. An output described as None is inferred.

    >>> src = TensorInfo((1, 112, 112, 64), "uint8", layout="NHWC")
    >>> Pool2dKernel.configure(src, None, PoolingInfo("avg", 3, 2, 1)).dst.shape
    (1, 56, 56, 64)
    """

    @staticmethod
    def validate(
        src: TensorInfo, dst: TensorInfo | None, info: PoolingInfo, indices: TensorInfo | None = None
    ) -> Status:
        """Whether ``configure`` would accept these descriptions."""
        return status_of(pool2d.resolve, src, dst, info, indices)

    @classmethod
    def configure(
        cls,
        src: TensorInfo,
        dst: TensorInfo | None,
        info: PoolingInfo,
        indices: TensorInfo | None = None,
        **options: Unpack[ConfigureOptions],
    ) -> Self:
        """Choose a variant and compile it."""
        return cls(pool2d.resolve(src, dst, info, indices), **options)

    @property
    def indices(self) -> TensorInfo | None:
        """The second output, if ``info.return_indices``."""
        return self._problem.outputs[1] if self._problem.info.return_indices else None

    def run(self, src: Any, dst: Any, indices: Any = None, **options: Unpack[RunOptions]) -> None:
        """Pool ``src`` into ``dst``."""
        self._run([src], {"dst": dst, "indices": indices}, **options)


class MaxUnpool2dKernel(Kernel[unpool2d.Unpool2d]):
    """Max unpooling. ``info`` is the pooling being undone; a described ``dst`` sets the output size.

    >>> src, indices = TensorInfo((3, 4), "float32"), TensorInfo((3, 4), "int64")
    >>> MaxUnpool2dKernel.configure(src, indices, None, PoolingInfo("max", 2)).dst.shape
    (6, 8)
    """

    @staticmethod
    def validate(src: TensorInfo, indices: TensorInfo, dst: TensorInfo | None, info: PoolingInfo) -> Status:
        """Whether ``configure`` would accept these descriptions."""
        return status_of(unpool2d.resolve, src, indices, dst, info)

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
        return cls(unpool2d.resolve(src, indices, dst, info), **options)

    def run(self, src: Any, indices: Any, dst: Any, **options: Unpack[RunOptions]) -> None:
        """Fill ``dst`` with real zero, and put each value of ``src`` where its index says."""
        self._run([src, indices], {"dst": dst}, **options)
