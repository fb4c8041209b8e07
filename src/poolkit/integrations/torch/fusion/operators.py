"""A chain as an autograd function and a pair of custom operators, ``torch.ops.poolkit.fused_pool``.

The tensors are the input and the norm's weight, bias, mean and variance. A norm without the last two
measures its own. Exported programs hold the names and the schemas, so neither may change once released.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from poolkit.api.prepare import prepare
from poolkit.api.ranks import Ranked
from poolkit.api.requests.chains import Chain, ChainBackward
from poolkit.api.requests.pooling import Adaptive, Sliding
from poolkit.core.arrays.torch_kind import KIND
from poolkit.core.arrays.torch_private import without_wrappers
from poolkit.core.errors import BadTypeError, PoolkitError
from poolkit.integrations.torch import eager, functions, pooling, strides
from poolkit.integrations.torch.tracing import is_eager, profiled
from poolkit.ops.chains.activations import Activation
from poolkit.ops.chains.problem import SUMS, TABLE

_OPTIONS = (
    "str activation, float slope, float eps, str op, SymInt[] output_size, SymInt[] kernel_size, "
    "SymInt[] stride, SymInt[] padding, SymInt[] dilation, bool ceil_mode, bool count_include_pad, "
    "bool channels_last, bool trains"
)


class Options(NamedTuple):
    """Each size has an entry for each axis. An adaptive pool has no kernel, and any other no output size."""

    activation: str
    slope: float
    eps: float
    op: str
    output_size: Sequence[int]
    kernel_size: Sequence[int]
    stride: Sequence[int]
    padding: Sequence[int]
    dilation: Sequence[int]
    ceil_mode: bool
    count_include_pad: bool
    channels_last: bool
    trains: bool

    @classmethod
    def of(cls, values: Sequence[Any]) -> "Options":
        return cls._make(tuple(value) if isinstance(value, list) else value for value in values)

    @property
    def is_indexed(self) -> bool:
        return self.trains and self.op == "max"


@lru_cache(maxsize=256)
def _request(options: Options, norm: str | None, is_cuda: bool) -> Chain:
    indexed = options.is_indexed
    layout = Ranked(len(options.output_size or options.kernel_size))
    pool: Sliding | Adaptive = Adaptive(options.op, options.output_size, indexed, layout)
    if options.kernel_size:
        window = options.kernel_size, options.stride, options.padding, options.dilation, options.ceil_mode
        counts = options.count_include_pad
        pool = Sliding(options.op, *window, counts, indexed, layout, narrow_indices=indexed and is_cuda)
    return Chain(norm, Activation(options.activation, options.slope), pool, options.eps)


def _results(request: Any, tensors: tuple[Tensor, ...], channels_last: bool) -> tuple[Tensor, ...]:
    record: Any = type(request)
    run = prepare(KIND, (*map(KIND.key, tensors),), None, False, record, *request)
    results = eager.in_order(run(tensors), channels_last)
    return results if type(results) is tuple else (results,)


def _forward(x: Tensor, vectors: Sequence[Tensor], options: Options) -> tuple[Tensor, Any, Any]:
    """The result, the indices or None, and the norm's table or None."""
    request = _request(options, _kind(vectors), x.is_cuda)
    results = _results(request, (strides.dense(x, options.channels_last), *vectors), options.channels_last)
    return results[0], results[1] if options.is_indexed else None, results[-1] if vectors else None


def _kind(vectors: Sequence[Any]) -> str | None:
    return None if not vectors else "batch" if len(vectors) == 2 else "given"


def _backward(
    grad: Tensor, x: Tensor, indices: Any, table: Any, norm: str | None, learns: bool, options: Options
) -> Sequence[Tensor]:
    """The gradient of the input, and the `SUMS` if the norm learns or measures."""
    images = [x, grad, indices] if options.is_indexed else [x, grad]
    tensors = *[strides.dense(image, options.channels_last) for image in images], *([table] if norm else [])
    request = ChainBackward(_request(options, norm, x.is_cuda), learns)
    return _results(request, tensors, options.channels_last)


def in_steps(x: Tensor, norm: Sequence[Any] | None, options: Options) -> Tensor:
    """The chain as separate operators. ``norm`` has the other arguments of ``batch_norm``."""
    z = functional.batch_norm(x, *norm) if norm else x
    if options.activation == "leaky_relu":
        z = functional.leaky_relu(z, options.slope)
    elif options.activation == "gelu_tanh":
        z = functional.gelu(z, approximate="tanh")
    elif options.activation != "identity":
        z = getattr(functional, options.activation)(z)
    name = f"{options.op}_pool{x.ndim - 2}d"
    if not options.kernel_size:
        return getattr(functions, f"adaptive_{name}")(z, options.output_size)  # type: ignore[no-any-return]
    own = (
        {"dilation": options.dilation}
        if options.op == "max"
        else {"count_include_pad": options.count_include_pad}
    )
    window = options.kernel_size, options.stride, options.padding
    return getattr(functions, name)(z, *window, ceil_mode=options.ceil_mode, **own)  # type: ignore[no-any-return]


def _save(ctx: Any, x: Tensor, vectors: Sequence[Tensor], options: Options, indices: Any, table: Any) -> None:
    ctx.options = options
    ctx.norm = _kind(vectors)
    ctx.save_for_backward(x, indices, table, *vectors[:2])


def _gradients(ctx: Any, grad: Tensor) -> Sequence[Tensor | None]:
    """Of the input, and of the weight and the bias if there is a norm."""
    x, indices, table, *parameters = ctx.saved_tensors
    options = ctx.options
    if torch.is_grad_enabled():
        return _differentiable_gradients(grad, x, table, parameters, ctx.norm, options)
    if options.op == "max" and not options.trains:
        raise PoolkitError("this fused pool was traced without gradients; trace it again with them enabled")
    arguments = grad, x, indices, table, ctx.norm, any(parameter.requires_grad for parameter in parameters)
    if is_eager(grad) and is_eager(x):
        try:
            first, *sums = profiled("fused_pool_backward", _backward, *arguments, options)
        except BadTypeError:  # A vectorised Jacobian's batch of gradients looks plain, but has no data.
            with torch.enable_grad():
                return _differentiable_gradients(grad, x, table, parameters, ctx.norm, options)
    else:
        first, *sums = _BACKWARD(*arguments, *options)
    return (first, sums[0][0], sums[0][1]) if sums else (first, *[None] * len(parameters))


def _differentiable_gradients(
    grad: Tensor, x: Tensor, table: Any, parameters: list[Tensor], norm: str | None, options: Options
) -> Sequence[Tensor | None]:
    """For ``create_graph=True``: the chain is done again in steps, whose gradients have gradients."""
    arguments = None
    if norm:
        given = [
            None if norm == "batch" else table[TABLE.index(name)].detach() for name in ("mean", "variance")
        ]
        arguments = *given, *[p.to(table.dtype) for p in parameters], norm == "batch", 0.0, options.eps
    inputs = x, *parameters
    wanted = [tensor for tensor in inputs if tensor.requires_grad]
    found = iter(torch.autograd.grad(in_steps(x, arguments, options), wanted, grad, create_graph=True))
    return [next(found) if tensor.requires_grad else None for tensor in inputs]


class _Recorded(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: tuple[Options, list[Any]], x: Tensor, *vectors: Tensor) -> Tensor:
        """The table leaves in a list, since a second result would slow autograd down."""
        options, tables = call
        y, indices, table = _forward(x, vectors, options)
        _save(ctx, x, vectors, options, indices, table)
        tables.append(table)
        return y

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return None, *_gradients(ctx, grad), *[None] * 2 * (ctx.norm == "given")


_record = without_wrappers(_Recorded)


def run(x: Tensor, vectors: list[Tensor], options: Options) -> tuple[Tensor, Any]:
    """The result, and the norm's table if there is a norm."""
    if not (is_eager(x) and all(map(is_eager, vectors[:1]))):
        y, _, table = _FORWARD(x, *vectors, *[None] * (4 - len(vectors)), *options)
        return y, table.detach()
    if not options.trains:
        y, _, table = profiled("fused_pool", _forward, x, vectors, options)
        return y, table
    tables: list[Any] = []
    return profiled("fused_pool", _record, (options, tables), x, *vectors), tables[0]


def _split(arguments: Sequence[Any]) -> tuple[Tensor, list[Tensor], Options]:
    return arguments[0], [v for v in arguments[1:5] if v is not None], Options.of(arguments[5:])


def _per_channel(x: Tensor, rows: Sequence[str]) -> Tensor:
    return x.new_empty((len(rows), x.shape[1]), dtype=torch.promote_types(x.dtype, torch.float32))


def _run_op(*arguments: Any) -> Any:
    x, vectors, options = _split(arguments)
    y, indices, table = _forward(x, vectors, options)
    return (
        y,
        x.new_empty(0, dtype=torch.int64) if indices is None else indices,
        table if vectors else _per_channel(x, ()),
    )


def _fake_op(*arguments: Any) -> Any:
    x, vectors, options = _split(arguments)
    sides = options.output_size
    if options.kernel_size:
        window = x.ndim - 2, options.kernel_size, options.stride, options.padding, None
        sides = [axis.out for axis in pooling.axes(x, window, options.dilation, options.ceil_mode)]
    y = strides.empty(x, (*x.shape[:2], *sides), options.channels_last)
    indices = x.new_empty(0, dtype=torch.int64)
    if options.is_indexed and options.kernel_size and x.is_cuda:
        indices = pooling.empty_taps(y, x.ndim - 2, options.kernel_size)
    elif options.is_indexed:
        indices = y.new_empty_strided(y.shape, y.stride(), dtype=torch.int64)
    return y, indices, _per_channel(x, TABLE if vectors else ())


def _save_op(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
    _save(ctx, *_split(inputs), *output[1:])
    ctx.set_materialize_grads(False)


def _differentiate_op(ctx: Any, grad: Tensor | None, *_: Any) -> Any:
    gradients = () if grad is None else _gradients(ctx, grad)
    return *gradients, *[None] * (len(ctx.needs_input_grad) - len(gradients))


def _run_backward_op(*arguments: Any) -> Any:
    grad, x, indices, table, norm, learns, *options = arguments
    return [*_backward(grad, x, indices, table, norm, learns, Options.of(options))]


def _fake_backward_op(*arguments: Any) -> Any:
    _, x, _, _, norm, learns, *options = arguments
    first = strides.empty(x, x.shape, Options.of(options).channels_last)
    return [first, _per_channel(x, SUMS)] if learns or norm == "batch" else [first]


def _register(name: str, schema: str, run: Any, fake: Any) -> Any:
    operator = torch.library.custom_op(f"poolkit::{name}", run, mutates_args=(), schema=schema)
    operator.register_fake(fake)
    return operator


_register(
    "fused_pool",
    f"(Tensor x, Tensor? weight, Tensor? bias, Tensor? mean, Tensor? variance, {_OPTIONS})"
    " -> (Tensor, Tensor, Tensor)",
    _run_op,
    _fake_op,
).register_autograd(_differentiate_op, setup_context=_save_op)
_register(
    "fused_pool_backward",
    f"(Tensor grad, Tensor x, Tensor? indices, Tensor? table, str? norm, bool learns, {_OPTIONS})"
    " -> Tensor[]",
    _run_backward_op,
    _fake_backward_op,
)
_FORWARD = torch.ops.poolkit.fused_pool.default
_BACKWARD = torch.ops.poolkit.fused_pool_backward.default
