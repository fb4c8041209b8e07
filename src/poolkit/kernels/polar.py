"""The magnitude and phase kernel."""

from typing import Any, Self, Unpack

from poolkit.core.errors import BadTypeError, Status
from poolkit.core.tensor import TensorInfo
from poolkit.kernels.base import Kernel, status_of
from poolkit.kernels.options import ConfigureOptions, RunOptions
from poolkit.ops import polar
from poolkit.ops.polar import MagnitudePhaseInfo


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
