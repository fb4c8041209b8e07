"""Finding a module's chains by running it on the meta device, where tensors have shapes and no values."""

import inspect
import re
import warnings
import weakref
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.weak import WeakIdKeyDictionary

from poolkit.core.arrays import torch_private as private
from poolkit.integrations.torch.acceleration import interception
from poolkit.integrations.torch.fusion import deferring, matching, twins
from poolkit.integrations.torch.fusion.chain import obstacle

#: By the rank, the sides of the input that is tried. Networks halve them many times.
_SIDES = {1: (224 * 224,), 2: (224, 224), 3: (32, 224, 224)}


@dataclass(eq=False)
class Found:
    """A chain, or the beginning of one. Modules are given by their names."""

    start: int
    """The number of its first call, in `Rehearsal.calls`."""
    path: set[str]
    """The modules that run while a middle is held."""
    depth: int
    """The fewest modules that run at once in that time."""
    crossed: set[str] = field(default_factory=set)
    """Those that begin or end between its first call and its pool. Their hooks would see a middle."""
    names: list[str] = field(default_factory=list)
    steps: list[matching.Step] = field(default_factory=list)
    last: Any = None
    """A weak reference to its last middle."""
    pool: str | None = None
    """The module that pools."""
    reason: str = ""
    """Why it cannot be fused."""

    def refuse(self, reason: str) -> None:
        self.reason = self.reason or reason


class Rehearsal(deferring.Fuser):
    """One run of a module's twin."""

    def __init__(self, module: nn.Module, training: bool, shape: tuple[int, ...]) -> None:
        self.calls: list[tuple[str, tuple[str, ...]]] = []
        """Each that may be a step, with the modules that are running."""
        self.chains: list[Found] = []
        self.entered: list[str] = []
        self.finished: set[str] = set()
        """The modules that ran to their end."""
        self.error = ""
        self._running = [""]
        self._middles: Any = WeakIdKeyDictionary()
        self._inputs: list[tuple[Found, Tensor, int]] = []
        self._latest: Found | None = None
        self._synchronised = {name for name, m in module.named_modules() if isinstance(m, nn.SyncBatchNorm)}
        # Autograd must hold nothing, so that whatever is held, the model holds.
        saving = torch.autograd.graph.saved_tensors_hooks(lambda _: None, lambda _: torch.empty(0))
        with warnings.catch_warnings(action="ignore"), torch.inference_mode(False), saving:
            super().__init__({})
            self._run(self._watched(twins.on_meta(module), training), shape)

    def _watched(self, twin: nn.Module, training: bool) -> nn.Module:
        for name, module in twin.named_modules():
            if not isinstance(module, torch.jit.ScriptModule):
                module.training = training and name not in self._synchronised  # Or it would want a GPU.
                module.register_forward_pre_hook(lambda *_, name=name: self._cross(name, True))
                module.register_forward_hook(lambda *_, name=name: self._cross(name, False))
        return twin

    def _run(self, module: nn.Module, shape: tuple[int, ...]) -> None:
        """Each argument that has no default gets a batch of this shape."""
        arguments = inspect.signature(module.forward).parameters.values()
        count = sum(a.default is a.empty and a.kind < a.VAR_POSITIONAL for a in arguments)
        dtype = next((p.dtype for p in module.parameters() if p.is_floating_point()), None)
        without_pointers = private.WithoutPointers()  # type: ignore[no-untyped-call]
        try:
            inputs = [torch.empty(shape, dtype=dtype, device="meta") for _ in range(max(count, 1))]
            with interception.without_modes(), torch.device("meta"), without_pointers, self:
                result = module.forward(*inputs)  # noqa: F841  # It may hold a middle.
            self._refuse_held("its middle is returned or kept")
        except Exception as error:
            self.error = f"{type(error).__name__}: {' '.join(str(error).split()):.100}"
            self._refuse_held("its middle is still held where the search stopped")
        for chain, x, version in self._inputs:
            if private.version(x) != version:
                chain.refuse("its input is overwritten")

    def _refuse_held(self, reason: str) -> None:
        for chain in self._middles.values():
            chain.refuse(reason)

    def _cross(self, name: str, enters: bool) -> None:
        if enters:
            self._running.append(name)
            self.entered.append(name)
        else:
            self.finished.add(self._running.pop())
        for chain in self._middles.values():
            chain.path.add(name)
            chain.depth = min(chain.depth, len(self._running))
            chain.crossed |= {name} if chain.pool is None else set()

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        keywords = keywords or {}
        function = interception.unpatched(function)
        if function in matching.MEASURES:
            return function(*arguments, **keywords)
        name = matching.NAMES.get(function, "")
        chain = self._follow(name, arguments, keywords) if name else None
        caller = getattr(function, "__self__", None) if function.__name__ == "__get__" else function
        for tensor in matching.tensors_in([arguments, keywords]):
            if self._middles.get(tensor, chain) is not chain:
                self._middles[tensor].refuse(f"{getattr(caller, '__name__', 'a call')} reads its middle")
        if self._latest and self._latest is not chain and self._latest.pool is None:
            self._latest.refuse("other work runs between its steps")
        self._latest = chain
        result = function(*arguments, **keywords)
        if chain and chain.pool is None:
            self._middles[result] = chain
            chain.last = weakref.ref(result)
        return result

    def _follow(self, name: str, arguments: Any, keywords: Any) -> Found | None:
        """The chain that a call continues or begins."""
        self.calls.append((name, tuple(self._running)))
        x: Any = arguments[0] if arguments else None
        chain: Any = self._middles.get(x) if isinstance(x, Tensor) else None
        step = chain and chain.last() is x and matching.next_step(chain.steps, name, arguments, keywords)
        if not step:
            if not (step := matching.next_step([], name, arguments, keywords)):
                return None
            chain = Found(len(self.calls) - 1, {*self._running}, len(self._running))
            if not step.is_in_place:
                self._inputs.append((chain, x, private.version(x)))
            elif not private.is_alone(x):
                chain.refuse("its activation overwrites a tensor that has views")
        chain.steps.append(step)
        chain.names += {"scale": ["frozen_norm"], "shift": []}.get(step.kind, [name.rstrip("_")])
        if self._running[-1] in self._synchronised and step.kind == "norm":
            chain.refuse("its norm is synchronised")
        if not self.is_steady():
            chain.refuse("it runs in a checkpoint, or where gradients are switched off")
        if step.kind == "pool":
            chain.pool = self._running[-1]
            chain.refuse(obstacle(x, *matching.parts_of(chain.steps)))
            self.chains.append(chain)
        return chain  # type: ignore[no-any-return]


def rehearse(module: nn.Module, training: bool) -> Rehearsal:
    """With an input that suits the first layers. Those that run first may not have been defined first."""
    run = Rehearsal(module, training, shape := _shape_for([*module.modules()]))
    better = _shape_for([*map(module.get_submodule, run.entered), *module.modules()])
    return run if better == shape else Rehearsal(module, training, better)


def _shape_for(layers: list[Any]) -> tuple[int, ...]:
    ranks = [int(found[1]) for layer in layers if (found := re.search("([123])d", type(layer).__name__))]
    return 2, next(filter(None, map(_channels_of, layers)), 3), *_SIDES[[*ranks, 2][0]]


def _channels_of(layer: Any) -> int:
    """That a convolution or a norm takes. Whole models have such attributes too, with other meanings."""
    if hasattr(layer, "running_var"):
        return int(getattr(layer, "num_features", 0) or len(layer.running_var))
    return getattr(layer, "in_channels", 0) if hasattr(layer, "weight") else 0
