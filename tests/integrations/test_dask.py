"""A Dask array gives the bytes of the in-memory call, whatever its chunks."""

import os
import signal
import time
from functools import partial

import numpy as np
import pytest

import poolkit as pk
from poolkit.core import selection
from support import cases, needs, pyramids

DRAWN = {"pool1d": 20, "pool2d": 60, "pool3d": 24, "bordered": 32, "blocks": 20, "any_blocks": 20}
DRAWN |= {"gradient": 15, "polar": 8}


@pytest.fixture
def da():
    return needs.module("dask.array")


def random_chunks(rng, shape):
    cuts = [
        np.sort(rng.integers(0, size + 1, cases.pick(rng, [0, 1, 2, 5] if size > 5 else [0, 1])))
        for size in shape
    ]
    return tuple(tuple(np.diff([0, *at, size]).tolist()) for at, size in zip(cuts, shape, strict=True))


@pytest.mark.parametrize(
    ("operator", "seed"),
    [
        pytest.param(op, seed, marks=[pytest.mark.heavy] * (seed >= count // 4))
        for op, count in DRAWN.items()
        for seed in range(count)
    ],
)
def test_any_chunks_give_the_same_bytes(da, operator, seed):
    case, rng = cases.draw(operator, seed), np.random.default_rng(seed)
    case.arrays = [np.array(array, order="C") for array in case.arrays]
    lazy = [da.from_array(array, random_chunks(rng, array.shape)) for array in case.arrays]
    try:
        expected = case("cpu")
    except pk.PoolkitError as refusal:
        with pytest.raises(type(refusal)):
            da.compute(*case(None, lazy), scheduler="sync")
        return
    for result, wanted in zip(case(None, lazy), expected, strict=True):
        assert (result.shape, result.dtype) == (wanted.shape, wanted.dtype)
        computed = np.asarray(result.compute(scheduler="sync"))
        cases.assert_same(
            *(np.where(y == y, y, np.zeros_like(y)) for y in (computed, wanted)), None, str(case)
        )
        assert np.array_equal(computed == computed, wanted == wanted)


@pytest.mark.parametrize("seed", range(24))
@pytest.mark.parametrize("operator", ["filters", "any_filters", "block_statistics"])
def test_sliding_statistics_of_any_chunks(da, operator, seed):
    """Sums of floats may differ by rounding. The reference compiles nothing for the many kinds of tile."""
    case, rng = cases.draw(operator, seed), np.random.default_rng(seed)
    device = "reference" if seed % 4 else "cpu"
    lazy = [da.from_array(array, random_chunks(rng, array.shape)) for array in case.arrays]
    try:
        (expected,) = case("reference")
    except pk.PoolkitError as refusal:
        with pytest.raises(type(refusal)):
            da.compute(*case(device, lazy), scheduler="sync")
        return
    (result,) = case(device, lazy)
    cases.assert_same(result.compute(scheduler="sync"), expected, case.scale, str(case), case.roundings)


@pytest.mark.parametrize("window", [(11, 1, 5), (9, 2, "same"), (4, 4, 0), (8, 8, 3)])
def test_float_sums_over_chunks_smaller_than_the_window(da, window):
    x = np.random.default_rng(0).standard_normal((45, 50), np.float32)
    assert (
        pk.avg_pool2d(da.from_array(x, 3), *window).compute().tobytes() == pk.avg_pool2d(x, *window).tobytes()
    )


@pytest.mark.parametrize("seed", range(16))
def test_float_sums_of_many_channels_over_narrow_chunks(da, seed):
    """Two schedules with orders of their own compete here, and their costs depend on the size."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((2, 60, 50, cases.pick(rng, [8, 16, 33, 130])))
    kernel = rng.integers(2, 11, 2).tolist()
    window = kernel, rng.integers(2, 5, 2).tolist(), [side // 2 for side in kernel]
    pool = partial(pk.avg_pool2d, layout="NHWC", border=cases.pick(rng, [None, "wrap"]))
    lazy = pool(da.from_array(x, (1, 30, 5, -1)), *window)
    assert lazy.compute(scheduler="sync").tobytes() == pool(x, *window).tobytes()


@pytest.mark.parametrize("kernel", [(1, 19), (25, 1)])
def test_long_unrolled_windows_add_as_those_at_an_edge_do(da, kernel):
    """The windows that wrap round in memory lie within a tile."""
    x = np.random.default_rng(0).standard_normal((40, 40, 16), np.float32)
    window = kernel, 2, [side // 2 for side in kernel]
    pool = partial(pk.avg_pool2d, layout="HWC", border="wrap")
    with selection.observed("channels_last") as choices:
        assert (
            pool(da.from_array(x), *window).compute(scheduler="sync").tobytes() == pool(x, *window).tobytes()
        )
    assert {choice.schedule for choice in choices} == {"channels_last"}


def test_float_sums_of_an_only_window_that_leaves_cells_out(da):
    x = np.random.default_rng(0).standard_normal((3, 3, 7, 7), np.float32)
    assert pk.avg_pool2d(da.from_array(x), 5, 3).compute().tobytes() == pk.avg_pool2d(x, 5, 3).tobytes()


@pytest.mark.parametrize("block", [(2, 2, 2), (2, 30, 1), (1, 3, 30), (20, 20, 1), (1, 5, 5)])
def test_float_blocks_over_thin_chunks(da, block):
    x = np.random.default_rng(0).standard_normal((21, 61, 71), np.float32)
    lazy = pk.block_reduce(da.from_array(x, ((20, 1), (60, 1), (1, 3, 56, 10, 1))), block)
    assert lazy.compute().tobytes() == pk.block_reduce(x, block).tobytes()


def test_a_mirror_that_reaches_past_the_only_window(da):
    x, options = np.arange(10.0), {"stride": 20, "padding": (4, 0), "border": "reflect"}
    assert pk.avg_pool1d(da.from_array(x, 3), 5, **options).compute() == pk.avg_pool1d(x, 5, **options) == 2


def test_masked_blocks(da):
    x = np.ma.masked_greater(np.random.default_rng(0).standard_normal((20, 21)), -0.5)
    result, wanted = pk.block_reduce(da.from_array(x, 7, asarray=False), 2).compute(), pk.block_reduce(x, 2)
    assert result.tolist() == wanted.tolist()
    result = pk.window_reduce(da.from_array(x, 7, asarray=False), 3, "max", border="wrap").compute()
    assert result.tolist() == pk.window_reduce(x, 3, "max", border="wrap").tolist()
    with pytest.raises(TypeError, match="masked"):
        pk.max_pool2d(da.from_array(x, 7, asarray=False), 2)


@pytest.mark.parametrize("seed", [pytest.param(n, marks=[pytest.mark.heavy] * (n >= 1)) for n in range(16)])
def test_a_pyramid_of_any_chunks(da, seed, monkeypatch):
    monkeypatch.setattr("poolkit.integrations.dask.blocks._SMALL_TILE", 64)
    (x, *arguments, options), rng = pyramids.random_pyramid(seed), np.random.default_rng(seed)
    lazy = da.from_array(x, random_chunks(rng, x.shape) if seed % 2 else 64, asarray=False)
    levels = pk.pyramid(lazy, *arguments, **options)
    computed, wanted = da.compute(*levels, scheduler="sync"), pk.pyramid(x, *arguments, **options)
    assert [(y.shape, y.dtype) for y in levels] == [(y.shape, y.dtype) for y in wanted]
    for pair in zip(computed, wanted, strict=True):
        pyramids.assert_same_level(*pair, arguments[-1] not in ("mean", "sum"))


def test_a_pyramid_reads_each_chunk_once_and_joins_none(da):
    reads = []

    def read(block):
        reads.append(block.shape)
        return block

    x = da.ones((1024, 2048), dtype=np.uint8, chunks=(64, 2048)).map_blocks(
        read, meta=np.empty((0, 0), np.uint8)
    )
    levels = pk.pyramid(x, 11)
    assert levels[5].numblocks == x.numblocks
    assert [level.min() for level in da.compute(*levels, scheduler="sync")] == [1] * 11 and len(reads) == 16


def test_a_graph_makes_its_tasks_when_asked(da):
    x = da.zeros((10**6, 10**6), chunks=10**3, dtype="f")
    for y in (pk.block_reduce(x, 3), pk.max_pool2d(x, 3, 2), pk.pyramid(x, 12)[-1]):
        assert len(y.dask.layers[y.name]) >= y.npartitions
    layer = (y := pk.max_pool2d(x[:4000, :3000], 3, 2)).dask.layers[y.name]
    assert len(layer) == len(dict(layer)) > y.npartitions and "x" not in layer


def test_nothing_is_computed_early_or_whole(da):
    def never(block):
        raise AssertionError("a chunk was computed")

    x = da.zeros((10**5, 10**5), chunks=10**4, dtype="f").map_blocks(never, meta=np.empty((0, 0), "f"))
    assert pk.max_pool2d(x, 3, 2).shape == (49999, 49999)
    for call, error, message in [
        (lambda: pk.roi_pool(x, [[0, 0, 0, 5, 5]], 2), TypeError, "cannot be Dask arrays"),
        (lambda: pk.max_unpool2d(x, x.astype(int), 2), TypeError, "cannot be Dask arrays"),
        (lambda: pk.adaptive_avg_pool2d(x, 4), ValueError, "in memory at once"),
        (lambda: pk.max_pool2d(x, 2, out=np.empty(1)), ValueError, "out cannot"),
        (lambda: pk.max_pool2d(x[x[:, 0] > 0], 2), ValueError, "compute_chunk_sizes"),
    ]:
        with pytest.raises(error, match=message):
            call()


def test_a_task_uses_one_thread(da, set_threads, monkeypatch):
    set_threads(4)
    monkeypatch.setattr("poolkit.cpu.runtime.pool.team", lambda *_: pytest.fail("a task used the pool"))
    assert pk.avg_pool2d(da.ones((2000, 2000), chunks=1000), 3, 1).sum().compute() == 1998**2
    assert pk.get_num_threads() == 4


@pytest.mark.heavy
def test_a_cluster_that_loses_a_worker(da):
    distributed = needs.module("distributed")
    x = np.random.default_rng(0).integers(0, 256, (300, 400), np.uint8)
    options = {"n_workers": 3, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        slow = da.from_array(x, 50).map_blocks(lambda block: time.sleep(0.2) or block, dtype=x.dtype)
        future = client.compute(pk.avg_pool2d(pk.gradient(slow)[0], 5, 2, 2))
        while not (holders := [worker for worker, keys in client.has_what().items() if keys]):
            time.sleep(0.01)
        victim = client.run(os.getpid, workers=holders[:1])[holders[0]]
        assert not future.done()
        os.kill(victim, signal.SIGKILL)
        np.testing.assert_array_equal(future.result(timeout=120), pk.avg_pool2d(pk.gradient(x)[0], 5, 2, 2))
