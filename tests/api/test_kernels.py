"""The kernel layer: validate, configure, and run on the whole window or parts of it."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import poolkit as pk
from poolkit.cpu.runtime.job import compile_variant
from support import cases


def describe(array, layout=None):
    return pk.TensorInfo(array.shape, array.dtype, layout, strides=array.strides)


def blank(tensor):
    array = np.ndarray(tensor.shape, tensor.dtype, strides=tensor.strides)
    array[...] = 77
    return array


def configured(name, layout, device):
    """A kernel, its inputs, and the descriptions of its outputs."""
    rng, sizes = np.random.default_rng(1), {"N": 2, "C": 20, "H": 14, "W": 24}
    x = rng.standard_normal([sizes[axis] for axis in layout], np.float32)
    src, boxes = describe(x, layout), np.array([[i % 2, i, 1, 2 * i + 3, 11] for i in range(9)], np.uint16)
    if name == "polar":
        gx, gy = (x * 900).astype(np.int16), (x[::-1] * 900).astype(np.int16)
        info = pk.MagnitudePhaseInfo()
        kernel = pk.MagnitudePhaseKernel.configure(
            describe(gx), describe(gy), None, None, info, device=device
        )
        return kernel, [gx, gy], [kernel.magnitude, kernel.phase]
    if name == "unpool":
        y, indices = pk.max_pool2d(x, 2, return_indices=True, layout=layout)
        tensors, info = (describe(y, layout), describe(indices, layout)), pk.PoolingInfo("max", 2)
        kernel = pk.MaxUnpool2dKernel.configure(*tensors, None, info, device=device)
        return kernel, [y, indices], [kernel.dst]
    if name.startswith("roi"):
        cls, info = (
            (pk.RoiPoolKernel, pk.RoiPoolingInfo)
            if name == "roi_pool"
            else (pk.RoiAlignKernel, pk.RoiAlignInfo)
        )
        kernel = cls.configure(src, describe(boxes), None, info((3, 4)), device=device)
        return kernel, [x, boxes], [kernel.dst]
    info = {
        "argmax": pk.PoolingInfo("max", 3, 2, 1, return_indices=True, convention="onnx"),
        "avg": pk.PoolingInfo("avg", 3, 1, 1, count_include_pad=False),
        "large": pk.PoolingInfo("avg", 9, 1, 4),
        "global": pk.PoolingInfo("avg"),
    }[name]
    kernel = pk.Pool2dKernel.configure(src, None, info, device=device)
    return kernel, [x], [kernel.dst, kernel.indices][: 1 + info.return_indices]


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize(
    "name", ["argmax", "avg", "large", "global", "unpool", "roi_pool", "roi_align", "polar"]
)
def test_parts_add_up_to_the_whole_and_touch_nothing_else(device, name, layout):
    kernel, inputs, tensors = configured(name, layout, device)
    whole = [blank(tensor) for tensor in tensors]
    kernel.run(*inputs, *whole)
    reference, _, _ = configured(name, layout, "reference")
    expected = [blank(tensor) for tensor in tensors]
    reference.run(*inputs, *expected)
    for got, wanted in zip(whole, expected, strict=True):
        cases.assert_same(got, wanted, 1.0)

    windows = [kernel.window]
    for axis in range(4):
        windows = [part for window in windows for part in window.split(2, axis)]
    on_gpu = device in ("opencl", "cuda")
    for window in windows[-1:] + kernel.window.split(3)[1:2] if on_gpu else windows:
        outputs = [blank(tensor) for tensor in tensors]
        kernel.run(*inputs, *outputs, window=window)
        for output, full in zip(outputs, whole, strict=True):
            assert_array_equal(output[window.slices], full[window.slices])
            output[window.slices] = 77
            assert (output == 77).all()


def test_threads_share_one_kernel():
    kernel, inputs, (tensor,) = configured("large", "NCHW", "cpu")
    whole, pieced = blank(tensor), blank(tensor)
    kernel.run(*inputs, whole)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda part: kernel.run(*inputs, pieced, window=part), kernel.window.split(7)))
    assert_array_equal(pieced, whole)


def test_validate_needs_no_data_and_compiles_nothing():
    src, before = pk.TensorInfo((1, 10**6, 10**6, 3), "uint8", "NHWC"), compile_variant.cache_info()
    assert pk.Pool2dKernel.validate(src, None, pk.PoolingInfo("max", 3))
    refused = pk.Pool2dKernel.validate(src, None, pk.PoolingInfo("l2", 3))
    assert not refused and "dtype uint8" in refused.message
    assert "shape" in pk.Pool2dKernel.validate(src, src, pk.PoolingInfo("max", 3)).message
    assert "rois" in pk.RoiPoolKernel.validate(src, src, None, pk.RoiPoolingInfo(7)).message
    assert "indices" in pk.MaxUnpool2dKernel.validate(src, src, None, pk.PoolingInfo("max", 2)).message
    assert "gx" in pk.MagnitudePhaseKernel.validate(src, src, None, None, pk.MagnitudePhaseInfo()).message
    assert compile_variant.cache_info() == before


def test_a_kernel_describes_itself(compiled):
    quant = pk.Quantization(0.05, 128)
    src = pk.TensorInfo((1, 112, 112, 64), "uint8", layout="NHWC", quant=quant)
    kernel = pk.Pool2dKernel.configure(src, None, pk.PoolingInfo("avg", 3, 2, 1), device=compiled)
    assert kernel.dst == pk.TensorInfo((1, 56, 56, 64), "uint8", "NHWC", quant)
    assert kernel.name.startswith("avg_pool_u8") and kernel.name in kernel.source()
    assert kernel.config_id == "pool2d_avg_k3s2d1p1o56_k3s2d1p1o56_u8_nhwc_1x64x112x112"
    assert (kernel.window.shape, kernel.border_size) == ((1, 56, 56, 64), (1, 0, 1, 0))
    assert kernel.is_parallelisable


@pytest.mark.parametrize("ranges", [[(0, 3), (0, 1), (0, 1), (0, 1)], [(0, 1)], [(1, 0)] * 4, [(-1, 1)] * 4])
def test_a_window_outside_the_output_is_refused(ranges):
    kernel, inputs, (tensor,) = configured("avg", "NCHW", "cpu")
    with pytest.raises(ValueError, match=r"window|ranges"):
        kernel.run(*inputs, blank(tensor), window=pk.Window(ranges))


def test_run_refuses_arrays_that_it_was_not_configured_for(device):
    kernel, (x,), (tensor,) = configured("avg", "NCHW", device)
    y, frozen = blank(tensor), blank(tensor)
    frozen.flags.writeable = False
    for arrays, message in [
        ((x[:1], y), "x has shape"),
        ((x.astype(np.float16), y), "x has dtype"),
        ((x[:, ::-1], y), "x has strides"),
        ((x, y[..., :-1]), "dst has shape"),
        ((x, frozen), "read-only"),
        ((x, x), "overlaps"),
        ((x, y, y), "configured for 1 output"),
    ]:
        with pytest.raises(pk.PoolkitError, match=message):
            kernel.run(*arrays)
    assert (y == 77).all()


def test_the_callers_workspace():
    kernel, inputs, (tensor,) = configured("large", "NCHW", "cpu")
    assert 0 < kernel.working_size(1) < kernel.working_size(4) <= 4 * kernel.working_size(1)
    expected, y, workspace = blank(tensor), blank(tensor), bytearray(kernel.working_size(1))
    kernel.run(*inputs, expected)
    kernel.run(*inputs, y, workspace=workspace)
    assert_array_equal(y, expected)
    assert any(workspace)
    with pytest.raises(ValueError, match="workspace has 16 bytes"):
        kernel.run(*inputs, y, workspace=bytearray(16))


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("info", [pk.PoolingInfo("max", 3, 2, 1), pk.PoolingInfo("avg", 31, 1, 15)])
def test_scratch_does_not_grow_with_the_image(layout, info):
    sizes = {"N": 8, "C": 32, "H": 5000, "W": 5000}
    src = pk.TensorInfo([sizes[axis] for axis in layout], "float32", layout)
    assert pk.Pool2dKernel.configure(src, None, info).working_size(1) < 2 << 20


@pytest.mark.parametrize(("layout", "channels"), [("CHW", 8), ("HWC", 3), ("HWC", 32)])
@pytest.mark.parametrize("window", [(3, 2, 1), (5, 1, 2)])
def test_many_image_sizes_share_a_few_kernels(layout, channels, window):
    sources = set()
    for height, width in np.random.default_rng(0).integers(8, 1400, (200, 2)):
        shape = [{"C": channels, "H": height, "W": width}[axis] for axis in layout]
        src = pk.TensorInfo(shape, "float32", layout)
        sources.add(pk.Pool2dKernel.configure(src, None, pk.PoolingInfo("max", *window)).source())
    assert len(sources) <= 10
