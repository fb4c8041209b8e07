"""The field of NumPy's arrays that is read straight from memory."""

import ctypes
import sys

import numpy as np

from poolkit.core.errors import DeviceError

#: NumPy's C ABI fixes the data pointer as the first field after the object's header.
DATA_FIELD = object.__basicsize__

word_at = ctypes.c_size_t.from_address


def check(data_field: int) -> None:
    probe, is_cpython = np.zeros(2)[1:], sys.implementation.name == "cpython" and sys.maxsize == 2**63 - 1
    if not is_cpython or word_at(id(probe) + data_field).value != probe.ctypes.data:
        raise DeviceError(
            f"poolkit needs the object layout of 64-bit CPython and NumPy, which {sys.implementation.name} "
            f"{sys.version.split()[0]} with NumPy {np.__version__} does not have"
        )


check(DATA_FIELD)
