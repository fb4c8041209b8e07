"""What we assume of other libraries' arrays and of the interpreter."""

from unittest import mock

import pytest

import poolkit as pk
from poolkit.core.arrays import fields
from poolkit.cpu.codegen import target
from support import needs


@pytest.fixture
def jax():
    return needs.module("jax")


@pytest.mark.heavy
def test_jax_does_not_narrow_a_sum(jax):
    x = jax.numpy.full((512, 512), 65535, "uint16")
    assert pk.block_reduce(x, 512, "sum").item() == 17179607040
    assert isinstance(pk.block_reduce(x, 512, "max"), jax.Array)


@pytest.mark.heavy
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_jax_arrays_pool_and_unpool(jax, dtype):
    x = jax.numpy.array([[1, 9, 4, 2]], dtype)
    y = pk.max_unpool2d(*pk.max_pool2d(x, (1, 2), return_indices=True), (1, 2))
    assert isinstance(y, jax.Array) and y.dtype == dtype and y.tolist() == [[0, 9, 4, 0]]


@pytest.mark.heavy
@pytest.mark.parametrize("transform", ["jit", "vmap", "grad"])
def test_a_jax_tracer_is_refused_by_name(jax, transform):
    with pytest.raises(TypeError, match=r"x is a \w*Tracer .* concrete array") as caught:
        getattr(jax, transform)(lambda x: pk.max_pool2d(x, 2).sum())(jax.numpy.ones((2, 4, 4)))
    assert isinstance(caught.value, pk.PoolkitError)


def test_another_object_layout_is_refused():
    with pytest.raises(pk.DeviceError, match="object layout"):
        fields.check(fields.DATA_FIELD + 8)


def test_no_scalable_vectors_are_inferred_from_a_cores_name(monkeypatch):
    monkeypatch.delenv("POOLKIT_CPU", raising=False)
    with mock.patch.object(
        target, "_host", return_value=("aarch64-linux-android", "cortex-x3", {"neon": True})
    ):
        found = target.host_target.__wrapped__()
    assert found.model == "cortex-x3" and {"-sve", "-sve2", "-sme"} <= {*found.features.split(",")}
