"""The LLVM module of an export: a problem's kernels with their parameters compiled in, and the C function."""

from collections.abc import Mapping, Sequence

from poolkit.cpu.codegen import float_mode
from poolkit.cpu.codegen.builder import Builder, KernelBuilder, Pointer
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.codegen.values import I64, Value
from poolkit.cpu.runtime.entry import SCRATCH_ALIGNMENT
from poolkit.cpu.runtime.job import Plan, as_word
from poolkit.cpu.runtime.status import INVALID, IRREGULAR

#: What the C function returns.
STATUSES = {"OK": 0, "BAD_INPUT": INVALID, "BAD_CALL": 2}


class _Specialised(KernelBuilder):
    def __init__(self, name: str, target: Target, values: Mapping[str, float]) -> None:
        super().__init__(name, target)
        self._values = values

    def __getitem__(self, name: str) -> Value:
        return self.constant(I64, as_word(self._values[name]))

    def hint(self, name: str) -> Pointer:
        """An export keeps no state between calls."""
        return Pointer(self, self.variable(self[name]).slot)


def workspace_bytes(plans: Sequence[Plan]) -> int:
    most = max(plan.scratch_bytes for plan in plans)
    return most and most + SCRATCH_ALIGNMENT


def text(name: str, plans: Sequence[Plan], arrays: int, target: Target) -> str:
    """No C name has a dot, so the module's own never meet the caller's."""
    kernels = [_Specialised(f"{name}.plan{i}", target, plan.parameters) for i, plan in enumerate(plans)]
    for kernel, plan in zip(kernels, plans, strict=True):
        with float_mode.standard(kernel):
            plan.variant.build(kernel)
    functions = [*kernels, _entry(name, plans, arrays, target)]
    declarations = sorted({line for b in functions for line in b.declarations})
    for b in functions:
        b.declarations.clear()
    pointers = [f"%p{i}" for i in range(arrays + 1)]
    words = [*(f"i64 {p}.word" for p in pointers), "i64 %part.word", "i64 %parts.word"]
    return "\n".join(
        [
            *declarations,
            *(b.text().replace("define ", "define internal ", 1) for b in functions),
            f"define i32 @{name}(ptr {', ptr '.join(pointers)}, i32 %part, i32 %parts) nounwind {{",
            *(f"{p}.word = ptrtoint ptr {p} to i64" for p in pointers),
            *(f"%{n}.word = sext i32 %{n} to i64" for n in ("part", "parts")),
            f"%status = call i64 @{name}.entry({', '.join(words)})",
            "%result = trunc i64 %status to i32",
            "ret i32 %result\n}",
        ]
    )


def _entry(name: str, plans: Sequence[Plan], count: int, target: Target) -> Builder:
    """One part could hand over work that another has begun, so several parts go straight to the last plan."""
    b = Builder(f"{name}.entry", target, count + 3)
    *arrays, workspace, part, parts = b.arguments
    is_valid = (part >= 0) & (part < parts)
    for pointer in [*arrays, workspace] if workspace_bytes(plans) else arrays:
        is_valid &= pointer.ne(0)

    def run(number: int) -> Value:
        share, rest = b.word(plans[number].items) // parts, b.word(plans[number].items) % parts
        first, last = (share * i + i.min(rest) for i in (part, part + 1))
        scratch = (workspace + (SCRATCH_ALIGNMENT - 1)) & -SCRATCH_ALIGNMENT
        kernel = Value(b, f"ptrtoint (ptr @{name}.plan{number} to i64)", I64)
        return b.call(kernel, 0, scratch, first, last, *arrays, *[0] * (KernelBuilder.ARRAYS - count))

    b.result.set(STATUSES["BAD_CALL"])
    with b.when(is_valid):
        status = b.variable(IRREGULAR)
        if len(plans) > 1:
            with b.when(parts.eq(1)):
                status.set(run(0))
        with b.when((status & IRREGULAR).ne(0)):
            status.set(run(len(plans) - 1))  # A plan that hands over only suspects the input.
        b.result.set(status & INVALID)
    return b
