"""The image gradient kernel."""

from typing import Any, Self, Unpack

from poolkit.core.errors import Status
from poolkit.core.tensor import TensorInfo
from poolkit.kernels.base import Kernel, status_of
from poolkit.kernels.options import ConfigureOptions, RunOptions
from poolkit.ops import gradient
from poolkit.ops.gradient import GradientInfo


class GradientKernel(Kernel[gradient.Gradient]):
    """From an image to its magnitude and phase, or to gx and gy. An output described as None is inferred.

    >>> kernel = GradientKernel.configure(TensorInfo((480, 640), "uint8"), None, None, GradientInfo())
    >>> kernel.dst.dtype, kernel.second.dtype
    (dtype('int16'), dtype('uint8'))
    """

    @staticmethod
    def validate(
        src: TensorInfo, dst: TensorInfo | None, second: TensorInfo | None, info: GradientInfo
    ) -> Status:
        """Whether ``configure`` would accept these descriptions."""
        return status_of(gradient.resolve, src, dst, second, info)

    @classmethod
    def configure(
        cls,
        src: TensorInfo,
        dst: TensorInfo | None,
        second: TensorInfo | None,
        info: GradientInfo,
        **options: Unpack[ConfigureOptions],
    ) -> Self:
        """Choose a variant and compile it."""
        return cls(gradient.resolve(src, dst, second, info), **options)

    @property
    def second(self) -> TensorInfo:
        """The phase, or gy."""
        return self._problem.outputs[1]

    def run(self, src: Any, dst: Any, second: Any, **options: Unpack[RunOptions]) -> None:
        """Write the magnitude and the phase, or gx and gy."""
        self._run([src], {"dst": dst, "second": second}, **options)
