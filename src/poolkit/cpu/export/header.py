"""The C header of an export."""

import re
from typing import Any

from poolkit.core.errors import BadTypeError, BadValueError
from poolkit.core.tensor import TensorInfo
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.export.module import STATUSES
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
_C_TYPES = {
    "float32": "float",
    "float64": "double",
    "float16": "uint16_t",
    "bfloat16": "uint16_t",
    "bool": "uint8_t",
}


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


def _macros(prefix: str, tensor: TensorInfo) -> list[str]:
    values: dict[str, Any] = {"RANK": len(tensor.shape), "ELEMENTS": tensor.size}
    if tensor.shape:
        values |= {
            key: f"{{{', '.join(map(str, items))}}}"
            for key, items in (("SHAPE", tensor.shape), ("STRIDES", tensor.strides))
        }
    if tensor.quant:
        values |= {"SCALE": f"{tensor.quant.scale!r}f", "ZERO_POINT": f"({tensor.quant.zero_point})"}
    return [f"#define {prefix}_{key} {value}" for key, value in values.items()]


def text(name: str, problem: Problem, target: Target, workspace: int) -> str:
    macro, inputs = name.upper(), len(problem.inputs)
    names = [*problem.input_names, *(["out"] if len(problem.outputs) == 1 else ["out0", "out1"])]
    described, parameters = [], []
    for number, (array, tensor) in enumerate(zip(names, problem.inputs + problem.outputs, strict=True)):
        is_image = problem.images and (number < problem.images or number >= inputs)
        layout = f" as {tensor.layout}" if is_image else ""
        summary = f"{array}: {tensor.dtype.name} {list(tensor.shape)}{layout}"
        described += [f"/* {summary} */", *_macros(f"{macro}_{array.upper()}", tensor), ""]
        c_type = _C_TYPES.get(tensor.dtype.name, f"{tensor.dtype.name}_t")
        parameters.append(f"{'const ' * (number < inputs)}{c_type} *{array}")
    checked = "" if problem.checked_input is None else names[problem.checked_input]
    bad_input = f"at least one part says so if an entry of {checked} is bad" if checked else "never"
    statuses = "\n".join(f"#define {macro}_{key} {value}" for key, value in STATUSES.items())
    arrays = "\n".join(described)
    return f"""\
/* {problem.config_id}
   Exported by poolkit for {target.triple}, {target.model}. Link {name}.o with the C and maths libraries. */

#ifndef POOLKIT_{name}_H
#define POOLKIT_{name}_H

#include <stdint.h>

/* Each pointer is to an array's first element. Strides are in bytes. No output may overlap another array. */

{arrays}
/* For each part that runs at the same time, with any alignment. If this is 0, pass a null pointer. */
#define {macro}_WORKSPACE_BYTES {workspace}

{statuses}

#ifdef __cplusplus
extern "C" {{
#endif

/* Does part number `part` of `parts`, counted from 0. Pass 0 and 1 for all the work, or give each thread
   a part and a workspace. It allocates nothing and keeps no state.

   {macro}_BAD_INPUT: {bad_input}.
   {macro}_BAD_CALL: a pointer is null or `part` is out of range, and nothing was written. */
int {name}({", ".join(parameters)}, void *workspace, int part, int parts);

#ifdef __cplusplus
}}
#endif

#endif
"""
