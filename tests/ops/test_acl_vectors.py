"""The outputs that the Arm Compute Library really produced; see ``data/acl_vectors/README.md``."""

import json
from dataclasses import replace

import numpy as np
import pytest

import poolkit as pk
from support.needs import TESTS

FOLDER = TESTS / "data" / "acl_vectors"
CASES = json.loads((FOLDER / "manifest.json").read_text())["cases"]


def run(case, arrays, device):
    params, inputs = case["params"], [arrays[name] for name in case["inputs"]]
    if case["op"] == "magnitude":
        return pk.magnitude(*inputs, norm=params["norm"], device=device)
    if case["op"] == "phase":
        return pk.phase(*inputs, signed=params["phase_type"] == "signed", convention="acl", device=device)
    options = {"layout": case["layout"], "convention": pk.Convention.named("acl"), "device": device}
    for name, end in (("quant", "input"), ("out_quant", "output")) if case["quantization"] else ():
        options[name] = pk.Quantization(*map(case["quantization"][end].get, ("scale", "offset")))
    if case["op"] == "roi_pool":
        return pk.roi_pool(*inputs, params["output_size"], params["spatial_scale"], **options)
    window = params["kernel"], params["stride"], params["padding"]
    if case["op"] == "max_unpool2d":
        return pk.max_unpool2d(*inputs, *window, output_size=params["output_size"], **options)
    if params["kernel"] is None:
        window = ([inputs[0].shape[case["layout"].index(axis)] for axis in "HW"],)
    if params["pool_type"] == "max":
        options["return_indices"] = params["indices"] is not None
    else:
        options["count_include_pad"] = not params["exclude_padding"]
    if params["indices"] == "kernel":
        options["convention"] = replace(options["convention"], indices="window")
    pool = getattr(pk, f"{params['pool_type']}_pool2d")
    return pool(*inputs, *window, ceil_mode=params["ceil_mode"], **options)


@pytest.mark.parametrize("case", CASES, ids=[case["id"] for case in CASES])
def test_vector(case, device):
    with np.load(FOLDER / case["file"]) as archive:
        arrays = {key.split("/")[1]: archive[key] for key in archive if key.startswith(f"{case['id']}/")}
    result = run(case, arrays, device)
    if "indices" in case["outputs"]:
        result, indices = result
        np.testing.assert_array_equal(indices, arrays["indices"], strict=True)
    expected = arrays["y" if case["status"] == "ok" else "y_rule"]
    assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
    error = abs(result.astype(np.float64) - expected)
    if case["tolerance"]["wrap"]:
        error = np.minimum(error, case["tolerance"]["wrap"] - error)
    quantization = case["quantization"] or {"input": None, "output": None}
    exact = case["status"] != "ok" and quantization["input"] == quantization["output"]
    assert error.max() <= (0 if exact else case["tolerance"]["atol"])
