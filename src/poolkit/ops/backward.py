"""What the backward passes share. Each finds the gradient of a first input, under PyTorch's convention.

They serve `poolkit.torch` alone. Their image tensors have the channels second in their shapes, and are dense
in one memory order. They run on their whole output. The first input is the gradient of the forward result.
"""

from dataclasses import dataclass
from typing import Any, Self

from poolkit.core import dtypes
from poolkit.core.errors import BadValueError
from poolkit.core.tensor import TensorInfo, dense_image, is_channels_last, is_one_pixel, sizes_of
from poolkit.ops.problem import Problem


@dataclass(frozen=True)
class Backward(Problem):
    forward: Problem

    images = 3

    @property
    def settings(self) -> str:
        return f"{self.forward.operator}_{self.forward.settings}"

    @property
    def channels_last(self) -> bool:
        return is_channels_last(self.src if is_one_pixel(self.dst) else self.dst)

    @property
    def pixel(self) -> int:
        """The elements from one pixel to the next."""
        return sizes_of(self.dst).c if self.channels_last else 1

    def checked(self, models: list[TensorInfo], channels_last: bool) -> Self:
        """Hold each input to the shape and type of its model."""
        dtypes.require("grad", self.src.dtype, dtypes.FLOATS)
        for given, model in zip(self.inputs, models, strict=True):
            if model.layout == self.dst.layout:
                model = dense(model, model.dtype, channels_last)
            if (given.shape, given.dtype, given.strides) != (model.shape, model.dtype, model.strides):
                raise BadValueError(f"a backward pass was given {given}; it needs {model}")
        return self


def dense(model: TensorInfo, dtype: Any, channels_last: bool) -> TensorInfo:
    return dense_image(sizes_of(model), dtype, model.layout or "", channels_last)
