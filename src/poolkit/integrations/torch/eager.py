"""A differentiable request on tensors that hold data, around PyTorch's dispatcher.

With small batches a GPU waits for Python, so all that follows from a call's options is kept as a `Layer`.
All that follows from its sizes is left to `poolkit.api.prepare`.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from poolkit.api.call import call_as
from poolkit.api.requests.backward import Backward, Differentiable
from poolkit.core.executable import Check
from poolkit.integrations.torch import strides
from poolkit.integrations.torch.tracing import is_capturing, is_eager

_dense_strides = lru_cache(maxsize=1024)(strides.dense_strides)


class Layer:
    """Both passes of a request, at any size. Their results have PyTorch's strides."""

    def __init__(self, make: Callable[..., Differentiable], indexed: bool, *options: Any) -> None:
        self.options = options
        self.request = request = make(indexed, *options)
        self.reads = request.backward[1]
        """The names of the inputs and results that the backward pass reads."""

    def run(self, tensors: tuple[Tensor, ...], check: Check, channels_last: bool) -> Any:
        request = self.request
        check = None if check and is_capturing(tensors[0]) else check
        return in_order(call_as(type(request), request, tensors, None, None, check), channels_last)

    def gradient(self, tensors: Sequence[Tensor], shape: Sequence[int], channels_last: bool) -> Any:
        """Of a first input of this shape, from the gradient of the result and the tensors in `reads`."""
        if not tensors[0].numel():
            return strides.empty(tensors[0], shape, channels_last).zero_()
        dense = [strides.dense(t, channels_last) if t.ndim == len(shape) else t for t in tensors]
        fields = self.request, shape, channels_last
        return in_order(call_as(Backward, fields, tuple(dense), None, None, False), channels_last)


def in_order(results: Any, channels_last: bool) -> Any:
    first = results[0] if type(results) is tuple else results
    wanted = _dense_strides(first.shape, channels_last)
    if first.stride() == wanted:
        return results
    if first is results:
        return strides.restrided(first, wanted)
    return tuple([strides.restrided(r, wanted) if r.ndim == len(wanted) else r for r in results])


#: The options come one by one, so that the cache tells 2 from 2.0 and 1 from True.
_layer = lru_cache(maxsize=1024, typed=True)(Layer)


def layer(make: Callable[..., Differentiable], indexed: bool, options: Sequence[Any]) -> Layer:
    try:
        return _layer(make, indexed, *options)
    except TypeError:
        return _layer(make, indexed, *map(_hashable, options))


def _hashable(option: Any) -> Any:
    option = option.tolist() if isinstance(option, np.ndarray) else option
    return tuple(option) if isinstance(option, list) else option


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
