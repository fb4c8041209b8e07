"""One-operator ONNX models, which ONNX Runtime and OpenVINO both load."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from benchmarks.workloads import QUANT, Row


def model(
    op: str, inputs: Sequence[Any], constants: Sequence[Any] = (), outputs: int = 1, **attributes: Any
) -> bytes:
    """The inputs are named ``x0``, ``x1`` and so on; constants follow them."""
    names, results = [f"x{i}" for i in range(len(inputs) + len(constants))], [f"y{i}" for i in range(outputs)]
    domain = "com.microsoft" if op.startswith(("QLinear", "Nhwc")) else ""
    graph = helper.make_graph(
        [helper.make_node(op, names, results, domain=domain, **attributes)],
        op,
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in zip(names, inputs, strict=False)
        ],
        [helper.make_empty_tensor_value_info(name) for name in results],
        [
            numpy_helper.from_array(np.asarray(c), name)
            for name, c in zip(names[len(inputs) :], constants, strict=True)
        ],
    )
    versions = [helper.make_opsetid("", 19), helper.make_opsetid("com.microsoft", 1)]
    return bytes(helper.make_model(graph, opset_imports=versions, ir_version=9).SerializeToString())


def for_row(row: Row, arrays: Sequence[Any], contributed: bool) -> tuple[bytes, Sequence[Any]] | None:
    """A model and its inputs. ``contributed`` allows ONNX Runtime's own 8-bit and channels-last operators."""
    last, window = row.layout == "NHWC", {}
    if row.op in ("max", "avg", "argmax", "unpool"):
        kernel, stride, padding = row.window
        window = {"kernel_shape": [kernel] * 2, "strides": [stride] * 2, "pads": [padding] * 4}
    if row.op == "avg":
        window["count_include_pad"] = 1
    if contributed and row.dtype == "uint8" and row.op in ("avg", "global"):
        op = "QLinearAveragePool" if row.op == "avg" else "QLinearGlobalAveragePool"
        constants = [np.float32(QUANT.scale), np.uint8(QUANT.zero_point)] * 2
        return model(op, arrays, constants, channels_last=last, **window), arrays
    if last:
        takes = contributed and (row.dtype, row.op) == ("uint8", "max")
        return (model("NhwcMaxPool", arrays, **window), arrays) if takes else None
    if row.op == "roi_pool":
        return model("MaxRoiPool", arrays, pooled_shape=[7, 7], spatial_scale=1 / row.window[1]), arrays
    if row.op == "roi_align":
        inputs = [arrays[0], arrays[1][:, 1:].copy(), arrays[1][:, 0].astype(np.int64)]
        sizes = {"output_height": 7, "output_width": 7, "spatial_scale": 1 / row.window[1]}
        mode = {"sampling_ratio": 2, "coordinate_transformation_mode": "output_half_pixel"}
        return model("RoiAlign", inputs, **sizes, **mode), inputs
    if row.op == "unpool":
        planes = np.arange(row.size[0]).reshape(-1, 1, 1) * (arrays[0][0, 0].size * row.window[1] ** 2)
        inputs = [arrays[0], arrays[1] + planes]
        return model("MaxUnpool", inputs, **window), inputs
    op = {"max": "MaxPool", "argmax": "MaxPool", "avg": "AveragePool", "global": "GlobalAveragePool"}.get(
        row.op
    )
    return (model(op, arrays, outputs=1 + (row.op == "argmax"), **window), arrays) if op else None
