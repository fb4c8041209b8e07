"""A record as a program for the machine."""

import struct
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from poolkit.core.tracing.forms import Form
from poolkit.core.tracing.record import OPERATIONS, Guard, Record, Traced
from poolkit.core.tracing.replay import Call, Packed, pack
from poolkit.cpu.runtime.native import c_function
from poolkit.cpu.runtime.replay.machine import ARITHMETIC, EXACT, INSTRUCTION, Code, machine

#: The integers that the machine holds lie within this either way. CPython clips larger ones to just beyond.
_LARGEST = 2**63 - 2
_EQUAL = 2  # As PyObject_RichCompareBool calls it.


def assemble(form: Form, record: Record, result: Any) -> Callable[[Any], Any]:
    """A function from a value to the traced result for its numbers.

    It gives None if the value has another form, or if the plan would have gone another way.
    """
    program = _Program()
    program.match(form, 0, iter(record.inputs))
    entries = record.needed_by([*_numbers_in(result)])
    guards = [(entry, _limited(entry)) for entry in entries if type(entry) is Guard]
    # All the guards that compare one number with constants become one test, right where it is made.
    limited = {number.index for _, number in guards if number is not None}
    unmerged = {id(guard) for guard, number in guards if number is None}
    conditions = {guard.condition.index for guard, number in guards if number is not None}
    for entry in entries:
        if isinstance(entry, Guard):
            if id(entry) in unmerged:
                program.require(program.word(entry.condition), entry.holds, entry.holds)
        elif entry.index in limited:
            program.require(program.word(entry), *entry.bounds)
        elif entry.index not in conditions:
            program.compute(entry)
    program.add(Code.WHERE, program.constant(True), program.boxed(result))
    constants = struct.pack(f"{len(program.constants)}q", *program.constants)
    return partial(machine(), constants, b"".join(program.instructions), program.objects)


def _limited(guard: Guard) -> Traced | None:
    number = guard.limits
    return number if number is not None and _fits(number) else None


def _numbers_in(value: Any) -> Iterator[Traced]:
    if type(value) is Traced:
        yield value
    elif type(value) in (tuple, list, Call, Packed):
        for item in value:
            yield from _numbers_in(item)


def _plain(number: Any) -> Any:
    return number.value if type(number) is Traced else number


def _fits(number: Any, largest: int = _LARGEST) -> bool:
    return isinstance(number, float) or -largest <= _plain(number) <= largest


def _is_native(traced: Traced, on_floats: bool) -> bool:
    """Whether the machine has the operation, and would not refuse the numbers that were traced."""
    name, last = traced.operation, _plain(traced.operands[-1])
    largest = EXACT if on_floats else _LARGEST
    return (
        (name == "where" or (name, on_floats) in ARITHMETIC)
        and all(_fits(number, largest) for number in (traced, *traced.operands))
        and (name not in ("//", "%") or last > 0)
        and (name not in ("<<", ">>") or last < 64)
    )


class _Program:
    """Its methods return the register that has their result."""

    def __init__(self) -> None:
        self.instructions: list[bytes] = []
        self.objects: list[Any] = []
        """Those whose addresses are among the constants."""
        self.constants: dict[int, int] = {}
        # A traced number is held as a word, as a Python object, or as both.
        self._words: dict[int, int] = {}
        self._boxes: dict[int, int] = {}

    def add(self, code: int, x: int = 0, y: int = 0, z: int = 0, function: int = 0) -> int:
        self.instructions.append(INSTRUCTION.pack(code, x, y, z, function))
        return len(self.instructions)

    def constant(self, value: int) -> int:
        return self.constants.setdefault(value, -1 - len(self.constants))

    def address(self, thing: Any) -> int:
        self.objects.append(thing)
        return self.constant(id(thing))

    def python(self, name: str, x: int, y: int = 0, z: int = 0, code: Code = Code.CALL) -> int:
        return self.add(code, x, y, z, self.constant(c_function(name)))

    def new(self, name: str, x: int, y: int = 0, z: int = 0) -> int:
        return self.python(name, x, y, z, Code.NEW)

    def require(self, word: int, lowest: Any, highest: Any) -> None:
        self.add(
            Code.WITHIN, word, self.constant(max(lowest, -_LARGEST)), self.constant(min(highest, _LARGEST))
        )

    def match(self, form: Form, value: int, inputs: Iterator[Traced]) -> None:
        """Require that an object has the form, and take its numbers as the inputs."""
        kind = self.address(form.kind)
        self.add(Code.WITHIN, self.new("PyObject_Type", value), kind, kind)
        if form.is_number:
            self._boxes[next(inputs).index] = value
        elif form.parts is None and form.constant is not None:
            equal = self.new(
                "PyObject_RichCompare", value, self.address(form.constant), self.constant(_EQUAL)
            )
            truth = self.new("PyObject_CallOneArg", self.address(bool), equal)
            self.add(Code.WITHIN, truth, self.address(True), self.address(True))
        elif form.parts is not None and issubclass(form.kind, tuple):
            self.require(self.python("PyTuple_Size", value), len(form.parts), len(form.parts))
        for key, part in form.parts or ():
            if isinstance(key, int):
                self.match(part, self.python("PyTuple_GetItem", value, self.constant(key)), inputs)
            else:
                self.match(part, self.new("PyObject_GetAttr", value, self.address(key)), inputs)

    def compute(self, traced: Traced) -> None:
        """What the machine cannot do is left to Python."""
        name, operands = traced.operation, traced.operands
        if traced.index in self._words or traced.index in self._boxes:
            return
        on_floats = name == "/" or any(isinstance(number, float) for number in operands[-2:])
        if not _is_native(traced, on_floats):
            self._boxes[traced.index] = self.boxed(Call(OPERATIONS.get(name, name), tuple(operands)))
            return
        words = map(self.double if on_floats else self.word, operands[-2:])
        if name == "where":
            self._words[traced.index] = self.add(Code.WHERE, self.word(operands[0]), *words)
        else:
            self._words[traced.index] = self.add(ARITHMETIC[name, on_floats], *words)

    def word(self, number: Any) -> int:
        """An integer, or the bits of a double."""
        is_float = isinstance(number, float)
        if type(number) is not Traced:
            return self.constant(struct.unpack("q", struct.pack("d", number))[0] if is_float else number)
        self.compute(number)
        if number.index not in self._words:
            box = self._boxes[number.index]
            if is_float:
                word = self.python("PyFloat_AsDouble", box, code=Code.CALL_FOR_DOUBLE)
            else:
                word = self.python("PyNumber_AsSsize_t", box, self.constant(0))
                self.require(word, -_LARGEST, _LARGEST)
            self._words[number.index] = word
        return self._words[number.index]

    def double(self, number: Any) -> int:
        if type(number) is not Traced:
            return self.word(float(number))
        return self.word(number) if number.type is float else self.add(Code.TO_DOUBLE, self.word(number))

    def boxed(self, value: Any) -> int:
        """As a Python object. A list becomes a tuple."""
        kind = type(value)
        if kind is Traced:
            return self._boxed_number(value)
        if kind is Call:
            return self.new("PyObject_CallObject", self.boxed(value.function), self.boxed(value.arguments))
        if kind is Packed:
            return self._packed(value)
        if kind not in (tuple, list) or not {Traced, Call, Packed, tuple, list} & {*map(type, value)}:
            return self.address(tuple(value) if kind is list else value)
        items = [*map(self.boxed, value)]
        whole = self.new("PyTuple_New", self.constant(len(items)))
        for place, item in enumerate(items):
            self.add(Code.SET_ITEM, whole, self.constant(place), item)
        return whole

    def _boxed_number(self, traced: Traced) -> int:
        self.compute(traced)
        if traced.index not in self._boxes:
            word = self._words[traced.index]
            if traced.type is float:
                box = self.python("PyFloat_FromDouble", word, code=Code.NEW_FROM_DOUBLE)
            else:
                box = self.new("PyBool_FromLong" if traced.type is bool else "PyLong_FromLongLong", word)
            self._boxes[traced.index] = box
        return self._boxes[traced.index]

    def _packed(self, packed: Packed) -> int:
        blank = pack([(code, 0 if type(value) is Traced else value) for code, value in packed.fields])
        whole = self.new("PyByteArray_FromObject", self.address(bytes(blank)))
        start, offset = self.python("PyByteArray_AsString", whole), 0
        for code, value in packed.fields:
            size = struct.calcsize(f"={code}")
            if type(value) is Traced:
                store = Code.STORE_64 if size == 8 else Code.STORE_32
                self.add(store, start, self.constant(offset), self._bits(code, value))
            offset += size
        return whole

    def _bits(self, code: str, number: Traced) -> int:
        if code in "df":
            return self.double(number) if code == "d" else self.add(Code.TO_SINGLE, self.double(number))
        if _fits(number):
            return self.word(number)
        return self.python("PyLong_AsUnsignedLongLongMask", self.boxed(number))
