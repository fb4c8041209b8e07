"""Running a lazy job, here or on a cluster, with a progress bar."""

from typing import Any

import dask
import dask.array as da
from dask.callbacks import Callback
from rich.console import Console
from rich.progress import Progress

import poolkit as pk

_MOST_THREADS = 8  # Each holds a few chunks, and files are no faster with more.


def compute(pending: list[tuple[Any, Any]], wanted: list[Any], scheduler: str | None) -> list[Any]:
    stored = da.store(*map(list, zip(*pending, strict=True)), lock=False, compute=False) if pending else None
    if scheduler:
        import distributed

        with distributed.Client(scheduler, timeout=10) as client:
            held = dask.persist(stored, *wanted, scheduler=client)
            if Console().is_terminal:
                distributed.progress(held)
            return [*dask.compute(*held, scheduler=client)[1:]]

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        bar = progress.add_task("Working")

        def advance(key: Any, result: Any, graph: Any, state: Any, worker: Any) -> None:
            progress.update(bar, completed=len(state["finished"]), total=len(graph))

        with Callback(posttask=advance):
            threads = min(pk.get_num_threads(), _MOST_THREADS)
            return [*dask.compute(stored, *wanted, scheduler="threads", num_workers=threads)[1:]]
