"""Arrays in files, read and written a part at a time."""

import math
import os
import uuid
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from poolkit.cli.arrays import Array
from poolkit.core.dtypes import DType, NDArray

#: A larger input is streamed.
STREAMED_BYTES = 128 << 20
CHUNK_BYTES = 16 << 20
#: The most that is ever decoded at once: a whole PNG or JPEG, or one chunk or strip of another file.
LARGEST_PIECE_BYTES = 1 << 30
LARGEST_BYTES = 1 << 44
_MAPPED_BYTES = 16 << 20
#: A chunk that spans these is made of whole tiles of any output, and of whole blocks of most levels.
_PREFERRED = (("X", 512), ("Y", 512), ("Z", 16), ("Q", 16), ("X", 1024), ("Y", 1024))

Index: TypeAlias = tuple[slice, ...]


def cells_of(index: Any, shape: Sequence[int]) -> list[range]:
    """Of ``...``, or of a slice for each axis."""
    parts = (slice(None),) * len(shape) if index is ... else index
    return [range(size)[part] for size, part in zip(shape, parts, strict=True)]


class Sink(Protocol):
    """Where an array is stored. Any thread or process may write a part of whole ``grid`` cells."""

    @property
    def grid(self) -> Sequence[int]: ...

    def __setitem__(self, index: Index, values: NDArray) -> None: ...


class Draft(NamedTuple):
    """An output that has been laid out, and waits for its data."""

    stores: Sequence[tuple[Array, Sink]]
    keeps: Collection[str]
    """Those of ``Raster.meanings`` that it holds."""
    finish: Callable[[], None] | None = None


@dataclass(frozen=True)
class Uncompressed:
    """An array that lies plainly in a file. Only the part in use is mapped, which bounds resident memory."""

    path: Path
    offset: int
    shape: tuple[int, ...]
    dtype: DType

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def grid(self) -> Sequence[int]:
        return (1,) * self.ndim

    @property
    def end(self) -> int:
        return self.offset + math.prod(self.shape) * self.dtype.itemsize

    def __getitem__(self, index: Any) -> NDArray:
        cells = cells_of(index, self.shape)
        values = np.empty([*map(len, cells)], self.dtype)
        for stored, given in self._slabs(cells, cells):
            values[given] = np.memmap(self.path, self.dtype, "r", self.offset, self.shape)[stored]
        return values

    def __setitem__(self, index: Index, values: NDArray) -> None:
        cells = cells_of(index, self.shape)
        for stored, given in self._slabs(cells, cells):
            np.memmap(self.path, self.dtype, "r+", self.offset, self.shape)[stored] = values[given]

    def _slabs(self, cells: Sequence[range], part: Sequence[range]) -> Iterator[tuple[Index, Index]]:
        """Pieces that span little of the file, since the system also maps the pages around those in use."""
        axis = next((axis for axis, own in enumerate(cells) if len(own) > 1), 0)
        own = cells[axis]
        if (
            len(own) > 1
            and len(own) * math.prod(self.shape[axis + 1 :]) * self.dtype.itemsize > _MAPPED_BYTES
        ):
            for half in (own[: len(own) // 2], own[len(own) // 2 :]):
                yield from self._slabs([*cells[:axis], half, *cells[axis + 1 :]], part)
        else:
            stored = tuple(slice(r.start, r.stop) for r in cells)
            starts = [r.start - whole.start for r, whole in zip(cells, part, strict=True)]
            yield stored, tuple(slice(at, at + len(r)) for at, r in zip(starts, cells, strict=True))

    def whole(self) -> "Uncompressed":
        if (size := self.path.stat().st_size) < self.end:
            raise ValueError(f"it is truncated, with {size} of {self.end} bytes")
        return self

    def reserved(self) -> "Uncompressed":
        """A full disk must be an error at this point, since under a mapping it would be a signal."""
        with self.path.open("ab") as file:
            file.truncate(max(self.end, file.tell()))
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(file.fileno(), 0, self.end)
        return self


def loaded(source: Any, kinds: str, pieces: Sequence[int] | None = None, is_large: bool = False) -> Array:
    """In memory, or lazy if it is large or one of a large set. The file is decoded in ``pieces``, if any."""
    shape, dtype = source.shape, source.dtype.newbyteorder("=")
    if dtype.kind not in "biuf":
        raise ValueError(f"it holds {dtype}, not plain numbers")
    if len(shape) < 2 or not all(shape):
        raise ValueError(f"it has shape {shape}; an image needs a height and a width")
    if math.prod(shape) * dtype.itemsize > LARGEST_BYTES:
        raise ValueError(f"its shape {shape} is past the limit of 16 TiB")
    if math.prod(pieces or ()) * dtype.itemsize > LARGEST_PIECE_BYTES:
        raise ValueError(f"its pieces of shape {pieces} are past the limit of 1 GiB")
    if math.prod(shape) * dtype.itemsize <= STREAMED_BYTES and not is_large:
        return np.asarray(source[...], dtype)
    return lazy(source, _chunk(shape, dtype.itemsize, kinds, pieces or (1,) * len(shape)))


def lazy(source: Any, chunk: Sequence[int]) -> Array:
    spans = [
        [range(at, min(at + step, size)) for at in range(0, size, step)]
        for size, step in zip(source.shape, chunk, strict=True)
    ]
    data = windows(source, spans)
    data.source = source  # An array that is computed from this one does not inherit it.
    return data


def windows(source: Any, spans: Sequence[Sequence[range]]) -> Array:
    """A Dask array with a chunk for each combination of the axes' spans, which may overlap."""
    import dask.array as da
    from dask.highlevelgraph import HighLevelGraph, MaterializedLayer

    name = f"read-{uuid.uuid4().hex}"
    tasks = {
        (name, *at): (partial(_part, source, tuple(slice(own.start, own.stop) for own in cells)),)
        for at, cells in zip(np.ndindex(*map(len, spans)), product(*spans), strict=True)
    }
    graph = HighLevelGraph({name: MaterializedLayer(tasks, {"priority": priority})}, {name: set()})
    meta = np.empty((0,) * len(spans), source.dtype.newbyteorder("="))
    return da.Array(graph, name, tuple(tuple(map(len, axis)) for axis in spans), meta=meta)


def priority(key: tuple[Any, ...]) -> int:
    """Reads follow a Z curve, on which the chunks under any tile of a coarser level come in one run.

    In Dask's own order, the parts of coarse tiles pile up while they wait for their neighbours.
    """
    place = 0
    for bit in reversed(range(max(key[1:]).bit_length())):
        for index in key[1:]:
            place = 2 * place + (index >> bit & 1)
    return -1 - place


def _part(source: Any, index: Index) -> NDArray:
    return np.asarray(source[index], source.dtype.newbyteorder("="))


def _chunk(shape: Sequence[int], itemsize: int, kinds: str, pieces: Sequence[int]) -> tuple[int, ...]:
    """Pieces, doubled while they fit: to whole pixels, to the preferred spans, then from the inside out."""
    chunk, inner_first = [*map(min, pieces, shape)], range(len(shape))[::-1]
    goals = [(len(shape) - 1, shape[-1])] if kinds[-1] not in "YX" else []
    goals += [(i, span) for kind, span in _PREFERRED for i in inner_first if kinds[i] == kind]
    for axis, span in [*goals, *((i, shape[i]) for i in inner_first)]:
        while chunk[axis] < min(span, shape[axis]) and 2 * math.prod(chunk) * itemsize <= CHUNK_BYTES:
            chunk[axis] = min(2 * chunk[axis], shape[axis])
    return tuple(chunk)
