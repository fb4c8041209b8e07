"""The macros of a header that say what its layer computes, and which processors run it."""

import math
import textwrap
from collections.abc import Mapping
from typing import Any

from poolkit.core.convention import NAMED, Convention, as_convention
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.export.layers import options_of
from poolkit.cpu.export.program import Program
from poolkit.ops.pooling.problem import Pooling

_WIDTH = 110
#: What a macro means, where its name and value may not be enough.
_NOTES = {
    "PADDING": 'The cells before and after each spatial axis in turn. "same" adds enough for an output of '
    'ceil(size / stride), with an odd one after the input, and "same_lower" with it before.',
    "PADDING_CELLS": "What that comes to at these sizes.",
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
#: They are defaults for calls, and the layer's own options say what became of them.
_DEFAULTS = ("count_include_pad", "channels_last")


def literal(value: Any) -> str:
    if isinstance(value, tuple):
        return f"{{{', '.join(map(literal, value))}}}"
    if isinstance(value, float):
        return (
            f"{value!r}f"
            if math.isfinite(value)
            else f"({'0' if value != value else math.copysign(1, value)} / 0.0f)"
        )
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


def processor(prefix: str, target: Target) -> str:
    features = " ".join(flag[1:] for flag in target.features.split(",") if flag.startswith("+"))
    values = {"TARGET": target.triple, "CPU": target.model, "CPU_FEATURES": features}
    note = "/* The code may use any instruction of this processor, and these features. */"
    return f"{note}\n{macros(prefix, values)}"


def layer(prefix: str, program: Program) -> str:
    problem = program.problem
    values: dict[str, Any] = {"KIND": problem.operator}
    for name, value in options_of(problem).items():
        values[name.upper()] = value
        if (
            name == "padding"
            and isinstance(value, str)
            and isinstance(problem, Pooling)
            and not program.shapes
        ):
            values["PADDING_CELLS"] = tuple(pad for axis in problem.axes for pad in (axis.before, axis.after))
    if "CONVENTION" in values:
        values |= _rules(as_convention(values.pop("CONVENTION")))
    return f"/* The layer, in the words of poolkit's manual. */\n{macros(prefix, values)}"


def _rules(convention: Convention) -> dict[str, Any]:
    name = next((name for name, known in NAMED.items() if known == convention), "custom")
    rules = {
        f"CONVENTION_{rule.upper()}": value
        for rule, value in vars(convention).items()
        if rule not in _DEFAULTS
    }
    return {"CONVENTION": name, **rules}
