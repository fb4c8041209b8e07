"""Every rank on PyTorch's own samples, and the functions that it has none for."""

import pytest

import poolkit as pk
from support import needs

pytestmark = pytest.mark.heavy

FAMILIES = "max_pool", "avg_pool", "adaptive_avg_pool", "adaptive_max_pool", "max_unpool"
#: Each of some hundreds of samples has its own kernels to compile, so only this many are spread over them.
SAMPLES = 6


def outcome(torch, function, x, *arguments, **keywords):
    x = x.detach().requires_grad_()
    y, *indices = results if isinstance(results := function(x, *arguments, **keywords), tuple) else [results]
    weights = torch.linspace(-1, 1, y.numel(), device=y.device, dtype=y.dtype).view(y.shape)
    return y, indices, torch.autograd.grad(y, x, weights)


@pytest.mark.parametrize("name", [f"{family}{rank}d" for family in FAMILIES for rank in (1, 2, 3)])
def test_pytorchs_samples(torch, ours, place, name):
    needs.module("expecttest")
    database = needs.module("torch.testing._internal.common_methods_invocations").op_db
    # The "grad" variant of unpooling has no repeated indices, for which PyTorch's result is not defined.
    variant = "grad" * ("unpool" in name)
    (info,) = [op for op in database if (op.name, op.variant_test_name) == (f"nn.functional.{name}", variant)]
    samples = [*info.sample_inputs(place, torch.float32)]
    for sample in samples[:: len(samples) // (2 * SAMPLES) * 2 + 1]:
        found, wanted = (
            outcome(torch, getattr(library, name), sample.input, *sample.args, **sample.kwargs)
            for library in (ours, torch.nn.functional)
        )
        torch.testing.assert_close(
            found, wanted, msg=lambda text, sample=sample: f"{sample.summary()}: {text}"
        )


@pytest.mark.parametrize(("rank", "p"), [(1, 1), (1, 2.5), (2, 3), (2, 0.5), (3, 2), (2, float("inf"))])
def test_lp_pooling_for_any_power(torch, ours, place, rank, p):
    x, name = torch.rand(2, 3, *[8] * rank, device=place) + 0.1, f"lp_pool{rank}d"
    for ceil_mode in (False, True):
        if p == float("inf"):
            wanted = outcome(torch, lambda x, c=ceil_mode: torch.max_pool2d(x.abs(), 3, 2, ceil_mode=c), -x)
            torch.testing.assert_close(outcome(torch, ours.lp_pool2d, -x, p, 3, 2, ceil_mode), wanted)
            continue
        found, wanted = (
            outcome(torch, getattr(f, name), x, p, 3, 2, ceil_mode) for f in (ours, torch.nn.functional)
        )
        torch.testing.assert_close(found, wanted, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("sides", [(9,), (5, 7), (2, 3, 4)])
def test_gem_and_the_gradient_of_its_power(torch, ours, place, sides, channels_last):
    x = torch.randn(2, *sides, 5, device=place).movedim(-1, 1)
    x, module = (x if channels_last else x.contiguous()).requires_grad_(), ours.GeM(2.5).to(place)
    wanted = x.clamp(min=1e-6).pow(module.p).mean([*range(2, x.ndim)], keepdim=True).pow(1 / module.p)
    weights = torch.randn_like(wanted)
    gradients = torch.autograd.grad(wanted, (x, module.p), weights)
    torch.compiler.reset()
    compiled = [torch.compile(module, backend="aot_eager", fullgraph=True)] * (len(sides) == 2)
    for run in (module, *compiled):
        found = run(x), torch.autograd.grad(run(x), (x, module.p), weights)
        torch.testing.assert_close(found, (wanted, gradients), rtol=1e-4, atol=1e-5)
    torch.testing.assert_close(torch.autograd.grad(module(x.detach()), module.p, weights)[0], gradients[1])
    torch.testing.assert_close(torch.autograd.grad(ours.gem(x, 2.5), x, weights)[0], gradients[0])
    torch.testing.assert_close(ours.gem(x[..., ::2], 2.5), module(x[..., ::2].clone()))


def test_a_bad_power_is_refused(torch, ours):
    x = torch.rand(1, 2, 4, 4)
    for power in (0, -1.0, float("nan"), "3", torch.ones(2)):
        with pytest.raises(pk.PoolkitError, match=r"^p"):
            ours.gem(x, power)
    with pytest.raises(pk.PoolkitError, match="norm_type"):
        ours.lp_pool2d(x, 0, 2)


def test_a_maximum_has_a_second_derivative(torch, ours, place):
    """On CUDA its indices count within the window, in one byte or two."""
    for rank, window in [(1, (300, 7, 20)), (2, ((2, 3), (1, 2), 1, 2, True)), (3, (3, 2, 1))]:
        x = torch.randn(2, 3, *[[400], [9, 12], [5, 6, 7]][rank - 1], device=place, requires_grad=True)
        curvatures = []
        for library in (ours, torch.nn.functional):
            y = getattr(library, f"max_pool{rank}d")(x, *window)
            (slope,) = torch.autograd.grad(y.square().sum(), x, create_graph=True)
            curvatures.append(torch.autograd.grad(slope.square().sum(), x))
        torch.testing.assert_close(*curvatures, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("border", ["reflect", "symmetric", "replicate", "wrap", "constant"])
@pytest.mark.parametrize("op", ["max", "avg"])
def test_borders(torch, ours, place, op, border):
    for sides, window in [((3,), (9, 2, 8)), ((5, 7), (2, 2, 1)), ((1, 4, 5), (3, 2, "same"))]:
        name, options = f"{op}_pool{len(sides)}d", {"ceil_mode": True, "border": border}
        x, function = torch.randn(2, 3, *sides), getattr(ours, name)
        wanted = torch.from_numpy(getattr(pk, name)(x.numpy(), *window, device="reference", **options))
        for trains in (False, True):
            found = function(x.to(place).detach().requires_grad_(trains), *window, **options)
            torch.testing.assert_close(found.cpu(), wanted)
    x = x[:1, :1].double().requires_grad_()
    assert torch.autograd.gradcheck(lambda x: function(x, *window, **options), x, fast_mode=True)
    with pytest.raises(pk.PoolkitError, match="return_indices"):
        ours.max_pool3d(x, 3, 1, 1, return_indices=True, border=border)
