"""The relatives of the ROI operators, and feature pyramids, in PyTorch."""

import numpy as np
import pytest

import poolkit as pk
from support import needs
from support.cases.roi import boxes

pytestmark = pytest.mark.heavy

#: The sides of the map, and the keywords.
RELATIVES = {
    "ps_roi_pool": ((9, 11), {}),
    "ps_roi_align": ((9, 11), {"sampling_ratio": 2}),
    "roi_align": ((9, 11), {"mode": "max"}),
    "roi_align_rotated": ((9, 11), {"clockwise": True}),
    "roi_align3d": ((4, 6, 5), {"aligned": True}),
}
IMAGE = (160, 224)


@pytest.fixture
def torch():
    return needs.module("torch")


@pytest.fixture
def ours(torch):
    return needs.module("poolkit.torch")


@pytest.fixture(params=["cpu", "cuda"])
def place(request):
    return needs.backend(request.param)


def inputs(torch, name, dtype=np.float32):
    rng, sides = np.random.default_rng(0), RELATIVES[name][0]
    rois = boxes(rng, 6, 2, sides, 0.5, name.endswith("rotated"))
    if name == "ps_roi_pool":  # At the map's far edges, torchvision's gradient is not its slope.
        rois[:, 1:] = np.minimum(rois[:, 1:], 12)
    return [torch.from_numpy(a.astype(dtype)) for a in (rng.standard_normal((2, 8, *sides)), rois)]


def with_gradients(torch, function, *leaves):
    leaves = [leaf.detach().requires_grad_() for leaf in leaves]
    y = function(*leaves)
    weights = torch.arange(y.numel(), device=y.device).view(y.shape).cos().to(y.dtype)
    return y, *torch.autograd.grad(y, leaves, weights, materialize_grads=True)


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("name", RELATIVES)
def test_results_are_poolkits_and_gradients_repeat(torch, ours, place, name, channels_last):
    (x, rois), options = inputs(torch, name), RELATIVES[name][1]
    moved = x.movedim(1, -1).contiguous().movedim(-1, 1).to(place) if channels_last else x.to(place)

    def run(x):
        return with_gradients(
            torch, lambda x: getattr(ours, name)(x, rois.to(x.device), 2, 0.5, **options), x
        )

    y, grad = run(moved)
    torch.testing.assert_close(y.cpu(), getattr(pk, name)(x, rois, 2, 0.5, **options, device="reference"))
    torch.testing.assert_close(grad.cpu(), run(x)[1])
    assert torch.equal(grad, run(moved)[1]) and grad.stride() == moved.stride()


@pytest.mark.parametrize("name", RELATIVES)
def test_gradients_are_slopes(torch, ours, name):
    (x, rois), options = inputs(torch, name, np.float64), RELATIVES[name][1]
    function = getattr(ours, name)
    assert torch.autograd.gradcheck(
        lambda x: function(x, rois, 2, 0.5, **options), x.requires_grad_(), fast_mode=True
    )


@pytest.mark.parametrize("name", RELATIVES)
def test_relatives_trace_as_one_graph(torch, ours, name):
    x, rois = inputs(torch, name)

    def function(x):
        return getattr(ours, name)(x, [rois[:4, 1:], rois[4:, 1:]], 2, 0.5, **RELATIVES[name][1])

    traced = torch.compile(function, backend="aot_eager", fullgraph=True)
    assert all(map(torch.equal, with_gradients(torch, traced, x), with_gradients(torch, function, x)))


@pytest.mark.parametrize(("name", "more"), [("PSRoIPool", ()), ("PSRoIAlign", (2,))])
def test_position_sensitive_modules_are_torchvisions(torch, ours, name, more):
    x, rois = inputs(torch, "ps_roi_pool" if name == "PSRoIPool" else "ps_roi_align")
    modules = [getattr(library, name)(2, 0.5, *more) for library in (ours, needs.module("torchvision.ops"))]
    assert repr(modules[0]) == repr(modules[1])
    torch.testing.assert_close(*(with_gradients(torch, lambda x, m=m: m(x, rois), x) for m in modules))


def pyramid(torch, library, place, mapper=None):
    """A function of three maps, whose boxes include squares on the borders between levels."""
    rng = np.random.default_rng(0)
    near, sides = rng.uniform(0, 40, (40, 2)).round(), np.exp(rng.uniform(1, 5, (40, 2)))
    sides[:4] = [[28, 28], [56, 56], [27.99, 28], [112, 28]]
    corners = torch.from_numpy(np.column_stack([near, near + sides])).float().to(place)
    head = library.MultiScaleRoIAlign([*"abc"], (3, 2), 2, canonical_scale=56)
    head.scales = [1 / 4, 1 / 8, 1 / 16]
    head.map_levels = mapper or needs.module("torchvision.ops.poolers").LevelMapper(2, 4, 56)
    return lambda *maps: head(dict(zip("abc", maps, strict=True)), [*corners.split([25, 15])], [IMAGE] * 2)


def levels(torch, place):
    return [torch.randn(2, 20, IMAGE[0] >> k, IMAGE[1] >> k, device=place) for k in (2, 3, 4)]


@pytest.mark.parametrize("kind", ["plain", "channels_last", "mixed", "own mapper", "traced"])
def test_a_pyramid_equals_torchvisions(torch, ours, place, kind):
    maps = levels(torch, place)
    if kind == "channels_last":
        maps = [x.contiguous(memory_format=torch.channels_last) for x in maps]
    mapper = (lambda boxes: torch.cat(boxes)[:, 0].long() % 3) if kind == "own mapper" else None
    function = pyramid(torch, ours, place, mapper)
    if kind == "traced":
        function = torch.compile(function, backend="aot_eager", fullgraph=True)
    wanted = with_gradients(torch, pyramid(torch, needs.module("torchvision.ops"), place, mapper), *maps)
    if kind == "mixed":
        maps[1] = maps[1].half()
    found, tolerance = with_gradients(torch, function, *maps), 5e-3 if kind == "mixed" else 1e-4
    torch.testing.assert_close(found, wanted, rtol=tolerance, atol=tolerance, check_dtype=False)
    assert found[0].is_contiguous() and torch.equal(function(*maps), found[0])


def test_a_pyramid_never_waits_for_the_gpu(torch, ours):
    function, maps = pyramid(torch, ours, needs.backend("cuda")), levels(torch, "cuda")
    with_gradients(torch, function, *maps)
    torch.cuda._sleep(400_000_000)
    with_gradients(torch, function, *maps)
    assert not torch.cuda.current_stream().query()
