"""Which cell of an array a border shows outside it."""

from poolkit.cpu.codegen.builder import Builder
from poolkit.cpu.codegen.values import Value

#: The borders that show cells from deeper inside the array than its edge.
REPEATING = ("reflect", "symmetric", "wrap")


def shown_cell(b: Builder, border: str | None, cell: Value, size: Value) -> Value:
    """For any place along an axis. A border that shows no cell gives the nearest, which is safe to load."""
    if border not in REPEATING:
        return cell.clamp(0, size - 1)
    period = {"reflect": (size * 2 - 2).max(1), "symmetric": size * 2, "wrap": size}[border]
    phase = b.variable((cell < 0).select(cell + period, (cell >= period).select(cell - period, cell)))
    with b.when(~phase.within(period), rare=True):
        remainder = abs(cell) % period
        phase.set(((cell < 0) & remainder.ne(0)).select(period - remainder, remainder))
    if border == "wrap":
        return phase.get()
    return phase.min(period - phase - int(border == "symmetric"))
