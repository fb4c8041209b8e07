"""Arrays of other libraries: recognising them, viewing them and making more of them."""

import importlib
import importlib.util
from contextlib import suppress
from typing import Any

import numpy as np

from poolkit.core.arrays.kind import HOST, Allocator, Description, Kind, Place
from poolkit.core.arrays.numpy_kind import NUMPY, VIEWS
from poolkit.core.errors import BadTypeError
from poolkit.core.tensor import CHANNELS_LAST

__all__ = [
    "HOST",
    "KINDS",
    "NUMPY",
    "VIEWS",
    "Allocator",
    "Description",
    "Kind",
    "Place",
    "adopt",
    "describe",
    "masked_error",
    "restore",
]

#: The array types seen so far that kernels address directly.
KINDS: dict[type, Kind] = {np.ndarray: NUMPY}

_ADAPTERS = {("torch", "Tensor"): "torch", ("cupy", "ndarray"): "cupy", ("pyopencl", "Array"): "pyopencl"}
_TO_NUMPY = ("__array__", "__array_interface__")
_DLPACK_HOST = (1, 3)
_DLPACK_CUDA = (2, 13)


def adopt(name: str, value: Any, may_copy: bool = False) -> tuple[Kind, Any]:
    """The adapter for ``value``, and ``value`` itself or a view of it that the adapter understands.

    With ``may_copy``, which is for inputs, anything else that NumPy takes for an array will do.
    """
    kind = KINDS.get(type(value))
    if kind is not None:
        return kind, value
    for base in type(value).__mro__:
        library = _ADAPTERS.get((base.__module__.partition(".")[0], base.__name__))
        if library:
            kind = KINDS[type(value)] = importlib.import_module(f"{__name__}.{library}_kind").KIND
            return kind, value
    if may_copy and hasattr(value, "getbands"):  # Pillow's images have their channels last.
        if "P" in value.getbands():
            raise BadTypeError(
                f"{name} is an image with a palette; pass {name}.convert('RGB') for its colours, "
                f"or np.asarray({name}) for its classes"
            )
        return VIEWS[CHANNELS_LAST], np.asarray(value)
    return adopt(name, _view(name, value, may_copy))


def describe(name: str, kind: Kind, array: Any) -> Description:
    return kind.describe(name, kind.key(array))


def restore(result: Any, model: Any) -> Any:
    """A result as the kind of array that ``model`` is, where that kind follows the array API.

    JAX by default narrows 64-bit types without a word. Such a result stays in the array that it was made in.
    """
    if (
        type(model) in KINDS
        or isinstance(model, np.ndarray | np.generic)
        or not hasattr(model, "__array_namespace__")
    ):
        return result
    namespace = model.__array_namespace__()
    restored = namespace.asarray(result) if isinstance(result, np.ndarray) else namespace.from_dlpack(result)
    wanted = str(result.dtype).rpartition(".")[2]
    return (
        result if wanted.endswith("64") and restored.dtype != getattr(namespace, wanted, None) else restored
    )


def masked_error(name: str) -> BadTypeError:
    return BadTypeError(
        f"{name} is a masked array, whose mask would be ignored here; "
        "block_reduce and window_reduce skip masked cells"
    )


def _view(name: str, value: Any, may_copy: bool) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        if hasattr(value, "mask"):
            raise masked_error(name)
        return np.asarray(value)
    try:
        if hasattr(value, "__dlpack__"):
            return _from_dlpack(name, value)
        return np.asarray(memoryview(value))
    except BadTypeError:
        raise
    except (AttributeError, TypeError, ValueError, BufferError, RuntimeError) as error:
        if may_copy and (isinstance(value, list | tuple) or any(hasattr(value, way) for way in _TO_NUMPY)):
            with suppress(TypeError, ValueError, RuntimeError):
                return np.asanyarray(value)
        if hasattr(value, "shape") and hasattr(value, "dtype"):
            raise BadTypeError(
                f"{name} is a {type(value).__name__} of {value.dtype} that does not hand over its "
                "data; it must be a concrete array of numbers, not one that is being traced or was deleted"
            ) from error
        raise BadTypeError(f"{name} must be an array, not {type(value).__name__} {value!r:.60}") from error


def _from_dlpack(name: str, value: Any) -> Any:
    device_type, is_bfloat16 = value.__dlpack_device__()[0], str(getattr(value, "dtype", "")) == "bfloat16"
    if device_type in _DLPACK_HOST:
        # NumPy's DLPack knows no bfloat16, but an array that has it from ml_dtypes can show itself to NumPy.
        return np.asarray(value) if is_bfloat16 else np.from_dlpack(value)
    if device_type in _DLPACK_CUDA:
        for library in ("cupy", "torch"):
            if importlib.util.find_spec(library):
                return importlib.import_module(library).from_dlpack(value)
    raise BadTypeError(
        f"{name} is on DLPack device type {device_type}; it must be on the CPU, "
        "or on CUDA with CuPy or PyTorch installed to hold the result"
    )
