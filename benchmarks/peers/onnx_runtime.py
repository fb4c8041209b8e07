"""ONNX Runtime."""

from collections.abc import Iterator, Sequence
from typing import Any

import onnxruntime

from benchmarks.options import Options
from benchmarks.peers import Contender, onnx_models
from benchmarks.race import Call
from benchmarks.workloads import Row


def session(model: bytes, inputs: Sequence[Any], threads: int = 1) -> Call:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    runner = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    feed = {f"x{i}": x for i, x in enumerate(inputs)}
    return lambda: runner.run(None, feed)


def contenders(row: Row, arrays: Sequence[Any], options: Options) -> Iterator[Contender]:
    if found := onnx_models.for_row(row, arrays, contributed=True):
        yield "ONNX Runtime", lambda: session(*found, options.threads)
