"""The request for a backward pass."""

from typing import NamedTuple, Protocol

from poolkit.api.prepare import Given, Request
from poolkit.core.arrays import Description
from poolkit.core.tensor import TensorInfo, layout_in_rank
from poolkit.ops import backward


class Differentiable(Request, Protocol):
    @property
    def backward(self) -> tuple[type[backward.Backward], tuple[str, ...]]:
        """The problem of the backward pass, and the names of the inputs and results that it reads."""


#: The names of a forward pass's results. The second is whatever it leaves for the backward pass.
RESULTS = ("y", "indices")


class Backward(NamedTuple):
    forward: Differentiable
    shape: tuple[int, ...]
    """Of the forward pass's first input, which has a batch and channels."""
    channels_last: bool

    @property
    def names(self) -> tuple[str, ...]:
        return "grad", *self.forward.backward[1]

    def resolve(self, given: Given) -> backward.Backward:
        grad, layout = given.inputs[0], layout_in_rank("x", self.shape, None, len(self.shape) - 2)
        inputs = tuple(
            given.input(i, layout if len(d.shape) == len(layout) else None)
            for i, d in enumerate(given.inputs)
        )
        model = TensorInfo(self.shape, grad.dtype, layout)
        x = backward.dense(model, grad.dtype, self.channels_last)
        saved = dict(zip(self.names, given.inputs, strict=True))
        others = [saved[name] for name in self.forward.names[1:] if name in saved]
        forward = self.forward.resolve(Given([Description(x.shape, x.dtype, x.strides, grad.place), *others]))
        models = dict(zip(RESULTS, forward.outputs, strict=False)) | dict(
            zip(self.forward.names, forward.inputs, strict=False)
        )
        problem = self.forward.backward[0](inputs, (x,), forward)
        return problem.checked([forward.dst, *(models[name] for name in self.names[1:])], self.channels_last)
