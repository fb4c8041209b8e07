"""What an accelerated model calls in place of each of PyTorch's and torchvision's functions."""

import sys
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling

from poolkit.core.arrays.torch_private import dispatch_modes
from poolkit.core.errors import BadContentError, PoolkitError
from poolkit.core.tensor import SPATIAL
from poolkit.integrations.torch import functions, modules, roi
from poolkit.integrations.torch.acceleration import policy
from poolkit.integrations.torch.differentiable import as_list
from poolkit.integrations.torch.tracing import needs_gradient

#: The names that PyTorch and torchvision give to a first argument.
_INPUTS = "input", "x"
_FAMILIES: dict[str, tuple[str, Callable[..., policy.Windows]]] = {
    "max_pool": ("max", policy.sliding),
    "avg_pool": ("avg", policy.sliding),
    "lp_pool": ("lp", policy.after_one),
    "adaptive_max_pool": ("max", policy.adaptive),
    "adaptive_avg_pool": ("avg", policy.adaptive),
    "max_unpool": ("unpool", policy.after_one),
}


class StandIn:
    """Runs a call on our kernels and gives what PyTorch would have, or else hands it back."""

    def __init__(self, name: str, theirs: Callable[..., Any], ours: Callable[..., Any]) -> None:
        self.name = name
        self.theirs = theirs
        self._ours = ours

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        reason, result = self.attempt(arguments, keywords)
        return self.theirs(*arguments, **keywords) if reason else result

    def attempt(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[str, Any]:
        """Why the call is handed back, or else its result."""
        if not arguments:
            arguments = tuple([value for key, value in keywords.items() if key in _INPUTS])
            keywords = {key: value for key, value in keywords.items() if key not in _INPUTS}
        if not arguments or (is_dynamo_compiling() and not _are_plain([*arguments, *keywords.values()])):
            return "an argument is of an unusual type", None
        try:
            return self._attempt(arguments, keywords)
        except BadContentError:
            raise
        except (PoolkitError, TypeError) as error:  # PyTorch takes more, and has its own words for the rest.
            return str(error), None

    def _attempt(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[str, Any]:
        """For boxes, on one map or on those of a pyramid."""
        maps = arguments[0]
        for x in maps.values() if isinstance(maps, dict) else [maps]:
            if reason := policy.against_input(x):
                return reason, None
        return "", self._ours(*arguments, **keywords)


class _Windowed(StandIn):
    def __init__(self, theirs: Callable[..., Any], family: str, rank: int, indexed: bool = False) -> None:
        name = f"{family}{rank}d"
        ours = getattr(functions, name)
        super().__init__(name, theirs, partial(_with_indices, ours) if indexed else ours)
        self._rank = rank
        self._op, self._windows = _FAMILIES[family]

    def _attempt(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[str, Any]:
        x = arguments[0]
        reason = policy.against_input(x)
        if not reason and policy.may_object(x, self._op):
            reason = policy.against_windows(x, self._windows(self._op, self._rank, *arguments, **keywords))
        return reason, None if reason else self.as_pytorchs(self._ours, *arguments, **keywords)

    def as_pytorchs(self, function: Callable[..., Any], x: Tensor, /, *options: Any, **keywords: Any) -> Any:
        """What the function gives, in the type and the memory order of PyTorch's result."""
        if x.dtype.itemsize == 2 and torch.is_autocast_enabled(x.device.type):
            x = x.to(self._habits(x, False, True)[0])
        results = function(x, *options, **keywords)
        indexed = isinstance(results, tuple)
        if (results[0] if indexed else results).is_contiguous() or self._habits(x, indexed, False)[1]:
            return results
        return (results[0].contiguous(), results[1].contiguous()) if indexed else results.contiguous()

    def _habits(self, x: Tensor, indexed: bool, autocast: bool) -> tuple[torch.dtype, bool]:
        # A dispatch mode must see the same operators each time.
        probe = _probe if is_dynamo_compiling() or dispatch_modes() else _cached_probe
        return probe(self, x.device, x.dtype, indexed or needs_gradient(x), autocast)


def _with_indices(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """PyTorch's functions of this name ignore ``return_indices``."""
    return function(*arguments, **{**keywords, "return_indices": True})


def _probe(
    stand_in: _Windowed, device: torch.device, dtype: torch.dtype, indexed: bool, autocast: bool
) -> tuple[torch.dtype, bool]:
    """The type of PyTorch's result, and whether it keeps the channels last.

    Both differ by operator, device and release, so PyTorch is asked on a tiny tensor. Autocast is the
    caller's, and is named for the cache's sake. A compiler drops the unused call.
    """
    op = stand_in._op
    function = ORIGINALS[stand_in.name]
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


def _boxes(name: str, x: Tensor, rois: Tensor, scale: float, height: int, width: int, *more: Any) -> Any:
    """As torchvision's operator. Where that has a second result, torchvision's function drops it."""
    y = getattr(roi, name)(x, rois, (height, width), scale, *more).contiguous()
    return y if name == "roi_align" else (y, None)


def _align(module: Any, input: Tensor, rois: Any) -> Any:
    return roi.RoIAlign.forward(module, input, rois).contiguous()


def _windowed() -> list[_Windowed]:
    found = []
    for rank in SPATIAL:
        found += [_Windowed(ORIGINALS[f"{family}{rank}d"], family, rank) for family in _FAMILIES]
        found.append(_Windowed(getattr(torch, f"max_pool{rank}d"), "max_pool", rank))
        for family in ("max_pool", "adaptive_max_pool"):
            found.append(_Windowed(ORIGINALS[f"{family}{rank}d_with_indices"], family, rank, indexed=True))
    return found


def _stock() -> Iterator[tuple[Any, tuple[str, list[str]]]]:
    """Each of our modules passes the attributes that PyTorch's does. A patched ``forward`` is left out."""
    for name, theirs in vars(nn.modules.pooling).items():
        ours: Any = getattr(modules, name, None)
        if hasattr(ours, "_options") and getattr(theirs.forward, "__globals__", None) is vars(
            nn.modules.pooling
        ):
            passed = [option for option in ours._options if option in theirs.__constants__]
            yield theirs.forward, (ours._function.__name__, passed)


#: The functions of ``nn.functional``, before anything patches them.
ORIGINALS = dict(vars(nn.functional))
#: By the function or operator that a mode is given.
STAND_INS: dict[Any, StandIn] = {stand_in.theirs: stand_in for stand_in in _windowed()}
#: By the ``forward`` of torchvision's modules whose work no mode could take: a pyramid, whose levels run in
#: one launch, and ROI align, which makes no call of its operator when gradients must repeat.
_FORWARDS: dict[Any, tuple[str, Callable[..., Any]]] = {}
#: By the ``forward`` of PyTorch's pooling modules: the function that it calls, and the attributes it passes.
STOCK = dict(_stock())
#: The functions that torchvision has around its operators.
BOX_FUNCTIONS: list[Any] = []


def attempt(forward: Any, module: nn.Module, arguments: tuple[Any, ...]) -> tuple[str, Any] | None:
    """`StandIn.attempt` on the call that a `STOCK` method would make, or None if its function is patched."""
    name, options = STOCK[forward]
    stand_in = STAND_INS.get(getattr(forward.__globals__["F"], name))
    if stand_in is None or len(arguments) != 1:
        return None
    return stand_in.attempt((*arguments, *[getattr(module, option) for option in options]), {})


def include_torchvision() -> None:
    """Once a program has imported it. Until then no model can use it, and it is slow to import."""
    ops = sys.modules.get("torchvision.ops")
    if ops is None or BOX_FUNCTIONS:
        return
    from poolkit.integrations.torch import pyramid

    for name in ("roi_pool", "roi_align", "ps_roi_pool", "ps_roi_align"):
        operator = getattr(torch.ops.torchvision, name)
        STAND_INS[operator] = StandIn(name, operator, partial(_boxes, name))
        BOX_FUNCTIONS.append(getattr(ops, name))
    _FORWARDS[ops.RoIAlign.forward] = "roi_align", _align
    _FORWARDS[ops.MultiScaleRoIAlign.forward] = "multiscale_roi_align", pyramid.MultiScaleRoIAlign.forward


def for_module(module: nn.Module) -> StandIn | None:
    theirs = type(module).forward
    if theirs not in _FORWARDS:
        return None
    name, ours = _FORWARDS[theirs]
    return StandIn(name, partial(theirs, module), partial(ours, module))
