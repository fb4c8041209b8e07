"""The commands, and how their errors reach the user."""

import sys

import typer

from poolkit.cli import demo, devices, jobs, signals, tune
from poolkit.core.errors import PoolkitError

app = typer.Typer(
    help="Fast, exact pooling, ROI and gradient kernels.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(demo.demo)
app.command()(devices.devices)
app.command()(jobs.pool)
app.command()(jobs.gradient)
app.command()(jobs.roi)
app.command()(tune.tune)


def run() -> None:
    signals.exit_cleanly()
    try:
        app(prog_name="poolkit")
    except ModuleNotFoundError as error:
        sys.exit(f"poolkit: this needs more packages; install poolkit[cli,dask] ({error})")
    except (PoolkitError, OSError, MemoryError) as error:
        sys.exit(f"poolkit: {' '.join(str(error).split()) or 'out of memory'}")
