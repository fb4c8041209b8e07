"""A differentiable request on tensors that hold data, around PyTorch's dispatcher.

With small batches a GPU waits for Python. So all that follows from a call's options and the descriptions of
its tensors is worked out once, and kept as a `Layer`.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor

from poolkit.api.call import runner
from poolkit.api.prepare import Run
from poolkit.api.requests.backward import RESULTS, Backward, Differentiable
from poolkit.core.arrays.torch_kind import KIND
from poolkit.core.executable import Check
from poolkit.integrations.torch import strides
from poolkit.integrations.torch.tracing import is_capturing, is_eager

describe = KIND.description


class Gradient:
    """The backward pass, from the gradient of the result and the saved tensors."""

    def __init__(self, request: Backward) -> None:
        self.request = request
        self._last: tuple[list[Any], Run | None] = [], None

    def __call__(self, tensors: tuple[Tensor, ...]) -> Any:
        keys, (known, run) = [*map(describe, tensors)], self._last
        if run and keys == known:
            return run(tensors)
        run, result = _with_strides(self._prepare(tensors), tensors, self.request.channels_last)
        self._last = keys, run
        return result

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
        return (lambda tensors: run(_copied(copied, tensors))) if any(copied) else run


def _copied(wanted: Sequence[Any], tensors: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return tuple([strides.restrided(t, w) if w else t for t, w in zip(tensors, wanted, strict=True)])


def _with_strides(run: Run, tensors: tuple[Tensor, ...], channels_last: bool) -> tuple[Run, Any]:
    """A run whose results have PyTorch's strides, and its results for these tensors."""
    results = run(tensors)
    first = results[0] if type(results) is tuple else results
    wanted = strides.dense_strides(first.shape, channels_last)
    if first.stride() == wanted:
        return run, results

    def restrided(results: Any) -> Any:
        if type(results) is tuple:
            return tuple([restrided(r) if r.ndim == len(wanted) else r for r in results])
        return strides.restrided(results, wanted)

    return lambda tensors: restrided(run(tensors)), restrided(results)


class Layer:
    """A request for tensors of one description. Its first run prepares it."""

    gradient: Gradient
    saved: Callable[[tuple[Tensor, ...]], Sequence[Tensor]] | None
    """From the inputs and then the results, what the backward pass reads, if anything."""
    no_gradients: tuple[None, ...]
    """For the inputs after the first."""

    def __init__(
        self, request: Differentiable, options: tuple[Any, ...], check: Check, order: bool | None
    ) -> None:
        self.options = options
        self.run: Run = partial(self._run_first, request, check, order)

    def _run_first(self, request: Differentiable, check: Check, order: bool | None, tensors: Any) -> Any:
        channels_last = strides.is_channels_last(tensors[0]) if order is None else order
        run, results = _with_strides(runner(request, tensors, check), tensors, channels_last)
        self.gradient = Gradient(Backward(request, tuple(tensors[0].shape), channels_last))
        places = [(*request.names, *RESULTS).index(name) for name in request.backward[1]]
        self.saved = _saving(places, len(tensors)) if places else None
        self.no_gradients, self.run = (None,) * (len(tensors) - 1), run
        return results


def _saving(places: list[int], result: int) -> Callable[[tuple[Tensor, ...]], Sequence[Tensor]]:
    """The first result is saved as a copy, since the next layer may change it in place."""
    if result in places:
        return lambda every: [every[i].clone() if i == result else every[i] for i in places]
    return itemgetter(*places) if len(places) > 1 else itemgetter(slice(places[0], places[0] + 1))


@lru_cache(maxsize=1024, typed=True)
def layer(
    context: tuple[Callable[..., Differentiable], bool, Check, bool | None, Any], *options: Any
) -> Layer:
    """The options come one by one, so that the cache tells 2 from 2.0 and 1 from True.

    The context is what makes the request, whether with indices, whether values are checked, whether the
    results have their channels last (None: as the first input), and the descriptions of the tensors.
    """
    request, indexed, check, channels_last, _ = context
    return Layer(request(indexed, *options), options, check, channels_last)


@lru_cache(maxsize=256)
def gradient(forward: Any, shape: tuple[int, ...], channels_last: bool) -> Gradient:
    return Gradient(Backward(forward, shape, channels_last))


@lru_cache(maxsize=64)
def _constant(values: Any, dtype: torch.dtype, device: torch.device) -> Tensor:
    """The copy to a GPU waits, so any stream may read the result."""
    with torch.inference_mode(False):
        return torch.tensor(values, dtype=dtype, device="cpu").to(device)


def constant(values: float | tuple[float, ...], dtype: torch.dtype, beside: Tensor) -> Tensor:
    """A tensor that nobody may change. Making it anew would cost a launch for each value."""
    if is_eager(beside) and not is_capturing(beside):
        return _constant(values, dtype, beside.device)
    if isinstance(values, tuple):
        return torch.stack([constant(value, dtype, beside) for value in values])
    return beside.new_full((), values, dtype=dtype)
