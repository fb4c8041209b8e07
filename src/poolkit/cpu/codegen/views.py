"""Views of an image's few channels, such as ``frame[..., ::-1]`` and ``rgba[..., :3]``."""

from typing import NamedTuple

#: In elements. Vectors of wider pixels would hold too few of the cells that are wanted.
_WIDEST_PIXEL = 4


class ChannelView(NamedTuple):
    """Its rows are loaded in whole vectors, and shuffled until they are dense. Steps are in elements."""

    channels: int
    channel_step: int
    pixel_step: int

    @classmethod
    def of(cls, channels: int, channel_stride: int, pixel_stride: int, size: int) -> "ChannelView | None":
        """From strides in bytes. None if the rows are dense, or too sparse."""
        if pixel_stride == channels * size and (channels == 1 or channel_stride == size):
            return None
        if abs(pixel_stride) > _WIDEST_PIXEL * size or pixel_stride % size:
            return None
        if channels == 1:
            channel_stride = size
        if (
            not channel_stride
            or channel_stride % size
            or (channels - 1) * abs(channel_stride) >= abs(pixel_stride)
        ):
            return None
        return cls(int(channels), int(channel_stride // size), int(pixel_stride // size))

    def offsets(self, first: int, lanes: int) -> tuple[int, ...]:
        """Where some elements of the dense row lie, counted from the row's first."""
        places = (divmod(element, self.channels) for element in range(first, first + lanes))
        return tuple(pixel * self.pixel_step + channel * self.channel_step for pixel, channel in places)

    def vectors(self, lanes: int) -> list[tuple[int, tuple[int, ...]]]:
        """Those that hold ``lanes`` pixels: the first element of each, and its `offsets`."""
        return [(first, self.offsets(first, lanes)) for first in range(0, self.channels * lanes, lanes)]
