"""A differentiable request as an eager call, an autograd function and a pair of custom operators."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import torch
from torch import Tensor, is_grad_enabled

from poolkit.api.prepare import Run
from poolkit.api.requests.backward import RESULTS, Backward, Differentiable, foreseen
from poolkit.core.arrays.torch_private import is_in_forward_mode, without_wrappers
from poolkit.core.errors import BadTypeError, BadValueError, PoolkitError
from poolkit.core.executable import Check
from poolkit.integrations.torch import eager, repeats, strides
from poolkit.integrations.torch.tracing import PLAIN_TYPES, is_eager, needs_gradient, profiled

Tensors: TypeAlias = tuple[Tensor, ...]
Options: TypeAlias = tuple[Any, ...]
Saved: TypeAlias = dict[str, Tensor]


def as_list(value: Any) -> list[Any]:
    return [*value] if isinstance(value, (tuple, list)) else [value]


def per_axis(name: str, value: Any, rank: int) -> tuple[Any, ...]:
    """The numbers may be symbolic here, so it is the request that checks them."""
    if not isinstance(value, (tuple, list)):
        return (value,) * rank
    if len(value) not in (1, rank):
        raise BadValueError(f"{name}={value!r} must be an integer, or {rank} of them")
    return (*value,) * (rank // len(value))


def stride_of(kernel_size: Any, stride: Any) -> Any:
    return kernel_size if stride is None or (isinstance(stride, (tuple, list)) and not stride) else stride


#: By its type in a schema, what turns an option as users give it into one that the dispatcher takes.
_CONVERSIONS: dict[str, Callable[[Any], Any]] = {"SymInt[]": as_list, "bool": bool, "float": float}


class Operator:
    """Registers ``torch.ops.poolkit.NAME`` and ``NAME_backward``, and calls them only where something traces.

    The first input has a batch and channels, and the backward pass finds its gradient. The results take its
    memory format. Exported programs hold the name and the schema, so neither may change once released.

    Args:
        inputs: The request's names of its tensors.
        options: The other arguments, as in a schema. A ``SymInt[]`` may be given as one number.
        request: From whether indices are wanted, and the options.
        shape: Of the result, from the tensors and the options. Sizes may be symbolic.
        second: For an operator whose backward pass reads a second result: the type of its indices, or a
            function from the first result and the options to an empty tensor like the second.
        transpose: The gradient of the backward pass, from the gradient of its result, the saved tensors
            and the options. An operator that is linear in its first input is its own.
        formula: The forward pass in differentiable steps, for second derivatives that depend on the input.
        other: The gradient of a second input, from that of the result, what the backward pass reads, and
            the options.
    """

    def __init__(
        self, name: str, inputs: tuple[str, ...], options: str, request: Callable[..., Differentiable],
        shape: Callable[..., Sequence[int]], second: torch.dtype | Callable[..., Tensor] | None = None,
        *, transpose: Callable[..., Tensor] | None = None,
        formula: Callable[..., Tensor] | None = None,
        other: Callable[..., Tensor | None] | None = None,
    ) -> None:  # fmt: skip
        self._name, self._inputs, self._request, self._shape = name, inputs, request, shape
        self._backward_name = f"{name}_backward"
        self._second, self._has_second = second, second is not None
        self._transpose, self._formula, self._other = transpose, formula, other
        self._names = *inputs, *RESULTS[: 1 + self._has_second]
        self._options = [option.split()[1] for option in options.split(",")]
        self._types = [option.split()[0] for option in options.split(",")]
        self._forward = eager.Pass(("indexed", *self._options), request, is_dense=False)
        self._training = eager.Pass(self._options, partial(request, self._has_second), False, foreseen)
        self._backward = eager.Pass(("shape", "order", *self._options), self._backward_request, is_dense=True)
        #: The names of the inputs and results that the backward pass reads, which no option changes.
        self._reads: tuple[str, ...] = request(self._has_second, *[1] * len(self._options)).backward[1]
        self._read_places = [*map(self._names.index, self._reads)]
        given = ", ".join(f"Tensor {name}" for name in inputs)
        saved = ", ".join(f"Tensor? {name}" for name in self._names)
        self._forward_op = _register(
            name,
            f"({given}, {options}, bool indexed, bool? check, bool channels_last) -> (Tensor, Tensor)",
            (self._run_op, self._fake_op, self._save, self._differentiate),
        )
        self._backward_op = _register(
            self._backward_name,
            f"(Tensor grad, {saved}, {options}, SymInt[] shape, bool channels_last) -> Tensor",
            (self._run_backward_op, _fake_backward_op, self._save_again, self._differentiate_again),
        )

    def __call__(
        self, tensors: Tensors, options: Options, indexed: bool = False, check: Check = False
    ) -> Any:
        """The result, or with ``indexed`` the result and its indices. ``check`` is for boxes and indices."""
        x = tensors[0]
        if not is_eager(x) or type(tensors[-1]) not in PLAIN_TYPES:
            return self._dispatch(tensors, options, indexed, check)
        if (x.requires_grad or (self._other and tensors[1].requires_grad)) and is_grad_enabled():
            run, channels_last, earlier = self._training.prepare(tensors, check, None, options)
            call = self, run, indexed, (x.shape, channels_last, *options), earlier
            return profiled(self._name, _record, call, *tensors)
        run = self._forward.prepare(tensors, check, None, (indexed, *options))[0]
        return profiled(self._name, run, tensors)

    def _backward_request(self, shape: tuple[int, ...], channels_last: bool, *options: Any) -> Backward:
        return Backward(self._request(self._has_second, *options), tuple(shape), channels_last)

    def backward(self, grad: Tensor, saved: Tensors, layer: Options, earlier: list[Any] | None = None) -> Any:
        """The gradient of the first input, itself open to tracing and to autograd.

        ``saved`` is what the backward pass reads. ``layer`` is that input's shape, whether its channels lie
        last, and then the options. ``earlier`` is as for `repeats.note`.
        """
        if not is_grad_enabled() and is_eager(grad) and grad.numel():
            try:
                tensors = grad, *saved
                run = self._backward.prepare(tensors, False, layer[1], layer)[0]
                if earlier is not None:
                    repeats.note(earlier, run, tensors)
                return profiled(self._backward_name, run, tensors)
            except BadTypeError:
                pass  # A vectorised Jacobian's batch of gradients looks plain, but has no data.
        named, (shape, channels_last, *options) = dict(zip(self._reads, saved, strict=True)), layer
        if self._formula and needs_gradient(x := named["x"]):
            return torch.autograd.grad(self._formula(x, *options), x, grad, create_graph=True)[0]
        given = *map(named.get, self._names), *self._converted(options)
        return self._backward_op(grad, *given, shape, channels_last)

    def _converted(self, options: Sequence[Any]) -> list[Any]:
        return [
            _CONVERSIONS[kind](option) if kind in _CONVERSIONS else option
            for kind, option in zip(self._types, options, strict=True)
        ]

    def _dispatch(self, tensors: Tensors, options: Options, indexed: bool, check: Check) -> Any:
        x = tensors[0]
        for name, tensor in zip(self._inputs, tensors, strict=True):
            if not isinstance(tensor, Tensor):
                raise BadTypeError(f"{name} must be a tensor, not {type(tensor).__name__}")
        if not torch.compiler.is_compiling() and is_in_forward_mode():
            # A custom operator would drop the tangent without a word.
            raise PoolkitError("poolkit.torch has no forward-mode gradients; use backward mode")
        if torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
            self._refuse_traced_sizes(options)
        keeps_indices = bool(indexed) or (self._has_second and any(needs_gradient(t) for t in tensors))
        results = self._forward_op(
            *tensors, *self._converted(options), keeps_indices, check, strides.is_channels_last(x)
        )
        return results if indexed else results[0]

    def _refuse_traced_sizes(self, options: Options) -> None:
        """`torch.jit.trace` makes tensors of sizes, and can pass those only to PyTorch's own operators."""
        for name, option in zip(self._options, options, strict=True):
            if any(isinstance(item, Tensor) for item in as_list(option)):
                raise BadTypeError(
                    f"{name}={option!r} follows from a tensor's size, which torch.jit.trace cannot record "
                    "for poolkit's operators; pass plain integers, pool adaptively, or use torch.export"
                )

    def _split(self, arguments: Sequence[Any]) -> tuple[Tensors, Options, bool, Check, bool]:
        *given, indexed, check, channels_last = arguments
        count = len(self._inputs)
        return tuple(given[:count]), tuple(given[count:]), indexed, check, channels_last

    def _run_op(self, *arguments: Any) -> Any:
        tensors, options, indexed, check, channels_last = self._split(arguments)
        with torch.no_grad():
            results = self._forward(tensors, check, channels_last, (indexed, *options))
        return results if type(results) is tuple else (results, _nothing(results))

    def _fake_op(self, *arguments: Any) -> Any:
        tensors, options, indexed, _, channels_last = self._split(arguments)
        y = strides.empty(tensors[0], self._shape(*tensors, *options), channels_last)
        if not indexed:
            return y, _nothing(y)
        if callable(self._second):
            return y, self._second(y, *options)
        return y, y.new_empty_strided(y.shape, y.stride(), dtype=self._second)

    def _save(self, ctx: Any, inputs: Sequence[Any], output: tuple[Tensor, Tensor]) -> None:
        tensors, options, indexed, _, channels_last = self._split(inputs)
        ctx.layer = tensors[0].shape, channels_last, *options
        # A program that was traced without gradients has no indices, and finds them from its inputs.
        ctx.recomputes = self._has_second and not indexed
        ctx.save_for_backward(*tensors if ctx.recomputes else self._kept((*tensors, *output)))
        ctx.set_materialize_grads(False)  # Or autograd would fill a tensor of zeros for the indices.

    def _kept(self, every: Tensors) -> list[Tensor]:
        """What the backward pass reads. The first result is copied: the next layer may change it in place."""
        kept = []
        for place in self._read_places:
            kept.append(every[place].clone() if place == len(self._inputs) else every[place])
        return kept

    def _differentiate(self, ctx: Any, grad: Tensor | None, _: Any) -> Any:
        if grad is None:
            return _padded(ctx)
        saved, options = ctx.saved_tensors, ctx.layer[2:]
        if ctx.recomputes:
            saved = self._kept((*saved, *self(tuple(t.detach() for t in saved), options, True)))
        first = self.backward(grad, saved, ctx.layer)
        return _padded(ctx, first, self._other and self._other(grad, *saved, *options))

    def _split_backward(self, arguments: Sequence[Any]) -> tuple[Saved, Options]:
        saved = zip(self._names, arguments, strict=False)
        return {name: t for name, t in saved if t is not None}, tuple(arguments[len(self._names) : -2])

    def _run_backward_op(self, grad: Tensor, *arguments: Any) -> Any:
        saved, options = self._split_backward(arguments)
        shape, channels_last = arguments[-2:]
        with torch.no_grad():
            if not grad.numel():
                return strides.empty(grad, shape, channels_last).zero_()
            tensors = grad, *map(saved.__getitem__, self._reads)
            return self._backward(tensors, False, channels_last, (shape, channels_last, *options))

    def _save_again(self, ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
        saved, ctx.options = self._split_backward(inputs[1:])
        ctx.names = tuple(saved)
        ctx.save_for_backward(*saved.values())

    def _differentiate_again(self, ctx: Any, grad: Tensor) -> Any:
        saved = dict(zip(ctx.names, ctx.saved_tensors, strict=True))
        if self._transpose:
            return _padded(ctx, self._transpose(grad, saved, *ctx.options))
        if ctx.names != self._inputs[1:]:
            raise PoolkitError(f"poolkit's {self._name} has no second derivative")
        return _padded(ctx, self((grad, *saved.values()), ctx.options))


class _Recorded(torch.autograd.Function):
    """An eager call. Its first argument holds all but the tensors."""

    @staticmethod
    def forward(ctx: Any, call: tuple[Operator, Run, bool, Options, list[Any]], *tensors: Tensor) -> Any:
        operator, run, indexed, _, _ = ctx.call = call
        results = run(tensors)
        every = tensors + results if operator._has_second else (*tensors, results)
        if operator._reads:
            ctx.save_for_backward(*operator._kept(every))
        ctx.set_materialize_grads(False)
        return results if indexed else every[len(tensors)]

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, *_: Any) -> Any:
        if grad is None:
            return _padded(ctx)
        operator, _, _, layer, earlier = ctx.call
        saved = ctx.saved_tensors if operator._reads else ()
        run = repeats.find(earlier, tensors := (grad, *saved))
        first = run(tensors) if run else operator.backward(grad, saved, layer, earlier)
        if len(operator._inputs) == 1:
            return None, first
        return None, first, operator._other and operator._other(grad, *saved, *layer[2:])


_record = without_wrappers(_Recorded)


def _register(name: str, schema: str, methods: Sequence[Callable[..., Any]]) -> Any:
    run, fake, save, differentiate = methods
    operator = torch.library.custom_op(f"poolkit::{name}", run, mutates_args=(), schema=schema)
    operator.register_fake(fake)
    operator.register_autograd(differentiate, setup_context=save)
    return getattr(torch.ops.poolkit, name).default


def _fake_backward_op(grad: Tensor, *arguments: Any) -> Tensor:
    return strides.empty(grad, *arguments[-2:])


def _nothing(y: Tensor) -> Tensor:
    """In place of a second result that was not asked for."""
    return y.new_empty(0, dtype=torch.int64)


def _padded(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
    return *gradients, *[None] * (len(ctx.needs_input_grad) - len(gradients))
