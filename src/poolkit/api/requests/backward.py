"""The request for a backward pass."""

from typing import NamedTuple, Protocol

from poolkit.api.prepare import Given, Request
from poolkit.core.arrays import Description
from poolkit.core.tensor import TensorInfo, require_image
from poolkit.ops import backward


class Differentiable(Request, Protocol):
    @property
    def backward(self) -> tuple[type[backward.Backward], tuple[str, ...]]:
        """The problem of the backward pass, and the names of the inputs and results that it reads."""


#: The names of a forward pass's results.
RESULTS = ("y", "indices")


class Backward(NamedTuple):
    forward: Differentiable
    shape: tuple[int, ...]
    """Of the forward pass's first input."""
    channels_last: bool

    @property
    def names(self) -> tuple[str, ...]:
        return "grad", *self.forward.backward[1]

    def resolve(self, given: Given) -> backward.Backward:
        inputs, grad = tuple(map(given.input, range(len(given.inputs)))), given.inputs[0]
        require_image("x", model := TensorInfo(self.shape, grad.dtype))
        x, saved = (
            backward.dense(model, grad.dtype, self.channels_last),
            dict(zip(self.names, given.inputs, strict=True)),
        )
        others = [saved[name] for name in self.forward.names[1:]]
        forward = self.forward.resolve(Given([Description(x.shape, x.dtype, x.strides, grad.place), *others]))
        models = dict(zip((*self.forward.names, *RESULTS), forward.inputs + forward.outputs, strict=False))
        problem = self.forward.backward[0](inputs, (x,), forward)
        return problem.checked([forward.dst, *(models[name] for name in self.names[1:])], self.channels_last)
