"""The tables of costs that the CPU's selectors read."""

from poolkit.cpu.codegen.runs import has_masks
from poolkit.cpu.codegen.target import Target

PACKAGE = "poolkit.cpu.pooling"


def table_for(target: Target) -> str:
    """Instruction sets without masks have the same schedules as AVX2, and share its table."""
    return "avx512" if has_masks(target) else "avx2"
