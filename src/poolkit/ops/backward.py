"""The gradients of the operators with respect to their first input, under PyTorch's convention.

These serve `poolkit.torch` alone. Their image tensors are NCHW and dense, all in one memory order, and they
run on their whole window. The first input is the gradient of the forward operator's output.
"""

from dataclasses import dataclass

from poolkit.core import dtypes
from poolkit.core.errors import BadValueError
from poolkit.core.tensor import TensorInfo, dense_strides, is_channels_last, sizes_of
from poolkit.ops.pool2d import Pool2d
from poolkit.ops.problem import Problem
from poolkit.ops.roi import RoiProblem
from poolkit.ops.unpool2d import Unpool2d


@dataclass(frozen=True)
class Backward(Problem):
    forward: Problem

    images = 3

    @property
    def settings(self) -> str:
        return f"{self.forward.operator}_{self.forward.settings}"

    @property
    def channels_last(self) -> bool:
        return is_channels_last(self.dst) if sizes_of(self.dst)[2:] != (1, 1) else is_channels_last(self.src)

    @property
    def pixel(self) -> int:
        """The elements from one pixel to the next."""
        return sizes_of(self.dst).c if self.channels_last else 1


@dataclass(frozen=True)
class Pool2dBackward(Backward):
    """A max also takes its indices, and an L2 norm its output and its input. Only a max may be dilated."""

    forward: Pool2d

    operator = "pool2d_backward"


@dataclass(frozen=True)
class Unpool2dBackward(Backward):
    """It also takes the indices. Of repeated ones only the last, whose value was kept, has a gradient."""

    forward: Unpool2d

    operator = "unpool2d_backward"


@dataclass(frozen=True)
class RoiBackward(Backward):
    """It also takes the boxes and, for max pooling, the indices."""

    forward: RoiProblem

    operator = "roi_backward"
    images = 1


def dense(shape: tuple[int, ...], dtype: dtypes.DType, channels_last: bool) -> TensorInfo:
    order = (0, 2, 3, 1) if channels_last else (0, 1, 2, 3)
    return TensorInfo(shape, dtype, "NCHW", None, dense_strides(shape, dtype.itemsize, order))


def checked(problem: Backward, models: list[TensorInfo], channels_last: bool) -> Backward:
    """Hold each input to the shape and type of its model."""
    dtypes.require("grad", problem.src.dtype, dtypes.FLOATS)
    for given, model in zip(problem.inputs, models, strict=True):
        if len(model.shape) == 4:
            model = dense(model.shape, model.dtype, channels_last)
        if (given.shape, given.dtype, given.strides) != (model.shape, model.dtype, model.strides):
            raise BadValueError(f"a backward pass was given {given}; it needs {model}")
    return problem
