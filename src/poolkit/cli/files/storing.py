"""Computing arrays into their sinks, here or on a cluster, with a progress bar."""

import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from itertools import accumulate, product
from typing import Any

import poolkit as pk
from poolkit.cli.arrays import Array, is_lazy
from poolkit.cli.files.parts import Index, Sink, priority
from poolkit.core.errors import PoolkitError
from poolkit.core.integers import ceil_div

_MOST_THREADS = 6  # Each holds a few chunks, and this many keep the process under 1 GB.
_PARTS_ALONG_AN_AXIS = 4


def store(stores: Sequence[tuple[Array, Sink]], scheduler: str | None) -> None:
    try:
        if not any(is_lazy(data) for data, _ in stores):
            _store_from_memory(stores)
        elif scheduler:
            _on_cluster(_graph(stores), scheduler)
        else:
            _on_threads(_graph(stores))
    except (PoolkitError, OSError, ModuleNotFoundError, MemoryError):
        raise
    except Exception as error:  # A codec's own error for a damaged chunk, or a cluster's for a lost one.
        raise PoolkitError(f"a part of the input could not be read or computed: {error!r}") from None


@contextmanager
def _threads() -> Iterator[ThreadPoolExecutor]:
    """After an error or a signal, waits for the running tasks, which would write to a draft that is gone."""
    pool = ThreadPoolExecutor(min(pk.get_num_threads(), _MOST_THREADS))
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def _progress() -> Iterator[Callable[[int, int], None]]:
    """Yields a function of the tasks that are done and of all tasks."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as progress:
        bar = progress.add_task("Working")
        yield lambda done, total: progress.update(bar, completed=done, total=total)


def _store_from_memory(stores: Sequence[tuple[Array, Sink]]) -> None:
    with _threads() as pool, _progress() as show:
        tasks = [
            pool.submit(sink.__setitem__, index, data[index])
            for data, sink in stores
            for index in _parts(data.shape, sink.grid)
        ]
        for done, task in enumerate(as_completed(tasks), start=1):
            task.result()
            show(done, len(tasks))


def _parts(shape: Sequence[int], grid: Sequence[int]) -> Iterator[Index]:
    """Cut along the two axes that have the most cells of the grid."""
    counts = [*map(ceil_div, shape, grid)]
    longest = sorted(range(len(shape)), key=counts.__getitem__)[-2:]
    steps = [grid[i] * ceil_div(n, _PARTS_ALONG_AN_AXIS if i in longest else 1) for i, n in enumerate(counts)]
    return product(
        *([slice(at, at + step) for at in range(0, n, step)] for n, step in zip(shape, steps, strict=True))
    )


def _graph(stores: Sequence[tuple[Array, Sink]]) -> Any:
    import dask.array as da

    arrays = [_aligned(da.asarray(data), sink.grid) for data, sink in stores]
    return da.store(arrays, [sink for _, sink in stores], lock=False, compute=False)


def _aligned(data: Array, grid: Sequence[int]) -> Array:
    """Tasks that write at once must each own whole cells of the grid."""
    chunks = [
        own if all(end % step == 0 for end in accumulate(own[:-1])) else ceil_div(max(own), step) * step
        for own, step in zip(data.chunks, grid, strict=True)
    ]
    return data.rechunk(tuple(chunks), method="tasks")


def _on_threads(graph: Any) -> None:
    import dask.threaded
    from dask.callbacks import Callback

    with _threads() as pool, _progress() as show:

        def advance(key: Any, result: Any, tasks: Any, state: Any, worker: Any) -> None:
            show(len(state["finished"]), len(tasks))

        def sort(tasks: Any, state: Any) -> None:
            """The last task of this list runs first, and tasks that become ready go after it."""
            state["ready"].sort(key=lambda key: priority(key) if key[0].startswith("read-") else 0)

        with Callback(start_state=sort, posttask=advance):
            dask.compute(graph, scheduler=dask.threaded.get, pool=pool, optimize_graph=False)


def _on_cluster(graph: Any, scheduler: str) -> None:
    import dask
    import distributed

    with distributed.Client(scheduler, timeout=10, set_as_default=False) as client, _progress() as show:
        # Not optimised, so that the reads keep their priorities.
        tasks = distributed.futures_of(held := dask.persist(graph, scheduler=client, optimize_graph=False))
        for done, task in enumerate(distributed.as_completed(tasks, loop=client.loop), start=1):
            if task.status != "finished":
                task.result()
            show(done, len(tasks))
        del held
