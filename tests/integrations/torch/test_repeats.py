"""A backward pass that repeats takes a short way, and still notices whatever is different this time."""

from functools import partial

import pytest

from support import needs

pytestmark = pytest.mark.heavy


@pytest.fixture
def warm(torch, ours, place):
    """A function from a result's gradient to the input's, a gradient, and the right answer for it."""
    x = torch.randn(2, 3, 8, 10, device=place, requires_grad=True)
    grad = torch.randn(2, 3, 4, 5, device=place)
    (wanted,) = torch.autograd.grad(torch.nn.functional.max_pool2d(x, 2), x, grad)

    def gradient(grad, **options):
        return torch.autograd.grad(ours.max_pool2d(x, 2), x, grad, **options)[0]

    for _ in range(3):
        assert torch.equal(gradient(grad), wanted)
    return gradient, grad, wanted


def test_it_is_not_planned_again(torch, warm, monkeypatch):
    gradient, grad, wanted = warm
    monkeypatch.delattr("poolkit.integrations.torch.differentiable.Operator.backward")
    assert torch.equal(gradient(2 * grad), 2 * wanted)


def test_another_layout_or_a_lazy_negation(torch, warm):
    gradient, grad, wanted = warm
    assert torch.equal(gradient(grad.mT.contiguous().mT), wanted)
    assert torch.equal(gradient(grad._neg_view()), -wanted)


def test_a_batch_of_gradients_and_a_second_derivative(torch, warm):
    gradient, grad, wanted = warm
    assert torch.equal(gradient(torch.stack([grad, -grad]), is_grads_batched=True)[1], -wanted)
    assert gradient(grad.requires_grad_(), create_graph=True).requires_grad


def test_a_saved_tensor_that_comes_back_in_another_order(torch, warm):
    gradient, grad, wanted = warm
    with torch.autograd.graph.saved_tensors_hooks(lambda t: t, lambda t: t.mT.contiguous().mT):
        assert torch.equal(gradient(grad), wanted)


def test_a_mode_and_the_profiler_see_it(torch, ours, place):
    x = torch.randn(2, 3, 8, 10, device=place, requires_grad=True)
    y = ours.avg_pool2d(x, 2)
    backward = partial(torch.autograd.grad, y, x, torch.ones_like(y), retain_graph=True)
    for _ in range(3):
        backward()
    with torch.profiler.profile() as profile:
        backward()
    assert "poolkit::avg_pool_backward" in {event.name for event in profile.events()}
    make_fx = needs.module("torch.fx.experimental.proxy_tensor").make_fx
    assert "avg_pool_backward" in make_fx(lambda: backward())().code
