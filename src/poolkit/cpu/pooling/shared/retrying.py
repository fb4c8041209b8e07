"""A quick kernel with an exact one behind it, which redoes only the work that the quick one doubts.

Most data never needs the exact kernel, so the first plan is the quick one alone. Once that has handed over,
the layer keeps to a kernel that holds both. A long job starts with that one.
"""

from dataclasses import dataclass, replace
from typing import Any

from poolkit.core.sizes import most
from poolkit.cpu.codegen import float_mode
from poolkit.cpu.codegen.builder import KernelBuilder
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.runtime.job import Plan, Variant
from poolkit.cpu.runtime.status import IRREGULAR

_TRIAL_COST = 64 << 10  # Its cells are still cached for the second go, and reading the flags costs little.
_LONGEST_PERIOD = 64  # In trials.
_LONG_COST = 1 << 30  # Doing such a job twice takes longer than compiling both kernels.


@dataclass(frozen=True)
class Retrying:
    quick: Variant
    exact: Variant

    @property
    def name(self) -> str:
        return f"retrying_{self.exact.name}"

    def build(self, b: KernelBuilder) -> None:
        """The quick kernel has one trial in each period, which grows with each failure in a row.

        So dense NaNs waste few trials. The period outlasts the call, since a thread's chunk is only a few.
        """
        first, last = b.arguments[2:4]
        trial = b["trial"]
        hint = b.hint("period")
        start = b.variable(first)
        with b.loop() as end:
            b.leave(end, start >= last)
            period = hint.atomic_load()
            phase = start % period
            is_trial = phase < trial
            stop = (start - phase + is_trial.select(trial, period)).min(last)
            doubtful = b.variable(~is_trial)
            with b.when(is_trial):
                with b.limited(start.get(), stop), float_mode.standard(b):
                    self.quick.build(b)
                doubtful.set((b.result & IRREGULAR).ne(0))
                b.result.set(b.result & ~IRREGULAR)
                following = doubtful.select((period * 4).min(trial * _LONGEST_PERIOD), trial)
                with b.when(following.ne(period)):
                    hint.atomic("xchg", following)
            with b.when(doubtful), b.limited(start.get(), stop):
                self.exact.build(b)
            start.set(stop)


def plans(exact: Plan, target: Target) -> list[Plan]:
    """The plan's variant must have a ``reducer``. It may give the same kernel ``using`` another."""
    variant: Any = exact.variant
    reducer = variant.reducer.quick(target)
    if reducer is None or not hasattr(variant, "using"):
        return [exact]
    quick = variant.using(reducer)
    trial = most(exact.items * _TRIAL_COST // most(exact.cost, 1), 1)
    parameters = {**exact.parameters, "trial": trial, "period": trial}
    both = replace(exact, variant=Retrying(quick, variant), parameters=parameters, lasts=True)
    return [both] if exact.cost >= _LONG_COST else [replace(exact, variant=quick), both]
