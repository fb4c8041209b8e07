"""The command line on rasters of 0.8 and 8 GB: its time and its peak memory. It needs 9 GB of disk."""

import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from benchmarks.files import cost

_WIDTH = 40_000
# In a process of its own, since a child's peak memory starts from that of its parent.
_MAKE = """
import sys, numpy as np, zarr
path, shape = sys.argv[1], (int(sys.argv[2]), int(sys.argv[3]))
band = np.random.default_rng(0).integers(0, 4096, (2000, shape[1]), np.uint16)
if path.endswith("npy"):
    target = np.lib.format.open_memmap(path, "w+", band.dtype, shape)
else:
    target = zarr.create_array(path, shape=shape, dtype=band.dtype, chunks=(2000, 2000))
for top in range(0, shape[0], len(band)):
    target[top : top + len(band)] = band
"""


def run(device: str, formats: Sequence[str]) -> None:
    print("| File | GB | Seconds | Peak memory, MB |\n|---|---|---|---|")
    for suffix in formats or ("npy", "zarr"):
        for height in (10_000, 100_000):
            with tempfile.TemporaryDirectory() as folder:
                source, target = (str(Path(folder) / f"{name}.{suffix}") for name in ("in", "out"))
                cost(sys.executable, "-c", _MAKE, source, height, _WIDTH)
                spent = cost(
                    sys.executable, "-m", "poolkit", "pool", source, target, "--op", "mean", "--kernel", 4
                )
            size = 2e-9 * height * _WIDTH
            print(f"| .{suffix} | {size:.1f} | {spent.seconds:.1f} | {spent.megabytes:.0f} |", flush=True)
