"""The task graph: one task for each tile, fed with just the parts of the chunks that it needs."""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import accumulate, product
from operator import getitem
from typing import Any, NamedTuple, TypeAlias

import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph

from poolkit.core.dtypes import DType
from poolkit.core.errors import BadValueError
from poolkit.cpu.runtime.threads import single_threaded
from poolkit.integrations.dask.tiles import Piece

#: A tile may be this large, or a few of the input's own chunks if that is more.
LARGEST_TILE_BYTES = 1 << 30

#: From a tile's inputs to its outputs.
Run: TypeAlias = Callable[..., Sequence[Any]]


class Output(NamedTuple):
    chunks: tuple[tuple[int, ...], ...]
    dtype: DType
    masked: bool = False

    @property
    def meta(self) -> Any:
        return (np.ma if self.masked else np).empty((0,) * len(self.chunks), self.dtype)


def _parts(cells: range, edges: Sequence[int]) -> list[tuple[int, slice | None]]:
    """Each chunk that holds some of the cells, and which of its own; None for all."""
    parts: list[tuple[int, slice | None]] = []
    chunk = min(bisect_right(edges, cells.start), len(edges) - 1) - 1
    while not parts or edges[chunk] < cells.stop:
        start, size = edges[chunk], edges[chunk + 1] - edges[chunk]
        own = slice(max(cells.start - start, 0), min(cells.stop - start, size))
        parts.append((chunk, None if own == slice(0, size) else own))
        chunk += 1
    return parts


def _cut(slices: tuple[slice, ...], chunk: Any) -> Any:
    """A copy, since a view would keep the whole chunk in memory."""
    return chunk[slices].copy()


def _joined(parts: Sequence[Any], counts: Sequence[int], axis: int = 0) -> Any:
    if len(parts) == 1:
        return parts[0]
    each = len(parts) // counts[axis]
    rows = [_joined(parts[i : i + each], counts, axis + 1) for i in range(0, len(parts), each)]
    masked = any(hasattr(row, "mask") for row in rows)
    return rows[0] if len(rows) == 1 else (np.ma if masked else np).concatenate(rows, axis)


def _on_chunks(run: Run, *inputs: Any) -> Any:
    with single_threaded():
        results = run(*inputs)
    return results[0] if len(results) == 1 else results


def _on_parts(run: Run, counts: Sequence[int], *inputs: Any) -> Any:
    return _on_chunks(run, *(_joined(parts, counts) for parts in inputs))


class _Tasks(Mapping[Any, Any]):
    """Tasks that are made when they are asked for, so that a graph costs little until it runs.

    A tile's key is its name and index. The key of a part of a chunk has the input and the part's place too.
    """

    def __init__(
        self, name: str, arrays: list[Any], pieces: list[list[Piece]], run: Run, placed: bool
    ) -> None:
        self._name, self._inputs = name, [array.name for array in arrays]
        self._pieces, self._run, self._placed = pieces, run, placed
        edges = ([0, *accumulate(sizes)] for sizes in arrays[0].chunks)
        self._parts = [
            [_parts(p.cells, ends) for p in axis] for axis, ends in zip(pieces, edges, strict=True)
        ]
        uncut = (sum(cells is None for parts in axis for _, cells in parts) for axis in self._parts)
        self._cuts = math.prod(sum(map(len, axis)) for axis in self._parts) - math.prod(uncut)
        are_chunks = all(parts == [(i, None)] for axis in self._parts for i, parts in enumerate(axis))
        self._shared = partial(_on_chunks, run) if are_chunks and not placed else None

    def __len__(self) -> int:
        return math.prod(map(len, self._pieces)) + self._cuts * len(self._inputs)

    def __iter__(self) -> Iterator[Any]:
        for index in product(*(range(len(axis)) for axis in self._pieces)):
            yield self._name, *index
            for number, name in enumerate(self._inputs if self._cuts else ()):
                yield from (key for key in self._sources(number, index) if key[0] != name)

    def __getitem__(self, key: Any) -> Any:
        try:
            if key[0] == self._name:
                return self._tile(key[1:])
            if key[0] == f"part-{self._name}":
                return self._part(*key[1:])
        except (TypeError, IndexError):  # Dask asks whether all kinds of things are keys.
            pass
        raise KeyError(key)

    def _sources(self, number: int, index: Sequence[int]) -> list[Any]:
        """The keys of what a tile takes from one input."""
        keys: list[Any] = []
        for place, part in enumerate(product(*map(getitem, self._parts, index))):
            chunk, cells = zip(*part, strict=True) if part else ((), ())
            keys.append(
                (f"part-{self._name}", number, place, *index)
                if any(cells)
                else (self._inputs[number], *chunk)
            )
        return keys

    def _tile(self, index: Sequence[int]) -> Any:
        counts = [*map(len, map(getitem, self._parts, index))]
        if self._shared:
            return self._shared, *[(name, *index) for name in self._inputs]
        run = partial(self._run, [*map(getitem, self._pieces, index)]) if self._placed else self._run
        return partial(_on_parts, run, counts), *[self._sources(i, index) for i in range(len(self._inputs))]

    def _part(self, number: int, place: int, *index: int) -> Any:
        chunk, slices = list[int](), list[slice]()
        for parts in reversed([*map(getitem, self._parts, index)]):
            place, (own, cells) = place // len(parts), parts[place % len(parts)]
            chunk, slices = [own, *chunk], [cells or slice(None), *slices]
        return partial(_cut, tuple(slices)), (self._inputs[number], *chunk)


def build(
    label: str,
    arrays: list[Any],
    pieces: list[list[Piece]],
    run: Run,
    outputs: Sequence[Output],
    placed: bool = False,
) -> list[Any]:
    """The inputs all have the same chunks. If ``placed``, ``run`` takes its tile's pieces before them."""
    x = arrays[0]
    tile = [max(len(piece.cells) for piece in axis) for axis in pieces]
    if math.prod(tile) * x.itemsize > max(LARGEST_TILE_BYTES, 9 * math.prod(x.chunksize) * x.itemsize):
        raise BadValueError(
            f"the windows need tiles of shape {tuple(tile)} in memory at once, over 1 GiB; "
            "shrink the array with block_reduce first, or choose an output_size that divides it"
        )
    name = f"poolkit-{label}-{tokenize(run, [array.name for array in arrays], outputs[0].chunks)}"
    graph = HighLevelGraph.from_collections(name, _Tasks(name, arrays, pieces, run, placed), arrays)
    tiles = da.Array(graph, name, outputs[0].chunks, meta=outputs[0].meta)
    if len(outputs) == 1:
        return [tiles]
    return [tiles.map_blocks(getitem, i, chunks=y.chunks, meta=y.meta) for i, y in enumerate(outputs)]
