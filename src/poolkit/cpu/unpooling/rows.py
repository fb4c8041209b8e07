"""How vectors go over a row of unpooling's inputs: along the channels if those are last, else the row."""

from collections.abc import Iterator

from poolkit.core.tensor import is_channels_last, sizes_of, strides_of
from poolkit.cpu.codegen.builder import KernelBuilder
from poolkit.cpu.codegen.values import Value
from poolkit.ops.unpooling.problem import Unpooling


def packed_run(problem: Unpooling) -> int:
    """How many values, and their indices, lie next to each other along the output's innermost axis."""
    inner = "c" if is_channels_last(problem.dst) else "w"
    is_packed = all(getattr(strides_of(t), inner) == t.dtype.itemsize for t in problem.inputs)
    return int(getattr(sizes_of(problem.src), inner)) if is_packed else 1


def row_vectors(
    b: KernelBuilder, plane: Value, channels_last: bool, lanes: int
) -> Iterator[tuple[Value, Value]]:
    """The first channel and column of each vector."""
    if channels_last:
        return ((c, w) for w in b.range(0, b["columns_out"]) for c in b.sweep(b["size_c"], lanes))
    return ((plane, w) for w in b.sweep(b["columns_out"], lanes))
