"""Indices that our own pooling made and nothing has changed since, which unpooling need not wait to check.

A write that goes around a tensor's version counter is not seen. A bad index is then ignored, not reported.
"""

import weakref
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from poolkit.integrations.torch.tracing import is_eager

#: By the ``id`` of a live tensor: a reference that removes the entry, its version, and its plane's size.
_made: dict[int, tuple[Any, int, Sequence[int]]] = {}


def noted(x: Tensor, results: Any, rank: int) -> Any:
    """The values and indices from pooling ``x``."""
    if is_eager(x) and hasattr(Tensor, "_version") and not results[1].is_inference():
        indices, key, forget = results[1], id(results[1]), _made.pop
        _made[key] = weakref.ref(indices, lambda _: forget(key, None)), indices._version, x.shape[-rank:]
    return results


def vouches_for(indices: Tensor, size: Sequence[int]) -> bool:
    """Whether every index is known to lie in a plane of this size."""
    entry = is_eager(indices) and _made.get(id(indices))
    return bool(entry and entry[1] == indices._version and entry[2] == tuple(size))
