"""The vector units of 32-bit Arm take a subnormal float for zero, so there vectors compare as integers.

That makes no difference beside a constant other than zero, or to a test for NaN.
"""

import re

_COMPARISON = re.compile(r"(%\S+) = fcmp (oeq|une|o[lg][te]) <(\d+) x float> (%\S+|.*?[>)]), (.*)")
_ZERO = re.compile(r"0x[08]0{15}")


def kept(ir: str) -> str:
    return _COMPARISON.sub(_on_integers, ir)


def _on_integers(comparison: re.Match[str]) -> str:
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
