"""Whether PyTorch runs a call at once, or something traces, transforms or intercepts it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from poolkit.core.arrays import torch_private as private

PLAIN_TYPES = (Tensor, torch.nn.Parameter)


def is_eager(x: Any, allows_modes: bool = False) -> bool:
    """Whether a kernel may run on the tensor around PyTorch's dispatcher."""
    return not (
        is_dynamo_compiling()
        or type(x) not in PLAIN_TYPES
        or x.is_meta
        or private.is_tracing()
        or private.is_transforming()
        or private.is_key_included(private.PRE_DISPATCH)
        or private.is_in_forward_mode()
        or (private.dispatch_modes() and not allows_modes)
    )


def is_untraced(x: Any) -> bool:
    """Whether a call computes the tensor's own values now, though a dispatch mode may be watching."""
    return is_eager(x, allows_modes=True)


def is_exporting() -> bool:
    return private.is_compiler_exporting() if is_dynamo_compiling() else torch.compiler.is_compiling()


def profiled(name: str, function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function that goes around the dispatcher, under the name that a profiler would see there."""
    if not private.is_profiling():
        return function(*arguments)
    with torch.profiler.record_function(f"poolkit::{name}"):
        return function(*arguments)


def is_capturing(x: Tensor) -> bool:
    """Whether a CUDA graph takes the call, which then cannot wait for the GPU."""
    return x.is_cuda and torch.cuda.is_current_stream_capturing()


def needs_gradient(x: Tensor) -> bool:
    return x.requires_grad and torch.is_grad_enabled()
