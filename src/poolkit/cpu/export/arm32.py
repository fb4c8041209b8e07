"""Fitting a kernel's LLVM IR to 32-bit Arm, so that no kernel needs to know about it.

Kernels count and address in 64-bit words, each of which would take two of the few registers there.
So every such instruction gets a twin on the low 32 bits, and LLVM drops whichever of the two goes unused.
An address needs only those bits. So does a comparison of numbers that follow from sizes alone, since an
export for these processors refuses large arrays. Whatever depends on the data stays 64 bits wide.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import count

from poolkit.cpu.codegen.values import I32

_NAME = r"%[\w.]+"
_OPERAND = rf"({_NAME}|-?\d+)"
#: Instructions whose low bits follow from the low bits of their operands.
_RING = re.compile(r"(?:add|sub|mul|and|or|xor|freeze|select i1 \S+) i64 |shl i64 \S+ [12]?\d$")
_DIVISION = re.compile(r"(?:udiv|urem|lshr|ashr) i64 ")
_EXTREME = re.compile(r"call i64 @llvm\.[su](?:min|max)\.i64\(")
#: The other sources of a number that follows from sizes: a condition, and a parameter.
_SMALL = re.compile(rf"zext i1 \S+ to i64|load i64, ptr {_NAME}\.at$")
_ADDRESS = re.compile(r"getelementptr .*, i64 |inttoptr i64 ")
_WORD = re.compile(rf"(?:i64 |(?<=, )){_OPERAND}")
_STORE = re.compile(rf"store i64 {_OPERAND}, ptr ({_NAME})$")
_LOAD = re.compile(rf"load i64, ptr ({_NAME})$")
_FLOAT_COMPARISON = re.compile(rf"({_NAME}) = fcmp (oeq|une|o[lg][te]) <(\d+) x float> (%\S+|.*?[>)]), (.*)")
_ZERO = re.compile(r"0x[08]0{15}")
#: What the new text may call.
DECLARATIONS = {f"declare i32 @llvm.{name}.i32(i32, i32)" for name in ("smin", "smax", "umin", "umax")}


def fitted(function: str, sizes: Sequence[str]) -> str:
    """A function's new text. ``sizes`` names those of its arguments that are not addresses."""
    lines = [new for line in function.splitlines() for new in _keeping_subnormals(line)]
    return "\n".join(_Narrowing(lines, sizes).lines())


def _keeping_subnormals(line: str) -> Iterator[str]:
    """These vector units take a subnormal float for zero, so vectors compare as integers instead.

    That makes no difference beside a constant other than zero, or to a test for NaN.
    """
    found = _FLOAT_COMPARISON.fullmatch(line)
    operands = found.groups()[3:] if found else ()
    if not found or len(set(operands)) == 1 or any(x[0] != "%" and not _ZERO.search(x) for x in operands):
        yield line
        return
    name, predicate, lanes = found.groups()[:3]
    floats, integers, mask = (f"<{lanes} x {lane}>" for lane in ("float", "i32", "i1"))
    for side, operand in zip("xy", operands, strict=True):
        bits = f"{name}.{side}"
        yield f"{bits} = bitcast {floats} {operand} to {integers}"
        yield f"{bits}.negative = icmp slt {integers} {bits}, zeroinitializer"
        yield f"{bits}.negated = sub {integers} splat (i32 {-(2**31)}), {bits}"
        yield f"{bits}.key = select {mask} {bits}.negative, {integers} {bits}.negated, {integers} {bits}"
    relation = {"oeq": "eq", "une": "ne"}.get(predicate, f"s{predicate[1:]}")
    nan_test, joined = ("uno", "or") if predicate == "une" else ("ord", "and")
    yield f"{name}.keys = icmp {relation} {integers} {name}.x.key, {name}.y.key"
    yield f"{name}.nans = fcmp {nan_test} {floats} {operands[0]}, {operands[1]}"
    yield f"{name} = {joined} {mask} {name}.keys, {name}.nans"


class _Narrowing:
    def __init__(self, lines: Sequence[str], sizes: Sequence[str]) -> None:
        self._lines = [line.rpartition(" = ")[::2] for line in lines]
        self._twins: set[str] = set()
        self._products: set[str] = set()
        """Words that may pass 32 bits on their way to a division, such as the ends of adaptive windows."""
        self._fresh = count()
        self._small = self._find_small(sizes)

    def _find_small(self, sizes: Sequence[str]) -> set[str]:
        """The words and variables that follow from sizes alone."""
        sources: dict[str, list[str]] = {name: [] for name in sizes}
        for name, instruction in self._lines:
            if instruction == "alloca i64" or _SMALL.match(instruction):
                sources[name] = []
            elif any(kind.match(instruction) for kind in (_RING, _DIVISION, _EXTREME)):
                sources[name] = _WORD.findall(instruction)
            elif load := _LOAD.match(instruction):
                sources[name] = [load[1]]
            elif (store := _STORE.match(instruction)) and store[2] in sources:
                sources[store[2]].append(store[1])
            else:  # A variable whose address is taken can change unseen.
                for pointer in re.findall(rf"ptr ({_NAME})", instruction):
                    sources.get(pointer, []).append("%unseen")
        small = set(sources)
        while large := {name for name in small if not all(_fits(word, small) for word in sources[name])}:
            small -= large
        return small

    def lines(self) -> Iterator[str]:
        for name, instruction in self._lines:
            yield from self._rewritten(name, instruction)

    def _rewritten(self, name: str, instruction: str) -> Iterator[str]:
        original = f"{name} = {instruction}" if name else instruction
        words = _WORD.findall(instruction)
        is_small = name in self._small
        if _RING.match(instruction):
            if instruction.startswith(("mul", "shl")) or self._products.intersection(words):
                self._products.add(name)
            self._twins.add(name)
            yield original
            yield from self._on_low_bits(f"{name}.low = ", instruction)
        elif is_small and instruction == "alloca i64":
            yield f"{name} = alloca i32"
        elif is_small and not _SMALL.match(instruction) and not self._divides_product(instruction):
            self._twins.add(name)
            yield from self._on_low_bits(f"{name}.low = ", instruction)
            yield f"{name} = sext i32 {name}.low to i64"
        elif (store := _STORE.match(instruction)) and store[2] in self._small:
            yield from self._on_low_bits("", instruction)
        elif _ADDRESS.match(instruction) or (
            re.match(r"icmp \w+ i64 ", instruction) and all(_fits(word, self._small) for word in words)
        ):
            yield from self._on_low_bits(f"{name} = ", instruction)
        elif (cut := re.fullmatch(rf"trunc i64 ({_NAME}) to i32", instruction)) and cut[1] in self._twins:
            yield f"{name} = bitcast i32 {cut[1]}.low to i32"
        else:
            yield original

    def _divides_product(self, instruction: str) -> bool:
        if not _DIVISION.match(instruction):
            return False
        dividend, divisor = _WORD.findall(instruction)
        shifts_far = "shr" in instruction[:4] and not (divisor.isdigit() and int(divisor) < 32)
        return dividend in self._products or shifts_far

    def _on_low_bits(self, start: str, instruction: str) -> Iterator[str]:
        cuts = []

        def low(word: re.Match[str]) -> str:
            operand = word[1]
            if operand in self._twins:
                twin = f"{operand}.low"
            elif operand.startswith("%"):
                twin = f"%cut{next(self._fresh)}"
                cuts.append(f"{twin} = trunc i64 {operand} to i32")
            else:
                twin = I32.literal(int(operand))
            return word[0].removesuffix(operand) + twin

        narrow = re.sub(r"\bi64\b", "i32", _WORD.sub(low, instruction))
        yield from cuts
        yield start + narrow


def _fits(word: str, small: set[str]) -> bool:
    return word in small if word.startswith("%") else I32.lowest <= int(word) <= I32.highest
