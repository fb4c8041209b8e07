"""Cells to skip: which they are, and how any reducer leaves them out."""

from dataclasses import dataclass

from poolkit.cpu.codegen import packing
from poolkit.cpu.codegen.builder import Index, KernelBuilder
from poolkit.cpu.codegen.elements import Element
from poolkit.cpu.codegen.values import BOOL, I32, Type, Value
from poolkit.cpu.reducers.base import Cells, Wrapper
from poolkit.cpu.reducers.results import either, refuse, unsigned
from poolkit.cpu.reducers.state import State, Types
from poolkit.ops.pooling.problem import Pooling


@dataclass(frozen=True)
class Holes:
    element: Element
    kind: str
    """``"value"``, ``"nan"``, ``"none"``, or ``"mask"``, which covers the no-data cells too."""

    @classmethod
    def of(cls, problem: Pooling) -> "Holes | None":
        """None if no result can be missing."""
        element = Element(problem.src.dtype)
        if len(problem.inputs) > 1:
            return cls(element, "mask")
        if problem.reduction.nodata is None:
            return cls(element, "none") if problem.reduction.min_count > 1 else None
        return cls(element, "nan" if problem.reduction.skips_nan else "value")

    def valid(self, b: KernelBuilder, cells: Cells) -> Value:
        if self.kind == "none":
            return b.constant(BOOL, 1, cells.stored.lanes)
        if self.kind == "mask":
            assert cells.hidden is not None
            return cells.hidden.eq(0)
        element = self.element
        if not element.is_float:
            return cells.stored.ne(b["nodata"].to(element.stored))
        value = element.widen(b, cells.stored)
        if self.kind == "nan":
            return value.eq(value)
        return value.ne(element.widen(b, b["nodata"].to(element.stored)))


@dataclass(frozen=True)
class Skipping(Wrapper):
    """The state is the inner reducer's, and a count of the valid cells. Padding is skipped too.

    An idempotent reducer may be given a cell twice, so its count is only 0 or 1, unless that is too little.
    """

    holes: Holes
    may_hit_mark: bool = False
    """Whether a result that equals the mark of a hole is an error."""

    @property
    def name(self) -> str:
        return f"{self.inner.name}_nodata"

    @property
    def idempotent(self) -> bool:
        return self.inner.idempotent and not self.results.needs_several

    def types(self, cells: int) -> Types:
        """The count is as wide as the first field where it can be, so that their lanes line up."""
        inner = self.inner.types(cells)
        count = I32 if inner[0].kind == "f" or (self.inner.idempotent and not self.idempotent) else inner[0]
        return Types([*inner, Type("u", count.bits)])

    def identity(self, b: KernelBuilder, types: Types) -> State:
        return State.of(*self.inner.identity(b, Types(types[:-1])), b.constant(types[-1], 0))

    def padding(self, b: KernelBuilder, types: Types, cells: Index) -> State:
        return self.identity(b, types)

    def lift(self, b: KernelBuilder, cells: Cells, types: Types) -> State:
        valid = self.holes.valid(b, cells)
        return State.of(*self.inner.lift_valid(b, cells, valid, Types(types[:-1])), valid.to(types[-1]))

    def lift_pairs(self, b: KernelBuilder, cells: Cells, types: Types) -> State:
        """Only sums lift pairs, and a zero adds nothing to one."""
        valid = self.holes.valid(b, cells)
        sums = self.inner.lift_pairs(b, Cells(valid.select(cells.stored, 0)), Types(types[:-1]))
        return State.of(*sums, packing.pair_sums(b, valid.to(cells.stored.type)).to(types[-1]))

    def combine(self, b: KernelBuilder, x: State, y: State) -> State:
        count = x[-1] | y[-1] if self.idempotent else x[-1] + y[-1]
        return State.of(*self.inner.combine(b, State(x[:-1]), State(y[:-1])), count)

    def finish(self, b: KernelBuilder, total: State, cells: Index, divisor: Index) -> list[Value]:
        inner = State(total[:-1])
        count = total[-1]
        output = self.results.output

        def of_the_valid() -> Value:
            some = unsigned(count).max(1)
            (result,) = self.inner.finish(b, inner, some, some)
            if self.may_hit_mark:
                mark = b["empty"].to(output.stored)
                hits = (
                    output.widen(b, result).eq(output.widen(b, mark)) if output.is_float else result.eq(mark)
                )
                refuse(b, hits & ~self.results.is_missing(b, count))
            return self.results.or_mark(b, result, count)

        if self.op != "avg" or output.is_float or count.lanes == 1 or count.lanes.bit_count() > 1:
            return [of_the_valid()]
        # Dividing integers lane by lane is slow, and the holes of real rasters lie together.
        is_full = ~count.ne(b.word(cells).to(count.type)).any()
        model = count.to(output.stored)
        if self.results.needs_several:
            is_full &= ~self.results.is_missing(b, count).any()
        return [either(b, is_full, lambda: self.inner.finish(b, inner, cells, cells)[0], of_the_valid, model)]
