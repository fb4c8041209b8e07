"""Which calls ``accelerate`` reaches, which it hands back, and what ``report`` says of them."""

import copy
import pickle

import numpy as np
import pytest

import poolkit as pk
from support import needs

pytestmark = pytest.mark.heavy


def pytorchs_own(torch, call):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        call()
    names = {event.name for event in profile.events() if not event.name.startswith("poolkit::")}
    return {name for name in names if "pool" in name or "roi_" in name}


def test_functions_helpers_subclasses_and_decorators_are_reached(torch, ours, networks):
    functional = torch.nn.functional

    class Local(torch.nn.Module):
        def forward(self, x):
            pool = functional.lp_pool2d
            return functional.avg_pool2d(input=pool(x, 2, 1), kernel_size=1)

    original = torch.nn.Sequential(networks.Padded(2, 1), networks.Renamed(2), networks.Derived(), Local())
    x, model = torch.rand(2, 3, 16, 16), ours.accelerate(copy.deepcopy(original))
    torch.testing.assert_close(model(x), original(x))
    assert not pytorchs_own(torch, lambda: model(x))
    assert len(pytorchs_own(torch, lambda: original(x))) >= 3  # Code outside the model is as it was.
    assert [*map(type, model)] == [*map(type, original)] and repr(model) == repr(original)
    calls = ours.report(model, x)
    assert [call.name for call in calls] == ["0", "1", *"2" * 10, "3", "3"]
    assert all(call.swapped and call.before > 0 and call.after > 0 for call in calls)
    assert ours.report(original, x)[0][:2] == ("0", "avg_pool2d")
    assert {call.reason for call in ours.report(original, x)} == {"accelerate has not been called"}


def test_functions_in_attributes_local_imports_and_other_methods_are_reached(torch, ours, networks):
    class Importing(torch.nn.Module):
        def forward(self, x):
            from torch.nn.functional import avg_pool2d

            return avg_pool2d(x, 2)

        def encode(self, x):
            return torch.nn.MaxPool2d(2)(x)

    x = torch.rand(1, 2, 8, 8)
    model = ours.accelerate(torch.nn.Sequential(networks.Held(), Importing()))
    assert not pytorchs_own(torch, lambda: (model(x), model.forward(x), model[1].encode(x)))


def test_a_model_without_pooling_is_not_touched(torch, ours):
    model = torch.nn.TransformerEncoderLayer(8, 2)
    before = [dict(vars(module)) for module in model.modules()]
    assert [*map(vars, ours.accelerate(model).modules())] == before


def test_what_is_left_says_why(torch, ours, networks, capsys):
    nn, x = torch.nn, torch.rand(2, 2, 32, 32)
    kinds = [
        nn.MaxPool2d(2),
        nn.MaxPool2d(1),
        networks.Held(),
        nn.FractionalMaxPool2d(2, 4),
        nn.Conv2d(2, 2, 1),
    ]
    model = nn.Sequential(*kinds, networks.Registered(), nn.BatchNorm2d(2), networks.Indirect())
    model[1].forward = model[1].forward
    assert ours.accelerate(model, verbose=True) is model
    assert capsys.readouterr().out.splitlines() == [
        "0 (MaxPool2d): swapped",
        "1 (MaxPool2d): left; its forward was replaced",
        "2 (Held): swapped",
        "3 (FractionalMaxPool2d): left; it makes no call that poolkit has and can reach",
        "5 (Registered): swapped",
    ]
    state, seed = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    assert [(call.name, call.reason) for call in ours.report(model, x) if not call.swapped] == [
        ("1", "its forward was replaced"),
        ("3", "poolkit has no such function"),
        ("7", "the module's methods do not name this function"),
    ]
    torch.testing.assert_close(model.state_dict(), state)
    assert torch.equal(torch.get_rng_state(), seed)
    assert torch.equal(model[2](x), 2 * model[0](x))


def test_what_we_cannot_run_is_handed_back_unless_called_directly(torch, ours):
    model, ramp = ours.accelerate(torch.nn.MaxPool2d(2)), torch.arange(16).view(1, 1, 4, 4)
    assert model(ramp).tolist() == [[[[5, 7], [13, 15]]]]
    assert [call.reason for call in ours.report(model, ramp)] == ["the input is torch.int64 on cpu"]
    assert model(ramp.float().to("meta")).shape == (1, 1, 2, 2)
    assert model(torch.quantize_per_tensor(ramp.float(), 1.0, 0, torch.quint8)).is_quantized
    with pytest.raises(RuntimeError, match="too small") as caught:
        model(torch.ones(1, 1, 1, 1))
    assert not isinstance(caught.value, pk.PoolkitError)
    with pytest.raises(pk.PoolkitError, match="int64"):
        ours.accelerate(ours.MaxPool2d(2))(ramp)


def test_models_that_run_in_plain_pytorch(torch, ours, place, at_any_size):
    nn, ramp = torch.nn, torch.arange(16.0, device=place).view(1, 1, 4, 4)
    assert ours.accelerate(nn.MaxPool2d(np.int64(2)))(ramp).tolist() == [[[[5, 7], [13, 15]]]]

    x = torch.tensor([[[[3.0, 4]]]], device=place, requires_grad=True)
    ours.accelerate(nn.Sequential(nn.LPPool2d(2, (1, 2)), nn.ReLU(inplace=True)))(x).backward()
    assert x.grad.flatten().tolist() == pytest.approx([0.6, 0.8])

    picture = torch.ones(32, 32, 3, device=place).permute(2, 0, 1)[None]
    assert ours.accelerate(nn.MaxPool2d(2))(picture).view(1, -1).shape == (1, 768)

    x = torch.ones(1, 1, 8, 8, dtype=torch.float16, device=place, requires_grad=True)
    y = ours.accelerate(nn.AvgPool2d(8, divisor_override=1))(x)
    y.backward(torch.full_like(y, 1024))
    assert y.item() == 64 and (x.grad == 1024).all()

    x = torch.rand(2, 3, 4, 5, 6, device=place)
    torch.testing.assert_close(ours.accelerate(nn.AdaptiveAvgPool2d(1))(x), x.mean((3, 4), keepdim=True))


def test_copies_stay_accelerated_and_restore_gives_the_original(torch, ours, networks):
    ops, seen = needs.module("torchvision.ops"), []
    boxes = ops.RoIAlign(2, 1.0, 2), ops.RoIPool(2, 1.0), ops.MultiScaleRoIAlign(["0"], 2, 2)
    model = torch.nn.ModuleList([networks.Net(), torch.nn.MaxPool3d(2), *boxes])
    types, state = [*map(type, model.modules())], pickle.dumps(model)
    stored = pickle.dumps(ours.accelerate(ours.accelerate(model)))
    assert b"integrations.torch.acc" not in stored
    for twin in (pickle.loads(stored), copy.deepcopy(model), copy.copy(model)):
        assert [*map(type, twin.modules())] == types and ours.report(twin) == ours.report(model)
    assert [entry.swapped for entry in ours.report(model)] == [True] * 9
    assert ours.restore(model) is model and [*map(type, model.modules())] == types
    assert [[*vars(m)] for m in model.modules()] == [[*vars(m)] for m in pickle.loads(state).modules()]
    model[1].register_forward_hook(lambda *_: seen.append(1))
    ours.accelerate(model)[1](torch.ones(1, 2, 2, 2))
    assert seen == [1]


def test_a_gpu_leaves_small_layers_to_pytorch_if_their_gradients_repeat(torch, ours):
    place, nn = needs.backend("cuda"), torch.nn
    small, large = (torch.rand(n, 64, 64, 64, device=place, requires_grad=True) for n in (1, 128))
    for layer, x, is_ours in [
        (nn.MaxPool2d(3, 2), small, False),
        (nn.MaxPool2d(3, 2), large, True),
        (nn.MaxPool2d(31, 1), small, True),
        (nn.AdaptiveAvgPool2d(1), small, False),
        (nn.AdaptiveAvgPool2d(6), small, True),
        (nn.MaxPool3d(3, 2), small, True),
    ]:
        assert [call.swapped for call in ours.report(ours.accelerate(layer), x)] == [is_ours]


def test_the_cpu_leaves_short_lines_to_pytorch_unless_they_train(torch, ours):
    model = ours.accelerate(torch.nn.MaxPool1d(4))
    short, long = torch.rand(1, 8, 1000), torch.rand(1, 8, 40_000)
    for x, is_ours in [
        (short, False),
        (short[..., 1:], False),
        (long, True),
        (short.clone().requires_grad_(), True),
    ]:
        assert (not pytorchs_own(torch, lambda x=x: model(x))) == is_ours == ours.report(model, x)[0].swapped
    assert ours.report(ours.accelerate(torch.nn.MaxPool1d(31, 1)), short)[0].swapped


def test_deterministic_training_gives_equal_bits(torch, ours, networks, place, deterministic):
    nn, ops = torch.nn, needs.module("torchvision.ops")
    corners = torch.rand(200, 2, device=place) * 60
    boxes = [torch.cat([corners, corners + torch.rand_like(corners) * 300], 1)] * 2
    pyramid = ours.accelerate(ops.MultiScaleRoIAlign(["0", "1"], 7, 2))
    layers = nn.AdaptiveAvgPool2d(6), nn.AdaptiveMaxPool2d(2), nn.MaxPool3d(3, 2, 1), nn.AvgPool3d(3, 1, 1)
    x = torch.randn(2, 8, 32, 32, device=place, requires_grad=True)
    for run in (
        *map(ours.accelerate, (*layers, networks.Unpooled(2, 2))),
        lambda x: pyramid({"0": x, "1": x[..., ::2, ::2]}, boxes, [(256, 256)] * 2),
    ):
        assert torch.equal(*(torch.autograd.grad(run(x).square().sum(), x)[0] for _ in range(2)))


def test_rocm_is_refused_by_name(torch, ours, monkeypatch):
    from poolkit.core.arrays.torch_kind import KIND

    monkeypatch.setattr(torch.version, "hip", "6.2")
    with pytest.raises(TypeError, match="x is on an AMD GPU"):
        KIND.describe("x", (torch.Size([2, 2]), torch.float32, (2, 1), 0))
