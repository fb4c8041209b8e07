"""The request for a backward pass."""

from typing import NamedTuple, Protocol

from poolkit.api.prepare import Given, Request
from poolkit.core.arrays import Description
from poolkit.core.tensor import TensorInfo, layout_in_rank
from poolkit.ops import backward
from poolkit.ops.problem import Problem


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
        models = _by_name(self.forward, forward)
        problem = self.forward.backward[0](inputs, (x,), forward)
        return problem.checked([forward.dst, *(models[name] for name in self.names[1:])], self.channels_last)


def foreseen(request: Differentiable, given: Given, channels_last: bool) -> list[backward.Backward]:
    """The backward pass that is to follow a forward one."""
    forward, (shape, _, _, place) = request.resolve(given), given.inputs[0]
    named = _by_name(request, forward)
    tensors = [forward.dst, *(named[name] for name in request.backward[1])]
    tensors = [
        backward.dense(t, t.dtype, channels_last) if len(t.shape) == len(shape) else t for t in tensors
    ]
    described = [Description(tensor.shape, tensor.dtype, tensor.strides, place) for tensor in tensors]
    return [Backward(request, shape, channels_last).resolve(Given(described))]


def _by_name(request: Differentiable, forward: Problem) -> dict[str, TensorInfo]:
    results = zip(RESULTS, forward.outputs, strict=False)
    return dict(results) | dict(zip(request.names, forward.inputs, strict=False))
