"""The reference agrees with PyTorch, torchvision and ONNX Runtime wherever they take the same call."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import poolkit as pk
from support import needs

pytestmark = [pytest.mark.heavy, pytest.mark.parametrize("seed", range(25))]
REFERENCE = {"device": "reference"}


def layer(seed):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((2, 3, *rng.integers(13, 30, 2))).astype(np.float32)
    kernel, stride = (rng.integers(1, 6, 2).tolist() for _ in range(2))
    padding = [int(rng.integers(k // 2 + 1)) for k in kernel]
    return rng, np.round(x, 1), (kernel, stride, padding), bool(rng.integers(2))


def boxes_on(rng, x, scale):
    corners = np.sort(rng.uniform(-3, max(x.shape) + 3, (20, 2, 2)), axis=1).reshape(20, 4) / scale
    return np.column_stack([rng.integers(0, len(x), 20), corners]).astype(np.float32)


def onnx_runtime(op, inputs, outputs=1, **attributes):
    model = needs.module("benchmarks.peers.onnx_models").model(op, inputs, outputs=outputs, **attributes)
    return needs.module("benchmarks.peers.onnx_runtime").session(model, inputs)()


def test_pytorch_pooling(seed):
    torch, (rng, x, window, ceil) = needs.module("torch"), layer(seed)
    functional, tensor, dilation = torch.nn.functional, torch.from_numpy(x), int(rng.integers(1, 3))
    ours = pk.max_pool2d(x, *window, dilation=dilation, ceil_mode=ceil, return_indices=True, **REFERENCE)
    for got, wanted in zip(ours, functional.max_pool2d(tensor, *window, dilation, ceil, True), strict=True):
        assert_array_equal(got, wanted)
    for counted in (False, True):
        ours = pk.avg_pool2d(x, *window, ceil_mode=ceil, count_include_pad=counted, **REFERENCE)
        assert_allclose(ours, functional.avg_pool2d(tensor, *window, ceil, counted), atol=1e-6)
    assert_allclose(
        pk.l2_pool2d(x, *window[:2], **REFERENCE), functional.lp_pool2d(tensor, 2, *window[:2]), 1e-5
    )


def test_pytorch_adaptive_pooling(seed):
    torch, (rng, x, _, _) = needs.module("torch"), layer(seed)
    size, tensor = rng.integers(1, 35, 2).tolist(), torch.from_numpy(x)
    wanted = torch.nn.functional.adaptive_avg_pool2d(tensor, size)
    assert_allclose(pk.adaptive_avg_pool2d(x, size, **REFERENCE), wanted, atol=1e-6)
    theirs = torch.nn.functional.adaptive_max_pool2d(tensor, size, True)
    for got, wanted in zip(
        pk.adaptive_max_pool2d(x, size, return_indices=True, **REFERENCE), theirs, strict=True
    ):
        assert_array_equal(got, wanted)


def test_pytorch_unpooling(seed):
    torch, (_, x, window, _) = needs.module("torch"), layer(seed)
    pooled = pk.max_pool2d(x, *window, return_indices=True, **REFERENCE)
    wanted = torch.nn.functional.max_unpool2d(*map(torch.from_numpy, pooled), *window, x.shape[2:])
    assert_array_equal(pk.max_unpool2d(*pooled, *window, output_size=x.shape[2:], **REFERENCE), wanted)


def test_torchvision_boxes(seed):
    torch = needs.module("torch")
    ops = needs.module("torchvision.ops")
    rng, x, (size, _, _), aligned = layer(seed)
    scale, ratio = float(rng.choice([1, 0.25, 0.3])), int(rng.integers(-1, 4))
    boxes = boxes_on(rng, x, scale)
    tensors = torch.from_numpy(x), torch.from_numpy(boxes)
    assert_array_equal(pk.roi_pool(x, boxes, size, scale, **REFERENCE), ops.roi_pool(*tensors, size, scale))
    ours = pk.roi_align(x, boxes, size, scale, sampling_ratio=ratio, aligned=aligned, **REFERENCE)
    assert_allclose(ours, ops.roi_align(*tensors, size, scale, ratio, aligned), atol=2e-5)


def test_onnx_runtime_pooling(seed):
    rng, x, (kernel, stride, _), _ = layer(seed)
    top, bottom, left, right = (int(rng.integers(k)) for k in kernel for _ in range(2))
    window, options = (kernel, stride, (top, bottom, left, right)), {"convention": "onnx", **REFERENCE}
    attributes = {"kernel_shape": kernel, "strides": stride, "pads": [top, left, bottom, right]}
    ours = pk.max_pool2d(x, *window, return_indices=True, **options)
    for got, wanted in zip(ours, onnx_runtime("MaxPool", [x], 2, **attributes), strict=True):
        assert_array_equal(got, wanted)
    for counted in (0, 1):
        (wanted,) = onnx_runtime("AveragePool", [x], count_include_pad=counted, **attributes)
        assert_allclose(pk.avg_pool2d(x, *window, count_include_pad=counted, **options), wanted, atol=1e-6)
    assert_allclose(
        pk.l2_pool2d(x, *window, **options), onnx_runtime("LpPool", [x], p=2, **attributes)[0], 1e-5
    )


def test_onnx_runtime_boxes(seed):
    rng, x, (size, _, _), _ = layer(seed)
    boxes = boxes_on(rng, x, 0.25)
    (wanted,) = onnx_runtime("MaxRoiPool", [x, boxes], pooled_shape=size, spatial_scale=0.25)
    assert_array_equal(pk.roi_pool(x, boxes, size, 0.25, convention="onnx", **REFERENCE), wanted)
