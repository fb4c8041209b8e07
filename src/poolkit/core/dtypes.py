"""Element types."""

import importlib
from collections.abc import Collection
from functools import cache, lru_cache
from typing import Any, TypeAlias

import numpy as np

from poolkit.core.errors import BadTypeError

DType: TypeAlias = np.dtype[Any]
NDArray: TypeAlias = np.ndarray[Any, Any]

FLOATS = ("float32", "float16", "bfloat16", "float64")
QUANTISED = ("uint8", "int8")

_SHORT_FLOATS = {"float16": "f16", "bfloat16": "bf16"}


def named(name: Any) -> DType:
    """As ``np.dtype``. Importing the library that has bfloat16 can take a second, so it waits until here."""
    if isinstance(name, str) and name == "bfloat16":
        importlib.import_module("ml_dtypes")
    return np.dtype(name)  # type: ignore[no-any-return]


def mantissa_bits(dtype: DType) -> int:
    """The stored bits of a float's mantissa; 0 for other types."""
    return {"bfloat16": 7, "float16": 10, "float32": 23, "float64": 52}.get(_name(dtype), 0)


def is_float(dtype: DType) -> bool:
    return dtype.kind == "f" or _name(dtype) == "bfloat16"


@cache
def short_name(dtype: DType) -> str:
    """``f32``, ``u8`` and so on. To a kernel, bool is ``u8``."""
    return _SHORT_FLOATS.get(dtype.name) or f"{dtype.kind.replace('b', 'u')}{8 * dtype.itemsize}"


def integer_range(dtype: DType) -> tuple[int, int]:
    if dtype.kind == "b":
        return 0, 1
    limits = np.iinfo(dtype)
    return int(limits.min), int(limits.max)


@cache
def infinity_bits(dtype: DType) -> int:
    """The bit pattern of +inf. A larger magnitude is a NaN."""
    return int(np.array(np.inf, dtype).view(f"u{dtype.itemsize}"))


@lru_cache(maxsize=64)
def _name(dtype: DType) -> str:
    """NumPy works it out afresh each time, in Python."""
    return dtype.name


def require(name: str, dtype: DType, allowed: Collection[str]) -> None:
    if _name(dtype) not in allowed:
        raise BadTypeError(f"{name} has dtype {dtype.name}; it must be one of {', '.join(allowed)}")


def __getattr__(name: str) -> DType:
    if name != "BFLOAT16":
        raise AttributeError(name)
    return named("bfloat16")
