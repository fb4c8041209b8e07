"""Exports that take their sizes at run time, called from C against guard pages."""

import math
from collections import namedtuple
from dataclasses import replace
from itertools import product

import numpy as np
import pytest

import poolkit as pk
from benchmarks.arm.driver import MACHINES, Call, fields_of
from poolkit.core.errors import BadContentError
from poolkit.cpu.export import arguments
from poolkit.ops.roi.problem import RoiProblem
from poolkit.ops.unpooling.problem import Unpooling
from support import cases, draws
from support.exports import OPERATORS, assert_right, drawn, driver_for
from support.plans import problem_of

BAD_INPUT, BAD_CALL, BAD_SIZE = 1, 2, 3
UNWRITTEN = 0xCD
Field = namedtuple("Field", "array name axis")


def resized(rng, case, problem):
    """The same layer on other arrays, which Python may refuse."""
    x, layout = case.arrays[0], problem.src.layout or ""
    shape = [draws.pick(rng, [size, size, 1, *rng.integers(1, [4, 12, 24]).tolist()]) for size in x.shape]
    while math.prod(shape) > 100_000:
        shape[np.argmax(shape)] //= 2

    def like(array, values):
        result = np.empty_like(array, shape=values.shape)
        result[...] = values
        return result

    arrays = [like(array, draws.values(rng, shape, array.dtype, not case.scale)) for array in case.arrays]
    if isinstance(problem, RoiProblem):
        boxes = case.arrays[1]
        arrays[1] = boxes[rng.integers(len(boxes), size=rng.integers(6))]
        arrays[1][:, 0] = rng.integers(shape[0] if "N" in layout else 1, size=len(arrays[1]))
    if isinstance(problem, Unpooling):
        arrays[1] = like(case.arrays[1], rng.integers(2, size=shape))
    options = dict(case.options)
    if "quant" in options:
        requantises = not isinstance(problem, Unpooling)
        options.pop("out_quant", None)
        options |= {"quant": case.options["quant"]} | draws.quantisation(rng, x.dtype.name, requantises)
    return replace(case, arrays=[draws.scatter(rng, arrays[0]), *arrays[1:]], options=options)


def call_of(name, exported, case, **how):
    """The outputs keep the order in memory that they were exported with. A refused case has no problem."""
    problem = problem_of(case)
    if problem is None:
        models = zip(exported.inputs, case.arrays, strict=True)
        inputs = [
            pk.TensorInfo(array.shape, model.dtype, model.layout, model.quant) for model, array in models
        ]
        tensors = [*inputs, *exported.outputs]
    else:
        tensors = [*problem.inputs]
        for model, output in zip(exported.outputs, problem.outputs, strict=True):
            packed = arguments.Array(model, output.shape, [0] * len(output.shape), ()).true_strides()
            tensors.append(pk.TensorInfo(output.shape, output.dtype, output.layout, output.quant, packed))
    return problem, Call(name, tensors, case.arrays, fields_of(tensors), **how)


def fields(problem):
    """The array, name and axis of each field of the struct."""
    return [
        Field(number, name, axis)
        for number, tensor in enumerate(problem.inputs + problem.outputs)
        for name, axis in [*product(("shape", "strides"), range(len(tensor.shape)))]
        + [("scale", 0), ("zero_point", 0)] * bool(tensor.quant)
    ]


def spoilt(call, problem, word):
    """The call with each size, stride, scale and zero point in turn made impossible."""
    top = 2 ** (8 * np.dtype(word).itemsize - 1)
    for number, field in enumerate(fields(problem)):
        tensor = call.tensors[field.array]
        values = {
            "shape": [-1, top - 1, -top, *[0] * arguments.least_size(problem, field.array, field.axis)],
            "strides": [top - 1, -top] * (tensor.shape[field.axis] > 1),
            "scale": [0, -1, math.nan, math.inf],
            "zero_point": [256, -129],
        }[field.name]
        is_output = field.array >= len(problem.inputs)
        if is_output and field.name == "shape" and not isinstance(problem, Unpooling):
            values.append(tensor.shape[field.axis] + 1)
        if is_output and field.name == "strides" and tensor.shape[field.axis] > 1 < tensor.dtype.itemsize:
            values.append(1)  # Its elements would overlap.
        for value in values:
            yield call._replace(sizes=[*call.sizes[:number], value, *call.sizes[number + 1 :]])


def assert_refused(reply, context):
    assert (reply.asked, reply.status, reply.is_fast) == (BAD_SIZE, BAD_SIZE, 0), context
    assert all((output.copy().view(np.uint8) == UNWRITTEN).all() for output in reply.outputs), context


def check_layers(folder, machine, layers, sizes=12):
    assert layers
    driver, rng, tried, bad = driver_for(folder, machine), np.random.default_rng(0), [], []
    for name, case, problem in layers:
        driver.add(name, problem, dynamic=True)
        for number in range(sizes):
            other = resized(rng, case, problem) if number else case
            how = {"parts": 1 + number % 2 * 2, "at_end": number % 3 > 0}
            tried.append((other, *call_of(name, problem, other, **how)))
        small = min((call for _, valid, call in tried[-sizes:] if valid and valid.dst.size), key=bytes_of)
        bad += spoilt(small, problem, driver.machine.word)
    driver.link()
    replies = driver.run([call for *_, call in tried] + bad)
    for (case, problem, call), reply in zip(tried, replies, strict=False):
        if problem is None:
            assert_refused(reply, case)
            continue
        try:
            assert_right(reply, case)
        except (AssertionError, BadContentError):
            if reply.status != BAD_INPUT:
                raise
            with pytest.raises(pk.PoolkitError):
                case("cpu")
        if not isinstance(problem, Unpooling):  # Its caller may choose another shape.
            assert (reply.shaped, reply.sizes) == (0, tuple(call.sizes)), case
    for call, reply in zip(bad, replies[len(tried) :], strict=True):
        assert_refused(reply, (call.name, call.sizes))


def bytes_of(call):
    return sum(tensor.nbytes for tensor in call.tensors)


@pytest.mark.heavy
@pytest.mark.parametrize("machine", MACHINES)
def test_any_size_gives_the_python_calls_results_or_an_error_code(tmp_path, machine):
    """Each machine takes its share of the operators."""
    number = [*MACHINES].index(machine)
    layers = drawn(800 + number, 1, OPERATORS[number :: len(MACHINES)])
    check_layers(tmp_path, machine, [*layers])


def stem(shape, **quantisation):
    x = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    options = {"layout": "NHWC", "quant": pk.Quantization(0.05, 128), "convention": "tflite"} | quantisation
    return cases.Case("avg_pool2d", [x], (3, 2, "same"), options)


@pytest.mark.heavy
def test_other_camera_modes_are_fast_and_need_no_strides(tmp_path):
    driver, exported = driver_for(tmp_path, "native"), problem_of(stem((1, 112, 112, 64)))
    driver.add("stem", exported, dynamic=True)
    driver.link()
    shapes = (1, 120, 160, 64), (2, 33, 47, 64), (1, 241, 99, 128), (1, 9, 9, 72), (1, 9, 9, 1)
    modes = [*map(stem, shapes), stem((1, 90, 60, 64), out_quant=pk.Quantization(0.07, 3))]
    calls = []
    for case in modes:
        _, call = call_of("stem", exported, case)
        given = zip(fields(exported), call.sizes, strict=True)
        calls.append(call._replace(sizes=[0 if field.name == "strides" else value for field, value in given]))
    replies = driver.run(calls)
    for case, reply in zip(modes, replies, strict=True):
        assert_right(reply, case)
    assert [reply.is_fast for reply in replies] == [1, 1, 1, 1, 0, 1]


@pytest.mark.heavy
def test_a_workspace_that_is_too_small_is_refused(tmp_path):
    case = cases.Case("gradient", [np.ones((20, 60), np.uint8)], ())
    driver, problem = driver_for(tmp_path, "native"), problem_of(case)
    driver.add("wide", problem, dynamic=True)
    driver.link()
    (reply,) = driver.run([call_of("wide", problem, case, lacking=1)[1]])
    assert reply.workspace_bytes and reply.status == BAD_CALL


@pytest.mark.parametrize(("shape", "strides"), [((), None), ((4, 4), (0, 2))])
def test_an_input_that_the_struct_cannot_describe_is_refused(tmp_path, shape, strides):
    gx = pk.TensorInfo(shape, "int16", strides=strides)
    kernel = pk.MagnitudePhaseKernel.configure(
        gx, gx, None, None, pk.MagnitudePhaseInfo(), device="reference"
    )
    with pytest.raises(ValueError, match="needs inputs with axes and no stride of 0"):
        kernel.export(tmp_path, "polar", dynamic=True)
