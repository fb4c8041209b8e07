"""The text of one function, in which a pure instruction stands once, outside every loop that it can leave.

LLVM's own pipeline would do the same, but it takes longer than all the rest of a compilation.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

#: Nothing leaves a ``rare`` branch, since it would then run every time.
ScopeKind: TypeAlias = Literal["loop", "branch", "rare"]

_operands = re.compile(r"%[\w.]+").findall
_MAY_TRAP = ("udiv", "urem")


@dataclass
class _Scope:
    kind: ScopeKind
    lines: list[str] = field(default_factory=list)
    computed: dict[str, str] = field(default_factory=dict)


class Listing:
    def __init__(self) -> None:
        self._scopes = [_Scope("branch")]
        self._depths: dict[str, int] = {}
        self._labels = 0

    @property
    def lines(self) -> list[str]:
        """Those of the innermost open scope. Instructions without a result are appended here."""
        return self._scopes[-1].lines

    def label(self, stem: str) -> str:
        self._labels += 1
        return f"{stem}{self._labels}"

    @contextmanager
    def scope(self, kind: ScopeKind) -> Iterator[None]:
        """Code that is entered only at its top. What leaves it goes just before it."""
        self._scopes.append(_Scope(kind))
        yield
        inner = self._scopes.pop()
        self.lines.extend(inner.lines)

    def emit(self, instruction: str) -> str:
        """The name of the result of an instruction that must stay where it is."""
        return self._define(instruction, len(self._scopes) - 1)

    def compute(self, instruction: str) -> str:
        """The name of the result of an instruction that depends on its operands alone."""
        for scope in self._scopes:
            if instruction in scope.computed:
                return scope.computed[instruction]
        needs = max((self.depth(name) for name in _operands(instruction)), default=0)
        home = len(self._scopes) - 1
        for depth in range(home, needs, -1):
            kind = self._scopes[depth].kind
            if kind == "rare" or instruction.startswith(_MAY_TRAP):
                break
            if kind == "loop":
                home = depth - 1
        name = self._scopes[home].computed[instruction] = self._define(instruction, home)
        return name

    def depth(self, name: str) -> int:
        """How many scopes lie around the definition of a name."""
        return self._depths.get(name, 0)

    def term(self, spelling: str, name: str, other: str) -> str:
        """One term of an index or address, made opaque if it holds still in a loop where ``other`` moves.

        LLVM's strength reduction would try every regrouping of the sum behind it, for up to 0.1 seconds.
        """
        between = self._scopes[self.depth(name) + 1 : self.depth(other) + 1]
        if name.startswith("%") and any(scope.kind == "loop" for scope in between):
            return self.compute(f"freeze {spelling} {name}")
        return name

    def _define(self, instruction: str, depth: int) -> str:
        name = f"%v{len(self._depths)}"
        self._depths[name] = depth
        self._scopes[depth].lines.append(f"{name} = {instruction}")
        return name
