"""Running a fused model: its own code runs, and a mode holds back the calls of a chain until its pool.

Each call that is held back gives a **middle**, a tensor on the meta device. If anything but the next step
comes, or reads a middle later, the calls are made after all and the middles get their values. So a plan only
says where holding back pays, and a stale one costs nothing but time.

Under `torch.compile` the middles have their values from the start, and the compiler drops those not read.
"""

import weakref
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling

from poolkit.core.arrays import torch_private as private
from poolkit.core.errors import PoolkitError
from poolkit.integrations.torch import tracing
from poolkit.integrations.torch.acceleration import interception, policy
from poolkit.integrations.torch.acceleration.stand_ins import STAND_INS
from poolkit.integrations.torch.fusion import matching
from poolkit.integrations.torch.fusion.chain import Norm, obstacle, run_fusable
from poolkit.integrations.torch.fusion.matching import Step

#: The attribute of a module whose ``forward`` has chains. Pickles hold it, so it is a plain dictionary.
#: "starts" has, by ``training``, the modules of each chain by the name and the number of its first call.
#: "path" has those in which the mode must stay, or None if nothing is fused. "report" has rows for `report`.
PLAN = "_poolkit_chains"
_UNFORESEEN = "this model has changed since it was fused, and now {}; call fuse again"


class _Chain(NamedTuple):
    """The calls that are held back."""

    x: Tensor
    version: int | None
    """Of ``x``. None under the compiler, where the middles have values."""
    steps: list[Step]
    calls: list[tuple[Any, Any, Any]]
    """The functions, with their arguments after the first."""
    middles: list[Any]
    """The result of each call. Once the pool has run, weak references to them."""


def _begun(x: Tensor, is_in_place: bool, is_lazy: bool) -> _Chain:
    """A tensor that is about to be overwritten becomes a middle, and its values go to another."""
    if not is_in_place:
        return _Chain(x, private.version(x) if is_lazy else None, [], [], [])
    values = torch.empty_like(x, device="meta") if is_lazy else x.clone()
    if is_lazy:
        torch.utils.swap_tensors(values, x)  # type: ignore[no-untyped-call]
    return _Chain(values, private.version(values) if is_lazy else None, [], [(torch.clone, (), {})], [x])


def _extended(chain: _Chain, step: Step, function: Any, arguments: Any, keywords: Any) -> _Chain:
    call = (function, step.part, {}) if step.kind == "norm" else (function, arguments[1:], keywords)
    x = arguments[0]
    if chain.version is None:
        x = _result(call, x, False)
    elif not step.is_in_place:
        is_frozen = step.kind in ("scale", "shift")
        dtype = torch.promote_types(x.dtype, step.part.dtype) if is_frozen else x.dtype
        x = torch.empty(x.shape, dtype=dtype, device="meta")
    return _Chain(chain.x, chain.version, [*chain.steps, step], [*chain.calls, call], [*chain.middles, x])


def _result(call: tuple[Any, Any, Any], x: Tensor, updates: bool) -> Any:
    """A norm must update its running statistics exactly once."""
    function, rest, keywords = call
    if isinstance(rest, Norm) and rest.training and not updates:
        rest = None, None, *rest[2:]
    return function(x, *rest, **keywords)


def _pooled(chain: _Chain, step: Step, function: Any) -> Tensor | None:
    parts = matching.parts_of([*chain.steps, step])
    x = chain.x.to(chain.middles[-1].dtype)
    if obstacle(x, *parts):
        return None
    stand_in: Any = STAND_INS.get(function)
    try:
        y: Tensor = stand_in.as_pytorchs(run_fusable, x, *parts) if stand_in else run_fusable(x, *parts)
    except PoolkitError:  # PyTorch takes more, and has its own words for the rest.
        return None
    if y.ndim == 3 and chain.steps[0].kind == "norm":  # PyTorch's norm never leaves lines channels last.
        y = y.contiguous()
    return y.flatten(1) if step.drops_sides else y


def _release(chain: _Chain, is_pooled: bool) -> None:
    """Make the calls that were held back."""
    if private.version(x := chain.x) != chain.version:
        raise PoolkitError(_UNFORESEEN.format("overwrites a chain's input before it reads its middle"))
    if is_pooled:  # A tensor with weak references cannot be swapped.
        chain.middles[:] = [reference() for reference in chain.middles]
    for call, middle in zip(chain.calls, chain.middles, strict=True):
        x = _result(call, x, not is_pooled)
        if middle is not None and middle is not x:
            if not private.is_alone(middle):
                raise PoolkitError(_UNFORESEEN.format("gives a chain's middle to an autograd function"))
            torch.utils.swap_tensors(middle, x)  # type: ignore[no-untyped-call]
            x = middle


def _is_the_compilers(arguments: Any) -> bool:
    """The compiler looks at a middle and sets switches while it holds one, which then can get no values."""
    return (len(arguments) == 1 and type(arguments[0]) is bool) or private.compile_context() is not None


class Fuser(interception.Interceptor):
    def __init__(self, starts: dict[tuple[str, int], tuple[nn.Module, ...]]) -> None:
        super().__init__()
        self._starts = starts
        self._counts: dict[str, int] = {}
        self._has_gradients = torch.is_grad_enabled()
        self._is_traced = is_dynamo_compiling()
        self._is_inferring = not self._is_traced and torch.is_inference_mode_enabled()
        self._open: _Chain | None = None
        self._pooled: list[_Chain] = []
        """Those whose middles somebody may still hold."""

    def is_steady(self) -> bool:
        """Not in a checkpoint, whose results must be real and whose calls are repeated without the mode."""
        return self._has_gradients == torch.is_grad_enabled() and self.is_in_charge()

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        keywords = keywords or {}
        function = function if is_dynamo_compiling() else interception.unpatched(function)
        if function in matching.MEASURES or (not is_dynamo_compiling() and _is_the_compilers(arguments)):
            return function(*arguments, **keywords)
        # A graph that begins under the mode also runs under it, so the mode rests while that is traced.
        name = matching.NAMES.get(function, "") if self._is_traced == is_dynamo_compiling() else ""
        if name:
            self._counts[name] = self._counts.get(name, 0) + 1
        chain, step = self._open, None
        if chain and name and arguments and arguments[0] is chain.middles[-1] and self.is_steady():
            step = matching.next_step(chain.steps, name, arguments, keywords)
        if chain and step and step.kind == "pool":
            if (y := _pooled(chain, step, function)) is not None:
                self._open = None
                if chain.version is not None:
                    self._pooled.append(chain._replace(middles=[*map(weakref.ref, chain.middles)]))
                return y
            step = None
        if not (chain and step):
            self.finish([arguments, keywords])
            if not (name and (step := self._first_step(name, arguments, keywords))):
                return super().__torch_function__(function, types, arguments, keywords)
            chain = _begun(arguments[0], step.is_in_place, not self._is_traced)
        self._open = _extended(chain, step, function, arguments, keywords)
        return self._open.middles[-1]

    def _first_step(self, name: str, arguments: Any, keywords: Any) -> Step | None:
        modules = self._starts.get((name, self._counts[name]))
        if modules is None or any(private.has_hooks(module) for module in modules) or not self.is_steady():
            return None
        if not arguments or policy.against_input(arguments[0]) or arguments[0].layout != torch.strided:
            return None
        step = matching.next_step([], name, arguments, keywords)
        if step and step.is_in_place and not is_dynamo_compiling() and not private.is_alone(arguments[0]):
            return None
        return step

    def finish(self, read: Any = None) -> None:
        """Give values to the open chain's middles, and to those in ``read``, or else to all."""
        if chain := self._open:
            self._open = None
            if chain.version is not None:
                self._release(chain, False)
            elif chain.steps[0].kind == "norm":
                _result(chain.calls[0], chain.x, True)
        if self._pooled:
            chains, self._pooled = self._pooled, []
            for chain in chains:
                held = {id(middle) for reference in chain.middles if (middle := reference()) is not None}
                if held and (read is None or not held.isdisjoint(map(id, matching.tensors_in(read)))):
                    self._release(chain, True)
                elif held:
                    self._pooled.append(chain)

    def _release(self, chain: _Chain, is_pooled: bool) -> None:
        with torch.inference_mode(self._is_inferring), torch.set_grad_enabled(self._has_gradients):
            _release(chain, is_pooled)


def run(module: nn.Module, name: str, memory: list[Any], /, *arguments: Any, **keywords: Any) -> Any:
    """Run the ``forward`` of a module that has a plan. A graph must begin before the mode does."""
    if not (memory or is_dynamo_compiling()):
        memory.append(private.with_own_graphs(_enter))
    return (_enter if is_dynamo_compiling() else memory[0])(module, *arguments, **keywords)


def _enter(module: nn.Module, /, *arguments: Any, **keywords: Any) -> Any:
    return interception.paused(_run, module, *arguments, **keywords)


def _run(module: nn.Module, /, *arguments: Any, **keywords: Any) -> Any:
    if interception.other_modes() or tracing.is_exporting():  # They expect to see every call.
        return interception.intercept(module, "forward", [], *arguments, **keywords)
    mode = Fuser(getattr(module, PLAN)["starts"][module.training])
    result = interception.under([mode], type(module).forward, module, *arguments, **keywords)
    mode.finish()
    return result


def keep(module: nn.Module, name: str, _: list[Any], /, *arguments: Any, **keywords: Any) -> Any:
    """Run a module on the path of a chain. This mark keeps that of a pause away."""
    return getattr(type(module), name)(module, *arguments, **keywords)


private.never_start_a_graph(run, _run, keep, Fuser.__init__, Fuser.__torch_function__, Fuser.finish)
private.never_start_a_graph(_is_the_compilers)
private.never_start_a_graph(_begun, _extended, _pooled, _release, Fuser._first_step, Fuser._release)
