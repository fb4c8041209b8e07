"""Each named convention against the runtime that it is named after."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import poolkit as pk
from support import needs

pytestmark = pytest.mark.heavy
SEEDS = pytest.mark.parametrize("seed", range(40))
#: The fused kernel of ONNX Runtime rounds after it has added the zero point.
FUSED = pk.Convention(ties="even_stored")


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
        ("avg", pk.avg_pool2d(x, *window, **options)),
    ):
        run = lite_rt.pooling(op, x, kernel, stride, seed % 2, quant)
        assert_array_equal(ours, run().copy(), strict=True)


@pytest.mark.parametrize(
    ("op", "scale"), [("max", 0.037), ("max", 0.21), ("avg", 0.037), ("avg", 0.8), ("avg", 0.4)]
)
@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_litert_fused_activations(op, scale, dtype):
    """With a scale of 0.8 or 0.4, a bound lies halfway between two steps.

    LiteRT leaves a maximum to XNNPACK, which rounds such a bound otherwise than LiteRT's own kernels.
    """
    lite_rt, (x, _, kernel, stride, _) = needs.module("benchmarks.peers.lite_rt"), layer(1, dtype)
    quant = pk.Quantization(scale, 121 if op == "max" else int(x.mean()))
    pool = getattr(pk, f"{op}_pool2d")
    for activation, clamp in {"RELU": (0, None), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1)}.items():
        ours = pool(x, kernel, stride, "same", clamp=clamp, quant=quant, convention="tflite")
        run = lite_rt.pooling(op, x, kernel, stride, True, quant, activation=activation)
        assert_array_equal(ours, run().copy(), strict=True)


@SEEDS
@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_onnx_runtime(seed, dtype):
    models, runtime = (needs.module(f"benchmarks.peers.onnx_{name}") for name in ("models", "runtime"))
    x, quant, kernel, stride, padding = layer(seed, dtype)
    last, counted = seed % 2, seed // 2 % 2
    attributes = {"kernel_shape": kernel, "strides": stride, "pads": padding * 2}
    options = {"layout": "NHWC" if last else "NCHW", "quant": quant, "convention": FUSED}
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


@SEEDS
@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_the_quantised_graph_of_onnx(seed, dtype):
    """With ONNX's own defaults, and with no optimiser to fuse the three nodes into another operator."""
    parser, runtime = needs.module("onnx.parser"), needs.module("onnxruntime")
    x, quant, kernel, stride, padding = layer(seed, dtype)
    x = np.ascontiguousarray(x.transpose(0, 3, 1, 2))
    out_quant = pk.Quantization(quant.scale * 2.0 ** (seed % 3 - 1), 7) if seed % 2 else quant
    is_same = seed % 4 == 0 and max(stride) <= min(kernel)
    pads = 'auto_pad = "SAME_UPPER"' if is_same else f"pads = {padding * 2}"
    model = parser.parse_model(f"""
        <ir_version: 9, opset_import: ["" : 19]>
        mean ({dtype}[N, C, H, W] x) => ({dtype}[N, C, P, Q] y)
        <float scale = {{{quant.scale}}}, {dtype} zero = {{{quant.zero_point}}},
         float out_scale = {{{out_quant.scale}}}, {dtype} out_zero = {{{out_quant.zero_point}}}>
        {{
            real = DequantizeLinear(x, scale, zero)
            means = AveragePool<kernel_shape = {kernel}, strides = {stride}, {pads}>(real)
            y = QuantizeLinear(means, out_scale, out_zero)
        }}""")
    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    (wanted,) = runtime.InferenceSession(model.SerializeToString(), options).run(None, {"x": x})
    window = kernel, stride, "same" if is_same else padding
    ours = pk.avg_pool2d(x, *window, quant=quant, out_quant=out_quant, convention="onnx", device="reference")
    assert_array_equal(ours, wanted, strict=True)
