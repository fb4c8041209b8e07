"""Covering a run of elements with vectors, without touching memory past its end."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass

from poolkit.core.integers import floor_power_of_two
from poolkit.cpu.codegen.builder import Builder, Index
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.codegen.values import BOOL, I32, U8, U16, Value


def has_masks(target: Target) -> bool:
    """Whether masked loads and stores of every type are as quick as plain ones."""
    return target.name == "avx512"


def ceil_power_of_two(number: int) -> int:
    return floor_power_of_two(2 * number - 1)


def widest_within(length: int, *choices: int) -> int:
    """The first of these lane counts that a run is long enough for, or 1. All lengths share a few kernels."""
    return next((lanes for lanes in choices if length >= lanes), 1)


@dataclass(frozen=True)
class Run:
    """The last vector is either masked, or steps back over its neighbour."""

    lanes: int
    masked: bool = False

    @classmethod
    def of(cls, shortest: int, most: int, masks: bool) -> "Run":
        """For runs of at least ``shortest`` elements. With ``masks``, a short one takes a single vector."""
        most = floor_power_of_two(most)
        if shortest >= most:
            return cls(most)
        if masks and shortest > 1:
            return cls(int(ceil_power_of_two(shortest)), True)
        return cls(int(floor_power_of_two(shortest)))

    def sweep(self, b: Builder, count: Index, width: int = 1) -> Iterator[tuple[Value, Value | None]]:
        """Each vector's first element and its mask, which has ``width`` lanes for an element.

        A mask is filled up to a power of two, since LLVM would build any other bit by bit.
        """
        if not self.masked:
            yield from ((at, None) for at in b.sweep(count, self.lanes))
            return
        lanes = ceil_power_of_two(self.lanes * width)
        type_ = I32 if lanes <= 16 else U16 if lanes == 32 or lanes > 128 else U8
        elements = b.vector(type_, [lane // width for lane in range(lanes)])
        if isinstance(count, int) and count <= self.lanes:
            yield b.word(0), elements < count
            return
        for at in b.range(0, count, self.lanes):
            yield at, elements < (b.word(count) - at).min(self.lanes).to(type_)


def ladder(most: int, masks: bool) -> tuple[Run, ...]:
    """Ever narrower vectors, of which `fitting` finds one for a run of any length."""
    widths = [most >> shift for shift in range(most.bit_length())]
    if masks:
        return tuple(Run(lanes, lanes > 1) for lanes in widths[:3] if lanes >= min(most, 4))
    return tuple(Run(lanes) for lanes in widths if lanes != 2 or most < 16)


def fitting(b: Builder, runs: Sequence[Run], count: Value) -> Iterator[Run]:
    """Each of the runs, in a branch that is taken if it suits so many elements. The last takes the rest."""
    is_open = b.constant(BOOL, 1)
    for run, narrower in zip(runs, [*runs[1:], None], strict=True):
        suits = is_open
        if narrower:
            suits &= count > narrower.lanes if run.masked else count >= run.lanes
        with b.when(suits) if runs[1:] else nullcontext():
            yield run
        is_open &= ~suits
