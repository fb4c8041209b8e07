"""``fuse`` finds chains, and a fused model computes what the original does, whatever its code is."""

import copy
import io
import pickle

import pytest

import poolkit as pk
from support import needs

pytestmark = [pytest.mark.heavy, pytest.mark.filterwarnings("ignore")]


@pytest.fixture
def chained(ours):
    return needs.module("integrations.torch.chained")


@pytest.fixture
def x(torch):
    return torch.randn(3, 3, 12, 12)


@pytest.fixture
def ran(ours, monkeypatch):
    """The parts of each chain that ran as one."""
    deferring = needs.module("poolkit.integrations.torch.fusion.deferring")
    run_fusable, calls = deferring.run_fusable, []
    monkeypatch.setattr(
        deferring, "run_fusable", lambda x, *parts: calls.append(parts) or run_fusable(x, *parts)
    )
    return calls


def chains_of(ours, model):
    return [entry for entry in ours.report(model) if " + " in entry.kind]


def step(torch, model, x):
    """All that a training step gives and leaves."""
    tensors_in = needs.module("poolkit.integrations.torch.fusion.matching").tensors_in
    model.zero_grad()
    results = [*tensors_in([model(x), getattr(model, "kept", None)])]
    sum(y.float().sin().sum() for y in results).backward()
    return results, [0 * p if p.grad is None else p.grad for p in model.parameters()], [*model.buffers()]


def assert_alike(torch, fused, plain, x, tolerance=2e-4):
    for training in (True, False, True):
        found, wanted = (step(torch, model.train(training), x) for model in (fused, plain))
        torch.testing.assert_close(found, wanted, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(
    ("steps", "kind"),
    [
        (None, "batch_norm + relu + max_pool2d"),
        ("shared_activation", "batch_norm + relu + max_pool2d"),
        ("sized_by_its_input", "batch_norm + silu + avg_pool2d"),
        ("held_in_a_variable", "batch_norm + gelu + adaptive_avg_pool2d"),
    ],
)
def test_a_chain_runs_as_one(torch, ours, chained, place, x, ran, monkeypatch, steps, kind):
    plain = chained.Stem(steps and getattr(chained, steps)).to(place)
    fused = ours.fuse(copy.deepcopy(plain))
    assert [(entry.kind, entry.swapped) for entry in chains_of(ours, fused)] == [(kind, True)]
    monkeypatch.delattr("poolkit.integrations.torch.fusion.deferring._release")
    assert_alike(torch, fused, plain, x.to(place), 2e-4 if place == "cpu" else 2e-2)
    assert len(ran) == 3 and all(ran[0])


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("activation", ["ReLU6", "LeakyReLU", "Hardswish", "Identity"])
def test_every_rank_and_activation(torch, ours, ran, rank, activation):
    nn = torch.nn
    norm = getattr(nn, f"BatchNorm{rank}d")(5, momentum=None)
    plain = nn.Sequential(norm, getattr(nn, activation)(), getattr(nn, f"AvgPool{rank}d")(3, 2, 1, True))
    x = torch.randn(2, *[7] * rank, 5).movedim(-1, 1)
    fused = ours.fuse(copy.deepcopy(plain))
    assert_alike(torch, fused, plain, x)
    assert len(ran) == 3 and fused(x).stride() == plain(x).stride()


def test_functional_chains_before_a_layer_of_fixed_size(torch, ours, chained, x, ran):
    plain = chained.LeNet()
    fused = ours.fuse(copy.deepcopy(plain))
    assert [*map(str, ours.report(fused))][1:3] == [
        "model (relu + max_pool2d): fused",
        "model (relu + avg_pool2d): fused",
    ]
    assert_alike(torch, fused, plain, x)
    assert len(ran) == 6


LEFT = {
    "skip": "add reads its middle",
    "branch": "square reads its middle",
    "returned": "its middle is returned or kept",
    "kept": "its middle is returned or kept",
    "aliased": "add reads its middle",
    "viewed": "its activation overwrites a tensor that has views",
    "overwritten": "its input is overwritten",
    "interrupted": "other work runs between its steps",
    "reversed_gradient": "view_as reads its middle",
    "scripted": "reads its middle",
    "checkpointed": "it runs in a checkpoint",
    "without_gradients": "other work runs between its steps",
}


@pytest.mark.parametrize("steps", LEFT)
def test_what_only_looks_like_a_chain_is_left(torch, ours, chained, x, ran, steps):
    plain = chained.Stem(getattr(chained, steps))
    model = copy.deepcopy(plain)
    if steps == "scripted":
        plain.total = model.total = torch.jit.script(chained.total)
    fused = ours.fuse(model)
    (entry,) = chains_of(ours, fused)
    assert not entry.swapped and LEFT[steps] in entry.reason and not hasattr(model, "kept")
    assert_alike(torch, fused, plain, x)
    assert not ran


STALE = [*sorted({*LEFT} - {"overwritten", "reversed_gradient", "scripted"}), "reentrant", "unpooled"]


@pytest.mark.parametrize("norms", [False, True])
@pytest.mark.parametrize("steps", STALE)
def test_a_model_that_changes_afterwards_is_still_right(torch, ours, chained, x, steps, norms):
    plain = chained.Stem(None if norms else lambda m, x: m.pool(m.relu(x)))
    fused = ours.fuse(copy.deepcopy(plain))
    assert chains_of(ours, fused)[0].swapped
    plain.steps = fused.steps = getattr(chained, steps)
    assert_alike(torch, fused, plain, x)


@pytest.mark.parametrize("steps", ["reversed_gradient", "late"])
def test_a_change_that_cannot_be_followed_is_an_error(ours, chained, x, steps):
    def late(m, x):
        y = m.relu(m.norm(x))
        return m.pool(y), x.zero_(), y

    fused = ours.fuse(chained.Stem())
    fused.steps = getattr(chained, steps, late)
    with pytest.raises(pk.PoolkitError, match="call fuse again"):
        fused(x)


@pytest.mark.parametrize("part", ["norm", "relu", "pool"])
@pytest.mark.parametrize("kind", ["forward", "forward_pre", "full_backward"])
@pytest.mark.parametrize("is_early", [False, True])
def test_hooks_see_what_they_saw(torch, ours, chained, x, ran, part, kind, is_early):
    def hooked(model, seen):
        model.relu.inplace = False
        getattr(model.get_submodule(part), f"register_{kind}_hook")(lambda _, *values: seen.append(values))
        return model

    plain, found, wanted = chained.Stem(), [], []
    model = copy.deepcopy(plain)
    fused = ours.fuse(hooked(model, found)) if is_early else hooked(ours.fuse(model), found)
    assert chains_of(ours, fused)[0].reason == (f"{part} has hooks" if is_early else "")
    assert_alike(torch, fused, hooked(plain, wanted), x)
    torch.testing.assert_close(found, wanted, rtol=2e-4, atol=2e-4)
    assert len(found) == 3 and not ran


def test_a_synchronised_norm_is_left(torch, ours, chained):
    fused = ours.fuse(torch.nn.SyncBatchNorm.convert_sync_batchnorm(chained.Stem()))
    assert [*map(str, chains_of(ours, fused))] == [
        "pool (batch_norm + relu + max_pool2d): left; its norm is synchronised"
    ]


def test_the_copy_shares_tensors_and_nothing_else(torch, ours, chained, x, ran):
    model = chained.Stem()
    model.steps = lambda _, x: model.pool(model.relu(model.norm(x)))
    model.earlier = {"features": model.conv(x)}
    state, seed, attributes = copy.deepcopy(model.state_dict()), torch.get_rng_state(), {*vars(model)}
    fused = ours.fuse(model)
    torch.testing.assert_close(fused.state_dict(), state, rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), seed) and {*vars(model)} == attributes
    assert [*map(type, fused.modules())] == [*map(type, model.modules())]
    fused.double().eval()(x.double())
    assert model.training and model.norm.num_batches_tracked == 0 and len(ran) == 1
    for ours_, theirs in zip(*[m.state_dict(keep_vars=True).values() for m in (fused, model)], strict=True):
        assert ours_ is theirs
    model(x.double())
    assert len(ran) == 1


def test_copies_stay_fused_until_they_are_restored(torch, ours, chained, x, ran):
    fused, file = ours.fuse(torch.nn.Sequential(chained.Stem(), torch.nn.Flatten())), io.BytesIO()
    torch.save(fused, file)
    assert b"poolkit.integrations" not in file.getvalue()
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    for twin in (loaded, copy.deepcopy(fused), ours.fuse(fused), ours.accelerate(copy.deepcopy(fused))):
        ran.clear()
        assert ours.report(twin) == ours.report(fused) and torch.equal(twin(x), fused(x)) and len(ran) == 2
    assert b"poolkit" not in pickle.dumps(ours.restore(fused))


def test_only_the_input_and_pooled_tensors_are_saved(torch, ours, x):
    nn, saved = torch.nn, []
    fused = ours.fuse(nn.Sequential(nn.BatchNorm2d(3), nn.SiLU(), nn.MaxPool2d(2)))
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t), lambda _: x):
        fused(x)
    assert [t.data_ptr() for t in saved if t.numel() > x.numel() // 4] == [x.data_ptr()]


@pytest.mark.parametrize("freezes", [False, True])
def test_autocast_gives_the_same_type(torch, ours, chained, place, x, ran, freezes):
    plain = chained.Stem(lambda m, x: m.pool(m.relu(m.norm(x))))
    plain.norm = needs.module("torchvision.ops").FrozenBatchNorm2d(4) if freezes else plain.norm
    with torch.autocast(place, torch.bfloat16):
        found, wanted = (model.to(place)(x.to(place)) for model in (ours.fuse(plain), plain))
    torch.testing.assert_close(found, wanted, rtol=0.03, atol=0.03)
    assert len(ran) == 1 and all(ran[0])


@pytest.mark.parametrize(
    ("before", "after"),
    [(None, None), ("held_in_a_variable",) * 2, (None, "skip"), (None, "unpooled"), (None, "broken_graph")],
)
def test_a_fused_model_compiles(torch, ours, chained, x, before, after):
    plain = chained.Stem(before and getattr(chained, before))
    fused = ours.fuse(copy.deepcopy(plain))
    plain.steps = fused.steps = after and getattr(chained, after)
    torch.compiler.reset()
    compiled = torch.compile(fused, backend="aot_eager", fullgraph=after != "broken_graph")
    assert_alike(torch, compiled, plain, x)
    if before == after and hasattr(torch.compiler, "is_exporting"):
        with torch.profiler.profile() as profile:
            compiled(x)
        names = [event.name for event in profile.events()]
        # The one norm that is left is that of the layers after the chain.
        assert "poolkit::fused_pool" in names and sum("batch_norm_legit_f" in name for name in names) == 1


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
@pytest.mark.parametrize("place", [1, 2, 3])
def test_a_compiled_part_in_a_chain(torch, ours, chained, x, place, backend):
    nn = torch.nn
    layers = nn.Conv2d(3, 4, 1), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2)
    plain = nn.Sequential(*map(chained.Wrapped, layers))
    fused = ours.fuse(copy.deepcopy(plain))
    torch.compiler.reset()
    fused[place].compile(backend=backend)
    assert_alike(torch, fused, plain, x)


def test_many_fused_models_compile(torch, ours, chained, x):
    torch.compiler.reset()
    with torch._dynamo.config.patch(cache_size_limit=1):
        for plain in (chained.Stem(), chained.LeNet()):
            torch.testing.assert_close(
                torch.compile(ours.fuse(plain), backend="eager", fullgraph=True)(x), plain(x)
            )


def test_a_compiled_sequence_with_an_activation_in_place(torch, ours, x):
    nn = torch.nn
    plain = nn.Sequential(nn.Conv2d(3, 4, 1), nn.SiLU(inplace=True), nn.MaxPool2d(2))
    fused, graphs = ours.fuse(copy.deepcopy(plain)), []
    torch.compiler.reset()
    compiled = torch.compile(fused, backend=lambda g, _: graphs.append(g.code) or g, fullgraph=True)
    assert_alike(torch, compiled, plain, x)
    assert ("fused_pool" in graphs[0]) == hasattr(torch.compiler, "is_exporting")


IMAGE = 2, 3, 64, 64
#: The shape of an input, options, and the number of chains that run as one.
ZOO = {
    "torchvision resnet18": (IMAGE, {}, 1),
    "torchvision densenet121": (IMAGE, {}, 2),
    "torchvision squeezenet1_1": (IMAGE, {}, 2),
    "torchvision efficientnet_b0": (IMAGE, {}, 1),
    "torchvision shufflenet_v2_x0_5": (IMAGE, {}, 2),
    "torchvision googlenet": (IMAGE, {"init_weights": False, "aux_logits": False}, 2),
    "timm resnet10t": (IMAGE, {}, 1),
    "timm mobilenetv2_050": (IMAGE, {}, 1),
    "timm densenet121": (IMAGE, {}, 2),
}


@pytest.mark.parametrize("name", ZOO)
def test_a_well_known_model(torch, ours, ran, monkeypatch, name):
    (library, model_name), (shape, options, count) = name.split(), ZOO[name]
    models = needs.module("timm" if library == "timm" else "torchvision.models")
    plain = (models.create_model if library == "timm" else models.get_model)(model_name, **options)
    fused, x = ours.fuse(copy.deepcopy(plain)), torch.rand(shape)
    monkeypatch.delattr("poolkit.integrations.torch.fusion.deferring._release")
    for training in (True, False):
        with torch.no_grad():
            found, wanted = (torch.manual_seed(0) and model.train(training)(x) for model in (fused, plain))
        torch.testing.assert_close(found, wanted, rtol=0, atol=2e-3 * wanted.abs().max())
    assert len(ran) == 2 * count == 2 * sum(entry.swapped for entry in chains_of(ours, fused))


def test_a_detectors_backbone(torch, ours, ran):
    detection = needs.module("torchvision.models.detection")
    frozen = needs.module("torchvision.ops").FrozenBatchNorm2d
    backbone = detection.backbone_utils.resnet_fpn_backbone(
        backbone_name="resnet18", weights=None, norm_layer=frozen
    )
    backbone.body.bn1.weight.normal_()
    plain = detection.FasterRCNN(backbone, 2, min_size=64, max_size=64, box_batch_size_per_image=4)
    fused = ours.fuse(plain)
    assert "backbone.body.maxpool (frozen_norm + relu + max_pool2d): fused" in map(str, ours.report(fused))
    targets = [{"boxes": torch.tensor([[4.0, 4, 40, 50]]), "labels": torch.ones(1, dtype=torch.int64)}]
    images = [torch.rand(3, 64, 64)]
    found, wanted = (torch.manual_seed(0) and model(images, targets) for model in (fused, plain))
    torch.testing.assert_close(found, wanted, rtol=1e-3, atol=1e-3)
    assert len(ran) == 1


def test_a_small_network_learns_to_tell_faces_as_well_as_before(torch, ours, ran):
    """scikit-image has 100 faces from Labeled Faces in the Wild, and 100 pieces of background.

    In float32 two runs drift apart from their first rounding on, whatever computes them.
    """
    nn, order = torch.nn, torch.randperm(200)
    images = torch.tensor(needs.module("skimage.data").lfw_subset())[order, None]
    labels = (order < 100).long()
    plain = nn.Sequential(
        *(nn.Conv2d(1, 8, 3), nn.BatchNorm2d(8), nn.ReLU(inplace=True), nn.MaxPool2d(2)),
        *(nn.Conv2d(8, 16, 3), nn.BatchNorm2d(16), nn.SiLU(), nn.AdaptiveAvgPool2d(1)),
        *(nn.Flatten(), nn.Linear(16, 2)),
    ).double()
    losses = []
    for model in (ours.fuse(copy.deepcopy(plain)), plain):
        optimiser = torch.optim.SGD(model.parameters(), 0.02, 0.9)
        for batch in [*torch.arange(160).split(32)] * 20:
            optimiser.zero_grad()
            nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
            optimiser.step()
        losses.append(nn.functional.cross_entropy(model.eval()(images[160:]), labels[160:]).item())
    assert len(ran) == 2 * 101 and losses[0] < 0.2 and losses[0] == pytest.approx(losses[1], rel=1e-4)
