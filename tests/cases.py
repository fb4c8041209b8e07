"""Seeded random calls for every operator, and the comparison of a back end with the reference.

The property tests and the fuzzer both draw from here. A case is a pure function of its seed.
"""

from dataclasses import dataclass, field

import ml_dtypes
import numpy as np

import poolkit as pk

FLOATS = ["float32", "float16", "bfloat16", "float64"]
FEATURES = [*FLOATS, "float32", "float16", "uint8", "uint8", "int8"]
POOLED = [*FEATURES, "uint8", "uint16", "int16", "int32", "bool"]
TIES = ["even", "even_stored", "away", "away_stored"]
SPACES = ["plane", "item", "tensor", "window"]


@dataclass
class Case:
    function: str
    arrays: list
    args: tuple = ()
    options: dict = field(default_factory=dict)
    scale: float | None = None
    """The size of a float result's terms, or None if the result must have the same bytes."""

    def __call__(self, device, arrays=None, **extra):
        result = getattr(pk, self.function)(
            *(arrays or self.arrays), *self.args, **self.options, device=device, **extra
        )
        return result if isinstance(result, tuple) else (result,)

    def __str__(self):
        arrays = ", ".join(f"{a.dtype}{a.shape}/{a.strides}" for a in self.arrays)
        return f"{self.function}({arrays}, {self.args}, {self.options})"


def pick(rng, options):
    return options[rng.integers(len(options))]


def values(rng, shape, dtype, special=True):
    """Random data: often with many ties, sometimes all negative, and for floats with NaN, inf and zeros."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return rng.random(shape) < 0.5
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        low, high = pick(rng, [(low, high), (low, high), (low, low + 3), (high - 3, high)])
        return rng.integers(low, high, shape, dtype, endpoint=True)
    data = rng.standard_normal(shape)
    data = pick(rng, [data, data, -abs(data), np.round(data)])
    if special and rng.random() < 0.4:
        rare = rng.random(shape) < pick(rng, [0.02, 0.5])
        pool = pick(rng, [[0.0, -0.0], [-np.inf], [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0]])
        data = np.where(rare, rng.choice(pool, shape), data)
    return np.asarray(data).astype(dtype)


def scatter(rng, array):
    """The same values in another arrangement: transposed, padded, stepped or reversed in memory."""
    style = pick(rng, ["dense"] * 5 + ["transposed", "padded", "any"])
    if style == "dense" or not array.ndim:
        return array
    order = rng.permutation(array.ndim) if style != "padded" else np.arange(array.ndim)
    steps = [pick(rng, [1, 1, -1, 2]) if style == "any" else 1 for _ in order]
    margins = [int(rng.integers(3)) * (style != "transposed") for _ in order]
    sizes = [array.shape[axis] for axis in order]
    base = np.ones([n * abs(s) + m for n, s, m in zip(sizes, steps, margins, strict=True)], array.dtype)
    view = base[tuple(slice(m, None) for m in margins)][tuple(slice(None, None, s) for s in steps)]
    view = view.transpose(np.argsort(order))
    view[...] = array
    return view


def image(rng, dtype, height, width, special=True):
    """An array, its layout, and its NCHW sizes."""
    layout = pick(rng, ["NCHW"] * 4 + ["NHWC"] * 4 + ["CHW", "HWC", "HW"])
    channels = int(pick(rng, [1, 2, 3, 3, 4, 5, 8, 16, 17, 32, rng.integers(1, 80), 160]))
    if height * width > 2000:
        channels = min(channels, 17)
    sizes = {"N": int(rng.integers(1, 4)), "C": channels, "H": height, "W": width}
    sizes = {axis: size if axis in layout else 1 for axis, size in sizes.items()}
    data = values(rng, [sizes[axis] for axis in layout], dtype, special)
    return scatter(rng, data), layout, tuple(sizes.values())


def quantisation(rng, dtype, requantise=True):
    if dtype not in ("uint8", "int8") or rng.random() < 0.2:
        return {}
    low = np.iinfo(dtype).min
    quant = pk.Quantization(rng.uniform(0.01, 0.2), int(low + rng.integers(256)))
    if not requantise or rng.random() < 0.6:
        return {"quant": quant}
    scale = quant.scale * pick(rng, [1, 2, 0.5, rng.uniform(0.3, 3)])
    return {"quant": quant, "out_quant": pk.Quantization(scale, int(low + rng.integers(256)))}


def convention(rng):
    bins = pick(rng, ["overlapping", "disjoint"])
    return pk.Convention(pick(rng, ["sum", "mean"]), pick(rng, SPACES), bins, pick(rng, TIES))


def side(rng):
    return int(
        pick(rng, [rng.integers(1, 10), rng.integers(5, 40), rng.integers(5, 40), rng.integers(30, 150)])
    )


def window(rng, size):
    """A kernel, stride, dilation and two pads that mostly fit ``size``."""
    kernel = int(pick(rng, [1, 2, 2, 3, 3, 3, 4, 5, rng.integers(1, 17), rng.integers(1, 40)]))
    kernel = min(kernel, size + 2)
    stride = int(pick(rng, [1, 1, 2, 2, 3, kernel, kernel, rng.integers(1, 9)]))
    dilation = int(rng.integers(2, 4)) if rng.random() < 0.12 and 3 * kernel <= size + 4 else 1
    return kernel, stride, dilation, *(int(pad) for pad in rng.integers(0, kernel, 2))


def pool2d(rng):
    op = pick(rng, ["max", "max", "min", "avg", "avg", "l2"])
    dtype = pick(rng, FLOATS if op == "l2" else POOLED)
    height, width = side(rng), side(rng)
    if rng.random() < 0.04:
        height, width = int(rng.integers(1, 8)), int(rng.integers(1000, 5000))
    x, layout, _ = image(rng, dtype, height, width)
    options = {"layout": layout, "convention": convention(rng), **quantisation(rng, dtype)}
    if op in ("max", "min"):
        options["return_indices"] = bool(rng.random() < 0.35)
    scale = None if op in ("max", "min") or dtype not in FLOATS else 1.0
    if op in ("max", "avg") and rng.random() < 0.25:
        size = pick(rng, [1, 1, (None, 1), tuple(int(n) for n in rng.integers(1, 12, 2))])
        return Case(f"adaptive_{op}_pool2d", [x], (size,), options, scale)
    rows = window(rng, height)
    columns = rows if rng.random() < 0.6 else window(rng, width)
    kernel, stride, dilation = zip(rows[:3], columns[:3], strict=True)
    padding = pick(rng, [0, 0, "same", "same_lower", rows[3:] + columns[3:], (rows[0] // 2, columns[0] // 2)])
    options |= {"dilation": dilation, "ceil_mode": bool(rng.random() < 0.25)}
    if op in ("avg", "l2"):
        options["count_include_pad"] = bool(rng.random() < 0.6)
    return Case(f"{op}_pool2d", [x], (kernel, stride, padding), options, scale)


def unpool2d(rng):
    dtype = pick(rng, FEATURES)
    kernel, stride = (tuple(int(n) for n in rng.integers(1, 5, 2)) for _ in range(2))
    kernel, stride = pick(rng, [(kernel, stride), ((2, 2), (2, 2)), (kernel, kernel)])
    padding = pick(rng, [0, 0, (kernel[0] // 2, kernel[1] // 2)])
    original, layout, (n, c, h, w) = image(rng, dtype, side(rng) + 3, side(rng) + 3)
    rules = convention(rng)
    options = {"layout": layout, "convention": rules}
    x, indices = pk.max_pool2d(
        original, kernel, stride, padding, return_indices=True, device="reference", **options
    )
    if rules.indices != "window" and rng.random() < 0.4:
        count = {"plane": h * w, "item": c * h * w, "tensor": n * c * h * w}[rules.indices]
        wild = rng.random(indices.shape) < pick(rng, [0.02, 1])
        indices = np.where(wild, rng.integers(0, count, indices.shape), indices)
        x = values(rng, x.shape, dtype)
    indices = scatter(rng, indices.astype(pick(rng, ["int64", "uint32"])))
    options |= {"output_size": (h, w), **quantisation(rng, dtype, requantise=False)}
    return Case("max_unpool2d", [scatter(rng, x), indices], (kernel, stride, padding), options)


def _roi_case(rng, function, special):
    dtype = pick(rng, FEATURES)
    x, layout, (n, _, h, w) = image(rng, dtype, min(side(rng), 50), min(side(rng), 50), special)
    scale, count = pick(rng, [1.0, 0.5, 0.25, 0.3, 1 / 16]), int(pick(rng, [1, 3, 12]))
    corners = rng.uniform(-0.2, 1.2, (count, 2, 2)) * (w, h) / scale
    corners = np.where(rng.random((count, 1, 1)) < 0.85, np.sort(corners, axis=1), corners).reshape(count, 4)
    box_type = pick(rng, ["float32", "float32", "float64", "float16", "uint16", "int32", "int64"])
    if box_type == "float32" and rng.random() < 0.2:
        corners[0, rng.integers(4)] = pick(rng, [1e9, -1e9, 3e38, -3e38])
    boxes = np.column_stack([rng.integers(0, n, count), abs(corners) if box_type == "uint16" else corners])
    bins = pick(rng, [(7, 7), (2, 2), tuple(int(n) for n in rng.integers(1, 9, 2))])
    options = {"layout": layout, "convention": convention(rng), **quantisation(rng, dtype)}
    return Case(function, [x, scatter(rng, boxes.astype(box_type))], (bins, scale), options)


def roi_pool(rng):
    return _roi_case(rng, "roi_pool", special=True)


def roi_align(rng):
    case = _roi_case(rng, "roi_align", special=False)
    case.options |= {"sampling_ratio": pick(rng, [-1, 1, 2, 2, 3]), "aligned": bool(rng.random() < 0.5)}
    case.scale = 1.0 if case.arrays[0].dtype.name in FLOATS else None
    return case


def polar(rng):
    dtype = pick(rng, ["int16", "int16", "int32", "float32", pick(rng, FLOATS)])
    shape = tuple(side(rng) if axis < 2 else int(rng.integers(1, 4)) for axis in range(rng.integers(0, 6)))[
        ::-1
    ]
    gx, gy = values(rng, shape, dtype), values(rng, shape, dtype)
    if dtype in ("int16", "int32"):
        shift = rng.integers(0, 8 * gx.itemsize)
        gx, gy = np.asarray(gx >> shift, dtype), np.asarray(gy >> shift, dtype)
    function = pick(rng, ["magnitude", "phase", "magnitude_phase"])
    options = {}
    if function != "phase":
        options["norm"] = pick(rng, ["l1", "l2"])
    if function != "magnitude":
        options["signed"] = bool(rng.random() < 0.5)
    return Case(function, [scatter(rng, gx), scatter(rng, gy)], (), options, 0.0 if dtype in FLOATS else None)


def gradient(rng):
    dtype = pick(rng, ["uint8", "uint8", "uint16", "float32"])
    width = side(rng) if rng.random() < 0.95 else int(rng.integers(3000, 7000))
    x, layout, _ = image(rng, dtype, min(side(rng), 8000 // width), width, special=False)
    operator, size = pick(rng, [("sobel", 3), ("sobel", 3), ("sobel", 5), ("sobel", 7), ("scharr", 3)])
    options = {
        "layout": layout,
        "operator": operator,
        "size": size,
        "border": pick(rng, ["reflect", "replicate", "constant"]),
    }
    scale = 0.0 if dtype == "float32" else None
    if rng.random() < 0.3:
        return Case("sobel", [x], (), options, scale)
    return Case(
        "gradient",
        [x],
        (),
        options | {"norm": pick(rng, ["l1", "l2"]), "signed": bool(rng.random() < 0.5)},
        scale,
    )


def blocks(rng):
    dtype, op = pick(rng, POOLED), pick(rng, ["mean", "max", "min", "sum"])
    block = tuple(int(pick(rng, [2, 2, 3, 4, 4, 8, rng.integers(1, 30)])) for _ in range(2))
    sides = [side(rng) // n * n + n if rng.random() < 0.6 else side(rng) for n in block]
    x, layout, _ = image(rng, dtype, *sides)
    nodata = pick(rng, [None, np.nan, 0, float(x.flat[0]), float(x.flat[0])])
    if nodata is not None and (nodata == nodata or dtype in FLOATS):
        x[rng.random(x.shape) < pick(rng, [0.1, 0.9])] = nodata
    options = {
        "layout": layout,
        "nodata": nodata,
        "edge": pick(rng, ["keep", "keep", "trim"]),
        "convention": convention(rng),
    }
    scale = {"mean": 1.0, "sum": block[0] * block[1]}.get(op) if dtype in FLOATS else None
    return Case("block_reduce", [x], (block, op), options, scale)


DRAWS = {draw.__name__: draw for draw in (pool2d, unpool2d, roi_pool, roi_align, polar, gradient, blocks)}


def draw(operator, seed):
    return DRAWS[operator](np.random.default_rng([seed, *operator.encode()]))


def assert_same(actual, expected, scale=None, context=""):
    """The same bytes, or for float arithmetic a few roundings of the result or of its terms."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), context
    if scale is None or actual.dtype.name not in FLOATS:
        bits = f"u{actual.itemsize}"
        wrong = actual.view(bits) != expected.view(bits)
    else:
        stored = float(ml_dtypes.finfo(actual.dtype).eps)
        summed = 8 * min(stored, 2.0**-23)
        a, e = actual.astype(np.float64), expected.astype(np.float64)
        tiny = float(ml_dtypes.finfo(actual.dtype).smallest_subnormal)
        wrong = ~np.isclose(a, e, rtol=stored + summed, atol=2 * summed * scale + tiny, equal_nan=True)
    if wrong.any():
        at = tuple(np.argwhere(wrong)[0].tolist())
        raise AssertionError(f"{context}: {wrong.sum()} wrong, first at {at}: {actual[at]} != {expected[at]}")


def check(case, device):
    """The device must agree with the reference, or refuse as it does. Returns whether there was a result."""
    if device != "cpu" and case.arrays[0].dtype == np.float64:
        with np.errstate(all="ignore"):
            case.arrays = [a.astype(np.float32) if a.dtype == np.float64 else a for a in case.arrays]
    try:
        expected = case("reference")
    except pk.PoolkitError as refusal:
        try:
            case(device)
        except type(refusal):
            return False
        raise AssertionError(f"{device} accepted {case}, but the reference said: {refusal}") from None
    for actual, wanted in zip(case(device), expected, strict=True):
        assert_same(actual, wanted, case.scale, f"{device}: {case}")
    return True
