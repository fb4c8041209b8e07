"""``poolkit.onnx.OPS`` on ONNX's own node tests, and against ONNX Runtime."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import poolkit as pk
from support import needs

pytestmark = pytest.mark.heavy


def evaluate(model, inputs):
    ours = needs.module("poolkit.onnx").OPS
    evaluator = needs.module("onnx.reference").ReferenceEvaluator(model, new_ops=ours)
    assert all(type(node) in ours for node in evaluator.rt_nodes_)
    return evaluator.run(None, dict(zip(evaluator.input_names, inputs, strict=True)))


def model_of(op, inputs, outputs=1, opset=19, **attributes):
    helper, names = needs.module("onnx.helper"), [f"x{i}" for i in range(len(inputs))]
    results = [f"y{i}" for i in range(outputs)]
    described = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
        for name, a in zip(names, inputs, strict=True)
    ]
    graph = helper.make_graph(
        [helper.make_node(op, names, results, **attributes)],
        op,
        described,
        [*map(helper.make_empty_tensor_value_info, results)],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=9)


@pytest.mark.filterwarnings("ignore")
def test_all_node_tests():
    operators, passed = {op.__name__ for op in needs.module("poolkit.onnx").OPS}, 0
    for case in needs.module("onnx.backend.test.case.node").collect_testcases(None):
        if [node.op_type in operators for node in case.model.graph.node] == [True]:
            ((inputs, expected),) = case.data_sets
            for result, wanted in zip(evaluate(case.model, inputs), expected, strict=True):
                assert_allclose(result, wanted, case.rtol, case.atol, err_msg=case.name, strict=True)
            passed += 1
    assert passed >= 66


@pytest.mark.parametrize("counts", [0, 1])
def test_counted_padding_takes_in_the_overhang_as_in_the_node_tests(counts):
    x = np.full((1, 1, 4), 6, np.float32)
    model = model_of("AveragePool", [x], kernel_shape=[3], strides=[2], ceil_mode=1, count_include_pad=counts)
    assert evaluate(model, [x])[0].ravel().tolist() == [6, 4 if counts else 6]


RNG = np.random.default_rng(0)
X, VOLUME = RNG.standard_normal((2, 3, 19, 23), np.float32), RNG.standard_normal((2, 2, 5, 6, 7), np.float32)
BOXES = np.sort(RNG.uniform(-4, 50, (40, 2, 2)), axis=1).reshape(-1, 4).astype(np.float32)
BATCH = RNG.integers(0, 2, 40)


@pytest.mark.parametrize(
    ("op", "inputs", "options"),
    [
        (
            "MaxRoiPool",
            [X, np.column_stack([BATCH, BOXES]).astype(np.float32)],
            {"pooled_shape": [3, 4], "spatial_scale": 0.5},
        ),
        ("RoiAlign", [X, BOXES, BATCH], {"opset": 10, "output_height": 3, "spatial_scale": 0.5}),
        ("RoiAlign", [X, BOXES, BATCH], {"output_width": 3, "spatial_scale": 0.5, "mode": "max"}),
        (
            "MaxPool",
            [VOLUME],
            {"outputs": 2, "kernel_shape": [2, 3, 2], "storage_order": 1, "pads": [1, 0, 1, 0, 1, 1]},
        ),
        ("LpPool", [X], {"p": 3, "kernel_shape": [3, 2], "strides": [2, 2]}),
        ("GlobalLpPool", [VOLUME], {"p": 1}),
    ],
)
def test_against_onnx_runtime(op, inputs, options):
    model = model_of(op, inputs, **options)
    session = needs.module("onnxruntime").InferenceSession(model.SerializeToString())
    wanted = session.run(None, {f"x{i}": array for i, array in enumerate(inputs)})
    for ours, theirs in zip(evaluate(model, inputs), wanted, strict=True):
        assert_allclose(ours, theirs, 1e-5, 1e-5, strict=True)


def test_onnx_runtime_counts_the_overhang_of_a_quantised_mean():
    """A departure that docs/conventions.md lists."""
    models, runtime = (needs.module(f"benchmarks.peers.onnx_{name}") for name in ("models", "runtime"))
    x, constants = np.full((1, 1, 4, 4), 100, np.uint8), [np.float32(1), np.uint8(0)] * 2
    window = {"kernel_shape": [3, 3], "strides": [2, 2], "ceil_mode": 1, "count_include_pad": 1}
    theirs = runtime.session(models.model("QLinearAveragePool", [x], constants, **window), [x])()[0]
    assert theirs.ravel().tolist() == [100, 67, 67, 44]
    assert_array_equal(pk.avg_pool2d(x, 3, 2, ceil_mode=True, count_include_pad=True, convention="onnx"), 100)
