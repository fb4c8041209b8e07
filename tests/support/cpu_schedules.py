"""Every window schedule of the CPU under every reducer, forced, against the reference and guard pages."""

import numpy as np

import poolkit as pk
from poolkit.api.size_classes import forget
from poolkit.core import selection
from poolkit.cpu.codegen.target import host_target
from support import cases, draws, guards

#: For each schedule, layers that take its different paths: shape, channels last, and the window if any.
LAYERS = {
    "whole_plane": [((2, 9, 7, 7), False, None), ((1, 2, 40, 70), False, None)],
    "side_by_side": [((2, 3, 6, 301), False, (2, 2, 0)), ((1, 3, 9, 420), True, (3, 3, 0))],
    "sliding_lines": [((2, 3, 900), False, (21, 1, 10))],
    "small_avx512": [((2, 3, 11, 121), False, (3, 2, 1)), ((2, 3, 9, 5), True, (2, 1, 0))],
    "channels_last": [((1, 37, 8, 11), True, (3, 2, 1)), ((1, 601, 9, 20), True, None)],
    "separable": [((1, 2, 30, 300), False, (11, 2, 5)), ((2, 3, 6, 7, 5), False, (3, 1, 1))],
}
_STEPS = {"quant": pk.Quantization(0.5, 7), "out_quant": pk.Quantization(0.7, -3)}
REDUCERS = {
    "max": ("max", "float32", {}),
    "min of keys": ("min", "float16", {}),
    "max of bytes": ("max", "uint8", {"clamp": (3, 250)}),
    "mean": ("avg", "float32", {}),
    "mean of integers": ("avg", "int16", {}),
    "requantised mean": ("avg", "int8", _STEPS),
    "argmax": ("max", "float32", {"return_indices": True}),
    "argmax of bytes": ("max", "uint8", {"return_indices": True}),
    "l2": ("l2", "float32", {}),
}
_INDEXED = {"argmax", "argmax of bytes"}
_REFUSED = {"side_by_side": _INDEXED, "sliding_lines": _INDEXED | {"requantised mean", "l2"}}


def applies(schedule, reducer):
    has_instructions = schedule != "small_avx512" or host_target().name == "avx512"
    return has_instructions and reducer not in _REFUSED.get(schedule, ())


def check(schedule, reducer):
    op, dtype, options = REDUCERS[reducer]
    for seed, (shape, channels_last, window) in enumerate(LAYERS[schedule]):
        rng = np.random.default_rng([seed, *reducer.encode()])
        x = draws.dense(draws.values(rng, shape, dtype), channels_last)
        keywords = {**options, "layout": ("NCL", "NCHW", "NCDHW")[len(shape) - 3]}
        function = f"{op}_pool{len(shape) - 2}d"
        if op == "l2":
            function, keywords["norm_type"] = f"lp_pool{len(shape) - 2}d", 2
        scale = 1.0 if op in ("avg", "l2") and x.dtype.kind == "f" else None
        case = cases.Case(function, [x], (), keywords | _window(window or (shape[2:], 1, 0)), scale)
        expected = case("reference")
        with selection.observed(schedule) as choices:
            results = guards.run(case, expected, at_end=seed == 0)
        forget()
        assert [choice.schedule for choice in choices] == [schedule], f"{case} ran on {choices}"
        for actual, wanted in zip(results, expected, strict=True):
            cases.assert_same(actual, wanted, scale, f"{schedule} on {host_target().name}: {case}")


def _window(window):
    return dict(zip(("kernel_size", "stride", "padding"), window, strict=True))
