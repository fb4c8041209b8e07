"""The two fields of CPython's and NumPy's objects that are read straight from memory."""

import ctypes
import sys

import numpy as np

from poolkit.core.errors import DeviceError

#: The object header ends with the type, and NumPy's C ABI fixes the data pointer as the first field after it.
TYPE_FIELD, DATA_FIELD = object.__basicsize__ - 8, object.__basicsize__

word_at = ctypes.c_size_t.from_address


def check(type_field: int, data_field: int) -> None:
    probe, is_cpython = np.zeros(2)[1:], sys.implementation.name == "cpython" and sys.maxsize == 2**63 - 1
    wanted = {type_field: id(np.ndarray), data_field: probe.ctypes.data}
    if not is_cpython or any(word_at(id(probe) + field).value != value for field, value in wanted.items()):
        raise DeviceError(
            f"poolkit needs the object layout of 64-bit CPython and NumPy, which {sys.implementation.name} "
            f"{sys.version.split()[0]} with NumPy {np.__version__} does not have"
        )


check(TYPE_FIELD, DATA_FIELD)
