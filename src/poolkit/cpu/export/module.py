"""The LLVM module of an export: its kernels, the choice among them, and the C functions.

No C name has a dot, so the module's own never meet the caller's.
"""

from collections.abc import Iterator, Sequence

from poolkit.cpu.codegen import float_mode
from poolkit.cpu.codegen.builder import Builder, Index, KernelBuilder, Pointer
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.codegen.values import BOOL, F32, F64, I32, I64, Type, Value
from poolkit.cpu.export import arguments, routes
from poolkit.cpu.export.formulas import Formula, Formulas, value_of
from poolkit.cpu.export.routes import Route
from poolkit.cpu.runtime.entry import SCRATCH_ALIGNMENT
from poolkit.cpu.runtime.job import Plan
from poolkit.cpu.runtime.status import INVALID, IRREGULAR
from poolkit.ops.problem import Problem

#: What the C functions return.
STATUSES = {"OK": 0, "BAD_INPUT": INVALID, "BAD_CALL": 2, "BAD_SIZE": 3}
#: Added to a status by the entry, when it is only asked about sizes and they have a fast kernel.
_FAST = 4


class _Kernel(KernelBuilder):
    """The parameters that are plain numbers are compiled in, and the others are further arguments."""

    def __init__(self, name: str, target: Target, plan: Plan) -> None:
        super().__init__(name, target)
        self.plan = plan
        with float_mode.standard(self):
            plan.variant.build(self)
        self.arguments += self.parameters.values()

    def __getitem__(self, name: str) -> Value:
        value: Formula = self.plan.parameters[name]
        if isinstance(value, Value):
            return self.parameters.setdefault(name, Value(self, f"%{name}.value", I64))
        return self.constant(F64, value).view(I64) if isinstance(value, float) else self.constant(I64, value)

    def hint(self, name: str) -> Pointer:
        """An export keeps no state between calls."""
        return Pointer(self, self.variable(self[name]).slot)


def text(name: str, problem: Problem, target: Target, fixed: Route | None) -> str:
    """Without a ``fixed`` route, the export is dynamic."""
    entry = _Entry(name, problem, target, fixed)
    functions = [*entry.kernels, entry] + ([] if fixed else [_shapes(name, problem, target)])
    declarations = {line for b in functions for line in b.declarations}
    # Only the wide vectors of x86 repay an aligned stack.
    attributes = "#0 alignstack(64)" if target.is_x86 else "#0"
    definitions = []
    for b in functions:
        b.declarations.clear()
        definition = b.text().replace("define ", "define internal ", 1)
        definitions.append(definition.replace("nounwind alignstack(64)", attributes, 1))
    return "\n".join([*sorted(declarations), *definitions, *_c_functions(name, problem, target, fixed)])


def _word(target: Target) -> Type:
    """C's ``ptrdiff_t`` and ``size_t``."""
    return I32 if target.is_32_bit else I64


def _c_functions(name: str, problem: Problem, target: Target, fixed: Route | None) -> Iterator[str]:
    arrays = [f"ptr %array{i}" for i in range(len(problem.inputs + problem.outputs))]
    entry = f"{name}.entry"
    parts = "i32 %part", "i32 %parts"
    if fixed:
        yield _c_function(name, entry, [0, 1, *arrays, "ptr %workspace", -1, *parts])
        return
    room = f"i{_word(target).bits} %room"
    yield _c_function(name, entry, [0, "ptr %sizes", *arrays, "ptr %workspace", room, *parts])
    yield _c_function(f"{name}_output_shape", f"{name}.shapes", ["ptr %sizes"])
    asking: list[str | int] = [1, "ptr %sizes", *[0] * len(arrays)]
    yield _c_function(f"{name}_workspace_bytes", entry, [*asking, "ptr %bytes", 0, 0, 0], "urem")
    yield _c_function(f"{name}_is_fast", entry, [*asking, 0, 0, 0, 0], "udiv")


def _c_function(name: str, callee: str, passed: Sequence[str | int], part_of_status: str = "urem") -> str:
    """It takes the arguments that are names with their types, and passes all of them on as 64-bit words."""
    parameters = [each for each in passed if isinstance(each, str)]
    lines = [f"define i32 @{name}({', '.join(parameters)}) #0 {{"]
    for kind, parameter in map(str.split, parameters):
        cast = {"ptr": "ptrtoint", "i64": "bitcast"}.get(kind, "zext")
        lines.append(f"{parameter}.word = {cast} {kind} {parameter} to i64")
    words = (f"i64 {each.split()[1]}.word" if isinstance(each, str) else f"i64 {each}" for each in passed)
    lines += [f"%word = call i64 @{callee}({', '.join(words)})", "%status = trunc i64 %word to i32"]
    return "\n".join([*lines, f"%result = {part_of_status} i32 %status, {_FAST}", "ret i32 %result", "}"])


def _read(b: Builder, problem: Problem, sizes: Value) -> tuple[Formulas, list[Pointer]]:
    """The formulas of the struct's fields, and their addresses."""
    values, addresses = [], []
    at = b.pointer(sizes)
    for array in arguments.exported(problem):
        for type_ in [_word(b.target)] * 2 * len(array.shape) + [F32, I32][: len(array.quant)]:
            values.append(at.load(type_).to(F64 if type_ == F32 else I64))
            addresses.append(at)
            at += type_.size
    return Formulas(b, values), addresses


def _shapes(name: str, problem: Problem, target: Target) -> Builder:
    b = Builder(f"{name}.shapes", target, 1)
    b.result.set(STATUSES["BAD_CALL"])
    with b.when(b.arguments[0].ne(0)):
        formulas, addresses = _read(b, problem, b.arguments[0])
        is_valid, sizes = routes.output_shapes(problem, formulas)
        b.result.set(STATUSES["BAD_SIZE"])
        with b.when(is_valid):
            b.result.set(STATUSES["OK"])
            outputs = arguments.split(problem, addresses)[len(problem.inputs) :]
            for at, size in zip([at for array in outputs for at in array.shape], sizes, strict=True):
                at.store(value_of(b, size).to(_word(target)))
    return b


class _Entry(Builder):
    """Checks a call, and takes the first route for its sizes.

    If it is only asked about the sizes, the workspace's size goes where ``workspace`` points.
    """

    def __init__(self, name: str, problem: Problem, target: Target, fixed: Route | None) -> None:
        super().__init__(f"{name}.entry", target, len(problem.inputs + problem.outputs) + 6)
        self.kernels: list[_Kernel] = []
        self._only_asks, sizes, *self._arrays, self._workspace, self._room, part, parts = self.arguments
        self._part, self._parts = part.to(I32), parts.to(I32)
        self.result.set(STATUSES["BAD_CALL"])
        if fixed:
            self._take(fixed)
            return
        with self.when(sizes.ne(0)), float_mode.standard(self):
            is_open = self.variable(self.constant(BOOL, 1))
            for route in routes.for_any_sizes(problem, _read(self, problem, sizes)[0]):
                with self.when(is_open), self.when(route.condition):
                    is_open.set(0)
                    self._take(route)
                    with self.when(self._only_asks.ne(0)):
                        self.result.set(_FAST * route.is_fast)
                        with self.when(self._workspace.ne(0)):
                            needed = value_of(self, route.workspace_bytes)
                            self.pointer(self._workspace).store(needed.to(_word(target)))
            with self.when(is_open):
                self.result.set(STATUSES["BAD_SIZE"])

    def _take(self, route: Route) -> None:
        """One part could hand over work that another has begun, so several go straight to the last plan."""
        needed = value_of(self, route.workspace_bytes)
        is_valid = (self._part >= 0) & (self._part < self._parts) & ~self._room.within(needed)
        is_valid &= self._workspace.ne(0) | needed.eq(0)
        for array in self._arrays if route.plans else ():
            is_valid &= array.ne(0)
        with self.when(is_valid):
            status = self.variable(IRREGULAR)
            for plan in route.plans[:-1][:1]:
                with self.when(self._parts.eq(1)):
                    status.set(self._call(plan))
            for plan in route.plans[-1:]:
                with self.when((status & IRREGULAR).ne(0)):
                    status.set(self._call(plan))  # A plan that hands over only suspects the input.
            self.result.set(status & INVALID)

    def _call(self, plan: Plan) -> Value:
        """Runs this part's share of a plan's items."""
        kernel = _Kernel(f"{self.name}.kernel{len(self.kernels)}", self.target, plan)
        self.kernels.append(kernel)
        items = value_of(self, plan.items).to(_word(self.target))
        part, parts = self._part.to(items.type), self._parts.to(items.type)
        first, last = ((items // parts * i + i.min(items % parts)).to(I64) for i in (part, part + 1))
        scratch = (self._workspace + (SCRATCH_ALIGNMENT - 1)) & -SCRATCH_ALIGNMENT
        unused = [0] * (kernel.ARRAYS - len(self._arrays))
        passed: list[Index] = [0, scratch, first, last, *self._arrays, *unused]
        for name in kernel.parameters:
            value: Formula = plan.parameters[name]
            passed.append(value.view(I64) if value.type == F64 else value.to(I64))
        words = ", ".join(self.word(each).typed for each in passed)
        return Value(self, self.emit(f"call i64 @{kernel.name}({words})"), I64)
