"""The commands from file to file, against GDAL, gdaldem and ome-zarr. It needs 50 GB of disk.

Each contender is a process of its own on the same cores, and is timed until its output is on the disk.
A figure is the median of ``TURNS`` runs, by default three.
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

_POOLKIT = (sys.executable, "-m", "poolkit")
_PYRAMID = (*_POOLKIT, "pyramid")
_RIO = str(Path(sys.executable).with_name("rio"))
_TURNS = int(os.environ.get("TURNS", 3))

# Inputs are made by another process too, since a child's peak memory starts from that of its parent.
_RELIEF = """
import sys, numpy as np
path, shape, rng = sys.argv[1], tuple(map(int, sys.argv[2:])), np.random.default_rng(0)
def relief(rows):
    steps = rng.integers(-6, 7, (rows, shape[-1]), np.int16)
    return (2000 + steps + steps[:1].cumsum(1) + steps[:, :1].cumsum(0)).clip(1).astype(np.uint16)
"""
_MAKE_RASTER = """
import rasterio
from rasterio.windows import Window
place = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 5e5, 0, -10, 4e6), "nodata": 0}
band = relief(1024)
band[300:700, : shape[1] // 10] = 0
with rasterio.open(path, "w", "GTiff", shape[1], shape[0], 1, dtype="uint16", tiled=True, **place) as file:
    for top in range(0, shape[0], len(band)):
        rows = band[: shape[0] - top]
        file.write(rows, 1, window=Window(0, top, shape[1], len(rows)))
"""
_MAKE_SPARSE = """
import rasterio
from rasterio.windows import Window
place = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 5e5, 0, -10, 4e6), "nodata": 0}
layout = {"tiled": True, "sparse_ok": True, "compress": "zstd", "bigtiff": True}
with rasterio.open(path, "w", "GTiff", shape[1], shape[0], 1, dtype="uint16", **layout, **place) as file:
    file.write(relief(256), 1, window=Window(0, shape[0] // 2, shape[1], 256))
"""
_MAKE_VOLUME = """
import tifffile
planes = [relief(shape[1]) for _ in range(7)]
metadata = {"axes": "ZYX", "PhysicalSizeX": 0.2, "PhysicalSizeY": 0.2, "PhysicalSizeZ": 1.0}
pages = (planes[z % len(planes)] for z in range(shape[0]))
tifffile.imwrite(path, pages, shape=shape, dtype="uint16", bigtiff=True, metadata=metadata)
"""
_GDAL = """
import sys, rasterio.shutil
source, target, compression, threads = sys.argv[1:]
options = {"compress": compression, "num_threads": threads} | ({"level": 3} if compression == "zstd" else {})
rasterio.shutil.copy(source, target, "COG", resampling="average", **options)
"""
_OME_ZARR = """
import sys, dask, dask.array as da, tifffile, zarr
from ome_zarr.writer import write_image
source, target, compression, threads = sys.argv[1:]
dask.config.set(num_workers=int(threads))
volume = da.from_array(tifffile.memmap(source, mode="r"), (16, 1024, 1024), name=False)
codecs = None if compression == "none" else zarr.codecs.ZstdCodec()
options = {"storage_options": {"chunks": (16, 256, 256), "compressors": codecs}, "method": "local_mean"}
write_image(volume, zarr.create_group(target), (2, 4), axes="zyx", **options)
"""


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def cost(*command: object) -> Cost:
    os.sync()
    start = time.perf_counter()
    job = subprocess.Popen([*map(str, command)])
    _, status, usage = os.wait4(job.pid, 0)
    if status:
        raise RuntimeError(f"{command} failed")
    os.sync()
    return Cost(time.perf_counter() - start, usage.ru_maxrss / 1e3)


def _made(path: Path, script: str, *shape: int) -> Path:
    cost(sys.executable, "-c", _RELIEF + script, path, *shape)
    return path


def _race(target: Path, *commands: Sequence[object], turns: int = _TURNS) -> list[Cost]:
    """The median of each, in turns."""
    costs: list[list[Cost]] = [[] for _ in commands]
    for _ in range(turns):
        for own, command in zip(costs, commands, strict=True):
            own.append(cost(*command))
            (shutil.rmtree if target.is_dir() else os.remove)(target)
    return [Cost(*map(statistics.median, zip(*own, strict=True))) for own in costs]


def _against(script: str, source: Path, target: Path, compression: str) -> list[Cost]:
    theirs = (sys.executable, "-c", script, source, target, compression, len(os.sched_getaffinity(0)))
    return _race(target, (*_PYRAMID, source, target, "--compression", compression), theirs)


Rows = Iterator[tuple[str, list[Cost]]]


def _cog(side: int, compressions: Sequence[str], folder: Path) -> Rows:
    source = _made(folder / "in.tif", _MAKE_RASTER, side, side)
    for compression in compressions:
        costs = _against(_GDAL, source, folder / "out.tif", compression)
        yield f"{side} x {side} to COG, {compression}; GDAL", costs


def _volume(shape: Sequence[int], compressions: Sequence[str], folder: Path) -> Rows:
    source = _made(folder / "in.ome.tif", _MAKE_VOLUME, *shape)
    for compression in compressions:
        costs = _against(_OME_ZARR, source, folder / "out.ome.zarr", compression)
        yield f"{' x '.join(map(str, shape))} to OME-Zarr, {compression}; ome-zarr", costs


def _slope(folder: Path) -> Rows:
    source, target = _made(folder / "in.tif", _MAKE_RASTER, 16001, 16001), folder / "out.tif"
    ours, theirs = (*_POOLKIT, "slope", source, target), f"gdaldem slope -q {source} {target}"
    yield "16001 x 16001, slope; gdaldem", _race(target, ours, theirs.split())
    aspect = folder / "aspect.tif"
    theirs = f"{theirs} & gdaldem aspect -q {source} {aspect} && wait $!"  # Each has one thread.
    costs = _race(target, (*ours, "--aspect", aspect, "--force"), ("sh", "-c", theirs))
    yield "The same with aspect; two of gdaldem at once", costs


def _start(folder: Path) -> Rows:
    source, target = _made(folder / "in.tif", _MAKE_RASTER, 1024, 1024), folder / "out.tif"
    options = ("--driver", "COG", "--co", "compress=none", "--co", "resampling=average")
    theirs = (_RIO, "convert", source, target, *options)
    yield "1024 x 1024 to COG; rio", _race(target, (*_PYRAMID, source, target), theirs, turns=9)


def _memory(script: str, command: str, folder: Path) -> Rows:
    """At one size and at ten times that, on sides that do not divide."""
    for side in (31623, 100001):
        source, target = _made(folder / "in.tif", script, side, side), folder / "out.tif"
        title = f"{side} x {side}{', sparse' * (script is _MAKE_SPARSE)}, {command}"
        yield title, _race(target, (*_POOLKIT, command, source, target), turns=1)


_ROWS = {
    "cog": partial(_cog, 32768, ["none"]),
    "odd": partial(_cog, 32767, ["none"]),
    "compressed": partial(_cog, 32768, ["zstd", "deflate", "lzw"]),
    "volume": partial(_volume, (256, 2048, 2048), ["none", "zstd"]),
    "odd-volume": partial(_volume, (250, 2047, 2049), ["none"]),
    "slope": _slope,
    "start": _start,
    "large": partial(_memory, _MAKE_RASTER, "pyramid"),
    "sparse": partial(_memory, _MAKE_SPARSE, "pyramid"),
    "filter": partial(_memory, _MAKE_SPARSE, "filter"),
}


def run(device: str, names: Sequence[str]) -> None:
    print("| Job; peer | Seconds | Peer's | Ratio | Peak memory, MB | Peer's |\n|---|---|---|---|---|---|")
    for name in names or _ROWS:
        with tempfile.TemporaryDirectory() as folder:
            for title, (ours, *peers) in _ROWS[name](Path(folder)):
                times = [f"{peer.seconds:.2f} | {peer.seconds / ours.seconds:.2f}" for peer in peers] or [
                    " | "
                ]
                memory = "".join(f"{peer.megabytes:.0f}" for peer in peers)
                print(
                    f"| {title} | {ours.seconds:.2f} | {times[0]} | {ours.megabytes:.0f} | {memory} |",
                    flush=True,
                )
