"""The ``reference`` back end."""

import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np

from poolkit.core.arrays import Kind, Place
from poolkit.core.dtypes import NDArray, short_name
from poolkit.core.errors import OutOfMemoryError
from poolkit.core.executable import Check, Executable, Launch
from poolkit.core.tensor import channels_first
from poolkit.core.window import Window, index_in
from poolkit.ops.operators import OPERATORS
from poolkit.ops.problem import Problem


class ReferenceExecutable(Executable):
    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._operator = OPERATORS[type(problem)]
        self.name = f"{problem.operator}_{short_name(problem.src.dtype)}_reference"

    def source(self) -> str:
        return inspect.getsource(self._operator)

    def bind(self, kind: Kind, place: Place, region: Window, check: Check) -> Launch:
        problem = self._problem

        def launch(arrays: Sequence[Any], stream: Any = None, workspace: Any = None) -> None:
            views = [kind.to_numpy(array) for array in arrays]
            inputs, outputs = views[: len(problem.inputs)], views[len(problem.inputs) :]
            if problem.checked_input is not None:
                problem.check_values(inputs[problem.checked_input])
            try:
                results = self._compute(inputs)
            except MemoryError:
                raise OutOfMemoryError(f"the reference has no memory for shape {problem.src.shape}") from None
            for output, result in zip(outputs, results, strict=True):
                output[index_in(region, output)] = result[index_in(region, output)]

        return launch

    def _compute(self, inputs: list[NDArray]) -> list[NDArray]:
        problem = self._problem
        images = [
            channels_first(x, t) for x, t in zip(inputs[: problem.images], problem.inputs, strict=False)
        ]
        with np.errstate(all="ignore"):
            results = self._operator(problem, *images, *inputs[problem.images :])
        if not problem.images:
            return results
        arranged = [np.empty(tensor.shape, tensor.dtype) for tensor in problem.outputs]
        for array, tensor, result in zip(arranged, problem.outputs, results, strict=True):
            channels_first(array, tensor)[...] = result
        return arranged
