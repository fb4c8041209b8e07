"""Each named convention against the runtime that it is named after, and ONNX's own node tests."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import poolkit as pk
from support import needs

pytestmark = pytest.mark.heavy
SEEDS = pytest.mark.parametrize("seed", range(40))


def layer(seed, dtype):
    """NHWC data and a window. The scale is a power of two, with which a runtime's floats are exact."""
    rng, limits = np.random.default_rng(seed), np.iinfo(dtype)
    x = rng.integers(limits.min, limits.max + 1, (2, *rng.integers(9, 20, 2), rng.choice([3, 16, 37])), dtype)
    quant = pk.Quantization(2.0 ** -int(rng.integers(8)), int(rng.integers(limits.min, limits.max + 1)))
    kernel, stride = rng.integers(2, 6, 2).tolist(), rng.integers(1, 4, 2).tolist()
    return x, quant, kernel, stride, [int(rng.integers(k // 2 + 1)) for k in kernel]


@SEEDS
@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_litert(seed, dtype):
    lite_rt, (x, quant, kernel, stride, _) = needs.module("benchmarks.peers.lite_rt"), layer(seed, dtype)
    window = kernel, stride, "same" if seed % 2 else "valid"
    options = {"layout": "NHWC", "quant": quant, "convention": "tflite"}
    for op, ours in (
        ("max", pk.max_pool2d(x, *window, **options)),
        ("avg", pk.avg_pool2d(x, *window, count_include_pad=False, **options)),
    ):
        run = lite_rt.pooling(op, x, kernel, stride, seed % 2, quant)
        assert_array_equal(ours, run().copy(), strict=True)


@SEEDS
@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_onnx_runtime(seed, dtype):
    models, runtime = (needs.module(f"benchmarks.peers.onnx_{name}") for name in ("models", "runtime"))
    x, quant, kernel, stride, padding = layer(seed, dtype)
    last, counted = seed % 2, seed // 2 % 2
    attributes = {"kernel_shape": kernel, "strides": stride, "pads": padding * 2}
    options = {"layout": "NHWC" if last else "NCHW", "quant": quant, "convention": "onnx"}
    x = x if last else np.ascontiguousarray(x.transpose(0, 3, 1, 2))
    constants = [np.float32(quant.scale), np.array(quant.zero_point, dtype)] * 2
    model = models.model(
        "QLinearAveragePool", [x], constants, channels_last=last, count_include_pad=counted, **attributes
    )
    ours = pk.avg_pool2d(x, kernel, stride, padding, count_include_pad=counted, **options)
    assert_array_equal(ours, runtime.session(model, [x])()[0], strict=True)
    model = models.model("NhwcMaxPool" if last else "MaxPool", [x], **attributes)
    assert_array_equal(pk.max_pool2d(x, kernel, stride, padding, **options), runtime.session(model, [x])()[0])


@SEEDS
@pytest.mark.parametrize("dtype", ["uint8", "int8"])
@pytest.mark.filterwarnings("ignore:.*quantize")
def test_pytorch_channels_last(seed, dtype):
    torch, (x, quant, *window) = needs.module("torch"), layer(seed, dtype)
    stored = torch.from_numpy(x).permute(0, 3, 1, 2)
    tensor = torch._make_per_tensor_quantized_tensor(stored, quant.scale, quant.zero_point)
    theirs = torch.nn.functional.avg_pool2d(tensor, *window, count_include_pad=bool(seed % 2))
    assert_array_equal(
        pk.avg_pool2d(stored, *window, count_include_pad=seed % 2, quant=quant), theirs.int_repr()
    )
    theirs = torch.nn.functional.max_pool2d(tensor, *window)
    assert_array_equal(pk.max_pool2d(stored, *window, quant=quant), theirs.int_repr())


def run_node(op, attributes, inputs, outputs):
    """An ONNX node through our functions. A 1-D tensor is an image of one row."""
    rank, options = inputs[0].ndim - 2, {"convention": "onnx"}
    inputs = [a[:, :, None] if a.ndim == 3 else a for a in inputs]
    x = inputs[0]
    if op == "RoiAlign":
        rois, size = (
            np.column_stack([inputs[2], inputs[1]]),
            (attributes["output_height"], attributes["output_width"]),
        )
        aligned, ratio = (
            attributes["coordinate_transformation_mode"] == b"half_pixel",
            attributes["sampling_ratio"],
        )
        return pk.roi_align(x, rois, size, attributes["spatial_scale"], sampling_ratio=ratio, aligned=aligned)
    if op.startswith("Global"):
        return (pk.adaptive_max_pool2d if "Max" in op else pk.adaptive_avg_pool2d)(x, 1)
    kernel, stride, dilation = (
        [1, *attributes.get(name, [1] * rank)][-2:] for name in ("kernel_shape", "strides", "dilations")
    )
    pads = attributes.get("pads", [0] * 2 * rank)
    (top, left), (bottom, right) = [0, *pads[:rank]][-2:], [0, *pads[rank:]][-2:]
    padding = {b"SAME_UPPER": "same", b"SAME_LOWER": "same_lower"}.get(
        attributes.get("auto_pad"), (top, bottom, left, right)
    )
    if op == "MaxUnpool":
        return pk.max_unpool2d(
            *inputs[:2],
            kernel,
            stride,
            padding,
            output_size=[1, *inputs[2][2:]][-2:] if inputs[2:] else None,
            **options,
        )
    options |= {"dilation": dilation, "ceil_mode": attributes.get("ceil_mode", 0)}
    if op == "MaxPool":
        options["return_indices"] = outputs == 2
    else:
        options["count_include_pad"] = attributes.get("count_include_pad", 0)
    function = {"MaxPool": pk.max_pool2d, "AveragePool": pk.avg_pool2d, "LpPool": pk.l2_pool2d}[op]
    return function(x, kernel, stride, padding, **options)


#: docs/conventions.md gives the reason.
LEFT_OUT = {"test_maxpool_with_argmax_2d_precomputed_strides"}


@pytest.mark.filterwarnings("ignore")
def test_onnx_node_tests():
    onnx, passed, failed = needs.module("onnx"), [], set()
    operators = {
        "MaxPool",
        "AveragePool",
        "LpPool",
        "GlobalMaxPool",
        "GlobalAveragePool",
        "MaxUnpool",
        "RoiAlign",
    }
    for case in needs.module("onnx.backend.test.case.node").collect_testcases(None):
        node = case.model.graph.node[0]
        if len(case.model.graph.node) > 1 or node.op_type not in operators:
            continue
        attributes = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
        ((inputs, expected),) = case.data_sets
        if inputs[0].ndim > 4 or attributes.get("p", 2) != 2 or attributes.get("mode", b"avg") != b"avg":
            continue
        results = run_node(node.op_type, attributes, inputs, len(expected))
        try:
            for result, wanted in zip(
                results if isinstance(results, tuple) else [results], expected, strict=True
            ):
                assert_allclose(result[:, :, 0] if wanted.ndim == 3 else result, wanted, case.rtol, case.atol)
            passed.append(case.name)
        except AssertionError:
            failed.add(case.name)
    assert failed == LEFT_OUT and len(passed) >= 38
