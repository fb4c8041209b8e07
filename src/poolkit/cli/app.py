"""The commands, and how their errors reach the user."""

import gc
import pkgutil
import sys
from collections.abc import Iterable

import typer

from poolkit.cli import signals
from poolkit.core.errors import PoolkitError

_COMMANDS = ("demo", "devices", "pool", "pyramid", "filter", "slope", "gradient", "roi", "tune", "export")


def _with(names: Iterable[str]) -> typer.Typer:
    app = typer.Typer(
        help="Fast, exact pooling, ROI and gradient kernels.",
        callback=lambda: None,  # Or Typer would take a lone command for the whole program.
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    for name in names:
        app.command()(pkgutil.resolve_name(f"poolkit.cli.commands.{name}:{name}"))
    return app


def __getattr__(name: str) -> typer.Typer:
    """``app`` has every command. It is made on request, since a run imports only the one that it names."""
    if name != "app":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _with(_COMMANDS)


def run() -> None:
    signals.exit_cleanly()
    gc.set_threshold(50_000)  # The libraries' imports would set off collections for half a second.
    try:
        _with({*sys.argv[1:2]} & {*_COMMANDS} or _COMMANDS)(prog_name="poolkit")
    except ModuleNotFoundError as error:
        sys.exit(f"poolkit: this needs more packages; install poolkit[cli,dask] ({error})")
    except (PoolkitError, OSError, MemoryError) as error:
        sys.exit(f"poolkit: {' '.join(str(error).split()) or 'out of memory'}")
    finally:
        gc.freeze()  # Or the exit would search those libraries for garbage, for a third of a second.
