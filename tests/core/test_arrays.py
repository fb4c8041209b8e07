"""Arrays as they really come: views, other byte orders, other libraries."""

import array

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import poolkit as pk
from support import needs

X = np.random.default_rng(0).standard_normal((2, 5, 12, 14), np.float32)
POOLED = X.reshape(2, 5, 6, 2, 7, 2).max(axis=(3, 5))


def unaligned(x):
    copy = np.zeros(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    copy[...] = x
    return copy


class OnlyDlpack:
    def __init__(self, x):
        self.x = x

    def __dlpack__(self, **options):
        return self.x.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.x.__dlpack_device__()


FORMS = {
    "reversed": lambda x: x[::-1, ::-1, ::-1, ::-1].copy()[::-1, ::-1, ::-1, ::-1],
    "stepped": lambda x: np.repeat(x, 2, axis=3)[..., ::2],
    "fortran": np.asfortranarray,
    "unaligned": unaligned,
    "byte-swapped": lambda x: x.astype(x.dtype.newbyteorder()),
}
INPUT_FORMS = {
    "read-only": lambda x: np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape),
    "buffer": memoryview,
    "dlpack": OnlyDlpack,
}


@pytest.mark.parametrize("form", FORMS | INPUT_FORMS)
def test_input_forms(device, form):
    assert_array_equal(pk.max_pool2d((FORMS | INPUT_FORMS)[form](X), 2, device=device), POOLED, strict=True)


@pytest.mark.parametrize("form", FORMS)
def test_output_forms(device, form):
    out = FORMS[form](np.zeros_like(POOLED))
    assert pk.max_pool2d(X, 2, device=device, out=out) is out
    assert_array_equal(out, POOLED)


def test_broadcast_input(device):
    assert_array_equal(
        pk.max_pool2d(np.broadcast_to(X[0, 0, 0], X.shape), 1, device=device)[1, 3, 7], X[0, 0, 0]
    )


def test_empty_arrays(device):
    assert pk.max_pool2d(X[:0], 2, device=device).shape == (0, 5, 6, 7)
    assert pk.adaptive_avg_pool2d(X[:, :0], 1, device=device).shape == (2, 0, 1, 1)
    assert pk.roi_pool(X, np.zeros((0, 5)), 3, device=device).shape == (0, 5, 3, 3)
    assert pk.max_unpool2d(X[:0], X[:0].astype(np.int64), 2, device=device).shape == (0, 5, 24, 28)
    assert pk.phase(X[:, :, :0], X[:, :, :0], device=device).shape == (2, 5, 0, 14)


def test_standard_library_buffers():
    assert pk.magnitude(array.array("h", [3, 5]), array.array("h", [4, 12])).tolist() == [5, 13]


def test_memory_order_follows_the_input():
    channels_last = np.ascontiguousarray(X.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2)
    assert pk.max_pool2d(channels_last, 2).transpose(0, 2, 3, 1).flags.c_contiguous


def test_outputs_may_interleave_with_the_input():
    both = np.zeros((*X.shape, 2), np.float32)
    both[..., 0] = X
    pk.max_pool2d(both[..., 0], 1, out=both[..., 1])
    assert_array_equal(both[..., 1], X)


def test_boxes_as_a_list_for_each_image():
    boxes = [np.array([[0, 0, 5, 5.0]]), np.array([[1, 2, 9, 8.0], [3, 3, 4, 4]])]
    rows = [[0, 0, 0, 5, 5], [1, 1, 2, 9, 8], [1, 3, 3, 4, 4]]
    assert_array_equal(pk.roi_align(X, boxes, 2), pk.roi_align(X, rows, 2))


@pytest.mark.heavy
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_pytorch_tensors(device, dtype):
    torch = needs.module("torch")
    x = torch.from_numpy(X).to(getattr(torch, dtype)).contiguous(memory_format=torch.channels_last)
    y, indices = pk.max_pool2d(x, 2, return_indices=True, device=device)
    wanted = torch.nn.functional.max_pool2d(x, 2, return_indices=True)
    assert torch.equal(y, wanted[0]) and torch.equal(indices, wanted[1])
    assert y.is_contiguous(memory_format=torch.channels_last)


@pytest.mark.heavy
def test_pytorch_gradients_are_never_lost_in_silence():
    torch = needs.module("torch")
    x = torch.from_numpy(X).requires_grad_()
    with pytest.raises(ValueError, match="requires_grad"):
        pk.max_pool2d(x, 2)
    with torch.no_grad():
        assert_array_equal(pk.max_pool2d(x, 2), POOLED)


def test_pyopencl_arrays_are_used_in_place():
    needs.backend("opencl")
    cl, arrays = needs.module("pyopencl"), needs.module("pyopencl.array")
    queue = needs.queue()
    x = arrays.to_device(queue, X)
    y = pk.max_pool2d(x + 1, 2)
    assert isinstance(y, arrays.Array) and y.queue == queue
    assert_array_equal((y - 1).get(), POOLED + 1 - 1)
    assert_array_equal(pk.max_pool2d(x[1, 1:, :, 1:], 2).get(), pk.max_pool2d(X[1, 1:, :, 1:], 2))
    assert_array_equal(pk.max_pool2d(x, 2, device="cpu").get(), POOLED)
    with pytest.raises(ValueError, match=r"rois\[0\]"):
        pk.roi_pool(x, arrays.to_device(queue, np.array([[2, 0, 0, 1, 1]], np.uint16)), 2)

    options = {"device": "opencl", "context": queue.context, "work_group": 16}
    kernel = pk.Pool2dKernel.configure(
        pk.TensorInfo(X.shape, X.dtype), None, pk.PoolingInfo("max", 2), **options
    )
    kernel.run(x, y, queue=cl.CommandQueue(queue.context))
    assert_array_equal(y.get(), POOLED)


@pytest.mark.parametrize(
    ("index_type", "start", "step"), [("int64", 0, 1), ("uint32", 1, 1), ("int64", 1, 2)]
)
def test_bad_data_in_pyopencl_arrays_is_reported(index_type, start, step):
    needs.backend("opencl")
    arrays = needs.module("pyopencl.array")
    queue = needs.queue()

    def on_device(values):
        return arrays.to_device(queue, np.repeat(np.insert(values, [0] * start, 0, 0), step, -1))[
            start:, ::step
        ]

    x = np.random.default_rng(0).standard_normal((31, 45), np.float32)
    indices = np.arange(x.size, dtype=index_type).reshape(x.shape) * 4 + 3
    unpooled = pk.max_unpool2d(on_device(x), on_device(indices), 2)
    assert_array_equal(unpooled.get(), pk.max_unpool2d(x, indices, 2))
    indices[-1, -1] += 1
    with pytest.raises(ValueError, match=r"indices\[30, 44\]"):
        pk.max_unpool2d(on_device(x), on_device(indices), 2)
    boxes = np.tile(np.float32([0, 1, 1, 9, 9]), (300, 1))
    assert_array_equal(pk.roi_pool(on_device(x), on_device(boxes), 2).get(), pk.roi_pool(x, boxes, 2))
    boxes[299, 4] = np.inf
    with pytest.raises(ValueError, match=r"rois\[299\]"):
        pk.roi_pool(on_device(x), on_device(boxes), 2)


@pytest.mark.parametrize("shape", [(9, 12), (2, 3, 8, 6)])
def test_a_fortran_array_pools_into_one(device, shape):
    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    results = pk.max_pool2d(np.asfortranarray(x), 2, return_indices=True, device=device)
    assert all(y.flags.f_contiguous for y in results)
    assert_array_equal(results, pk.max_pool2d(x, 2, return_indices=True, device="reference"))
