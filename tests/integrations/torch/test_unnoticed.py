"""Nothing that looks at a model, rewrites it or watches it run can tell that it is accelerated."""

import copy
import inspect
import pickle
import sys
import threading
from contextlib import nullcontext
from functools import partial

import pytest

from support import needs

pytestmark = [pytest.mark.heavy, pytest.mark.filterwarnings("ignore")]


def is_ours(y):
    return type(y.grad_fn).__name__ == "_RecordedBackward"


@pytest.fixture
def x(torch):
    return torch.randn(2, 3, 12, 12, requires_grad=True)


def test_deeplift_finds_the_rule_of_a_maximum(torch, ours):
    model = ours.accelerate(torch.nn.Sequential(torch.nn.MaxPool1d(2), torch.nn.Flatten()))
    method = needs.module("captum.attr").DeepLift(model)
    found = method.attribute(torch.tensor([[[3.0, 1]]]), torch.tensor([[[0.0, 2]]]), target=0)
    assert found.tolist() == [[[1, 0]]]


def test_types_and_methods_look_as_they_did(torch, ours, networks):
    plain = networks.Net()
    model = ours.accelerate(copy.deepcopy(plain))
    for before, after in zip(plain.modules(), model.modules(), strict=True):
        assert type(after) is type(before) and inspect.ismethod(after.forward)
        assert after.forward.__func__ is before.forward.__func__ and after.forward.__self__ is after
        assert inspect.signature(after.forward) == inspect.signature(before.forward)


def test_a_layer_that_opts_out_is_not_quantised(torch, ours, x):
    nn, q = torch.nn, needs.module("torch.ao.quantization")
    mapping = q.get_default_qconfig_mapping().set_object_type(nn.AdaptiveAvgPool2d, None)
    prepare = needs.module("torch.ao.quantization.quantize_fx").prepare_fx
    plain = nn.Sequential(nn.Conv2d(3, 2, 1), nn.AdaptiveAvgPool2d(2)).eval()
    before, after = (prepare(m, mapping, (x,)).code for m in (plain, ours.accelerate(copy.deepcopy(plain))))
    assert after == before


def test_a_pool_is_a_leaf_of_a_traced_model(torch, ours, x):
    model = ours.accelerate(torch.nn.Sequential(torch.nn.ReLU(), torch.nn.MaxPool2d(2)))
    seen = []
    model[1].register_forward_hook(lambda _, __, y: seen.append(y))
    assert is_ours(torch.fx.symbolic_trace(model)(x)) and [*map(type, seen)] == [torch.Tensor]
    extraction = needs.module("torchvision.models.feature_extraction")
    assert extraction.get_graph_node_names(model)[0] == ["input", "0", "1"]
    assert extraction.create_feature_extractor(model, ["1"])(x)["1"].shape == (2, 3, 6, 6)


@pytest.mark.parametrize("kind", ["flops", "functions", "profiler"])
@pytest.mark.parametrize("watched", ["forward", "backward"])
def test_a_checkpoint_with_one_pass_watched(torch, ours, networks, x, watched, kind):
    checkpoint = needs.module("torch.utils.checkpoint").checkpoint
    watcher = {
        "flops": partial(needs.module("torch.utils.flop_counter").FlopCounterMode, display=False),
        "functions": torch.overrides.BaseTorchFunctionMode,
        "profiler": torch.profiler.profile,
    }[kind]
    plain = torch.nn.Sequential(torch.nn.LPPool2d(2, 1), networks.Unpooled(2, 2), networks.Net())
    with watcher() if watched == "forward" else nullcontext():
        y = checkpoint(ours.accelerate(copy.deepcopy(plain)), x, use_reentrant=False).sum()
    with watcher() if watched == "backward" else nullcontext():
        y.backward()
    torch.testing.assert_close(x.grad, torch.autograd.grad(plain(x).sum(), x)[0], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("compiles", [False, True])
def test_a_checkpoint_inside_a_method_that_pools(torch, ours, x, compiles):
    checkpoint = needs.module("torch.utils.checkpoint").checkpoint

    class Saving(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.pool = torch.nn.MaxPool2d(7, 1, 3)
            self.block = torch.nn.Sequential(torch.nn.Tanh())

        def forward(self, x):
            y = checkpoint(lambda x: self.pool(torch.max_pool2d(self.block(x), 2)), x, use_reentrant=False)
            return torch.max_pool2d(y, 2)

    model = ours.accelerate(Saving())
    model = torch.compile(model, backend="aot_eager", fullgraph=True) if compiles else model
    with torch.profiler.profile() as profile:
        model(x).sum().backward()
    assert "poolkit::max_pool_backward" in {event.name for event in profile.events()}
    torch.testing.assert_close(x.grad, torch.autograd.grad(Saving()(x).sum(), x)[0])


def test_a_function_mode_sees_each_call_and_may_replace_it(torch, ours, networks, x):
    functional = torch.nn.functional

    class Replacing(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, arguments=(), keywords=None):
            seen.append(function)
            if function is functional.max_pool2d:
                return functional.avg_pool2d(arguments[0], 3, 1, 1)
            return function(*arguments, **keywords or {})

    outcomes = []
    for model in (networks.Functional(), ours.accelerate(networks.Functional())):
        seen = []
        with Replacing():
            y = model(x)
        outcomes.append((seen, y))
    assert outcomes[0][0] == outcomes[1][0]
    torch.testing.assert_close(outcomes[0][1], outcomes[1][1])


def test_a_default_device_is_no_obstacle(torch, ours, x):
    model = ours.accelerate(torch.nn.MaxPool2d(2))
    with torch.device("cpu"):
        y = model(x)
    assert is_ours(y)


def test_a_dispatch_mode_sees_pytorchs_operators(torch, ours, x):
    class Listing(needs.module("torch.utils._python_dispatch").TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
            seen.append(str(operator))
            return operator(*arguments, **keywords or {})

    seen = []
    with Listing():
        ours.accelerate(torch.nn.AvgPool2d(2))(x)
    assert seen == ["aten.avg_pool2d.default"]


def test_running_out_of_memory_is_pytorchs_error(torch, ours, place, at_any_size):
    x = torch.ones(1, 1, 1, 1, device=place).expand(2**14, 2**10, 1, 1)
    errors = []
    for pool in (torch.empty, ours.accelerate(torch.nn.AdaptiveAvgPool2d(100)), ours.AdaptiveAvgPool2d(100)):
        with pytest.raises(RuntimeError) as caught:
            pool(2**50, device=place) if pool is torch.empty else pool(x)
        errors.append((caught.type, str(caught.value).lower().partition("tried")[0]))
    assert errors[0] == errors[1] == errors[2]


def test_code_is_looked_up_when_it_runs(torch, ours, networks, x, monkeypatch):
    model = ours.accelerate(networks.Functional())
    before = model(x)
    monkeypatch.setattr(networks, "adaptive_max_pool2d", torch.nn.functional.adaptive_avg_pool2d)
    assert not torch.allclose(model(x), before)
    torch.testing.assert_close(model(x), networks.Functional()(x))
    monkeypatch.setattr(networks.Functional, "forward", lambda self, x: "redefined")
    assert model(x) == "redefined"


@pytest.mark.parametrize("name", ["max_pool2d", "avg_pool2d", "relu", "batch_norm"])
def test_a_patch_of_pytorch_is_applied_once(torch, ours, networks, x, monkeypatch, name):
    class Flat(networks.Net):
        def forward(self, x):
            functional = torch.nn.functional
            return functional.avg_pool2d(
                functional.max_pool2d(functional.relu(self.norm(self.conv(x))), 2), 2
            )

    plain = Flat()
    model = ours.accelerate(copy.deepcopy(plain))
    original = getattr(torch.nn.functional, name)
    monkeypatch.setattr(torch.nn.functional, name, lambda *a, **k: original(*a, **k) + 1)
    torch.testing.assert_close(model(x), plain(x))


@pytest.mark.parametrize("accelerates_first", [False, True])
@pytest.mark.parametrize("rewrite", ["parametrisation", "sharding"])
def test_other_rewrites_of_the_class(torch, ours, networks, x, request, rewrite, accelerates_first):
    parametrize = torch.nn.utils.parametrize
    model = networks.Scaled()
    wanted = model(x)
    if accelerates_first:
        ours.accelerate(model)
    if rewrite == "sharding":
        request.getfixturevalue("process_group")
        mesh = torch.distributed.device_mesh.init_device_mesh("cpu", (1,))
        needs.module("torch.distributed.fsdp").fully_shard(model, mesh=mesh)
    else:
        parametrize.register_parametrization(model, "weight", torch.nn.Identity())
    if not accelerates_first:
        ours.accelerate(model)
    assert is_ours(model(x))
    torch.testing.assert_close(model(x), wanted)
    if rewrite == "parametrisation":
        twin = copy.deepcopy(model)
        twin.parametrizations.weight.original.data.zero_()
        assert is_ours(twin(x)) and not twin(x).any()
        parametrize.remove_parametrizations(model, "weight")
        assert type(model) is networks.Scaled and is_ours(model(x))
    assert not is_ours(ours.restore(model)(x))


def test_nothing_is_left_in_other_packages(torch, ours, networks, x):
    homes = [sys.modules["torch.nn.modules.pooling"], torch.nn.functional, networks, torch.nn.MaxPool2d]
    before = [dict(vars(home)) for home in homes]
    model = ours.accelerate(networks.Net())
    model(x)
    assert [dict(vars(home)) for home in homes] == before
    assert b"poolkit" not in pickle.dumps(ours.restore(model))


def test_a_shallow_copy_runs_on_its_own_attributes(torch, ours, x):
    model = ours.accelerate(torch.nn.MaxPool2d(2))
    for twin in (copy.copy(model), model._replicate_for_data_parallel()):
        twin.stride = 1
        assert is_ours(twin(x)) and twin(x).shape[-1] == 11 and model(x).shape[-1] == 6


def test_a_forward_that_is_wrapped_afterwards(torch, ours, networks, x):
    """As Hugging Face's hooks do it."""
    model = ours.accelerate(torch.nn.MaxPool2d(2))
    model.inner = model.forward
    model.forward = partial(networks.call_inner, model)
    assert all(is_ours(twin(x)) for twin in (model, copy.deepcopy(model), pickle.loads(pickle.dumps(model))))
    assert not is_ours(ours.restore(model)(x))


def test_the_profiler_names_both_passes(torch, ours, x):
    pyramid = ours.accelerate(needs.module("torchvision.ops").MultiScaleRoIAlign(["0", "1"], 2, 2))
    pool = ours.accelerate(torch.nn.MaxPool2d(2))
    boxes = [torch.tensor([[1.0, 1, 9, 9]])] * 2

    def names(trains):
        with torch.profiler.profile() as profile, torch.set_grad_enabled(trains):
            y = pyramid({"0": x, "1": pool(x)}, boxes, [(12, 12)] * 2)
            if trains:
                y.sum().backward()
        return {event.name for event in profile.events()}

    forward = {"poolkit::max_pool", "poolkit::align_levels"}
    assert forward <= names(False)
    assert forward | {f"{name}_backward" for name in forward} <= names(True)


def test_attention_beside_pooling_keeps_its_fused_kernel(torch, ours, at_any_size):
    class Encoder(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = torch.nn.ModuleList([torch.nn.TransformerEncoderLayer(8, 2, batch_first=True)])

        def forward(self, x):
            return torch.nn.functional.max_pool1d(self.layers[0](x), 2)

    with torch.profiler.profile() as profile, torch.no_grad():
        ours.accelerate(Encoder().eval())(torch.rand(1, 4, 8))
    assert {"aten::_transformer_encoder_layer_fwd", "poolkit::max_pool"} <= {e.name for e in profile.events()}


def test_other_threads_and_later_code_are_left_alone(torch, ours, x):
    class Interrupted(torch.nn.Module):
        def forward(self, x):
            results.append(torch.max_pool2d(x, 2))
            thread = threading.Thread(target=lambda: results.append(torch.max_pool2d(x, 2)))
            thread.start()
            thread.join()
            raise KeyboardInterrupt

    results = []
    with pytest.raises(KeyboardInterrupt):
        ours.accelerate(Interrupted())(x)
    assert [*map(is_ours, results), is_ours(torch.max_pool2d(x, 2))] == [True, False, False]


def test_our_own_modules_stay_ours_in_copies(torch, ours):
    for module in (ours.MaxPool2d(2), ours.RoIAlign(2, 1.0, 2)):
        for twin in (copy.deepcopy(module), pickle.loads(pickle.dumps(module))):
            assert type(twin) is type(module) and vars(twin) == vars(module)
