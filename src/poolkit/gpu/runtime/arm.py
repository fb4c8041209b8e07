"""Arm's ``cl_arm_scheduling_controls``, which PyOpenCL does not wrap."""

import ctypes

from poolkit.core.errors import DeviceError

_WORKGROUP_BATCH_SIZE = 0x41E5
# Where the ICD specification puts clSetKernelExecInfo in a driver's dispatch table.
_SET_KERNEL_EXEC_INFO = 135
SIGNATURE = ctypes.CFUNCTYPE(
    ctypes.c_int32, ctypes.c_void_p, ctypes.c_uint32, ctypes.c_size_t, ctypes.c_void_p
)


def set_batch_size(kernel: int, batch_size: int) -> None:
    """An OpenCL object starts with a pointer to its driver's table, which avoids guessing at a loader."""
    table = ctypes.POINTER(ctypes.c_void_p).from_address(kernel)
    value = ctypes.c_uint32(batch_size)
    status = SIGNATURE(table[_SET_KERNEL_EXEC_INFO])(
        kernel, _WORKGROUP_BATCH_SIZE, 4, ctypes.addressof(value)
    )
    if status:
        raise DeviceError(
            f"the driver refused batch_size={batch_size}: clSetKernelExecInfo returned {status}"
        )
