"""`fuse`: which of a model's modules get a plan, and what it says."""

from collections import Counter
from typing import Any

from torch import nn

from poolkit.core import checks
from poolkit.core.arrays.torch_private import has_hooks
from poolkit.integrations.torch.acceleration import marks
from poolkit.integrations.torch.acceleration.swap import Model, accelerate
from poolkit.integrations.torch.fusion import twins
from poolkit.integrations.torch.fusion.deferring import PLAN
from poolkit.integrations.torch.fusion.rehearsal import Rehearsal, rehearse


def fuse(model: Model) -> Model:
    """An accelerated copy of a model, in which each chain of norm, activation and pool runs as one.

    The copy shares the model's parameters and buffers. `report` says what was fused, and why not.
    """
    checks.instance("model", model, nn.Module)
    fused = accelerate(twins.sharing(model))
    searched: set[nn.Module] = set()
    for module in fused.modules():
        if module not in searched and _may_own_chains(module):
            searched |= _plan(module)
    return fused


def _may_own_chains(module: nn.Module) -> bool:
    cls = type(module)
    is_stock_layer = cls.__module__.startswith("torch.") and not [*module.children()]
    return marks.takes_marks(module) and not is_stock_layer


def _plan(owner: nn.Module) -> set[nn.Module]:
    """Gives the modules that need no search of their own."""
    modules = dict(owner.named_modules())
    runs = {training: rehearse(owner, training) for training in (True, False)}
    chains = [chain for run in runs.values() for chain in run.chains]
    searched = runs[True].finished & runs[False].finished
    error = runs[False].error or runs[True].error
    if error and all(chain.depth > 1 for chain in chains):  # The children will find them, in both modes.
        chains, searched = [], set()
    for chain in chains:
        for name in sorted(chain.crossed):
            chain.refuse(f"{name} has hooks" if has_hooks(modules[name]) else "")
    rows = [(chain.pool, " + ".join(chain.names), chain.reason) for chain in chains]
    if error and any(map(marks.is_accelerated, modules.values())):
        rows.append(("", type(owner).__name__, f"the search for chains in its own code stopped at {error}"))
    path = {name for chain in chains if not chain.reason for name in chain.path}
    if rows:
        inner = tuple(modules[name] for name in sorted(path - {""})) if path else None
        plan: dict[str, Any] = {"path": inner, "report": [*dict.fromkeys(rows)]}
        vars(owner)[PLAN] = plan
        marks.mark(owner)
        plan["starts"] = {training: _starts(run, modules) for training, run in runs.items() if path}
    return {modules[name] for name in searched | path}


def _starts(run: Rehearsal, modules: dict[str, nn.Module]) -> dict[tuple[str, int], tuple[nn.Module, ...]]:
    """Each call is numbered as the mode will count it, which sees none in a paused module."""
    chains = {chain.start: chain for chain in run.chains if not chain.reason}
    counts: Counter[str] = Counter()
    starts = {}
    for place, (name, running) in enumerate(run.calls):
        counts[name] += not any(marks.is_paused(modules[inner]) for inner in running[1:])
        if place in chains:
            starts[name, counts[name]] = tuple(modules[inner] for inner in sorted(chains[place].crossed))
    return starts
