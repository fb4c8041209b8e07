"""The tables of costs that the CPU's selectors read."""

from poolkit.cpu.codegen.runs import has_masks
from poolkit.cpu.codegen.target import Target

PACKAGE = "poolkit.cpu.pooling"


def table_for(target: Target) -> str:
    """Instruction sets without masks have the same schedules as AVX2, and share its table.

    With AVX-512, AMD's and Intel's processors differ enough for a table each. Generic code takes AMD's.
    """
    if not has_masks(target):
        return "avx2"
    return "avx512" if target.model.startswith(("znver", "x86-64")) else "avx512_intel"
