"""A chain as an autograd function and a pair of custom operators, ``torch.ops.poolkit.fused_pool``.

Their tensors are those of the requests. The inputs are ``x`` and the norm's vectors, and the results are the
pooled tensor, any indices and any table. Exported programs hold the names and the schemas, so neither may
change once released.
"""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from poolkit.api.ranks import Ranked
from poolkit.api.requests.chains import Chain, ChainBackward
from poolkit.api.requests.pooling import Adaptive, Sliding
from poolkit.core.arrays.torch_private import part_of, without_wrappers
from poolkit.core.errors import BadTypeError
from poolkit.integrations.torch import eager, functions, pooling, strides
from poolkit.integrations.torch.tracing import PLAIN_TYPES, is_eager, profiled
from poolkit.ops.chains.activations import Activation
from poolkit.ops.chains.problem import SUMS, TABLE

_OPTIONS = (
    "str? norm, float eps, str activation, float slope, str op, SymInt[] output_size, SymInt[] kernel_size, "
    "SymInt[] stride, SymInt[] padding, SymInt[] dilation, bool ceil_mode, bool count_include_pad, "
    "bool channels_last, bool indexed"
)


class Options(NamedTuple):
    """Each size has an entry for each axis. An adaptive pool has no kernel, and any other no output size."""

    norm: str | None
    eps: float
    activation: str
    slope: float
    op: str
    output_size: Sequence[int]
    kernel_size: Sequence[int]
    stride: Sequence[int]
    padding: Sequence[int]
    dilation: Sequence[int]
    ceil_mode: bool
    count_include_pad: bool
    channels_last: bool
    indexed: bool

    def request(self, is_cuda: bool) -> Chain:
        layout = Ranked(len(self.output_size or self.kernel_size))
        pool: Sliding | Adaptive = Adaptive(self.op, tuple(self.output_size), self.indexed, layout)
        if self.kernel_size:
            window = tuple(self.kernel_size), tuple(self.stride), tuple(self.padding), tuple(self.dilation)
            rules = self.ceil_mode, self.count_include_pad, self.indexed
            pool = Sliding(self.op, *window, *rules, layout, narrow_indices=self.indexed and is_cuda)
        return Chain(self.norm, Activation(self.activation, self.slope), pool, self.eps)


def _forward_request(is_cuda: bool, *options: Any) -> Chain:
    return Options(*options).request(is_cuda)


def _backward_request(learns: bool, *others: Any) -> ChainBackward:
    return ChainBackward(_forward_request(*others), learns)


_FORWARD_PASS = eager.Pass(("is_cuda", *Options._fields), _forward_request, is_dense=True)
_BACKWARD_PASS = eager.Pass(("learns", "is_cuda", *Options._fields), _backward_request, is_dense=True)
_needs_gradient = attrgetter("requires_grad")
_ORDER = Options._fields.index("channels_last")


def _forward(inputs: Sequence[Tensor], *options: Any) -> list[Tensor]:
    results = _FORWARD_PASS(tuple(inputs), False, options[_ORDER], (inputs[0].is_cuda, *options))
    return [*results] if type(results) is tuple else [results]


def _backward(tensors: Sequence[Tensor], learns: bool, *options: Any) -> list[Tensor]:
    results = _BACKWARD_PASS(tuple(tensors), False, options[_ORDER], (learns, tensors[0].is_cuda, *options))
    return [*results] if type(results) is tuple else [results]


def rows(table: Tensor, *numbers: int) -> list[Tensor]:
    """Indexing goes through the dispatcher, and takes as long as a launch."""
    if not is_eager(table):
        return [table[number] for number in numbers]
    shape = table.shape[1:]
    return [part_of(table, shape, (1,), number * shape[0]) for number in numbers]


def _per_channel(x: Tensor, rows: Sequence[str]) -> Tensor:
    return x.new_empty((len(rows), x.shape[1]), dtype=torch.promote_types(x.dtype, torch.float32))


def _fake_forward(inputs: Sequence[Tensor], *given: Any) -> list[Tensor]:
    x = inputs[0]
    options = Options(*given)
    sides = options.output_size
    if options.kernel_size:
        window = x.ndim - 2, options.kernel_size, options.stride, options.padding, None
        sides = [axis.out for axis in pooling.axes(x, window, options.dilation, options.ceil_mode)]
    y = strides.empty(x, (*x.shape[:2], *sides), options.channels_last)
    results = [y]
    if options.indexed and options.kernel_size and x.is_cuda:
        results.append(pooling.empty_taps(y, x.ndim - 2, options.kernel_size))
    elif options.indexed:
        results.append(y.new_empty_strided(y.shape, y.stride(), dtype=torch.int64))
    return [*results, _per_channel(x, TABLE)] if options.norm else results


def _fake_backward(tensors: Sequence[Tensor], learns: bool, *given: Any) -> list[Tensor]:
    x = tensors[0]
    options = Options(*given)
    first = strides.empty(x, x.shape, options.channels_last)
    return [first, _per_channel(x, SUMS)] if learns or options.norm == "batch" else [first]


def in_steps(x: Tensor, norm: Sequence[Any] | None, options: Options) -> Any:
    """The chain as separate operators. ``norm`` has the other arguments of ``batch_norm``."""
    z = functional.batch_norm(x, *norm) if norm else x
    if options.activation == "leaky_relu":
        z = functional.leaky_relu(z, options.slope)
    elif options.activation == "gelu_tanh":
        z = functional.gelu(z, approximate="tanh")
    elif options.activation != "identity":
        z = getattr(functional, options.activation)(z)
    window = options.kernel_size, options.stride, options.padding
    name = f"{options.op}_pool{x.ndim - 2}d"
    if not options.kernel_size:
        return getattr(functions, f"adaptive_{name}")(z, options.output_size)
    if options.op == "max":
        return getattr(functions, name)(z, *window, options.dilation, options.ceil_mode)
    return getattr(functions, name)(z, *window, options.ceil_mode, options.count_include_pad)


def _save(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
    """``inputs`` are the operator's arguments. A given mean and variance may change, and are in the table."""
    tensors, *options = inputs
    _keep(ctx, tensors, output, Options(*options))


def _keep(ctx: Any, tensors: Sequence[Tensor], output: Sequence[Tensor], options: Options) -> None:
    ctx.call = options, len(tensors)
    ctx.save_for_backward(*tensors[:3], *output[1:])
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)


def _gradients(ctx: Any, grad: Tensor | None) -> list[Tensor | None]:
    """Of the input tensors."""
    tensors, (options, inputs) = ctx.saved_tensors, ctx.call
    count = min(inputs, 3)
    found: Sequence[Tensor | None] = []
    if grad is not None:
        arguments = grad, tensors[:count], tensors[count:], options
        found = _fused_gradients(*arguments) or _gradients_in_steps(*arguments)
    return [*found, *[None] * (inputs - len(found))]


def _fused_gradients(
    grad: Tensor, inputs: Sequence[Tensor], kept: Sequence[Tensor], options: Options
) -> list[Tensor]:
    """Nothing for ``create_graph=True``, or for a program that was traced without gradients and indices."""
    if torch.is_grad_enabled() or (options.op == "max" and not options.indexed):
        return []
    x, *parameters = inputs
    arguments = [x, grad, *kept], any(map(_needs_gradient, parameters)), *options
    try:
        is_plain = is_eager(grad) and type(x) in PLAIN_TYPES
        first, *sums = (
            profiled("fused_pool_backward", _backward, *arguments) if is_plain else _BACKWARD(*arguments)
        )
    except BadTypeError:  # A vectorised Jacobian's batch of gradients looks plain, but has no data.
        return []
    return [first, *rows(sums[0], 0, 1)] if sums else [first]


def _gradients_in_steps(
    grad: Tensor, inputs: Sequence[Tensor], kept: Sequence[Tensor], options: Options
) -> list[Tensor | None]:
    x, *parameters = inputs
    creates_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        norm = None
        if options.norm:
            table = kept[-1]
            measures = options.norm == "batch"
            given = [None if measures else table[TABLE.index(name)] for name in ("mean", "variance")]
            norm = *given, *[p.to(table.dtype) for p in parameters], measures, 0.0, options.eps
        y = in_steps(x, norm, options)
    wanted = [tensor for tensor in inputs if tensor.requires_grad]
    found = iter(torch.autograd.grad(y, wanted, grad, create_graph=creates_graph))
    return [next(found) if tensor.requires_grad else None for tensor in inputs]


class _Recorded(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, options: Options, *inputs: Tensor) -> Any:
        results = _forward(inputs, *options)
        _keep(ctx, inputs, results, options)
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, *_: Any) -> Any:
        return None, *_gradients(ctx, grad)


_record = without_wrappers(_Recorded)


def run(inputs: list[Tensor], options: Options, trains: bool) -> Any:
    if not is_eager(inputs[0]) or type(inputs[-1]) not in PLAIN_TYPES:
        return _FORWARD(inputs, *options)
    if trains:
        return profiled("fused_pool", _record, options, *inputs)
    return profiled("fused_pool", _forward, inputs, *options)


def _register(name: str, arguments: str, function: Any, fake: Any) -> Any:
    schema = f"({arguments}, {_OPTIONS}) -> Tensor[]"
    operator = torch.library.custom_op(f"poolkit::{name}", function, mutates_args=(), schema=schema)
    operator.register_fake(fake)
    return operator


def _differentiate(ctx: Any, grads: Sequence[Tensor | None]) -> Any:
    """PyTorch takes an empty list for one of tensors, and wants a list of their gradients."""
    return _gradients(ctx, grads[0]), *[[] if option == [] else None for option in ctx.call[0]]


_register("fused_pool", "Tensor[] inputs", _forward, _fake_forward).register_autograd(
    _differentiate, setup_context=_save
)
_register("fused_pool_backward", "Tensor[] tensors, bool learns", _backward, _fake_backward)
_FORWARD = torch.ops.poolkit.fused_pool.default
_BACKWARD = torch.ops.poolkit.fused_pool_backward.default
