"""A repeated call must notice whatever would have sent the first one another way."""

import re
import weakref
from functools import partial
from pathlib import Path

import pytest

import poolkit as pk
from support import needs

pytestmark = pytest.mark.heavy


@pytest.fixture(params=["function", "accelerated"])
def pool(request):
    torch, ours = needs.module("torch"), needs.module("poolkit.torch")
    pool = (
        ours.accelerate(torch.nn.AvgPool2d(2))
        if request.param == "accelerated"
        else lambda x: ours.avg_pool2d(x, 2)
    )
    for _ in range(3):
        pool(torch.ones(1, 2, 4, 4))
    return pool


def test_other_tensors_of_the_same_shape(pool):
    torch = needs.module("torch")
    x = torch.rand(1, 2, 4, 4)
    for other in (
        x.double(),
        x.mT,
        x.contiguous(memory_format=torch.channels_last),
        x.clone().requires_grad_(),
        x,
    ):
        y, wanted = pool(other), torch.nn.functional.avg_pool2d(other, 2)
        torch.testing.assert_close(y, wanted, check_stride=True)
        assert y.requires_grad == wanted.requires_grad


def test_tracing_sees_the_call(pool):
    torch, make_fx = needs.module("torch"), needs.module("torch.fx.experimental.proxy_tensor").make_fx
    x, other = torch.rand(2, 1, 2, 4, 4)
    for traced in (torch.jit.trace(pool, x), make_fx(pool)(x), make_fx(pool, pre_dispatch=True)(x)):
        torch.testing.assert_close(traced(other), torch.nn.functional.avg_pool2d(other, 2))


def test_autocast_keeps_pytorchs_type():
    torch = needs.module("torch")
    plain, x = torch.nn.AvgPool3d(2), torch.ones(1, 1, 2, 2, 2, dtype=torch.bfloat16)
    model = needs.module("poolkit.torch").accelerate(torch.nn.AvgPool3d(2))
    assert [model(x).dtype for _ in range(3)] == [torch.bfloat16] * 3
    with torch.autocast("cpu"):
        assert model(x).dtype == plain(x).dtype


def test_no_mode_is_entered_where_all_calls_were_too_small(torch, ours, monkeypatch):
    from poolkit.integrations.torch.acceleration import policy

    def against_windows(x, windows):
        asked.append(len(x))
        return policy.TOO_SMALL if len(x) == 1 else ""

    def runs_pytorchs(batch):
        y = model(torch.rand(batch, 2, 13, 11, requires_grad=True))
        return type(y.grad_fn).__name__.startswith("AdaptiveAvgPool")

    monkeypatch.setattr(policy, "situation", lambda x, _: x.shape)
    monkeypatch.setattr(policy, "may_object", lambda *_: True)
    monkeypatch.setattr(policy, "against_windows", against_windows)
    model = ours.accelerate(torch.nn.AdaptiveAvgPool2d((3, 2)))
    asked = []
    assert [*map(runs_pytorchs, (1, 1, 2, 2, 1))] == [True, True, False, False, True]
    assert asked == [1, 2, 2]


def test_a_stock_module_follows_its_attributes_and_a_patched_function(torch, ours, monkeypatch):
    x, model = torch.rand(1, 2, 6, 6, requires_grad=True), ours.accelerate(torch.nn.AvgPool2d(2))
    assert "_Recorded" in model(x).grad_fn.name()
    model.kernel_size = model.stride = 3
    torch.testing.assert_close(model(x), torch.nn.functional.avg_pool2d(x, 3))
    monkeypatch.setattr(torch.nn.functional, "avg_pool2d", lambda *_: "patched")
    assert model(x) == "patched"


@pytest.mark.skipif(not Path("/sys/kernel/mm/transparent_hugepage").exists(), reason="needs huge pages")
def test_a_large_result_asks_for_huge_pages(torch, ours):
    y = ours.max_pool2d(torch.zeros(1, 1, 1, 1).expand(1, 1, 3000, 3000), 1)
    middle = y.data_ptr() + y.nbytes // 2
    maps = re.findall(r"^(\w+)-(\w+) .*?^VmFlags:(.*?)$", Path("/proc/self/smaps").read_text(), re.M | re.S)
    (flags,) = (flags for start, stop, flags in maps if int(start, 16) <= middle < int(stop, 16))
    assert "hg" in flags.split()


def test_no_tensor_among_the_arguments_is_kept_alive(torch, ours):
    values, indices = torch.nn.functional.max_pool2d(torch.rand(1, 2, 8, 8), 2, return_indices=True)
    ours.max_unpool2d(values, indices, 2)
    ours.accelerate(torch.nn.MaxUnpool2d(2))(values, indices)
    reference = weakref.ref(indices)
    del indices
    assert reference() is None


@pytest.fixture(params=["max", "indexed", "lp", "unpool", "roi_align", "roi_pool"])
def layer(request, torch, ours):
    """Ours and the peer's, warm in training."""
    peer = needs.module("torchvision.ops") if "roi" in request.param else torch.nn.functional
    indices, boxes = torch.arange(16).view(1, 1, 4, 4).repeat(1, 2, 1, 1), torch.tensor([[0.0, 0, 1, 3, 3]])
    call = {
        "max": lambda library, x: library.max_pool2d(x, 3, 1),
        "indexed": lambda library, x: library.max_pool2d(x, 2, return_indices=True)[0],
        "lp": lambda library, x: library.lp_pool2d(x, 2, 2),
        "unpool": lambda library, x: library.max_unpool2d(x, indices, 2),
        "roi_align": lambda library, x: library.roi_align(x, boxes, 2),
        "roi_pool": lambda library, x: library.roi_pool(x, boxes, 2),
    }[request.param]
    for _ in range(3):
        y = call(ours, torch.rand(1, 2, 4, 4, requires_grad=True))
        y.backward(torch.ones_like(y))
    return partial(call, ours), partial(call, peer)


def assert_same_gradients(torch, layer, x, arrange=lambda grad: grad):
    y, wanted = (function(x) for function in layer)
    grad = arrange(torch.rand_like(wanted))
    torch.testing.assert_close(y, wanted)
    torch.testing.assert_close(torch.autograd.grad(y, x, grad), torch.autograd.grad(wanted, x, grad))


def test_a_warm_training_step_notices_every_change(torch, layer):
    x = torch.rand(1, 2, 4, 4, requires_grad=True)
    assert_same_gradients(torch, layer, x, lambda grad: grad.mT)
    assert_same_gradients(torch, layer, x, lambda grad: grad[:1, :1, :1, :1].expand_as(grad))
    restriding = torch.autograd.graph.saved_tensors_hooks(
        lambda t: t.detach().mT.contiguous(), lambda t: t.mT
    )

    def with_saved_tensors_transposed(x):
        with restriding:
            return layer[0](x)

    assert_same_gradients(torch, (with_saved_tensors_transposed, layer[1]), x)
    with torch.no_grad():
        assert not layer[0](x).requires_grad
    assert not layer[0](x.detach()).requires_grad
    assert layer[0](x).requires_grad


def test_a_warm_backward_pass_refuses_a_freed_gradient(torch, layer):
    y = layer[0](torch.rand(1, 2, 4, 4, requires_grad=True))
    grad = torch.ones_like(y)
    grad.untyped_storage().resize_(0)
    with pytest.raises(pk.PoolkitError, match="no memory"):
        y.backward(grad)


def test_a_warm_call_still_reports_a_bad_box(torch, ours):
    x, boxes = torch.rand(1, 2, 4, 4), torch.tensor([[0.0, 0, 1, 3, 3]])
    for _ in range(3):
        ours.roi_align(x, boxes, 2)
    with pytest.raises(ValueError, match=r"rois\[0\]"):
        ours.roi_align(x, boxes + 1, 2)
