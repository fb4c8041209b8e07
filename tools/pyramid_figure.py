"""Draws the picture of docs/rasters.md, from what ``poolkit pyramid`` writes."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import tifffile
import zarr
from scipy import ndimage

from poolkit.cli import pictures

DOCS = Path(__file__).parent.parent / "docs"
rng = np.random.default_rng(3)


def pyramid(*arguments):
    subprocess.run([sys.executable, "-m", "poolkit", "pyramid", *map(str, arguments)], check=True)


def noise(shape, sigma):
    values = ndimage.gaussian_filter(rng.normal(size=shape), sigma)
    return values / values.std()


def as_map(heights):
    stops = [(30, 90, 70), (120, 160, 80), (200, 180, 120), (130, 95, 70), (250, 250, 250)]
    shades = [
        np.interp(heights, np.linspace(400, 1700, len(stops)), part) for part in zip(*stops, strict=True)
    ]
    return np.where(heights[..., None] < 0, (10, 12, 16), np.dstack(shades)).astype(np.uint8)


heights = (1000 + sum(8 * sigma * noise((320, 320), sigma) for sigma in (2, 5, 12, 28))).astype(np.int16)
heights[(rng.random(heights.shape) < 0.15) | (noise(heights.shape, 16) > 1.5)] = -9999

seeds = np.zeros((32, 160, 160), np.uint32)
seeds.flat[rng.choice(seeds.size, 90, replace=False)] = np.arange(1, 91)
distance, nearest = ndimage.distance_transform_edt(seeds == 0, return_indices=True)
labels = np.where(distance < 17, seeds[tuple(nearest)], 0)
colours = np.vstack([(10, 12, 16), rng.integers(70, 256, (90, 3))]).astype(np.uint8)

panels = {}
with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    np.save(folder / "dem.npy", heights)
    pyramid(folder / "dem.npy", folder / "cog.tif", "--levels", 4, "--nodata", -9999)
    for level in (0, 2, 4):
        title = f"Mean, level {level}" if level else "Heights, with holes"
        panels[title] = as_map(tifffile.imread(folder / "cog.tif", key=level))
    tifffile.imwrite(folder / "labels.ome.tif", labels, metadata={"axes": "ZYX"})
    pyramid(
        folder / "labels.ome.tif", folder / "out.ome.zarr", "--levels", 3, "--op", "mode", "--kernel", "2,2,2"
    )
    for level in (0, 2, 3):
        title = f"Mode of 2 x 2 x 2, level {level}" if level else "A plane of a volume's labels"
        panels[title] = colours[zarr.open(folder / "out.ome.zarr" / str(level))[16 >> level]]
pictures.save_sheet(panels, DOCS / "pyramids.png")
