"""What commit d02188e stored still opens, and means what it meant then.

The files in ``data/released_d02188e`` must never be rewritten. Its rasters are opened in ``tests/cli``.
"""

import json
import pickle

import numpy as np
import pytest

import poolkit as pk
from support import needs

FILES = needs.TESTS / "data" / "released_d02188e"


@pytest.fixture
def stored():
    return pickle.loads((FILES / "classes.pickle").read_bytes())


def test_pickles_of_the_public_classes(stored):
    assert len(stored["functions"]) == 56
    assert all(value is getattr(pk, value.__name__) for value in stored["functions"])
    assert stored["tensor"] == pk.TensorInfo((1, 4, 6, 3), "uint8", "NHWC", pk.Quantization(0.0625, 11))
    assert (stored["window"], stored["status"]) == (pk.Window([(0, 1), (2, 5)]), pk.Status("no"))
    assert stored["device"] == pk.devices()[-1]
    assert stored["lp"] == pk.PoolingInfo("lp", (2, 2, 2), norm_type=3)
    assert stored["roi_pool"] == pk.RoiPoolingInfo(2, 0.5, position_sensitive=True)
    assert stored["roi_align"] == pk.RoiAlignInfo((2, 3), 0.5, sampling_ratio=2, aligned=True, mode="max")
    assert stored["rotated"] == pk.RoiAlignInfo(2, rotated=True, clockwise=True)


def test_stored_layers_give_the_results_that_they_gave(stored):
    results = np.load(FILES / "results.npz")
    src = pk.TensorInfo(results["x"].shape, "uint8", "NHWC", stored["quant"])
    for name, info in stored["layers"].items():
        kernel = pk.Pool2dKernel.configure(src, None, info, device="reference")
        kernel.run(results["x"], y := np.empty(kernel.dst.shape, np.uint8))
        np.testing.assert_array_equal(y, results[name], err_msg=name)


def test_a_stored_convention_keeps_its_rules(stored):
    results, onnx = np.load(FILES / "results.npz"), stored["conventions"]["onnx"]
    options = {"layout": "NHWC", "quant": stored["quant"], "convention": onnx, "device": "reference"}
    np.testing.assert_array_equal(pk.avg_pool2d(results["x"], 2, **options), results["onnx_ties"])


def test_a_stored_unsigned_phase_still_reaches_180(stored):
    gx, gy = np.array([-5, 5, -7, 0], np.int16), np.array([0, 0, 3, 2], np.int16)
    g = pk.TensorInfo((4,), "int16")
    kernel = pk.MagnitudePhaseKernel.configure(g, g, None, None, stored["polar"], device="reference")
    kernel.run(gx, gy, None, phase := np.empty(4, np.uint8))
    np.testing.assert_array_equal(phase, np.load(FILES / "results.npz")["polar"])


def test_the_tuning_file_has_the_same_keys(stored, monkeypatch):
    from poolkit.gpu import store

    monkeypatch.setenv("POOLKIT_TUNING_FILE", str(FILES / "tuning.json"))
    x, boxes = pk.TensorInfo((2, 8, 20, 24), "float32"), pk.TensorInfo((5, 5), "float32")
    pixels = pk.TensorInfo((2, 20, 24, 8), "uint8", "NHWC")
    layers = [
        (pk.Pool2dKernel, x, None, pk.PoolingInfo("max", 3, 2, 1)),
        (pk.Pool2dKernel, pixels, None, pk.PoolingInfo("avg", 5, 1, "same")),
        (pk.Pool2dKernel, pk.TensorInfo((1, 2, 6, 8, 10), "float16"), None, stored["lp"]),
        (pk.Pool2dKernel, pk.TensorInfo((2, 50, 4), "float32", "NLC"), None, pk.PoolingInfo("min", 9, 1)),
        (pk.RoiPoolKernel, x, boxes, None, stored["roi_pool"]),
        (pk.RoiAlignKernel, x, boxes, None, stored["roi_align"]),
        (pk.GradientKernel, pk.TensorInfo((20, 24), "uint8"), None, None, stored["gradient"]),
    ]
    for number, (kernel, *arguments) in enumerate(layers, start=1):
        config_id = kernel.configure(*arguments, device="reference").config_id
        assert store.tuned_knobs("a device", config_id)["work_group"] == 8 * number


@pytest.fixture
def torch():
    needs.module("poolkit.torch")
    return needs.module("torch")


def _inputs(torch):
    x = torch.rand(1, 2, 8, 8, generator=torch.Generator().manual_seed(0))
    return x, torch.tensor([[0, 1, 1, 6, 5.5], [0, 0, 2, 7, 7]])


@pytest.mark.heavy
def test_an_accelerated_model(torch):
    model, (x, boxes) = torch.load(FILES / "accelerated.pt", weights_only=False), _inputs(torch)
    nn, ops, report = torch.nn, needs.module("torchvision.ops"), needs.module("poolkit.torch").report
    for name, original, inputs in [
        ("max", nn.MaxPool2d(3, 2, 1), [x]),
        ("avg", nn.AvgPool2d(2, divisor_override=3), [x]),
        ("lp", nn.LPPool2d(2, 2), [x]),
        ("adaptive_avg", nn.AdaptiveAvgPool2d(2), [x]),
        ("adaptive_max", nn.AdaptiveMaxPool2d(2), [x]),
        ("unpool", nn.MaxUnpool2d(2), nn.functional.max_pool2d(x, 2, return_indices=True)),
        ("roi_pool", ops.RoIPool(2, 1.0), [x, boxes]),
        ("roi_align", ops.RoIAlign(2, 1.0, 2), [x, boxes]),
        ("pyramid", ops.MultiScaleRoIAlign(["0"], 2, 2), [{"0": x}, [boxes[:, 1:]], [(8, 8)]]),
        ("line", nn.MaxPool1d(2), [x[0].clone().requires_grad_()]),
        ("volume", nn.AvgPool3d(2), [x]),
    ]:
        torch.testing.assert_close(model[name](*inputs), original(*inputs))
        assert type(model[name]) is type(original)
        assert [call.swapped for call in report(model[name], *inputs)] == [True], name
    torch.testing.assert_close(model["functional"]([x], [], ["0"])[0][1], x[..., ::2, ::2])


@pytest.mark.heavy
def test_our_own_modules(torch):
    model, (x, boxes) = torch.load(FILES / "modules.pt", weights_only=False), _inputs(torch)
    f, ops = torch.nn.functional, needs.module("torchvision.ops")
    levels = [{"0": x}, [boxes[:, 1:]], [(8, 8)]]
    for name, inputs, wanted in [
        ("max", [x], f.max_pool2d(x, 3, 2, ceil_mode=True)),
        ("same", [x], f.avg_pool2d(x, 3, 1, 1)),
        ("gem", [x], x.clamp(1e-6).square().mean((2, 3), keepdim=True).sqrt()),
        ("roi_align", [x, boxes], ops.roi_align(x, boxes, 2, 1.0, 2)),
        ("ps_roi_pool", [x, boxes], ops.ps_roi_pool(x, boxes, 1)),
        ("pyramid", levels, ops.MultiScaleRoIAlign(["0"], 2, 2)(*levels)),
    ]:
        torch.testing.assert_close(model[name](*inputs), wanted)


@pytest.mark.heavy
def test_an_exported_program(torch):
    found = torch.export.load(FILES / "program.pt2").module()(*_inputs(torch))
    wanted = [torch.from_numpy(values) for values in np.load(FILES / "program_results.npz").values()]
    torch.testing.assert_close(list(found), wanted)


@pytest.mark.heavy
def test_the_operators_keep_their_schemas(torch):
    for name, schema in json.loads((FILES / "schemas.json").read_text()).items():
        current = getattr(torch.ops.poolkit, name).default._schema
        assert current.is_backward_compatible_with(torch._C.parse_schema(schema)), name
