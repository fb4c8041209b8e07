"""``poolkit pyramid``."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from poolkit.cli import jobs, methods, options
from poolkit.cli.files import writing
from poolkit.cli.files.raster import Raster
from poolkit.cli.reducing import reduced
from poolkit.core import checks
from poolkit.core.errors import BadValueError

_COARSEST_SIDE = 512


def pyramid(
    source: options.Input,
    target: Annotated[
        Path,
        typer.Argument(metavar="OUT", help="A .tif is a cloud-optimised GeoTIFF; or .ome.zarr, or .ome.tif."),
    ],
    op: Annotated[
        str | None,
        typer.Option(help="mean, max, min, mode or median. The default is mean, and mode for classes."),
    ] = None,
    levels: Annotated[
        int | None,
        typer.Option(min=1, help="How many, besides the input. The default ends within 512 x 512."),
    ] = None,
    kernel: Annotated[
        str, typer.Option(help="From one level to the next: 2, or 2,2,2 to reduce Z too.")
    ] = "2",
    convention: options.Convention = "torch",
    nodata: options.NoData = None,
    compression: options.Compression = None,
    layout: options.Layout = None,
    device: options.Device = "cpu",
    scheduler: options.Scheduler = None,
    force: options.Force = False,
) -> None:
    """Write a raster or a volume with all its coarser levels, from one read."""
    if op is not None:
        checks.choice("--op", op, ("mean", "max", "min", "mode", "median"))
    sizes = options.integers("kernel", kernel)
    writing.check_target(target, force, source, is_pyramid=True)
    raster = jobs.compressed(jobs.read(source, op, layout, nodata, scheduler), compression, target)
    op = op or ("mode" if raster.palette is not None or raster.labels is not None else "mean")
    raster, block = jobs.block_of(raster, sizes)
    most = _levels_to(1, raster, block, "ZYX")
    if (levels or 1) > most:
        raise BadValueError(
            f"--levels {levels or 1} is too many: --kernel {kernel} shrinks {raster.shape} {most} times"
        )
    count = levels or max(_levels_to(_COARSEST_SIDE, raster, block, "YX"), 1)
    method = methods.pyramid(block, op, count, convention=convention, device=device)
    jobs.run(raster, lambda given: {target: [given, *reduced(given, method)]}, scheduler)


def _levels_to(side: int, raster: Raster, block: Sequence[int], kinds: str) -> int:
    """How many it takes until none of those axes that shrinks is longer than ``side``."""
    shrinking = [
        (length, size)
        for kind, length, size in zip(raster.kinds, raster.shape, block, strict=True)
        if kind in kinds and size > 1
    ]
    count = 0
    while any(length > side * size**count for length, size in shrinking):
        count += 1
    return count
