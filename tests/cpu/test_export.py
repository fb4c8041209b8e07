"""Exports, linked into one C program that runs on this machine and under an emulator."""

import platform
import subprocess

import numpy as np
import pytest

import poolkit as pk
from poolkit.core.tensor import byte_span
from poolkit.cpu.export.files import export
from support import cases, needs
from support.plans import problem_of

FORWARD = [name for name in cases.DRAWS if "backward" not in name]
WARNINGS = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]
PRELUDE = """
#include <stdio.h>
#include <stdlib.h>

static char *load(const char *path, size_t size) {
    char *bytes = (char *)calloc(size, 1);
    FILE *file = fopen(path, "rb");
    if (file && (fread(bytes, 1, size, file) != size || fclose(file))) abort();
    return bytes;
}

static void save(const char *path, const char *bytes, size_t size) {
    FILE *file = fopen(path, "wb");
    if (fwrite(bytes, 1, size, file) != size || fclose(file)) abort();
}
"""


def view(raw, tensor):
    return np.ndarray(tensor.shape, tensor.dtype, raw, -byte_span(tensor)[0], tensor.strides)


def room(tensor):
    return np.zeros(np.diff(byte_span(tensor)), np.uint8)


def call_in_c(folder, name, problem, inputs, parts):
    """A block of C that runs every part of an export on arrays in files, and prints the statuses' OR."""
    tensors, lines = problem.inputs + problem.outputs, ["int status = 0;"]
    for number, tensor in enumerate(tensors):
        raw = room(tensor)
        if number < len(inputs):
            view(raw, tensor)[...] = inputs[number]
            raw.tofile(folder / f"{name}.{number}")
        lines.append(f'char *a{number} = load("{name}.{number}", {raw.size});')
    arrays = ", ".join(f"(void *)(a{i} + {-byte_span(tensor)[0]})" for i, tensor in enumerate(tensors))
    workspace = f'load("", {name.upper()}_WORKSPACE_BYTES + 1) + 1'
    lines += [f"status |= {name}({arrays}, {workspace}, {part}, {parts});" for part in range(parts)]
    lines += [f'save("{name}.{i}", a{i}, {room(tensors[i]).size});' for i in range(len(inputs), len(tensors))]
    return "{\n" + "\n".join([*lines, 'printf("%d ", status);']) + "\n}"


def run_program(folder, names, body, arm=False):
    includes = "".join(f'#include "{name}.h"\n' for name in names)
    (folder / "main.c").write_text(
        f"{includes}{PRELUDE}int main(void) {{\n{body}\n(void)load, (void)save;\nreturn 0;\n}}\n"
    )
    compiler = [needs.program("aarch64-linux-gnu-gcc"), "-static"] if arm else [needs.program("gcc")]
    objects = [f"{name}.o" for name in names]
    subprocess.run([*compiler, "-std=c99", *WARNINGS, "main.c", *objects, "-lm"], cwd=folder, check=True)
    (folder / "headers.cpp").write_text(includes)
    subprocess.run([needs.program("g++"), "-fsyntax-only", *WARNINGS, "headers.cpp"], cwd=folder, check=True)
    emulator = [needs.program("qemu-aarch64")] if arm else []
    return subprocess.check_output([*emulator, "./a.out"], cwd=folder, text=True).split()


def check_calls(folder, calls, target, cpu):
    """Every other call runs in three parts."""
    body = ""
    for number, (name, case, problem) in enumerate(calls):
        export(problem, folder, name, target, cpu)
        body += call_in_c(folder, name, problem, case.arrays, 1 + 2 * (number % 2))
    assert run_program(folder, [name for name, *_ in calls], body, arm=bool(cpu)) == ["0"] * len(calls)
    for name, case, problem in calls:
        for number, (tensor, wanted) in enumerate(
            zip(problem.outputs, case("cpu"), strict=True), len(case.arrays)
        ):
            result = view(np.fromfile(folder / f"{name}.{number}", np.uint8), tensor)
            # Another vector width adds floats in another order.
            cases.assert_same(result, wanted, case.scale if target else None, str(case), case.roundings)


def drawn(count):
    """Valid calls of every forward operator, with their problems."""
    for operator in FORWARD:
        for seed in range(count):
            case = cases.draw(operator, 700 + seed)
            if (problem := problem_of(case)) and problem.dst.size:
                yield f"{operator}_{seed}", case, problem


@pytest.mark.heavy
@pytest.mark.skipif(platform.machine() != "x86_64", reason="links for x86-64 and emulates Arm")
@pytest.mark.parametrize(
    ("target", "cpu"),
    [
        (None, None),
        ("x86-64", None),
        ("aarch64-linux-gnu", "cortex-a53"),
        ("aarch64-linux-gnu", "neoverse-v1"),
    ],
)
def test_a_c_program_gets_the_python_calls_results(tmp_path, target, cpu):
    check_calls(tmp_path, [*drawn(2)], target, cpu)


@pytest.mark.heavy
def test_a_large_maximum_with_a_stretch_of_nans(tmp_path):
    x = np.random.default_rng(0).standard_normal((1, 32, 100, 100), np.float32)
    x[:, 3:20, ::3, ::5] = np.nan
    case = cases.Case("max_pool2d", [x], (3, 2, 1))
    check_calls(tmp_path, [(name, case, problem_of(case)) for name in ("whole", "in_parts")], None, None)


def neon_cases():
    """Layers whose NEON code differs from x86's, on data with NaNs of both signs, infinities and zeros."""
    rng = np.random.default_rng(0)
    awkward = np.array([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 0.0, -0.0, -1, 1e-7, -1e-40])
    for number, (layout, shape, window) in enumerate(
        [
            ("NHWC", (1, 7, 9, 70), (3, 1, 1)),
            ("NHWC", (1, 6, 9, 300), (3, 2, 1)),
            ("NHWC", (1, 4, 5, 300), ((4, 5),)),
            ("NCHW", (1, 2, 12, 37), (5, 1, 2)),
            ("NCHW", (1, 2, 8, 70), (2,)),
        ]
    ):
        for turn, dtype in enumerate(("float32", "float16", "float64"), number):
            op, sign = (("max", -1), ("min", 1))[turn % 2]
            x = np.where(rng.random(shape) < 0.1, rng.choice(awkward, shape), sign * rng.random(shape))
            yield cases.Case(f"{op}_pool2d", [x.astype(dtype)], window, {"layout": layout})
        x = rng.standard_normal(shape).astype(("float32", "float16")[number % 2])
        yield cases.Case("avg_pool2d", [x], window, {"layout": layout}, 1.0)
    for layout, shape in (("NHWC", (1, 4, 6, 21)), ("NCHW", (1, 2, 4, 42))):
        values, indices = pk.max_pool2d(rng.random(shape, np.float32), 2, layout=layout, return_indices=True)
        for given in (indices, indices, *[np.roll(indices, 1, 2)] * 2):  # Each in one part and in three.
            yield cases.Case("max_unpool2d", [values, given], (2,), {"layout": layout})


@pytest.mark.heavy
def test_neon_gives_the_same_bytes(tmp_path):
    calls = [(f"layer{number}", case, problem_of(case)) for number, case in enumerate(neon_cases())]
    check_calls(tmp_path, calls, "aarch64-linux-gnu", "neoverse-n1")


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("target", "magic"), [("aarch64-linux-android", b"\x7fELF"), ("arm64-apple-macos", b"\xcf\xfa\xed\xfe")]
)
def test_targets_that_are_only_built(tmp_path, target, magic):
    for name, _, problem in drawn(1):
        assert export(problem, tmp_path, name, target)[0].read_bytes().startswith(magic)


@pytest.mark.heavy
def test_llvm_knows_every_processor(tmp_path):
    script = f"""
    from poolkit.cpu.export import targets
    kernel = pk.Pool2dKernel.configure(pk.TensorInfo((4, 4), "uint8"), None, pk.PoolingInfo("max", 1))
    arm = targets._ARMV8 + targets._ARM_WITH_FLOAT16
    for target, names in (("arm64-apple-ios", arm), ("x86-64", targets._X86)):
        for cpu in names:
            kernel.export({str(tmp_path)!r}, "pool", target=target, cpu=cpu)
    """
    assert needs.python(script) == ""


@pytest.mark.heavy
def test_bad_boxes_indices_and_calls_return_a_status(tmp_path):
    x, boxes = np.ones((1, 2, 8, 8), np.float32), np.float32([[0, 0, 0, 4, 4], [1, 0, 0, 4, 4]])
    body = ""
    for name, case in {
        "boxes": cases.Case("roi_pool", [x, boxes], (2,)),
        "indices": cases.Case("max_unpool2d", [x, np.full(x.shape, 256)], (2,)),
    }.items():
        export(problem := problem_of(case), tmp_path, name)
        body += "".join(call_in_c(tmp_path, name, problem, case.arrays, parts) for parts in (1, 2))
    body += 'float f; printf("%d %d", boxes(&f, &f, &f, &f, 2, 2), boxes(&f, 0, &f, &f, 0, 1));'
    assert run_program(tmp_path, ["boxes", "indices"], body) == ["1", "1", "1", "1", "2", "2"]


@pytest.fixture
def kernel():
    src = pk.TensorInfo((1, 8, 6, 16), "uint8", "NHWC", pk.Quantization(0.5, 3))
    return pk.Pool2dKernel.configure(src, None, pk.PoolingInfo("avg", 2))


def test_the_header_describes_the_arrays(kernel, tmp_path):
    code, header = kernel.export(tmp_path / "new", "pool", target="aarch64-linux-gnu")
    assert (code.name, header.name) == ("pool.o", "pool.h")
    assert {
        "/* x: uint8 [1, 8, 6, 16] as NHWC */",
        "#define POOL_OUT_SHAPE {1, 4, 3, 16}",
        "#define POOL_X_SCALE 0.5f",
        "#define POOL_OUT_ZERO_POINT (3)",
        "int pool(const uint8_t *x, uint8_t *out, void *workspace, int part, int parts);",
    } <= {*header.read_text().splitlines()}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"name": "2x2"}, "name='2x2' must be a C identifier"),
        ({"name": "../pool"}, "must be a C identifier"),
        ({"name": "class"}, "do not reserve"),
        ({"target": "riscv64-linux-gnu"}, "target='riscv64-linux-gnu' must be one of 'aarch64-linux-gnu'"),
        ({"target": "x86-64", "cpu": "cortex-a53"}, "cpu='cortex-a53' must be one of 'x86-64'"),
    ],
)
def test_errors(kernel, tmp_path, arguments, message):
    with pytest.raises(ValueError, match=message):
        kernel.export(tmp_path, **{"name": "pool"} | arguments)
    assert not [*tmp_path.iterdir()]
