"""``poolkit.torch`` against PyTorch and torchvision: values, gradients, and the dispatcher's own checks."""

import copy
import pickle
from functools import partial

import numpy as np
import pytest

import poolkit as pk
from support import needs

pytestmark = pytest.mark.heavy

BOXES = [
    [0, 1, 2, 30, 21],
    [1, -4, 3.3, 9, 40],
    [0, 8, 8, 9, 9],
    [1, 20, 14, 6, 2],
    [1, 90, 90, 99, 99],
    [0, 1, 2, 30, 21],
]
LAYERS = {
    "max": ("max_pool2d", (3, 2, 1)),
    "max-dilated": ("max_pool2d", ((2, 3), (1, 2), 1, 2, True)),
    "avg": ("avg_pool2d", (3, 1, 1)),
    "avg-tiled": ("avg_pool2d", (2,)),
    "avg-clipped": ("avg_pool2d", ((3, 5), (2, 3), 1, True, False)),
    "avg-override": ("avg_pool2d", (3, 2, 1, True, False, 5)),
    "l2": ("lp_pool2d", (2, 3, 2)),
    "l2-ceil": ("lp_pool2d", (2, 3, 3, True)),
    "global": ("adaptive_avg_pool2d", (1,)),
    "adaptive-avg": ("adaptive_avg_pool2d", ((4, 17),)),
    "adaptive-max": ("adaptive_max_pool2d", ((3, None),)),
    "unpool": ("max_unpool2d", ()),
    "roi_pool": ("roi_pool", ((3, 2), 0.4)),
    "roi_align": ("roi_align", ((2, 3), 0.4, 2)),
    "roi_align-adaptive": ("roi_align", (3, 0.5, -1, True)),
}


def layer(name, library, torch):
    """One of LAYERS, from poolkit.torch or, for None, from its own library."""
    function, arguments = LAYERS[name]
    home = library or (needs.module("torchvision.ops") if "roi" in name else torch.nn.functional)
    run = getattr(home, function)
    if name == "unpool":
        return lambda x: run(*home.max_pool2d(x, 2, return_indices=True), 2, output_size=x.shape[-2:])
    if "roi" in name:
        return lambda x: run(
            x,
            torch.tensor(BOXES, dtype=torch.promote_types(x.dtype, torch.float32), device=x.device),
            *arguments,
        )
    return lambda x: run(x, *arguments)


def features(torch, channels_last, shape=(2, 20, 11, 14), **options):
    x = torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(
        **{"dtype": torch.float32, **options}
    )
    return x.contiguous(
        memory_format=torch.channels_last if channels_last else torch.contiguous_format
    ).requires_grad_()


def with_gradient(torch, function, x):
    y = function(x)
    weights = torch.linspace(-1, 1, y.numel()).half().bfloat16().view(y.shape).to(y)
    return y, torch.autograd.grad(y, x, weights)[0]


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("name", LAYERS)
def test_values_and_gradients(torch, ours, place, name, dtype, channels_last):
    x = features(torch, channels_last, dtype=getattr(torch, dtype), device=place)
    found = with_gradient(torch, layer(name, ours, torch), x)
    wanted = with_gradient(torch, layer(name, None, torch), x.detach().cpu().float().requires_grad_())
    tolerance = {"float32": 1e-5, "float16": 4e-3, "bfloat16": 3e-2}[dtype]
    for a, b in zip(found, wanted, strict=True):
        torch.testing.assert_close(a.cpu().float(), b, rtol=tolerance, atol=tolerance)
        assert a.dtype == x.dtype
    assert found[1].stride() == x.stride()
    with torch.no_grad():
        assert torch.equal(layer(name, ours, torch)(x), found[0])


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("name", LAYERS)
def test_gradcheck(torch, ours, name, channels_last):
    x = features(torch, channels_last, (2, 2, 5, 7), dtype=torch.float64)
    assert torch.autograd.gradcheck(layer(name, ours, torch), x)
    if not name.startswith("roi_pool"):
        assert torch.autograd.gradgradcheck(layer(name, ours, torch), x, fast_mode=True)


def test_a_sum_is_not_made_from_a_mean(torch, ours, place, at_any_size):
    x = (torch.arange(25, device=place) < 15).float().view(1, 1, 5, 5)
    assert ours.accelerate(torch.nn.AvgPool2d(5, divisor_override=1))(x).item() == 15
    assert ours.avg_pool2d(x, 5, divisor_override=-2).item() == -7.5


@pytest.mark.parametrize("channels_last", [False, True])
def test_the_mean_of_a_long_line_does_not_drift(torch, ours, place, at_any_size, channels_last):
    x = 20 + torch.rand(1, 1_000_000, 4, device=place).mT
    x = x if channels_last else x.contiguous()
    found = ours.accelerate(torch.nn.AdaptiveAvgPool1d(1))(x)
    torch.testing.assert_close(found.double(), x.double().mean(2, keepdim=True), rtol=1e-6, atol=0)


@pytest.mark.parametrize("channels_last", [False, True])
def test_opcheck(torch, ours, place, channels_last):
    ops, x = torch.ops.poolkit, features(torch, channels_last, device=place)
    window, boxes = [3, 3, 2, 2, 1, 1, 1, 1, 1, 1], torch.tensor(BOXES, device=place)
    y, indices = (t.detach() for t in ops.pool2d(x, "max", window, False, True, True))
    pooled, cells = (t.detach() for t in ops.roi_pool(x, boxes, [2, 3], 0.5, True, True))
    for op, arguments in [
        (ops.pool2d, (x, "max", window, True, True, True)),
        (ops.pool2d, (x, "max", window, False, True, False)),
        (ops.pool2d, (x, "avg", [1, 1], False, True, False)),
        (ops.pool2d, (x, "l2", window, False, True, False)),
        (
            ops.pool2d_backward,
            (y.requires_grad_(), x.shape, channels_last, indices, None, "max", window, False, True),
        ),
        (ops.max_unpool2d, (y, indices, window, [11, 14], True)),
        (ops.max_unpool2d_backward, (x, y.shape, channels_last, indices, window)),
        (ops.roi_pool, (x, boxes, [2, 3], 0.5, True, True)),
        (ops.roi_pool, (x, boxes, [2, 3], 0.5, False, True)),
        (ops.roi_pool_backward, (pooled, x.shape, channels_last, boxes, cells, 0.5)),
        (ops.roi_align, (x, boxes, [2, 3], 0.5, 2, True, True)),
        (ops.roi_align_backward, (pooled, x.shape, channels_last, boxes, 0.5, 2, True)),
    ]:
        assert set(torch.library.opcheck(op.default, arguments).values()) == {"SUCCESS"}


@pytest.mark.parametrize("name", ["max", "avg", "adaptive-avg", "unpool", "roi_pool", "roi_align"])
def test_gradients_repeat_bit_for_bit(torch, ours, place, name, monkeypatch, set_threads):
    corners = np.sort(np.random.default_rng(0).uniform(0, 150, (300, 2, 2)), axis=1).reshape(-1, 4)
    monkeypatch.setitem(globals(), "BOXES", np.column_stack([np.arange(300) % 2, corners]).tolist())
    x, gradients = features(torch, False, (2, 64, 60, 60), device=place), []
    for threads in (1, 2, 3, 4):
        set_threads(threads)
        gradients.append(with_gradient(torch, layer(name, ours, torch), x)[1])
    assert all(torch.equal(gradients[0], other) for other in gradients)


@pytest.mark.parametrize("name", ["max", "avg", "l2", "global", "unpool", "roi_pool", "roi_align"])
def test_a_layer_tells_apart_tensors_of_one_shape(torch, ours, place, name):
    run, peer = layer(name, ours, torch), layer(name, None, torch)
    agree = partial(torch.testing.assert_close, rtol=1e-5, atol=1e-5, check_device=False)
    x = features(torch, False, (2, 4, 12, 12), device=place).detach()
    views = [
        x,
        x.mT,
        x.contiguous(memory_format=torch.channels_last),
        x[:1].expand_as(x),
        x.cpu().double(),
        x,
    ]
    for view in views:
        leaf, on_host = view.detach().requires_grad_(), view.detach().cpu().contiguous().requires_grad_()
        agree(run(view), peer(on_host))
        grad = torch.randn_like(run(view)).contiguous()
        for weights in (grad, grad.mT.contiguous().mT, grad[:1].expand_as(grad), grad):
            agree(
                torch.autograd.grad(run(leaf), leaf, weights),
                torch.autograd.grad(peer(on_host), on_host, weights.cpu()),
            )
    x.untyped_storage().resize_(0)
    with pytest.raises(pk.PoolkitError, match="no memory"):
        run(x)


def test_a_saved_tensor_that_was_changed_is_refused(torch, ours):
    y, indices = ours.max_pool2d(features(torch, False), 2, return_indices=True)
    indices += 1
    with pytest.raises(RuntimeError, match="inplace"):
        y.sum().backward()


def test_of_repeated_indices_only_the_last_has_a_gradient(torch, ours, place):
    x = torch.tensor([[[1.0, 9, 2]]], device=place, requires_grad=True)
    y = ours.max_unpool2d(*ours.max_pool2d(x, (1, 2), 1, return_indices=True), (1, 2), 1)
    y.sum().backward()
    assert (y.tolist(), x.grad.tolist()) == ([[[0, 9, 0]]], [[[0, 1, 0]]])


@pytest.mark.parametrize("strict", [False, True])
def test_a_warm_layer_is_still_seen_by_export(torch, ours, strict):
    module, x = ours.MaxPool2d(2), features(torch, False).detach()
    expected = module(x + 1), module(x)
    exported = torch.export.export(module, (x,), strict=strict)
    assert "poolkit.max_pool" in str(exported.graph) and torch.equal(exported.module()(x + 1), expected[0])


def test_a_warm_module_notices_every_change(torch, ours, place):
    from torch._subclasses import FakeTensorMode
    from torch.fx.experimental.proxy_tensor import make_fx

    module, x = ours.AvgPool2d(2), features(torch, False, device=place).detach()

    def warm():
        module(x)
        return module

    for twin in (copy.deepcopy(warm()), pickle.loads(pickle.dumps(warm()))):
        assert torch.equal(twin(x), module(x))
    assert torch.equal(warm()(x.mT), pk.avg_pool2d(x.mT, 2))
    assert warm()(x.clone().requires_grad_()).requires_grad
    for early in (False, True):
        assert "poolkit.avg_pool" in make_fx(warm(), pre_dispatch=early)(x).code
    warm()
    with FakeTensorMode(allow_non_fake_inputs=True):
        assert type(module(x)) is not torch.Tensor
    with torch.autograd.forward_ad.dual_level(), pytest.raises(pk.PoolkitError, match="forward-mode"):
        module(torch.autograd.forward_ad.make_dual(x, x))
    warm().stride = 1
    assert module(x).shape == (2, 20, 10, 13)
    warm(), x.untyped_storage().resize_(0)
    with pytest.raises(pk.PoolkitError, match="no memory"):
        module(x)


def test_forward_mode_is_refused_and_not_zero(torch, ours):
    x = features(torch, False).detach()
    with pytest.raises(pk.PoolkitError, match="forward-mode"):
        torch.func.jvp(ours.AvgPool2d(2), (x,), (x,))


def test_our_padding_options(torch, ours):
    x = features(torch, False)
    for padding in ("same", "same_lower", "valid", (0, 2, 1, 0)):
        pooled = ours.MaxPool2d(3, 2, padding, return_indices=True)(x)
        np.testing.assert_array_equal(pooled[0].detach(), pk.max_pool2d(x.detach(), 3, 2, padding))
        unpooled = ours.MaxUnpool2d(3, 2, padding)(*pooled, x.shape)
        assert torch.equal(ours.max_pool2d(unpooled.relu(), 3, 2, padding), pooled[0].relu())


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_the_edges_of_a_same_average_do_not_sag(torch, ours, rank):
    flat = torch.full((1, 1, *[6] * rank), 200.0)
    function = getattr(ours, f"avg_pool{rank}d")
    module = getattr(ours, f"AvgPool{rank}d")
    assert torch.equal(function(flat, 5, 1, "same"), flat) and torch.equal(module(5, 1, "same")(flat), flat)
    counted = getattr(torch.nn.functional, f"avg_pool{rank}d")(flat, 5, 1, 2)
    torch.testing.assert_close(module(5, 1, "same", count_include_pad=True)(flat), counted)
    torch.testing.assert_close(module(5, 1, 2)(flat), counted)


@pytest.mark.filterwarnings("ignore")
def test_a_traced_size_gets_our_own_error(torch, ours):
    x = torch.rand(1, 2, 4, 4)
    for name, function in [
        ("kernel_size", lambda x: ours.avg_pool2d(x, x.size(3))),
        ("kernel_size", lambda x: ours.max_pool2d(x, x.shape[2:])),
        ("output_size", lambda x: ours.adaptive_avg_pool2d(x, (None, 1))),
        (
            "output_size",
            lambda x: ours.max_unpool2d(*ours.max_pool2d(x, 2, return_indices=True), 2, 2, 0, x.shape),
        ),
    ]:
        with pytest.raises(pk.PoolkitError, match=f"^{name}=.*torch.jit.trace"):
            torch.jit.trace(function, x)


def test_no_boxes_and_lists_of_boxes(torch, ours):
    x, boxes = features(torch, False), torch.tensor(BOXES)
    for function in (ours.roi_pool, ours.roi_align):
        assert not torch.autograd.grad(function(x, boxes[:0], 2).sum(), x)[0].any()
        assert torch.equal(function(x, [boxes[:1, 1:], boxes[1:2, 1:]], 2), function(x, boxes[:2], 2))


def test_autocast_keeps_the_boxes_exact(torch, ours, place):
    x = features(torch, False, device=place).detach().bfloat16()
    boxes = torch.tensor(BOXES, device=place) * 1.0
    with torch.autocast(place, torch.bfloat16):
        cast = ours.roi_align(x, boxes, 3, 0.37), ours.avg_pool2d(x, 2)
    assert all(map(torch.equal, cast, (pk.roi_align(x, boxes, 3, 0.37), pk.avg_pool2d(x, 2))))


@pytest.mark.parametrize("channels_last", [False, True])
def test_compiles_as_one_graph(torch, ours, place, channels_last):
    boxes = torch.tensor(BOXES, device=place)

    def network(x):
        y, indices = ours.max_pool2d(x * 2, 3, 2, "same", return_indices=True)
        y = ours.avg_pool2d(ours.max_unpool2d(y, indices, 3, 2, "same", x.shape), 3, 1, 1, border="reflect")
        return ours.adaptive_avg_pool2d(ours.roi_align(y, boxes, 4, 0.4) + ours.roi_pool(y, boxes, 4, 0.4), 1)

    torch.compiler.reset()
    compiled = torch.compile(network, fullgraph=True, backend="inductor" if channels_last else "aot_eager")
    for shape in ((2, 4, 11, 14), (2, 4, 13, 10)):
        x = features(torch, channels_last, shape, device=place)
        torch.testing.assert_close(with_gradient(torch, compiled, x), with_gradient(torch, network, x))
