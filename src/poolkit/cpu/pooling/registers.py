"""Neighbouring windows along a row whose cells are in registers.

With vectors as wide as a cache line, a load at any tap straddles two lines, and a shuffle is cheaper.
"""

from collections.abc import Callable, Sequence
from functools import cache

from poolkit.core.integers import ceil_div
from poolkit.cpu.codegen.values import Value, join
from poolkit.cpu.pooling.layer import Frame
from poolkit.cpu.pooling.pieces import Pieces


class Row:
    """Elements count from the first window's first cell. All levels have the type of the cells."""

    def __init__(
        self,
        frame: Frame,
        pieces: Pieces,
        channels: int,
        size: int,
        load: Callable[[int], Value],
        registers: int,
    ) -> None:
        """``load`` gives one of the ``registers`` by its number. Each has ``size`` elements.

        A window that reaches past them gets anything.
        """
        steps = frame.layer.columns
        assert steps.kernel and steps.stride
        self.frame, self.pieces, self.channels = frame, pieces, channels
        self.size, self.load, self.registers = size, load, registers
        self.kernel, self.stride, self.spacing = steps.kernel, steps.stride, steps.dilation * channels
        self._register = cache(self._make_register)

    def taps(self, outputs: Sequence[int]) -> list[Value]:
        """Each cell of the windows of these elements of the output."""
        return [self._gather(0, tap, self._scaled(outputs, self.stride)) for tap in range(self.kernel)]

    def windows(self, outputs: Sequence[int]) -> Value:
        """Their totals."""
        if self.pieces.in_pairs:
            level = self.stride.bit_length() - 1
            return self._fold([(level, tap) for tap in range(self.kernel // self.stride)], outputs)
        taps = [piece for _, group in self.pieces.groups for piece in group]
        return self._fold(taps, self._scaled(outputs, self.stride))

    def _scaled(self, elements: Sequence[int], factor: int) -> list[int]:
        """The same channels of the cells whose numbers are so many times as large."""
        return [e // self.channels * factor * self.channels + e % self.channels for e in elements]

    def _make_register(self, level: int, number: int) -> Value:
        if not level:
            return self.load(number)
        elements, radix = range(number * self.size, (number + 1) * self.size), self.pieces.radix
        if self.pieces.in_pairs:
            return self._fold([(level - 1, 0), (level - 1, 1)], self._scaled(elements, 2))
        return self._fold([(level - 1, i * radix ** (level - 1)) for i in range(radix)], elements)

    def _fold(self, taps: Sequence[tuple[int, int]], firsts: Sequence[int]) -> Value:
        return self.frame.reducer.fold(
            self.frame.b, [self._gather(level, tap, firsts) for level, tap in taps]
        )

    def _gather(self, level: int, tap: int, firsts: Sequence[int]) -> Value:
        """By shuffles of two registers at a time, which the processor has an instruction for."""
        size, parts, elements = self.size, [], [first + tap * self.spacing for first in firsts]
        last = ceil_div(self.registers, 2**level if self.pieces.in_pairs else 1) - 1
        for start in range(0, len(elements), size):
            wanted = (elements[start : start + size] + elements[-1:] * size)[:size]
            homes, places = [min(e // size, last) for e in wanted], [e % size for e in wanted]
            first, *others = sorted(set(homes))
            part, picks = self._register(level, first), places
            for other in others:
                picks = [
                    size + at if home == other else pick
                    for home, at, pick in zip(homes, places, picks, strict=True)
                ]
                part, picks = part.pick(picks, self._register(level, other)), list(range(size))
            parts.append(part.pick(picks))
        return join(parts).pick(range(len(elements)))
