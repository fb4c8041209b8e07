"""With ``check=None`` a GPU marks the result of bad input, and a later call raises the error."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import poolkit as pk
from support import needs, skewed

X = np.arange(2 * 3 * 6 * 8, dtype=np.float32).reshape(2, 3, 6, 8)
GOOD = np.float32([[0, 0, 0, 4, 4], [1, 1, 1, 5, 5], [1, 2, 2, 7, 5]])
BAD = np.float32([[0, 0, 0, 4, 4], [2, 1, 1, 5, 5], [1, 2, 2, 7, 5]])


def on(gpu, *arrays):
    return [skewed.copy(array, gpu, 0) for array in arrays]


def test_host_arrays_raise_at_once(device):
    with pytest.raises(ValueError, match=r"^rois\[1\]"):
        pk.roi_pool(X, BAD, 2, device=device, check=None)
    with pytest.raises(ValueError, match=r"^indices\[0, 0, 0, 0\]"):
        pk.max_unpool2d(X, np.full(X.shape, -1), 2, device=device, check=None)


@pytest.mark.parametrize("dtype", ["float16", "uint8"])
def test_a_bad_box_is_raised_once_by_any_later_call(gpu, dtype):
    x, good, bad = on(gpu, X.astype(dtype), GOOD, BAD)
    wanted = pk.roi_pool(x, good, 2, check=None).get()
    wanted[1] = np.nan if dtype == "float16" else 0
    assert_array_equal(pk.roi_pool(x, bad, 2, check=None).get(), wanted)
    with pytest.raises(ValueError, match=r"earlier call .* rois\[1\]"):
        pk.max_pool2d(x, 2)
    assert pk.roi_pool(x, good, 2).shape == wanted.shape


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_a_bad_index_spoils_its_own_plane(gpu, layout):
    y, indices = pk.max_pool2d(X, 2, layout=layout, return_indices=True)
    wanted = pk.max_unpool2d(y, indices, 2, layout=layout)
    indices[1, 0, 2, 1] = 10**6
    wanted[np.s_[1, 0] if layout == "NCHW" else np.s_[1, ..., 1]] = np.nan
    arrays = on(gpu, y, indices)
    assert_array_equal(pk.max_unpool2d(*arrays, 2, layout=layout, check=None).get(), wanted)
    with pytest.raises(ValueError, match=rf"indices.flatten\(\)\[{indices.argmax()}\]"):
        pk.max_unpool2d(*arrays, 2, layout=layout, check=False)
    assert not np.isnan(pk.max_unpool2d(*arrays, 2, layout=layout, check=False).get()).any()


def test_of_several_threads_and_queues_one_gets_the_error(gpu):
    x, bad = on(gpu, X, BAD)
    barrier, inputs = threading.Barrier(4), [on(gpu, X, GOOD) for _ in range(4)]

    def raises(arrays):
        barrier.wait()
        try:
            pk.roi_pool(*arrays, 2, check=None).get()
        except ValueError:
            return True
        return False

    pk.roi_pool(x, bad, 2, check=None).get()
    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(raises, inputs)) == 1


def test_opencl_does_not_wait_for_the_queue():
    x, bad = on(needs.backend("opencl"), X, BAD)
    cl = needs.module("pyopencl")
    gate = cl.UserEvent(x.context)
    cl.enqueue_barrier(x.queue, wait_for=[gate])
    try:
        results = [pk.roi_pool(x, bad, 2, check=None) for _ in range(2)]
    finally:
        gate.set_status(cl.command_execution_status.COMPLETE)
    assert np.isnan(results[1].get()[1]).all()
    with pytest.raises(ValueError, match=r"rois\[1\]"):
        pk.roi_pool(x, bad, 2, check=False)
