"""Indices that our own pooling made and nothing has changed since, whose check a GPU need not wait for.

A write that goes around a tensor's version counter is not seen. A bad index is then ignored, not reported.
"""

import weakref
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from poolkit.integrations.torch import shortcuts
from poolkit.integrations.torch.tracing import is_eager

#: By the ``id`` of a live tensor: a reference that removes the entry, its version, and its plane's size.
_made: dict[int, tuple[Any, int, Sequence[int]]] = {}


def noted(x: Tensor, results: Any, rank: int) -> Any:
    """The values and indices from pooling ``x``."""
    if is_eager(x) and hasattr(Tensor, "_version") and not results[1].is_inference():
        shortcuts.forbid()
        indices, key, forget = results[1], id(results[1]), _made.pop
        _made[key] = weakref.ref(indices, lambda _: forget(key, None)), indices._version, x.shape[-rank:]
    return results


def vouches_for(indices: Tensor, size: Sequence[int]) -> bool:
    """Whether every index is known to lie in a plane of this size."""
    if not is_eager(indices):
        return False
    shortcuts.forbid()
    entry = _made.get(id(indices))
    return bool(entry and entry[1] == indices._version and entry[2] == tuple(size))
