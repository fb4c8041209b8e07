"""A TIFF's tiles or strips, written in any order by any process, and then listed in its directories.

Each lies between its length and a copy of its last four bytes, as GDAL wants of a cloud-optimised GeoTIFF.
"""

import math
import struct
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import tifffile

from poolkit.cli.files.parts import Index
from poolkit.core.dtypes import DType, NDArray
from poolkit.core.integers import ceil_div

_MARGIN = 4
_CODEC_OPTIONS: dict[str, dict[str, int]] = {"packbits": {"axis": -2}, "jpeg": {"level": 95}}


@dataclass(frozen=True)
class Tiling:
    """How the pages of one level are cut. A strip is as wide as the page, and the last is not padded."""

    planes: tuple[int, ...]
    height: int
    width: int
    samples: int
    dtype: DType
    rows: int
    columns: int
    is_tiled: bool
    bits: int | None = None
    """Of a sample, if they do not fill its type."""

    @property
    def counts(self) -> tuple[int, ...]:
        return (*self.planes, ceil_div(self.height, self.rows), ceil_div(self.width, self.columns))

    @property
    def count(self) -> int:
        return math.prod(self.counts)

    @property
    def nbytes(self) -> int:
        """Of one segment, uncompressed."""
        return self.rows * ceil_div(self.columns * self.samples * (self.bits or 8 * self.dtype.itemsize), 8)

    @property
    def grid(self) -> tuple[int, ...]:
        return (*(1,) * len(self.planes), self.rows, self.columns, self.samples)

    def cut(self, index: Index, values: NDArray) -> Iterator[tuple[int, NDArray]]:
        """The number and the cells of each segment in a part of shape (*planes, height, width, samples)."""
        firsts = [part.start // size for part, size in zip(index[:-1], self.grid, strict=False)]
        spans = [
            range(ceil_div(length, size)) for length, size in zip(values.shape[:-1], self.grid, strict=False)
        ]
        for at in product(*spans):
            *plane, row, column = at
            cells = values[tuple(plane)][row * self.rows :, column * self.columns :][
                : self.rows, : self.columns
            ]
            if self.is_tiled and cells.shape[:2] != (self.rows, self.columns):
                cells = np.pad(
                    cells, [(0, self.rows - cells.shape[0]), (0, self.columns - cells.shape[1]), (0, 0)]
                )
            yield int(np.ravel_multi_index(tuple(np.add(firsts, at)), self.counts)), self._packed(cells)

    def _packed(self, cells: NDArray) -> NDArray:
        """Samples of few bits follow each other from the highest bit on, and each row starts a byte."""
        if self.bits is None:
            return cells
        if self.bits > 1:
            cells = cells[..., None] >> np.arange(self.bits, dtype=cells.dtype)[::-1] & 1
        return np.packbits(cells.reshape(len(cells), -1), axis=1)[..., None]


@dataclass(frozen=True)
class InPlace:
    """Uncompressed tiles, whose places are known beforehand."""

    tiling: Tiling
    path: Path
    start: int

    @property
    def grid(self) -> Sequence[int]:
        return self.tiling.grid

    @property
    def pitch(self) -> int:
        return self.tiling.nbytes + 2 * _MARGIN

    def __setitem__(self, index: Index, values: NDArray) -> None:
        tiling, framed = self.tiling, np.empty(self.pitch, np.uint8)
        framed[:_MARGIN].view("<u4")[0] = tiling.nbytes
        with self.path.open("rb+") as file:
            for number, cells in tiling.cut(index, values):
                framed[_MARGIN:-_MARGIN].view(cells.dtype).reshape(cells.shape)[...] = cells
                framed[-_MARGIN:] = framed[-2 * _MARGIN : -_MARGIN]
                file.seek(self.start + number * self.pitch)
                file.write(framed.data)

    def gather(self, file: BinaryIO) -> tuple[NDArray, NDArray]:
        """The offset and the length of each."""
        count = self.tiling.count
        return self.start + _MARGIN + self.pitch * np.arange(count), np.full(count, self.tiling.nbytes)


@dataclass(frozen=True)
class Spilled:
    """Compressed segments, which wait in scratch files until all that come before them are known."""

    tiling: Tiling
    folder: Path
    compression: str
    predictor: int

    @property
    def grid(self) -> Sequence[int]:
        return self.tiling.grid

    def _encoded(self, cells: NDArray) -> bytes:
        data: Any = np.ascontiguousarray(cells)
        data = tifffile.TIFF.PREDICTORS[self.predictor](data, axis=-2) if self.predictor > 1 else data
        encode = tifffile.TIFF.COMPRESSORS[code(self.compression)]
        return bytes(encode(data, **_CODEC_OPTIONS.get(self.compression, {})))

    def __setitem__(self, index: Index, values: NDArray) -> None:
        spill, entries = self.folder / uuid.uuid4().hex, []
        with spill.open("wb") as file:
            for number, cells in self.tiling.cut(index, values):
                data = self._encoded(cells)
                entries.append((number, file.tell(), len(data)))
                file.writelines([struct.pack("<I", len(data)), data, data[-_MARGIN:].rjust(_MARGIN)])
        # Listed last, and by a rename, so that a worker that dies and is replaced leaves no half of an entry.
        np.array(entries, np.int64).tofile(spill.with_suffix(".new"))
        spill.with_suffix(".new").replace(spill.with_suffix(".list"))

    def gather(self, file: BinaryIO) -> tuple[NDArray, NDArray]:
        """Append the segments in order, and free each scratch file after its last."""
        found = {
            number: (listing.with_suffix(""), offset, length)
            for listing in self.folder.glob("*.list")
            for number, offset, length in np.fromfile(listing, np.int64).reshape(-1, 3).tolist()
        }
        if len(found) != self.tiling.count:
            raise OSError(
                f"only {len(found)} of {self.tiling.count} tiles arrived; do the workers see this folder?"
            )
        last = {spill: number for number, (spill, _, _) in sorted(found.items())}
        offsets, lengths = np.empty((2, len(found)), np.int64)
        for number, (spill, offset, length) in sorted(found.items()):
            offsets[number], lengths[number] = file.tell() + _MARGIN, length
            with spill.open("rb") as source:
                source.seek(offset)
                file.write(source.read(length + 2 * _MARGIN))
            if last[spill] == number:
                spill.unlink()
        return offsets, lengths


def code(compression: str) -> int:
    """TIFF's number for it."""
    return int(tifffile.COMPRESSION["ADOBE_DEFLATE" if compression == "deflate" else compression.upper()])
