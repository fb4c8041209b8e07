"""A forward pass starts on the kernels of its backward pass."""

import threading

import pytest

from poolkit.api import backends, size_classes
from support import needs

pytestmark = pytest.mark.heavy


def _unpooled(torch, ours, x, _):
    _, indices = torch.nn.functional.max_pool2d(x.detach().repeat(1, 1, 2, 2), 2, return_indices=True)
    return ours.max_unpool2d(x, indices, 2)


def _pyramid(torch, ours, x, rois):
    align = needs.module("poolkit.integrations.torch.levels").align
    return align([x, x[..., ::2, ::2].contiguous()], rois, 5, 3, [1.0, 0.5], [50.0])


LAYERS = {
    "max": lambda torch, ours, x, _: ours.max_pool2d(x, 7, 3, 2),
    "mean": lambda torch, ours, x, _: ours.avg_pool2d(x, 7, 3, 2),
    "lp": lambda torch, ours, x, _: ours.lp_pool2d(x, 3, 7, 3),
    "gem": lambda torch, ours, x, _: ours.gem(x),
    "unpool": _unpooled,
    "roi_align": lambda torch, ours, x, rois: ours.roi_align(x, rois, 11),
    "roi_pool": lambda torch, ours, x, rois: ours.roi_pool(x, rois, 11),
}


@pytest.fixture
def eager(ours):
    module = needs.module("poolkit.integrations.torch.eager")
    size_classes.forget()
    return module


def _inputs(torch, side, order, place):
    x = torch.rand(2, 13, side, side + 3, device=place).to(memory_format=getattr(torch, order))
    return x.requires_grad_(), torch.tensor([[0, 1, 1, 5, 6.0], [1, 2, 0, 19, 18]], device=place)


@pytest.mark.parametrize("order", ["contiguous_format", "channels_last"])
@pytest.mark.parametrize("name", LAYERS)
def test_the_foreseen_pass_is_the_one_that_follows(torch, ours, eager, monkeypatch, name, order):
    foreseen, built, build_at = [], [], backends.build_at
    monkeypatch.setattr(eager, "compile_ahead", lambda problems, *_: foreseen.extend(problems()))
    monkeypatch.setattr(backends, "build_at", lambda *given: built.append(given[0]) or build_at(*given))
    y = LAYERS[name](torch, ours, *_inputs(torch, 21, order, "cpu"))
    y.backward(torch.ones_like(y))
    assert foreseen == built[-1:]


def test_inference_foresees_nothing(torch, ours, eager, monkeypatch):
    monkeypatch.setattr(eager, "compile_ahead", lambda *_: pytest.fail("no backward pass will follow"))
    with torch.no_grad():
        assert not ours.avg_pool2d(_inputs(torch, 21, "contiguous_format", "cpu")[0], 3).requires_grad


@pytest.mark.parametrize("layer", [LAYERS["max"], LAYERS["roi_pool"], _pyramid], ids=["max", "box", "levels"])
def test_on_cuda_another_thread_compiles_it(torch, ours, eager, monkeypatch, layer):
    needs.backend("cuda")
    nvrtc, threads = needs.module("poolkit.gpu.runtime.nvrtc"), []
    compile_source = nvrtc.compile_source

    def noted(source, capability):
        if "_backward" in source.partition("\n")[0]:
            threads.append(threading.current_thread().name)
        return compile_source(source, capability)

    monkeypatch.setattr(nvrtc, "compile_source", noted)
    for side in (21, 22):  # A fitted kernel, and then one for any size.
        y = layer(torch, ours, *_inputs(torch, side, "contiguous_format", "cuda"))
        for thread in threading.enumerate():
            if thread.name == "poolkit-ahead":
                thread.join()
        y.backward(torch.ones_like(y))
    assert {*threads} == {"poolkit-ahead"}
