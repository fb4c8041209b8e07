"""Random pooling layers."""

import numpy as np

from poolkit.api.ranks import Ranked
from poolkit.api.requests.pooling import Adaptive, Sliding
from support.draws import (
    FLOATS,
    POOLED,
    Case,
    backward,
    convention,
    features,
    image,
    pick,
    quantisation,
    ranked,
    sides,
    window,
)


def _output_size(rng, rank):
    return pick(rng, [1, 1, (None, None, 1)[-rank:], tuple(rng.integers(1, 12, rank).tolist())])


def sliding(rng, shape):
    """The window, stride and padding, and the keywords that go with them."""
    along = [window(rng, min(size, 4) if len(shape) == 3 and rng.random() < 0.8 else size) for size in shape]
    along = along[:1] * len(along) if rng.random() < 0.6 else along
    kernel, stride, dilation, before, after = zip(*along, strict=True)
    each_end = tuple(pad for pads in zip(before, after, strict=True) for pad in pads)
    padding = pick(rng, [0, 0, "same", "same_lower", each_end, tuple(k // 2 for k in kernel)])
    return (kernel, stride, padding), {"dilation": dilation, "ceil_mode": bool(rng.random() < 0.25)}


def pool(rng, rank):
    op = pick(rng, ["max", "max", "min", "avg", "avg", "l2" if rank == 2 else "avg"])
    dtype, shape = pick(rng, FLOATS if op == "l2" else POOLED), sides(rng, rank)
    x, layout, _ = image(rng, dtype, *shape)
    options = {"layout": layout, "convention": convention(rng), **quantisation(rng, dtype)}
    if op in ("max", "min"):
        options["return_indices"] = bool(rng.random() < 0.35)
    scale = None if op in ("max", "min") or dtype not in FLOATS else 1.0
    if op in ("max", "avg") and rng.random() < 0.25:
        return Case(f"adaptive_{op}_pool{rank}d", [x], (_output_size(rng, rank),), options, scale)
    geometry, keywords = sliding(rng, shape)
    if op in ("avg", "l2"):
        options["count_include_pad"] = bool(rng.random() < 0.6)
    return Case(f"{op}_pool{rank}d", [x], geometry, options | keywords, scale)


def bordered(rng):
    op, dtype, rank = pick(rng, ["max", "min", "avg", "avg"]), pick(rng, POOLED), pick(rng, [1, 2, 2, 3])
    shape = sides(rng, rank)
    (x, layout, _), ((kernel, stride, padding), options) = image(rng, dtype, *shape), sliding(rng, shape)
    options |= {"layout": layout, "convention": convention(rng), **quantisation(rng, dtype)}
    options["border"] = pick(rng, ["reflect", "symmetric", "replicate", "wrap", "constant"])
    scale = 1.0 if op == "avg" and dtype in FLOATS else None
    return Case(f"{op}_pool{rank}d", [x], (kernel, stride, padding or "same"), options, scale)


def pool_backward(rng, rank):
    x = features(rng, *sides(rng, rank))
    op = pick(rng, ["max", "max", "avg", "avg"])
    if rng.random() < 0.3:
        return backward(rng, Adaptive(op, _output_size(rng, rank), op == "max", Ranked(rank)), x, scale=40.0)
    kernel = tuple(min(window(rng, size)[0], size, 4 if rank == 3 else 13) for size in x.shape[2:])
    stride = pick(rng, [1, 2, kernel, (2, 3, 1)[-rank:]])
    padding, dilation = pick(rng, [0, tuple(k // 2 for k in kernel)]), 1
    if op == "max" and all(2 * k <= size for k, size in zip(kernel, x.shape[2:], strict=True)):
        dilation = pick(rng, [1, 1, 2])
    flags = (bool(flag) for flag in rng.random(2) < (0.3, 0.6))
    request = Sliding(op, kernel, stride, padding, dilation, *flags, op == "max", Ranked(rank))
    return backward(rng, request, x, scale=np.prod(kernel))


DRAWS = *(ranked(draw, rank) for draw in (pool, pool_backward) for rank in (1, 2, 3)), bordered
