"""The C header of an export."""

import re
import textwrap
from collections.abc import Mapping
from typing import Any

from poolkit.core.convention import NAMED, as_convention
from poolkit.core.errors import BadTypeError, BadValueError
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.export import arguments, layers
from poolkit.cpu.export.module import STATUSES
from poolkit.cpu.export.routes import Route, most_bytes
from poolkit.ops.pooling.canonical import stored_order
from poolkit.ops.problem import Problem

# The keywords of C and C++, and the functions that an export or its caller cannot do without.
_TAKEN = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char class co_await co_return
    co_yield compl concept const const_cast consteval constexpr constinit continue decltype default delete
    do double dynamic_cast else enum explicit export extern false float for friend goto if inline int long
    mutable namespace new noexcept not not_eq nullptr operator or or_eq private protected public register
    reinterpret_cast requires restrict return short signed sizeof static static_assert static_cast struct
    switch template this thread_local throw true try typedef typeid typename typeof typeof_unqual union
    unsigned using virtual void volatile while xor xor_eq main std bzero memcpy memmove memset ceil ceilf
    floor floorf lrint lrintf sqrt sqrtf
"""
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
    "CLAMP": "The real bounds of the result. An open end is the INFINITY of <math.h>.",
    "CONVENTION": "Whose arithmetic this is. Its rules follow.",
    "CONVENTION_L2": "Whether a norm takes the root of the sum of the powers or of their mean.",
    "CONVENTION_INDICES": "Indices count within a plane, a batch item, the tensor as NCHW, or the window.",
    "CONVENTION_TIES": "Halves round to even or away from zero: before the zero point is added, or with "
    '"_stored" after it.',
}
#: These rules are defaults for calls, and the layer's own options say what became of them.
_DEFAULTS = ("count_include_pad", "channels_last")


def checked_name(name: Any) -> str:
    if not isinstance(name, str):
        raise BadTypeError(f"name={name!r} must be a string")
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,99}", name):
        raise BadValueError(
            f"name={name!r} must be a C identifier: a letter, then up to 99 letters, digits or underscores"
        )
    if name in _TAKEN.split() or name.endswith("_t"):
        raise BadValueError(f"name={name!r} must be a C identifier that C and C++ do not reserve")
    return name


def text(name: str, problem: Problem, target: Target, fixed: Route | None) -> str:
    """Without a ``fixed`` route, the export is dynamic."""
    macro = name.upper()
    arrays = (_array(macro, problem, array, bool(fixed)) for array in layers.tensors(problem))
    sections = [
        f"/* {problem.config_id}\n   Exported by poolkit. Link {name}.o with the C and maths libraries. */",
        f"#ifndef POOLKIT_{name}_H\n#define POOLKIT_{name}_H",
        "#include <stddef.h>\n#include <stdint.h>",
        _macros(macro, _described(problem, target, bool(fixed))),
        "/* Each pointer is to an array's first element. Strides are in bytes. "
        "No output may overlap another array. */",
        *arrays,
        _macros(macro, STATUSES),
        '#ifdef __cplusplus\nextern "C" {\n#endif',
        _fixed_function(name, problem, fixed) if fixed else _dynamic_functions(name, problem, target),
        "#ifdef __cplusplus\n}\n#endif",
        "#endif\n",
    ]
    return "\n\n".join(sections)


def _literal(value: Any) -> str:
    if isinstance(value, tuple | list):
        return f"{{{', '.join(map(_literal, value))}}}"
    if isinstance(value, float):
        return {"inf": "INFINITY", "-inf": "-INFINITY", "nan": "NAN"}.get(repr(value), f"{value!r}f")
    return str(int(value or 0)) if isinstance(value, int | None) else f'"{value}"'


def _macros(prefix: str, values: Mapping[str, Any]) -> str:
    """Those without a value are left out."""
    lines = []
    for key, value in values.items():
        if value is not None:
            if key in _NOTES:
                lines.append(textwrap.fill(f"/* {_NOTES[key]} */", _WIDTH, subsequent_indent="   "))
            text = _literal(value)
            lines.append(f"#define {prefix}_{key} {f'({text})' if text.startswith('-') else text}")
    return "\n".join(lines)


def _described(problem: Problem, target: Target, is_fixed: bool) -> dict[str, Any]:
    features = " ".join(flag[1:] for flag in target.features.split(",") if flag.startswith("+"))
    values: dict[str, Any] = {"target": target.triple, "cpu": target.model, "cpu_features": features}
    values |= {"kind": problem.operator, **layers.options_of(problem)}
    if is_fixed and isinstance(values.get("padding"), str):
        values["padding_cells"] = [pad for axis in vars(problem)["axes"] for pad in (axis.before, axis.after)]
    if "convention" in values:
        rules = as_convention(values.pop("convention"))
        values["convention"] = next((name for name, known in NAMED.items() if known == rules), "custom")
        values |= {f"convention_{name}": rule for name, rule in vars(rules).items() if name not in _DEFAULTS}
    return {name.upper(): value for name, value in values.items()}


def _array(macro: str, problem: Problem, array: str, is_fixed: bool) -> str:
    tensor = layers.tensors(problem)[array]
    layout = f" as {tensor.layout}" if problem.images and array != "rois" else ""
    summary = f"{tensor.dtype.name}{layout}, with axes {stored_order(tensor)} from outermost to innermost"
    values: dict[str, Any] = {"RANK": len(tensor.shape)}
    if is_fixed:
        summary = f"{tensor.dtype.name} {list(tensor.shape)}{layout}"
        values |= {"ELEMENTS": tensor.size, "SHAPE": tensor.shape or None, "STRIDES": tensor.strides or None}
        if tensor.quant:
            values |= {"SCALE": tensor.quant.scale, "ZERO_POINT": tensor.quant.zero_point}
    return f"/* {array}: {summary} */\n{_macros(f'{macro}_{array.upper()}', values)}"


def _pointers(problem: Problem) -> str:
    """A type that C lacks is given as its bits."""
    pointers = []
    for array, tensor in layers.tensors(problem).items():
        integer = f"{'u' * (tensor.dtype.kind != 'i')}int{8 * tensor.dtype.itemsize}_t"
        c_type = {"float32": "float", "float64": "double"}.get(tensor.dtype.name, integer)
        pointers.append(f"{'const ' * (not array.startswith('out'))}{c_type} *{array}")
    return ", ".join(pointers)


def _contract(macro: str, problem: Problem) -> str:
    bad_input = "at least one part says so if the output cannot hold a result" if problem.failure else "never"
    if problem.checked_input is not None:
        bad_input = f"at least one part says so if an entry of {problem.input_names[-1]} is bad"
    return f"""\
Does part number `part` of `parts`, counted from 0. Pass 0 and 1 for all the work, or give each thread
   a part and a workspace. It allocates nothing and keeps no state.

   {macro}_BAD_INPUT: {bad_input}.
   {macro}_BAD_CALL: a pointer is null or `part` is out of range, and nothing was written."""


def _fixed_function(name: str, problem: Problem, route: Route) -> str:
    return f"""\
/* For each part that runs at the same time, with any alignment. If this is 0, pass a null pointer. */
#define {name.upper()}_WORKSPACE_BYTES {route.workspace_bytes}

/* {_contract(name.upper(), problem)} */
int {name}({_pointers(problem)}, void *workspace, int part, int parts);"""


def _dynamic_functions(name: str, problem: Problem, target: Target) -> str:
    macro = name.upper()
    members = ""
    for array, tensor in layers.tensors(problem).items():
        rank = len(tensor.shape)
        quantisation = " float scale; int32_t zero_point;" if tensor.quant else ""
        members += f"    struct {{ ptrdiff_t shape[{rank}], strides[{rank}];{quantisation} }} {array};\n"
    exported = [(array.shape, array.strides, *array.quant) for array in arguments.exported(problem)]
    return f"""\
/* A stride of 0 packs an axis against the next one inwards. An output's axes must keep their order in memory.
   Every size is at least 1, but there may be 0 boxes.
   No array may span more than {most_bytes(target)} bytes. */
typedef struct {{
{members}}} {name}_sizes;

/* An initialiser with the sizes that were exported. */
#define {macro}_SIZES {_literal(exported)}

/* Fills in the shapes of the outputs from those of the inputs. Returns {macro}_OK or {macro}_BAD_SIZE. */
int {name}_output_shape({name}_sizes *sizes);

/* The workspace that each part needs, with any alignment. If it is 0 bytes, pass a null pointer.
   Returns {macro}_OK or {macro}_BAD_SIZE. */
int {name}_workspace_bytes(const {name}_sizes *sizes, size_t *bytes);

/* 1 if these sizes take a kernel as quick as a fixed export's, and 0 if they are bad or take the general
   one, which does one element at a time. For that, export at sizes more like these. */
int {name}_is_fast(const {name}_sizes *sizes);

/* {_contract(macro, problem)}
   It also means that the workspace is too small.
   {macro}_BAD_SIZE: the layer cannot have these sizes, and nothing was read or written. */
int {name}(const {name}_sizes *sizes, {_pointers(problem)},
    void *workspace, size_t workspace_bytes, int part, int parts);"""
