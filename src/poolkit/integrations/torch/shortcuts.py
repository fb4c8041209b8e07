"""Repeating a call that came to no more than one prepared kernel, without the Python that led there.

A small layer takes less time than describing its tensor. PyTorch's own guard recognises one at once, and the
thread's dispatch keys too. It is private, and where it is missing there are no shortcuts.
"""

import threading
from collections.abc import Callable
from functools import lru_cache, wraps
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from poolkit.api.prepare import Run
from poolkit.integrations.torch.tracing import dispatch_modes, is_eager, is_tracing, may_have_tangent

_Guards = getattr(getattr(getattr(torch._C, "_dynamo", None), "guards", None), "TensorGuards", None)
_last = threading.local()


def witness(run: Run, x: Tensor, result: Any) -> None:
    """Say that ``result`` is what ``run`` made of ``x`` alone."""
    _last.call = run, id(x), id(result)


def _is_plain(option: Any) -> bool:
    if isinstance(option, tuple):
        return all(map(_is_plain, option))
    return option is None or isinstance(option, int | float | str)


def _new_slot(*options: Any, **keywords: Any) -> list[Any]:
    """A cache keeps its keys alive and trusts them not to change, so it must never take a tensor."""
    if not _is_plain((*options, *keywords.values())):
        raise TypeError
    return []


def repeating(
    function: Callable[..., Any], may_repeat: Callable[[], bool] | None = None
) -> Callable[..., Any]:
    """For a function whose way depends only on its arguments, as long as ``may_repeat`` holds."""
    slot_for: Callable[..., list[Any]] = lru_cache(maxsize=1024, typed=True)(_new_slot)

    def learn(slot: list[Any], x: Tensor, *options: Any, **keywords: Any) -> Any:
        _last.call = None, 0, 0
        result = function(x, *options, **keywords)
        run, *tensors = _last.call
        if type(result) is Tensor and tensors == [id(x), id(result)] and _Guards and is_eager(x):
            slot[:] = [(_Guards(x, dynamic_dims_sizes=None, dynamic_dims_strides=None).check, run)]
        return result

    @wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        x = arguments[0] if arguments else None
        if is_dynamo_compiling() or type(x) is not Tensor or x.requires_grad or is_tracing():
            return function(*arguments, **keywords)
        try:
            slot = slot_for(x.shape, *arguments[1:], **keywords) if x.data_ptr() else None
        except (TypeError, RuntimeError):  # An option is no plain value, or the tensor is not dense.
            slot = None
        if slot is None or dispatch_modes() or may_have_tangent(x) or (may_repeat and not may_repeat()):
            return function(*arguments, **keywords)
        for fits, run in slot:
            if fits(x):
                return run((x,))
        return learn(slot, *arguments, **keywords)

    return call
