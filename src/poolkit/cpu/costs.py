"""Which table of costs a selector reads on a processor."""

from poolkit.cpu.codegen.runs import has_masks
from poolkit.cpu.codegen.target import Target


def table_for(target: Target, by_maker: bool = False) -> str:
    """Instruction sets without masks have the same schedules as AVX2, and share its table.

    The one for AVX-512 is AMD's, and generic code takes it too. With ``by_maker``, Intel's has its own.
    """
    if not has_masks(target):
        return "avx2"
    is_intel = not target.model.startswith(("znver", "x86-64"))
    return "avx512_intel" if by_maker and is_intel else "avx512"
