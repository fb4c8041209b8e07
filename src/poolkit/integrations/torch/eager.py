"""A differentiable request on tensors that hold data, around PyTorch's dispatcher.

With small batches a GPU waits for Python. So all that follows from a call's options and the descriptions of
its tensors is worked out once, and kept as a `Layer`.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import torch
from torch import Tensor

from poolkit.api.call import runner
from poolkit.api.prepare import Run
from poolkit.api.requests.backward import RESULTS, Backward, Differentiable
from poolkit.core.arrays.torch_kind import KIND
from poolkit.integrations.torch import strides

describe = KIND.key


class Gradient:
    """The backward pass, from the gradient of the result and the saved tensors."""

    def __init__(self, request: Backward) -> None:
        self.request = request
        self._last: tuple[list[Any], Run | None] = [], None

    def __call__(self, tensors: tuple[Tensor, ...]) -> Any:
        keys, (known, run) = [*map(describe, tensors)], self._last
        if run is None or keys != known:
            run = self._prepare(tensors)
            self._last = keys, run
        return run(tensors)

    def _prepare(self, tensors: tuple[Tensor, ...]) -> Run:
        shape, channels_last = self.request.shape, self.request.channels_last
        if not tensors[0].numel():
            return lambda tensors: strides.empty(tensors[0], shape, channels_last).zero_()
        # The kernels take each image dense, and in the order of the result.
        wanted = [
            strides.dense_strides(t.shape, channels_last) if t.ndim == len(shape) else t.stride()
            for t in tensors
        ]
        copied = [None if strides.is_dense(t, w) else w for t, w in zip(tensors, wanted, strict=True)]
        run = runner(self.request, _copied(copied, tensors), False)
        if any(copied):
            run = partial(_after_copying, run, copied)
        return _with_strides(run, shape, channels_last)


def _copied(wanted: Sequence[Any], tensors: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return tuple([strides.restrided(t, w) if w else t for t, w in zip(tensors, wanted, strict=True)])


def _after_copying(run: Run, wanted: Sequence[Any], tensors: tuple[Tensor, ...]) -> Any:
    return run(_copied(wanted, tensors))


def _with_strides(run: Run, shape: Sequence[int], channels_last: bool) -> Run:
    wanted = strides.dense_strides(shape, channels_last)

    def strided(tensors: tuple[Tensor, ...]) -> Any:
        results = run(tensors)
        if type(results) is not tuple:
            return results if results.stride() == wanted else strides.restrided(results, wanted)
        if results[0].stride() == wanted:
            return results
        return tuple([strides.restrided(result, wanted) for result in results])

    return strided


class Layer:
    """A request for tensors of one description. Its first run prepares it."""

    run: Run | None = None
    gradient: Gradient
    saved: list[int]
    """Which of the inputs, followed by the results, the backward pass reads."""

    def __init__(self, options: tuple[Any, ...]) -> None:
        self.options = options

    def prepare(
        self, request: Differentiable, tensors: tuple[Tensor, ...], check: bool, channels_last: bool
    ) -> Any:
        """Returns the results of the first run."""
        run = runner(request, tensors, check)
        results = run(tensors)
        shape = (results[0] if type(results) is tuple else results).shape
        self.gradient = Gradient(Backward(request, tuple(tensors[0].shape), channels_last))
        self.saved = [(*request.names, *RESULTS).index(name) for name in request.backward[1]]
        self.run = _with_strides(run, shape, channels_last)
        return _with_strides(lambda _: results, shape, channels_last)(tensors)


@lru_cache(maxsize=1024, typed=True)
def layer(context: Any, *options: Any) -> Layer:
    """The options come one by one, so that the cache tells 2 from 2.0 and 1 from True."""
    return Layer(options)


@lru_cache(maxsize=256)
def gradient(forward: Any, shape: tuple[int, ...], channels_last: bool) -> Gradient:
    return Gradient(Backward(forward, shape, channels_last))


def without_wrapper(function: type[torch.autograd.Function]) -> Callable[..., Any]:
    """``function.apply``, less the Python around it, which only function transforms need."""
    return super(torch.autograd.Function, function).apply  # type: ignore[misc, no-any-return]
