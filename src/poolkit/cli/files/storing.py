"""Computing arrays into their sinks, here or on a cluster, with a progress bar if they stream."""

import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from itertools import accumulate
from typing import Any

import poolkit as pk
from poolkit.cli.arrays import Array, is_lazy
from poolkit.cli.files.parts import Sink, priority, split
from poolkit.core.errors import PoolkitError
from poolkit.core.integers import ceil_div

_MOST_THREADS = 6  # Each holds a few chunks, and this many keep the process under 1 GB.
_PARTS = 12


def store(stores: Sequence[tuple[Array, Sink]], scheduler: str | None) -> None:
    pool = ThreadPoolExecutor(min(pk.get_num_threads(), _MOST_THREADS))
    try:
        if not any(is_lazy(data) for data, _ in stores):
            _from_memory(stores, pool)
        elif scheduler:
            _on_cluster(_graph(stores), scheduler)
        else:
            _on_threads(_graph(stores), pool)
    except (PoolkitError, OSError, ModuleNotFoundError, MemoryError):
        raise
    except Exception as error:  # A codec's own error for a damaged chunk, or a cluster's for a lost one.
        raise PoolkitError(f"a part of the input could not be read or computed: {error!r}") from None
    finally:  # After an error or a signal, the running tasks would write to a draft that is gone.
        pool.shutdown(cancel_futures=True)


def _from_memory(stores: Sequence[tuple[Array, Sink]], pool: ThreadPoolExecutor) -> None:
    tasks = []
    for data, sink in stores:
        counts = [*map(ceil_div, data.shape, sink.grid)]
        steps, longest = [*data.shape], counts.index(max(counts))
        steps[longest] = sink.grid[longest] * ceil_div(counts[longest], _PARTS)
        for index, _ in split([*map(range, data.shape)], steps):
            tasks.append(pool.submit(sink.__setitem__, index, data[index]))
    for task in tasks:
        task.result()


def _graph(stores: Sequence[tuple[Array, Sink]]) -> Any:
    """Tasks that write at once must each own whole cells of a sink's grid."""
    import dask.array as da

    arrays = []
    for data, sink in stores:
        data = da.asarray(data)
        chunks = [
            own if all(end % step == 0 for end in accumulate(own[:-1])) else ceil_div(max(own), step) * step
            for own, step in zip(data.chunks, sink.grid, strict=True)
        ]
        arrays.append(data.rechunk(tuple(chunks), method="tasks"))
    return da.store(arrays, [sink for _, sink in stores], lock=False, compute=False)


def _on_threads(graph: Any, pool: ThreadPoolExecutor) -> None:
    import dask.threaded
    from dask.callbacks import Callback
    from dask.diagnostics import ProgressBar

    def sort(tasks: Any, state: Any) -> None:
        """The last task of this list runs first, and tasks that become ready go after it."""
        state["ready"].sort(key=lambda key: priority(key) if key[0].startswith("read-") else 0)

    with Callback(start_state=sort), ProgressBar(out=sys.stderr) if sys.stderr.isatty() else nullcontext():
        dask.compute(graph, scheduler=dask.threaded.get, pool=pool, optimize_graph=False)


def _on_cluster(graph: Any, scheduler: str) -> None:
    import dask
    import distributed

    with distributed.Client(scheduler, timeout=10) as client:
        # Not optimised, so that the reads keep their priorities.
        tasks = distributed.futures_of(held := dask.persist(graph, scheduler=client, optimize_graph=False))
        if sys.stderr.isatty():
            distributed.progress(held)
        client.gather(tasks)
