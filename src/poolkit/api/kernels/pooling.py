"""The pooling kernel."""

from typing import Any, Self, Unpack

from poolkit.api.kernels.base import Kernel, status_of
from poolkit.api.kernels.options import ConfigureOptions, RunOptions
from poolkit.core.errors import Status
from poolkit.core.tensor import TensorInfo
from poolkit.ops.pooling import problem as pooling
from poolkit.ops.pooling.info import PoolingInfo


class Pool2dKernel(Kernel[pooling.Pooling]):
    """Pooling over the 1, 2 or 3 spatial axes of the layout. An output described as None is inferred.

    >>> src = TensorInfo((1, 112, 112, 64), "uint8", layout="NHWC")
    >>> Pool2dKernel.configure(src, None, PoolingInfo("avg", 3, 2, 1)).dst.shape
    (1, 56, 56, 64)
    """

    @staticmethod
    def validate(
        src: TensorInfo, dst: TensorInfo | None, info: PoolingInfo, indices: TensorInfo | None = None
    ) -> Status:
        """Whether ``configure`` would accept these descriptions."""
        return status_of(pooling.resolve, src, dst, info, indices)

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
        return cls(pooling.resolve(src, dst, info, indices), **options)

    @property
    def indices(self) -> TensorInfo | None:
        """The second output, if ``info.return_indices``."""
        return self._problem.outputs[1] if self._problem.has_indices else None

    def run(self, src: Any, dst: Any, indices: Any = None, **options: Unpack[RunOptions]) -> None:
        """Pool ``src`` into ``dst``."""
        self._run([src], {"dst": dst, "indices": indices}, **options)
