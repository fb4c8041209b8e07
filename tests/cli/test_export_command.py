"""``poolkit export``."""

from pathlib import Path

import pytest

import poolkit as pk


def test_it_writes_what_the_kernel_exports(run):
    printed = run(
        "export stem --op avg --shape 1,12,12,64 --dtype uint8 --layout NHWC --scale 0.05 "
        "--zero-point 128 --kernel 3 --stride 2 --padding 1 --no-count-include-pad --convention acl "
        "--target aarch64-linux-gnu --cpu cortex-a53"
    )
    src = pk.TensorInfo((1, 12, 12, 64), "uint8", "NHWC", pk.Quantization(0.05, 128))
    info = pk.PoolingInfo("avg", 3, 2, 1, count_include_pad=False, convention="acl")
    wanted = pk.Pool2dKernel.configure(src, None, info).export(
        "py", "stem", target="aarch64-linux-gnu", cpu="cortex-a53"
    )
    assert [Path(line).read_bytes() for line in printed.splitlines()] == [
        path.read_bytes() for path in wanted
    ]


@pytest.mark.parametrize(
    ("flags", "line"),
    [
        ("--op unpool --kernel 2 --convention acl", "/* indices: uint32 [1, 2, 8, 8] as NCHW */"),
        ("--op roi_align --boxes 3 --output-size 2x4", "#define F_OUT_SHAPE {3, 2, 2, 4}"),
        ("--op block_median --kernel 1,2,2,2", "#define F_OUT_SHAPE {1, 1, 4, 4}"),
        ("--op block_sum --kernel 4", "#define F_OUT_SHAPE {1, 2, 2, 2}"),
        ("--op lp --norm-type 3 --kernel 2", "#define F_NORM_TYPE 3.0f"),
        ("--kernel 2 --dilation 2x3", "#define F_OUT_SHAPE {1, 2, 3, 3}"),
        ("--kernel 2 --dtype int8 --scale 0.5 --out-scale 0.25", "#define F_OUT_SCALE 0.25f"),
        ("--op roi_pool --dtype int8 --scale 0.5 --out-zero-point -7", "#define F_OUT_ZERO_POINT (-7)"),
        ("--kernel 2 --clamp 0,inf", "#define F_CLAMP {0.0f, INFINITY}"),
        ("--op unpool --kernel 2 --output-size 17", "#define F_OUT_SHAPE {1, 2, 17, 17}"),
        ("--op sobel --dtype uint8 --border constant", '#define F_BORDER "constant"'),
        ("--op phase --convention acl", '#define F_CONVENTION "acl"'),
        ("--op magnitude --dynamic", "int f_output_shape(f_sizes *sizes);"),
        ("--op avg --output-size 1", "#define F_OUT_SHAPE {1, 2, 1, 1}"),
        ("--op sobel --dtype uint8 --size 7", "/* out1: int32 [1, 2, 8, 8] as NCHW */"),
    ],
)
def test_the_flags_reach_the_header(run, flags, line):
    run(f"export f --shape 1,2,8,8 --folder out {flags}")
    assert line in Path("out/f.h").read_text().splitlines()


def test_the_layout_gives_the_rank(run):
    run("export line --shape 1,2,8 --layout NCL --kernel 3 --stride 1 --padding 0,2")
    run("export volume --shape 1,4,6,8,2 --layout NDHWC --kernel 1,2,2")
    assert "LINE_OUT_SHAPE {1, 2, 8}" in Path("line.h").read_text()
    assert "VOLUME_OUT_SHAPE {1, 4, 3, 4, 2}" in Path("volume.h").read_text()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("../f", "must be a C identifier"),
        ("f --kernel 2 --target mips", "target='mips' must be one of"),
        ("f --op conv", "--op='conv' must be one of"),
        ("f --zero-point 3", "needs --scale"),
        ("f --kernel 2 --clamp 6", "--clamp '6' must be two numbers"),
        ("f --out-scale 3", "needs --scale"),
        ("f", "--op max needs --kernel, or --output-size"),
        ("f --op block_sum", "--op block_sum needs --kernel"),
        ("f --op sobel --dtype uint8 --scale 2", "--scale is for max, min, .* and not for --op sobel"),
        ("f --op block_mean --kernel 2 --stride 1", "--stride is for"),
        ("f --op roi_pool --aligned", "--aligned is for roi_align,"),
        ("mine", "mine.h exists; pass --force"),
    ],
)
def test_errors(run, flags, message):
    Path("mine.h").write_text("kept")
    with pytest.raises(SystemExit, match=message):
        run(f"export {flags} --shape 1,2,8,8")
    assert [path.read_text() for path in Path().glob("*.[oh]")] == ["kept"]
