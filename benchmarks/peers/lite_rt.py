"""LiteRT, which runs XNNPACK. It takes channels-last float32 and 8-bit data."""

from collections.abc import Iterator, Sequence
from typing import Any

import flatbuffers
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

import poolkit as pk
from benchmarks.options import Options
from benchmarks.peers import Contender
from benchmarks.race import Call
from benchmarks.workloads import QUANT, Row


def _table(kind: str, **fields: Any) -> Any:
    table = getattr(schema, f"{kind}T")()
    vars(table).update(fields)
    return table


def pooling(
    op: str,
    x: Any,
    kernel: Sequence[int],
    stride: Sequence[int],
    same: bool,
    quant: pk.Quantization,
    threads: int = 1,
    activation: str = "NONE",
) -> Call:
    """A call that leaves the input where it is, and returns a view of the output."""
    sides = zip(x.shape[1:3], kernel, stride, strict=True)
    pooled = (x.shape[0], *((n - (1 if same else k)) // s + 1 for n, k, s in sides), x.shape[3])
    steps = _table("QuantizationParameters", scale=[quant.scale], zeroPoint=[quant.zero_point])
    described = {
        "type": getattr(schema.TensorType, x.dtype.name.upper()),
        "quantization": steps if x.itemsize == 1 else None,
    }
    window = {"filterHeight": kernel[0], "filterWidth": kernel[1], "strideH": stride[0], "strideW": stride[1]}
    window["fusedActivationFunction"] = getattr(schema.ActivationFunctionType, activation)
    options = _table("Pool2DOptions", padding=schema.Padding.SAME if same else schema.Padding.VALID, **window)
    ends = {"inputs": [0], "outputs": [1]}
    operator = _table(
        "Operator", builtinOptionsType=schema.BuiltinOptions.Pool2DOptions, builtinOptions=options, **ends
    )
    tensors = [_table("Tensor", shape=list(shape), **described) for shape in (x.shape, pooled)]
    code = schema.BuiltinOperator.MAX_POOL_2D if op == "max" else schema.BuiltinOperator.AVERAGE_POOL_2D
    model = _table(
        "Model",
        version=3,
        operatorCodes=[_table("OperatorCode", builtinCode=code, deprecatedBuiltinCode=code, version=2)],
        subgraphs=[_table("SubGraph", tensors=tensors, operators=[operator], **ends)],
        buffers=[_table("Buffer")],
    )
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    interpreter = Interpreter(model_content=bytes(builder.Output()), num_threads=threads)
    interpreter.allocate_tensors()
    interpreter.set_tensor(0, x)
    output = interpreter.tensor(1)
    return lambda: interpreter.invoke() or output()


def contenders(row: Row, arrays: Sequence[Any], options: Options) -> Iterator[Contender]:
    if row.layout == "NHWC" and row.dtype != "float16" and row.op in ("max", "avg", "global"):
        side, stride, padding = row.window or (None, 1, 0)
        kernel = [side] * 2 if side else row.size[1:]
        yield (
            "LiteRT",
            lambda: pooling(row.op, arrays[0], kernel, [stride] * 2, padding > 0, QUANT, options.threads),
        )
