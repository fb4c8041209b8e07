"""Whether PyTorch runs a call at once, or something traces, transforms or intercepts it.

PyTorch has no public way to ask some of this. Where a private name is missing, every call counts as
intercepted, which is slower and always right.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

PLAIN_TYPES = (Tensor, torch.nn.Parameter)


def _private(name: str) -> Callable[..., Any]:
    return getattr(torch._C, name, lambda *_: True)


dispatch_modes = _private("_len_torch_dispatch_stack")
_is_transforming = _private("_are_functorch_transforms_active")
_is_included = _private("_dispatch_tls_is_dispatch_key_included")
_is_tracing = getattr(torch._C, "_get_tracing_state", torch.jit.is_tracing)  # type: ignore[attr-defined]
_PRE_DISPATCH = getattr(getattr(torch._C, "DispatchKey", None), "PreDispatch", None)


def is_eager(x: Any) -> bool:
    return not (
        is_dynamo_compiling()
        or type(x) not in PLAIN_TYPES
        or x.is_meta
        or _is_tracing()
        or dispatch_modes()
        or _is_transforming()
        or (_PRE_DISPATCH is not None and _is_included(_PRE_DISPATCH))
        or may_have_tangent(x)
    )


def is_only_compiling(x: Any) -> bool:
    """For code that Dynamo traces: whether it does so for `torch.compile`, with no transform around."""
    # In some releases the public function is true whenever Dynamo traces it.
    exports = getattr(torch.compiler, "_is_exporting_flag", None)
    if exports is None:
        exports = not hasattr(torch.compiler, "is_exporting") or torch.compiler.is_exporting()
    return not (exports or type(x) not in PLAIN_TYPES or _is_transforming() or may_have_tangent(x))


def may_have_tangent(x: Tensor) -> bool:
    """Whether forward-mode differentiation is under way."""
    level = getattr(forward_ad, "_current_level", None)
    if level is None:
        return forward_ad.unpack_dual(x).tangent is not None  # type: ignore[no-untyped-call]
    return bool(level >= 0)


def is_capturing(x: Tensor) -> bool:
    """Whether a CUDA graph takes the call, which then cannot wait for the GPU."""
    return x.is_cuda and torch.cuda.is_current_stream_capturing()


def needs_gradient(x: Tensor) -> bool:
    return x.requires_grad and torch.is_grad_enabled()
