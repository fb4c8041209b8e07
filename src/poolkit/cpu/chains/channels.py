"""A chain's arithmetic on each channel's own numbers, in float64. An item is a channel."""

from dataclasses import dataclass

from poolkit.cpu.chains.cells import ChainKernel
from poolkit.cpu.codegen.builder import KernelBuilder
from poolkit.cpu.codegen.elements import Element
from poolkit.cpu.codegen.values import F64, Value
from poolkit.ops.chains.problem import SUMS, TABLE


@dataclass(frozen=True)
class Channels(ChainKernel):
    """Its job is to write the ``"table"`` or the ``"sums"``."""

    vectors: Element
    """That of the norm's own vectors."""

    @property
    def name(self) -> str:
        return f"chain_{self.element.name}_channel_{self.job}"

    def build(self, b: KernelBuilder) -> None:
        for (c,) in b.items():
            rows = (
                zip(TABLE, self._table(b, c), strict=True)
                if self.job == "table"
                else zip(SUMS, self._sums(b, c), strict=True)
            )
            for name, value in rows:
                self.entry(b, name, c).store(value.to(self.element.real))

    def _totals(self, b: KernelBuilder, c: Value) -> list[Value]:
        totals = [b.variable(b.constant(F64, 0)) for _ in range(2)]
        for part in b.range(0, b["parts"]):
            for which, total in enumerate(totals):
                total.set(total + self.total(b, part, which, c).load(F64))
        return [total.get() for total in totals]

    def _table(self, b: KernelBuilder, c: Value) -> list[Value]:
        def given(name: str) -> Value:
            stored = self.vectors.load(self.array(b, name) + c * self.vectors.size)
            return self.vectors.widen(b, stored).to(F64)

        if "mean" in self.operands:
            mean = given("mean")
            residue = b.constant(F64, 0)
            variance = reported = given("variance")
        else:
            cells = b["cells"].to(F64)
            pivot = self.element.widen(b, self.element.load(self.pivot(b, c))).to(F64)
            distance, square = (total / cells for total in self._totals(b, c))
            mean = (pivot + distance).to(self.element.real).to(F64)
            residue = pivot - mean + distance
            variance = square - distance * distance
            reported = variance * cells / (cells - 1)
        inverse = b.constant(F64, 1) / (variance + b["eps"].view(F64)).sqrt()
        scale = given("weight") * inverse
        shift = given("bias") if "mean" in self.operands else given("bias") - scale * residue
        return [mean, scale, shift, residue, inverse, reported]

    def _sums(self, b: KernelBuilder, c: Value) -> list[Value]:
        names = "scale", "residue", "inverse"
        scale, residue, inverse = (self.entry(b, name, c).load(self.element.real).to(F64) for name in names)
        terms, moments = self._totals(b, c)
        weight = (moments - residue * terms) * inverse
        share = -scale / b["cells"].to(F64)
        slant = share * inverse * weight
        return [weight, terms, slant, share * terms - slant * residue]
