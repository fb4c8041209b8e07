"""A differentiable request as an eager call, an autograd function and a pair of custom operators."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor, is_grad_enabled

from poolkit.api.requests.backward import RESULTS, Differentiable
from poolkit.core.arrays.torch_private import is_in_forward_mode, without_wrappers
from poolkit.core.errors import BadTypeError, BadValueError, PoolkitError
from poolkit.core.executable import Check
from poolkit.integrations.torch import eager, strides
from poolkit.integrations.torch.eager import describe
from poolkit.integrations.torch.tracing import PLAIN_TYPES, is_capturing, is_eager, needs_gradient, profiled

Tensors: TypeAlias = tuple[Tensor, ...]
Options: TypeAlias = tuple[Any, ...]
Saved: TypeAlias = dict[str, Tensor]


def as_list(value: Any) -> list[Any]:
    return [*value] if isinstance(value, (tuple, list)) else [value]


def per_axis(name: str, value: Any, rank: int) -> list[Any]:
    """The numbers may be symbolic here, so it is the request that checks them."""
    items = as_list(value)
    if len(items) not in (1, rank):
        raise BadValueError(f"{name}={value!r} must be an integer, or {rank} of them")
    return items * (rank // len(items))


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
        others: The gradients of the other inputs, from that of the result, the saved tensors and the options.
    """

    def __init__(
        self, name: str, inputs: tuple[str, ...], options: str, request: Callable[..., Differentiable],
        shape: Callable[..., Sequence[int]], second: torch.dtype | Callable[..., Tensor] | None = None,
        *, transpose: Callable[..., Tensor] | None = None,
        formula: Callable[..., Tensor] | None = None,
        others: Callable[..., Sequence[Tensor | None]] | None = None,
    ) -> None:  # fmt: skip
        self._name, self._inputs, self._request, self._shape = name, inputs, request, shape
        self._backward_name = f"{name}_backward"
        self._second, self._has_second = second, second is not None
        self._transpose, self._formula, self._others = transpose, formula, others
        self._names = *inputs, *RESULTS[: 1 + self._has_second]
        self._options = [option.split()[1] for option in options.split(",")]
        self._types = [option.split()[0] for option in options.split(",")]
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
        if not is_eager(x) or (len(tensors) > 1 and type(tensors[1]) not in PLAIN_TYPES):
            return self._dispatch(tensors, options, indexed, check)
        trains = (x.requires_grad or (self._others and tensors[1].requires_grad)) and is_grad_enabled()
        layer = self._layer(tensors, options, self._has_second if trains else indexed, check)
        if trains:
            return profiled(self._name, _record, (self, layer, indexed), *tensors)
        return profiled(self._name, layer.run, tensors)

    def backward(
        self, grad: Tensor, saved: Saved, options: Options, shape: Sequence[int], channels_last: bool
    ) -> Any:
        """The gradient of a first input of this shape, itself open to tracing and to autograd."""
        if self._formula and needs_gradient(saved["x"]):
            y = self._formula(saved["x"], *options)
            return torch.autograd.grad(y, saved["x"], grad, create_graph=True)[0]
        return self._backward_op(
            grad, *map(saved.get, self._names), *self._converted(options), shape, channels_last
        )

    def _layer(
        self,
        tensors: Tensors,
        options: Options,
        indexed: bool,
        check: Check,
        channels_last: bool | None = None,
    ) -> eager.Layer:
        x = tensors[0]
        check = None if check and is_capturing(x) else check
        keys = describe(x) if len(tensors) == 1 else (*map(describe, tensors),)
        context = self._request, indexed, check, channels_last, keys
        try:
            return eager.layer(context, *options)
        except TypeError:
            return eager.layer(context, *map(_hashable, options))

    def _rest(self, grad: Tensor, saved: Saved, options: Options) -> Sequence[Tensor | None]:
        """The gradients of the inputs after the first."""
        return self._others(grad, saved, *options) if self._others else [None] * (len(self._inputs) - 1)

    def _converted(self, options: Options) -> list[Any]:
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
        tensors, *call = self._split(arguments)
        with torch.no_grad():
            results = self._layer(tensors, *call).run(tensors)  # type: ignore[arg-type]
        return results if type(results) is tuple else (results, _nothing(results))

    def _fake_op(self, *arguments: Any) -> Any:
        tensors, options, indexed, _, channels_last = self._split(arguments)
        y = strides.empty(tensors[0], self._shape(*tensors, *options), channels_last)
        if not indexed:
            return y, _nothing(y)
        if callable(self._second):
            return y, self._second(y, *options)
        return y, y.new_empty_strided(y.shape, y.stride(), dtype=self._second)

    def _read(self, options: Options) -> tuple[str, ...]:
        """The names of what the backward pass reads."""
        return self._request(self._has_second, *options).backward[1]

    def _save(self, ctx: Any, inputs: Sequence[Any], output: tuple[Tensor, Tensor]) -> None:
        tensors, ctx.options, indexed, _, ctx.channels_last = self._split(inputs)
        every = dict(zip(self._names, (*tensors, *output), strict=False))
        # A program that was traced without gradients has no indices, and finds them from its inputs.
        ctx.recomputes = self._has_second and not indexed
        ctx.names, ctx.shape = self._inputs if ctx.recomputes else self._read(ctx.options), tensors[0].shape
        ctx.save_for_backward(*[every[name].clone() if name == "y" else every[name] for name in ctx.names])
        ctx.set_materialize_grads(False)  # Or autograd would fill a tensor of zeros for the indices.

    def _differentiate(self, ctx: Any, grad: Tensor | None, _: Any) -> Any:
        if grad is None:
            return _padded(ctx)
        saved = dict(zip(ctx.names, ctx.saved_tensors, strict=True))
        if ctx.recomputes:
            saved["indices"] = self(tuple(t.detach() for t in saved.values()), ctx.options, True)[1]
            saved = {name: saved[name] for name in self._read(ctx.options)}
        first = self.backward(grad, saved, ctx.options, ctx.shape, ctx.channels_last)
        return _padded(ctx, first, *self._rest(grad, saved, ctx.options))

    def _split_backward(self, arguments: Sequence[Any]) -> tuple[Saved, Options]:
        saved = zip(self._names, arguments, strict=False)
        return {name: t for name, t in saved if t is not None}, tuple(arguments[len(self._names) : -2])

    def _run_backward_op(self, grad: Tensor, *arguments: Any) -> Any:
        saved, options = self._split_backward(arguments)
        request: Any = self._request(self._has_second, *map(_hashable, options))
        gradient = eager.gradient(request, tuple(arguments[-2]), arguments[-1])
        with torch.no_grad():
            return gradient((grad, *[saved[name] for name in request.backward[1]]))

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
    @staticmethod
    def forward(ctx: Any, call: tuple[Operator, eager.Layer, bool], *tensors: Tensor) -> Any:
        operator, layer, indexed = ctx.call = call
        results = layer.run(tensors)
        if layer.saved:
            every = tensors + results if operator._has_second else (*tensors, results)
            ctx.save_for_backward(*layer.saved(every))
        if not indexed:
            return results[0] if operator._has_second else results
        ctx.set_materialize_grads(False)
        return results

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, *_: Any) -> Any:
        if grad is None:
            return _padded(ctx)
        operator, layer, _ = ctx.call
        tensors = (grad, *ctx.saved_tensors) if layer.saved else (grad,)
        return profiled(operator._backward_name, _gradients, operator, layer, tensors)


def _gradients(operator: Operator, layer: eager.Layer, tensors: Tensors) -> tuple[Tensor | None, ...]:
    """Of the inputs of `_Recorded`, from the gradient of its result and the tensors that it saved."""
    grad = tensors[0]
    first = None
    if not is_grad_enabled() and is_eager(grad):
        try:  # noqa: SIM105  # `suppress` would take half a microsecond.
            first = layer.gradient(tensors)
        except BadTypeError:
            pass  # A vectorised Jacobian's batch of gradients looks plain, but has no data.
    if first is not None and not operator._others:
        return None, first, *layer.no_gradients
    request = layer.gradient.request
    saved = dict(zip(request.names[1:], tensors[1:], strict=True))
    if first is None:
        first = operator.backward(grad, saved, layer.options, request.shape, request.channels_last)
    return None, first, *operator._rest(grad, saved, layer.options)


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


def _hashable(option: Any) -> Any:
    option = option.tolist() if isinstance(option, np.ndarray) else option
    return tuple(option) if isinstance(option, list) else option
