"""``poolkit filter``."""

from typing import Annotated

from typer import Option

from poolkit.cli import jobs, methods, options
from poolkit.cli.files import writing
from poolkit.cli.files.raster import Raster
from poolkit.cli.reducing import reduced
from poolkit.core import checks
from poolkit.ops.pooling.blocks import STATISTICS
from poolkit.ops.pooling.geometry import BORDERS


@jobs.command
def filter(
    job: jobs.Job,
    target: options.Output,
    op: Annotated[
        str | None, Option(help=f"{', '.join(STATISTICS)}; else mean, or mode for classes.")
    ] = None,
    kernel: options.Window = "3",
    border: Annotated[str | None, Option(help=f"{', '.join(BORDERS)}; else the outside is missing.")] = None,
    min_count: Annotated[int, Option(help="A window with fewer valid cells gives a hole.")] = 1,
    ddof: Annotated[int, Option(help="var and std divide by the count less this.")] = 0,
    dtype: options.Floats = None,
    convention: options.Convention = "torch",
) -> None:
    """Replace each cell by a statistic of the window about it, with holes skipped."""
    op = op and checks.choice("--op", op, STATISTICS)
    sizes = options.integers("kernel", kernel)
    settings = {"border": border, "min_count": min_count, "ddof": ddof, "convention": convention}

    def work(raster: Raster, op: str) -> writing.Outputs:
        raster, sides = jobs.block_of(raster, sizes)
        method = methods.windows(sides, {}, job.device, **settings)
        return {target: reduced(raster, method, op, options.floats(dtype, op))}

    job.run(job.read([target]), op, work, default="mean", pools=False)
