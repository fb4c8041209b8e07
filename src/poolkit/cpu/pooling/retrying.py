"""A quick kernel with an exact one behind it, which redoes only the work that the quick one doubts.

Most data never needs the exact kernel, so the first plan is the quick one alone. Once that has handed over,
the layer keeps to a kernel that holds both.
"""

from dataclasses import dataclass, replace

from poolkit.cpu.codegen import float_mode
from poolkit.cpu.codegen.builder import KernelBuilder
from poolkit.cpu.runtime.job import Plan, Variant
from poolkit.cpu.runtime.status import IRREGULAR

_TRIAL_COST = 64 << 10  # Its cells are still cached for the second go, and reading the flags costs little.
_LEAST_TRIALS = 8


@dataclass(frozen=True)
class Retrying:
    quick: Variant
    exact: Variant

    @property
    def name(self) -> str:
        return f"retrying_{self.exact.name}"

    def build(self, b: KernelBuilder) -> None:
        """Each failure in a row makes the exact kernel go on for longer, so dense NaNs waste few trials."""
        first, last = b.arguments[2:4]
        start, run = b.variable(first), b.variable(b["trial"])
        with b.loop() as end:
            b.leave(end, start >= last)
            stop = b.variable((start + b["trial"]).min(last))
            with b.limited(start.get(), stop.get()), float_mode.standard(b):
                self.quick.build(b)
            doubtful = (b.result & IRREGULAR).ne(0)
            b.result.set(b.result & ~IRREGULAR)
            with b.when(doubtful):
                stop.set((start + run).min(last))
                with b.limited(start.get(), stop.get()):
                    self.exact.build(b)
            run.set(doubtful.select(run * 4, b["trial"]))
            start.set(stop.get())


def plans(quick: Variant, exact: Plan) -> list[Plan]:
    """``quick`` must take the parameters and the scratch of the exact plan."""
    trial = max(exact.items * _TRIAL_COST // max(exact.cost, 1), 1)
    behind = exact
    if exact.items >= _LEAST_TRIALS * trial:
        behind = replace(
            exact, variant=Retrying(quick, exact.variant), parameters={**exact.parameters, "trial": trial}
        )
    return [replace(exact, variant=quick), replace(behind, lasts=True)]
