"""`FusedPool` beside the three modules that it stands for, and beside those in float64."""

import copy
import math
import pickle
import random

import pytest

import poolkit as pk
from support import needs

ACTIVATIONS = [None, "ReLU", "ReLU6", "LeakyReLU", "SiLU", "GELU", "tanh", "Hardswish"]
NORMS = ["training", "training", "evaluation", "no weights", "no statistics", "cumulative", None]


def activation_for(nn, name):
    return nn.GELU("tanh") if name == "tanh" else name and getattr(nn, name)()


def norm_for(torch, kind, rank, channels):
    if kind is None:
        return None
    options = {"affine": kind != "no weights", "track_running_stats": kind != "no statistics"}
    norm = getattr(torch.nn, f"BatchNorm{rank}d")(
        channels, momentum=None if kind == "cumulative" else 0.3, **options
    )
    with torch.no_grad():
        if norm.affine:
            norm.weight.normal_()[::5] = 0
            norm.bias.normal_()
        if kind == "evaluation":
            norm.running_mean.normal_()
            norm.running_var.uniform_(0.5, 2)
    return norm.train(kind != "evaluation")


def pool_for(nn, rng, rank):
    op = rng.choice(["Max", "Avg"])
    if rng.random() < 0.3:
        return getattr(nn, f"Adaptive{op}Pool{rank}d")(rng.choice([1, 1, 3, (None, *[1] * (rank - 1))]))
    kernel = rng.randint(2, 4)
    window = kernel, rng.randint(1, kernel), rng.choice([0, kernel // 2])
    own = {"count_include_pad": rng.random() < 0.5} if op == "Avg" else {}
    return getattr(nn, f"{op}Pool{rank}d")(*window, ceil_mode=rng.random() < 0.2, **own)


def laid_out(x, channels_last):
    return x.movedim(1, -1).contiguous().movedim(-1, 1) if channels_last else x


def drawn(torch, seed):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    rank = rng.choice([1, 2, 2, 3])
    channels = rng.choice([1, 3, 8, 21, 64])
    sides = [rng.randint(5, {1: 900, 2: 40, 3: 12}[rank]) for _ in range(rank)]
    x = laid_out(2 * torch.randn(rng.randint(2, 5), channels, *sides) + 0.5, rng.random() < 0.5)
    norm = norm_for(torch, rng.choice(NORMS), rank, channels)
    return x, [norm, activation_for(torch.nn, rng.choice(ACTIVATIONS)), pool_for(torch.nn, rng, rank)]


def separately(torch, parts):
    return torch.nn.Sequential(*filter(None, copy.deepcopy(parts)))


def step(torch, model, x):
    """The result, the gradients and the buffers after one step of training."""
    x = x.detach().requires_grad_()
    y = model(x)
    grad = torch.randn(y.shape, generator=torch.Generator().manual_seed(1)).bfloat16().to(y)
    gradients = torch.autograd.grad(y, [x, *model.parameters()], grad)
    return [y.detach(), *gradients, *model.buffers()]


def errors(torch, ours, parts, x):
    """For each of a step's tensors, our distance from a run in float64, PyTorch's, and the tensor's norm."""
    # On CUDA, PyTorch's padded averages give wrong gradients if the channels are last.
    exact = step(torch, separately(torch, parts).double().cpu(), x.double().cpu())
    models = ours.FusedPool(*copy.deepcopy(parts)), separately(torch, parts)
    for wanted, fused, plain in zip(exact, *(step(torch, model, x) for model in models), strict=True):
        assert (fused.shape, fused.dtype) == (plain.shape, plain.dtype)
        yield [float(t.double().norm()) for t in (fused.cpu() - wanted, plain.cpu() - wanted, wanted)]


def on(place, parts, dtype=None):
    return [part and part.to(place, dtype) for part in parts]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
@pytest.mark.parametrize("first", [0, *(pytest.param(n, marks=pytest.mark.heavy) for n in (12, 24))])
def test_drawn_chains_are_as_close_to_float64_as_pytorch(torch, ours, place, dtype, first):
    """One tensor's errors are a matter of luck, and so are a few percent of their geometric mean."""
    ratios = []
    for seed in range(first, first + 12):
        x, parts = drawn(torch, seed)
        if dtype != "float32" and place == "cpu" and isinstance(parts[2], torch.nn.AvgPool3d):
            continue  # PyTorch has no such kernel.
        x = x.to(place, getattr(torch, dtype))
        for fused, plain, size in errors(torch, ours, on(place, parts), x):
            assert fused <= 4 * plain + 64 * torch.finfo(x.dtype).eps * size, (seed, parts)
            floor = 2**-26 * size + 1e-30
            ratios.append(math.log((fused + floor) / (plain + floor)))
    assert math.exp(sum(ratios) / len(ratios)) <= 1.05


@pytest.mark.parametrize("channels_last", [False, True])
def test_a_mean_of_a_thousand_spreads(torch, ours, place, channels_last):
    x = laid_out(1000 + torch.randn(16, 24, 50, 50), channels_last).to(place)
    parts = on(place, [norm_for(torch, "cumulative", 2, 24), torch.nn.SiLU(), torch.nn.AvgPool2d(2)])
    for fused, plain, size in errors(torch, ours, parts, x):
        assert fused <= plain + 2**-23 * size


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("kind", ["training", "evaluation", None])
def test_nan_and_infinities_spread_as_in_pytorch(torch, ours, place, kind, activation):
    x = torch.randn(2, 8, 8, 8)
    x[0, :6, 3, 3] = torch.tensor([math.nan, math.inf, -math.inf]).repeat(2)
    for pool in torch.nn.MaxPool2d(3, 2, 1), torch.nn.AvgPool2d(2):
        parts = on(place, [norm_for(torch, kind, 2, 8), activation_for(torch.nn, activation), pool])
        fused = step(torch, ours.FusedPool(*copy.deepcopy(parts)), x.to(place))
        plain = step(torch, separately(torch, parts).double(), x.to(place).double())
        torch.testing.assert_close(fused[0], plain[0].float(), equal_nan=True)
        # PyTorch's own kernels differ on the slope at NaN, and on which of two NaNs is the maximum.
        torch.testing.assert_close(fused[1][:, 6:], plain[1][:, 6:].float())
        if kind == "training":
            assert fused[1][:, :6].isnan().all() and not fused[-2][:6].isfinite().any()
        else:
            torch.testing.assert_close(fused[1][1], plain[1][1].float())


@pytest.mark.parametrize("pool", ["MaxPool2d", "AvgPool2d"])
@pytest.mark.parametrize("channels_last", [False, True])
def test_gradients_repeat_bit_for_bit(torch, ours, place, pool, channels_last):
    x = laid_out(torch.randn(8, 40, 45, 45), channels_last).to(place)
    parts = on(place, [norm_for(torch, "training", 2, 40), torch.nn.GELU(), getattr(torch.nn, pool)(3, 2, 1)])
    runs = []
    threads = pk.get_num_threads()
    for count in 1, 2, 5:
        pk.set_num_threads(count)
        runs.append(step(torch, ours.FusedPool(*copy.deepcopy(parts)), x))
    pk.set_num_threads(threads)
    assert all(torch.equal(a, b) and torch.equal(a, c) for a, b, c in zip(*runs, strict=True))


@pytest.mark.parametrize("kind", NORMS[1:-1])
def test_running_statistics_follow_the_modes(torch, ours, place, kind):
    parts = on(place, [norm_for(torch, kind, 2, 6), torch.nn.ReLU(), torch.nn.MaxPool2d(2)])
    fused, plain = ours.FusedPool(*copy.deepcopy(parts)), separately(torch, parts)
    for number, training in enumerate([True, True, False, True, False]):
        x = torch.randn(3, 6, 9, 9, device=place) + number
        with torch.set_grad_enabled(number % 2 == 0):
            torch.testing.assert_close(fused.train(training)(x), plain.train(training)(x))
        torch.testing.assert_close([*fused.buffers()], [*plain.buffers()])


@pytest.mark.heavy
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_frozen_norm(torch, ours, place, dtype):
    norm = needs.module("torchvision.ops").FrozenBatchNorm2d(5)
    for buffer in norm.buffers():
        buffer.uniform_(0.5, 2)
    parts = on(place, [norm, torch.nn.ReLU(), torch.nn.MaxPool2d(3, 2, 1)])
    x = torch.randn(2, 5, 12, 12, device=place, dtype=getattr(torch, dtype))
    torch.testing.assert_close(
        step(torch, ours.FusedPool(*parts), x), step(torch, separately(torch, parts), x)
    )


@pytest.mark.parametrize("whole_model", [False, True])
def test_sixteen_bits_by_autocast_or_by_parameters(torch, ours, place, whole_model):
    nn = torch.nn
    dtype = torch.bfloat16 if whole_model else None
    convolution = nn.Conv2d(3, 8, 3).to(place, dtype)
    parts = on(place, [norm_for(torch, "training", 2, 8), nn.ReLU(), nn.AvgPool2d(2)], dtype)
    x = torch.randn(4, 3, 20, 20, device=place, dtype=dtype)
    results = []
    for rest in ours.FusedPool(*copy.deepcopy(parts)), separately(torch, parts):
        with torch.autocast(place, torch.bfloat16, enabled=not whole_model):
            y, *others = step(torch, nn.Sequential(convolution, rest), x)
        results.append([y, *others[:2], *others[3:]])  # The convolution's bias has only noise for a gradient.
    for fused, plain in zip(*results, strict=True):
        assert fused.dtype == plain.dtype
        assert (fused - plain).double().norm() <= 0.02 * plain.double().norm()


@pytest.mark.parametrize("pool", ["MaxPool2d", "AvgPool2d"])
def test_only_the_input_and_pooled_tensors_are_saved(torch, ours, place, pool):
    parts = on(place, [norm_for(torch, "training", 2, 8), torch.nn.SiLU(), getattr(torch.nn, pool)(2)])
    x = torch.randn(4, 8, 16, 16, device=place, requires_grad=True)
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        y = ours.FusedPool(*parts)(x)
    assert [t.data_ptr() for t in saved if t.numel() > y.numel()] == [x.data_ptr()]
    assert sum(t.numel() == y.numel() for t in saved) == (pool == "MaxPool2d")
    y.mul_(2).sum().backward()  # The next layer may change the result in place.


@pytest.mark.parametrize("channels_last", [False, True])
def test_any_strides_give_results_in_the_order_of_the_input(torch, ours, place, channels_last):
    x = laid_out(torch.randn(3, 8, 24, 22, device=place), channels_last)[:, 1:6, ::2, 1:]
    parts = on(place, [norm_for(torch, "training", 2, 5), torch.nn.ReLU(), torch.nn.MaxPool2d(2)])
    fused = step(torch, ours.FusedPool(*copy.deepcopy(parts)), x)
    torch.testing.assert_close(fused, step(torch, separately(torch, parts), x), atol=1e-4, rtol=1e-5)
    assert all(t.stride() == laid_out(t.contiguous(), channels_last).stride() for t in fused[:2])


@pytest.mark.parametrize("shape", [(0, 4, 6, 6), (5, 4, 1, 1), (3, 1, 6, 6), (1, 4, 1, 7)])
@pytest.mark.parametrize("channels_last", [False, True])
def test_thin_and_empty_inputs(torch, ours, place, shape, channels_last):
    x = laid_out(torch.randn(shape, device=place), channels_last)
    parts = on(place, [torch.nn.BatchNorm2d(shape[1]), torch.nn.SiLU(), torch.nn.MaxPool2d(3, 2, 1)])
    fused = step(torch, ours.FusedPool(*copy.deepcopy(parts)), x)
    torch.testing.assert_close(fused, step(torch, separately(torch, parts), x))


@pytest.mark.parametrize("kind", ["training", "evaluation", None])
def test_first_and_second_derivatives(torch, ours, kind):
    fused = ours.FusedPool(norm_for(torch, kind, 1, 2), torch.nn.GELU(), torch.nn.AvgPool1d(3, 2)).double()
    inputs = torch.randn(2, 2, 7, dtype=torch.float64, requires_grad=True), *fused.parameters()
    assert torch.autograd.gradcheck(lambda x, *_: fused(x), inputs)
    assert torch.autograd.gradgradcheck(lambda x, *_: fused(x), inputs)


def test_a_small_network_trains_to_the_same_loss(torch, ours, place):
    nn = torch.nn
    chains = [
        [nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(3, 2, 1)],
        [nn.BatchNorm2d(8), nn.SiLU(), nn.AdaptiveAvgPool2d(1)],
    ]
    first, second, last = nn.Conv2d(1, 8, 3), nn.Conv2d(8, 8, 3), nn.Linear(8, 2)
    # The stripes of the two classes run in different directions.
    labels = torch.arange(32, device=place) % 2
    stripes = torch.sin(torch.arange(16.0, device=place) * 2).expand(16, 16)
    x = torch.stack([stripes, stripes.T])[labels, None] + torch.randn(32, 1, 16, 16, device=place)
    losses = []
    for join in ours.FusedPool, nn.Sequential:
        layers = first, join(*chains[0]), second, join(*chains[1]), nn.Flatten(), last
        model = copy.deepcopy(nn.Sequential(*layers)).to(place)
        optimiser = torch.optim.SGD(model.parameters(), 0.1, 0.5)
        for _ in range(40):
            optimiser.zero_grad()
            nn.functional.cross_entropy(model(x), labels).backward()
            optimiser.step()
        losses.append(nn.functional.cross_entropy(model.eval()(x), labels).item())
    assert losses[0] == pytest.approx(losses[1], rel=0.02) and losses[0] < 0.1


def test_it_can_be_pickled(torch, ours):
    fused = ours.FusedPool(torch.nn.BatchNorm2d(3), None, ours.MaxPool2d(2)).eval()
    x = torch.randn(2, 3, 6, 6)
    assert torch.equal(pickle.loads(pickle.dumps(fused))(x), fused(x))


@pytest.mark.heavy
@pytest.mark.parametrize("seed", range(8))
def test_it_compiles_in_one_graph_for_all_sizes(torch, ours, place, seed):
    x, parts = drawn(torch, seed)
    eager, traced = (ours.FusedPool(*copy.deepcopy(on(place, parts))) for _ in range(2))
    torch.compiler.reset()
    compiled = torch.compile(
        traced, fullgraph=True, dynamic=True, backend="inductor" if place == "cuda" else "aot_eager"
    )
    for sized in x.to(place), torch.cat([x, x], -1).to(place):
        torch.testing.assert_close(step(torch, compiled, sized), step(torch, eager, sized))


@pytest.mark.heavy
@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize(("op", "vectors"), [("max", 2), ("avg", 4), ("max", 0)])
def test_the_operator_keeps_pytorchs_rules(torch, ours, place, channels_last, op, vectors):
    x = laid_out(torch.randn(2, 4, 9, 9, device=place), channels_last).requires_grad_()
    tensors = [torch.rand(4, device=place, requires_grad=n < 2) for n in range(vectors)]
    window = [], [3, 3], [2, 2], [1, 1], [1, 1], False, True
    options = (
        {0: None, 2: "batch", 4: "given"}[vectors],
        1e-5,
        "silu",
        0.0,
        op,
        *window,
        channels_last,
        op == "max",
    )
    torch.library.opcheck(torch.ops.poolkit.fused_pool.default, ([x, *tensors], *options))


@pytest.mark.heavy
def test_an_export_runs_and_has_gradients(torch, ours):
    fused = ours.FusedPool(norm_for(torch, "evaluation", 2, 4), torch.nn.ReLU(), torch.nn.MaxPool2d(2))
    x = torch.randn(2, 4, 8, 8)
    with torch.no_grad():
        program = torch.export.export(fused, (x,))
    torch.testing.assert_close(step(torch, program.module(), x)[:4], step(torch, fused, x)[:4])
    assert "poolkit.fused_pool" in str(program.graph) and torch.equal(program.module()(x), fused(x))


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ("GroupNorm(2, 4), None, MaxPool2d(2)", "norm is a GroupNorm; it must be a BatchNorm1d to 3d"),
        ("SyncBatchNorm(4), None, MaxPool2d(2)", "norm is a SyncBatchNorm"),
        ("None, Tanh(), MaxPool2d(2)", "activation is a Tanh; it must be one of .*ReLU6"),
        ("None, ReLU(), LPPool2d(2, 2)", "pool is a LPPool2d; it must be a max or an average pool"),
        ("None, ReLU(), MaxPool2d(2, return_indices=True)", "return_indices=True, which cannot be fused"),
        ("None, ReLU(), AvgPool2d(2, divisor_override=3)", "divisor_override=3, which cannot be fused"),
        ("None, ReLU(), MaxPool3d(2)", r"input has shape \(1, 4, 1, 1\); it must be \(N, C\) and 3 side"),
        ("None, ReLU(), MaxPool2d(2)", r"kernel_size=\(2, 2\) does not fit"),
        ("BatchNorm2d(5), None, MaxPool2d(1)", r"running_mean has shape \(5,\); the input has 4 channels"),
        ("BatchNorm2d(4, device='meta'), None, MaxPool2d(1)", "is on meta; the input is on cpu"),
        ("BatchNorm2d(4), None, MaxPool2d(1)", "in training a batch norm needs two cells in a channel"),
    ],
)
def test_what_cannot_be_fused_is_a_clear_error(torch, ours, parts, message):
    with pytest.raises(pk.PoolkitError, match=message):
        ours.FusedPool(*eval(parts, vars(torch.nn)))(torch.ones(1, 4, 1, 1))


def test_integers_are_refused(torch, ours):
    with pytest.raises(pk.PoolkitError, match=r"the input has dtype torch\.int32; it must be float32"):
        ours.FusedPool(None, torch.nn.ReLU(), torch.nn.MaxPool1d(2))(torch.ones(1, 1, 4, dtype=torch.int32))
