"""A shorter way into the kernels for a layer that sees tensors of one kind again and again.

With small batches a GPU waits for Python. PyTorch's own guard compares a tensor with an earlier one in a
fraction of the time that describing it takes.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from torch import Tensor
from torch._C._dynamo.guards import TensorGuards

from poolkit.functional.dispatch import Like, Run


class _Layer:
    last: tuple[Callable[[Tensor], bool], Run] | None = None


@lru_cache(maxsize=1024, typed=True)
def _layer(*_: Any) -> _Layer:
    return _Layer()


def apply(function: Callable[..., Any], x: Tensor, *options: Any) -> Any:
    """``function(x, *options)``, for a function that hands ``x`` to one of poolkit's own and does no more."""
    try:
        layer = _layer(function, x.shape, *options)
        has_memory = x.data_ptr()
    except (TypeError, RuntimeError):  # An option cannot be hashed, or the tensor is not dense.
        has_memory = False
    if not has_memory:
        return function(x, *options)
    last = layer.last
    if last is None or not last[0](x):
        run = function(Like(x), *options)
        guards = TensorGuards(x, dynamic_dims_sizes=None, dynamic_dims_strides=None)  # type: ignore[misc, arg-type]
        last = layer.last = guards.check, run
    return last[1]((x,))
