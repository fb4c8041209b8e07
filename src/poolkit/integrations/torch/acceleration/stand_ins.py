"""What an accelerated model calls in place of each of PyTorch's and torchvision's functions."""

import sys
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import cache, partial
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from poolkit.core.errors import PoolkitError
from poolkit.core.tensor import SPATIAL
from poolkit.integrations.torch import functions, roi
from poolkit.integrations.torch.acceleration import policy
from poolkit.integrations.torch.differentiable import as_list
from poolkit.integrations.torch.shortcuts import repeating, witness
from poolkit.integrations.torch.tracing import needs_gradient

#: While `report` runs a model, what takes each (stand-in, arguments, keywords) instead.
OBSERVER: ContextVar[Callable[..., Any] | None] = ContextVar("observer", default=None)

_FAMILIES: dict[str, tuple[str, Callable[..., policy.Windows]]] = {
    "max_pool": ("max", policy.sliding),
    "avg_pool": ("avg", policy.sliding),
    "lp_pool": ("lp", policy.powered),
    "adaptive_max_pool": ("max", policy.adaptive),
    "adaptive_avg_pool": ("avg", policy.adaptive),
    "max_unpool": ("unpool", policy.unpooling),
}
_BOX_FUNCTIONS = "roi_pool", "roi_align", "ps_roi_pool", "ps_roi_align"


class StandIn:
    """Runs a call on our kernels and gives what PyTorch would have, or else hands it back."""

    def __init__(self, home: ModuleType, name: str, ours: Callable[..., Any], tensors: int = 1) -> None:
        self.home, self.name, self._ours = home, name, ours
        self.original = getattr(home, name, None)
        self._repeating = repeating(self._call, tensors, self._circumstances)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return (self._call if is_dynamo_compiling() else self._repeating)(*arguments, **keywords)

    def _circumstances(self) -> bool | None:
        """The guard of a shortcut sees autocast, among the thread's dispatch keys."""
        is_disturbed = OBSERVER.get() or getattr(self.home, self.name) is not self.original
        return None if is_disturbed else torch.are_deterministic_algorithms_enabled()

    def _call(self, *arguments: Any, **keywords: Any) -> Any:
        if not is_dynamo_compiling() and (observer := OBSERVER.get()):
            return observer(self, arguments, keywords)
        reason, result = self.attempt(arguments, keywords)
        if not reason:
            return result
        result = self.theirs(*arguments, **keywords)
        if reason == policy.TOO_SMALL and not is_dynamo_compiling():
            witness(partial(_with_options, self.original, arguments[1:], keywords), arguments[:1], result)
        return result

    def theirs(self, *arguments: Any, **keywords: Any) -> Any:
        return getattr(self.home, self.name)(*arguments, **keywords)

    def attempt(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[str, Any]:
        """Why the call is handed back, or else its result."""
        if getattr(self.home, self.name) is not self.original:  # As tracers and profilers do for a while.
            return "something has replaced the function", None
        if not arguments and "input" in keywords:
            arguments, keywords = (keywords["input"],), {k: v for k, v in keywords.items() if k != "input"}
        if not arguments or (is_dynamo_compiling() and not _are_plain([*arguments, *keywords.values()])):
            return "an argument is of an unusual type", None
        try:
            return self._attempt(arguments, keywords)
        except (PoolkitError, TypeError) as error:  # PyTorch takes more, and has its own words for the rest.
            return str(error), None

    def _attempt(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[str, Any]:
        """For boxes, which torchvision does not check and whose results it always makes contiguous."""
        maps = arguments[0]
        if reason := policy.against_input(maps[0] if isinstance(maps, list) and maps else maps):
            return reason, None
        return "", self._ours(*arguments, **keywords).contiguous()


def _with_options(function: Any, options: tuple[Any, ...], keywords: dict[str, Any], tensors: Any) -> Any:
    return function(*tensors, *options, **keywords)


class _Windowed(StandIn):
    def __init__(self, home: ModuleType, family: str, rank: int) -> None:
        name = f"{family}{rank}d"
        super().__init__(home, name, getattr(functions, name).__wrapped__)
        self._rank, (self._op, self._windows) = rank, _FAMILIES[family]

    def _attempt(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[str, Any]:
        x = arguments[0]
        reason = policy.against_input(x)
        if not reason and policy.may_object(x, self._op):
            reason = policy.against_windows(x, self._windows(self._op, self._rank, *arguments, **keywords))
        if reason:
            return reason, None
        if x.dtype.itemsize == 2 and torch.is_autocast_enabled(x.device.type):
            arguments = x.to(self._habits(x, False, True)[0]), *arguments[1:]
        if self._op == "unpool":  # On CUDA, PyTorch does not wait to report a bad index either.
            keywords = {**keywords, "check": x.is_cpu}
        results = self._ours(*arguments, **keywords)
        indexed = isinstance(results, tuple)
        if (results[0] if indexed else results).is_contiguous() or self._habits(x, indexed, False)[1]:
            return "", results
        return "", (results[0].contiguous(), results[1].contiguous()) if indexed else results.contiguous()

    def _habits(self, x: Tensor, indexed: bool, autocast: bool) -> tuple[torch.dtype, bool]:
        probe = _probe if is_dynamo_compiling() else _cached_probe
        return probe(self, x.device, x.dtype, indexed or needs_gradient(x), autocast)


def _probe(
    stand_in: _Windowed, device: torch.device, dtype: torch.dtype, indexed: bool, autocast: bool
) -> tuple[torch.dtype, bool]:
    """The type of PyTorch's result, and whether it keeps the channels last.

    Both differ by operator, device and release, so PyTorch is asked on a tiny tensor. Autocast is the
    caller's, and is named for the cache's sake. A compiler drops the unused call.
    """
    op, function = stand_in._op, getattr(torch.nn.functional, stand_in.name)
    if op == "unpool" and torch.are_deterministic_algorithms_enabled():
        return dtype, True  # PyTorch would refuse.
    shape = [2] * (stand_in._rank + 2)
    x = torch.zeros(shape, dtype=dtype if autocast else torch.float32, device=device).movedim(-1, 1)
    size = 2 if stand_in.name.startswith("adaptive") else 1
    if op == "max" and indexed:
        y = function(x, size, return_indices=True)[0]
    else:
        extra: dict[str, list[Any]] = {"unpool": [x.long()], "lp": [2]}
        y = function(x, *extra.get(op, []), size)
    return y.dtype, not y.is_contiguous()


_cached_probe = cache(_probe)


def _are_plain(values: list[Any]) -> bool:
    """While compiling, a refusal would come too late to hand the call back."""
    return all(_is_plain(item) for value in values for item in as_list(value))


def _is_plain(value: Any) -> bool:
    if isinstance(value, Tensor):
        return value.ndim > 0
    return not hasattr(value, "dtype")  # As NumPy's numbers have.


_TORCH = [
    _Windowed(home, family, rank)
    for home, families in ((torch, ["max_pool"]), (torch.nn.functional, [*_FAMILIES]))
    for family in families
    for rank in SPATIAL
]


def _torchvision() -> Iterator[StandIn]:
    from poolkit.integrations.torch import pyramid

    for name in _BOX_FUNCTIONS:
        ours = partial(getattr(roi, name).__wrapped__, check=False)
        yield StandIn(sys.modules[f"torchvision.ops.{name}"], name, ours, 2)
    # Without this private function, a pyramid's calls of `roi_align` are reached one by one.
    yield StandIn(sys.modules["torchvision.ops.poolers"], "_multiscale_roi_align", pyramid.align_levels)


@cache
def _table(has_torchvision: bool) -> dict[int, StandIn]:
    every = [*_TORCH, *(_torchvision() if has_torchvision else ())]
    return {id(stand_in.original): stand_in for stand_in in every if stand_in.original}


def stand_in_for(function: Any) -> StandIn | None:
    return _table("torchvision.ops" in sys.modules).get(id(function))
