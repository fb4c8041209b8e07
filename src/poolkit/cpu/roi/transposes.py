"""Moving between planes and vectors of channels."""

from collections.abc import Callable
from typing import NamedTuple

from poolkit.cpu.codegen.builder import Index, KernelBuilder, Pointer
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.codegen.values import Type, Value, transpose

#: A copy in squares of a shorter side gains nothing.
LEAST_SQUARE = 4


def widest_square(target: Target) -> int:
    return max(target.vector_bytes // 4, 8)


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
            for i, vector in enumerate(transpose([place.load(type_, square) for place in places])):
                value = convert(vector)
                (target.start + row * value.type.size + (column + i) * target.row_bytes).store(value)
            if ahead is not None:
                for place in places:
                    (place + ahead).prefetch()


def load_transposed(source: Pointer, type_: Type, rows: int, columns: int) -> list[Value]:
    """A dense matrix, column by column, in vectors as long as its longer side. Sides are powers of two."""
    lanes, count = max(rows, columns), min(rows, columns)
    vectors = [(source + i * lanes * type_.size).load(type_, lanes) for i in range(count)]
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
