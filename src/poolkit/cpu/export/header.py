"""The C header of an export."""

import re
from typing import Any

from poolkit.core.errors import BadTypeError, BadValueError
from poolkit.core.tensor import TensorInfo, memory_order
from poolkit.cpu.export import description
from poolkit.cpu.export.arguments import given_strides
from poolkit.cpu.export.layers import array_names
from poolkit.cpu.export.module import STATUSES
from poolkit.cpu.export.program import Program, most_bytes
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


def text(name: str, program: Program) -> str:
    problem, target, macro = program.problem, program.target, name.upper()
    statuses = {key: value for key, value in STATUSES.items() if program.shapes or key != "BAD_SIZE"}
    sections = [
        f"/* {problem.config_id}\n   Exported by poolkit. Link {name}.o with the C and maths libraries. */",
        f"#ifndef POOLKIT_{name}_H\n#define POOLKIT_{name}_H",
        "#include <stddef.h>\n#include <stdint.h>",
        description.processor(macro, target),
        description.layer(macro, program),
        "/* Each pointer is to an array's first element. Strides are in bytes. "
        "No output may overlap another array. */",
        *(_array(macro, program, number) for number in range(len(problem.inputs + problem.outputs))),
        description.macros(macro, statuses),
        '#ifdef __cplusplus\nextern "C" {\n#endif',
        _dynamic_functions(name, program) if program.shapes else _fixed_function(name, program),
        "#ifdef __cplusplus\n}\n#endif",
        "#endif\n",
    ]
    return "\n\n".join(sections)


def _tensors(problem: Problem) -> dict[str, TensorInfo]:
    return dict(zip(array_names(problem), problem.inputs + problem.outputs, strict=True))


def _array(macro: str, program: Program, number: int) -> str:
    problem = program.problem
    array, tensor = [*_tensors(problem).items()][number]
    is_image = problem.images and (number < problem.images or number >= len(problem.inputs))
    layout = f" as {tensor.layout}" if is_image else ""
    values: dict[str, Any] = {"RANK": len(tensor.shape)}
    if program.shapes:
        summary = f"{tensor.dtype.name}{layout}, with axes {memory_order(tensor)} from outermost to innermost"
    else:
        summary = f"{tensor.dtype.name} {list(tensor.shape)}{layout}"
        values["ELEMENTS"] = tensor.size
        if tensor.shape:
            values |= {"SHAPE": tensor.shape, "STRIDES": tensor.strides}
        if tensor.quant:
            values |= {"SCALE": tensor.quant.scale, "ZERO_POINT": tensor.quant.zero_point}
    return f"/* {array}: {summary} */\n{description.macros(f'{macro}_{array.upper()}', values)}"


def _pointers(problem: Problem) -> str:
    pointers = []
    for number, (array, tensor) in enumerate(_tensors(problem).items()):
        c_type = _C_TYPES.get(tensor.dtype.name, f"{tensor.dtype.name}_t")
        pointers.append(f"{'const ' * (number < len(problem.inputs))}{c_type} *{array}")
    return ", ".join(pointers)


def _contract(macro: str, problem: Problem) -> str:
    bad_input = "never"
    if problem.checked_input is not None:
        bad_input = (
            f"at least one part says so if an entry of {array_names(problem)[problem.checked_input]} is bad"
        )
    elif problem.failure:
        bad_input = "at least one part says so if the output cannot hold a result"
    return f"""\
Does part number `part` of `parts`, counted from 0. Pass 0 and 1 for all the work, or give each thread
   a part and a workspace. It allocates nothing and keeps no state.

   {macro}_BAD_INPUT: {bad_input}.
   {macro}_BAD_CALL: a pointer is null or `part` is out of range, and nothing was written."""


def _fixed_function(name: str, program: Program) -> str:
    macro = name.upper()
    return f"""\
/* For each part that runs at the same time, with any alignment. If this is 0, pass a null pointer. */
#define {macro}_WORKSPACE_BYTES {program.routes[0].workspace_bytes}

/* {_contract(macro, program.problem)} */
int {name}({_pointers(program.problem)}, void *workspace, int part, int parts);"""


def _dynamic_functions(name: str, program: Program) -> str:
    macro, problem = name.upper(), program.problem
    members, exported = [], []
    for array, tensor in _tensors(problem).items():
        rank = len(tensor.shape)
        quantisation = " float scale; int32_t zero_point;" if tensor.quant else ""
        members.append(f"    struct {{ ptrdiff_t shape[{rank}], strides[{rank}];{quantisation} }} {array};")
        numbers = (tensor.quant.scale, tensor.quant.zero_point) if tensor.quant else ()
        exported.append((tensor.shape, tuple(given_strides(tensor)), *numbers))
    struct = "\n".join(members)
    return f"""\
/* A stride of 0 packs an axis against the next one inwards. An output's axes must keep their order in memory.
   Every size is at least 1, but there may be 0 boxes.
   No array may span more than {most_bytes(program.target)} bytes. */
typedef struct {{
{struct}
}} {name}_sizes;

/* An initialiser with the sizes that were exported. */
#define {macro}_SIZES {description.literal(tuple(exported))}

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
