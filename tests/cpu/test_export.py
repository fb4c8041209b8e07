"""Exports with their sizes compiled in, called from C on this machine and under emulators."""

import re
import subprocess
from itertools import product, starmap

import numpy as np
import pytest

import poolkit as pk
from benchmarks.arm.driver import MACHINES, Call
from poolkit.cpu.codegen import target as host
from poolkit.cpu.export.files import export
from support import cases, needs
from support.exports import assert_right, drawn, driver_for
from support.plans import problem_of

BAD_INPUT, BAD_CALL = 1, 2


def check_calls(folder, machine, layers):
    """Every other call runs in three parts. The guard is before the arrays of every third."""
    driver, calls = driver_for(folder, machine), []
    for number, (name, case, problem) in enumerate(layers):
        driver.add(name, problem)
        tensors = problem.inputs + problem.outputs
        calls.append(Call(name, tensors, case.arrays, parts=1 + number % 2 * 2, at_end=number % 3 > 0))
    driver.link()
    for (_, case, _), reply in zip(layers, driver.run(calls), strict=True):
        assert_right(reply, case, exactly=machine == "native")


def named(drawn_cases):
    return [(f"layer{number}", case, problem_of(case)) for number, case in enumerate(drawn_cases)]


@pytest.mark.heavy
@pytest.mark.parametrize("machine", MACHINES)
def test_a_c_program_gets_the_python_calls_results(tmp_path, machine):
    """The emulated x86 has only SSE2, and the bare AArch64 enforces the landing pads of branches."""
    check_calls(tmp_path, machine, [*drawn(700 + [*MACHINES].index(machine), 1)])


@pytest.mark.heavy
def test_a_large_maximum_with_a_stretch_of_nans(tmp_path):
    x = np.random.default_rng(0).standard_normal((1, 32, 100, 100), np.float32)
    x[:, 3:20, ::3, ::5] = np.nan
    check_calls(tmp_path, "native", named([cases.Case("max_pool2d", [x], (3, 2, 1))] * 2))


@pytest.mark.heavy
def test_layers_that_llvm_cannot_compile_for_helium_as_they_are(tmp_path):
    rng, last = np.random.default_rng(0), {"layout": "NHWC"}
    steps = {"quant": pk.Quantization(0.5, 3), "out_quant": pk.Quantization(0.7, 5)}
    hangs = cases.Case("avg_pool2d", [cases.values(rng, (1, 9, 8, 3), "uint8")], (2,), last | steps)
    aborts = cases.Case("avg_pool2d", [rng.random((1, 9, 30, 3)).astype("float16")], (5, 1, 2), last, 1.0)
    check_calls(tmp_path, "cortex-m55", named([hangs, aborts]))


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
    check_calls(tmp_path, "neoverse-n1", named(neon_cases()))


@pytest.mark.heavy
def test_neon_multiplies_to_the_bits_of_a_division(tmp_path):
    """Sums of whole numbers are exact in any order, so only the division could differ."""
    x = np.random.default_rng(0).integers(-(2**16), 2**16, (1, 12, 12, 32)).astype(np.float32)
    x[..., :3] = -0.0, np.inf, -np.inf
    options = {"layout": "NHWC", "count_include_pad": False}
    check_calls(
        tmp_path, "cortex-a53", named(cases.Case("avg_pool2d", [x], (k, 1, 1), options) for k in (3, 7))
    )


@pytest.mark.heavy
def test_the_cortex_m4_compares_four_bytes_at_once(tmp_path):
    x = np.random.default_rng(0).integers(256, size=(1, 7, 9, 21), dtype=np.uint8)
    layers = product(
        ("max_pool2d", "min_pool2d"), ([x], [x.view(np.int8)]), [(3, 1, 1)], [{"layout": "NHWC"}]
    )
    check_calls(tmp_path, "cortex-m4", named(starmap(cases.Case, layers)))


@pytest.mark.heavy
@pytest.mark.parametrize("machine", ["armv7", "cortex-m55"])
def test_vector_units_that_flush_subnormals_still_find_their_maximum(tmp_path, machine):
    x = np.random.default_rng(0).standard_normal((1, 8, 8, 16), np.float32) * np.float32(1e-40)
    options = [{"layout": "NHWC", "return_indices": indexed} for indexed in (False, True)]
    check_calls(tmp_path, machine, named(cases.Case("max_pool2d", [x], (3, 2, 1), each) for each in options))


@pytest.mark.heavy
def test_a_32_bit_target_finds_adaptive_windows_whose_ends_take_more_bits(tmp_path):
    x = np.random.default_rng(0).integers(256, size=(1, 1, 100_003), dtype=np.uint8)
    check_calls(tmp_path, "armv7", named([cases.Case("adaptive_max_pool1d", [x], (70_001,))]))


@pytest.mark.heavy
@pytest.mark.parametrize("machine", ["native", "armv7"])
def test_bad_boxes_and_indices_return_a_status(tmp_path, machine):
    x, boxes = np.ones((1, 2, 8, 8), np.float32), np.float32([[0, 0, 0, 4, 4], [1, 0, 0, 4, 4]])
    bad = [cases.Case("roi_pool", [x, boxes], (2,))]
    bad += [cases.Case("max_unpool2d", [x, np.full(x.shape, index)], (2,)) for index in (256, 2**32 + 1)]
    driver, calls = driver_for(tmp_path, machine), []
    for name, case, problem in named(bad):
        driver.add(name, problem)
        calls += [Call(name, problem.inputs + problem.outputs, case.arrays, parts=parts) for parts in (1, 2)]
    driver.link()
    assert [reply.status for reply in driver.run(calls)] == [BAD_INPUT] * 6


@pytest.fixture
def kernel():
    src = pk.TensorInfo((1, 8, 6, 16), "uint8", "NHWC", pk.Quantization(0.5, 3))
    return pk.Pool2dKernel.configure(src, None, pk.PoolingInfo("avg", 3, 2, "same", convention="tflite"))


@pytest.mark.heavy
def test_bad_calls_return_a_status_to_a_cpp_program(kernel, tmp_path):
    kernel.export(tmp_path, "pool")
    (tmp_path / "main.cpp").write_text(f"""
        #include "pool.h"
        int main() {{
            uint8_t x[1] = {{}};
            return pool(x, x, x, 2, 2) != {BAD_CALL} || pool(x, 0, x, 0, 1) != {BAD_CALL};
        }}
    """)
    command = [needs.program("g++"), "-Wall", "-Wextra", "-Wpedantic", "-Werror", "main.cpp", "pool.o"]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert subprocess.run(tmp_path / "a.out").returncode == 0


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("target", "compiler", "check", "features"),
    [
        ("x86-64", "x86_64-linux-gnu-gcc", "cet-report=error", "IBT, SHSTK"),
        ("aarch64-linux-gnu", "aarch64-linux-gnu-gcc", "force-bti", "BTI, PAC"),
    ],
)
def test_a_library_keeps_its_branch_protection(kernel, tmp_path, target, compiler, check, features):
    code, _ = kernel.export(tmp_path, "pool", target=target)
    linking = ["-shared", "-nostdlib", f"-Wl,--fatal-warnings,-z,{check}"]
    subprocess.run([needs.program(compiler), *linking, code, "-o", tmp_path / "pool.so"], check=True)
    assert features in subprocess.check_output(["readelf", "--notes", tmp_path / "pool.so"], text=True)


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("target", "magic"), [("aarch64-linux-android", b"\x7fELF"), ("arm64-apple-macos", b"\xcf\xfa\xed\xfe")]
)
def test_targets_that_are_only_built(tmp_path, target, magic):
    for name, _, problem in drawn(700, 1):
        assert export(problem, tmp_path, name, target)[0].read_bytes().startswith(magic)


@pytest.mark.heavy
def test_llvm_knows_every_processor(tmp_path):
    script = f"""
    from poolkit.cpu.export.targets import SYSTEMS
    kernel = pk.Pool2dKernel.configure(pk.TensorInfo((4, 4), "uint8"), None, pk.PoolingInfo("max", 1))
    for target in ("arm64-apple-ios", "x86-64", "armv7-linux-gnueabihf", "arm-none-eabi"):
        for cpu in SYSTEMS[target]:
            kernel.export({str(tmp_path)!r}, "pool", target=target, cpu=cpu)
    """
    assert needs.python(script) == ""


def test_the_header_describes_the_layer_and_the_processor(kernel, tmp_path):
    code, header = kernel.export(tmp_path / "new", "pool", target="aarch64-linux-gnu", cpu="cortex-a76")
    assert (code.name, header.name) == ("pool.o", "pool.h")
    assert {
        "/* x: uint8 [1, 8, 6, 16] as NHWC */",
        "#define POOL_OUT_SHAPE {1, 4, 3, 16}",
        "#define POOL_X_SCALE 0.5f",
        "#define POOL_OUT_ZERO_POINT 3",
        '#define POOL_PADDING "same"',
        "#define POOL_PADDING_CELLS {0, 1, 0, 1}",
        "#define POOL_COUNT_INCLUDE_PAD 0",
        '#define POOL_CONVENTION "tflite"',
        '#define POOL_CONVENTION_TIES "away_stored"',
        '#define POOL_CPU_FEATURES "neon fullfp16"',
        "int pool(const uint8_t *x, uint8_t *out, void *workspace, int part, int parts);",
    } <= {*header.read_text().splitlines()}


def test_only_native_asks_for_this_processor(kernel, tmp_path):
    headers = (kernel.export(tmp_path, "pool", cpu=cpu)[1].read_text() for cpu in (None, "native"))
    default, native = (re.search(r'POOL_CPU "(.*)"', header)[1] for header in headers)
    assert default in ("x86-64", "generic")
    assert native == host.host_target().model


@pytest.mark.parametrize(("found", "feature"), [(["ASIMDHP"], "+fullfp16"), ([], "-fullfp16")])
def test_an_arm_host_has_float16_arithmetic_if_numpy_finds_it(monkeypatch, found, feature):
    monkeypatch.delenv("POOLKIT_CPU", raising=False)
    monkeypatch.setattr(host, "_host", lambda: ("aarch64-unknown-linux-gnu", "generic", {"neon": True}))
    monkeypatch.setattr(np, "show_config", lambda mode: {"SIMD Extensions": {"found": found}})
    assert feature in host.host_target.__wrapped__().features.split(",")


@pytest.mark.parametrize("target", ["armv7-linux-gnueabihf", "arm-none-eabi"])
@pytest.mark.parametrize(("side", "strides"), [(2**15 + 1, None), (2, (2**32, 1))])
def test_a_32_bit_target_refuses_what_it_cannot_address(tmp_path, target, side, strides):
    src = pk.TensorInfo((side, side), "uint8", strides=strides)
    kernel = pk.Pool2dKernel.configure(src, None, pk.PoolingInfo("max", 2), device="reference")
    with pytest.raises(ValueError, match=r"x, of shape .* must span at most 2\*\*30"):
        kernel.export(tmp_path, "pool", target=target)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"name": "2x2"}, "name='2x2' must be a C identifier"),
        ({"name": "../pool"}, "must be a C identifier"),
        ({"name": "class"}, "do not reserve"),
        ({"target": "riscv64-linux-gnu"}, "target='riscv64-linux-gnu' must be one of 'aarch64-linux-gnu'"),
        ({"target": "arm-none-eabi", "cpu": "native"}, "cpu='native' is this machine's"),
        ({"target": "x86-64", "cpu": "cortex-a53"}, "cpu='cortex-a53' must be one of 'x86-64'"),
    ],
)
def test_errors(kernel, tmp_path, arguments, message):
    with pytest.raises(ValueError, match=message):
        kernel.export(tmp_path, **{"name": "pool"} | arguments)
    assert not [*tmp_path.iterdir()]
