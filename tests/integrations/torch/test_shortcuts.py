"""A repeated call must notice whatever would have sent the first one another way."""

import weakref

import pytest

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


def test_a_warm_call_skips_the_operator(pool, monkeypatch):
    monkeypatch.setattr("poolkit.integrations.torch.differentiable.Operator.__call__", None)
    assert pool(needs.module("torch").full((1, 2, 4, 4), 3.0)).unique().tolist() == [3]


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


def test_no_tensor_among_the_arguments_is_kept_alive(torch, ours):
    values, indices = torch.nn.functional.max_pool2d(torch.rand(1, 2, 8, 8), 2, return_indices=True)
    ours.max_unpool2d(values, indices, 2)
    ours.accelerate(torch.nn.MaxUnpool2d(2))(values, indices)
    reference = weakref.ref(indices)
    del indices
    assert reference() is None
