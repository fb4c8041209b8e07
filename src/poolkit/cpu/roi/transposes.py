"""Moving between planes and vectors of channels."""

from collections.abc import Callable
from typing import NamedTuple

from poolkit.core.integers import ceil_div, floor_power_of_two
from poolkit.core.sizes import least, most, where
from poolkit.cpu.codegen.builder import Index, KernelBuilder, Pointer
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.codegen.values import Type, Value, join, transpose

#: A copy in squares of a shorter side gains nothing.
LEAST_SQUARE = 4
#: Going through a bin's taps takes as long as so many lanes do.
_LOOP_LANES = 24


def widest_square(target: Target) -> int:
    return max(target.vector_bytes // 4, 8)


def best_lanes(channels: int, limit: int) -> int:
    """The last vector repeats some channels of the one before, so the widest is not always the quickest."""
    wide = floor_power_of_two(least(channels, limit))
    narrow = most(wide // 2, 1)
    wide_cost, narrow_cost = (ceil_div(channels, lanes) * (lanes + _LOOP_LANES) for lanes in (wide, narrow))
    return int(where(narrow_cost < wide_cost, narrow, wide))


class Matrix(NamedTuple):
    start: Pointer
    row_bytes: Index


def copy_transposed(
    b: KernelBuilder,
    source: Matrix,
    target: Matrix,
    shape: tuple[Index, Index],
    square: int,
    type_: Type,
    convert: Callable[[Value], Value] = lambda value: value,
    ahead: Index | None = None,
) -> None:
    """``shape`` is the source's, and at least a square. Lines so far ``ahead`` of it are asked for."""
    for row in b.sweep(shape[0], square):
        lines = [source.start + (row + i) * source.row_bytes for i in range(square)]
        for column in b.sweep(shape[1], square):
            places = [line + column * type_.size for line in lines]
            for i, value in enumerate(transpose([convert(place.load(type_, square)) for place in places])):
                (target.start + row * value.type.size + (column + i) * target.row_bytes).store(value)
            if ahead is not None:
                for place in places:
                    (place + ahead).prefetch()


def load_transposed(source: Pointer, type_: Type, rows: int, columns: int) -> list[Value]:
    """`transposed` of a dense matrix in memory."""
    lanes = max(rows, columns)
    vectors = [(source + i * lanes * type_.size).load(type_, lanes) for i in range(min(rows, columns))]
    return _transposed(vectors, rows, columns)


def transposed(rows: list[Value]) -> list[Value]:
    """A matrix column by column, in vectors as long as its longer side. Its sides are powers of two."""
    each = max(len(rows) // rows[0].lanes, 1)
    return _transposed(
        [join(rows[i : i + each]) for i in range(0, len(rows), each)], len(rows), rows[0].lanes
    )


def _transposed(vectors: list[Value], rows: int, columns: int) -> list[Value]:
    lanes, count = vectors[0].lanes, len(vectors)
    if rows == columns:
        return transpose(vectors)
    # Each round rotates the bits of an element's number by one.
    for _ in range(count.bit_length() - 1):
        if rows < columns:
            halves = [[first + i // 2 + i % 2 * lanes for i in range(lanes)] for first in (0, lanes // 2)]
            vectors = [
                vectors[i].pick(half, vectors[i + count // 2]) for i in range(count // 2) for half in halves
            ]
        else:
            pairs = range(0, count, 2)
            vectors = [
                vectors[i].pick(range(odd, 2 * lanes, 2), vectors[i + 1]) for odd in (0, 1) for i in pairs
            ]
    return vectors


def store_all(target: Pointer, vectors: list[Value]) -> None:
    """One after the other."""
    for i, vector in enumerate(vectors):
        (target + i * vector.lanes * vector.type.size).store(vector)
