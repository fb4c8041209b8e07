"""What OME-TIFF and OME-Zarr share: no axes but time, channel and the three of space."""

from pathlib import Path

from poolkit.cli.files.raster import Raster
from poolkit.cli.notes import note
from poolkit.core.errors import BadValueError

_MOST_CHANNELS = 4


def kinds(raster: Raster, path: Path) -> str:
    """The raster's kinds, with each unknown axis taken for one that is free, in the usual order T, C, Z."""
    found = [*raster.kinds]
    unknown = [i for i, kind in enumerate(found) if kind in "QN" or kind in found[:i]]
    free = [kind for kind in "TCZ" if kind not in raster.kinds.replace("S", "C")]
    if len(unknown) > len(free):
        raise BadValueError(
            f"{path.name} cannot hold shape {raster.shape}; OME has only the axes T, C, Z, Y, X"
        )
    if len(unknown) == 1 and "C" in free and raster.shape[unknown[0]] <= _MOST_CHANNELS:
        free = ["C"]
    for axis in reversed(unknown):
        found[axis] = free.pop()
    if unknown:
        note(f"{path.name} takes shape {raster.shape} for {''.join(found)}; --layout can say otherwise")
    return "".join(found)
