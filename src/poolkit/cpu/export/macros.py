"""The macros of a header, and those of them that say what its layer computes and which processors run it."""

import math
import textwrap
from collections.abc import Mapping
from typing import Any

from poolkit.core.convention import NAMED, as_convention
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.export.layers import options_of
from poolkit.ops.problem import Problem

_WIDTH = 110
#: What a macro means, where its name and value may not be enough.
_NOTES = {
    "TARGET": "The code may use any instruction of this processor, and these features.",
    "KIND": "The layer, in the words of poolkit's manual.",
    "PADDING": 'The cells before and after each spatial axis in turn. "same" adds enough for an output of '
    'ceil(size / stride), with an odd one after the input, and "same_lower" with it before.',
    "PADDING_CELLS": "What the padding comes to at these sizes.",
    "COUNT_INCLUDE_PAD": "Whether the padding counts in the divisor of a mean.",
    "BORDER": "What the cells outside the input hold.",
    "OUTPUT_SIZE": "0 keeps the size of an axis.",
    "CLAMP": "The real bounds of the result.",
    "CONVENTION": "Whose arithmetic this is. Its rules follow.",
    "CONVENTION_L2": "Whether a norm takes the root of the sum of the powers or of their mean.",
    "CONVENTION_INDICES": "Indices count within a plane, a batch item, the tensor as NCHW, or the window.",
    "CONVENTION_TIES": "Halves round to even or away from zero: before the zero point is added, or with "
    '"_stored" after it.',
}
#: These rules are defaults for calls, and the layer's own options say what became of them.
_DEFAULTS = ("count_include_pad", "channels_last")


def literal(value: Any) -> str:
    if isinstance(value, tuple | list):
        return f"{{{', '.join(map(literal, value))}}}"
    if isinstance(value, float) and not math.isfinite(value):
        return f"({0 if math.isnan(value) else math.copysign(1, value)} / 0.0f)"
    if isinstance(value, float):
        return f"{value!r}f"
    return str(int(value or 0)) if isinstance(value, int | None) else f'"{value}"'


def macros(prefix: str, values: Mapping[str, Any]) -> str:
    """Those without a value are left out."""
    lines = []
    for key, value in values.items():
        if value is not None:
            if key in _NOTES:
                lines.append(textwrap.fill(f"/* {_NOTES[key]} */", _WIDTH, subsequent_indent="   "))
            text = literal(value)
            lines.append(f"#define {prefix}_{key} {f'({text})' if text.startswith('-') else text}")
    return "\n".join(lines)


def described(problem: Problem, target: Target, is_fixed: bool) -> dict[str, Any]:
    features = " ".join(flag[1:] for flag in target.features.split(",") if flag.startswith("+"))
    values: dict[str, Any] = {"target": target.triple, "cpu": target.model, "cpu_features": features}
    values |= {"kind": problem.operator, **options_of(problem)}
    if is_fixed and isinstance(values.get("padding"), str):
        values["padding_cells"] = [pad for axis in vars(problem)["axes"] for pad in (axis.before, axis.after)]
    if "convention" in values:
        rules = as_convention(values.pop("convention"))
        values["convention"] = next((name for name, known in NAMED.items() if known == rules), "custom")
        values |= {f"convention_{name}": rule for name, rule in vars(rules).items() if name not in _DEFAULTS}
    return {name.upper(): value for name, value in values.items()}
