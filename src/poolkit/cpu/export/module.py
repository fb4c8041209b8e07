"""The LLVM module of an export: its kernels, the choice among them, and the C functions.

No C name has a dot, so the module's own never meet the caller's.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from functools import partial

from poolkit.cpu.codegen import float_mode
from poolkit.cpu.codegen.builder import Builder, Index, KernelBuilder, Pointer
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.codegen.values import BOOL, F32, F64, I32, I64, Type, Value
from poolkit.cpu.export import arm32
from poolkit.cpu.export.arguments import Field, fields
from poolkit.cpu.export.formulas import Formula, Term, written
from poolkit.cpu.export.program import Program, Route
from poolkit.cpu.runtime.entry import SCRATCH_ALIGNMENT
from poolkit.cpu.runtime.job import Plan, as_word
from poolkit.cpu.runtime.status import INVALID, IRREGULAR

#: What the C functions return.
STATUSES = {"OK": 0, "BAD_INPUT": INVALID, "BAD_CALL": 2, "BAD_SIZE": 3}
#: Added to a status by the entry, when it is only asked about sizes and they have a fast kernel.
_FAST = 4


class _Kernel(KernelBuilder):
    """The parameters that are plain numbers are compiled in."""

    def __init__(self, name: str, target: Target, plan: Plan) -> None:
        super().__init__(name, target)
        self.plan = plan
        with float_mode.standard(self):
            plan.variant.build(self)

    def __getitem__(self, name: str) -> Value:
        value: Formula = self.plan.parameters[name]
        return super().__getitem__(name) if type(value) is Term else self.constant(I64, as_word(value))

    def hint(self, name: str) -> Pointer:
        """An export keeps no state between calls."""
        return Pointer(self, self.variable(self[name]).slot)


def text(name: str, program: Program) -> str:
    target = program.target
    kernels = [
        [_Kernel(f"{name}.kernel{number}.{i}", target, plan) for i, plan in enumerate(route.plans)]
        for number, route in enumerate(program.routes)
    ]
    # For each internal function, the arguments that are small numbers and not addresses.
    functions: dict[Builder, Sequence[Value]] = {b: b.arguments[2:4] for each in kernels for b in each}
    entry = _entry(f"{name}.entry", program, kernels)
    functions[entry] = entry.arguments[-2:]
    if program.shapes:
        functions[_shapes(f"{name}.shapes", program)] = ()
    declarations = {line for b in functions for line in b.declarations}
    definitions = []
    for b, small in functions.items():
        b.declarations.clear()
        definition = b.text().replace("define ", "define internal ", 1).replace(" nounwind", " #0", 1)
        if not target.is_x86:  # Only wide vectors repay an aligned stack.
            definition = re.sub(r" alignstack\(\d+\)", "", definition, count=1)
        if target.is_32_bit:
            definition = arm32.fitted(definition, [argument.name for argument in small])
            declarations |= arm32.DECLARATIONS
        definitions.append(definition)
    return "\n".join([*sorted(declarations), *definitions, *_c_functions(name, program)])


def _word(target: Target) -> Type:
    """C's ``ptrdiff_t`` and ``size_t``."""
    return I32 if target.is_32_bit else I64


def _c_functions(name: str, program: Program) -> Iterator[str]:
    arrays = [f"ptr %array{i}" for i in range(len(program.problem.inputs + program.problem.outputs))]
    sizes, workspace, parts = "ptr %sizes", "ptr %workspace", ["i32 %part", "i32 %parts"]
    if not program.shapes:
        yield _c_function(name, f"{name}.entry", [0, 0, *arrays, workspace, 0, *parts])
        return
    room, unused = f"i{_word(program.target).bits} %room", [0] * (len(arrays) + 1)
    yield _c_function(name, f"{name}.entry", [0, sizes, *arrays, workspace, room, *parts])
    yield _c_function(f"{name}_output_shape", f"{name}.shapes", [sizes])
    question: list[str | int] = [1, sizes, *unused[1:], "ptr %bytes", 0, 0, 0]
    yield _c_function(f"{name}_workspace_bytes", f"{name}.entry", question, f"and i32 %status, {_FAST - 1}")
    question = [1, sizes, *unused, 0, 0, 0]
    yield _c_function(f"{name}_is_fast", f"{name}.entry", question, f"udiv i32 %status, {_FAST}")


def _c_function(
    name: str, callee: str, arguments: Sequence[str | int], result: str = "freeze i32 %status"
) -> str:
    """It takes the arguments that are names with their types, and passes all of them on as 64-bit words."""
    parameters = [argument for argument in arguments if isinstance(argument, str)]
    lines = [f"define i32 @{name}({', '.join(parameters)}) #0 {{"]
    for kind, parameter in map(str.split, parameters):
        cast = {"ptr": "ptrtoint", "i64": "bitcast"}.get(kind, "zext" if parameter == "%room" else "sext")
        lines.append(f"{parameter}.word = {cast} {kind} {parameter} to i64")
    words = (f"i64 {each.split()[1]}.word" if isinstance(each, str) else f"i64 {each}" for each in arguments)
    lines += [f"%word = call i64 @{callee}({', '.join(words)})", "%status = trunc i64 %word to i32"]
    return "\n".join([*lines, f"%result = {result}", "ret i32 %result", "}"])


def _places(b: Builder, program: Program, sizes: Value) -> Iterator[tuple[Field, Pointer, Type]]:
    offset = 0
    for field in fields(program.problem):
        type_ = {"scale": F32, "zero_point": I32}.get(field.name, _word(b.target))
        yield field, b.pointer(sizes) + offset, type_
        offset += type_.size


def _loaded(b: Builder, program: Program, sizes: Value) -> dict[Field, Value]:
    places = _places(b, program, sizes) if program.shapes else ()
    return {field: at.load(type_).to(F64 if type_ == F32 else I64) for field, at, type_ in places}


def _shapes(name: str, program: Program) -> Builder:
    assert program.shapes
    b, count = Builder(name, program.target, 1), len(program.problem.inputs)
    (sizes,) = b.arguments
    b.result.set(STATUSES["BAD_CALL"])
    with b.when(sizes.ne(0)):
        inputs = _loaded(b, program, sizes)
        b.result.set(STATUSES["BAD_SIZE"])
        with b.when(written(b, program.shapes.condition, inputs)):
            b.result.set(STATUSES["OK"])
            for field, at, type_ in _places(b, program, sizes):
                if field.array >= count and field.name == "shape":
                    size = program.shapes.outputs[field.array - count][field.axis]
                    at.store(written(b, size, inputs).to(type_))
    return b


def _entry(name: str, program: Program, kernels: Sequence[Sequence[_Kernel]]) -> Builder:
    """If it is only asked about the sizes, the workspace's size goes where ``workspace`` points."""
    b = Builder(name, program.target, len(program.problem.inputs + program.problem.outputs) + 6)
    only_asks, sizes, *arrays, workspace, room, part, parts = b.arguments
    is_dynamic = program.shapes is not None

    def take(route: Route, own: Sequence[_Kernel], inputs: Mapping[Field, Value]) -> None:
        needed = written(b, route.workspace_bytes, inputs).to(I64)
        if is_dynamic:
            with b.when(only_asks.ne(0)):
                b.result.set(_FAST * route.is_fast)
                with b.when(workspace.ne(0)):
                    b.pointer(workspace).store(needed.to(_word(b.target)))
        is_valid = (part >= 0) & (part < parts) & (workspace.ne(0) | needed.eq(0))
        for array in arrays if own else ():
            is_valid &= array.ne(0)
        if is_dynamic:
            is_valid &= ~room.within(needed)
        with b.when(is_valid):
            scratch = (workspace + (SCRATCH_ALIGNMENT - 1)) & -SCRATCH_ALIGNMENT
            _run(b, [partial(_call, b, kernel, inputs, block, scratch, arrays) for kernel in own], parts)

    block = _parameter_block(b, max((len(each.parameters) for own in kernels for each in own), default=0))
    b.result.set(STATUSES["BAD_CALL"])
    with b.when(sizes.ne(0) | (not is_dynamic)), float_mode.standard(b) if is_dynamic else nullcontext():
        inputs, is_open = _loaded(b, program, sizes), b.variable(b.constant(BOOL, 1))
        for route, own in zip(program.routes, kernels, strict=True):
            with b.when(is_open & written(b, route.condition, inputs)):
                is_open.set(0)
                take(route, own, inputs)
        with b.when(is_open):
            b.result.set(STATUSES["BAD_SIZE"])
    return b


def _parameter_block(b: Builder, words: int) -> Pointer:
    b.lines.append(f"%block = alloca [{words} x i64]")
    return Pointer(b, "%block")


def _run(b: Builder, calls: Sequence[Callable[[], Value]], parts: Value) -> None:
    """One part could hand over work that another has begun, so several parts go straight to the last plan."""
    status = b.variable(IRREGULAR if calls else 0)
    if len(calls) > 1:
        with b.when(parts.eq(1)):
            status.set(calls[0]())
    if calls:
        with b.when((status & IRREGULAR).ne(0)):
            status.set(calls[-1]())  # A plan that hands over only suspects the input.
    b.result.set(status & INVALID)


def _call(
    b: Builder,
    kernel: _Kernel,
    inputs: Mapping[Field, Value],
    block: Pointer,
    scratch: Value,
    arrays: Sequence[Value],
) -> Value:
    """Runs this part's share of a kernel's items."""
    part, parts = b.arguments[-2:]
    for number, name in enumerate(kernel.parameters):
        value = written(b, kernel.plan.parameters[name], inputs)
        (block + 8 * number).store(value if value.type == F64 else value.to(I64))
    items = written(b, kernel.plan.items, inputs).to(_word(b.target))
    part, parts = part.to(items.type), parts.to(items.type)
    first, last = ((items // parts * i + i.min(items % parts)).to(I64) for i in (part, part + 1))
    parameters = Value(b, b.emit(f"ptrtoint ptr {block.name} to i64"), I64)
    arguments: list[Index] = [parameters, scratch, first, last, *arrays]
    arguments += [0] * (len(kernel.arguments) - len(arguments))
    words = ", ".join(b.word(argument).typed for argument in arguments)
    return Value(b, b.emit(f"call i64 @{kernel.name}({words})"), I64)
