"""Going along an axis with the cells that its windows share kept in registers."""

from collections.abc import Callable, Iterator, Sequence

from poolkit.cpu.codegen.values import Value
from poolkit.cpu.pooling.shared.axes import Along
from poolkit.cpu.reducers.base import Reducer
from poolkit.cpu.reducers.state import Running, State, Types


def slide(
    along: Along,
    reducer: Reducer,
    outputs: tuple[Value, Value],
    types: Types,
    lanes: Sequence[int],
    take: Callable[[Value], list[State]],
) -> Iterator[tuple[Value, list[State]]]:
    """Each output of a half-open range, with its totals of the vectors that ``take`` gives for a cell.

    Each step takes in a stride of cells, in the input or not. The first few only fill the registers, and
    may start up to a stride before the first window.
    """
    b = along.b
    kernel = along.kernel
    stride = along.stride
    first, last = outputs
    assert isinstance(kernel, int) and isinstance(stride, int) and along.dilation == 1
    # A max of twice as many cells is that of the last, and of one from further back.
    doubles = reducer.idempotent and stride == 1
    spans = [2**i for i in range((kernel - 1).bit_length())]
    delays = [min(span, kernel - span) for span in spans] if doubles else [kernel - stride]
    blank = State(b.constant(type_, 0) for type_ in types)
    histories = [[[Running(b, blank.splat(n)) for _ in range(delay)] for delay in delays] for n in lanes]

    def advance(history: list[list[Running]], cells: Sequence[State]) -> State:
        if not doubles:
            return reducer.fold(b, _shift(history[0], cells))
        (total,) = cells
        for line in history:
            total = reducer.combine(b, _shift(line, [total])[0], total)
        return total

    def step(out: Value) -> list[State]:
        entering = [take(along.stop(out) - back) for back in range(min(kernel, stride), 0, -1)]
        return list(map(advance, histories, zip(*entering, strict=True)))

    # A loop of their own leaves the main one without a branch, past which LLVM would hoist no constant.
    if kernel > stride:
        for out in b.range(first - (kernel - 1) // stride, first):
            step(out)
    for out in b.range(first, last):
        yield out, step(out)


def _shift(line: list[Running], entering: Sequence[State]) -> list[State]:
    """All that the line held, and what enters. It keeps the last of these."""
    values = [*(variable.get() for variable in line), *entering]
    for variable, value in zip(line, values[len(entering) :], strict=True):
        variable.set(value)
    return values
