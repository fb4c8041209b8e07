"""OpenVINO. A channels-last row is the same model with that layout declared for its tensors."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import openvino

from benchmarks.options import Options
from benchmarks.peers import Contender, onnx_models
from benchmarks.race import Call
from benchmarks.workloads import Row


def _request(row: Row, model: bytes, inputs: Sequence[Any], threads: int) -> Call:
    core = openvino.Core()
    steps = openvino.preprocess.PrePostProcessor(core.read_model(model))
    if row.layout == "NHWC":
        for port in (steps.input(0), steps.output(0)):
            port.tensor().set_layout(openvino.Layout("NHWC"))
            port.model().set_layout(openvino.Layout("NCHW"))
    options = {
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",
        "ENABLE_HYPER_THREADING": True,
    }
    request = core.compile_model(
        steps.build(), "CPU", options | {"ENABLE_CPU_PINNING": False}
    ).create_infer_request()
    for index, array in enumerate(inputs):
        request.set_input_tensor(index, openvino.Tensor(array, shared_memory=True))
    return lambda: [*request.infer(share_outputs=True).values(), inputs]  # The request only borrows them.


def contenders(row: Row, arrays: Sequence[Any], options: Options) -> Iterator[Contender]:
    if row.op == "unpool":
        return
    planar = arrays[0].transpose([row.layout.index(axis) for axis in "NCHW"])
    found = onnx_models.for_row(replace(row, layout="NCHW"), [planar, *arrays[1:]], contributed=False)
    if found:
        yield "OpenVINO", lambda: _request(row, found[0], [arrays[0], *found[1][1:]], options.threads)
