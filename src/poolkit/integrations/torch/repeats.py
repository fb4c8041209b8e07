"""A backward pass that is like the earlier ones of its forward plan runs without being described again.

Autograd calls us among its own kernels, where Python finds the processor's caches cold. There the questions
of `is_eager` and the search for a plan take about ten times as long as in a loop.
"""

from typing import Any

from torch import Tensor, is_grad_enabled
from torch.compiler import is_dynamo_compiling

from poolkit.api.prepare import Run
from poolkit.core.arrays.torch_private import dispatch_modes, guard_for, is_in_forward_mode, is_profiling


def note(earlier: list[Any], run: Run, tensors: tuple[Tensor, ...]) -> None:
    """``earlier`` belongs to the forward plan. A size that comes only once does not pay for a guard."""
    if len(earlier) < 2:
        earlier.append((guard_for(tensors), run) if earlier else None)


def find(earlier: list[Any], tensors: tuple[Tensor, ...]) -> Run | None:
    if is_dynamo_compiling() or len(earlier) < 2 or earlier[1] is None:
        return None
    # The guard sees none of these, nor memory that has been freed.
    if is_grad_enabled() or dispatch_modes() or is_in_forward_mode() or is_profiling():
        return None
    fits, run = earlier[1]
    return run if fits(*tensors) and all(map(Tensor.data_ptr, tensors)) else None
