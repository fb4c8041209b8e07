"""A quick check of a result, on its device, before its time counts. Exactness is the tests' job."""

from collections.abc import Sequence

import torch
from torch import Tensor


class Disagrees(Exception):
    pass


def check(results: Sequence[Tensor], wanted: Sequence[Tensor], tolerance: float = 1e-3) -> None:
    """Indices must be equal. Values may differ by a share of the largest, since sums change their order."""
    for result, truth in zip(results, wanted, strict=True):
        if result.numel() != truth.numel():
            raise Disagrees(f"shape {tuple(result.shape)} for {tuple(truth.shape)}")
        error, allowed = float((result.reshape(truth.shape) - truth).abs().max()), 0.0
        if result.is_floating_point():
            limits = torch.finfo(result.dtype)
            allowed = max(4 * limits.eps, tolerance) * float(truth.abs().max()) + limits.eps * limits.tiny
        if not error <= allowed:
            raise Disagrees(f"off by {error:.3g}, where {allowed:.3g} is allowed")
