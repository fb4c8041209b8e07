"""One launch of one kernel, and the source text that it needs."""

import struct
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cache
from importlib import resources
from typing import TypeAlias

from poolkit.core.tracing.replay import Fields

Define: TypeAlias = int | float | str


@dataclass(frozen=True)
class Step:
    """The kernel text names constants and parameters alike, so any value can be either."""

    name: str
    files: tuple[str, ...]
    types: Mapping[str, str]
    constants: Mapping[str, Define]
    parameters: Mapping[str, float]
    groups: int
    work_group: int
    outputs: int
    """How many of the last arrays it writes."""
    workspace: int = 0
    """The bytes that it needs in one more array, after the outputs. A problem's steps share that array."""
    operands: tuple[str, ...] = ()
    """What the text calls its arrays, as in ``ARRAY(SRC)``: the inputs, the outputs, and any workspace.

    A workspace that it names and is not given is null.
    """
    local_bytes: int = 0
    """Those of its ``SHARED_PIECES``, which CUDA sets aside at the launch."""
    wide: frozenset[str] = frozenset()
    """The parameters that have 64 bits even if their values fit fewer."""
    by_element: tuple[tuple[str, int], ...] = ()
    """The operands that may start at any element, with the bytes of one."""

    @property
    def arrays(self) -> int:
        return len(self.operands)

    @property
    def head(self) -> struct.Struct:
        """The start of ``Args``: each array's offset in its buffer, the epoch, and the place of its flag."""
        return struct.Struct(f"{self.arrays}qII")

    def source(self, dialect: Mapping[str, int]) -> str:
        fields = {name: self._c_type(name) for name in self._fields()}
        constants = {"NAME": self.name, "WORK_GROUP": self.work_group, **dialect, **self.constants}
        arrays = [f"array_{name}" for name in self.operands]
        constants["ARRAY_ARGUMENTS"] = ", ".join(arrays)
        constants["ARRAY_PARAMETERS(type)"] = ", ".join(f"type {array}" for array in arrays)
        constants |= {f"OPERAND_{name}": number for number, name in enumerate(self.operands)}
        prelude, marker, rest = _read("runtime/prelude.cl").partition("// DECLARATIONS\n")
        assert marker
        return "\n".join(
            [
                *(f"#define {name} {literal(value)}" for name, value in constants.items()),
                *(f"#define {name} (args.{name.lower()}_)" for name in fields),
                prelude,
                *(f"typedef {c_type} {name};" for name, c_type in self.types.items()),
                f"typedef struct {{\n    i64 offsets[{self.arrays}];\n    uint epoch, flags;",
                *(f"    {c_type} {name.lower()}_;" for name, c_type in fields.items()),
                "} Args;",
                rest,
                *map(_read, self.files),
            ]
        )

    def key(self, dialect: Mapping[str, int]) -> Hashable:
        """Equal for steps with the same source, and much quicker to make."""
        fields = (*self.parameters,), (*map(self._c_type, self.parameters),)
        return (
            self.name,
            self.files,
            self.work_group,
            self.operands,
            fields,
            *((*m.items(),) for m in (self.types, self.constants, dialect)),
        )

    def tail(self) -> Fields:
        """The rest of ``Args``, after `head`."""
        codes = {"float": "f", "int": "i", "i64": "q"}
        return [(codes[self._c_type(name)], value) for name, value in self._fields().items()]

    def _c_type(self, name: str) -> str:
        value = self.parameters.get(name, 0)
        if isinstance(value, float):
            return "float"
        return "int" if name not in self.wide and -(2**31) < value < 2**31 else "i64"

    def _fields(self) -> dict[str, float]:
        """The parameters, arranged so that ``Args`` has no padding, which Rusticl leaves out of its size."""
        wide = {name: value for name, value in self.parameters.items() if self._c_type(name) == "i64"}
        return {
            **wide,
            **self.parameters,
            **({"ARGS_FILLER": 0} if (len(self.parameters) - len(wide)) % 2 else {}),
        }


def literal(value: Define) -> str:
    if isinstance(value, str):
        return value
    text = f"{value!r}f" if isinstance(value, float) else str(int(value))
    return f"({text})" if value < 0 else text


@cache
def _read(name: str) -> str:
    return (resources.files("poolkit.gpu") / name).read_text()
