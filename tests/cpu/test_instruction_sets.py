"""The inner loops hold vector instructions, on x86 and, under qemu, on AArch64."""

import pytest

from support import needs

INNER_LOOPS = r"""
import re

def inner_loops(kernel):
    # A loop runs from a label to the last jump back to it. An inner one holds no other.
    code = kernel._executable.assembly()
    labels = re.finditer(r"^(\.LBB\w+):", code, re.M)
    spans = [(label.start(), code.rfind(label[1] + "\n")) for label in labels]
    loops = [(start, end) for start, end in spans if start < end]
    return "".join(code[a:b] for a, b in loops if not any(a < c and d < b for c, d in loops))

for layout, shape in (("NCHW", (1, 64, 112, 112)), ("NHWC", (1, 112, 112, 64))):
    for (dtype, op), instruction in EXPECTED.items():
        src, info = pk.TensorInfo(shape, dtype, layout), pk.PoolingInfo(op, 3, 2, 1)
        kernel = pk.Pool2dKernel.configure(src, None, info)
        assert kernel.name.endswith(TARGET), kernel.name
        assert re.search(instruction, inner_loops(kernel)), (kernel.name, instruction)
"""


def expecting(target, *instructions):
    kinds = [("uint8", "max"), ("float32", "avg"), ("uint8", "avg")]
    return f"TARGET, EXPECTED = {target!r}, {dict(zip(kinds, instructions, strict=True))}\n{INNER_LOOPS}"


def test_x86_inner_loops(level):
    register = {"avx512": "zmm", "avx2": "ymm"}.get(level, "xmm")
    needs.python(
        expecting(level, *(f"{name}.*{register}" for name in ("pmaxub", "addps", "paddw"))), POOLKIT_CPU=level
    )


def test_an_unknown_instruction_set_is_refused():
    script = "from poolkit.api.backends import survey; print(survey()[1]['cpu'])"
    assert "POOLKIT_CPU='mmx' must be one of" in needs.python(script, POOLKIT_CPU="mmx")


@pytest.mark.heavy
@pytest.mark.parametrize(("core", "first"), [("cortex-a53", 0), ("neoverse-n1", 100)])
def test_aarch64(core, first):
    """The Neoverse N1 has float16 arithmetic, and the Cortex-A53 does not."""
    root = needs.ROOT / ".cache" / "aarch64"
    if not (root / "site").exists():
        needs.missing("needs an AArch64 Python; tools/aarch64-root.sh makes one")
    script = (
        expecting("neon", r"umax\s.*\.16b", r"fadd\s.*\.4s", r"add\w*\s.*\.8h")
        + f"""
from support import cases
pk.set_num_threads(3)
for operator in cases.DRAWS:
    for seed in range({first}, {first} + (24 if operator == "pool2d" else 6)):
        cases.check(cases.draw(operator, seed), "cpu")
x = np.random.default_rng(0).standard_normal((8, 300, 300)).astype(np.float16)
assert cases.check(cases.Case("avg_pool2d", [x], (3, 2, 1), {{}}, 1.0), "cpu")
"""
    )
    emulator = needs.program("qemu-aarch64"), "-cpu", core, "-L", str(root)
    environment = {
        "PYTHONHOME": str(root / "usr"),
        "PYTHONPATH": f"{root / 'site'}:{needs.ROOT / 'src'}:{needs.TESTS}",
    }
    needs.python(
        script,
        *emulator,
        interpreter=str(root / "usr/bin/python3"),
        timeout=1200,
        POOLKIT_CPU="",
        **environment,
    )
