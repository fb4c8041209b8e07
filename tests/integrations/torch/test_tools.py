"""PyTorch's tools give the same on an accelerated model as on the original."""

import copy
import io

import pytest

from support import needs

pytestmark = [
    pytest.mark.heavy,
    pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning"),
]


def scripted(torch, model, x):
    return torch.jit.script(model)(x)


def traced(torch, model, x):
    return torch.jit.trace(model, x)(x)


def symbolically_traced(torch, model, x):
    return torch.fx.symbolic_trace(model)(x)


def exported(torch, model, x):
    programs = [torch.export.export(model, (x,), strict=strict) for strict in (False, True)]
    assert not any("poolkit" in str(program.graph) for program in programs)
    return [program.module()(x) for program in programs]


def through_onnx(torch, model, x):
    onnx, file = needs.module("onnx"), io.BytesIO()
    torch.onnx.export(model, (x,), file, dynamo=False)
    assert {node.domain for node in onnx.load_from_string(file.getvalue()).graph.node} == {""}
    session = needs.module("onnxruntime").InferenceSession(file.getvalue())
    return session.run(None, {session.get_inputs()[0].name: x.numpy()})


def through_dynamo_onnx(torch, model, x):
    needs.module("onnxscript")
    graph = torch.onnx.export(model, (x,), dynamo=True, verbose=False).model_proto.graph
    return [[*node.op_type.encode()] for node in graph.node]


def per_sample_gradients(torch, model, x):
    return torch.func.vmap(torch.func.grad(lambda x: model(x[None]).sum()))(x)


def forward_mode(torch, model, x):
    ad = torch.autograd.forward_ad
    with ad.dual_level():
        tangent = ad.unpack_dual(model(ad.make_dual(x, x))).tangent
    return tangent, torch.func.jvp(model, (x,), (x,))


def vectorised_jacobian(torch, model, x):
    return torch.autograd.functional.jacobian(model, x, vectorize=True)


def gradient_penalty(torch, model, x):
    (slope,) = torch.autograd.grad(model(x.requires_grad_()).square().sum(), x, create_graph=True)
    return torch.autograd.grad(slope.square().sum(), model.conv.weight)


def checkpointed(torch, model, x):
    checkpoint = needs.module("torch.utils.checkpoint").checkpoint
    for reentrant in (False, True):
        checkpoint(model, x.requires_grad_(), use_reentrant=reentrant).sum().backward()
    return x.grad


def offloaded(torch, model, x):
    """The saved tensors come back with other strides."""
    with torch.autograd.graph.saved_tensors_hooks(lambda t: t.contiguous(), lambda t: t):
        model(x.contiguous(memory_format=torch.channels_last)).sum().backward()
    return model.conv.weight.grad


def quantised(torch, model, x):
    q = torch.ao.quantization
    wrapped = q.QuantWrapper(torch.nn.Sequential(model.conv, model.body[0], model.body[3]))
    wrapped.qconfig = q.get_default_qconfig(torch.backends.quantized.engine)
    observed = q.prepare(wrapped)
    observed(x)
    return q.convert(observed)(x)


def distributed(torch, model, x):
    torch.nn.parallel.DistributedDataParallel(model)(x).sum().backward()
    return model.conv.weight.grad


def sharded(torch, model, x):
    model = copy.deepcopy(model)
    mesh = torch.distributed.device_mesh.init_device_mesh("cpu", (1,))
    needs.module("torch.distributed.fsdp").fully_shard(model, mesh=mesh)(x).sum().backward()
    return model.conv.weight.grad.full_tensor()


def counted(torch, model, x):
    with needs.module("torch.utils.flop_counter").FlopCounterMode(display=False) as counter:
        return model(x), counter.get_total_flops()


def in_inference_mode(torch, model, x):
    with torch.inference_mode():
        return model(x), model.state_dict()


@pytest.mark.parametrize(
    "tool",
    [
        scripted, traced, symbolically_traced, exported, through_onnx, through_dynamo_onnx,
        per_sample_gradients, forward_mode, vectorised_jacobian, gradient_penalty, checkpointed, offloaded,
        quantised, distributed, sharded, counted, in_inference_mode,
    ],
)  # fmt: skip
@pytest.mark.parametrize("change", ["accelerate", "fuse"])
def test_a_tool(torch, ours, networks, tool, change, request):
    if tool in (distributed, sharded):
        request.getfixturevalue("process_group")
    original, x = networks.Net().eval(), torch.randn(2, 3, 12, 12)
    model = getattr(ours, change)(copy.deepcopy(original))
    entries = ours.report(model)
    model(x)
    torch.testing.assert_close(tool(torch, model, x.clone()), tool(torch, original, x.clone()))
    assert ours.report(model) == entries and all(entry.swapped for entry in entries)


def test_boxes_are_scripted_traced_and_viewed(torch, ours, networks):
    ops = needs.module("torchvision.ops")
    x = torch.rand(1, 4, 8, 8).contiguous(memory_format=torch.channels_last)
    boxes = torch.tensor([[0, 1, 1, 6, 5.5], [0, 0, 2, 7, 7]])
    for pool in (
        ops.RoIAlign(2, 1.0, 2),
        ops.RoIPool(2, 1.0),
        ops.PSRoIAlign(2, 1.0, 2),
        ops.PSRoIPool(2, 1.0),
    ):
        wanted, model = networks.Detector(pool)(x, boxes), ours.accelerate(networks.Detector(pool))
        assert ours.report(model, x, boxes)[0].swapped
        for twin in (model, torch.jit.script(model), torch.fx.symbolic_trace(model)):
            torch.testing.assert_close(twin(x, boxes), wanted)
    pyramid, inputs = ops.MultiScaleRoIAlign(["0"], 2, 2), ({"0": x}, [boxes[:, 1:]], [(8, 8)])
    wanted = copy.deepcopy(pyramid)(*inputs)
    torch.testing.assert_close(torch.jit.script(ours.accelerate(pyramid))(*inputs), wanted)


@pytest.mark.parametrize("name", ["LPPool2d", "AvgPool3d", "MaxPool3d", "AdaptiveAvgPool3d", "MaxPool2d"])
def test_autocast_gives_the_same_types(torch, ours, place, at_any_size, name):
    layer = getattr(torch.nn, name)(*[2] * (1 + (name == "LPPool2d")))
    x = torch.rand(2, 4, 4, 4, device=place).bfloat16()
    with torch.autocast(place, torch.bfloat16):
        torch.testing.assert_close(layer(x), ours.accelerate(layer)(x), rtol=0.02, atol=0.02)


def graphs_of(torch, model, inputs, **options):
    graphs = []
    torch.compiler.reset()
    compiled = torch.compile(
        model, backend=lambda g, _: graphs.append(g.code) or g, fullgraph=True, **options
    )
    for arguments in inputs:
        found, wanted = compiled(*arguments), model(*arguments)
        torch.testing.assert_close(found, wanted)
        assert found.stride() == wanted.stride()
    return graphs


def test_the_compiler_keeps_what_it_fuses_and_we_the_rest(torch, ours, networks):
    nn, ops, x = torch.nn, needs.module("torchvision.ops"), torch.rand(2, 3, 12, 12)
    can_tell_export = hasattr(torch.compiler, "is_exporting")
    volume = torch.rand(2, 6, 6, 6, 3).movedim(-1, 1)
    for model, inputs, is_ours in [
        (networks.Net().eval(), [x], False),
        (nn.MaxPool3d(2), [volume], False),
        (nn.AdaptiveAvgPool2d(1), [x], False),
        (nn.MaxPool2d(9, 1, 4), [x.long()], False),
        (nn.MaxPool2d(9, 1, 4), [x], True),
        (networks.Padded(7, 1), [x], True),
        (nn.AvgPool3d(3, 1, 1), [volume], True),
        (networks.Detector(ops.RoIAlign(2, 1.0, 2)), [x, torch.tensor([[0, 1, 1, 6, 5.5]])], True),
    ]:
        (graph,) = graphs_of(torch, ours.accelerate(model), [inputs])
        assert ("poolkit" in graph) == (is_ours and can_tell_export), model


def test_dynamic_shapes_compile_once(torch, ours):
    inputs = [[torch.rand(n, 3, 31 + 3 * n, 50 + n)] for n in (4, 5, 6)]
    direct = torch.nn.Sequential(ours.MaxPool2d(3, 2, 1), ours.AdaptiveAvgPool2d((None, 3)), ours.GeM())
    assert len(graphs_of(torch, direct, inputs, dynamic=True)) == 1
    model = torch.nn.Sequential(torch.nn.MaxPool2d(9, 2, 4), torch.nn.AdaptiveAvgPool2d(1))
    before = len(graphs_of(torch, model, inputs, dynamic=True))
    assert len(graphs_of(torch, ours.accelerate(model), inputs, dynamic=True)) <= before


def test_many_models_compile_whole_and_a_graph_may_break(torch, ours):
    torch.compiler.reset()
    x = torch.rand(1, 2, 12, 12)
    for side in range(1, 11):
        scope = {"torch": torch}
        exec(f"def forward(self, x): return torch.max_pool2d(x, {side}) + 1", scope)
        model = ours.accelerate(type("Model", (torch.nn.Module,), {"forward": scope["forward"]})())
        found = torch.compile(model, backend="eager", fullgraph=True)(x)
        assert torch.equal(found, torch.max_pool2d(x, side) + 1)

    class Breaking(torch.nn.Module):
        def forward(self, x):
            y = torch.max_pool2d(x, 9, 1, 4)
            return torch.max_pool2d(y * len(y.unique().tolist()), 7, 1, 3)

    graphs = []
    model = ours.accelerate(torch.nn.Sequential(Breaking()))
    assert torch.equal(
        torch.compile(model, backend=lambda g, _: graphs.append(g.code) or g)(x), Breaking()(x)
    )
    assert sum("poolkit" in graph for graph in graphs) == 2 * hasattr(torch.compiler, "is_exporting")


def test_a_compiled_transform_is_handed_back(torch, ours):
    model, x = ours.accelerate(torch.nn.MaxPool2d(9, 1, 4)), torch.rand(1, 2, 12, 12)
    (graph,) = graphs_of(torch, torch.func.grad(lambda x: model(x).sum()), [[x]])
    assert "poolkit" not in graph
