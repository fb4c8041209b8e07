"""The requests of a chain, which serve `poolkit.torch` alone."""

from typing import NamedTuple, TypeVar

from poolkit.api.prepare import Given
from poolkit.api.requests.backward import Backward
from poolkit.api.requests.pooling import Adaptive, Sliding
from poolkit.core import checks
from poolkit.core.tensor import is_channels_last
from poolkit.ops.chains import problem
from poolkit.ops.chains.activations import ACTIVATIONS, Activation
from poolkit.ops.pooling.problem import PoolingBackward

P = TypeVar("P", bound=problem.Chained)


class Chain(NamedTuple):
    norm: str | None
    activation: Activation
    pool: Sliding | Adaptive
    eps: float = 0.0

    @property
    def names(self) -> tuple[str, ...]:
        return "x", *problem.VECTORS[self.norm]

    def resolve(self, given: Given) -> problem.Chain:
        checks.choice("activation", self.activation.name, ACTIVATIONS)
        pooling = self.pool.resolve(Given(given.inputs[:1]))
        vectors = [given.input(number) for number in range(1, len(given.inputs))]
        return _with_outputs(given, problem.resolve(pooling, vectors, self.norm, self.activation, self.eps))


class ChainBackward(NamedTuple):
    chain: Chain
    learns: bool
    """Whether the norm's weight or bias needs a gradient."""

    @property
    def names(self) -> tuple[str, ...]:
        return "x", "grad", *self.chain.pool.backward[1], *(["table"] if self.chain.norm else [])

    def resolve(self, given: Given) -> problem.ChainBackward:
        norm, activation, pool, _ = self.chain
        x = pool.resolve(Given(given.inputs[:1])).src
        problem.require_features(x)
        request = Backward(pool, x.shape, is_channels_last(x))
        routing = request.resolve(Given(given.inputs[1 : 1 + len(request.names)]))
        assert isinstance(routing, PoolingBackward)
        table = given.input(-1) if norm else None
        found = problem.resolve_backward(routing, table, norm, activation, self.learns or norm == "batch")
        problem.require_like("x", x, found.src)
        return _with_outputs(given, found)


def _with_outputs(given: Given, found: P) -> P:
    for number, model in zip(range(len(given.outputs)), found.outputs, strict=False):
        problem.require_like("out", given.output(number) or model, model)
    return found
