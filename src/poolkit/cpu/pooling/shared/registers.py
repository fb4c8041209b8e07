"""Neighbouring windows along a row whose cells are in registers.

With vectors as wide as a cache line, a load at any tap straddles two lines, and a shuffle is cheaper.
"""

from collections.abc import Callable, Sequence
from functools import cache

from poolkit.core.integers import ceil_div
from poolkit.cpu.pooling.shared.frame import Frame
from poolkit.cpu.pooling.shared.pieces import Pieces
from poolkit.cpu.reducers.state import State


class Row:
    """Elements count from the first window's first cell. All levels have the type of the cells."""

    def __init__(
        self,
        frame: Frame,
        pieces: Pieces,
        channels: int,
        size: int,
        load: Callable[[int], State],
        registers: int,
    ) -> None:
        """``load`` gives one of the ``registers`` by its number. Each has ``size`` elements.

        A window that reaches past them gets anything.
        """
        steps = frame.layer.columns
        assert steps.kernel and steps.stride
        self.frame = frame
        self.pieces = pieces
        self.channels = channels
        self.size = size
        self.load = load
        self.registers = registers
        self.kernel = steps.kernel
        self.stride = steps.stride
        self.spacing = steps.dilation * channels
        self._register = cache(self._make_register)

    def taps(self, outputs: Sequence[int]) -> list[State]:
        """Each cell of the windows of these elements of the output."""
        return [self._gather(0, tap, self._scaled(outputs, self.stride)) for tap in range(self.kernel)]

    def windows(self, outputs: Sequence[int]) -> State:
        """Their totals."""
        if self.pieces.in_pairs:
            level = self.stride.bit_length() - 1
            return self._fold([(level, tap) for tap in range(self.kernel // self.stride)], outputs)
        taps = [piece for _, group in self.pieces.groups for piece in group]
        return self._fold(taps, self._scaled(outputs, self.stride))

    def _scaled(self, elements: Sequence[int], factor: int) -> list[int]:
        """The same channels of the cells whose numbers are so many times as large."""
        return [e // self.channels * factor * self.channels + e % self.channels for e in elements]

    def _make_register(self, level: int, number: int) -> State:
        if not level:
            return self.load(number)
        elements = range(number * self.size, (number + 1) * self.size)
        radix = self.pieces.radix
        if self.pieces.in_pairs:
            return self._fold([(level - 1, 0), (level - 1, 1)], self._scaled(elements, 2))
        return self._fold([(level - 1, i * radix ** (level - 1)) for i in range(radix)], elements)

    def _fold(self, taps: Sequence[tuple[int, int]], firsts: Sequence[int]) -> State:
        return self.frame.reducer.fold(
            self.frame.b, [self._gather(level, tap, firsts) for level, tap in taps]
        )

    def _gather(self, level: int, tap: int, firsts: Sequence[int]) -> State:
        """By shuffles of two registers at a time, which the processor has an instruction for."""
        size = self.size
        parts = []
        elements = [first + tap * self.spacing for first in firsts]
        last = ceil_div(self.registers, 2**level if self.pieces.in_pairs else 1) - 1
        for start in range(0, len(elements), size):
            wanted = (elements[start : start + size] + elements[-1:] * size)[:size]
            homes = [min(element // size, last) for element in wanted]
            places = [element % size for element in wanted]
            first, *others = sorted(set(homes))
            part = self._register(level, first)
            picks = places
            for other in others:
                picks = [
                    size + at if home == other else pick
                    for home, at, pick in zip(homes, places, picks, strict=True)
                ]
                part = part.pick(picks, self._register(level, other))
                picks = list(range(size))
            parts.append(part.pick(picks))
        return State.joined(parts).pick(range(len(elements)))
