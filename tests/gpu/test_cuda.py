"""What only a real NVIDIA GPU can show."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import poolkit as pk
from support import cases, needs

X = np.random.default_rng(0).standard_normal((4, 16, 40, 48), np.float32)
BOXES = np.array([[i % 4, i, 2, i + 20, 30] for i in range(12)], np.float32)


@pytest.fixture
def torch():
    needs.backend("cuda")
    return pytest.importorskip("torch")


@pytest.fixture
def cupy():
    needs.backend("cuda")
    return pytest.importorskip("cupy")


def keep_busy(torch):
    """Queue a few hundred milliseconds of work, so that a launch on another stream would overtake it."""
    torch.cuda._sleep(400_000_000)


@pytest.mark.parametrize("seed", range(100, 110))
@pytest.mark.parametrize("operator", cases.DRAWS)
def test_strided_device_arrays(cupy, operator, seed):
    def on_device(array):
        base = array if array.base is None else array.base
        offset = array.ctypes.data - base.ctypes.data
        memory = cupy.asarray(base.ravel("K").view(np.uint8)).data + offset
        return cupy.ndarray(array.shape, array.dtype, memory, array.strides)

    case = cases.draw(operator, seed)
    if case.arrays[0].dtype.name != "bfloat16" and cases.check(case, "cuda"):
        for got, wanted in zip(case(None, list(map(on_device, case.arrays))), case("reference"), strict=True):
            cases.assert_same(got.get(), wanted, case.scale, str(case))


def test_pytorch_tensors_stay_on_the_device(torch):
    x = torch.from_numpy(X).cuda().half().contiguous(memory_format=torch.channels_last)
    for view in (x, x[:, 1:], x.contiguous()[..., 1:]):
        assert torch.equal(pk.max_pool2d(view, 3, 2, 1), torch.nn.functional.max_pool2d(view, 3, 2, 1))
    assert pk.max_pool2d(x, 2).is_contiguous(memory_format=torch.channels_last)
    assert torch.equal(pk.roi_pool(x, BOXES, 3), pk.roi_pool(x, BOXES, 3, device="cpu"))


def test_work_follows_the_current_stream_and_never_waits(torch):
    x, stream = torch.zeros(X.shape, device="cuda"), torch.cuda.Stream()
    with torch.cuda.stream(stream):
        for busy in (False, True):
            if busy:
                keep_busy(torch)
            x += 1.5
            y, length = pk.avg_pool2d(x, 2), pk.magnitude(x, x, norm="l1")
            if not busy:
                del y, length
                stream.synchronize()
        assert not stream.query()
        assert (y == 3).all() and (length == 6).all()


def test_cupy_streams(cupy):
    with cupy.cuda.Stream(non_blocking=True):
        assert_array_equal(pk.max_pool2d(cupy.asarray(X) * 2, 2).get(), pk.max_pool2d(X * 2, 2))


def test_graph_capture(torch):
    x, boxes = torch.from_numpy(X).cuda(), torch.from_numpy(BOXES).cuda()

    def work():
        y, indices = pk.max_pool2d(x, 2, return_indices=True)
        unpooled = pk.max_unpool2d(y, indices, 2, check=False)
        return unpooled, *pk.magnitude_phase(x, unpooled), pk.roi_align(x, boxes, 3, check=False)

    work()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = work()
    x.copy_(torch.randn_like(x))
    graph.replay()
    assert all(map(torch.equal, captured, work()))


def test_bad_device_data_is_reported(torch):
    x, boxes = torch.from_numpy(X).cuda(), torch.from_numpy(BOXES).cuda()
    y, indices = pk.max_pool2d(x, 2, return_indices=True)
    boxes[5, 0], indices[1, 2, 3, 4] = 4, 10**9
    with pytest.raises(ValueError, match=r"rois\[5\]"):
        pk.roi_pool(x, boxes, 2)
    with pytest.raises(ValueError, match=r"indices\[1, 2, 3, 4\]"):
        pk.max_unpool2d(y, indices, 2)
    assert pk.roi_pool(x, boxes[:5], 2).shape == (5, 16, 2, 2)


def test_a_check_follows_earlier_work_and_refuses_capture(torch):
    x, boxes = torch.from_numpy(X).cuda(), torch.from_numpy(BOXES).cuda()
    pk.roi_align(x, boxes, 2)
    with torch.cuda.stream(torch.cuda.Stream()):
        keep_busy(torch)
        boxes[7, 2:3].fill_(np.nan)
        with pytest.raises(ValueError, match=r"rois\[7\]"):
            pk.roi_align(x, boxes, 2)
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        x += 1
        with pytest.raises(pk.DeviceError, match="check=False"):
            pk.roi_align(x, boxes, 2)


def test_a_late_check_never_waits_and_reports_from_a_graph(torch):
    x, boxes = torch.from_numpy(X).cuda(), torch.from_numpy(BOXES).cuda()
    pk.roi_align(x, boxes, 2, check=None)
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        keep_busy(torch)
        pk.roi_align(x, boxes, 2, check=None)
        assert not stream.query()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = pk.roi_align(x, boxes, 2, check=None)
    for row in (7, 3):
        boxes.copy_(torch.from_numpy(BOXES))[row, 2] = np.nan
        graph.replay()
        assert y.isnan().flatten(1).all(1).nonzero().tolist() == [[row]]
        with pytest.raises(ValueError, match=rf"earlier call .* rois\[{row}\]"):
            pk.max_pool2d(x, 2)
    assert pk.max_pool2d(x, 2).isfinite().all()


@pytest.mark.parametrize("names_stream", [False, True])
def test_a_graph_captures_a_kernel_with_a_workspace(cupy, names_stream):
    x, y = cupy.ones((1, 1, 2000, 2000), "float32"), cupy.zeros((1, 1, 1, 1), "float32")
    src, info = pk.TensorInfo(x.shape, x.dtype), pk.PoolingInfo("avg", 2000)
    kernel = pk.Pool2dKernel.configure(src, None, info, device="cuda")
    assert any(step.workspace for step in kernel._executable.steps)
    with cupy.cuda.Stream() as stream:
        options = {"stream": stream} if names_stream else {}
        kernel.run(x, y, **options)
        stream.begin_capture()
        with cupy.cuda.Stream.null if names_stream else stream:
            kernel.run(x, y, **options)
        graph = stream.end_capture()
        for value in (2, 3):
            x.fill(value)
            graph.launch(stream)
            assert y.get().item() == pytest.approx(value)


@pytest.mark.parametrize("library", ["torch", "cupy", "host"])
def test_running_out_of_memory_leaves_the_device_usable(torch, cupy, library):
    x = {"torch": torch.from_numpy(X).cuda(), "cupy": cupy.asarray(X), "host": X}[library]
    with pytest.raises(torch.OutOfMemoryError if library == "torch" else pk.DeviceError, match="memory"):
        pk.adaptive_avg_pool2d(x, 40_000, device="cuda")
    assert float(pk.adaptive_max_pool2d(x, 1, device="cuda").max()) == X.max()


def test_past_2_to_the_31_elements_in_both_layouts(torch):
    x = torch.randint(0, 256, (5, 64, 2600, 2600), dtype=torch.uint8, device="cuda")
    for layout in (torch.contiguous_format, torch.channels_last):
        x = x.contiguous(memory_format=layout)
        assert torch.equal(pk.max_pool2d(x, 3, 2, 1)[-1], pk.max_pool2d(x[-1].clone(), 3, 2, 1))
        assert torch.equal(pk.adaptive_max_pool2d(x, 1300)[-1], pk.max_pool2d(x[-1].clone(), 2))


def test_tiles_and_their_gradients_past_2_to_the_31_bytes(torch):
    import poolkit.torch as ours

    def there_and_back(x):
        y, indices = ours.max_pool3d(x, 3, 2, 1, return_indices=True)
        return ours.avg_pool3d(ours.max_unpool3d(y, indices, 3, 2, 1), 2, 1)

    x = torch.randint(0, 64, (5, 3, 301, 501, 511), dtype=torch.float16, device="cuda", requires_grad=True)
    last = x.detach()[-1:].clone().requires_grad_()
    results = [there_and_back(leaf) for leaf in (x, last)]
    grads = [torch.autograd.grad(y, leaf, y)[0] for y, leaf in zip(results, (x, last), strict=True)]
    assert torch.equal(results[0][-1:], results[1]) and torch.equal(grads[0][-1:], grads[1])
