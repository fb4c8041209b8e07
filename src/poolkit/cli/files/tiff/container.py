"""Laying out a TIFF of several levels, compressed or not, whose data arrive in any order.

tifffile writes every directory first, with empty segments. The segments follow, and the lists are corrected.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import repeat
from pathlib import Path
from typing import Any, NamedTuple

import tifffile

from poolkit.cli.arrays import Array
from poolkit.cli.files.parts import Sink
from poolkit.cli.files.tiff.segments import InPlace, Spilled, Tiling, code

#: How GDAL knows a cloud-optimised GeoTIFF: a text between the header and the first directory.
_PROMISES = (
    "LAYOUT=IFDS_BEFORE_DATA\nBLOCK_ORDER=ROW_MAJOR\nBLOCK_LEADER=SIZE_AS_UINT4\n"
    "BLOCK_TRAILER=LAST_4_BYTES_REPEATED\nKNOWN_INCOMPATIBLE_EDITION=NO\n "
)
COG_PREAMBLE = f"GDAL_STRUCTURAL_METADATA_SIZE={len(_PROMISES):06} bytes\n{_PROMISES}".encode()
_CLASSIC_BYTES = 2**32 - 2**26
_WORST_GROWTH = 1.5  # LZW's, on noise.


class Layer(NamedTuple):
    """One level of the image or of its mask."""

    data: Array
    """Of shape (*planes, height, width, samples)."""
    tiling: Tiling
    compression: str
    predictor: int
    options: Mapping[str, Any]
    """For ``TiffWriter.write``."""


def lay_out(
    path: Path, layers: Sequence[Layer], preamble: bytes
) -> tuple[list[tuple[Array, Sink]], Callable[[], None]]:
    """The directories are in the order of ``layers``. Returns what to store, and what to call afterwards."""
    size = sum(
        layer.tiling.count * layer.tiling.nbytes * (1 if layer.compression == "none" else _WORST_GROWTH)
        for layer in layers
    )
    with tifffile.TiffWriter(path, bigtiff=size > _CLASSIC_BYTES, byteorder="<", ome=False) as writer:
        writer.filehandle.write(preamble)
        for layer in layers:
            _write_directories(writer, layer)
    end, sinks = path.stat().st_size, dict[int, InPlace | Spilled]()
    for number, layer in reversed([*enumerate(layers)]):  # The coarsest data come first.
        if layer.compression == "none":
            sinks[number] = sink = InPlace(layer.tiling, path, end + end % 2)
            end = sink.start + layer.tiling.count * sink.pitch
        else:
            path.with_name(f"layer{number}").mkdir()
            sinks[number] = Spilled(
                layer.tiling, path.with_name(f"layer{number}"), layer.compression, layer.predictor
            )
    return [(layers[number].data, sink) for number, sink in sinks.items()], partial(
        _finish, path, layers, sinks
    )


def _write_directories(writer: Any, layer: Layer) -> None:
    tiling = layer.tiling
    cut = {"tile": (tiling.rows, tiling.columns)} if tiling.is_tiled else {"rowsperstrip": tiling.rows}
    # Only compressed segments may be empty, so uncompressed ones pass for those until they are listed.
    compression = code("deflate" if layer.compression == "none" else layer.compression)
    empty = repeat(b"", tiling.count)
    writer.write(
        empty, dtype=tiling.dtype, compression=compression, predictor=layer.predictor, **cut, **layer.options
    )


def _finish(path: Path, layers: Sequence[Layer], sinks: Mapping[int, InPlace | Spilled]) -> None:
    with path.open("ab") as file:
        places = {number: sink.gather(file) for number, sink in sinks.items()}
    with tifffile.TiffFile(path, mode="r+b") as tiff:
        main = [*tiff.pages]
        nested = [*zip(*(page.pages or () for page in main), strict=True)] if main[0].subifds else []
        pages = iter([*main, *(page for level in nested for page in level)])
        for number, layer in enumerate(layers):
            offsets, lengths = places[number]
            while len(offsets):
                page = next(pages)
                count = len(page.dataoffsets)
                _list(page, offsets[:count], lengths[:count], layer)
                offsets, lengths = offsets[count:], lengths[count:]


def _list(page: Any, offsets: Any, lengths: Any, layer: Layer) -> None:
    kind = "Tile" if layer.tiling.is_tiled else "Strip"
    page.tags[f"{kind}Offsets"].overwrite(offsets.tolist())
    page.tags[f"{kind}ByteCounts"].overwrite(lengths.tolist())
    if layer.compression == "none":
        page.tags["Compression"].overwrite(code("none"))
    if layer.tiling.bits and layer.tiling.dtype != bool:
        page.tags["BitsPerSample"].overwrite([layer.tiling.bits] * layer.tiling.samples)
        if colours := page.tags.get("ColorMap"):
            colours.overwrite(page.colormap[:, : 2**layer.tiling.bits].ravel().tolist())
