"""Going down the rows with those that windows share kept in registers."""

from collections.abc import Callable, Iterator, Sequence

from poolkit.cpu.codegen.builder import Variable
from poolkit.cpu.codegen.values import Type, Value
from poolkit.cpu.pooling.layer import Frame


def descend(
    frame: Frame,
    first: Value,
    last: Value,
    type_: Type,
    lanes: Sequence[int],
    take: Callable[[Value], list[Value]],
) -> Iterator[tuple[Value, list[Value]]]:
    """Each output row of a range, with the totals of the vectors that ``take`` gives for an input row.

    Each step takes in a stride of rows, in the input or not. The first few only fill the registers.
    """
    b, steps = frame.b, frame.layer.rows
    assert steps.kernel and steps.stride and steps.dilation == 1
    histories = [_History(frame, b.constant(type_, 0, count)) for count in lanes]
    for out in b.range(first - (steps.kernel - 1) // steps.stride, last):
        entering = [
            take(frame.rows.stop(out) - back) for back in range(min(steps.kernel, steps.stride), 0, -1)
        ]
        totals = [history.advance([row[i] for row in entering]) for i, history in enumerate(histories)]
        with b.when(out >= first):
            yield out, totals


class _History:
    """What one vector's width remembers of the rows above."""

    def __init__(self, frame: Frame, empty: Value) -> None:
        """What it starts with is gone before the first output."""
        steps, self.frame = frame.layer.rows, frame
        assert steps.kernel and steps.stride
        # A max of twice as many rows is that of the last, and of one from further up.
        self.doubles = frame.reducer.idempotent and steps.stride == 1
        spans = [2**i for i in range((steps.kernel - 1).bit_length())]
        delays = (
            [min(span, steps.kernel - span) for span in spans]
            if self.doubles
            else [steps.kernel - steps.stride]
        )
        self.lines = [[frame.b.variable(empty) for _ in range(delay)] for delay in delays]

    def advance(self, rows: list[Value]) -> Value:
        """The total of the window that ends with these rows."""
        b, reducer = self.frame.b, self.frame.reducer
        if not self.doubles:
            return reducer.fold(b, _shift(self.lines[0], rows))
        (total,) = rows
        for line in self.lines:
            total = reducer.combine(b, _shift(line, [total])[0], total)
        return total


def _shift(line: list[Variable], entering: list[Value]) -> list[Value]:
    """All that the line held, and what enters. It keeps the last of these."""
    values = [*(variable.get() for variable in line), *entering]
    for variable, value in zip(line, values[len(entering) :], strict=True):
        variable.set(value)
    return values
