"""A quick kernel with an exact one behind it, which redoes only the work that the quick one doubts.

Most data never needs the exact kernel, so the first plan is the quick one alone. Once that has handed over,
the layer keeps to a kernel that holds both. A long job starts with that one.
"""

from dataclasses import dataclass, replace

from poolkit.cpu.codegen import float_mode
from poolkit.cpu.codegen.builder import KernelBuilder
from poolkit.cpu.runtime.job import Plan, Variant
from poolkit.cpu.runtime.status import IRREGULAR

_TRIAL_COST = 64 << 10  # Its cells are still cached for the second go, and reading the flags costs little.
_LEAST_TRIALS = 8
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
        (first, last), trial, hint = b.arguments[2:4], b["trial"], b.hint("period")
        start = b.variable(first)
        with b.loop() as end:
            b.leave(end, start >= last)
            period = hint.atomic_load()
            phase = start % period
            is_trial = phase < trial
            stop, doubtful = (start - phase + is_trial.select(trial, period)).min(last), b.variable(~is_trial)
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


def plans(quick: Variant, exact: Plan) -> list[Plan]:
    """``quick`` must take the parameters and the scratch of the exact plan."""
    trial = max(exact.items * _TRIAL_COST // max(exact.cost, 1), 1)
    behind = exact
    if exact.items >= _LEAST_TRIALS * trial:
        parameters = {**exact.parameters, "trial": trial, "period": trial}
        behind = replace(exact, variant=Retrying(quick, exact.variant), parameters=parameters)
    if exact.cost >= _LONG_COST:
        return [behind]
    return [replace(exact, variant=quick), replace(behind, lasts=True)]
