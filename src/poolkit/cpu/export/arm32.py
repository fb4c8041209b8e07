"""What the IR of an export must avoid on the vector units of 32-bit Arm."""

import re

from poolkit.cpu.codegen.target import Target

_FUNCTION = re.compile(r"^define .*?^}", re.DOTALL | re.MULTILINE)
_TO_FLOATS = re.compile(r"(%\S+) = ([su]itofp .* to (<(\d+) x float>))")
_COMPARISON = re.compile(r"(%\S+) = fcmp (oeq|une|o[lg][te]) <(\d+) x float> (%\S+|.*?[>)]), (.*)")
_ZERO = re.compile(r"0x[08]0{15}")


def adapted(ir: str, target: Target) -> str:
    ir = _COMPARISON.sub(_on_integers, ir)
    if target.name != "helium":
        return ir
    widths = sorted({lanes for *_, lanes in _TO_FLOATS.findall(ir)})
    fences = [f"declare <{n} x float> @llvm.arithmetic.fence.v{n}f32(<{n} x float>)" for n in widths]
    return "\n".join([_FUNCTION.sub(_scalar_if_odd, _TO_FLOATS.sub(_fenced, ir)), *fences])


def _fenced(conversion: re.Match[str]) -> str:
    """On Helium, LLVM can abort as it joins a conversion with a product by a power of two."""
    name, instruction, floats, lanes = conversion.groups()
    fence = f"call {floats} @llvm.arithmetic.fence.v{lanes}f32({floats} {name}.bare)"
    return f"{name}.bare = {instruction}\n{name} = {fence}"


def _scalar_if_odd(function: re.Match[str]) -> str:
    """LLVM can hang on Helium vectors whose length is no power of two, as those of RGB pixels are."""
    is_odd = any(int(length).bit_count() > 1 for length in re.findall(r"<(\d+) x ", function[0]))
    return function[0].replace(" #0 {", ' nounwind "target-features"="-mve" {', is_odd)


def _on_integers(comparison: re.Match[str]) -> str:
    """Vectors take a subnormal float for zero, so they compare as integers.

    That makes no difference beside a constant other than zero, or to a test for NaN.
    """
    name, predicate, lanes, *operands = comparison.groups()
    if operands[0] == operands[1] or any(x[0] != "%" and not _ZERO.search(x) for x in operands):
        return comparison[0]
    floats, integers, mask = (f"<{lanes} x {lane}>" for lane in ("float", "i32", "i1"))
    keys = (
        f"""{bits} = bitcast {floats} {operand} to {integers}
        {bits}.negative = icmp slt {integers} {bits}, zeroinitializer
        {bits}.negated = sub {integers} splat (i32 {-(2**31)}), {bits}
        {bits}.key = select {mask} {bits}.negative, {integers} {bits}.negated, {integers} {bits}
        """
        for bits, operand in zip((f"{name}.x", f"{name}.y"), operands, strict=True)
    )
    relation = {"oeq": "eq", "une": "ne"}.get(predicate, f"s{predicate[1:]}")
    nan_test, joined = ("uno", "or") if predicate == "une" else ("ord", "and")
    return f"""{"".join(keys)}{name}.keys = icmp {relation} {integers} {name}.x.key, {name}.y.key
        {name}.nans = fcmp {nan_test} {floats} {operands[0]}, {operands[1]}
        {name} = {joined} {mask} {name}.keys, {name}.nans"""
