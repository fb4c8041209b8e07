"""Indices that our own pooling made and nothing has changed since, whose check a GPU need not wait for.

A write that goes around a tensor's version counter is not seen. A bad index is then ignored, not reported.
"""

import weakref
from collections.abc import Sequence
from functools import partial
from typing import Any

from torch import Tensor

from poolkit.integrations.torch import shortcuts
from poolkit.integrations.torch.tracing import is_eager

#: By the ``id`` of a live tensor: a reference that removes the entry, its version, and its plane's size.
_made: dict[int, tuple[Any, int, Sequence[int]]] = {}


def noted(x: Tensor, results: Any, rank: int) -> Any:
    """The values and indices from pooling ``x``."""
    if not (is_eager(x) and hasattr(Tensor, "_version")):
        return results
    return shortcuts.passed_through(partial(_note, x.shape[-rank:]), results)


def _note(size: Sequence[int], results: Any) -> Any:
    indices, key, forget = results[1], id(results[1]), _made.pop
    if not indices.is_inference():
        _made[key] = weakref.ref(indices, lambda _: forget(key, None)), indices._version, size
    return results


def vouches_for(indices: Tensor, size: Sequence[int]) -> bool:
    """Whether every index is known to lie in a plane of this size."""
    return is_eager(indices) and shortcuts.asked(partial(_is_noted, tuple(size)), indices)


def _is_noted(size: tuple[int, ...], indices: Tensor) -> bool:
    entry = _made.get(id(indices))
    return bool(entry and entry[1] == indices._version and entry[2] == size)
