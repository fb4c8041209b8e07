"""Repeating a call that came to no more than one prepared layer, without the Python that led there.

A small layer takes less time than describing its tensors. PyTorch's own guard recognises them at once, and
the thread's dispatch keys too, which show tracing, autocast and transforms. It is private, and where it is
missing there are no shortcuts.
"""

from collections.abc import Callable
from contextvars import ContextVar
from functools import lru_cache, reduce, wraps
from typing import Any, NamedTuple, ParamSpec, TypeAlias

import torch
from torch import Tensor, is_grad_enabled
from torch.compiler import is_dynamo_compiling

from poolkit.api.prepare import Run
from poolkit.integrations.torch.tracing import dispatch_modes, is_capturing, is_eager, may_have_tangent

#: Tells whether tensors are like those that a shortcut was learnt on.
Guard: TypeAlias = Callable[..., bool]
Shortcuts: TypeAlias = list[tuple[Guard, Run]]
P = ParamSpec("P")

#: For the same options. A model has a few sizes of tensor, and each guard that fails takes a little time.
_MOST_SHORTCUTS = 16
_Guards = getattr(getattr(getattr(torch._C, "_dynamo", None), "guards", None), "TensorGuards", None)


class _Seen(NamedTuple):
    """What a call does while it is being learnt."""

    runs: list[tuple[Run, tuple[Any, ...]]]
    """Each holds its result and tensors, whose ``id`` another could take."""
    conditions: list[Guard]


_seen: ContextVar[_Seen | None] = ContextVar("seen", default=None)


def learn(shortcuts: Shortcuts, run: Run, tensors: tuple[Tensor, ...], *conditions: Guard) -> None:
    if _Guards and all(map(is_eager, tensors)) and all(map(Tensor.data_ptr, tensors)):
        guard = _Guards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None).check
        shortcuts[:] = (reduce(_both, conditions, guard), run), *shortcuts[: _MOST_SHORTCUTS - 1]


def _both(first: Guard, second: Guard) -> Guard:
    return lambda *tensors: first(*tensors) and second(*tensors)


def find(shortcuts: Shortcuts, tensors: tuple[Tensor, ...]) -> Run | None:
    """A guard sees no storage that has been freed, no forward-mode tangent, and not every dispatch mode."""
    for fits, run in shortcuts:
        if fits(*tensors):
            for tensor in tensors:
                if not tensor.data_ptr():
                    return None
            return None if dispatch_modes() or may_have_tangent(tensors[0]) else run
    return None


def witness(run: Run, tensors: tuple[Tensor, ...], result: Any) -> None:
    """Say that ``result`` is what ``run`` made of the tensors."""
    if seen := _seen.get():
        seen.runs.append((run, (result, *tensors)))


def passed_through(sequel: Callable[[Any], Any], result: Any) -> Any:
    """Hand the last run's result to a function that returns it, now and whenever the call is repeated."""
    if (seen := _seen.get()) and seen.runs:
        run, witnessed = seen.runs.pop()
        seen.runs.append((lambda tensors: sequel(run(tensors)), witnessed))
    return sequel(result)


def asked(question: Callable[[Tensor], bool], last: Tensor) -> bool:
    """Ask more of a call's last tensor than its description. It is repeated only for the same answer."""
    answer = question(last)
    if seen := _seen.get():
        seen.conditions.append(lambda *tensors: question(tensors[-1]) == answer)
    return answer


def _is_plain(option: Any) -> bool:
    if isinstance(option, tuple):
        return all(map(_is_plain, option))
    return option is None or isinstance(option, int | float | str)


def _new_shortcuts(*options: Any, **keywords: Any) -> Shortcuts:
    """A cache keeps its keys alive and trusts them not to change, so it must never take a tensor."""
    if not _is_plain((*options, *keywords.values())):
        raise TypeError
    return []


def repeating(
    function: Callable[P, Any], count: int = 1, circumstances: Callable[[], bool | None] = bool
) -> Callable[P, Any]:
    """For a function of ``count`` tensors, whose way depends only on its arguments and the ``circumstances``.

    If those are None, nothing is repeated. The values of a second tensor are checked, unless a CUDA graph
    is being captured.
    """
    shortcuts_for: Callable[..., Shortcuts] = lru_cache(maxsize=1024, typed=True)(_new_shortcuts)

    def watched(shortcuts: Shortcuts, *arguments: Any, **keywords: Any) -> Any:
        token, tensors = _seen.set(seen := _Seen([], [])), arguments[:count]
        try:
            result = function(*arguments, **keywords)
        finally:
            _seen.reset(token)
        is_one_run = [[*map(id, witnessed)] for _, witnessed in seen.runs] == [
            [id(result), *map(id, tensors)]
        ]
        if is_one_run and not (count > 1 and is_capturing(tensors[0])):
            learn(shortcuts, seen.runs[0][0], tensors, *seen.conditions)
        return result

    @wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        if is_dynamo_compiling() or len(arguments) < count or (state := circumstances()) is None:
            return function(*arguments, **keywords)
        try:
            shortcuts = shortcuts_for(is_grad_enabled(), state, *arguments[count:], **keywords)
        except TypeError:
            shortcuts = None
        if shortcuts is None:  # Here, so that the function's own errors have no other as their context.
            return function(*arguments, **keywords)
        run = find(shortcuts, tensors := arguments[:count])
        if run and not (count > 1 and is_capturing(tensors[0])):
            return run(tensors)
        return watched(shortcuts, *arguments, **keywords)

    return call


def repeating_pair(function: Callable[P, Any]) -> Callable[P, Any]:
    return repeating(function, 2)
