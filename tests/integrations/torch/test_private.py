"""Each private name of PyTorch's does what we rely on. ``make test-oldest`` runs these too."""

import re
from functools import partial

import pytest

from support import needs

pytestmark = [pytest.mark.heavy, pytest.mark.filterwarnings("ignore")]


@pytest.fixture
def private(ours):
    return needs.module("poolkit.core.arrays.torch_private")


def answers_within(run, question):
    """Outside a function that ``run`` calls on a tensor, and inside it."""
    torch = needs.module("torch")
    answers = [question()]
    run(lambda x: answers.append(question()) or x + 1, torch.ones(2))
    return [*map(bool, answers)]


def test_no_name_is_missing(torch, private):
    assert private.allocator_on(torch.device("cpu")) and not private.missing


def test_no_other_module_has_a_private_name():
    pattern = re.compile(r"\b(torch|nn|forward_ad|torchvision|poolers)(\.\w+)*(\.| import )_[A-Za-z]")
    paths = (needs.ROOT / "src").rglob("*.py")
    texts = {path.name: path.read_text().replace("poolkit.torch._", "") for path in paths}
    assert [name for name, text in texts.items() if pattern.search(text)] == ["torch_private.py"]


def test_dispatch_modes(torch, private):
    with needs.module("torch.utils.flop_counter").FlopCounterMode(display=False):
        assert private.dispatch_modes()
    assert not private.dispatch_modes()


def test_transforms(torch, private):
    assert answers_within(lambda f, x: torch.func.vmap(f)(x), private.is_transforming) == [False, True]


def test_tracing_before_dispatch(private):
    make_fx = needs.module("torch.fx.experimental.proxy_tensor").make_fx
    answers = answers_within(
        lambda f, x: make_fx(f, pre_dispatch=True)(x), lambda: private.is_key_included(private.PRE_DISPATCH)
    )
    assert answers == [False, True]


def test_a_guard(torch, private):
    x = torch.ones(2, 3)
    fits = private.guard_for((x,))
    assert fits(x + 1)
    assert not any(map(fits, (x[:1], x.T.contiguous().T, x.double(), x.to("meta"), x._neg_view())))
    assert answers_within(partial(torch.jit.trace, check_trace=False), lambda: fits(x)) == [True, False]


def test_tracing(torch, private):
    assert answers_within(partial(torch.jit.trace, check_trace=False), private.is_tracing) == [False, True]


def test_a_part_of_a_tensor(torch, private):
    x = torch.arange(10.0)[2:]
    for part_of in private.part_of, private._as_strided:
        assert part_of(x, (2,), (1,), 3).tolist() == [5, 6]


def test_the_compilers_own_code(torch, private):
    answers = [private.compile_context()]
    backend = lambda graph, _: answers.append(private.compile_context()) or graph  # noqa: E731
    torch.compile(lambda x: x + 1, backend=backend)(torch.ones(2))
    assert [*map(bool, answers)] == [False, True]


def test_forward_mode(torch, private):
    with torch.autograd.forward_ad.dual_level():
        assert private.is_in_forward_mode()
    assert not private.is_in_forward_mode()


def test_the_profiler(torch, private):
    with torch.profiler.profile():
        assert private.is_profiling()
    assert not private.is_profiling()


def test_the_stack_of_function_modes(torch, private):
    with torch.device("cpu"), torch.overrides.BaseTorchFunctionMode() as mode:
        assert private.function_modes() == 2
        assert isinstance(private.function_mode_at(0), private.DefaultDeviceMode)
        assert private.pop_function_mode() is mode and private.function_modes() == 1
        private.push_function_mode(mode)
        assert private.function_mode_at(1) is mode


def test_the_hooks_on_saved_tensors(torch, private):
    with torch.autograd.graph.save_on_cpu():
        outer = private.saving_hooks()
        assert outer and outer == private.saving_hooks()
        with torch.autograd.graph.save_on_cpu():
            assert (private.saving_hooks() != outer) == (torch.__version__ >= "2.8")
    assert private.saving_hooks() is None


def test_a_compiled_checkpoint_may_enter_a_mode(torch, private):
    def within(x):
        private.push_function_mode(torch.overrides.BaseTorchFunctionMode())
        private.pop_function_mode()
        return x.sin()

    def run(x):
        return checkpoint(within, x, use_reentrant=False)

    checkpoint = needs.module("torch.utils.checkpoint").checkpoint
    x = torch.ones(1, requires_grad=True)
    assert torch.compile(run, backend="eager", fullgraph=torch.__version__ >= "2.8")(x) == x.sin()


@pytest.mark.parametrize("kind", ["forward_pre", "forward", "full_backward_pre", "full_backward"])
def test_the_hooks_of_a_module(torch, private, kind):
    module = torch.nn.ReLU()
    with getattr(module, f"register_{kind}_hook")(print):
        assert private.has_hooks(module) and [*map(len, private.hooks_of(module))].count(1) == 1
    with torch.nn.modules.module.register_module_full_backward_pre_hook(print):
        assert private.has_hooks(module)
    assert not private.has_hooks(module)


def test_where_a_module_stores_its_tensors(torch, private):
    norm = torch.nn.BatchNorm1d(2)
    assert [name for store in private.tensor_stores(norm) for name in store] == [*norm.state_dict()]


def test_who_else_has_a_tensor_and_whether_it_changed(torch, private):
    x = torch.ones(2, requires_grad=True) * 2
    for alias in (lambda: x.view(2), x.detach, x.sin):
        assert private.is_alone(x)
        other = alias()
        assert not private.is_alone(x)
        del other
    assert private.version(x) < private.version(x.add_(1))


def test_compiled_code_gets_no_pointer_to_the_meta_device(torch, private):
    with private.WithoutPointers():
        x = torch.empty(2, device="meta")
    with pytest.raises(RuntimeError, match="data pointer"):
        x.data_ptr()


def test_an_export_is_told_from_a_compilation(torch, private):
    class Asking(torch.nn.Module):
        def forward(self, x):
            return x + int(private.is_compiler_exporting())

    x = torch.zeros(1)
    assert torch.export.export(Asking(), (x,), strict=True).module()(x).item() == 1
    assert torch.compile(Asking(), backend="eager")(x).item() == (torch.__version__ < "2.7")


def test_the_allocator(torch, private, place):
    device = torch.device(place, 0) if place == "cuda" else torch.device(place)
    y = private.allocator_on(device)((2, 3), (1, 2), torch.float16)
    assert (y.shape, y.stride(), y.dtype, y.device) == ((2, 3), (1, 2), torch.float16, device)


def test_the_current_stream(torch, private):
    needs.backend("cuda")
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        assert private.current_stream(0) == stream.cuda_stream


def test_the_openmp_runtime(torch, private):
    assert private.extension().omp_get_max_threads() > 0


def test_replicas(torch, private):
    module = torch.nn.MaxPool2d(2)
    assert getattr(module, private.REPLICATE)().kernel_size == 2
    assert private.REPLICATE in torch.nn.parallel.replicate.__code__.co_names


def test_a_function_without_its_wrappers(torch, private):
    class Doubling(torch.autograd.Function):
        forward = backward = staticmethod(lambda _, x: 2 * x)

    x = torch.ones(1, requires_grad=True)
    y = private.without_wrappers(Doubling)(x)
    assert type(y.grad_fn).apply is Doubling.backward
    assert (y.item(), torch.autograd.grad(y, x)[0].item()) == (2, 2)


def test_a_function_that_starts_no_graph(torch, private):
    def inner(x):
        return x.sin()

    def outer(x):
        return inner(x).cos()

    graphs = []
    private.never_start_a_graph(outer)
    torch.compile(outer, backend=lambda graph, _: graphs.append(graph.code) or graph)(torch.ones(1))
    assert [("sin" in graph, "cos" in graph) for graph in graphs] == [(True, False)]


def test_missing_names_cost_only_speed(ours):
    script = """
import torch, torch.utils._device
from unittest import mock
gone = "_len_torch_dispatch_stack", "_are_functorch_transforms_active", "_len_torch_function_stack"
with mock.patch.dict(vars(torch._C)), mock.patch.dict(vars(torch._C._dynamo.guards)):
    for name in (*gone, "_dispatch_tls_is_dispatch_key_included"):
        del vars(torch._C)[name]
    del torch._C._dynamo.guards._empty_strided_cpu
    import poolkit.torch
    poolkit.max_pool2d(torch.ones(2, 2), 2)
x = torch.tensor([[[1.0, 9]]], requires_grad=True)
(poolkit.torch.max_pool1d(x, 2) + poolkit.torch.accelerate(torch.nn.AvgPool1d(2))(x)).backward()
print(x.grad.tolist(), len(poolkit.core.arrays.torch_private.missing))
"""
    assert needs.python(script) == "[[[0.5, 1.5]]] 5"
