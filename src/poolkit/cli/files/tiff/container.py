"""Laying out a TIFF of several levels, whose tiles or strips arrive in any order and from any process.

tifffile writes every directory first, with empty segments. The segments follow, and the lists are corrected.
Each lies between its length and a copy of its last four bytes, as GDAL wants of a cloud-optimised GeoTIFF.
"""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import repeat
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import tifffile

from poolkit.cli.files.parts import Index, split
from poolkit.core.dtypes import DType, NDArray
from poolkit.core.integers import ceil_div

#: How GDAL knows a cloud-optimised GeoTIFF: a text between the header and the first directory.
_PROMISES = (
    "LAYOUT=IFDS_BEFORE_DATA\nBLOCK_ORDER=ROW_MAJOR\nBLOCK_LEADER=SIZE_AS_UINT4\n"
    "BLOCK_TRAILER=LAST_4_BYTES_REPEATED\nKNOWN_INCOMPATIBLE_EDITION=NO\n "
)
_COG_PREAMBLE = f"GDAL_STRUCTURAL_METADATA_SIZE={len(_PROMISES):06} bytes\n{_PROMISES}".encode()
_CLASSIC_BYTES = 2**32 - 2**26
_WORST_GROWTH = 1.5  # LZW's, on noise.
_MARGIN = 4
_CODEC_OPTIONS: dict[str, dict[str, int]] = {"packbits": {"axis": -2}, "jpeg": {"level": 95}}


@dataclass(frozen=True)
class Layer:
    """One level of the image or of its mask.

    Uncompressed tiles go straight to their places. Other segments wait in scratch files for their turn.
    """

    shape: tuple[int, ...]
    """(*planes, height, width, samples)."""
    dtype: DType
    grid: tuple[int, ...]
    """The shape of a segment. A strip is as wide as the page, and the last is not padded."""
    is_tiled: bool
    bits: int | None
    """Of a sample, if they do not fill its type."""
    compression: str
    predictor: int
    path: Path = Path()
    """The TIFF, or else the folder of scratch files."""
    start: int = 0

    @property
    def counts(self) -> list[int]:
        return [*map(ceil_div, self.shape, self.grid)]

    @property
    def pitch(self) -> int:
        """The bytes of an uncompressed segment, with its margins."""
        *_, rows, columns, samples = self.grid
        return rows * ceil_div(columns * samples * (self.bits or 8 * self.dtype.itemsize), 8) + 2 * _MARGIN

    def __setitem__(self, index: Index, values: NDArray) -> None:
        is_in_place, width = self.compression == "none", self.grid[-2]
        for row, within in split(index, (*self.grid[:-2], *self.shape[-2:])):
            corner = np.array([part.start for part in row]) // self.grid
            first = int(np.ravel_multi_index(tuple(corner), self.counts))
            cells = np.ma.getdata(values)[within].reshape(-1, *values.shape[-2:])
            with self.path.open("rb+") if is_in_place else (self.path / str(first)).open("wb") as file:
                file.seek(self.start + first * self.pitch if is_in_place else 0)
                for at in range(0, cells.shape[1], width):
                    data = self._encoded(cells[:, at : at + width])
                    trailer = bytes(data[-_MARGIN:]).rjust(_MARGIN)
                    file.writelines([len(data).to_bytes(_MARGIN, "little"), data, trailer])
        if is_in_place and hasattr(os, "posix_fadvise"):
            with self.path.open("rb") as file:  # The disk starts at once, and written pages are reused.
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def _encoded(self, cells: Any) -> memoryview:
        if self.is_tiled and cells.shape != self.grid[-3:]:
            cells = np.pad(cells, [(0, n - own) for n, own in zip(self.grid[-3:], cells.shape, strict=True)])
        if self.bits:  # Samples follow each other from the highest bit on, and each row starts a byte.
            if self.bits > 1:
                cells = cells[..., None] >> np.arange(self.bits, dtype=np.uint8)[::-1] & 1
            cells = np.packbits(cells.reshape(len(cells), -1), axis=1)[..., None]
        cells = np.ascontiguousarray(cells)
        cells = tifffile.TIFF.PREDICTORS[self.predictor](cells, axis=-2) if self.predictor > 1 else cells
        encode = tifffile.TIFF.COMPRESSORS[_code(self.compression)]
        return memoryview(encode(cells, **_CODEC_OPTIONS.get(self.compression, {}))).cast("B")

    def gather(self, file: BinaryIO) -> list[tuple[int, int]]:
        """Appends the segments that wait, and gives the offset and the length of each."""
        count, places = math.prod(self.counts), []
        if self.compression == "none":
            return [(self.start + _MARGIN + self.pitch * i, self.pitch - 2 * _MARGIN) for i in range(count)]
        for spill in sorted(self.path.iterdir(), key=lambda spill: int(spill.name)):
            data, at = spill.read_bytes(), _MARGIN
            while at < len(data):
                places.append((file.tell() + at, int.from_bytes(data[at - _MARGIN : at], "little")))
                at += places[-1][1] + 2 * _MARGIN
            file.write(data)
            spill.unlink()
        if len(places) != count:
            raise OSError(f"only {len(places)} of {count} tiles arrived; do the workers see this folder?")
        return places


def _code(compression: str) -> int:
    return int(tifffile.COMPRESSION["ADOBE_DEFLATE" if compression == "deflate" else compression.upper()])


def lay_out(path: Path, layers: Sequence[Layer], options: Sequence[Mapping[str, Any]], is_cog: bool) -> Any:
    """``options`` are tifffile's for each layer. Gives each layer as a sink, and what to call afterwards."""
    growth = 1 if layers[0].compression == "none" else _WORST_GROWTH
    size = growth * sum(math.prod(layer.counts) * layer.pitch for layer in layers)
    with tifffile.TiffWriter(path, bigtiff=size > _CLASSIC_BYTES, byteorder="<", ome=False) as writer:
        writer.filehandle.write(_COG_PREAMBLE * is_cog)
        for layer, own in zip(layers, options, strict=True):
            cut = {"tile": layer.grid[-3:-1]} if layer.is_tiled else {"rowsperstrip": layer.grid[-3]}
            # Only compressed segments may be empty, so the others pass for those until they are listed.
            codec = _code(layer.compression.replace("none", "deflate"))
            empty = repeat(b"", math.prod(layer.counts))
            writer.write(empty, dtype=layer.dtype, compression=codec, predictor=layer.predictor, **cut, **own)
    end, sinks = path.stat().st_size, list[Layer]()
    for number, layer in enumerate(reversed(layers)):  # The coarsest data come first.
        if layer.compression == "none":
            sinks.insert(0, replace(layer, path=path, start=end + end % 2))
            end = sinks[0].start + math.prod(layer.counts) * layer.pitch
        else:
            sinks.insert(0, replace(layer, path=path.with_name(f"layer{number}")))
            sinks[0].path.mkdir()
    return sinks, partial(_finish, path, sinks)


def _finish(path: Path, layers: Sequence[Layer]) -> None:
    with path.open("ab") as file:
        gathered = [layer.gather(file) for layer in reversed(layers)]
    with tifffile.TiffFile(path, mode="r+b") as tiff:
        main = [*tiff.pages]
        nested = [*zip(*(page.pages or () for page in main), strict=True)] if main[0].subifds else []
        pages = iter([*main, *(page for level in nested for page in level)])
        for layer, places in zip(layers, reversed(gathered), strict=True):
            done, kind = 0, "Tile" if layer.is_tiled else "Strip"
            while done < len(places):
                page = next(pages)
                offsets, lengths = zip(*places[done : (done := done + len(page.dataoffsets))], strict=True)
                page.tags[f"{kind}Offsets"].overwrite(offsets)
                page.tags[f"{kind}ByteCounts"].overwrite(lengths)
                page.tags["Compression"].overwrite(_code(layer.compression))
                if layer.bits and layer.dtype != bool:
                    page.tags["BitsPerSample"].overwrite([layer.bits] * page.samplesperpixel)
                    if colours := page.tags.get("ColorMap"):
                        colours.overwrite(page.colormap[:, : 2**layer.bits].ravel().tolist())
