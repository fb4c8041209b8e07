"""Who runs a model's pooling, and why."""

import math
import re
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple, overload

import torch
from torch import Tensor, nn

from poolkit.core import checks
from poolkit.integrations.torch.acceleration import finding, interception, marks, stand_ins
from poolkit.integrations.torch.acceleration.stand_ins import STAND_INS, StandIn
from poolkit.integrations.torch.fusion.deferring import PLAN

_POOLS = re.compile("[Pp]ool|RoIAlign|roi_align")
_NOT_CALLED = "accelerate has not been called"
_NO_CALL = "it makes no call that poolkit has and can reach"
_MISSING = "poolkit has no such function"
_UNSEEN = "the module's methods do not name this function"
_ROUNDS = 5


class Entry(NamedTuple):
    """One module that pools."""

    name: str
    kind: str
    swapped: bool
    reason: str
    """Why it is left as it is."""

    def __str__(self) -> str:
        outcome = "swapped" if self.swapped else f"left; {self.reason}"
        return f"{self.name or 'model'} ({self.kind}): {outcome}"


class Chain(Entry):
    """One chain of a fused model. The name is that of the module that pools."""

    def __str__(self) -> str:
        return f"{self.name or 'model'} ({self.kind}): {'fused' if self.swapped else f'left; {self.reason}'}"


class Call(NamedTuple):
    """One pooling call. Its times are in seconds, with the backward pass if its input needs a gradient."""

    name: str
    """Of the module that made it."""
    kind: str
    """The function."""
    swapped: bool
    """Whether poolkit ran it."""
    reason: str
    """Why PyTorch did."""
    before: float
    """PyTorch's time; NaN if it refuses the call."""
    after: float

    def __str__(self) -> str:
        who = "poolkit" if self.swapped else f"PyTorch; {self.reason}"
        times = f"{self.before * 1e6:,.0f} -> {self.after * 1e6:,.0f} us"
        return f"{self.name or 'model'} ({self.kind}): {times}, {who}"


@overload
def report(model: nn.Module) -> list[Entry]: ...
@overload
def report(model: nn.Module, first: Any, /, *example_inputs: Any) -> list[Call]: ...
def report(model: nn.Module, *example_inputs: Any) -> Any:
    """Each module that pools, and whether it is accelerated; or for example inputs, each call and its times.

    The model runs once, in its present mode. Its buffers and the random state are put back afterwards.
    """
    modules = dict(checks.instance("model", model, nn.Module).named_modules())
    stand_ins.include_torchvision()
    if not example_inputs:
        entries = [entry for name, module in modules.items() if (entry := _entry(name, module))]
        return entries + [
            Chain(f"{name}.{inner}".strip("."), kind, not reason, reason)
            for name, module in modules.items()
            for inner, kind, reason in vars(module).get(PLAN, {}).get("report", ())
        ]
    watch = _Watch(modules)
    with _unchanged(model), watch.installed():
        model(*example_inputs)
    return watch.calls


def _entry(name: str, module: nn.Module) -> Entry | None:
    cls = type(module)
    is_ours = any(base.__module__ == "poolkit.torch" for base in cls.__mro__)
    is_named_so = not [*module.children()] and any(_POOLS.search(base.__name__) for base in cls.__mro__)
    if not (is_ours or is_named_so or finding.pooling_methods(module)):
        return None
    swapped = is_ours or marks.is_accelerated(module)
    return Entry(name, cls.__name__, swapped, "" if swapped else _obstacle(module) or _NO_CALL)


def _obstacle(module: nn.Module) -> str:
    is_waiting = not marks.is_accelerated(module) and finding.pooling_methods(module)
    return marks.obstacle(module) or (_NOT_CALLED if is_waiting else "")


@contextmanager
def _unchanged(model: nn.Module) -> Iterator[None]:
    buffers = [(buffer, buffer.clone()) for buffer in model.buffers() if not nn.parameter.is_lazy(buffer)]
    devices = {t.get_device() for t in (*model.parameters(), *model.buffers()) if t.is_cuda}
    try:
        with torch.random.fork_rng([*devices]):
            yield
    finally:
        for buffer, saved in buffers:
            buffer.data = saved


class _Watch(interception.Observer):
    """Sees each call before the accelerated model can take it."""

    def __init__(self, modules: dict[str, nn.Module]) -> None:
        super().__init__()
        self.calls: list[Call] = []
        self._modules, self._running = modules, [""]

    @contextmanager
    def installed(self) -> Iterator[None]:
        with ExitStack() as stack:
            for name, module in self._modules.items():
                if not isinstance(module, torch.jit.ScriptModule):
                    stack.enter_context(module.register_forward_pre_hook(self._entering(name)))
                    stack.enter_context(module.register_forward_hook(self._leave, always_call=True))
            stack.enter_context(self)
            yield

    def _entering(self, name: str) -> Callable[..., None]:
        return lambda *_: self._running.append(name)

    def _leave(self, *_: Any) -> None:
        self._running.pop()

    def __torch_function__(self, function: Any, _: Any, arguments: Any = (), keywords: Any = None) -> Any:
        keywords = keywords or {}
        function = interception.unpatched(function)
        stand_in = STAND_INS.get(function)
        if stand_in and interception.is_intercepting():
            return self.observe(stand_in, arguments, keywords)
        kind = stand_in.name if stand_in else getattr(function, "__name__", "").partition(".")[0]
        if _POOLS.search(kind):
            reason = (_obstacle(self._modules[self._running[-1]]) or _UNSEEN) if stand_in else _MISSING
            [taken] = _times([function], arguments, keywords)
            self.calls.append(Call(self._running[-1], kind, False, reason, taken, taken))
        return function(*arguments, **keywords)

    def observe(self, stand_in: StandIn, arguments: Any, keywords: Any) -> Any:
        with interception.without_modes():
            reason, result = stand_in.attempt(arguments, keywords)
            times = _times([stand_in.theirs, stand_in], arguments, keywords)
            self.calls.append(Call(self._running[-1], stand_in.name, not reason, reason, *times))
            return stand_in.theirs(*arguments, **keywords) if reason else result


def _times(functions: list[Callable[..., Any]], arguments: Any, keywords: Any) -> list[float]:
    """Medians, from turns taken after a first one that compiles."""
    rounds = [[_time(function, arguments, keywords) for function in functions] for _ in range(1 + _ROUNDS)]
    return [*map(statistics.median, zip(*rounds[1:], strict=True))]


def _time(function: Callable[..., Any], arguments: Any, keywords: Any) -> float:
    # The model's hooks must not see the tensors that are timed.
    first = [*arguments, *keywords.values()][0]
    maps = first if isinstance(first, dict) else {"": first}
    fresh = {
        key: x.detach().requires_grad_(x.requires_grad) for key, x in maps.items() if isinstance(x, Tensor)
    }
    leaves = [*fresh.values()]
    if arguments and leaves:
        arguments = fresh if isinstance(first, dict) else leaves[0], *arguments[1:]
    start = _clock(leaves)
    try:
        results = function(*arguments, **keywords)
        y = results[0] if isinstance(results, tuple) else results
        if y.requires_grad and arguments:
            torch.autograd.grad(y, [x for x in leaves if x.requires_grad], y.detach(), allow_unused=True)
    except RuntimeError:  # PyTorch has no deterministic kernel.
        return math.nan
    return _clock(leaves) - start


def _clock(tensors: list[Tensor]) -> float:
    if tensors and tensors[0].is_cuda:
        torch.cuda.synchronize(tensors[0].device)
    return time.perf_counter()
