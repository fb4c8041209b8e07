"""Arrays in files, read and written a part at a time."""

import math
import uuid
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from poolkit.cli.arrays import Array
from poolkit.core.dtypes import DType, NDArray

#: A larger input is streamed.
STREAMED_BYTES = 128 << 20
CHUNK_BYTES = 16 << 20
#: The most that is ever decoded at once: one chunk or strip.
LARGEST_PIECE_BYTES = 1 << 30
LARGEST_BYTES = 1 << 44
_MAPPED_BYTES = 16 << 20
_SHORTEST_RUN = 16
#: A chunk that spans these is made of whole tiles of any output, and of whole blocks of most levels.
_PREFERRED = (("X", 512), ("Y", 512), ("Z", 16), ("Q", 16), ("X", 1024), ("Y", 1024))

#: For each axis a slice with a start and a stop, both within the array.
Index: TypeAlias = tuple[slice, ...]


def split(index: Sequence[Any], steps: Sequence[int]) -> Iterator[tuple[Index, Index]]:
    """The pieces of some slices or ranges: where each lies in the array, and where within that part."""
    axes = [
        [
            (slice(at, min(at + step, part.stop)), slice(at - part.start, at - part.start + step))
            for at in range(part.start, part.stop, step)
        ]
        for part, step in zip(index, steps, strict=True)
    ]
    return (tuple(zip(*piece, strict=True)) for piece in product(*axes))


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
    finish: Callable[[], object] = tuple


@dataclass(frozen=True)
class Uncompressed:
    """An array that lies plainly in a file."""

    path: Path
    offset: int
    shape: tuple[int, ...]
    dtype: DType

    @property
    def grid(self) -> Sequence[int]:
        return (*(1,) * (len(self.shape) - 1), _SHORTEST_RUN)

    @property
    def strides(self) -> list[int]:
        return [math.prod(self.shape[axis + 1 :]) * self.dtype.itemsize for axis in range(len(self.shape))]

    def __getitem__(self, index: Index) -> NDArray:
        """A slab at a time is mapped, since the pages around those in use count as memory too."""
        values = np.empty([part.stop - part.start for part in index], self.dtype)
        for stored, given in split(index, [max(_MAPPED_BYTES // stride, 1) for stride in self.strides]):
            values[given] = np.memmap(self.path, self.dtype, "r", self.offset, self.shape)[stored]
        return values

    def __setitem__(self, index: Index, values: NDArray) -> None:
        """Not through a mapping, where a full disk is a signal, and two hosts would spoil a shared page."""
        outer = max((axis for axis, size in enumerate(values.shape) if size < self.shape[axis]), default=0)
        places = (np.arange(part.start, part.stop) * n for part, n in zip(index, self.strides, strict=True))
        starts = sum(np.ix_(*(own if axis < outer else own[:1] for axis, own in enumerate(places))))
        runs = np.ascontiguousarray(values, self.dtype).reshape(np.size(starts), -1)
        with self.path.open("rb+") as file:
            for start, run in zip(np.ravel(starts).tolist(), runs, strict=True):
                file.seek(self.offset + start)
                file.write(run.data)

    def whole(self) -> "Uncompressed":
        if (size := self.path.stat().st_size) < (end := self.offset + self.shape[0] * self.strides[0]):
            raise ValueError(f"it is truncated, with {size} of {end} bytes")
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

    def read(index: Index) -> Any:
        return np.asanyarray(source[index], dtype)

    if math.prod(shape) * dtype.itemsize <= STREAMED_BYTES and not is_large:
        return read(tuple(slice(0, size) for size in shape))
    chunk = _chunk(shape, dtype.itemsize, kinds, pieces or (1,) * len(shape))
    spans = [
        [range(n)[i : i + step] for i in range(0, n, step)] for n, step in zip(shape, chunk, strict=True)
    ]
    data = lazy(read, spans, (np.ma if getattr(source, "has_mask", False) else np).empty(0, dtype))
    data.read = read
    return data


def lazy(read: Callable[[Index], NDArray], spans: Sequence[Sequence[range]], like: NDArray) -> Array:
    """A Dask array with a chunk for each combination of the axes' spans, which may overlap."""
    import dask
    import dask.array as da

    def part(block_id: Sequence[int] = ()) -> NDArray:
        return read(tuple(slice(own[i].start, own[i].stop) for own, i in zip(spans, block_id, strict=True)))

    chunks, meta = tuple(tuple(map(len, axis)) for axis in spans), like.reshape((0,) * len(spans))
    with dask.annotate(priority=priority):
        return da.map_blocks(part, name=f"read-{uuid.uuid4().hex}", chunks=chunks, meta=meta)


def priority(key: tuple[Any, ...]) -> int:
    """Reads follow a Z curve, on which the chunks under any tile of a coarser level come in one run.

    In Dask's own order, the parts of coarse tiles pile up while they wait for their neighbours.
    """
    place = 0
    for bit in reversed(range(max(key[1:]).bit_length())):
        for index in key[1:]:
            place = 2 * place + (index >> bit & 1)
    return -1 - place


def _chunk(shape: Sequence[int], itemsize: int, kinds: str, pieces: Sequence[int]) -> tuple[int, ...]:
    """Pieces, doubled while they fit: to whole pixels, to the preferred spans, then from the inside out."""
    chunk, inner_first = [*map(min, pieces, shape)], range(len(shape))[::-1]
    goals = [(len(shape) - 1, shape[-1])] if kinds[-1] not in "YX" else []
    goals += [(i, span) for kind, span in _PREFERRED for i in inner_first if kinds[i] == kind]
    for axis, span in [*goals, *((i, shape[i]) for i in inner_first)]:
        while chunk[axis] < min(span, shape[axis]) and 2 * math.prod(chunk) * itemsize <= CHUNK_BYTES:
            chunk[axis] = min(2 * chunk[axis], shape[axis])
    return tuple(chunk)
