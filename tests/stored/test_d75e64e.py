"""What commit d75e64e wrote still opens. The files in ``data/released_d75e64e`` must never be rewritten."""

import json
import pickle
import subprocess
import sys

import pytest

import poolkit as pk
from poolkit.gpu import store
from support import needs

FILES = needs.TESTS / "data" / "released_d75e64e"
#: What these names meant then.
ONNX = pk.Convention(indices="tensor", ties="even_stored")
TFLITE = pk.Convention("mean", "item", ties="away_stored", count_include_pad=False)


def test_pickles_of_the_public_classes():
    found, quant = pickle.loads((FILES / "classes.pickle").read_bytes()), pk.Quantization(0.5, 3)
    functions = found.pop("functions")
    assert len(functions) == 36 and all(value is getattr(pk, value.__name__) for value in functions)
    options = {"ceil_mode": True, "count_include_pad": False, "out_quant": quant, "convention": ONNX}
    assert found == {
        "quant": quant,
        "convention": pk.Convention.named("acl"),
        "tensor": pk.TensorInfo((1, 4, 6, 3), "uint8", "NHWC", quant),
        "window": pk.Window([(0, 1), (2, 5)]),
        "status": pk.Status("no"),
        "sliding": pk.PoolingInfo("avg", (3, 2), 2, (1, 0, 1, 1), **options),
        "adaptive": pk.PoolingInfo("max", output_size=(None, 2), return_indices=True),
        "tflite": pk.PoolingInfo("avg", 3, 2, "same", count_include_pad=True, convention=TFLITE),
        "roi_pool": pk.RoiPoolingInfo(7, 0.25),
        "roi_align": pk.RoiAlignInfo((2, 3), 0.5, sampling_ratio=2, aligned=True),
        "gradient": pk.GradientInfo("scharr", norm="l1"),
        "polar": pk.MagnitudePhaseInfo("l1", False, "phase", pk.Convention(phase_reaches_180=True)),
        "device": pk.devices()[-1],
    }
    assert pk.Pool2dKernel.configure(found["tensor"], None, found["sliding"]).dst.shape == (1, 2, 4, 3)


def test_a_pickle_opens_before_poolkit_is_imported():
    script = "import pickle; print(pickle.load(open('classes.pickle', 'rb'))['roi_pool'].output_size)"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=FILES, text=True).strip() == "(7, 7)"


def test_the_tuning_file_has_the_same_keys(monkeypatch):
    monkeypatch.setenv("POOLKIT_TUNING_FILE", str(FILES / "tuning.json"))
    x, boxes = pk.TensorInfo((2, 8, 20, 24), "float32"), pk.TensorInfo((5, 5), "float32")
    pixels, g = pk.TensorInfo((2, 20, 24, 8), "uint8", "NHWC"), pk.TensorInfo((20, 24), "int16")
    layers = [
        (pk.Pool2dKernel, x, None, pk.PoolingInfo("max", 3, 2, 1, return_indices=True)),
        (pk.Pool2dKernel, pixels, None, pk.PoolingInfo("avg", output_size=3)),
        (pk.MaxUnpool2dKernel, x, pk.TensorInfo(x.shape, "int64"), None, pk.PoolingInfo("max", 2)),
        (pk.RoiPoolKernel, x, boxes, None, pk.RoiPoolingInfo(7)),
        (pk.RoiAlignKernel, x, boxes, None, pk.RoiAlignInfo(7)),
        (pk.MagnitudePhaseKernel, g, g, None, None, pk.MagnitudePhaseInfo()),
        (pk.GradientKernel, pk.TensorInfo((20, 24), "uint8"), None, None, pk.GradientInfo()),
    ]
    for number, (kernel, *arguments) in enumerate(layers, start=1):
        config_id = kernel.configure(*arguments, device="reference").config_id
        assert store.tuned_knobs("a device", config_id) == {"work_group": 8 * number}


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
    nn = torch.nn
    ops = needs.module("torchvision.ops")
    pooled = torch.nn.functional.max_pool2d(x, 2, return_indices=True)
    for name, original, inputs in [
        ("max", nn.MaxPool2d(3, 2, 1), [x]),
        ("avg", nn.AvgPool2d(2), [x]),
        ("lp", nn.LPPool2d(2, 2), [x]),
        ("adaptive_avg", nn.AdaptiveAvgPool2d(2), [x]),
        ("adaptive_max", nn.AdaptiveMaxPool2d(2), [x]),
        ("unpool", nn.MaxUnpool2d(2), pooled),
        ("roi_pool", ops.RoIPool(2, 1.0), [x, boxes]),
        ("roi_align", ops.RoIAlign(2, 1.0, 2), [x, boxes]),
        ("pyramid", ops.MultiScaleRoIAlign(["0"], 2, 2), [{"0": x}, [boxes[:, 1:]], [(8, 8)]]),
    ]:
        assert type(model[name]) is type(original)
        assert [call.swapped for call in needs.module("poolkit.torch").report(model[name], *inputs)] == [True]
        torch.testing.assert_close(model[name](*inputs), original(*inputs))


@pytest.mark.heavy
def test_an_exported_program(torch):
    f, ops, (x, boxes) = torch.nn.functional, needs.module("torchvision.ops"), _inputs(torch)
    wanted = (
        f.max_unpool2d(*f.max_pool2d(x, 2, return_indices=True), 2),
        f.avg_pool2d(x, 3, 2, 1),
        f.lp_pool2d(x, 2, 2),
        f.adaptive_avg_pool2d(x, 3),
        ops.roi_pool(x, boxes, 2),
        ops.roi_align(x, boxes, 2, 1.0, 2),
    )
    torch.testing.assert_close(torch.export.load(FILES / "program.pt2").module()(x, boxes), wanted)


@pytest.mark.heavy
def test_the_operators_keep_their_schemas(torch):
    for name, schema in json.loads((FILES / "schemas.json").read_text()).items():
        assert getattr(torch.ops.poolkit, name).default._schema.is_backward_compatible_with(
            torch._C.parse_schema(schema)
        )
