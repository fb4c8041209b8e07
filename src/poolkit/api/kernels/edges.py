"""The kernels of image gradients, and of magnitude and phase."""

from typing import Any, Self, Unpack

from poolkit.api.kernels.base import Kernel, status_of
from poolkit.api.kernels.options import ConfigureOptions, RunOptions
from poolkit.core.errors import BadTypeError, Status
from poolkit.core.tensor import TensorInfo
from poolkit.ops.edges import polar, sobel
from poolkit.ops.edges.polar import MagnitudePhaseInfo
from poolkit.ops.edges.sobel import GradientInfo


class MagnitudePhaseKernel(Kernel[polar.Polar]):
    """The magnitude, phase or both of two gradient tensors. An output described as None is inferred.

    >>> g = TensorInfo((1080, 1920), "int16")
    >>> MagnitudePhaseKernel.configure(g, g, None, None, MagnitudePhaseInfo()).phase.dtype
    dtype('uint8')
    """

    @staticmethod
    def validate(
        gx: TensorInfo,
        gy: TensorInfo,
        magnitude: TensorInfo | None,
        phase: TensorInfo | None,
        info: MagnitudePhaseInfo,
    ) -> Status:
        """Whether ``configure`` would accept these descriptions."""
        return status_of(polar.resolve, gx, gy, magnitude, phase, info)

    @classmethod
    def configure(
        cls,
        gx: TensorInfo,
        gy: TensorInfo,
        magnitude: TensorInfo | None,
        phase: TensorInfo | None,
        info: MagnitudePhaseInfo,
        **options: Unpack[ConfigureOptions],
    ) -> Self:
        """Choose a variant and compile it."""
        return cls(polar.resolve(gx, gy, magnitude, phase, info), **options)

    @property
    def magnitude(self) -> TensorInfo | None:
        """The magnitude output, if there is one."""
        return None if self._problem.info.outputs == "phase" else self._problem.outputs[0]

    @property
    def phase(self) -> TensorInfo | None:
        """The phase output, if there is one."""
        return None if self._problem.info.outputs == "magnitude" else self._problem.outputs[-1]

    def run(
        self, gx: Any, gy: Any, magnitude: Any = None, phase: Any = None, **options: Unpack[RunOptions]
    ) -> None:
        """Write the outputs that the kernel was configured for."""
        if (magnitude is None, phase is None) != (self.magnitude is None, self.phase is None):
            raise BadTypeError(
                f"magnitude and phase must be passed as configured, by outputs={self._problem.info.outputs!r}"
            )
        self._run([gx, gy], {"magnitude": magnitude, "phase": phase}, **options)


class GradientKernel(Kernel[sobel.Sobel]):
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
        return status_of(sobel.resolve, src, dst, second, info)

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
        return cls(sobel.resolve(src, dst, second, info), **options)

    @property
    def second(self) -> TensorInfo:
        """The phase, or gy."""
        return self._problem.outputs[1]

    def run(self, src: Any, dst: Any, second: Any, **options: Unpack[RunOptions]) -> None:
        """Write the magnitude and the phase, or gx and gy."""
        self._run([src], {"dst": dst, "second": second}, **options)
