"""What a kernel's receipt says.

A receipt is one 64-bit word, which stays 0 unless the kernel meets bad input. Its low byte names the fault,
and the rest is the fault's position. It explains itself, so the host keeps no record of its launches, and a
launch that a graph replays can report like any other.
"""

from poolkit.core.errors import BadContentError
from poolkit.ops.roi.angles import MAX_ANGLE

#: By the numbers that ``runtime/prelude.cl`` gives the faults.
_MESSAGES = {
    1: (
        "rois[{0}] was a bad box: in row {0}, all numbers must be finite, the batch number must be that of "
        f"an image, and any angle must be within {MAX_ANGLE:.0f} radians of 0"
    ),
    2: "indices.flatten()[{0}] named no cell of the unpooled output",
}


def late_error(receipt: int, device: str) -> BadContentError:
    """The error for a call that returned before its kernel ran."""
    position, fault = divmod(receipt, 256)
    return BadContentError(
        f"in an earlier call on {device}, {_MESSAGES[fault].format(position)}. A float result holds NaN "
        "there. With check=True the call itself waits for the GPU, and raises this error with the values"
    )
