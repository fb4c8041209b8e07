"""Draws the pictures of the manual, other than the demo's and the benchmark's."""

from importlib import resources
from pathlib import Path

import numpy as np

import poolkit as pk
from poolkit.cli import pictures

DOCS = Path(__file__).parent.parent / "docs"

grey = pictures.photograph(Path(str(resources.files("skimage") / "data/camera.png")), 320)[..., 0]
gx, gy = (np.clip(g // 3 + 128, 0, 255).astype(np.uint8) for g in pk.sobel(grey))
panels = {
    "sobel: gx": gx,
    "sobel: gy": gy,
    "gradient: magnitude and phase": pictures.of_gradient(*pk.gradient(grey)),
}
pictures.save_sheet(panels, DOCS / "gradient.png")

holes = np.where(np.random.default_rng(0).random(grey.shape) < 0.6, 0, grey).astype(np.uint8)
panels = {
    "60% of the cells are 0": holes,
    "block_reduce(x, 4)": pk.block_reduce(holes, 4),
    "block_reduce(x, 4, nodata=0)": pk.block_reduce(holes, 4, nodata=0),
}
pictures.save_sheet(panels, DOCS / "blocks.png")

spread = pk.window_reduce(holes, 7, "std", nodata=0)
panels = {
    "60% of the cells are 0": holes,
    "Median of 5, nodata=0": pk.window_reduce(holes, 5, "median", nodata=0),
    "Deviation of 7, nodata=0": np.clip(3 * spread, 0, 255).astype(np.uint8),
}
pictures.save_sheet(panels, DOCS / "filters.png")
